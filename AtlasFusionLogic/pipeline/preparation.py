"""The once-per-library work, done ahead of the first patient."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from operator import attrgetter
from pathlib import Path
from typing import TYPE_CHECKING

from ..core.atlas import Atlas
from ..core.cache import Cache
from ..core.library import Library, Subject
from ..core.progress import Listener, Progress
from ..methods import find_method
from ..numerics.parallel import parallel_map, use_threads
from ..preprocess import AtlasCheck, examine
from ..register import CachedRegistrar
from ..register.context import LibraryContext, LibraryTask
from .atlases import check_needs, examine_library, open_cache, open_library, require_usable
from .fusion import open_context
from .options import checked_settings, checked_threads
from .settings import Settings

if TYPE_CHECKING:
    from .workspace import Workspace


def prepare(
    library: str | Path | Library,
    *,
    settings: Settings | None = None,
    threads: int | None = None,
    cache: str | Path | None = None,
    progress: Listener | None = None,
    scheduler: str | None = None,
) -> list[AtlasCheck]:
    """Preprocess and check every atlas, and let the method learn from the library. All goes to the cache."""
    settings, run = checked_settings(settings), Progress(progress)
    library = open_library(library)
    check_needs(library, settings)
    store = open_cache(cache, library.folder)
    with use_threads(checked_threads(threads)):
        if scheduler:
            return _on_cluster(library, settings, store, run, threads, scheduler)
        atlases, checks = examine_library(library, settings, store, run, conventions=True)
        require_usable(library, checks)
        context = open_context(atlases, settings, store, run, label_names=library.label_names)
        with run.stage("atlases"):
            list(run.steps(parallel_map(partial(_sample, settings, store), atlases), len(atlases)))
        with run.stage("learn"):
            for task in _library_tasks(settings, context):
                task(context)
    return checks


def _sample(settings: Settings, cache: Cache, atlas: Atlas | None) -> None:
    if atlas and atlas.bone.any():
        CachedRegistrar(settings.registration, cache).samples(atlas)


def _library_tasks(settings: Settings, context: LibraryContext) -> Sequence[LibraryTask]:
    """Which labels are each other's mirror image, and what the method learns."""
    learn = find_method(settings.method).prepare
    return [attrgetter("mirror_table"), *(learn(context, settings.method_parameters()) if learn else [])]


def _on_cluster(
    library: Library, settings: Settings, cache: Cache, run: Progress, threads: int | None, scheduler: str
) -> list[AtlasCheck]:
    """A task for each subject, then one for the method, then one for each task that it returned."""
    from .tasks import absolute
    from .workspace import Workspace, portable

    workspace, settings = Workspace(absolute(library), cache, threads, scheduler), portable(settings)
    with run.stage("atlases"):
        list(workspace.run(partial(_subject_task, settings), workspace.library.subjects, run))
    checks = examine_library(library, settings, cache, run, conventions=True)[1]
    require_usable(library, checks)
    with run.stage("learn"):
        (tasks,) = workspace.run(_method_task, [settings], run)
        list(workspace.run(partial(_library_task, settings), tasks, run))
    return checks


def _subject_task(settings: Settings, workspace: Workspace, subject: Subject) -> None:
    atlas, _ = examine(subject, workspace.library.label_names, settings, workspace.cache)
    _sample(settings, workspace.cache, atlas)


def _context(workspace: Workspace, settings: Settings) -> LibraryContext:
    library, cache, run = workspace.library, workspace.cache, Progress()
    atlases, _ = examine_library(library, settings, cache, run)
    return open_context(atlases, settings, cache, run, label_names=library.label_names)


def _method_task(workspace: Workspace, settings: Settings) -> Sequence[LibraryTask]:
    return _library_tasks(settings, _context(workspace, settings))


def _library_task(settings: Settings, workspace: Workspace, task: LibraryTask) -> None:
    task(_context(workspace, settings))
