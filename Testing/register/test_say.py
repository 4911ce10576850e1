"""Which placements count, and where, from local fits that are written down here."""

import numpy as np
import pytest

from AtlasFusionLogic.core.volume import Grid
from AtlasFusionLogic.register.fit import LocalFit, credible
from AtlasFusionLogic.register.say import LEAST_SHARE, shares_of_best

GRID = Grid.axial((20, 16, 16), 12.0)


def placed(fit, *, column=4, planes=slice(None)):
    """An atlas that lies on some planes, with a bone along one column of cells."""
    samples, bone_ml = np.zeros((2, *GRID.shape), np.float32)
    samples[planes] = 8
    bone_ml[planes, 6:9, column : column + 3] = GRID.voxel_ml
    return LocalFit(bone_ml, fit * bone_ml, samples, fit * samples)


@pytest.mark.parametrize(("fit", "stands"), [(0.39, False), (0.6, True)])
def test_atlases_that_agree_outvote_a_lone_one_unless_it_fits_far_better(fit, stands):
    fits = [placed(0.29), placed(0.29), placed(0.28), placed(fit, column=11)]
    assert credible(fits, "abcd") == [True, True, True, stands]


def test_a_lone_atlas_stands_where_no_other_lies():
    lower, upper = slice(0, 9), slice(11, 20)
    fits = [placed(0.3, planes=lower), placed(0.3, planes=lower), placed(0.39, planes=upper)]
    assert credible(fits, "abc") == [True] * 3


def test_an_atlas_is_silenced_only_where_a_better_one_lies():
    shares, _ = shares_of_best([placed(0.7, planes=slice(3, None)), placed(0.3)], GRID)
    poorer = shares[1, :, 7, 5]
    assert (poorer[:3] > LEAST_SHARE).all()
    assert (poorer[5:] < LEAST_SHARE).all()
