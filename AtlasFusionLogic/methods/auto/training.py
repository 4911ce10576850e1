"""Which atlases a corrector learns from, once for a library.

A subject that is excluded from a run must not have trained its corrector. So that leave-one-out does not
train once for each subject, the library is dealt into folds, and there is one corrector without each fold.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from ...core.atlas import Atlas
from ...core.cache import Content
from ...numerics.parallel import parallel_map
from ...register.context import LibraryContext, LibraryTask
from .corrector import NETWORKS, Corrector, learn
from .evidence import recipe
from .samples import Trainee, training_set

_FOLDS = 4
_SMALL_LIBRARY = 8
"""One of up to this many cannot spare a fold, and is quick to learn from anew."""
_MOST_SUBJECTS, _DEGRADED_SUBJECTS = 15, 3
_FEWEST_DRAWINGS = 12
"""A CT can be drawn in many ways, so a small library of them gives this many training sets."""


def training_atlases(context: LibraryContext) -> list[Atlas]:
    """The atlases that this run's corrector learns from. None of them is withheld."""
    keys = sorted({*(atlas.key for atlas in context.library), *context.withheld})
    folds = {keys.index(key) % _FOLDS for key in context.withheld}
    if len(folds) == 1 and len(keys) > _SMALL_LIBRARY:
        fold = keys[folds.pop() :: _FOLDS]
        return [atlas for atlas in context.library if atlas.key not in fold]
    return list(context.library)


def training_tasks(context: LibraryContext) -> list[LibraryTask]:
    """Tasks that train the corrector for a new patient. A library of CTs expects any contrast."""
    contrasts = (False, True) if all(atlas.drawn for atlas in context.library) else (False,)
    return [partial(corrector_for, other_contrast=other) for other in contrasts]


def corrector_for(context: LibraryContext, *, other_contrast: bool) -> Corrector | None:
    """The corrector for scans in the library's contrast or in another, through the cache.

    None where too few different subjects can be registered to each other.
    """
    atlases = list({atlas.fingerprint or atlas.key: atlas for atlas in training_atlases(context)}.values())
    if len(atlases) < NETWORKS:
        return None
    context = context.quick()
    with_ct = all(atlas.has_ct for atlas in context.library)
    key = [context.registrar.key, context.histogram.model_dump(), recipe(), with_ct, other_contrast]
    key += [(atlas.key, context.for_registrar(atlas).mirrorable) for atlas in atlases]
    entry = context.cache.get(
        "corrector", key, lambda: _learned(context, _plan(atlases, with_ct, other_contrast))
    )
    return Corrector.from_content(entry, entry.facts) if entry.facts else None


def _plan(atlases: Sequence[Atlas], with_ct: bool, other_contrast: bool) -> list[Trainee]:
    """Real scans come before drawn ones. A new atlas changes the peers of only the few before it."""
    trainees = [
        Trainee(
            atlas=atlas,
            peers=[*atlases[n + 1 :], *atlases[:n]],
            with_ct=with_ct,
            other_contrast=other_contrast,
        )
        for n, atlas in enumerate(atlases)
    ]
    plan = sorted(trainees, key=lambda trainee: trainee.atlas.drawn)[:_MOST_SUBJECTS]
    again = [replace(one, repeat=n) for n in (1, 2) for one in plan if one.atlas.drawn]
    degraded = [replace(one, degraded=True) for one in plan[: min(len(plan) // 2, _DEGRADED_SUBJECTS)]]
    return plan + again[: max(_FEWEST_DRAWINGS - len(plan), 0)] + degraded


def _learned(context: LibraryContext, plan: Sequence[Trainee]) -> Content:
    with context.progress.stage("learn"):
        work = parallel_map(partial(training_set, context), plan)
        training_sets = [found for found in context.progress.steps(work, len(plan)) if found]
        if len({found.subject for found in training_sets if not found.degraded}) < NETWORKS:
            return {}, {}
        return learn(training_sets, drawn=all(one.atlas.drawn for one in plan)).to_content()
