import numpy as np
import pytest
from scipy.ndimage import distance_transform_edt

from AtlasFusionLogic import phantom
from AtlasFusionLogic.core.volume import Grid, Volume
from AtlasFusionLogic.preprocess.ct_anatomy import ct_anatomy, ct_body, ct_skeleton
from AtlasFusionLogic.preprocess.ct_atlas import ct_only_arrays
from Testing.cases import dice

GRID = Grid.axial((40, 130, 150), 2.0)
Z, Y, X = (np.indices(GRID.shape) - np.reshape([20, 55, 75], (3, 1, 1, 1))) * 2.0
BODY = np.hypot(Y / 95, X / 130) < 1
FROM_SHAFT = np.hypot(Y, X - 70)
FOREIGN = {
    "table": ((Y > 110) & (Y < 118), 400),
    "cable": (np.hypot(Y + 97, X) < 2.5, 1500),
    "bladder": (np.sqrt(Z**2 + Y**2 + X**2) < 20, 900),
    "artery": (np.hypot(Y - 30, X + 30) < 7, 320),
    "metal": (np.sqrt(Z**2 + (Y + 40) ** 2 + (X + 70) ** 2) < 6, 3000),
}


@pytest.fixture(scope="module")
def atlas():
    hu = np.select(
        [~BODY, FROM_SHAFT < 9, FROM_SHAFT < 15, np.hypot(Y / 95, X / 130) > 0.85],
        [-1000, -60, 1100, -100],
        40,
    )
    for mask, value in FOREIGN.values():
        hu[mask] = value
    arrays, _, grid = ct_only_arrays(Volume(hu.astype(np.int16), GRID), None)
    return {name: Volume(array, grid).on(GRID).array for name, array in arrays.items()}


def test_the_skeleton_is_the_bone_with_its_marrow(atlas):
    np.testing.assert_array_equal(atlas["skeleton"], FROM_SHAFT < 15)


@pytest.mark.parametrize("name", FOREIGN)
def test_what_is_dense_and_not_bone_is_gone_from_the_ct(atlas, name):
    assert atlas["ct"][FOREIGN[name][0]].max() <= 180


def test_the_table_is_not_body_and_metal_has_no_say(atlas):
    assert not atlas["body"][FOREIGN["table"][0]].any()
    assert atlas["body"][BODY].mean() > 0.995
    assert atlas["blank"][FOREIGN["metal"][0]].all()


def test_the_drawn_image_has_bright_fat_and_marrow_and_dark_cortex(atlas):
    fat, muscle, marrow, cortex = (
        atlas["mr"][20, y, x] for y, x in ((55, 14), (75, 90), (55, 110), (55, 116))
    )
    assert fat > marrow > 2 * muscle > 4 * cortex


def test_the_skeleton_of_a_large_ct_is_as_true_on_wider_voxels(monkeypatch):
    made = phantom.make_phantom(3, (6.0, 1.2, 1.2), extent_mm=phantom.PELVIS_MM)
    hu, grid, truth = made.ct.array, made.ct.grid, made.labels.array > 0
    body = ct_body(hu, grid)
    exact = ct_skeleton(hu, body, grid, None)
    monkeypatch.setattr("AtlasFusionLogic.preprocess.ct_anatomy._MOST_VOXELS", 0)
    quick = ct_skeleton(hu, body, grid, None)
    assert (quick != exact).any()
    assert dice(quick, truth) > max(dice(exact, truth) - 0.03, 0.85)
    assert quick[exact & (hu > 180)].mean() > 0.99


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("spacing_mm", [4.0, (6.0, 5.0, 5.0)])
def test_a_pelvis_with_dense_marrow_is_bone_on_wide_voxels_too(seed, spacing_mm):
    made = phantom.make_phantom(seed, spacing_mm, extent_mm=phantom.PELVIS_MM)
    hu, grid = made.ct.array, made.ct.grid
    assert ct_anatomy(hu, ct_body(hu, grid), grid).skeleton[made.labels.array > 0].mean() > 0.95


def test_dense_marrow_is_bone_and_a_bladder_full_of_contrast_agent_is_not():
    made = phantom.make_phantom(3, (6.0, 1.2, 1.2), extent_mm=phantom.PELVIS_MM)
    hu, grid, truth = made.ct.array.copy(), made.ct.grid, made.labels.array > 0
    body = ct_body(hu, grid)
    room_mm = distance_transform_edt(np.pad(body & ~truth, 1), grid.spacing_mm)[1:-1, 1:-1, 1:-1]
    points = grid.points_mm()
    bladder = np.linalg.norm(points - points[np.unravel_index(room_mm.argmax(), hu.shape)], axis=-1) < 20
    hu[bladder] = np.random.default_rng(0).normal(450, 25, bladder.sum())
    found = ct_anatomy(hu, body, grid)
    assert np.median(hu[truth]) > 300
    assert found.skeleton[truth].mean() > 0.95
    assert not found.skeleton[bladder].any()
    assert found.hu[bladder].max() < 180
