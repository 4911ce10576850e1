"""An atlas as sparse samples of its descriptors, densest at its bone."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from ..core.atlas import Atlas
from ..core.volume import Array
from ..numerics.filters import gaussian
from ..numerics.morphology import label_in_planes
from .descriptors import MIRRORED_CHANNELS, averaged, describe, encode, isotropic_grid

ARRAYS = ("positions", "features", "at_bone", "in_bone")
_NEAR_MM = 3.0
_UNDER_SKIN = 0.95
"""Of the smoothed body. Nearer to the air, any skin matches any other and says nothing of the bone."""
_SHARE = 0.7
_TRUNK_MM2 = 45_000.0
"""More than the section of a head between raised arms."""
_WALL_VOXELS = 1.5


@dataclass(frozen=True, eq=False)
class Samples:
    positions: Array
    """float32 (n, 3)."""
    features: Array
    """uint8 (n, CHANNELS)."""
    at_bone: Array
    """Which lie in bone or within a few mm of it."""
    in_bone: Array
    """Which lie in the skeleton."""
    each_ml: float
    """The volume that a sample at bone stands for."""
    blind: bool = False
    """As `Level.blind`."""

    @cached_property
    def codes(self) -> Array:
        return encode(self.features, blind=self.blind)

    @property
    def box(self) -> tuple[Array, Array]:
        """The lowest and the highest corner of a box that holds them all, with a little room."""
        return self.positions.min(axis=0) - 3, self.positions.max(axis=0) + 3

    def mirrored(self) -> Samples:
        flipped = self.positions * np.array([1, 1, -1], np.float32)
        return replace(self, positions=flipped, features=self.features.take(MIRRORED_CHANNELS, axis=1))

    def thinned(self, count: int) -> Samples:
        """About `count` of them at most, evenly spread."""
        return self.only(_evenly(np.full(len(self.positions), count / len(self.positions))))

    def only(self, kept: Array) -> Samples:
        index = np.flatnonzero(kept)
        return replace(self, **{name: getattr(self, name).take(index, axis=0) for name in ARRAYS})


def _evenly(chance: Array) -> Array:
    """A repeatable choice in which each element has its chance, spread by the golden ratio."""
    dice = np.arange(chance.size, dtype=np.uint32) * np.uint32(2654435769)
    return np.asarray(dice.reshape(chance.shape) * np.float32(2**-32) < chance)


def _trunk_wall(body: Array, spacing_mm: float) -> Array:
    """The voxels of a trunk, and around it, whose descriptors see the air.

    The fat there is from 5 to 50 mm thick, so the skin would drag the ribs off. A skull or a shin does lie
    under the skin.
    """
    sections = label_in_planes(body > 0.5)
    trunk = (np.bincount(sections.ravel()) * spacing_mm**2 > _TRUNK_MM2)[sections] & (sections > 0)
    inside, near = (gaussian(mask, _WALL_VOXELS, 1.0) for mask in (body, trunk))
    return np.asarray((inside < 0.97) & (near > inside / 2))


def sample_atlas(atlas: Atlas, spacing_mm: float, share: float = _SHARE, *, deep: bool = False) -> Samples:
    """Samples of an atlas at one scale, from this `share` of the voxels in and around its bone.

    With `deep`, only those well under the skin count as `at_bone`.
    """
    level = describe(atlas.arrays["mr"], atlas.grid, spacing_mm, blank=atlas.blank)
    grid = isotropic_grid(atlas.grid, spacing_mm)
    bone, body = (
        averaged(mask.astype(np.int16), atlas.grid, grid)[0] for mask in (atlas.skeleton, atlas.body)
    )
    near = (gaussian(bone, max(_NEAR_MM, spacing_mm), grid.spacing_mm) * 8).clip(0, 1)
    inside = gaussian(body, spacing_mm, grid.spacing_mm)
    skin = inside > 0.15
    elsewhere = np.float32(0.15 * (spacing_mm / 6) ** 2)  # soft tissue steers the coarse levels most
    kept = _evenly(np.maximum(share * near, _SHARE * elsewhere * skin)) & level.inside
    if atlas.drawn:
        kept &= ~_trunk_wall(body, spacing_mm)
    positions = (np.argwhere(kept) * spacing_mm + level.origin).astype(np.float32)
    return Samples(
        positions,
        level.features[kept],
        (near[kept] > 0.7) & (inside[kept] >= _UNDER_SKIN * deep),
        bone[kept] > 0.5,
        spacing_mm**3 / share / 1000,
    )
