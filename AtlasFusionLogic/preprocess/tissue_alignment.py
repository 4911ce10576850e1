"""The last step of CT alignment: fat and muscle, which lie differently on each table, follow the MR."""

from __future__ import annotations

from dataclasses import dataclass

import edt
import numpy as np

from ..alignment.descent import Stage, descend
from ..alignment.descriptors import describe
from ..alignment.field import Field
from ..alignment.samples import sample_atlas
from ..core.atlas import Atlas
from ..core.library import BONE_HU
from ..core.volume import Array, Grid
from ..numerics.sampling import sample
from .bone_alignment import like_mr

_SCHEDULE = {
    6.0: (Stage(30.0, 0.3, radius=5), Stage(30.0, 0.1, rounds=6)),
    3.0: (Stage(20.0, 0.3, radius=3), Stage(20.0, 0.1, rounds=6)),
}
"""By the size of a voxel."""
_SAMPLES_PER_LITRE = 15_000
_STILL_MM = 8.0
"""Nothing moves within this distance of bone, which holds the nodes of a Transform around it."""
_MOST_SHEAR = 0.7
"""Further out, tissue moves by at most this share of its distance from there, so it never lands on bone."""


@dataclass(frozen=True, eq=False)
class CoarseImages:
    """An MR and its rigidly aligned CT, on one grid of about 2 mm."""

    grid: Grid
    mr: Array
    hu: Array
    known: Array
    """The MR's body, where both scans hold data."""
    unknown: Array
    """Where either scan holds none."""

    def to_bone_mm(self) -> Array:
        distance = edt.edt(self.hu <= BONE_HU, anisotropy=tuple(self.grid.spacing_mm))
        return np.asarray(distance.clip(max=1e3))  # it is infinite if there is no bone


def tissue_field(images: CoarseImages) -> Field | None:
    """The free deformation from the MR to the CT, or None if they share too little to find one."""
    grid, known = images.grid, images.known
    arrays = {"mr": images.mr, "body": known, "bone": known, "blank": images.unknown}
    fixed, moving = Atlas(id="", key="", grid=grid, arrays=arrays), like_mr(images.hu, images.mr, known)
    count, field = int(_SAMPLES_PER_LITRE * np.count_nonzero(known) * grid.voxel_ml / 1000), None
    for spacing_mm, stages in _SCHEDULE.items():
        samples = sample_atlas(fixed, spacing_mm)
        if not count or not samples.at_bone.any():
            return None
        field = descend(field, samples.thinned(count), describe(moving, grid, spacing_mm), stages)
    return field


def away_from_bone(points: Array, moved: Array, images: CoarseImages) -> Array:
    """The LPS `points` on their way to `moved`, held back the more the nearer they are to bone."""
    to_bone_mm = sample(images.to_bone_mm(), np.moveaxis(images.grid.to_index(points), -1, 0))
    allowed_mm = _MOST_SHEAR * (to_bone_mm - _STILL_MM).clip(0)
    share = np.minimum(allowed_mm / np.linalg.norm(moved - points, axis=-1).clip(1e-6), 1)
    return np.asarray(points + share[..., None] * (moved - points))
