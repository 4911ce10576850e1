"""An atlas redrawn in the contrast of a scan, by a table that is fitted where the two lie on each other."""

from __future__ import annotations

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ..alignment.descriptors import INTENSITY, INTENSITY_UNIT, Level
from ..alignment.samples import Samples
from ..core.atlas import MR_UNIT
from ..core.volume import Array
from .fit import local_fit
from .pyramid import Pyramid

KNOTS = np.linspace(0, 1.2, 13)
"""The atlas's intensities at which a table is fitted."""
_MARROW = 0.65
"""The usual intensity of marrow that is drawn from a CT."""
_HINDRANCE = 0.01
_FEWEST = 25
"""Samples that a knot needs."""
_LEAST_SLOPE = 0.35
"""Of the scan's soft tissue against the atlas's. Misregistration alone leaves about 0.7."""
_DEEPEST_DIP = 0.1
"""How far the table may fall, as it does where fat and water cancel, and still be the atlas's contrast."""
_DARKEST_TISSUE = 0.25
"""Darker voxels are cortex and gas, which are dark in every contrast."""


class Contrast(NamedTuple):
    """A scan's intensity at each of an atlas's `KNOTS`."""

    soft: Array
    bone: Array
    """Inside whole bones, since marrow need not change as the fat or the muscle of its brightness does."""

    def tables(self) -> list[Array]:
        """The same for each stored value of the atlas."""
        return [np.interp(np.arange(4 * MR_UNIT + 1) / MR_UNIT, KNOTS, t).astype(np.float32) for t in self]

    def for_marrow(self, table: Array) -> Array:
        """A table of histogram matching, scaled to the scan's marrow, whose fat a CT does not show."""
        ours = max(float(table[int(_MARROW * MR_UNIT)]), 0.1)
        return table * np.float32(np.interp(_MARROW, KNOTS, self.bone) / ours)


def fit_contrast(moved: Array, samples: Samples, level: Level) -> tuple[Contrast, bool]:
    """The scan's median intensity for each of an atlas's, and whether histogram matching cannot give that.

    Args:
        moved: Where the samples lie on the level.
        samples: The atlas's, in its own contrast.
        level: The scan's descriptors.
    """
    index = np.rint(level.index(moved)).astype(np.intp)
    inside = ((index >= 0) & (index < level.inside.shape)).all(axis=1)
    theirs = level.features[*index[inside].T, INTENSITY] * level.inside[*index[inside].T] / INTENSITY_UNIT
    ours, in_bone = samples.features[inside, INTENSITY] / INTENSITY_UNIT, samples.in_bone[inside]
    knots = np.rint(ours / KNOTS[1]).clip(0, len(KNOTS) - 1).astype(np.uint8)
    tables: list[Array] = []
    differs = False
    for part in (~in_bone, in_bone):
        groups = [theirs[part & (knots == n) & (theirs > 0)] for n in range(len(KNOTS))]
        counts = np.array([len(group) for group in groups])
        if len(known := 1 + np.flatnonzero(counts[1:] >= _FEWEST)) < 2:
            tables.append(tables[0] if tables else KNOTS)
            continue
        medians = np.array([np.median(groups[n]) for n in known])
        if not tables:
            differs = _differs(KNOTS[known], medians, counts[known])
        tables.append(np.interp(KNOTS, [0, *KNOTS[known]], [0, *medians]))
    return Contrast(*tables), differs


def compare_contrasts(
    moved: Array, samples: Samples, pyramid: Pyramid, spacing_mm: float
) -> tuple[Contrast, bool]:
    """As `fit_contrast`, but a difference counts only if intensity also hinders the fit at bone.

    A tumour, or more fat than the atlas has, bends the table too.
    """
    contrast, differs = fit_contrast(moved, samples, pyramid.level(spacing_mm))
    if differs:
        seeing, blind = (
            local_fit(moved, replace(samples, blind=b), pyramid, spacing_mm).overall for b in (False, True)
        )
        differs = blind > seeing + _HINDRANCE
    return contrast, differs


def _differs(ours: Array, theirs: Array, counts: Array) -> bool:
    tissue = (ours > _DARKEST_TISSUE) & (counts > 0.02 * counts.sum())
    if np.count_nonzero(tissue) < 3:
        return False
    ours, theirs = ours[tissue], theirs[tissue]
    slope = np.polyfit(ours, theirs, 1, w=np.sqrt(counts[tissue]))[0]
    return bool(slope < _LEAST_SLOPE or (np.maximum.accumulate(theirs) - theirs).max() > _DEEPEST_DIP)
