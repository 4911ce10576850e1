import shutil
from dataclasses import replace

import numpy as np
import pytest

from AtlasFusionLogic import Volume, segment
from AtlasFusionLogic.core.cache import Cache
from AtlasFusionLogic.core.volume import Grid
from AtlasFusionLogic.methods.auto.training import training_atlases
from AtlasFusionLogic.read import read_scan
from Testing.cases import KnownRegistrar, dice, fuse, limb, limb_atlases, make_case, prepare


def test_the_corrector_follows_the_image_where_the_vote_cannot():
    patient, atlases = limb(radius_mm=17), limb_atlases(8, error_mm=4, ct=False)
    plain, corrected = (fuse("auto", make_case(atlases, patient.scan()), correct=on) for on in (False, True))
    assert dice(corrected.bone, patient.bone) > dice(plain.bone, patient.bone) + 0.02


def test_the_pseudo_ct_agrees_with_the_mask_and_beats_the_average_in_bone():
    patient = limb()
    case = make_case(limb_atlases(labels=False))
    auto, average = (fuse(name, case) for name in ("auto", "intensity-average"))
    assert np.array_equal(auto.pseudo_ct > 180, auto.bone)
    errors = [np.abs(result.pseudo_ct - patient.ct)[patient.bone].mean() for result in (auto, average)]
    assert errors[0] < 0.7 * errors[1]


def test_labels_that_take_in_fatty_marrow_do_not_harden_it():
    def fatty(seed):
        one = limb(seed)
        one.ct[(one.ct > 200) & (one.ct < 400)] = -60
        return one

    result = fuse("auto", make_case([fatty(n).atlas(f"a{n}") for n in range(1, 5)]))
    assert np.median(result.pseudo_ct[fatty(0).ct == -60]) < 0


@pytest.mark.parametrize("count", [4, 9, 14])
def test_an_excluded_atlas_never_trains_and_shares_its_corrector_with_a_fold(count):
    atlases = limb_atlases(count)
    groups = set()
    for out in atlases:
        trained_on = training_atlases(
            make_case([a for a in atlases if a is not out], withheld=[out.key]).context
        )
        assert out not in trained_on
        assert len(trained_on) >= 0.6 * count
        groups.add(tuple(atlas.key for atlas in trained_on))
    assert len(groups) == 4


def test_a_prepared_library_registers_only_to_the_patient(tmp_path):
    atlases, cache, registrar = limb_atlases(9, ct=False), Cache(tmp_path), KnownRegistrar()
    prepare("auto", make_case(atlases, cache=cache))
    case = make_case(atlases, cache=cache, registrar=registrar)
    assert fuse("auto", case).expected_dsc > 0.8
    assert {key for key, _, _ in registrar.calls} == {case.scan.key}


def test_a_new_atlas_repeats_only_the_training_that_it_takes_part_in(tmp_path):
    atlases, cache = limb_atlases(14, ct=False), Cache(tmp_path)
    first, second = KnownRegistrar(), KnownRegistrar()
    prepare("auto", make_case(atlases[1:], cache=cache, registrar=first))
    prepare("auto", make_case(atlases, cache=cache, registrar=second))
    assert 0 < len(second.calls) < 0.85 * len(first.calls)


def test_an_excluded_subjects_labels_change_nothing(phantom_library, tmp_path):
    library = shutil.copytree(phantom_library, tmp_path / "library")
    first, second = sorted(path for path in library.iterdir() if path.is_dir())[:2]
    (mr,), (labels,) = first.glob("mr.*"), first.glob("labels.*")
    before = segment(mr, library, exclude=[first.name])
    shutil.copy(second / labels.name, labels)
    after = segment(mr, library, exclude=[first.name])
    assert np.array_equal(before.probability.array, after.probability.array)


def test_two_atlases_give_the_plain_vote_and_say_so():
    case = make_case(limb_atlases(2, error_mm=1))
    result = fuse("auto", case)
    assert dice(result.bone, limb().bone) > 0.9
    assert result.expected_dsc is None
    assert "not corrected" in case.context.progress.warnings[0]


def test_copies_of_one_atlas_train_no_corrector():
    (atlas,) = limb_atlases(1, error_mm=0)
    result = fuse("auto", make_case([replace(atlas, id=name) for name in "abcd"]))
    assert result.expected_dsc is None
    assert dice(result.bone, limb().bone) > 0.95


def test_the_expected_dsc_is_near_the_true_one_for_a_phantom_normal_and_noisy(
    phantom_library, phantom_patient
):
    (path,), (reference,) = phantom_patient.glob("mr.*"), phantom_patient.glob("labels.*")
    mr = read_scan(path).mr
    noise = np.random.default_rng(0).normal(0, 0.06 * mr.array.max(), mr.array.shape) * (mr.array > 50)
    for scan in (mr, Volume(np.abs(mr.array + noise).astype(np.float32), mr.grid)):
        record = segment(scan, phantom_library, reference=reference).record
        assert record.measures.dsc > 0.9
        assert record.expected_dsc == pytest.approx(record.measures.dsc, abs=0.04)


def test_a_slow_engine_registers_only_to_the_patient():
    slow = KnownRegistrar(key="slow")
    case = make_case(registrar=slow, quick_registrar=KnownRegistrar())
    assert fuse("auto", case).expected_dsc > 0.8
    assert {key for key, _, _ in slow.calls} == {case.scan.key}


@pytest.mark.parametrize("name", ["auto", "local-msd", "staple", "joint-fusion"])
def test_body_that_no_atlas_reaches_is_water_in_the_pseudo_ct_and_not_air(name):
    shifted = dict.fromkeys((f"a{n}" for n in range(6)), lambda points: points + np.array([0, 0, 18]))
    case = make_case(registrar=KnownRegistrar(shifted), quick_registrar=KnownRegistrar())
    result = fuse(name, case)
    beyond = case.scan.body & ~result.covered
    assert beyond.sum() > 1000
    assert np.median(result.pseudo_ct[beyond]) == 0


def test_bone_whose_place_has_filled_with_fat_is_not_drawn_and_stays_in_doubt():
    grid = Grid.axial((60, 48, 48), (4.0, 2.0, 2.0))
    patient, gone = limb(grid=grid), np.zeros(grid.shape, bool)
    gone[40:, 8:40, 8:40] = True
    patient.mr[gone & patient.body] = 1.0
    result = fuse("auto", make_case(limb_atlases(4, error_mm=1, grid=grid), patient.scan()), correct=False)
    assert not result.bone[46:].any()
    assert result.probability[46:][patient.bone[46:]].mean() > 0.2
    assert dice(result.bone[:34], patient.bone[:34]) > 0.85


def test_a_scan_that_looks_little_like_the_atlases_anywhere_denies_no_bone():
    grid = Grid.axial((60, 48, 48), (4.0, 2.0, 2.0))
    patient = limb(grid=grid, noise=0.35)
    patient.mr[40:] = (
        np.abs(np.random.default_rng(0).normal(0.5, 0.35, patient.mr[40:].shape)) * patient.body[40:]
    )
    result = fuse("auto", make_case(limb_atlases(4, error_mm=1, grid=grid), patient.scan()), correct=False)
    assert dice(result.bone[46:], patient.bone[46:]) > 0.7


def test_bone_goes_on_a_little_past_the_atlases_and_is_marked_as_unreached():
    shifted = dict.fromkeys((f"a{n}" for n in range(6)), lambda points: points + np.array([0, 0, 21]))
    result = fuse("auto", make_case(registrar=KnownRegistrar(shifted)), correct=False)
    assert dice(result.bone[7:10], limb().bone[7:10]) > 0.85
    assert not result.covered[7:].any()
    assert not result.bone[12:].any()
