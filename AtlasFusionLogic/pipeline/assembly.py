"""A method's answer as volumes on exactly the grid of the scan."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from ..core.atlas import PreparedScan
from ..core.attenuation import mu_511
from ..core.library import AIR_HU
from ..core.progress import Progress
from ..core.result import Result, RunRecord
from ..core.volume import Array, Grid, Volume
from ..fuse.fusion import Fusion
from ..fuse.refinement import refine
from ..fuse.tissue import CORTICAL_HU, SPONGY_HU, patient_tissue
from ..fuse.tissue.stage import PatientTissue
from ..measure.bones import bone_volumes_ml, named_bones
from ..measure.findings import contradictions, cut_sides, described_places
from ..measure.place_names import PlaceNames
from ..numerics.parallel import parallel_map
from ..numerics.tiles import tiles
from ..register.context import LibraryContext
from ..register.warped import WarpedAtlas

_UNCOVERED_SHARE = 0.005
"""Less of the body than this is the sliver that any two fields of view differ by."""
_DOUBTFUL_DSC = 0.75
_DOUBTED = np.float32(0.55)
"""The highest probability of bone that the image does not bear out: just enough to stay in the mask."""
_BEYOND = {"pseudo_ct": AIR_HU, "soft_tissue": AIR_HU, "coverage": 1}
"""The value of a volume outside the prepared scan, where that is not 0."""


class Draft(NamedTuple):
    """A result on the grid of the prepared scan."""

    record: RunRecord
    arrays: dict[str, Array]
    """By the field of `Result`."""
    atlases: Sequence[WarpedAtlas]


def drafted(scan: PreparedScan, context: LibraryContext, fusion: Fusion, record: RunRecord) -> Draft:
    """A completed fusion, checked against the scan. What is measured on the way goes into `record`."""
    assert fusion.skeleton is not None
    assert fusion.covered is not None
    grid = scan.grid
    tissue = patient_tissue(scan, fusion)
    bone, skeleton = tissue.bone, tissue.skeleton
    probability = fusion.probability.astype(np.float32, copy=False).clip(0, 1)
    if tissue.doubtful is not None:
        np.minimum(probability, _DOUBTED, out=probability, where=tissue.doubtful)
        np.minimum(probability, np.float32(0.5), out=probability, where=tissue.doubtful & ~bone)
    if tissue.unclaimed is not None:
        probability[tissue.unclaimed & bone] = _DOUBTED
    doubt = 1 - probability
    doubt *= probability
    doubt *= 4
    if tissue.doubtful is not None:
        doubt[tissue.doubtful & fusion.skeleton] = 1
    for unsure in (tissue.void, tissue.unclaimed):
        if unsure is not None:
            doubt[unsure] = 1

    labels = None
    if fusion.classes is not None and context.label_values:
        record.label_names = _label_names(context)
        values = np.array([0, *record.label_names], np.min_scalar_type(max(record.label_names)))
        labels = Volume(values[fusion.classes], grid)
    named, names = named_bones(Volume(fusion.skeleton | skeleton, grid), labels, record.label_names)
    place_names = PlaceNames(named, names)
    findings = contradictions(tissue, grid, place_names)
    record.places_to_check = described_places(Volume(doubt, grid), findings, tissue, place_names)
    record.bone_ml = int(np.count_nonzero(bone)) * grid.voxel_ml
    record.bone_volumes_ml = bone_volumes_ml(Volume(named.array * skeleton, grid), names)
    record.cut_off = cut_sides(Volume(tissue.body, grid))
    for finding in findings:
        context.progress.warn(finding.warning)
    if record.cut_off:
        context.progress.warn(
            f"The field of view cuts the body off ({', '.join(record.cut_off)}). The pseudo-CT and the "
            "attenuation map lack what lies beyond it."
        )
    uncovered = _uncovered(scan, tissue.body, fusion.covered, context.progress)
    doubt[uncovered] = 1
    record.uncovered_ml = int(np.count_nonzero(uncovered)) * grid.voxel_ml
    if not all(warped.atlas.has_ct for warped in fusion.atlases):
        record.bulk_bone_hu = {"cortical": CORTICAL_HU, "spongy": SPONGY_HU}

    if record.expected_dsc is not None:
        record.expected_dsc = _expected_dsc(record.expected_dsc, fusion, tissue, context.progress)

    masks = {"bone": bone, "skeleton": skeleton, "body": tissue.body, "coverage": ~uncovered}
    arrays = {name: mask.view(np.uint8) for name, mask in masks.items()}
    arrays |= {"probability": probability, "uncertainty": doubt}
    arrays |= {"pseudo_ct": tissue.pseudo_ct, "soft_tissue": tissue.soft_tissue}
    return Draft(record, arrays | ({"labels": labels.array * bone} if labels else {}), fusion.atlases)


def assemble(draft: Draft, mr: Volume, kvp: int) -> Result:
    """The draft on the grid of the scan. Its arrays are given up one by one, to save memory."""
    grid, names = draft.atlases[0].scan.grid, list(draft.arrays)

    def on_scan(name: str) -> Volume:
        return Volume(draft.arrays.pop(name), grid).on(mr.grid, fill=_BEYOND.get(name, 0))

    volumes = dict(zip(names, parallel_map(on_scan, names), strict=True))
    return Result(
        record=draft.record,
        mr=mr,
        labels=volumes.pop("labels", None),
        mu_map=Volume(mu_511(volumes["pseudo_ct"].array, kvp), mr.grid),
        warped_atlas=partial(_warped_atlas, {warped.atlas.id: warped for warped in draft.atlases}, mr.grid),
        refine=partial(refine, draft.atlases),
        **volumes,
    )


def _expected_dsc(expected: float, fusion: Fusion, tissue: PatientTissue, progress: Progress) -> float:
    """A method's figure, with the bone in doubt, such as that around a void, counted as missed."""
    if tissue.doubtful is not None and (claimed := fusion.probability.sum(dtype=float)):
        sure = 1 - fusion.probability[tissue.doubtful].sum(dtype=float) / claimed
        expected *= float(2 * sure / (1 + sure))
    if expected < _DOUBTFUL_DSC:
        progress.warn(f"The expected DSC is only {expected:.2f}. Check the whole mask before any use.")
    return expected


def _uncovered(scan: PreparedScan, body: Array, covered: Array, progress: Progress) -> Array:
    """The body that no atlas reaches, or in which the scan has no signal. The user is warned of each."""
    uncovered, voxel_ml = body & ~covered, scan.grid.voxel_ml
    if (share := np.count_nonzero(uncovered) / np.count_nonzero(body)) > _UNCOVERED_SHARE:
        progress.warn(
            f"No atlas reaches {np.count_nonzero(uncovered) * voxel_ml:.0f} ml of the body "
            f"({share:.1%}). Bone there is unknown, not absent; the coverage map shows where."
        )
    if scan.blank is not None:
        blank = scan.blank & body
        uncovered |= blank
        progress.warn(
            f"The scan has no signal in {np.count_nonzero(blank) * voxel_ml:.0f} ml of the body. Bone "
            "there is a guess from the atlases; the coverage map shows where."
        )
    return np.asarray(uncovered)


def _label_names(context: LibraryContext) -> dict[int, str]:
    """A value and a name for each class above 0, in the order of the classes."""
    names = {value: context.label_names.get(value, f"label {value}") for value in context.label_values}
    if context.class_count > len(names) + 1:
        names[max([*names, *context.label_names]) + 1] = "bone"
    return names


def _warped_atlas(used: Mapping[str, WarpedAtlas], target: Grid, name: str) -> tuple[Volume, Volume]:
    warped = used[name]
    grid = warped.scan.grid
    mr, bone = np.zeros(grid.shape, np.float32), np.zeros(grid.shape, np.uint8)
    for tile in tiles(grid, 1):
        view = warped.view(tile.core)
        mr[tile.core], bone[tile.core] = view.mr * view.covered, view.bone & view.covered
    return Volume(mr, grid).on(target), Volume(bone, grid).on(target)
