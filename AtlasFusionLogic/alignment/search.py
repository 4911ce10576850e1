"""Discrete search: cost every displacement of every node, then couple the choices (Siebert 2021)."""

from __future__ import annotations

import numpy as np

from ..core.volume import Array
from ..numerics.parallel import in_chunks, kernel
from ..numerics.simd import WIDTH, differing_bits, least, lesser, load, repeated, store
from .descriptors import MARGIN, Level
from .field import Field
from .relax import relax
from .samples import Samples

_UNIT = 12
"""Stored costs are bits times this."""
_HALF = WIDTH // 2 - 1
_OUTSIDE = 0.95
"""A sample outside the scan costs this share of a typical sample, so the edge neither pulls nor repels."""
_COUPLING = (0.005, 0.015, 0.05, 0.15, 0.5)
"""Bits for each squared voxel between a node's choice and the smooth field, in each round."""


@kernel
def _costs(
    codes: Array,
    places: Array,
    own: Array,
    starts: Array,
    nodes: Array,
    outside: float,
    most: int,
    out: Array,
    start: int,
    stop: int,
) -> None:
    """For each node, the mean distance of the samples in its eight cells, at each displacement."""
    _, height, width = codes.shape
    side = out.shape[1]
    picked_places, picked_codes = np.empty(most, np.int64), np.empty(most, np.uint32)
    for n in range(start, stop):
        count = 0
        for c in range(8):
            count += starts[nodes[n, c] + 1] - starts[nodes[n, c]]
        picked = credit = 0
        for c in range(8):
            for s in range(starts[nodes[n, c]], starts[nodes[n, c] + 1]):
                credit += most
                if credit >= count and picked < most:
                    picked_places[picked], picked_codes[picked] = places[s], own[s]
                    picked, credit = picked + 1, credit - count
        for z in range(side):
            for y in range(side):
                shift = ((z - side // 2) * height + y - side // 2) * width - _HALF
                cost = repeated(0)
                for s in range(picked):
                    cost = cost + differing_bits(codes, picked_places[s] + shift, picked_codes[s], outside)
                store(out, ((n * side + z) * side + y) * WIDTH, lesser(cost * (_UNIT / picked) + 0.5, 255))


@kernel
def _choose(costs: Array, pull: Array, coupling: float, out: Array, start: int, stop: int) -> None:
    """For each node, the displacement d that minimises cost(d) + coupling |d - pull|^2."""
    side = costs.shape[1]
    half, across = side // 2, np.empty(WIDTH, np.float32)
    for n in range(start, stop):
        for x in range(WIDTH):
            across[x] = coupling * (x - _HALF - pull[n, 2]) ** 2 if abs(x - _HALF) <= half else 1e9
        penalty, best = load(across, 0), np.float32(np.inf)
        for z in range(side):
            lowest, along = repeated(1e9), coupling * (z - half - pull[n, 0]) ** 2
            for y in range(side):
                row = load(costs, ((n * side + z) * side + y) * WIDTH)
                lowest = lesser(lowest, row + coupling * (y - half - pull[n, 1]) ** 2)
            value = np.float32(least(lowest + penalty) + along)
            if value < best:
                best, out[n, 0] = value, z - half
        z, best = int(out[n, 0]) + half, np.float32(np.inf)
        for y in range(side):
            row = load(costs, ((n * side + z) * side + y) * WIDTH)
            value = np.float32(least(row + penalty) + coupling * (y - half - pull[n, 1]) ** 2)
            if value < best:
                best, out[n, 1] = value, y - half
        y, best = int(out[n, 1]) + half, np.float32(np.inf)
        for x in range(WIDTH):
            if costs[n, z, y, x] + across[x] < best:
                best, out[n, 2] = np.float32(costs[n, z, y, x] + across[x]), x - _HALF


def places_in(level: Level, positions: Array) -> tuple[Array, Array]:
    """Which positions lie in the scan, and the flat index into `level.codes` of those that do."""
    z, y, x = np.rint(level.index(positions)).astype(np.int64).T
    depth, height, width = level.inside.shape
    inside = (z >= 0) & (z < depth) & (y >= 0) & (y < height) & (x >= 0) & (x < width)
    _, height, width = level.codes.shape
    return inside, (((z + MARGIN) * height + y + MARGIN) * width + x + MARGIN)[inside]


def search(
    field: Field, samples: Samples, level: Level, *, radius: int, stiffness: float, most: int
) -> Field:
    """The field after one pass over displacements of up to `radius` voxels of the level.

    At `most` so many samples speak for one node.
    """
    inside, places = places_in(level, field(samples.positions))
    if not inside.any():
        return field
    own, shape = samples.codes[inside], field.u.shape[1:]
    cell_shape = tuple(n + 1 for n in shape)
    cells = np.ravel_multi_index(
        tuple(field.index(samples.positions[inside]).astype(np.int64).T + 1), cell_shape, "clip"
    )
    order = np.argsort(cells.astype(np.uint16) if np.prod(cell_shape) < 2**16 else cells, kind="stable")
    counts = np.bincount(cells, minlength=int(np.prod(cell_shape)))
    around = np.lib.stride_tricks.sliding_window_view(np.arange(counts.size).reshape(cell_shape), (2, 2, 2))
    around = around.reshape(-1, 8)
    weights = counts[around].sum(axis=1)
    active = np.flatnonzero(weights >= min(8, weights.max()))
    outside = _OUTSIDE * float(np.median(np.bitwise_count(level.codes.ravel()[places] ^ own)))
    costs = np.empty((len(active), 2 * radius + 1, 2 * radius + 1, WIDTH), np.uint8)
    starts = np.concatenate([[0], np.cumsum(counts)])
    in_chunks(
        _costs,
        len(active),
        level.codes,
        places[order],
        own[order],
        starts,
        around[active],
        outside,
        most,
        costs,
    )

    weights = weights[active] / np.percentile(weights[active], 90)
    step, hessian = np.zeros((3, *shape), np.float32), np.zeros((6, *shape), np.float32)
    choice, force = np.empty((len(active), 3), np.float32), np.zeros_like(step)
    for coupling in _COUPLING:
        pull = np.ascontiguousarray(step.reshape(3, -1)[:, active].T)
        in_chunks(_choose, len(active), costs, pull, coupling * _UNIT, choice)
        hessian.reshape(6, -1)[:3, active] = grip = weights * np.sqrt(coupling)
        force.reshape(3, -1)[:, active] = grip * (choice - pull).T
        step += relax(hessian, force, step, stiffness, 0.0, 15)
    return field.with_u(field.u + step * level.spacing_mm)
