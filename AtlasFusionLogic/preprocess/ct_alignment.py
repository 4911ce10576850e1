"""An atlas's CT aligned to its own MR: rigid at the bone, and deformable in the soft tissue."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cache, partial
from itertools import product

import edt
import numpy as np

from ..alignment.transform import Transform
from ..core.atlas import PreparedScan
from ..core.library import AIR_HU, BONE_HU
from ..core.volume import Array, Grid, Volume
from ..numerics.filters import gaussian
from ..numerics.sampling import covers, resampled, sample
from .bone_alignment import displaced, matched_at_bone
from .ct import METAL_HU, TISSUE_HU, carried
from .ct_match import cortex_match, fat_match
from .joint_alignment import reposed
from .mutual_information import BINS, LEAST_POINTS, fit_rigid, information
from .tissue_alignment import CoarseImages, away_from_bone, tissue_field

_DRAWN = 300_000
"""Random points of the MR's grid. About a twentieth lie near bone."""
_FITTED = 20_000
"""Points that one fit or score uses, at most."""
_WINDOW = ([AIR_HU, -200, 150, 1200], [0, 0.2, 0.75, 1])
"""HU to 0..1, with most of the range for fat and muscle, which are what an MR tells apart."""
_BODY_SIGMAS_MM, _BONE_SIGMAS_MM = (4.0, 2.0), (2.0, 0.0)
"""The smoothing of each fit. Soft tissue finds the place; bone has the last word, as it keeps its shape."""
_NEAR_BONE_MM = 14.0
"""Wide enough to hold the marrow of a long bone and the muscle that is attached to it."""
_LEAST_GAIN = 1.03
"""A step is kept only if it raises the information by this factor. Less is within its noise."""
_LEAST_GAIN_OF_JOINTS = 1.1
"""The same for moving bones against each other. The muscle around a bone that lies right can gain less."""
_MOST_LOSS = 0.85
"""The information in the body may fall by this factor, if that near bone gains."""
_MOST_ROUNDS, _SMALL_STEP_MM = 3, 5.0
_NUDGE_MM = 2.0
_NOISE_MM = 1.3
"""The sigma that calms the noise of a low-dose CT within its slices."""
_SEARCH_STEP_MM = 10.0
_COARSE_MM, _MOST_COARSE_VOXELS, _MOST_FINE_VOXELS = 2.0, 2_000_000, 16_000_000


@dataclass(frozen=True)
class CtAlignment:
    transform: Transform
    """From the MR to the CT."""
    match: float
    """How well the two show the same person, from 0 (chance) to 1. See `ct_match`."""
    moved_mm: float
    """On average over the body."""


class _Images:
    """An MR and a CT, compared at random points of the MR's body, which favour no grid."""

    def __init__(self, scan: PreparedScan, ct: Volume) -> None:
        mr = scan.arrays["mr"]
        index = np.random.default_rng(0).uniform(0, np.subtract(mr.shape, 1), (_DRAWN, 3))
        self.known = scan.body & (mr > 0) if scan.blank is None else scan.body & (mr > 0) & ~scan.blank
        self.points = scan.grid.to_mm(index[sample(self.known, index.T) > 0.5])
        self.body = np.arange(min(len(self.points), _FITTED))
        self._mr = Volume(mr, scan.grid)
        table = np.interp(np.arange(AIR_HU, METAL_HU + 1), *_WINDOW).astype(np.float32) * (BINS - 1)
        if ct.array.size > _MOST_FINE_VOXELS:
            ct = ct.on(_working_grid(ct.grid, 0, _MOST_FINE_VOXELS))
        self._ct = Volume(np.stack([table[plane - AIR_HU] for plane in ct.array]), ct.grid)
        coarse = _working_grid(ct.grid, _COARSE_MM, _MOST_COARSE_VOXELS)
        self._coarse_hu = hu = Volume(resampled(ct.array, ct.grid, coarse), coarse)
        to_bone_mm = edt.edt(hu.array <= BONE_HU, anisotropy=tuple(coarse.spacing_mm))
        self._near_bone = to_bone_mm < _NEAR_BONE_MM
        self._level = cache(self._smoothed)

    def _smoothed(self, sigma_mm: float) -> tuple[Volume, Array]:
        """The windowed CT, and the MR's bin at each point."""
        mr, ct = (_blurred(volume, sigma_mm) for volume in (self._mr, self._ct))
        values = sample(mr.array, mr.grid.to_index(self.points).T)
        top = max(np.quantile(values[self.body], 0.995), 1)
        return ct, np.minimum(values * (BINS / top), BINS - 1).astype(np.uint8)

    def near_bone(self, places_mm: Array) -> Array:
        """Which points lie near the CT's bone, if they are at these places. With too few, the body's."""
        at = self._coarse_hu.grid.to_index(places_mm).T
        near = np.flatnonzero((sample(self._near_bone, at) > 0.5) & covers(self._near_bone.shape, at))
        return near[:_FITTED] if len(near) >= LEAST_POINTS else self.body

    def information(self, places_mm: Array, part: Array, sigma_mm: float = 0.0) -> float:
        """The mutual information in nats, with a `part` of the points at these places in the CT."""
        ct, bins = self._level(sigma_mm)
        at = ct.grid.to_index(places_mm).astype(np.float32)
        return information(ct.array, at, bins[part], np.empty_like(at))

    def scores(self, places_mm: Array) -> tuple[float, float]:
        """The information in the body and near bone. Soft tissue outweighs bone, and may pull it away."""
        near = self.near_bone(places_mm)
        return self.information(places_mm[self.body], self.body), self.information(places_mm[near], near)

    def moved(self, motion: Array) -> Array:
        return _moved(self.points, motion)

    def fitted(self, motion: Array, part: Array, sigma_mm: float) -> Array:
        ct, bins = self._level(sigma_mm)
        return fit_rigid(ct, self.points[part], bins[part], motion)

    def first_shift(self) -> Array:
        """The best of: no shift; and centre onto centre across the body, at each height of the CT."""
        hu, few = self._coarse_hu, self.body[: _FITTED // 4]
        points = self.points[few]
        tissue = hu.grid.to_mm(np.argwhere(hu.array[:, ::2, ::2] > TISSUE_HU) * (1, 2, 2))
        shifts = [np.zeros(3)]
        if len(tissue):
            centred = tissue.mean(axis=0) - points.mean(axis=0)
            steps = int(max(np.ptp(points[:, 2]), np.ptp(tissue[:, 2])) / 2 / _SEARCH_STEP_MM)
            shifts += [centred + np.array([0, 0, _SEARCH_STEP_MM * z]) for z in range(-steps, steps + 1)]
        scores = [
            self.information(points + shift, few, _BODY_SIGMAS_MM[0])
            * covers(hu.grid.shape, hu.grid.to_index(points + shift).T).mean() ** 0.5
            for shift in shifts
        ]
        return np.asarray(shifts[int(np.argmax(scores))])

    def is_settled(self, places_mm: Array) -> bool:
        """Whether no eighth of the bone would gain from a small shift."""
        near = self.near_bone(places_mm)
        places = places_mm[near]
        eighths = (places > np.median(places, axis=0)) @ [1, 2, 4]
        nudges = np.diag(np.maximum(_NUDGE_MM, self._mr.grid.spacing_mm[::-1]))
        for part in (eighths == eighth for eighth in range(8)):
            here = self.information(places[part], near[part])
            for sign, nudge in product((-1, 1), nudges):
                if self.information(places[part] + sign * nudge, near[part]) > here * _LEAST_GAIN:
                    return False
        return True


def align_ct(scan: PreparedScan, ct: Volume, *, move: bool = True) -> CtAlignment:
    """How a CT lies on an MR of the same person. It is moved only where that helps.

    Args:
        scan: the prepared MR.
        ct: the CT as `ct.cleaned` gives it.
        move: whether it may be moved. If not, it is only judged where it lies.
    """
    images, best = _Images(scan, ct), Transform.identity(scan.grid)
    places = images.points
    if move:
        motion = _rigid(images)
        if images.scores(images.moved(motion))[1] > images.scores(places)[1] * _LEAST_GAIN:
            best, places = (
                Transform.of(scan.grid, lambda points: _moved(points, motion)),
                images.moved(motion),
            )
    hu, reached = carried(ct, best, scan.grid)
    coarse = _coarse_images(scan, hu, reached)
    field = tissue_field(coarse)
    # Judged before any bone is deformed, since that can make another person's fit.
    match = cortex_match(scan.arrays["mr"], hu, images.known & reached, scan.grid.spacing_mm)
    if field:
        free = Transform.of(coarse.grid, partial(displaced, field=field))
        match = max(match, fat_match(replace(coarse, hu=free.pull(coarse.hu, coarse.grid, coarse.grid)[0])))
    if move and not images.is_settled(places):
        rigid, (best, places) = best, _bone_by_bone(scan, ct, images, best, places)
        if best is not rigid:
            coarse = _coarse_images(scan, *carried(ct, best, scan.grid))
            field = tissue_field(coarse)
    body, places = images.points[images.body], places[images.body]
    if field:
        at_bone = best
        held = Transform.of(scan.grid, lambda at: at_bone(away_from_bone(at, displaced(at, field), coarse)))
        before, after = (images.information(at, images.body) for at in (places, held(body)))
        if move and after > before * _LEAST_GAIN:
            best, places = held, held(body)
    return CtAlignment(best, match, float(np.linalg.norm(places - body, axis=1).mean()))


def _coarse_images(scan: PreparedScan, hu: Array, reached: Array) -> CoarseImages:
    grid = _working_grid(scan.grid, _COARSE_MM, _MOST_COARSE_VOXELS)
    unknown = ~reached if scan.blank is None else scan.blank | ~reached
    known = scan.body & (scan.arrays["mr"] > 0) & ~unknown
    smooth = gaussian(hu, (0, _NOISE_MM, _NOISE_MM), scan.grid.spacing_mm)
    mr, hu, known, unknown = (
        resampled(a, scan.grid, grid) for a in (scan.arrays["mr"], smooth, known, unknown)
    )
    return CoarseImages(grid, mr.astype(np.int16), hu.astype(np.int16), known > 0.9, unknown > 0.5)


def _rigid(images: _Images) -> Array:
    motion = np.eye(4)
    motion[:3, 3] = images.first_shift()
    for sigma_mm in _BODY_SIGMAS_MM:
        motion = images.fitted(motion, images.body, sigma_mm)
    for sigma_mm in _BONE_SIGMAS_MM:
        motion = images.fitted(motion, images.near_bone(images.moved(motion)), sigma_mm)
    return motion


def _bone_by_bone(
    scan: PreparedScan, ct: Volume, images: _Images, best: Transform, best_places: Array
) -> tuple[Transform, Array]:
    """For joints that moved between the scans: the best of a few far steps and fine ones, or the start."""
    body, bone = images.scores(best_places)
    bone *= _LEAST_GAIN_OF_JOINTS
    far = partial(reposed, grid=_working_grid(scan.grid, _COARSE_MM, _MOST_COARSE_VOXELS))
    for step in (far, matched_at_bone):
        latest, places = best, best_places
        for _ in range(_MOST_ROUNDS):
            latest = step(scan, ct, latest)
            before, places = places, latest(images.points)
            new_body, new_bone = images.scores(places)
            if new_bone > bone and new_body > body * _MOST_LOSS:
                best, best_places, body, bone = latest, places, new_body, new_bone
            if np.quantile(np.linalg.norm(places - before, axis=1), 0.98) < _SMALL_STEP_MM:
                break
    return best, best_places


def _moved(points: Array, motion: Array) -> Array:
    return np.asarray(points @ motion[:3, :3].T + motion[:3, 3])


def _blurred(volume: Volume, sigma_mm: float) -> Volume:
    if not sigma_mm:
        return volume
    grid = _working_grid(volume.grid, _COARSE_MM, _MOST_COARSE_VOXELS)
    return Volume(gaussian(resampled(volume.array, volume.grid, grid), sigma_mm, grid.spacing_mm), grid)


def _working_grid(grid: Grid, spacing_mm: float, most_voxels: int) -> Grid:
    return grid.coarse(max(spacing_mm, np.cbrt(np.prod(grid.shape) * grid.voxel_ml * 1000 / most_voxels)))
