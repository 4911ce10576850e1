"""A T1-like MR drawn from a CT, so that a CT alone can serve as an atlas."""

from __future__ import annotations

import numpy as np

from ..core.atlas import stored_intensity
from ..core.library import AIR_HU
from ..core.volume import Array, Grid
from ..numerics.morphology import dilated
from .ct import METAL_HU

_MUSCLE = 0.33
_SOFT_TISSUE = ([-900, -700, -200, -90, 20, 70, 200], [0, 0.03, 0.9, 1, _MUSCLE, 0.3, 0.26])
"""HU to intensity outside the skeleton: gas, fat, muscle and tendon."""
_MARROW = ([0, 250, 500, 900], [0.8, 0.62, 0.35, 0.05])
"""The same inside it, where mineral gives no signal."""
_CORTEX = 0.6
"""Of a bone's outermost voxel, whose cortex is too thin to show in its CT number."""
_THINNEST_RIM_MM = 1.5
_GAS_HU = -450


def drawn_mr(hu: Array, skeleton: Array, grid: Grid) -> Array:
    """Stored MR values from int16 HU and whole bones."""
    index, steps, spacing_mm = hu - np.int16(AIR_HU), np.arange(AIR_HU, METAL_HU + 1), grid.spacing_mm
    soft, marrow = (stored_intensity(np.interp(steps, *curve)) for curve in (_SOFT_TISSUE, _MARROW))
    mr, voxel_mm = soft.take(index, mode="clip"), spacing_mm[1:].max()
    at_gas = dilated(hu < _GAS_HU, voxel_mm, spacing_mm)  # tissue and gas average to the HU of fat
    mr[at_gas] = mr[at_gas] * _MUSCLE
    rim = dilated(~skeleton, max(voxel_mm, _THINNEST_RIM_MM), spacing_mm)[skeleton]
    mr[skeleton] = marrow.take(index[skeleton], mode="clip") * np.where(rim, _CORTEX, 1)
    return np.asarray(mr)
