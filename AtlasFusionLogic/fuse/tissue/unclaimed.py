"""Long bones that the image shows and no atlas has, such as a fibula beside atlases of the thigh."""

from __future__ import annotations

import numpy as np

from ...core.volume import Array, Volume
from ...numerics.morphology import dilated, eroded, filled_planes, label_in_planes, label_parts
from .contrast import Levels

_RING, _MARROW = 0.92, 1.15
"""Of the brightness of water: cortex, blurred, is under the first, and marrow is over the second."""
_MARROW_SHARE = 0.3
"""Of what a ring encloses."""
_WIDEST_MM2 = 1500.0
"""The section of a large femur's shaft."""
_SHORTEST_MM = 40.0
"""Rings of fascia, or of fat and water that cancel, last for up to 30 mm."""
_SKIN_MM, _CLAIMED_MM = 4.0, 3.0
_CORTEX = 0.65
"""Of the brightness of water, in the scan's own voxels."""


def unclaimed_shafts(mr: Volume, body: Array, claimed: Array, levels: Levels) -> Array:
    """Dark rings around bright marrow that run along an upright scan, clear of the `claimed` bone."""
    if levels.fat <= levels.water:
        return np.zeros_like(body)
    spacing_mm = mr.grid.spacing_mm
    dark = (mr.array < _RING * levels.water) & eroded(body, _SKIN_MM, spacing_mm)
    dark &= ~dilated(claimed, _CLAIMED_MM, spacing_mm)
    shafts = filled_planes(dark)
    members, holes = label_in_planes(shafts)[shafts], ~dark[shafts]
    voxels, enclosed, marrow, taken = (
        np.bincount(members, weights)
        for weights in (None, holes, mr.array[shafts] > _MARROW * levels.water, claimed[shafts])
    )
    ringed = (marrow > _MARROW_SHARE * enclosed) & (taken == 0)
    shafts[shafts] = (ringed & (voxels * spacing_mm[1:].prod() < _WIDEST_MM2))[members]
    if shafts.any():
        members = label_parts(shafts)[0][shafts]
        planes = np.bincount(np.unique([members, np.nonzero(shafts)[0]], axis=1)[0])
        shafts[shafts] = (planes * spacing_mm[0] >= _SHORTEST_MM)[members]
    return shafts


def cortex_of(shafts: Array, mr: Array, water: float, spacing_mm: Array) -> tuple[Array, Array]:
    """On the scan's own grid, the cortex of such shafts, and the same with its marrow."""
    cortex = shafts & (mr < _CORTEX * water)
    return cortex, filled_planes(cortex) | eroded(shafts, _CLAIMED_MM, spacing_mm)
