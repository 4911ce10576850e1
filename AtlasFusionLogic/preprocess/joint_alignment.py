"""CT alignment where a joint has moved far: the CT is drawn as an MR, and searched for in the real one."""

from __future__ import annotations

import numpy as np

from ..alignment.descent import LEAST_VOLUME, Stage, descend
from ..alignment.descriptors import describe
from ..alignment.field import Field
from ..alignment.inverse import invert, unfolded
from ..alignment.samples import sample_atlas
from ..alignment.transform import Transform
from ..core.atlas import Atlas, PreparedScan
from ..core.volume import Array, Grid, Volume
from ..numerics.filters import gaussian
from .ct import TISSUE_HU, carried
from .ct_anatomy import ct_skeleton
from .drawing import drawn_mr

_SCHEDULE = {
    6.0: (Stage(36.0, 0.2, radius=6), Stage(24.0, 0.2, radius=2), Stage(24.0, 0.04, rounds=4)),
    3.0: (Stage(18.0, 0.1, radius=3), Stage(12.0, 0.03, rounds=4)),
}
"""By the size of a voxel."""
_STILL_MM = (1.5, 3.0)
"""Over this range of its displacement, a bone comes to follow the field. Smaller moves would only fit the
CT's cortex to the thicker one that an MR shows."""
_BONE_MM = 10.0
"""The sigma over which that displacement is averaged."""


def reposed(scan: PreparedScan, ct: Volume, start: Transform, grid: Grid) -> Transform:
    """`start`, from the MR to the CT, after a deformation that is found on a coarser `grid` of the scan."""
    hu, reached = carried(ct, start, grid)
    body = hu > TISSUE_HU
    if not body.any() or not (skeleton := ct_skeleton(hu, body, grid, None)).any():
        return start
    arrays = {"mr": drawn_mr(hu, skeleton, grid), "body": body, "bone": skeleton, "blank": ~reached}
    drawn, field = Atlas(id="", key="", grid=grid, arrays=arrays), None
    for spacing_mm, stages in _SCHEDULE.items():
        samples = sample_atlas(drawn, spacing_mm)
        if not samples.at_bone.any():
            return start
        level = describe(scan.arrays["mr"], scan.grid, spacing_mm, blank=scan.blank)
        field = descend(field, samples, level, stages)
    assert field
    nodes, node_mm, origin = field.nodes(), field.spacing_mm, field.origin
    far = _far_moves(field, samples.positions[samples.at_bone])
    if (u := unfolded(far, nodes, LEAST_VOLUME * node_mm**3)) is None:
        return start

    def back(points: Array) -> Array:
        index = invert(nodes + u, np.ascontiguousarray(np.moveaxis(points[..., ::-1], -1, 0), np.float32))
        return start((np.moveaxis(index, 0, -1) * node_mm + origin)[..., ::-1])

    return Transform.of(scan.grid, back)


def _far_moves(field: Field, bone: Array) -> Array:
    """The field's displacements, faded out wherever the bone (positions) around a node hardly moves."""
    mass, spacing_mm = field.counts(bone), np.full(3, field.spacing_mm)
    total, *sums = (gaussian(mass * one, _BONE_MM, spacing_mm) for one in (1, *field.u))
    moved_mm = np.linalg.norm(sums, axis=0) / (total + 1e-3)
    return np.asarray(field.u * np.interp(moved_mm, _STILL_MM, (0, 1)), np.float32)
