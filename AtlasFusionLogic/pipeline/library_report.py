"""What `prepare --report` shows: each atlas looked at, and segmented from the others."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from ..core.atlas import Atlas, PreparedScan
from ..core.cache import Cache, Content
from ..core.errors import InputError
from ..core.library import BONE_HU, Library, Subject
from ..core.progress import Listener, Progress
from ..core.volume import Volume
from ..measure import agreement
from ..numerics.parallel import use_threads
from ..preprocess import AtlasCheck, examine
from ..read import read_volume
from ..register.context import LibraryContext
from ..select.checks.coverage import PIXEL_MM, Link, links, regions
from ..write.library_report import AtlasEntry, RegionEntry, overlays, render_library_report
from ..write.staging import check_writable, staging
from .atlases import check_needs, examine_library, open_cache, open_library
from .checks import describe_conventions
from .fusion import open_context
from .options import checked_settings, checked_threads
from .segmentation import segment_prepared
from .settings import Settings

_MOST_PEERS = 30
"""Each atlas is segmented from at most this many others, so that the time grows only as the library does."""


def check_report_file(file: Path, library: Library) -> None:
    """Refuse, before any long work, a place where the page cannot go or would replace anything else."""
    check_writable(file.parent, [library.folder])
    if file.exists() and not (file.is_file() and file.suffix.lower() in (".html", ".htm")):
        raise InputError(
            f"{file}: this is there already and is no web page; give a name such as library.html"
        )


def report_library(
    library: str | Path | Library,
    file: str | Path,
    *,
    settings: Settings | None = None,
    threads: int | None = None,
    cache: str | Path | None = None,
    progress: Listener | None = None,
) -> list[AtlasCheck]:
    """Write one web page with each atlas's pictures, verdict and leave-one-out DSC, and what they cover.

    Args:
        library: The library's folder. The page is written even if none of its atlases is usable.
        file: The page. It may replace an earlier page, and nothing else.
        settings: The method whose DSC is shown, with its preprocessing and registration.
        threads: By default, all cores.
        cache: By default, the user's cache.
        progress: Called with the stage, the steps done and the number of steps.

    Returns:
        What `prepare` returns.

    Example:
        >>> report_library("library", "library.html")
    """
    settings, run, library = checked_settings(settings), Progress(progress), open_library(library)
    check_needs(library, settings)
    check_report_file(Path(file), library)
    store = open_cache(cache, library.folder)
    with use_threads(checked_threads(threads)):
        checks = examine_library(library, settings, store, run, conventions=True)[1]
        _write(Path(file), library, checks, settings, store, run)
    return checks


def _write(
    file: Path,
    library: Library,
    checks: Sequence[AtlasCheck],
    settings: Settings,
    cache: Cache,
    run: Progress,
) -> None:
    names = library.label_names
    examined = [examine(subject, names, settings, cache)[0] for subject in library.subjects]
    usable = [atlas for atlas, check in zip(examined, checks, strict=True) if atlas and check.usable]
    context = open_context(usable, settings, cache, Progress(), label_names=names)
    entries: list[AtlasEntry] = []
    found: list[Link] = []
    with run.stage("report"):
        for subject, atlas, check in run.steps(
            zip(library.subjects, examined, checks, strict=True), len(checks)
        ):
            dsc, why_not = None, ""
            if atlas and check.usable:
                scan, others = _as_patient(atlas), _without(context, atlas)
                dsc, why_not = _leave_one_out(atlas, scan, others, settings)
                rough = others.quick().try_warp(scan, others.atlases, rough=True, matched=False)
                found += links(atlas, rough.warped)
            image, bone = _prepared_images(atlas) if atlas else _given_images(subject)
            pictures = overlays(image, bone, names if subject.labels else {}, is_ct=subject.mr is None)
            kinds = [
                kind
                for kind, path in (("MR", subject.mr), ("CT", subject.ct), ("labels", subject.labels))
                if path
            ]
            entries.append(AtlasEntry(check, kinds, pictures, dsc, why_not))
        covered = [RegionEntry(region.bone_mm, PIXEL_MM, region.rows) for region in regions(usable, found)]
        page = render_library_report(
            library.folder.resolve().name,
            entries,
            covered,
            names=names,
            method=settings.method,
            remarks=[*library.warnings, *describe_conventions(checks)],
        )
    with staging(file.parent) as stage:
        (stage / file.name).write_text(page, encoding="utf-8", errors="replace")
        (stage / file.name).replace(file)


def _as_patient(atlas: Atlas) -> PreparedScan:
    """The atlas's MR with nothing that tells of its bone."""
    arrays = {
        name: atlas.arrays[name]
        for name in ("mr", "body", "blank", *atlas.channels)
        if name in set(atlas.arrays)
    }
    return PreparedScan(key=atlas.scan_key, grid=atlas.grid, arrays=arrays, fingerprint=atlas.fingerprint)


def _without(context: LibraryContext, atlas: Atlas) -> LibraryContext:
    """The context without this atlas and its copies, for learning too."""
    others = [other for other in context.atlases if other.fingerprint != atlas.fingerprint]
    withheld = [other.key for other in context.atlases if other not in others]
    peers = sorted(others, key=lambda other: other.key < atlas.key)
    del peers[_MOST_PEERS // 2 : -_MOST_PEERS // 2]  # the neighbours on both sides stay, so peers are mutual
    return replace(context, atlases=peers, library=others, withheld=withheld, progress=Progress())


def _leave_one_out(
    atlas: Atlas, scan: PreparedScan, others: LibraryContext, settings: Settings
) -> tuple[float | None, str]:
    """The DSC of an atlas's bone as the others find it, or why there is none."""
    if not others.atlases:
        return None, "there is no other atlas"

    def compute() -> Content:
        try:
            result = segment_prepared(scan, Volume(scan.arrays["mr"], scan.grid), others, settings)
        except InputError as error:
            return {}, {"dsc": None, "why_not": str(error).partition(";")[0]}
        scored = None if atlas.blank is None else ~atlas.blank
        measures = agreement(result.bone.array, atlas.bone, atlas.grid.spacing_mm, scored=scored)
        return {}, {"dsc": measures.dsc, "why_not": ""}

    key = [
        atlas.key,
        [other.key for other in others.library],
        others.registrar.key,
        settings.model_dump(mode="json"),
    ]
    facts = others.cache.get("leave-one-out", key, compute).facts
    return facts["dsc"], facts["why_not"]


def _prepared_images(atlas: Atlas) -> tuple[Volume, Volume]:
    bone = (
        np.array([0, *atlas.label_values], np.uint32)[atlas.arrays["labels"]]
        if atlas.has_labels
        else atlas.bone
    )
    return Volume(atlas.arrays["ct" if atlas.drawn else "mr"], atlas.grid), Volume(bone, atlas.grid)


def _given_images(subject: Subject) -> tuple[Volume | None, Volume | None]:
    """For a subject that could not be prepared: its image, and its CT's bone where that lies as given."""
    try:
        mr, ct = (read_volume(path) if path else None for path in (subject.mr, subject.ct))
    except InputError:  # such as a folder of several series, of which only one part would do
        return None, None
    return mr or ct, Volume(ct.array > BONE_HU, ct.grid) if ct else None
