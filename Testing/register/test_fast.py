from dataclasses import replace

import numpy as np
import pytest
from scipy import ndimage
from scipy.spatial.transform import Rotation

from AtlasFusionLogic import phantom
from AtlasFusionLogic.alignment.samples import sample_atlas
from AtlasFusionLogic.core.cache import Cache
from AtlasFusionLogic.core.errors import InputError, RegistrationError
from AtlasFusionLogic.core.library import Scan
from AtlasFusionLogic.core.settings import Preprocessing, RegistrationSettings
from AtlasFusionLogic.core.volume import Grid, Volume
from AtlasFusionLogic.numerics.parallel import use_threads
from AtlasFusionLogic.preprocess import prepare_scan
from AtlasFusionLogic.register import CachedRegistrar
from AtlasFusionLogic.register.context import LibraryContext
from AtlasFusionLogic.register.survey import surveyed
from Testing.arrays import atlas_from, scan_from
from Testing.cases import Case

VOXEL_MM = 2.5


def make_atlas(seed, *, motion=None):
    """A phantom pelvis, with its header moved by `motion`."""
    made = phantom.make_phantom(seed, VOXEL_MM, extent_mm=phantom.PELVIS_MM)
    grid = made.mr.grid
    grid = Grid(grid.shape, grid.affine if motion is None else motion @ grid.affine)
    scan = prepare_scan(Scan(Volume(made.mr.array, grid)), Preprocessing(), Cache())
    labels = Volume(made.labels.array, grid).on(scan.grid).array
    return atlas_from(f"s{seed}", scan.intensity(), scan.grid, labels=labels, body=scan.body)


def cropped(atlas, axis, start, stop):
    block, size = list(atlas.grid.whole), atlas.grid.shape[axis]
    block[axis] = slice(int(start * size), int(stop * size))
    block = tuple(block)
    labels = values(atlas)[block]
    return atlas_from(
        "part", atlas.intensity(block), atlas.grid.crop(block), labels=labels, body=atlas.body[block]
    )


def values(atlas):
    return np.array([0, *atlas.label_values])[atlas.arrays["labels"]]


def new_registrar(cache=None, **settings):
    return CachedRegistrar(RegistrationSettings(**settings), cache or Cache())


def case_of(scan, *atlases, **settings):
    registrar = new_registrar(**settings)
    names = phantom.LABEL_NAMES
    engines = {"registrar": registrar, "locator": registrar}
    return Case(scan, LibraryContext(atlases=atlases, cache=Cache(), label_names=names, **engines))


def dice(a, b):
    return 2 * (a & b).sum() / (a.sum() + b.sum())


def agreement(patient, atlas):
    """The Dice of bone where the atlas has a say, and the share of the patient's bone that lies there."""
    context = case_of(patient, atlas).context
    view = context.warp(surveyed(patient, context))[0].view()
    return dice(view.bone & view.covered, patient.bone & view.covered), view.covered[patient.bone].mean()


@pytest.fixture(scope="module")
def atlas():
    return make_atlas(1)


@pytest.fixture(scope="module")
def patient():
    return make_atlas(2)


@pytest.fixture(scope="module")
def usual(patient, atlas):
    return agreement(patient, atlas)[0]


def test_a_known_deformation_is_recovered_to_within_a_voxel(atlas):
    def true(points):
        return points + 7 * np.sin(np.roll(points, 1, axis=-1) / 45) + (6, -9, 3)

    at = np.moveaxis(atlas.grid.to_index(true(atlas.grid.points_mm())), -1, 0)
    mr = ndimage.map_coordinates(atlas.intensity(), at, order=1, mode="nearest")
    bone = atlas.grid.points_mm()[ndimage.map_coordinates(atlas.bone, at, order=0)]
    found = new_registrar().register(scan_from(mr, atlas.grid), atlas)
    errors = np.linalg.norm(found.transform(bone) - true(bone), axis=1)
    assert errors.mean() < VOXEL_MM / 2
    assert np.quantile(errors, 0.95) < VOXEL_MM
    assert not found.transform.mirrored


def test_another_body_is_matched_without_folding(patient, atlas, usual):
    assert usual > 0.85
    transform = new_registrar().register(patient, atlas).transform
    edges = [
        np.diff(transform.positions(patient.grid, atlas.grid), axis=a)[:, :60, :60, :99] for a in (1, 2, 3)
    ]
    volumes = np.linalg.det(np.stack([edge.T for edge in edges], axis=-1))
    sign = -1 if transform.mirrored else 1
    assert (sign * volumes).min() > 0
    nodes = np.stack([np.stack(np.gradient(axis), axis=-1) for axis in transform.points_mm], axis=-2)
    assert (sign * np.linalg.det(nodes @ transform.nodes.inverse[:3, :3])).min() > 0


@pytest.mark.parametrize(
    ("axis", "degrees", "shift_mm"),
    [
        ("x", 0, (900, -1200, 1500)),
        ("x", 30, 0),
        ("y", 30, 0),
        ("z", 45, 0),
        ("x", 180, 0),
        ("y", 180, 0),
        ("z", 180, 0),
        ("z", 90, 0),
        ("z", 15, 0),
        ("x", 20, 0),  # here and next, the voxels put a count of nodes or of cells at a tie
        ("y", 20, 0),
    ],
)
def test_a_moved_or_turned_header_costs_no_accuracy(atlas, usual, axis, degrees, shift_mm):
    motion = np.eye(4)
    motion[:3, :3], motion[:3, 3] = Rotation.from_euler(axis, degrees, degrees=True).as_matrix(), shift_mm
    found, covered = agreement(make_atlas(2, motion=motion), atlas)
    assert found > usual - 0.02
    assert covered > 0.85


@pytest.mark.parametrize(("start", "stop"), [(0, 0.5), (0.5, 1)])
def test_either_scan_may_cover_only_a_part_of_the_other(patient, atlas, usual, start, stop):
    found, covered = agreement(cropped(patient, 0, start, stop), atlas)
    assert found > usual - 0.06
    assert covered > 0.8
    found, covered = agreement(patient, cropped(atlas, 0, start, stop))
    assert found > usual - 0.06
    assert 0.25 < covered < 0.75


def test_the_other_limb_serves_mirrored_with_its_sides_swapped(patient, atlas):
    left, right = cropped(patient, 2, 0.55, 1), cropped(atlas, 2, 0, 0.45)
    case = case_of(left, right)
    (warped,) = case.warp()
    (femur,) = (value for value, name in phantom.LABEL_NAMES.items() if name == "femur_left")
    assert warped.transform.mirrored
    assert femur not in right.label_values
    view = warped.view()
    found = np.array([0, *case.context.label_values])[view.classes] * view.covered
    assert dice(found == femur, values(left) == femur) > 0.8
    assert not any(w.transform.mirrored for w in case_of(left, right, mirror=False).warp(required=False))


def test_an_unrelated_atlas_is_left_out_and_an_unrelated_scan_refused(patient, atlas):
    noise = ndimage.gaussian_filter(np.random.default_rng(0).normal(size=atlas.grid.shape), 2)
    other = atlas_from("other", (0.5 + 5 * noise).clip(0), atlas.grid, labels=atlas.bone)
    case = case_of(patient, atlas, other)
    assert [warped.atlas.id for warped in case.warp()] == [atlas.id]
    assert "little better than chance" in case.context.progress.left_out["other"]
    with pytest.raises(InputError, match="no atlas could be registered"):
        case_of(other, atlas).warp()
    with pytest.raises(RegistrationError, match="no bone"):
        case.context.registrar.register(
            patient, atlas_from("none", noise, atlas.grid, labels=0 * values(atlas))
        )


def test_one_thread_and_two_give_the_same_transform(patient, atlas, tmp_path):
    found = []
    for threads in (1, 2):
        with use_threads(threads):
            found.append(new_registrar(Cache(tmp_path / str(threads))).register(patient, atlas))
    np.testing.assert_array_equal(found[0].transform.points_mm, found[1].transform.points_mm)
    assert found[0].fit == found[1].fit


def test_each_pair_is_registered_once_and_counted_by_kind(patient, atlas, tmp_path, monkeypatch):
    first = new_registrar(Cache(tmp_path))
    made = first.register(patient, atlas)
    first.register(patient, atlas)
    first.register(patient, atlas, rough=True)
    first.register(atlas, patient)
    assert first.counts(patient) == {"computed": 1, "cached": 0, "rough": 1, "library": 1}
    assert new_registrar(mirror=False).key != first.key

    monkeypatch.setattr("AtlasFusionLogic.register.registrar.align", None)
    second = new_registrar(Cache(tmp_path))
    kept = second.register(patient, replace(atlas, id="renamed"))
    second.register(atlas, patient)
    np.testing.assert_array_equal(kept.transform.points_mm, made.transform.points_mm)
    assert second.counts(patient) == {"computed": 0, "cached": 1, "rough": 0, "library": 0}


@pytest.mark.parametrize(("radius_mm", "reaches_the_skin"), [(140, False), (85, True)], ids=["trunk", "head"])
def test_the_skin_of_a_drawn_trunk_does_not_steer_and_that_of_a_head_does(radius_mm, reaches_the_skin):
    grid = Grid.axial((12, 110, 110), 3.0)
    centre = grid.to_mm(np.subtract(grid.shape, 1) / 2)
    depth_mm = radius_mm - np.linalg.norm((grid.points_mm() - centre)[..., :2], axis=-1)
    body, bone = depth_mm > 0, np.abs(depth_mm - 10) < 4
    atlas = replace(atlas_from("a", 0.5 * body, grid, labels=bone, body=body), drawn=True)
    samples = sample_atlas(atlas, 3.0)
    depths_mm = radius_mm - np.linalg.norm((samples.positions[:, ::-1] - centre)[:, :2], axis=1)
    assert (depths_mm.min() < 5) == reaches_the_skin
    assert samples.in_bone.any()
