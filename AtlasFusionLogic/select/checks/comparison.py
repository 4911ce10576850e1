"""The labels of two atlases, laid on each other by a rough registration."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from ...core.atlas import Atlas
from ...core.bone_names import parse_name
from ...core.cache import Content
from ...core.progress import Progress
from ...core.volume import Array, Volume
from ...register.context import LibraryContext

_VOXEL_MM = 4.0
SAME_ANATOMY_FIT = 0.3
"""A rough registration reaches about 0.4 between two people's pelvises, and 0.15 between unrelated parts."""
_LEAST_SHARED = 0.3
"""Of the smaller body. Two atlases that share less say little about each other."""
_LEAST_VOLUME_SHARE = 0.6
"""Of another atlas's bone in the same region. Between sound pelvises, the least is about 0.75."""
_MAJOR_BONE, _MINOR_BONE = 0.08, 0.03
"""Shares of all bone. Smaller bones may miss each other in a rough registration."""
_ABSENT_BONE = 0.1
"""A bone is absent if less than this share of it is marked. A thinly drawn spine has a third."""
_SAME_BONE = 0.6
"""Two labels stand for one bone if they hold this share of the overlap of either."""
_SERIAL_BONES = ("vertebra", "rib", "carpal", "metacarpal", "tarsal", "metatarsal", "phalanx")
"""A rough registration may take one of these for its neighbour."""


class Clash(NamedTuple):
    """One bone, with its label value in each of two atlases."""

    own: int
    other: int


@dataclass(frozen=True, eq=False)
class Comparison:
    """What an atlas and a peer mark where both show the body."""

    own: Atlas
    peer: Atlas
    ml: Array
    """The volume of each pair of labels. Rows are 0 and `own.label_values`; columns are the peer's."""

    def reversed(self) -> Comparison:
        return Comparison(self.peer, self.own, self.ml.T)

    @property
    def dice(self) -> float:
        return float(2 * self.ml[1:, 1:].sum() / max(self.ml[1:].sum() + self.ml[:, 1:].sum(), 1e-9))

    @property
    def volume_share(self) -> float:
        """The atlas's bone over the peer's."""
        return float(self.ml[1:].sum() / max(self.ml[:, 1:].sum(), 1e-9))

    @property
    def is_short_of_bone(self) -> bool:
        return bool(self.ml[:, 1:].any()) and self.volume_share < _LEAST_VOLUME_SHARE

    def absent_bones(self) -> list[int]:
        """The values of the peer's major bones that the atlas leaves unmarked."""
        theirs, marked = self.ml[:, 1:].sum(axis=0), self.ml[1:, 1:].sum(axis=0)
        absent = (theirs > _MAJOR_BONE * theirs.sum()) & (marked < _ABSENT_BONE * theirs)
        return [self.peer.label_values[n] for n in np.flatnonzero(absent)]

    def clashes(self, names: Mapping[int, str]) -> list[Clash] | None:
        """The bones that the two number differently, the largest first. None if they share no bone."""
        both = self.ml[1:, 1:]
        smaller = np.minimum(both.sum(axis=1, keepdims=True), both.sum(axis=0))
        same = np.argwhere((both > _SAME_BONE * smaller) & (both > _MINOR_BONE * both.sum()))
        pairs = [
            Clash(self.own.label_values[row], self.peer.label_values[column])
            for row, column in sorted(same.tolist(), key=lambda at: -both[*at])
        ]
        return [pair for pair in pairs if self._differ(pair, names)] if pairs else None

    def _differ(self, pair: Clash, names: Mapping[int, str]) -> bool:
        if pair.own == pair.other:
            return False
        first, second = (parse_name(names.get(value, "")) for value in pair)
        if "bone" in (first.bone, second.bone):  # it claims no name
            return False
        if not (first.bone and second.bone):
            return True
        if first.bone == second.bone and first.side != second.side:  # a left thigh fits a right one too
            return all(set(pair) <= set(atlas.label_values) for atlas in (self.own, self.peer))
        if first.bone == second.bone and first.bone in _SERIAL_BONES:
            return False
        # "Ilium" for "hip" is another word for it, unless either atlas uses both words.
        return pair.other in self.own.label_values or pair.own in self.peer.label_values


def compare(context: LibraryContext, atlas: Atlas, peer: Atlas) -> Comparison | None:
    """Two labelled atlases on each other, through the cache. None unless they show the same anatomy."""
    context = context.quick()

    def compute() -> Content:
        peers = [replace(peer, mirrorable=False)]  # which labels are each other's mirror image is in question
        alone = replace(context, atlases=peers, library=peers, progress=Progress())
        found = alone.try_warp(atlas, peers, rough=True, matched=False).warped
        if not found or found[0].fit < SAME_ANATOMY_FIT:
            return {}, {}
        grid = atlas.grid.coarse(_VOXEL_MM)
        known = atlas.body if atlas.blank is None else atlas.body & ~atlas.blank
        labels, body = (
            Volume(a, atlas.grid).on(grid, linear=False).array for a in (atlas.arrays["labels"], known)
        )
        view = found[0].view(grid=grid)
        shared = body & view.covered
        peer_ml = np.count_nonzero(peer.body) * peer.grid.voxel_ml
        if shared.sum() < _LEAST_SHARED * min(body.sum(), peer_ml / grid.voxel_ml):
            return {}, {}
        ml = np.zeros((1 + len(atlas.label_values), 1 + len(peer.label_values)))
        np.add.at(ml, (labels[shared], view.classes[shared]), grid.voxel_ml)
        return {}, {"ml": ml.tolist()}

    facts = context.cache.get("comparison", [context.registrar.key, atlas.key, peer.key], compute).facts
    return Comparison(atlas, peer, np.array(facts["ml"])) if facts else None


def label_name(value: int, names: Mapping[int, str]) -> str:
    """A label as messages name it."""
    return f"{names[value]} ({value})" if value in names else f"label {value}"
