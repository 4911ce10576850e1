import subprocess
import sys

import numpy as np
import pytest
from scipy import ndimage
from scipy.spatial.transform import Rotation

from AtlasFusionLogic import Settings, phantom
from AtlasFusionLogic.core.cache import Cache
from AtlasFusionLogic.core.library import Scan
from AtlasFusionLogic.core.volume import Grid, Volume
from AtlasFusionLogic.numerics.sampling import sample
from AtlasFusionLogic.preprocess import prepare_scan
from AtlasFusionLogic.preprocess.ct import carried, cleaned
from AtlasFusionLogic.preprocess.ct_alignment import align_ct
from AtlasFusionLogic.preprocess.mutual_information import BINS, information
from Testing.cases import dice


def thighs(seed):
    return phantom.make_phantom(seed, (3, 1.5, 1.5), extent_mm=(30, 130))


@pytest.fixture(scope="module")
def truth():
    return thighs(2)


@pytest.fixture(scope="module")
def scan(truth):
    return prepare_scan(Scan(truth.mr), Settings().preprocess, Cache())


def test_information_and_its_slopes_follow_the_formula():
    random = np.random.default_rng(0)
    image = ndimage.zoom(random.uniform(0, BINS - 1, (5, 5, 5)), 3, order=1).astype(np.float32)
    at = random.uniform(1, 13, (3000, 3)).astype(np.float32)
    bins = (ndimage.map_coordinates(image, at.T + 0.7, order=1) / 2).astype(np.uint8)

    def plain(at):
        off = np.abs(ndimage.map_coordinates(image, at.T, float, order=1)[:, None] - np.arange(-1, BINS + 1))
        spline = np.where(off < 0.5, 0.75 - off**2, 0.5 * (1.5 - off).clip(0) ** 2)
        joint = np.eye(BINS)[bins].T @ spline / len(at)
        seen = joint > 0
        return joint[seen] @ np.log(joint[seen] / np.outer(joint.sum(1), joint.sum(0))[seen])

    slopes = np.empty_like(at)
    assert information(image, at, bins, slopes) == pytest.approx(plain(at), rel=1e-4)
    wanted = [(plain(at + step) - plain(at - step)) / 2e-4 for step in 1e-4 * np.eye(3)]
    np.testing.assert_allclose(slopes.sum(axis=0), wanted, rtol=0.02)
    assert information(image, at + 100, bins, slopes) == 0


@pytest.mark.parametrize("seed", range(3))
def test_a_known_rigid_motion_is_found_to_a_fraction_of_a_voxel(truth, scan, seed):
    random, motion = np.random.default_rng(seed), np.eye(4)
    motion[:3, :3] = Rotation.from_rotvec(random.uniform(-8, 8, 3), degrees=True).as_matrix()
    motion[:3, 3] = random.uniform(-25, 25, 3)
    found = align_ct(
        scan, cleaned(Volume(truth.ct.array, Grid(truth.ct.grid.shape, motion @ truth.ct.grid.affine)))
    )
    bone = truth.labels.grid.to_mm(np.argwhere(truth.labels.array)[::50])
    assert (
        np.linalg.norm(found.transform(bone) - bone @ motion[:3, :3].T - motion[:3, 3], axis=1).mean() < 0.5
    )
    assert found.match > 0.6


def test_one_leg_that_has_moved_far_against_the_other_is_found(truth, scan):
    index = np.indices(truth.ct.grid.shape, np.float32)
    across_mm = truth.ct.grid.points_mm()[..., 0]
    index[1] += np.interp(across_mm, (-30, 30), (-6, 6))  # 18 mm between the legs
    index[2] += np.interp(across_mm, (-60, 60), (6, -6))  # and as much apart
    ct, wanted = cleaned(Volume(sample(truth.ct.array, index), truth.ct.grid)), truth.ct.on(scan.grid).array
    found = carried(ct, align_ct(scan, ct).transform, scan.grid)[0] > 180
    assert dice(found, wanted > 180) > 0.9
    assert found.sum() == pytest.approx((wanted > 180).sum(), rel=0.1)


def test_soft_tissue_follows_the_mr_while_bone_stays_voxel_for_voxel(truth, scan):
    index = np.indices(truth.ct.grid.shape, np.float32)
    to_bone_mm = ndimage.distance_transform_edt(truth.labels.array == 0, sampling=truth.ct.grid.spacing_mm)
    index[1] += ((to_bone_mm - 16) / 6).clip(0, 4)
    ct, wanted = cleaned(Volume(sample(truth.ct.array, index), truth.ct.grid)), truth.ct.on(scan.grid).array
    aligned, given = (
        carried(ct, align_ct(scan, ct, move=move).transform, scan.grid)[0] for move in (True, False)
    )
    np.testing.assert_array_equal(aligned > 180, given > 180)
    assert np.abs(aligned - wanted)[scan.body].mean() < 0.6 * np.abs(given - wanted)[scan.body].mean()


def test_a_ct_without_bone_or_out_of_reach_is_judged_and_raises_nothing(truth, scan):
    assert align_ct(scan, cleaned(Volume(truth.ct.array.clip(max=100), truth.ct.grid))).match > 0.5
    far = Volume(truth.ct.array, truth.ct.grid.regridded(truth.ct.grid.shape, 1, (300, 0, 0)))
    assert align_ct(scan, cleaned(far), move=False).match == 0


def test_preparing_pairs_of_mr_and_ct_needs_no_elastix(phantom_library, tmp_path):
    script = (
        "import sys; sys.modules['itk'] = None\n"
        "from AtlasFusionLogic import Settings\n"
        "from AtlasFusionLogic.core.cache import Cache\n"
        "from AtlasFusionLogic.preprocess import examine\n"
        "from AtlasFusionLogic.read import read_library\n"
        "assert examine(read_library(sys.argv[1]).subjects[0], {}, Settings(), Cache(sys.argv[2]))[1].usable"
    )
    subprocess.run([sys.executable, "-c", script, phantom_library, tmp_path], check=True)
