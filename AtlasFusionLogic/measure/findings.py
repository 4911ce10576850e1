"""What the user must hear, in words: where the image contradicts the atlases, and where it ends."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from ..core.result import Place
from ..core.volume import Array, Grid, Volume, bounding_block
from ..fuse.tissue import PatientTissue
from ..numerics.morphology import dilated, label_parts
from .place_names import PlaceNames
from .places import MOST_PLACES, places_to_check

_ONE_FINDING_MM = 15.0
"""Patches within twice this of each other are reported as one."""
_SAMPLE_MM = 4.0
_CUT_MM2 = 1000.0
"""A smaller contact with the image's edge is skin that grazes it."""
_WORDS = {
    "void": (
        "no signal; an implant?",
        "No signal around the {where} ({ml:.0f} ml): an implant? No bone is drawn there, the pseudo-CT holds "
        "water, and the uncertainty map marks the place.",
    ),
    "absent": (
        "the scan shows no bone",
        "The atlases have bone that the scan does not show at the {where}: removed, destroyed, or badly "
        "aligned? No bone is drawn there, and the uncertainty map marks the place.",
    ),
    "unclaimed": (
        "a bone that no atlas has",
        "The scan shows a bone that no atlas has at the {where} ({ml:.0f} ml). Its shaft is drawn from the "
        "image alone, its ends are missing, and the uncertainty map marks the place.",
    ),
}
"""By the mask of `PatientTissue`: a place's description, and the warning."""


class Finding(NamedTuple):
    place: Place
    warning: str


def contradictions(tissue: PatientTissue, grid: Grid, names: PlaceNames) -> list[Finding]:
    """One finding for each void, each missing bone, and each bone that no atlas has."""
    findings = []
    for kind, (description, warning) in _WORDS.items():
        for position, ml in _patches(getattr(tissue, kind), grid):
            where = names.where(position)
            place = Place(position_lps_mm=position, size=ml, description=f"{where}: {description}")
            findings.append(Finding(place, warning.format(where=where, ml=ml)))
    return findings


def _patches(mask: Array | None, grid: Grid) -> list[tuple[tuple[float, float, float], float]]:
    """A position deep in each patch of a mask, and its volume in ml; the largest first."""
    if mask is None or not mask.any():
        return []
    block, step = bounding_block(mask), np.maximum(np.rint(_SAMPLE_MM / grid.spacing_mm), 1).astype(int)
    index = np.argwhere(mask[block])
    cells = np.zeros(index.max(axis=0) // step + 1, bool)
    cells[tuple((index // step).T)] = True
    parts, _ = label_parts(dilated(cells, _ONE_FINDING_MM, grid.spacing_mm * step))
    members, points, patches = parts[tuple((index // step).T)], grid.crop(block).to_mm(index), []
    for number in np.unique(members):
        own = points[members == number]
        x, y, z = own[np.linalg.norm(own - np.median(own, axis=0), axis=1).argmin()].tolist()
        patches.append(((x, y, z), len(own) * grid.voxel_ml))
    return sorted(patches, key=lambda patch: -patch[1])


def described_places(
    doubt: Volume, findings: list[Finding], tissue: PatientTissue, names: PlaceNames
) -> list[Place]:
    """The findings, then the other places with the most doubt, each with its description."""
    rest = doubt if tissue.doubtful is None else Volume(doubt.array * ~tissue.doubtful, doubt.grid)
    places = places_to_check(rest)
    for place in places:
        place.description = f"{names.where(place.position_lps_mm)}: the atlases disagree"
    return [*(finding.place for finding in findings), *places][:MOST_PLACES]


def cut_sides(body: Volume) -> list[str]:
    """The sides at which the body, on an upright grid, runs out of the image."""
    mask, (along, down, across) = body.array, body.grid.spacing_mm
    faces = {
        "left": (mask[:, :, -1], down),
        "right": (mask[:, :, 0], down),
        "front": (mask[:, 0], across),
        "back": (mask[:, -1], across),
    }
    return [side for side, (face, mm) in faces.items() if np.count_nonzero(face) * along * mm > _CUT_MM2]
