"""What a CT shows: the body without table and cables, and whole bones without contrast agent and metal."""

from __future__ import annotations

from typing import NamedTuple

import edt
import numpy as np

from ..core.library import AIR_HU, BONE_HU
from ..core.volume import Array, Grid
from ..numerics.filters import gaussian
from ..numerics.morphology import closed, dilated, eroded, filled_planes, label_in_planes, label_parts
from ..numerics.sampling import nearest, resampled
from .body import filled

SOFT_TISSUE_HU = 40
"""Muscle and unenhanced organs. Contrast agent and metal are replaced by it."""
_SKIN_HU = -400
_TABLE_MM = 8.0
"""Half the thickness of the thickest table top, mattress cover or cable."""
_SMALLEST_LIMB_ML = 50.0
_CORTEX_HU = 250
"""Above enhanced organs and veins, which would otherwise join the bones that they touch."""
_EDGE_HU = 140
"""Thin cortex and spongy bone, which count within `_EDGE_MM` of denser bone."""
_EDGE_MM = 7.0
_METAL_HU = 2600
_GLARE_MM = 5.0
"""Metal makes the voxels this near to it dense too."""
_JOINT_MM = 7.0
"""The widest gap, at `_CORTEX_HU`, between the bones of a joint."""
_SHALLOW_MM = 20.0
"""The patella, the sternum and the small bones come this near the skin. Vessels and bowel do not."""
_ON_SKIN_MM = 2.5
"""A part that lies almost wholly within this, and a voxel, of the air is a cable or a marker."""
_CLOSING_MM = 4.0
_SPONGY_HU = 65
"""Above muscle: thin cortex that shares its voxel with fat."""
_FAT_HU = -150
_MIDLINE_MM = 25.0
_WIDEST_MARROW_MM2 = 3000.0
"""The cross-section of a femur's condyles. The skull and the pelvic ring enclose far more."""
_WALL_MM = 50.0
"""Ribs and scapulae lie within this of the skin. Kidneys and ureters do not."""
_POOL_MM = 8.0
"""No bone is dense throughout a ball of this radius, as a bladder full of contrast agent is."""
_SHELL = 1.4
"""A part whose rim has this many times the HU of its core is hollow too, as a bone with dense marrow is.
Sharpening raises the rim of a pool by less."""
_HARD_HU = 420
"""Every bone has some cortex above this; arteries and bowel seldom reach it."""
_SKELETON_ML, _SKELETON_POOLED = 600.0, 0.35
"""A part this large, with so little of it deeper than `_POOL_MM`, is a skeleton whose rim wide voxels blur.
A bladder, or a heart with its aorta, is smaller or bulkier."""
_SPECK_ML = 0.3
_LARGE_BONE_ML = 8.0
_MOST_VOXELS, _WIDE_MM = 12_000_000, 1.7


class CtAnatomy(NamedTuple):
    hu: Array
    """int16: air outside the body, and above `BONE_HU` only in the skeleton."""
    skeleton: Array
    metal: Array


def ct_body(hu: Array, grid: Grid) -> Array:
    """All that is inside the skin of an upright CT, lungs and gas included."""
    spacing_mm, tissue = grid.spacing_mm, hu > _SKIN_HU
    solid = filled_planes(tissue)  # a thin chest wall is no table
    thick = eroded(solid, _TABLE_MM, spacing_mm)
    parts, count = label_parts(thick)
    sizes = np.bincount(parts.ravel(), minlength=count + 1) * grid.voxel_ml
    fleshy = np.bincount(parts[thick & (np.abs(hu) < 150)], minlength=count + 1) * grid.voxel_ml
    sizes[0] = 0
    limbs = (sizes >= min(_SMALLEST_LIMB_ML, sizes.max())) & (fleshy > 0.25 * sizes)
    limbs[0] = False
    near = dilated(limbs[parts], _TABLE_MM + 2 * spacing_mm[1:].max(), spacing_mm)
    return filled(near & tissue)


def ct_anatomy(hu: Array, body: Array, grid: Grid, labelled: Array | None = None) -> CtAnatomy:
    """The skeleton of an upright CT, and the CT without what is dense and is not bone.

    What is `labelled` is bone, whatever its CT number.
    """
    spacing_mm = grid.spacing_mm
    smooth = gaussian(hu, np.where(spacing_mm < 1.5, 0.7, 0), spacing_mm)  # fine voxels are noisy
    metal = body & dilated(hu >= _METAL_HU, _GLARE_MM, spacing_mm)
    dense = body & (smooth > _CORTEX_HU) & ~metal
    bony = _bony_parts(dense, smooth, body, grid)
    to_bone = edt.edtsq(~bony, anisotropy=tuple(spacing_mm))
    edge = body & (smooth > _EDGE_HU) & (to_bone <= _EDGE_MM**2)
    edge &= ~dilated(dense & ~bony, spacing_mm.max(), spacing_mm) | bony
    parts, count = label_parts(edge)
    attached = np.bincount(parts[bony], minlength=count + 1) > 0
    skeleton = _with_marrow(attached[parts] & edge, smooth, body, grid) & body & ~metal
    if labelled is not None:
        skeleton |= labelled
    cleaned = np.where(body, hu, np.int16(AIR_HU))
    cleaned[~skeleton & (cleaned > BONE_HU)] = SOFT_TISSUE_HU
    return CtAnatomy(cleaned, skeleton, metal)


def ct_skeleton(hu: Array, body: Array, grid: Grid, labelled: Array | None) -> Array:
    """The skeleton alone. That of a large CT is found on wider voxels."""
    if hu.size <= _MOST_VOXELS:
        return ct_anatomy(hu, body, grid, labelled).skeleton
    wide = grid.coarse(_WIDE_MM)
    small = np.rint(resampled(hu, grid, wide)).astype(np.int16)
    found = nearest(ct_anatomy(small, nearest(body, grid, wide), wide).skeleton, wide, grid)
    found |= (hu > BONE_HU) & dilated(found, _WIDE_MM, grid.spacing_mm)
    return np.asarray(found & body if labelled is None else found & body | labelled)


def _with_marrow(bone: Array, hu: Array, body: Array, grid: Grid) -> Array:
    """The bone with the marrow that it encloses. The spinal canal, the brain and the pelvic ring are none."""
    spacing_mm = grid.spacing_mm
    bridges = closed(bone, _CLOSING_MM, spacing_mm) | (
        closed(bone, 2 * _CLOSING_MM, spacing_mm) & (hu > _SPONGY_HU)
    )
    section = filled_planes(bridges)
    cavity = section & ~bridges
    holes, sections = (label_in_planes(mask)[cavity] for mask in (cavity, section))
    x = np.arange(bone.shape[2]) * spacing_mm[2]
    midline = body.sum(axis=1) @ x / body.sum(axis=(1, 2)).clip(1)
    planes, _, columns = np.nonzero(cavity)
    voxels = np.bincount(holes).clip(1)
    mean_hu, off_midline_mm, section_voxels = (
        np.bincount(holes, values) / voxels
        for values in (
            hu[cavity],
            x[columns] - midline[planes],
            np.bincount(label_in_planes(section)[section])[sections],
        )
    )
    watery = (mean_hu > -25) & (mean_hu < _SPONGY_HU)
    canal = watery & (np.abs(off_midline_mm) < _MIDLINE_MM) & (voxels < 0.3 * section_voxels)
    small = voxels * spacing_mm[1] * spacing_mm[2] < _WIDEST_MARROW_MM2
    cavity[cavity] = (small & ~canal & (mean_hu > _FAT_HU))[holes]
    marrow = closed(bone | cavity, _CLOSING_MM, spacing_mm) & (hu > _FAT_HU)
    marrow |= bridges & (hu > _SPONGY_HU)
    joint = marrow & ~dilated(cavity, 1.5 * _CLOSING_MM, spacing_mm) & (hu > 0) & (hu < _EDGE_HU)
    joint &= ~filled_planes(marrow & ~joint)
    return np.asarray(marrow & ~joint | bone)


def _bony_parts(dense: Array, hu: Array, body: Array, grid: Grid) -> Array:
    """The connected parts of a mask that are bone: hollow, shallow, or thin and joined to such a part."""
    spacing_mm = grid.spacing_mm
    parts, count = label_parts(dense)

    def share(mask: Array) -> Array:
        return np.asarray(np.bincount(parts[mask & dense], minlength=count + 1) / voxels)

    def mean_hu(mask: Array) -> Array:
        """NaN for a part that has none of the mask."""
        sums, counts = (np.bincount(parts[mask], weights, count + 1) for weights in (hu[mask], None))
        return np.asarray(sums / np.where(counts > 0, counts, np.nan))

    voxels = np.bincount(parts[dense], minlength=count + 1).clip(1)
    size_ml = voxels * grid.voxel_ml
    hollow = share(dilated(filled_planes(dense) & ~dense, spacing_mm[1:].max(), spacing_mm)) > 0.05
    core = eroded(dense, _POOL_MM / 2, spacing_mm)
    core_hu, shell_hu = (mean_hu(mask) for mask in (core, dense & ~core))
    hollow |= shell_hu > core_hu * _SHELL
    hard = share(hu > _HARD_HU) > 0.03
    pooled = share(eroded(dense, _POOL_MM, spacing_mm))
    hollow |= hard & (size_ml > _SKELETON_ML) & (pooled < _SKELETON_POOLED)
    solid = (pooled > 0.01) & ~hollow
    solid |= (share(core) > 0.05) & ~hard
    lung = eroded(body & (hu > -950) & (hu < -600), _POOL_MM / 2, spacing_mm)
    hard |= share(dilated(lung, 2 * _JOINT_MM, spacing_mm)) > 0.3  # ribs may be faint
    depth = edt.edtsq(body, anisotropy=tuple(spacing_mm))
    shallow = (share(depth < _SHALLOW_MM**2) > 0.3) | ((share(depth < _WALL_MM**2) > 0.3) & hard & ~solid)
    cut = np.ones(dense.shape, bool)
    cut[1:-1, 1:-1, 1:-1] = False
    bony = (hollow & (size_ml > _LARGE_BONE_ML)) | (shallow & (size_ml > _SPECK_ML))
    bony |= (share(cut) > 0) & (size_ml > _SPECK_ML) & hard & ~solid
    bony[size_ml.argmax()] |= not bony.any()
    for _ in range(2):
        bony[0] = False
        bony |= ~solid & (share(dilated(bony[parts], _JOINT_MM, spacing_mm)) > 0)
    bony &= hollow | (share(depth <= (_ON_SKIN_MM + spacing_mm[1:].max()) ** 2) < 0.8)
    return np.asarray(bony[parts] & dense)
