"""What the corrector sees at a voxel: the evidence there, and profiles across the bone's surface."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from ...core.volume import Array, Block, Grid
from ...numerics.filters import gaussian
from ...numerics.sampling import look_up, sample
from .evidence import Evidence
from .likeness import Likeness

HU_UNIT = 1000.0
"""The networks work on CT numbers in thousands, which are then of the size of their other values."""
_LEAST_VOTE = 0.03
_SURFACE_MM, _NEAR_MM, _AROUND_MM = 2.0, 5.0, 12.0
"""Sigmas by which the vote is smoothed: for its normal, for a bone's thickness, and for its neighbours."""
_WIDE_MM = 3.0
_PROFILES_MM = {
    "patient": (4.5, 6, 9),
    "edge mr": (2, 4),
    "edge vote": (2, 5),
    "joint vote": (1.5, 3),
    "wide": (8,),
}
"""For each map, the distances to either side along the normal at which it is read."""
_FINE_PROFILE_MM = (0, 1, -1, 2, -2, 3, -3)
"""The same for the scan at its full resolution."""
_SKELETON_PROFILES_MM = {"skeleton vote": (2, 5)}
_SKELETON_FINE_MM = (1, -1, 2, -2, 3.5, -3.5, 5, -5)


class Estimate(NamedTuple):
    """What is said of some voxels. Where the library has no CTs there is only `bone`."""

    bone: Array
    """The probability."""
    skeleton: Array | None = None
    bone_ct: Array | None = None
    """In `HU_UNIT`, if the voxel is bone."""
    other_ct: Array | None = None

    def times(self, factor: Array) -> Estimate:
        """The same with both probabilities scaled."""
        skeleton = None if self.skeleton is None else self.skeleton * factor
        return self._replace(bone=self.bone * factor, skeleton=skeleton)

    def rows(self) -> Array:
        return np.array([row for row in self if row is not None], np.float32)


class Features:
    def __init__(self, evidence: Evidence) -> None:
        self._evidence = evidence
        maps, spacing_mm = evidence.maps, evidence.grid.spacing_mm
        vote = (maps["joint vote"] + maps["edge vote"]) / 2
        self._maps = maps | {
            "plain vote": vote,
            "surface": gaussian(vote, _SURFACE_MM, spacing_mm),
            "near": gaussian(vote, _NEAR_MM, spacing_mm),
            "around": gaussian(vote, _AROUND_MM, spacing_mm),
            "wide": gaussian(maps["patient"], _WIDE_MM, spacing_mm),
            "surplus": gaussian(maps["patient"] - maps["edge mr"], _WIDE_MM, spacing_mm),
        }
        votes = vote + maps["vote"]
        if "skeleton vote" in maps:
            self._maps["near skeleton"] = gaussian(maps["skeleton vote"], _WIDE_MM, spacing_mm)
            np.maximum(votes, maps["skeleton vote"], out=votes)
        self.likeness = Likeness(evidence, vote, self._maps["near"])
        self.near_bone = (gaussian(votes, _SURFACE_MM, spacing_mm) > 2 * _LEAST_VOTE) & (
            maps["coverage"] > 1e-3
        )
        """Where, on the working grid, there may be bone."""
        self._near_bone = self.near_bone.astype(np.float32)

    def candidates(self, block: Block) -> Array:
        """The voxels of a block of the scan that may be bone, as indices (3, n) into the whole scan."""
        found = self._evidence.on_scan(self._near_bone, block) > 0.25
        found &= self._evidence.scan.body[block]
        return np.asarray(np.add(np.nonzero(found), [[s.start] for s in block]))

    def _working(self, voxels: Array, grid: Grid | None = None) -> Array:
        matrix = (grid or self._evidence.grid).inverse @ self._evidence.scan.grid.affine
        return np.asarray(voxels * np.diag(matrix)[:3, None] + matrix[:3, 3:], np.float32)

    def credit(self, voxels: Array) -> Array:
        """`Likeness.credit` at voxels (3, n) of the scan."""
        return sample(self.likeness.credit, self._working(voxels, self.likeness.grid))

    def plain(self, voxels: Array) -> Estimate:
        """The atlases' estimate at voxels (3, n) of the scan, without a corrector."""
        at = self._working(voxels)
        vote = sample(self._maps["plain vote"], at).clip(0, 1)
        if "joint ct" not in self._maps:
            return Estimate(vote)
        ct = sample(self._maps["joint ct"], at) / np.float32(HU_UNIT)
        return Estimate(vote, sample(self._maps["skeleton vote"], at).clip(0, 1), ct, ct)

    def __call__(self, voxels: Array) -> Array:
        """float32 (features, n) for voxels (3, n) of the scan. Profiles run inwards along the normal."""
        at = self._working(voxels)
        rows = [sample(array, at) for name, array in self._maps.items() if name != "plain vote"]
        normal, slope = self._normal("surface", at)
        rows += [slope, *np.abs(normal), normal[0], normal[1]]  # left and right are alike
        rows += self._profiles(voxels, at, normal, _PROFILES_MM, _FINE_PROFILE_MM)
        if "near skeleton" in self._maps:  # inside a whole bone, the surface of its dense parts is anywhere
            normal, slope = self._normal("near skeleton", at)
            rows += [slope, *self._profiles(voxels, at, normal, _SKELETON_PROFILES_MM, _SKELETON_FINE_MM)]
            coarse = self._working(voxels, self.likeness.grid)
            rows += [sample(array, coarse) for array in self.likeness.maps.values()]
        return np.stack(rows)

    def _normal(self, name: str, at: Array) -> tuple[Array, Array]:
        """The direction in which a map rises, and by how much."""
        steps = np.diag(_SURFACE_MM / self._evidence.grid.spacing_mm).astype(np.float32)[:, :, None]
        rise = np.stack([sample(self._maps[name], at + s) - sample(self._maps[name], at - s) for s in steps])
        slope = np.sqrt(np.square(rise).sum(axis=0))
        return rise / (slope + np.float32(1e-4)), slope

    def _profiles(
        self,
        voxels: Array,
        at: Array,
        normal: Array,
        of_maps: Mapping[str, Sequence[float]],
        of_scan: Sequence[float],
    ) -> list[Array]:
        evidence = self._evidence
        along = normal / evidence.grid.spacing_mm[:, None].astype(np.float32)
        rows = [
            sample(self._maps[name], at + along * side)
            for name, distances_mm in of_maps.items()
            for mm in distances_mm
            for side in (mm, -mm)
        ]
        mr, at = evidence.scan.arrays["mr"], voxels.astype(np.float32)
        along = normal / evidence.scan.grid.spacing_mm[:, None].astype(np.float32)
        return rows + [look_up(evidence.intensity_table, sample(mr, at + along * mm)) for mm in of_scan]
