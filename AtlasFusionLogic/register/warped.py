"""Atlases as they lie on the patient, computed block by block when asked for."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property, reduce

import numpy as np

from ..alignment.transform import Transform
from ..core.atlas import MR_UNIT, Atlas, PreparedScan
from ..core.library import BONE_HU
from ..core.volume import Array, Block, Grid
from ..numerics.occupancy import Occupancy, Reach, cell_corners, reach_of
from ..numerics.parallel import parallel_map
from ..numerics.sampling import covers, look_up, sample, sample_labels
from .fit import LocalFit

MR_IN_BONE = "mr in bone"
"""The name of the intensity table for inside whole bones, where an atlas has one apart."""


@dataclass(frozen=True, eq=False)
class WarpedAtlas:
    atlas: Atlas
    scan: PreparedScan
    transform: Transform
    fit: float = 1.0
    """How well the registration matched: 0 is chance, 1 is perfect."""
    classes: Array | None = None
    """The library's class for each of the atlas's stored labels; None where they are the same."""
    intensity_tables: dict[str, Array] = field(default_factory=dict)
    """For each channel, histogram matching as a table from stored values to the patient's intensity."""
    redrawn: bool = False
    """Whether the scan is in another MR contrast than the atlas."""
    local_fit: LocalFit | None = None
    say: Array | None = None
    """On a `Grid.coarse` of the atlas. Under 0.5 the atlas lies on other anatomy, and is silent."""

    def speaks(self, positions: Array) -> Array:
        """Which of these indices into the atlas have a say, by `say` alone."""
        assert self.say is not None
        scale = np.divide(self.say.shape, self.atlas.grid.shape, dtype=np.float32)
        scale = scale.reshape(3, *[1] * (positions.ndim - 1))
        return sample(self.say, positions * scale + (scale - 1) / 2) > 0.5

    def view(self, block: Block | None = None, grid: Grid | None = None) -> View:
        """The atlas on the scan's grid, or on a coarser one from `Grid.coarse`, or on a block of either."""
        return View(self, self.transform.positions(grid or self.scan.grid, self.atlas.grid, block))

    @cached_property
    def reach(self) -> Reach:
        """The cells of the scan that the atlas, and its bone, can reach."""
        corners = self.transform.positions(cell_corners(self.scan.grid), self.atlas.grid)
        bone = self.atlas.skeleton if self.atlas.has_labels else self.atlas.bone  # labels may omit some
        reach = reach_of(bone, self.atlas.grid, corners)
        if self.say is not None:
            windows = np.lib.stride_tricks.sliding_window_view(self.speaks(corners), (2, 2, 2))
            eight = [windows[..., *corner] for corner in np.ndindex(2, 2, 2)]
            some, every = reduce(np.logical_or, eight), reduce(np.logical_and, eight)
            reach = Reach(reach.bone & some, reach.partly & some, reach.wholly & every)
        if (blank := self.atlas.blank) is None:
            return reach
        return reach._replace(wholly=reach.wholly & ~reach_of(blank, self.atlas.grid, corners).bone)


def bone_occupancy(atlases: Sequence[WarpedAtlas]) -> Occupancy:
    """Where bone can be: outside these cells of the scan, no atlas has any. See `Occupancy.tiles`."""
    found = parallel_map(lambda atlas: atlas.reach.bone, atlases)
    return Occupancy(atlases[0].scan.grid, reduce(np.logical_or, found))


class View:
    """One warped atlas at some positions. Each array is computed on first use."""

    def __init__(self, warped: WarpedAtlas, positions: Array) -> None:
        self.warped = warped
        self.positions = positions

    def at(self, voxels: Array) -> View:
        """The same atlas at some of these positions, given as flat indices."""
        return View(self.warped, self.positions.reshape(3, -1).take(voxels, axis=1))

    def sample(self, array: Array) -> Array:
        """Any array on the atlas's grid, interpolated here."""
        return sample(array, self.positions)

    def channel(self, name: str) -> Array:
        """An MR channel on the scale of the patient's `intensity`."""
        stored = self.sample(self.warped.atlas.arrays[name])
        if name == "mr" and MR_IN_BONE in self.warped.intensity_tables:
            in_bone = look_up(self.warped.intensity_tables[MR_IN_BONE], stored.copy())
            in_bone -= look_up(self.warped.intensity_tables[name], stored)
            return np.asarray(np.add(stored, in_bone * self.skeleton_fraction, out=stored))
        if name in self.warped.intensity_tables:
            return look_up(self.warped.intensity_tables[name], stored)
        return np.multiply(stored, np.float32(1 / MR_UNIT), out=stored)

    @cached_property
    def covered(self) -> Array:
        """Where the atlas has a say. Elsewhere the other arrays repeat its nearest voxel."""
        inside, blank = covers(self.warped.atlas.grid.shape, self.positions), self.warped.atlas.blank
        if self.warped.say is not None:
            inside &= self.warped.speaks(self.positions)
        return inside if blank is None else inside & (self.sample(blank) < 0.5)

    @cached_property
    def mr(self) -> Array:
        return self.channel("mr")

    @cached_property
    def ct(self) -> Array:
        return self.sample(self.warped.atlas.arrays["ct"])

    @cached_property
    def bone_fraction(self) -> Array:
        """The atlas's bone mask, interpolated: 0 to 1."""
        return self.sample(self.warped.atlas.bone)

    @cached_property
    def skeleton_fraction(self) -> Array:
        """The same of its whole bones. Without a CT, those are its labels."""
        atlas = self.warped.atlas
        return self.sample(atlas.skeleton) if atlas.has_skeleton else self.bone_fraction

    @cached_property
    def bone(self) -> Array:
        return self.bone_fraction > 0.5 if self.warped.atlas.has_labels else self.ct > BONE_HU

    @cached_property
    def classes(self) -> Array:
        """uint16: 0 outside `bone`, else a class of the library (see `LibraryContext.label_values`)."""
        if self.warped.atlas.has_labels:
            stored = sample_labels(self.warped.atlas.arrays["labels"], self.positions, self.bone)
        else:
            stored = self.bone.astype(np.uint16)
        return stored if self.warped.classes is None else np.asarray(self.warped.classes[stored])


def stack(
    atlases: Sequence[WarpedAtlas], block: Block | None, *fields: Callable[[View], Array] | str
) -> list[Array]:
    """For each field (a name of `View`, or a function of one), its values as (atlases, *block)."""
    stacks: list[Array] = []
    for n, atlas in enumerate(atlases):
        view = atlas.view(block)
        values = [getattr(view, name) if isinstance(name, str) else name(view) for name in fields]
        stacks = stacks or [np.empty((len(atlases), *v.shape), v.dtype) for v in values]
        for target, value in zip(stacks, values, strict=True):
            target[n] = value
    return stacks
