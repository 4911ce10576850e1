"""A displacement field on a regular lattice."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from ..core.volume import Array
from ..numerics.parallel import inline, kernel
from ..numerics.sampling import cell, sample_lattice

_ZERO, _ONE = np.float32(0), np.float32(1)


@dataclass(frozen=True, eq=False)
class Field:
    """Takes the atlas's position x to the patient's x + u(x), linearly between nodes."""

    box: tuple[Array, Array]
    """The lowest and the highest corner of what the nodes must hold."""
    origin: Array
    spacing_mm: float
    u: Array
    """float32 mm, (3, z, y, x)."""

    @classmethod
    def shift(cls, low: Array, high: Array, by: Array) -> Field:
        """One displacement for the box from `low` to `high`."""
        u = np.broadcast_to(np.reshape(by, (3, 1, 1, 1)), (3, 2, 2, 2))
        return cls((low, high), low, float(np.max(high - low)), np.array(u, np.float32, order="C"))

    def respaced(self, spacing_mm: float) -> Field:
        """The same field on other nodes, centred on the box."""
        low, high = self.box
        cells = np.ceil((high - low) / spacing_mm).astype(int).clip(1)
        origin = ((low + high - cells * spacing_mm) / 2).astype(np.float32)
        first, step = (origin - self.origin) / self.spacing_mm, spacing_mm / self.spacing_mm
        return Field(self.box, origin, spacing_mm, sample_lattice(self.u, tuple(cells + 1), first, step))

    def index(self, positions: Array) -> Array:
        return np.asarray((positions - self.origin) / self.spacing_mm, np.float32)

    def counts(self, positions: Array) -> Array:
        """For each node, how many of the positions lie nearest to it."""
        shape = self.u.shape[1:]
        nearest = np.ravel_multi_index(tuple(np.rint(self.index(positions)).astype(int).T), shape, "clip")
        return np.bincount(nearest, minlength=np.prod(shape)).reshape(shape).astype(np.float32)

    def nodes(self) -> Array:
        indices = np.indices(self.u.shape[1:], np.float32)
        return np.asarray(
            indices * np.float32(self.spacing_mm) + self.origin[:, None, None, None], np.float32
        )

    def __call__(self, positions: Array) -> Array:
        moved = positions.copy()
        _displace(self.u, self.index(positions), moved)
        return moved

    def with_u(self, u: Array) -> Field:
        return replace(self, u=np.ascontiguousarray(u, np.float32))

    def linear_part(self, weights: Array) -> Array:
        """The affine field nearest to this one, with a weight for each node."""
        stride = (slice(None, None, max(1, round(20 / self.spacing_mm))),) * 3
        nodes = self.nodes()
        w = weights[stride].ravel() + 1e-6 * weights.max() + 1e-20
        x, u = nodes[:, *stride].reshape(3, -1), self.u[:, *stride].reshape(3, -1)
        w = w / w.sum()
        centre, shift = x @ w, u @ w
        x = x - centre[:, None]
        ridge_mm = 10.0  # a thin object says little about the slope across it
        slope = ((u - shift[:, None]) * w) @ x.T @ np.linalg.inv((x * w) @ x.T + ridge_mm**2 * np.eye(3))
        offset = (shift - slope @ centre).astype(np.float32)
        return np.asarray(np.tensordot(slope.astype(np.float32), nodes, 1) + offset[:, None, None, None])


@inline
def vector_at(field: Array, z: np.float32, y: np.float32, x: np.float32) -> tuple[np.float32, ...]:
    """Trilinear values of a field of three channels."""
    z0, z1, wz = cell(z, field.shape[1])
    y0, y1, wy = cell(y, field.shape[2])
    x0, x1, wx = cell(x, field.shape[3])
    a = b = c = _ZERO
    for corner in range(8):
        i, j = np.uint64(z1 if corner & 4 else z0), np.uint64(y1 if corner & 2 else y0)
        k = np.uint64(x1 if corner & 1 else x0)
        w = (wz if corner & 4 else _ONE - wz) * (wy if corner & 2 else _ONE - wy)
        w *= wx if corner & 1 else _ONE - wx
        a, b, c = a + w * field[0, i, j, k], b + w * field[1, i, j, k], c + w * field[2, i, j, k]
    return a, b, c


@kernel
def _displace(u: Array, at: Array, out: Array) -> None:
    for n in range(len(at)):
        a, b, c = vector_at(u, at[n, 0], at[n, 1], at[n, 2])
        out[n, 0] += a
        out[n, 1] += b
        out[n, 2] += c
