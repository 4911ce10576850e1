"""Libraries of CTs alone, of several regions and of another contrast, on phantoms."""

import shutil

import numpy as np
import pytest

from AtlasFusionLogic import InputError, Volume, compare, phantom, segment
from AtlasFusionLogic.core.volume import Grid
from AtlasFusionLogic.read import read_volume
from AtlasFusionLogic.write import write_volume
from Testing.conftest import FIXTURE_SPACING_MM

HEAD_MM = (690.0, 900.0)


@pytest.fixture(scope="module")
def truth(phantom_patient):
    return read_volume(phantom_patient / "labels.nii.gz")


@pytest.fixture(scope="module")
def heads(tmp_path_factory):
    folder = tmp_path_factory.mktemp("heads")
    for n in range(2):
        phantom.write_subject(
            folder / f"head{n}", phantom.make_phantom(20 + n, FIXTURE_SPACING_MM, extent_mm=HEAD_MM)
        )
    return folder


def test_cts_alone_give_whole_bones_and_an_expected_dsc(phantom_library, mr, truth, tmp_path):
    library = shutil.copytree(
        phantom_library, tmp_path / "cts", ignore=shutil.ignore_patterns("mr.*", "labels.*")
    )
    result = segment(mr, library)
    assert compare(result.skeleton, truth).dsc > 0.75
    assert result.record.expected_dsc > 0.5
    assert result.labels is None


def test_the_labels_of_a_ct_name_the_bones(run, small_library, truth):
    for path in small_library.glob("*/mr.*"):
        path.unlink()
    found = run(atlases=small_library).labels.array
    both = (found > 0) & (truth.array > 0)
    assert both.sum() > 0.7 * np.count_nonzero(truth.array)
    assert (found == truth.array)[both].mean() > 0.9


def test_a_fat_suppressed_scan_is_segmented_by_a_library_with_bright_fat(run, plain, mr, truth):
    bright = np.percentile(mr.array[mr.array > 100], 95)
    suppressed = np.interp(mr.array / bright, [0, 0.15, 0.45, 0.7, 1], [0, 0.3, 1, 0.5, 0.15])
    result = run(Volume(suppressed.astype(np.float32), mr.grid))
    assert compare(result.bone, truth).dsc > plain.record.measures.dsc - 0.08


def test_atlases_of_another_region_change_nothing(run, two_atlases, small_library, heads):
    shutil.copytree(heads, small_library, dirs_exist_ok=True)
    result = run(atlases=small_library)
    assert [atlas.id for atlas in result.record.atlases if atlas.used] == ["s00", "s01"]
    assert compare(result.bone, two_atlases.bone).dsc > 0.999


@pytest.mark.parametrize("method", ["auto", "majority-vote", "template"])
def test_every_method_refuses_a_part_of_the_body_that_the_library_lacks(run, heads, method):
    with pytest.raises(InputError, match="this part of the body"):
        run(atlases=heads, method=method)


def test_a_header_that_is_turned_by_a_right_angle_costs_no_accuracy(run, plain, mr, truth):
    turn = np.array([[0, -1, 0, 0], [1, 0, 0, 0], [0, 0, 1, 0], [0, 0, 0, 1]])
    result = run(Volume(mr.array, Grid(mr.grid.shape, turn @ mr.grid.affine)))
    assert compare(Volume(result.bone.array, mr.grid), truth).dsc > plain.record.measures.dsc - 0.02
    assert "does not lie as the scan's header says" in " ".join(result.record.warnings)


@pytest.mark.parametrize("method", ["auto", "local-msd"])
def test_bones_that_the_labels_omit_are_in_the_pseudo_ct_and_take_no_others_name(
    run, small_library, phantom_patient, truth, method
):
    femurs = [value for value, name in phantom.LABEL_NAMES.items() if name.startswith("femur")]
    for path in small_library.glob("*/labels.nii.gz"):
        labels = read_volume(path)
        write_volume(Volume(labels.array * np.isin(labels.array, femurs), labels.grid), path)
    result, ct = run(atlases=small_library, method=method), read_volume(phantom_patient / "ct.nii.gz")
    femur, other = np.isin(truth.array, femurs), ~np.isin(truth.array, [0, *femurs])
    assert result.bone.array[other].mean() < 0.05
    assert result.skeleton.array[other].mean() > 0.7
    assert result.pseudo_ct.array[other].mean() > 0.7 * ct.array[other].mean()
    named_ml = sum(ml for name, ml in result.record.bone_volumes_ml.items() if name.startswith("femur"))
    assert named_ml < (femur.sum() + 0.3 * other.sum()) * truth.grid.voxel_ml
