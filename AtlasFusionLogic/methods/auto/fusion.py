"""Segments a scan with the corrector."""

from __future__ import annotations

import numpy as np

from ...core.atlas import PreparedScan
from ...core.library import AIR_HU, BONE_HU
from ...core.volume import Array
from ...fuse.completion import coverage
from ...fuse.fusion import Fusion
from ...numerics.parallel import parallel_map
from ...numerics.tiles import Tile, tiles
from ...register.context import LibraryContext
from ...register.shortlist import shortlist
from .confidence import expected_dsc, own_estimate, quality_metrics
from .corrector import NETWORKS
from .evidence import VOTES, gather
from .features import HU_UNIT, Estimate, Features
from .training import corrector_for

_RUN = 8192
"""Voxels at a time, so that their features stay in the processor's cache."""


def fuse_auto(scan: PreparedScan, context: LibraryContext, *, correct: bool) -> Fusion:
    atlases = context.warp(scan, shortlist(scan, context, VOTES), fill_to=VOTES)
    other_contrast = 2 * sum(warped.redrawn for warped in atlases) > len(atlases)
    corrector = corrector_for(context, other_contrast=other_contrast) if correct else None
    if correct and corrector is None:
        context.progress.warn(
            f"The library has fewer than {NETWORKS} different atlases that match each other, so the vote is "
            "not corrected and there is no expected DSC."
        )
    with_ct = all(atlas.has_ct for atlas in context.library)
    labelled = any(atlas.has_labels for atlas in context.library)
    evidence = gather(scan, atlases, with_ct=with_ct)
    features, covered = Features(evidence), coverage(atlases)
    metrics = quality_metrics(evidence, features.likeness, atlases, covered)
    if corrector and context.quick_registrar:  # the fits of two engines do not compare
        metrics = metrics._replace(fit=corrector.usual_fit)
    probability, skeleton = np.zeros(scan.grid.shape, np.float32), np.zeros(scan.grid.shape, bool)
    pseudo_ct = np.zeros(scan.grid.shape, np.float32) if with_ct else None

    def decide(tile: Tile) -> Array:
        candidates = features.candidates(tile.core)
        for start in range(0, candidates.shape[1], _RUN):
            voxels = candidates[:, start : start + _RUN]
            found = features.plain(voxels)
            found = corrector(features(voxels), found) if corrector else found
            found = found.times(features.credit(voxels))
            probability[*voxels] = found.bone
            skeleton[*voxels] = (
                found.bone if found.skeleton is None else np.maximum(found.bone, found.skeleton)
            ) > 0.5
            if pseudo_ct is not None:
                pseudo_ct[*voxels] = _hu(found, labelled=labelled)
        return np.asarray(probability[*candidates])

    work = list(tiles(scan.grid, 1))
    chances = np.concatenate(list(context.progress.steps(parallel_map(decide, work), len(work))))
    estimate = own_estimate(chances, metrics, whole_library=True)
    expected = expected_dsc(estimate, metrics, corrector.calibration) if corrector else None
    shares = dict.fromkeys((warped.atlas.id for warped in atlases), 0.0)
    for warped, part in zip(atlases, evidence.shares.tolist(), strict=True):
        shares[warped.atlas.id] += part
    notes = {"corrector_weight": corrector.trust if corrector else 0.0, "own_estimate": estimate}
    return Fusion(
        probability,
        atlases,
        skeleton=skeleton,
        pseudo_ct=pseudo_ct,
        covered=covered,
        shares=shares,
        expected_dsc=expected,
        notes=notes | metrics._asdict(),
    )


def _hu(found: Estimate, *, labelled: bool) -> Array:
    """Above `BONE_HU` exactly where there is bone, unless labels say what bone is.

    Labels may take in fatty marrow, and leave out whole bones that the CTs show.
    """
    assert found.bone_ct is not None
    assert found.other_ct is not None
    if labelled:
        return np.asarray((found.bone * found.bone_ct + (1 - found.bone) * found.other_ct) * HU_UNIT)
    dense, other = (
        (found.bone_ct * HU_UNIT).clip(BONE_HU + 1),
        (found.other_ct * HU_UNIT).clip(AIR_HU, BONE_HU),
    )
    mean = found.bone * dense + (1 - found.bone) * other
    return np.where(found.bone > 0.5, dense, np.minimum(mean, BONE_HU))
