"""How well an atlas matches a scan, place by place."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cache
from typing import NamedTuple

import numpy as np

from ..alignment.descriptors import INTENSITY, UNKNOWN
from ..alignment.locate import chance_distance
from ..alignment.samples import Samples
from ..alignment.search import places_in
from ..core.volume import Array, Grid
from ..numerics.filters import gaussian
from .pyramid import Pyramid

_CELL_MM = 12.0
_FEWEST_SAMPLES = 20
UNRELATED_FIT = 0.15
"""About what the fast engine reaches between scans of different parts of the body."""
CHANCE_FIT = 0.33
"""At its luckiest, it bends other anatomy until it fits nearly this well."""
_FAIR_FIT = 0.2
_AGREEMENT = 0.7
"""The correlation of two atlases' bone, smoothed by a cell, since ribs lie alike only roughly."""
_WIDE_FIT, _WIDE_ML = 0.28, 200.0
"""Luck does not hold over much bone, so less than `CHANCE_FIT` will do where this much is explained."""
_SURE_FIT, _RIVALS, _RIVAL_SHARE = 0.5, 2, 0.5
"""Under this fit, a lone atlas is outvoted where so many confirmed ones lie that explain this share as much.
A skull can fit a chest at 0.4."""


def fit_grid(grid: Grid) -> Grid:
    return grid.coarse(_CELL_MM)


class LocalFit(NamedTuple):
    """Arrays on the scan's `fit_grid`. A fit is how much nearer than chance descriptors are: 0 to 1."""

    bone_ml: Array
    """How much of the atlas's bone and its near surroundings lies in each cell."""
    matched_ml: Array
    """That times its fit."""
    samples: Array
    """The number of all its samples in each cell, those of soft tissue too."""
    matched_samples: Array

    @property
    def overall(self) -> float:
        return float(self.matched_ml.sum() / max(self.bone_ml.sum(), 1e-9))

    @property
    def explained_ml(self) -> float:
        """The match at bone beyond what unrelated anatomy gives. Unlike the fit, it grows with overlap."""
        return float(self.matched_ml.sum() - UNRELATED_FIT * self.bone_ml.sum())

    @property
    def reach(self) -> Array:
        """The cells that the atlas lies on. Not each of them holds a sample."""
        return self._presence > 0.3

    @property
    def interior(self) -> Array:
        """The cells that it fills: its `reach`, less those in which it ends."""
        return self._presence > 0.6

    @property
    def _presence(self) -> Array:
        return gaussian(self.samples > 0, 1.0, 1.0)

    def agrees_with(self, other: LocalFit) -> bool:
        """Whether two atlases put their bone in the same places, where both reach."""
        shared = (self.samples > 0) & (other.samples > 0)
        ours, theirs = (gaussian(fit.bone_ml, 1.0, 1.0)[shared] for fit in (self, other))
        if ours.size < _FEWEST_SAMPLES or ours.std() * theirs.std() == 0:
            return False
        return bool(np.corrcoef(ours, theirs)[0, 1] > _AGREEMENT)


def credible(fits: Sequence[LocalFit], ids: Sequence[str]) -> list[bool]:
    """Which placements are no accident: another atlas agrees, or they fit well and are not outvoted."""
    fair = [(fit, id) for fit, id in zip(fits, ids, strict=True) if fit.overall >= _FAIR_FIT]

    @cache
    def confirmed(n: int) -> bool:
        return fits[n].overall >= _FAIR_FIT and any(
            ids[n] != name and fits[n].agrees_with(other) for other, name in fair
        )

    def stands_alone(fit: LocalFit) -> bool:
        if fit.overall < (_WIDE_FIT if fit.explained_ml >= _WIDE_ML else CHANCE_FIT):
            return False
        rivals = [
            other
            for n, other in enumerate(fits)
            if _RIVAL_SHARE * fit.explained_ml < other.explained_ml and confirmed(n)
        ]
        contested = sum((other.reach for other in rivals), np.zeros(fit.bone_ml.shape)) >= _RIVALS
        return bool(fit.bone_ml[contested].sum() < fit.bone_ml.sum() / 2)

    return [fit.overall >= _SURE_FIT or confirmed(n) or stands_alone(fit) for n, fit in enumerate(fits)]


def local_fit(moved: Array, samples: Samples, pyramid: Pyramid, spacing_mm: float) -> LocalFit:
    """The fit of an atlas's samples, where `moved` says that they lie on a level of a pyramid.

    A sample that lies in the air around the body matches nothing.
    """
    level, grid = pyramid.level(spacing_mm, blind=samples.blind), pyramid.posed(fit_grid(pyramid.scan.grid))
    inside, places = places_in(level, moved)
    found = level.codes.ravel()[places]
    inside[inside] = known = found != UNKNOWN
    own, at_bone, found, moved = samples.codes[inside], samples.at_bone[inside], found[known], moved[inside]
    in_body = level.features[*np.rint(level.index(moved)).astype(np.intp).T, INTENSITY] > 0
    if np.count_nonzero(judged := at_bone & in_body) < _FEWEST_SAMPLES:
        return LocalFit(*np.zeros((4, *grid.shape), np.float32))
    chance = max(float(chance_distance(own[judged][:: 1 + len(own) // 4000], found[judged]).mean()), 1.0)
    fit = (1 - np.bitwise_count(own ^ found) / chance) * in_body
    index = np.rint(grid.to_index(moved[:, ::-1])).astype(np.intp).T
    cells = np.ravel_multi_index(tuple(index), grid.shape, mode="clip")
    bone_ml = at_bone * samples.each_ml
    sums = (np.bincount(cells, w, int(np.prod(grid.shape))) for w in (bone_ml, bone_ml * fit, in_body, fit))
    return LocalFit(*(values.astype(np.float32).reshape(grid.shape) for values in sums))
