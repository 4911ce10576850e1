"""Training examples: a slab of one atlas as the patient, segmented from some of the others."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from ...core.atlas import Atlas, PreparedScan, stored_intensity
from ...core.cache import Content, digest
from ...core.progress import Progress
from ...core.volume import Array, Block
from ...fuse.completion import coverage
from ...register.context import LibraryContext
from . import simulation
from .confidence import QualityMetrics, quality_metrics
from .evidence import VOTES, gather, recipe
from .features import HU_UNIT, Estimate, Features

_EXAMPLES = 25_000
_SLAB_MM = 200.0
"""Long enough to be located in another atlas. A subject of up to twice this serves whole."""
_PEERS, _MOST_PEERS = 8, 20
"""The further ones are asked where the first show other anatomy."""


@dataclass(frozen=True, eq=False)
class TrainingSet:
    subject: str
    degraded: bool
    features: Array
    plain: Estimate
    truth: Estimate
    """Each CT is NaN where it does not apply."""
    bone_count: float
    """All the subject's bone, also what was not among the candidates, counted in examples."""
    metrics: QualityMetrics

    def dsc(self, found: Array) -> float:
        return float(2 * self.truth.bone[found].sum() / (np.count_nonzero(found) + self.bone_count))


@dataclass(frozen=True, kw_only=True)
class Trainee:
    """An atlas that is to be segmented, and the form in which it is shown."""

    atlas: Atlas
    peers: Sequence[Atlas]
    """In the order in which they are asked."""
    with_ct: bool
    other_contrast: bool
    degraded: bool = False
    repeat: int = 0
    """Each repeat shows another slab."""

    @property
    def form(self) -> list[object]:
        return [self.atlas.key, self.other_contrast, self.degraded, self.repeat]


def training_set(context: LibraryContext, trainee: Trainee) -> TrainingSet | None:
    """Its training samples, through the cache. None if it has no bone, or no peer shows its anatomy."""
    if not trainee.atlas.bone.any():
        return None
    context = replace(context, progress=Progress())  # the caller counts subjects, not their peers
    for count in (_PEERS, _MOST_PEERS):
        peers, last = trainee.peers[:count], count == _MOST_PEERS or len(trainee.peers) <= count
        key = [context.registrar.key, context.histogram.model_dump(), recipe(), trainee.form, trainee.with_ct]
        key += [last, sorted((peer.key, context.for_registrar(peer).mirrorable) for peer in peers)]
        entry = context.cache.get(
            "training", key, partial(_examples, context, trainee, peers, picky=not last)
        )
        if facts := entry.facts:
            plain, truth = Estimate(*entry["plain"]), Estimate(*entry["truth"])
            metrics = QualityMetrics(*facts["metrics"])
            return TrainingSet(
                trainee.atlas.key, trainee.degraded, entry["features"], plain, truth, facts["bone"], metrics
            )
    return None


def _slab(subject: Atlas, random: np.random.Generator) -> Block:
    depth, *rest = subject.grid.shape
    planes = max(2, int(_SLAB_MM / subject.grid.spacing_mm[0]))
    if depth <= 2 * planes:
        return subject.grid.whole
    profile = np.count_nonzero(subject.bone[:, ::2, ::2], axis=(1, 2)) + 1e-9
    start = int(np.clip(random.choice(depth, p=profile / profile.sum()) - planes // 2, 0, depth - planes))
    return (slice(start, start + planes), *(slice(0, n) for n in rest))


def _shown(trainee: Trainee, block: Block, random: np.random.Generator) -> PreparedScan:
    subject, grid = trainee.atlas, trainee.atlas.grid.crop(block)
    names = ["mr", "body", *subject.channels, *["blank"] * (subject.blank is not None)]
    arrays = {name: np.array(subject.arrays[name][block]) for name in names}
    if subject.drawn or trainee.other_contrast or trainee.degraded:
        mr, skeleton = subject.intensity(block), subject.skeleton[block]
        mr = simulation.lifelike(mr, skeleton, grid, random) if subject.drawn else mr
        mr = simulation.in_other_contrast(mr, skeleton, random) if trainee.other_contrast else mr
        mr = simulation.degraded(mr, grid, random) if trainee.degraded else mr
        arrays = {name: arrays[name] for name in names if name not in subject.channels}
        arrays["mr"] = stored_intensity(mr * arrays["body"])
    elif block == subject.grid.whole:  # its registrations then serve again when it is the patient
        return PreparedScan(key=subject.scan_key or subject.key, grid=grid, arrays=arrays)
    return PreparedScan(key=digest(grid.to_json(), arrays["mr"]), grid=grid, arrays=arrays)


def _examples(context: LibraryContext, trainee: Trainee, peers: Sequence[Atlas], *, picky: bool) -> Content:
    """No facts if there are none to be had, or if it is `picky` and the peers are not all of its anatomy."""
    subject = trainee.atlas
    block = _slab(subject, np.random.default_rng([int(digest(subject.key), 16), trainee.repeat]))
    random = np.random.default_rng(int(digest(trainee.form), 16))
    scan = _shown(trainee, block, random)
    atlases = context.try_warp(scan, peers, fill_to=VOTES // 2).warped
    if not atlases or (picky and len({warped.atlas.key for warped in atlases}) < len(peers) - 1):
        return {}, {}
    evidence = gather(scan, atlases, with_ct=trainee.with_ct)
    features, covered = Features(evidence), coverage(atlases)
    seen = np.ones(scan.grid.shape, bool) if scan.blank is None else ~scan.blank
    candidates = features.candidates(scan.grid.whole)
    candidates = candidates[:, (covered & seen)[*candidates]]
    all_bone = np.count_nonzero(subject.bone[block] & seen)
    if not (count := candidates.shape[1]) or not all_bone:
        return {}, {}
    voxels = candidates[:, np.sort(random.permutation(count)[:_EXAMPLES])]
    truth = Estimate(bone := subject.bone[block][*voxels])
    if trainee.with_ct:
        ct = subject.arrays["ct"][block][*voxels] / HU_UNIT
        truth = Estimate(
            bone, subject.skeleton[block][*voxels], np.where(bone, ct, np.nan), np.where(bone, np.nan, ct)
        )
    metrics = quality_metrics(evidence, features.likeness, atlases, covered)
    arrays = {"features": features(voxels), "plain": features.plain(voxels).rows(), "truth": truth.rows()}
    return arrays, {"bone": all_bone * voxels.shape[1] / count, "metrics": metrics}
