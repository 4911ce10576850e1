"""The stage after every method: the patient's own MR decides what the atlases cannot know."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from ...core.atlas import MR_UNIT, PreparedScan
from ...core.library import AIR_HU, BONE_HU
from ...core.volume import Array, Grid, Volume
from ...numerics.filters import gaussian
from ...numerics.morphology import closed, dilated
from ...numerics.sampling import nearest, resampled
from ...preprocess.blanks import filled_ends
from ..fusion import Fusion
from .cavities import Cavities, find_cavities
from .contrast import Levels, tissue_levels
from .fat import dixon_fat_signal, fat_share
from .missing import missing_bone
from .painting import CORTICAL_HU, paint_bone, paint_cavity
from .survey import SURVEY_MM, Survey, survey_atlases
from .unclaimed import cortex_of, unclaimed_shafts

_WORK_MM = 2.0
"""The voxel size at which tissues are told apart."""
_NOISE_MM = 1.2
"""The smoothing before that."""
_FAT_MM = 2.0
"""Further smoothing for fat and water, whose CT numbers differ little against the MR's noise."""
_CLEAR_VOTE = 0.6
"""Bone that this share of the atlases has is looked for, also where the method drew none."""
_FADED = 0.8
"""An end plane whose bright tissue is under this share of the usual plane's has faded."""
_MOST_FADED = 5.0
"""Beyond this factor, only noise is left, and the plane repeats its neighbour."""
_FOLD_MM = 3.0
"""A dark line up to twice this wide is two layers of skin that touch."""
_VOID_MARGIN_MM = 5.0
"""Metal distorts the image around its void."""


@dataclass(frozen=True)
class PatientTissue:
    """Arrays on the grid of the prepared scan."""

    body: Array
    bone: Array
    """The fusion's, less what lies in `void` and `absent`, and with any `unclaimed` cortex."""
    skeleton: Array
    soft_tissue: Array
    """int16 HU, as if there were no bone."""
    pseudo_ct: Array
    """int16 HU."""
    void: Array | None
    """Where there is no signal in the place of a bone, if anywhere."""
    absent: Array | None
    """Where there is soft tissue in the place of a bone, if anywhere."""
    doubtful: Array | None
    """Both of these, and the bone around them."""
    unclaimed: Array | None
    """Whole bones that are drawn from the image alone, if any."""


def patient_tissue(scan: PreparedScan, fusion: Fusion) -> PatientTissue:
    """Read skin, fat, water, lung and gas from the scan, and check a completed fusion's bone against it."""
    assert fusion.bone is not None
    assert fusion.skeleton is not None
    fine, grid = scan.grid, scan.grid.coarse(_WORK_MM)
    stored, unseen = filled_ends(scan)
    _brighten_faded_planes(stored, scan.body)
    smooth = resampled(gaussian(stored, _NOISE_MM, fine.spacing_mm), fine, grid)
    mr = Volume(np.multiply(smooth, 1 / MR_UNIT, out=smooth), grid)
    body, skeleton = (nearest(mask, fine, grid) for mask in (scan.body, fusion.skeleton))

    coarse = grid.coarse(SURVEY_MM)
    survey = survey_atlases(fusion.atlases, nearest(body, grid, coarse), coarse)
    dixon = dixon_fat_signal(scan, grid)
    levels = tissue_levels(mr, body, skeleton, survey, dixon)
    vote = resampled(survey.bone, coarse, grid)
    cavities = find_cavities(mr, body, skeleton, vote > 0.5, levels, survey)
    seen = body & ~nearest(unseen, fine, grid) & ~cavities.void
    absent, doubtful = missing_bone(mr, skeleton | (vote > _CLEAR_VOTE), seen, fusion.atlases, levels)

    def on_fine(mask: Array) -> Array | None:
        return nearest(mask, grid, fine) & scan.body if mask.any() else None

    darkest = max(levels.darkest * MR_UNIT, 1.0)
    void, gone = on_fine(cavities.void), on_fine(absent)
    if void is not None:
        doubtful = doubtful | dilated(cavities.void, _VOID_MARGIN_MM, grid.spacing_mm)
        void &= stored < darkest
    bone, kept = fusion.bone, fusion.skeleton
    for removed in (void, gone, on_fine(cavities.hollow & skeleton)):
        if removed is not None:
            bone, kept = bone & ~removed, kept & ~removed

    soft = _fat_and_water(scan, mr, body, skeleton, cavities, levels, survey, dixon)
    skin = scan.body.copy()
    for mask, hu in ((cavities.lung, survey.values.lung), (cavities.gas, AIR_HU), (cavities.outside, None)):
        if (region := on_fine(mask)) is not None:
            voxels = np.flatnonzero(region)
            voxels = voxels[~(kept.take(voxels) | bone.take(voxels))]
            signal = stored.take(voxels) / (levels.cavity_wall * MR_UNIT)
            if hu is None:
                skin.put(voxels[signal < 0.5], False)
            else:
                paint_cavity(soft, voxels, signal, hu)
    folds = closed(skin, _FOLD_MM, fine.spacing_mm) & ~skin
    soft[folds] = round(survey.values.water)
    skin |= folds
    pseudo_ct = soft.copy()
    unknown = _without_ct(fusion, survey, fine)
    paint_bone(pseudo_ct, bone, kept, fusion.pseudo_ct, unknown, stored, darkest, survey.values, fine)
    if (unclaimed := on_fine(unclaimed_shafts(mr, body, skeleton | (vote > 0), levels))) is not None:
        cortex, unclaimed = cortex_of(unclaimed, stored, levels.water * MR_UNIT, fine.spacing_mm)
        pseudo_ct[cortex], kept = CORTICAL_HU, kept | unclaimed
        bone = bone if any(warped.atlas.has_labels for warped in fusion.atlases) else bone | cortex
    air = ~skin
    soft[air] = pseudo_ct[air] = AIR_HU
    findings = void, gone, on_fine(doubtful), unclaimed
    return PatientTissue(skin, bone & skin, kept & skin, soft, pseudo_ct, *findings)


def _brighten_faded_planes(stored: Array, body: Array) -> None:
    """Undo, in place, the fading of the planes at each end of a 3D slab, which would pass for gas."""
    planes = zip(stored[:, ::4, ::4], body[:, ::4, ::4], strict=True)
    samples = [np.sort(plane[inside]) for plane, inside in planes]
    levels = np.array([values[int(0.8 * values.size)] if values.size else 0 for values in samples], float)
    usual = _FADED * np.median(levels)
    for images, masks, ends in ((stored, body, levels), (stored[::-1], body[::-1], levels[::-1])):
        for z in reversed(range(int((ends >= usual).argmax()))):
            if ends[z] > usual / _MOST_FADED:
                images[z] = (images[z] * (usual / ends[z])).clip(max=4 * MR_UNIT)
            else:
                np.copyto(images[z], images[z + 1], where=masks[z])


def _fat_and_water(
    scan: PreparedScan,
    mr: Volume,
    body: Array,
    skeleton: Array,
    cavities: Cavities,
    levels: Levels,
    survey: Survey,
    dixon: Array | None,
) -> Array:
    """int16 HU on the scan's grid, between fat's and water's. What gives no signal is water."""
    dark, spacing_mm = mr.array < levels.cavity_edge, mr.grid.spacing_mm
    lit = body & ~(dark & (cavities.lung | cavities.gas | cavities.outside | cavities.void))
    smooth = gaussian(mr.array * lit, _FAT_MM, spacing_mm)
    smooth /= gaussian(lit, _FAT_MM, spacing_mm).clip(1e-3)  # so that air does not darken its neighbours
    share = fat_share(scan, Volume(smooth, mr.grid), body, levels, survey, dixon)
    share *= lit & ~(dark & skeleton)
    share *= survey.values.fat - survey.values.water
    share += survey.values.water
    hu = resampled(share, mr.grid, scan.grid)
    return np.asarray(np.rint(hu, out=hu).astype(np.int16))


def _without_ct(fusion: Fusion, survey: Survey, fine: Grid) -> Array:
    """Where no atlas's CT has a say in the bone's values."""
    if fusion.pseudo_ct is None or all(warped.atlas.has_ct for warped in fusion.atlases):
        return np.full(fine.shape, fusion.pseudo_ct is None)
    held = fusion.pseudo_ct == BONE_HU + 1  # what completion gives bone that no CT agrees with
    return np.asarray(held | nearest(survey.voters == 0, survey.grid, fine))
