"""CT alignment where joints have moved a little: the CT, made to look like its MR, is matched to it."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from ..alignment.descriptors import describe
from ..alignment.field import Field
from ..alignment.refine import refine
from ..alignment.samples import sample_atlas
from ..alignment.transform import Transform
from ..core.atlas import Atlas, PreparedScan
from ..core.library import AIR_HU, BONE_HU
from ..core.volume import Array, Volume
from ..numerics.filters import gaussian
from .ct import METAL_HU, carried

_KNOTS_HU = np.array([-500, -150, -100, -60, -20, 20, 60, 120, 200, 400, 700, 1100, METAL_HU])
_MOST_VOXELS = 8_000_000
_STAGES = ((6.0, 40.0), (3.0, 20.0), (2.0, 20.0))
"""The size of a voxel, and the distance between nodes, in mm."""
_STIFFNESS = 0.3
_RIGID_MM = 35.0
"""The sigma of the neighbourhood that moves as one rigid body."""
_NODE_MM = 10.0


def matched_at_bone(scan: PreparedScan, ct: Volume, start: Transform) -> Transform:
    """`start`, from the MR to the CT, after a further motion that is rigid around every place."""
    grid = scan.grid
    hu, reached = carried(ct, start, grid)
    unknown = ~reached if scan.blank is None else scan.blank | ~reached
    bone = (hu > BONE_HU) & scan.body & ~unknown
    if not bone.any():
        return start
    fixed = Atlas(id="", key="", grid=grid, arrays={**scan.arrays, "bone": bone, "blank": unknown})
    moving = like_mr(hu, scan.arrays["mr"], scan.body & ~unknown)
    finest_mm = max(grid.spacing_mm.min(), np.cbrt(hu.size * grid.voxel_ml * 1000 / _MOST_VOXELS))
    field = None
    for spacing_mm, node_mm in [stage for stage in _STAGES if stage[0] >= min(finest_mm, 3.0)]:
        samples = sample_atlas(fixed, spacing_mm)
        if not samples.at_bone.any():
            return start
        field = field or Field.shift(*samples.box, np.zeros(3))
        level = describe(moving, grid, spacing_mm)
        field = refine(field.respaced(node_mm), samples, level, rounds=6, stiffness=_STIFFNESS)
    assert field
    rigid = rigid_at(field.respaced(_NODE_MM), samples.positions[samples.at_bone])
    return Transform.of(grid, lambda points: start(displaced(points, rigid)))


def displaced(points: Array, field: Field) -> Array:
    """LPS points (..., 3) moved by a field, whose positions are in the order of array axes."""
    moved = field(np.ascontiguousarray(points.reshape(-1, 3)[:, ::-1], np.float32))
    return moved[:, ::-1].reshape(points.shape)


def like_mr(hu: Array, mr: Array, known: Array) -> Array:
    """Each HU replaced by the median MR value of its kind of tissue."""
    few = np.flatnonzero(known.ravel()[:: (step := 1 + 2 * (hu.size // 2_000_000))]) * step
    kinds, values = np.searchsorted((_KNOTS_HU[1:] + _KNOTS_HU[:-1]) / 2, hu.take(few)), mr.take(few)
    seen = 1 + np.flatnonzero(np.bincount(kinds, minlength=1)[1:] > 20)
    medians = [np.median(values[kinds == kind]) for kind in seen]
    table = np.interp(np.arange(AIR_HU, METAL_HU + 1), _KNOTS_HU[[0, *seen]], [0, *medians]).astype(np.int16)
    return np.stack([table[plane - AIR_HU] for plane in hu])


def rigid_at(field: Field, positions: Array) -> Field:
    """Near the positions, each node takes the shift and small turn that best fit the field at them.

    A free field makes bone swell, because cortex looks thicker in an MR than it is.
    """
    shape, nodes = field.u.shape[1:], field.nodes()
    x = nodes - nodes.mean(axis=(1, 2, 3), keepdims=True)
    mass, spacing_mm = field.counts(positions), np.full(3, field.spacing_mm)
    held = (gaussian(np.minimum(mass, 1), _NODE_MM, spacing_mm) * 4).clip(0, 1)
    mass += np.float32(1e-4) * mass.max()

    def blurred(values: Array) -> Array:
        return gaussian(np.asarray(values * mass, np.float32), _RIGID_MM, spacing_mm)

    total = blurred(np.ones(shape))

    def mean(values: Sequence[Array] | Array) -> Array:
        return np.stack([blurred(one) / total for one in values], axis=-1)

    centre, shift = mean(x), mean(field.u)
    spread = np.stack([mean(x * one) for one in x], axis=-1) - centre[..., None] * centre[..., None, :]
    inertia = (np.trace(spread, axis1=-2, axis2=-1) + _NODE_MM**2)[..., None, None] * np.eye(3) - spread
    momentum = mean(np.cross(x, field.u, axis=0)) - np.cross(centre, shift)
    turn = np.linalg.solve(inertia, momentum[..., None])[..., 0]
    rigid = np.moveaxis(shift + np.cross(turn, np.moveaxis(x, 0, -1) - centre), -1, 0)
    return field.with_u(field.u + held * (rigid - field.u))
