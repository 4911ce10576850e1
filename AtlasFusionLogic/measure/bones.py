"""Each bone of the skeleton by name, with left and right told apart by where they lie."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np

from ..core.anatomy import anatomy_of
from ..core.volume import Array, Volume
from ..fuse.labels import name_the_rest
from ..numerics.morphology import dilated
from ..numerics.sampling import nearest

UNNAMED = "bone"
_MARROW_MM = 20.0
"""Further from every label lies no marrow of theirs, but a bone that they omit."""
_BIN_MM = (30.0, 10.0)
"""Along and across the body, of the front view in which the skeleton's symmetry is sought."""
_BLUR = np.array([1, 2, 3, 2, 1]) / 9
_LATERAL_MM = 45.0
"""No single limb's bones lie this far to both sides of their middle."""
_LATERAL_SHARE = 0.2
_SYMMETRY = 0.65
"""The share of the lateral bone that has a twin. A pelvis without one femur keeps more."""
_SPINE_MM = 35.0
"""Bone without a name that lies this near to the midline is counted to neither side."""
_MEDIAN_MM = 10.0
_MEDIAN_SHARE = 0.08
"""A bone with more than this share within `_MEDIAN_MM` of the midline has no side, as a vertebra has none."""


def midline_mm(points_mm: Array) -> float | None:
    """The LPS x about which a skeleton's points are symmetric; None if they show one side only."""
    if not len(points_mm):
        return None
    lowest = points_mm.min(axis=0)
    along, across = ((points_mm - lowest)[:, [2, 0]] / _BIN_MM).astype(int).T
    width = across.max() + 1
    view = np.zeros((along.max() + 1, 3 * width))
    np.add.at(view, (along, across + width), 1 / len(points_mm))
    view = np.array([np.convolve(row, _BLUR, "full")[2:-2] for row in view])
    near = round(_LATERAL_MM / _BIN_MM[1])
    best, found = 0.0, None
    for edge in range(width, 2 * width):
        left, right = view[:, edge : edge + width][:, near:], view[:, edge - width : edge][:, ::-1][:, near:]
        lateral, twinned = left.sum() + right.sum(), 2 * np.minimum(left, right).sum()
        if lateral > _LATERAL_SHARE and twinned > max(best, _SYMMETRY * lateral):
            best, found = twinned, float(lowest[0] + (edge - width) * _BIN_MM[1])
    return found


def named_bones(
    skeleton: Volume, labels: Volume | None, label_names: Mapping[int, str]
) -> tuple[Volume, dict[int, str]]:
    """The skeleton with a value for each bone, and each value's name.

    A bone keeps its label's value. Where the scan shows both sides and a name tells none, "femur" becomes
    "femur left" and "femur right", and the right one takes a new value.

    Args:
        skeleton: A mask.
        labels: On the same grid. Marrow without a label takes the nearest one, and the rest is "bone".
        label_names: The name of each label value.

    Example:
        >>> named, names = named_bones(result.skeleton, result.labels, result.record.label_names)
        >>> bone_volumes_ml(named, names)
        {'femur left': 212.4, 'femur right': 208.9, 'sacrum': 190.1}
    """
    mask, grid = skeleton.array != 0, skeleton.grid
    voxels = np.flatnonzero(mask)
    if labels is None or not labels.array.any():
        values, label_names = np.ones(len(voxels), np.int64), {1: UNNAMED}
    else:
        classes = labels.array.copy(order="C")
        cells = grid.coarse(_MARROW_MM / 5)
        near = dilated(nearest(classes, grid, cells) != 0, _MARROW_MM, cells.spacing_mm)
        near = mask & nearest(near, cells, grid)
        _spread(classes, np.flatnonzero(near))
        name_the_rest(classes, near, grid)
        values = classes.take(voxels).astype(np.int64)
        unnamed = next((v for v, name in label_names.items() if name == UNNAMED), None)
        unnamed = unnamed or max([*label_names, int(classes.max())]) + 1
        values[values == 0], label_names = unnamed, {**label_names, unnamed: UNNAMED}
    index = np.unravel_index(voxels, mask.shape)
    midline = midline_mm(grid.to_mm(np.stack([along[:: len(voxels) // 20_000 + 1] for along in index], 1)))
    x = grid.affine[0, 3] + sum(step * along for step, along in zip(grid.affine[0], index, strict=False))
    present = np.unique(values).tolist()
    names, free = {}, max([0, *label_names, *present]) + 1
    for value in present:
        name, own = label_names.get(value, f"label {value}"), np.flatnonzero(values == value)
        names[value] = name
        if midline is None or anatomy_of(name).side is not None:
            continue
        leftward = x[own] - midline
        if name == UNNAMED and (median := np.abs(leftward) < _SPINE_MM).any():
            values[own[median]], names[free] = free, f"{name} midline"
            own, leftward, free = own[~median], leftward[~median], free + 1
        elif np.mean(np.abs(leftward) < _MEDIAN_MM) > _MEDIAN_SHARE:
            continue
        names[value] = f"{name} {'left' if (leftward > 0).any() else 'right'}"
        if 0 < np.count_nonzero(leftward > 0) < len(own):
            values[own[leftward <= 0]], names[free] = free, f"{name} right"
            free += 1
    named = np.zeros(mask.shape, np.min_scalar_type(free))
    named.put(voxels, values)
    return Volume(named, grid), names


def _spread(classes: Array, voxels: Array) -> None:
    """Let classes grow through those of some voxels that have none, in place. Loose parts stay without."""
    rest = voxels[classes.take(voxels) == 0]
    steps = np.multiply.outer((1, -1), classes.strides).ravel() // classes.itemsize
    while rest.size and (found := classes.take(rest + steps[:, None], mode="clip").max(axis=0)).any():
        classes.put(rest, found)
        rest = rest[found == 0]


def bone_volumes_ml(named: Volume, names: Mapping[int, str]) -> dict[str, float]:
    """The volume of each bone that is there, by name, from what `named_bones` gives."""
    volumes: dict[str, float] = {}
    values, counts = np.unique(named.array[named.array != 0], return_counts=True)
    voxels = dict(zip(values.tolist(), counts.tolist(), strict=True))
    for value, name in names.items():
        if value in voxels:
            volumes[name] = volumes.get(name, 0.0) + voxels[value] * named.grid.voxel_ml
    return volumes
