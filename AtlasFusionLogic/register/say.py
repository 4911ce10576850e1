"""Where each atlas has a say: only where it shows the anatomy that the scan shows."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import compress
from typing import NamedTuple

import numpy as np

from ..core.atlas import Atlas, PreparedScan
from ..core.volume import Array, Grid, Volume
from ..numerics.filters import gaussian
from ..numerics.sampling import covers, resampled
from .fit import CHANCE_FIT, UNRELATED_FIT, LocalFit, credible, fit_grid
from .registration import Registration
from .warped import WarpedAtlas

_REGION_MM, _WIDER_MM = 18.0, 50.0
"""The sigma of a region: about a joint. Far from bone, the wider one decides."""
_WIDER_WEIGHT = 0.1
LEAST_SHARE = 0.55
"""Of the best atlas's regional fit. Atlases of the right anatomy seldom fall below this share."""
_LEAST_SHARE_OF_TOP = 0.42
"""Where the best atlas fits less than this share of the best region, none shows the anatomy."""
_FULL_MATCH = 0.2
"""A cell of bone that fits this much above unrelated anatomy counts in full."""
_CARRY_MM = 8.0
_FULL_CELL_SAMPLES = 2.0
_LEAST_BONE_SHARE = 0.5
"""An atlas that matches less than this of the surest bone in its reach fits the rest by chance."""
_SOME_BONE = 0.08
"""Of a region. With less bone than this, a poor fit is that of a tumour or of the bowel."""
_NEGLIGIBLE = 0.03
"""Of the bone in its reach. An atlas that would be silent on less keeps its say, which is quicker."""
OTHER_ANATOMY = "it shows another part of the body"


def _matched_bone(fits: Sequence[LocalFit]) -> Array:
    return np.asarray(np.max([fit.matched_ml - UNRELATED_FIT * fit.bone_ml for fit in fits], axis=0).clip(0))


def regional_fits(fits: Sequence[LocalFit], grid: Grid) -> tuple[Array, Array]:
    """For atlases on a scan's grid, their fits around each cell of `fit_grid`, and the evidence for them.

    All are judged at the same places: where any has bone that matches, and where their own bone lies. So an
    atlas that has muscle where another has a well-matched bone fits poorly there. Both are (atlases, *cells).
    """
    cells = fit_grid(grid)
    bone = (_matched_bone(fits) / (_FULL_MATCH * cells.voxel_ml)).clip(0, 1)

    def around(values: Array) -> Array:
        near, wide = (gaussian(values, mm, cells.spacing_mm) for mm in (_REGION_MM, _WIDER_MM))
        return np.asarray(near + _WIDER_WEIGHT * wide)

    means, evidence = [], []
    for fit in fits:
        weight = np.maximum(bone, (fit.bone_ml / cells.voxel_ml).clip(0, 1))
        weight *= (fit.samples / _FULL_CELL_SAMPLES).clip(0, 1)
        evidence.append(around(weight) + 1e-9)
        means.append(
            (around(weight * fit.matched_samples / fit.samples.clip(1)) + 1e-9 * fit.overall) / evidence[-1]
        )
    return np.array(means), np.array(evidence)


def shares_of_best(fits: Sequence[LocalFit], grid: Grid) -> tuple[Array, Array]:
    """Each atlas's regional fit over that of the best that fills the place, and the best fit there.

    An atlas that ends in a cell silences no other there, since that would leave a hole.
    """
    means, evidence = regional_fits(fits, grid)
    reaches = np.array([fit.reach for fit in fits])
    rivals = reaches & (evidence >= 0.5 * (evidence * reaches).max(axis=0))
    filling = (means * rivals * [fit.interior for fit in fits]).max(axis=0)
    return (means / filling.clip(0.01)).clip(0, 1), (means * rivals).max(axis=0)


def match_margin(atlases: Sequence[WarpedAtlas]) -> Volume | None:
    """A coarse field that is negative where the atlases' bone matches nothing; None if that is nowhere."""
    fits, grid = (
        [warped.local_fit for warped in atlases if warped.local_fit is not None],
        atlases[0].scan.grid,
    )
    if len(fits) < len(atlases):
        return None
    best, cells = shares_of_best(fits, grid)[1], fit_grid(grid)
    bone_ml = np.max([fit.bone_ml for fit in fits], axis=0)
    top = np.quantile(best, 0.9, weights=bone_ml + 1e-9, method="inverted_cdf")
    bony = gaussian(bone_ml, _REGION_MM, cells.spacing_mm) > _SOME_BONE * cells.voxel_ml
    margin = best - _LEAST_SHARE_OF_TOP * top
    margin[~bony] = margin[~bony].clip(0.01)
    return Volume(margin.astype(np.float32), cells) if margin.min() < 0 else None


class Speaker(NamedTuple):
    atlas: Atlas
    registration: Registration
    say: Array | None
    """As `WarpedAtlas.say`."""


def with_say(scan: PreparedScan, registered: Sequence[tuple[Atlas, Registration]]) -> list[Speaker]:
    """The atlases that show some of the scan's anatomy, each silent where another shows it far better."""
    fits = [found.local_fit for _, found in registered if found.local_fit is not None]
    if len(fits) < max(len(registered), 2):
        return [Speaker(atlas, found, None) for atlas, found in registered]
    verdicts = credible(fits, [atlas.id for atlas, _ in registered])
    likeliest = max(compress(fits, verdicts) if any(verdicts) else fits, key=lambda fit: fit.explained_ml)
    if not any(verdicts):  # the scan has passed the survey, so the likeliest serves alone
        verdicts = [fit is likeliest for fit in fits]
    registered, fits = list(compress(registered, verdicts)), list(compress(fits, verdicts))
    speakers = []
    shares, best = shares_of_best(fits, scan.grid)
    matched_bone = _matched_bone(fits)
    certain = matched_bone * (best - UNRELATED_FIT).clip(0) ** 2
    for (atlas, found), fit, share in zip(registered, fits, shares, strict=True):
        speaks, landmarks = share > LEAST_SHARE, certain * (fit.samples > 0)
        rival = (landmarks * best).sum() / max(landmarks.sum(), 1e-9)
        by_chance = found.fit < min(CHANCE_FIT, LEAST_SHARE * rival)
        holds = landmarks[speaks].sum() >= _LEAST_BONE_SHARE * landmarks.sum() and not by_chance
        if holds or fit is likeliest:
            margin = share + (0.5 - LEAST_SHARE)
            at_stake = np.maximum(matched_bone, fit.bone_ml) * (fit.samples > 0)
            silent = at_stake[~speaks].sum() > _NEGLIGIBLE * at_stake.sum()
            if found.partial:
                margin, silent = margin * fit.reach, True
            speakers.append(Speaker(atlas, found, _on_atlas(margin, scan, atlas, found) if silent else None))
    return speakers


def _on_atlas(field: Array, scan: PreparedScan, atlas: Atlas, registration: Registration) -> Array:
    """A field of the scan's `fit_grid`, carried to the atlas's. It is 1 where the scan does not reach."""
    ours, theirs = scan.grid.coarse(_CARRY_MM), fit_grid(atlas.grid)
    positions = registration.transform.positions(ours, theirs)
    inside = covers(theirs.shape, positions)
    cells = np.ravel_multi_index(tuple(np.rint(positions[:, inside]).astype(np.intp)), theirs.shape, "clip")
    sums, counts = (
        gaussian(
            np.bincount(cells, w, int(np.prod(theirs.shape))).reshape(theirs.shape),
            _CARRY_MM,
            theirs.spacing_mm,
        )
        + 1e-4
        for w in (resampled(field, fit_grid(scan.grid), ours)[inside], None)
    )
    return np.asarray(sums / counts, np.float32)
