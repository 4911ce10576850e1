"""The fast engine: discrete search on self-similarity descriptors, then Gauss-Newton refinement.

The atlas is the fixed image, as sparse samples that are densest at its bone. The patient is the moving
image, as dense descriptors that all atlases share. The field is inverted at the end.

As in `alignment`, a position is (superior, posterior, left) in mm, in the order of array axes.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from ..alignment.descent import LEAST_VOLUME, Stage, descend
from ..alignment.field import Field
from ..alignment.inverse import invert, unfolded
from ..alignment.samples import Samples, sample_atlas
from ..alignment.transform import NODE_SPACING_MM, Transform, node_grid
from ..core.atlas import Atlas
from ..core.errors import RegistrationError
from ..core.volume import Array
from .contrast import compare_contrasts, fit_contrast
from .fit import LocalFit, local_fit
from .poses import SURVEY_MM, Pose, rotation, turn_degrees
from .pyramid import Pyramid
from .registration import Registration

COARSE_MM, MIDDLE_MM, FINE_MM = 6.0, 3.0, 2.0
LEVELS_MM = (SURVEY_MM, COARSE_MM, MIDDLE_MM, FINE_MM)


_SHARES = {SURVEY_MM: 0.7, COARSE_MM: 0.7, MIDDLE_MM: 0.35, FINE_MM: 0.18}
"""Of the voxels at bone that are sampled. Twice as many gain a thousandth of Dice."""
_SCHEDULE = {
    COARSE_MM: (
        Stage(36.0, 0.2, radius=6, most=32),
        Stage(24.0, 0.2, radius=2, most=24),
        Stage(24.0, 0.04, rounds=3),
    ),
    MIDDLE_MM: (Stage(18.0, 0.1, radius=2, most=20), Stage(12.0, 0.02, rounds=2)),
    FINE_MM: (Stage(10.0, 0.01, rounds=3),),
}
"""By the size of a voxel. Each search reaches past what the stage before it can leave undone."""
_DRAWN_SCHEDULE = _SCHEDULE | {
    MIDDLE_MM: (Stage(15.0, 0.05, radius=3, most=24), Stage(12.0, 0.012, rounds=3)),
    FINE_MM: (Stage(9.0, 0.007, rounds=4),),
}
"""An image that was drawn from a CT pulls less than a real one, so its field is held less stiffly."""
_POOR_DRAWING = 0.3
"""An image that was drawn from a CT and fits less is taken to be in another contrast than the scan."""
_OVERHANG_MM = 40.0
"""How far past the scan an atlas's samples are kept: the reach of the first search."""
_LEAST_INVERSE_VOLUME = 0.03
"""As `LEAST_VOLUME`, for the inverse."""


@dataclass(frozen=True, eq=False)
class Start:
    """An atlas on a scan after the coarse level."""

    pose: Pose
    field: Field
    fit: LocalFit
    turn_degrees: list[float]
    """How far the field turns the atlas's bone from the pose, about each array axis."""


def sampled(atlas: Atlas, spacing_mm: float) -> Samples:
    """An atlas's samples for one of `LEVELS_MM`."""
    return sample_atlas(atlas, spacing_mm, _SHARES[spacing_mm], deep=True)


def _descended(
    field: Field, samples: Samples, pyramid: Pyramid, spacing_mm: float, *, drawn: bool = False
) -> Field:
    level = pyramid.level(spacing_mm, blind=samples.blind)
    return descend(field, samples, level, (_DRAWN_SCHEDULE if drawn else _SCHEDULE)[spacing_mm])


def _within(samples: Samples, mirrored: bool, low: Array, high: Array) -> Samples:
    samples = samples.mirrored() if mirrored else samples
    z, y, x = (
        (along >= a) & (along <= b) for along, a, b in zip(samples.positions.T, low, high, strict=True)
    )
    kept = z & y & x
    return samples if kept.all() else samples.only(kept)


def started(samples: Samples, pyramid: Pyramid, pose: Pose) -> Start:
    """An atlas's samples of the coarse level, moved from a pose onto the scan."""
    tilted = pyramid.turned(rotation(pose.tilt))
    level, shift_mm = tilted.level(COARSE_MM), np.array(pose.shift_mm)
    low = level.origin - shift_mm
    high = low + np.multiply(level.inside.shape, COARSE_MM)
    samples = _within(samples, pose.mirrored, low - _OVERHANG_MM, high + _OVERHANG_MM)
    if not samples.at_bone.any():
        raise RegistrationError("none of its bone lies in the scan")
    field = _descended(Field.shift(*samples.box, shift_mm), samples, tilted, COARSE_MM)
    moved = field(samples.positions)
    turn = turn_degrees(samples.positions[samples.at_bone], moved[samples.at_bone])
    return Start(pose, field, local_fit(moved, samples, tilted, COARSE_MM), turn)


def align(
    atlas: Atlas, samples_at: Callable[[float], Samples], pyramid: Pyramid, start: Start, finest_mm: float
) -> Registration:
    """An atlas on a scan, from a start down to a level. One of another contrast is matched blind."""
    tilted, field, fit, mirrored = (
        pyramid.turned(rotation(start.pose.tilt)),
        start.field,
        start.fit,
        start.pose.mirrored,
    )
    tilted.make_ahead(finest_mm)
    descended = partial(_descended, drawn=atlas.drawn)
    samples = _within(samples_at(COARSE_MM), mirrored, *field.box)
    contrast, differs = compare_contrasts(field(samples.positions), samples, tilted, COARSE_MM)
    if finest_mm <= MIDDLE_MM:
        samples = replace(_within(samples_at(MIDDLE_MM), mirrored, *field.box), blind=differs)
        field = descended(field, samples, tilted, MIDDLE_MM)
        moved = field(samples.positions)
        fit = local_fit(moved, samples, tilted, MIDDLE_MM)
        differs = differs or (atlas.drawn and fit.overall < _POOR_DRAWING)
        contrast = (
            fit_contrast(moved, samples, tilted.level(MIDDLE_MM))[0] if differs or atlas.drawn else contrast
        )
    if finest_mm <= FINE_MM:
        samples = replace(_within(samples_at(FINE_MM), mirrored, *field.box), blind=differs)
        field = descended(field, samples, tilted, FINE_MM)
    node_mm = NODE_SPACING_MM if finest_mm <= MIDDLE_MM else 2 * COARSE_MM
    points = _inverse(field, tilted, node_mm)[::-1]
    points[0] *= -1 if mirrored else 1
    transform = Transform(node_grid(pyramid.scan.grid, node_mm), np.ascontiguousarray(points), mirrored)
    return Registration(transform, fit.overall, fit, contrast=contrast, redrawn=differs)


def _inverse(field: Field, pyramid: Pyramid, node_mm: float) -> Array:
    """The atlas's position at each node of the scan. Neither the field nor its inverse folds."""
    nodes, target = field.nodes(), pyramid.posed(node_grid(pyramid.scan.grid, node_mm))
    to_mm = target.affine[2::-1].astype(np.float32)
    wanted = np.tensordot(to_mm[:, :3], np.indices(target.shape, np.float32), 1)
    wanted += to_mm[:, 3, None, None, None]
    if (u := unfolded(field.u, nodes, LEAST_VOLUME * field.spacing_mm**3)) is not None:
        found = invert(nodes + u, wanted) * np.float32(field.spacing_mm) + field.origin[:, None, None, None]
        u = unfolded(found - wanted, wanted, _LEAST_INVERSE_VOLUME * target.voxel_ml * 1000)
    if u is None:
        raise RegistrationError("its deformation folds")
    return np.asarray(wanted + u, np.float32)
