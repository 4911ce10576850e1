"""The library as a method sees it, and the one way in which its atlases get onto a scan."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import NamedTuple, TypeAlias

import numpy as np

from ..core.atlas import Atlas, PreparedScan
from ..core.cache import Cache
from ..core.errors import InputError, RegistrationError
from ..core.progress import Progress
from ..core.settings import Histogram
from ..numerics.parallel import parallel_map
from .gaps import gaps
from .histogram import intensity_tables
from .registrar import CachedRegistrar
from .registration import NO_MATCH, Registrar, Registration
from .say import OTHER_ANATOMY, Speaker, with_say
from .sides import mirror_table
from .warped import MR_IN_BONE, WarpedAtlas

CHECK_THE_SCAN = "check that it shows the same part of the body as the library"
"""The advice that ends every refusal of a scan to which nothing could be registered."""
_GAP_VOTES = 4
_GAP_COARSE_FIT, _GAP_FIT = 0.3, 0.36
"""What an atlas must reach in a gap, where it has little to match and chance does better."""


class _Job(NamedTuple):
    scan: PreparedScan
    atlas: Atlas
    placement: int = 0


class Warping(NamedTuple):
    """The outcome of registering several atlases to one scan."""

    warped: list[WarpedAtlas]
    """Those that could be registered, in the order in which they were given."""
    failures: dict[str, str]
    """By id, why each other one could not."""


@dataclass(frozen=True, eq=False, kw_only=True)
class LibraryContext:
    """The atlases that may serve, and the means to register them. It knows no patient and never changes.

    Example:
        >>> warped = context.warp(scan)  # every atlas on the patient
        >>> fewer = dataclasses.replace(context, atlases=context.atlases[:5])
    """

    atlases: Sequence[Atlas]
    """Sorted by content, so that no result depends on their names or order."""
    registrar: Registrar
    quick_registrar: Registrar | None = None
    """Where `registrar` is too slow for the many pairs that the corrector learns from, one that is not."""
    locator: CachedRegistrar
    """The fast engine, whose coarse fits say where an atlas lies, whichever engine registers it."""
    cache: Cache
    library: Sequence[Atlas] = ()
    """What once-per-library work may learn from: `atlases` before any preselection."""
    withheld: Sequence[str] = ()
    """The keys of the library's other atlases, which are excluded from this run."""
    group: Sequence[PreparedScan] = ()
    """The library's scans without a mask, for a method that needs a "group"."""
    label_names: dict[int, str] = field(default_factory=dict)
    histogram: Histogram = field(default_factory=Histogram)
    progress: Progress = field(default_factory=Progress)

    def __post_init__(self) -> None:
        for name, atlases in (("atlases", self.atlases), ("library", self.library or self.atlases)):
            object.__setattr__(self, name, tuple(sorted(atlases, key=lambda atlas: (atlas.key, atlas.id))))

    @cached_property
    def label_values(self) -> tuple[int, ...]:
        """The library's label values. Class c stands for `label_values[c - 1]`, and 0 for no bone.

        One class past these is bone without a name, from atlases that have only a CT.
        """
        values = {value for atlas in self.library for value in atlas.label_values}
        return tuple(sorted(values | {*self.mirror_table.values()}))

    @cached_property
    def mirror_table(self) -> dict[int, int]:
        """For each label value that stays right in a mirror image, the value that it takes there."""
        key = [[(atlas.key, atlas.label_values) for atlas in self.library], sorted(self.label_names.items())]
        entry = self.cache.get(
            "sides", key, lambda: ({}, {"pairs": [*mirror_table(self.library, self.label_names).items()]})
        )
        return dict(entry.facts["pairs"])

    def quick(self) -> LibraryContext:
        """The same library for registrations between its own atlases."""
        return replace(self, registrar=self.quick_registrar or self.registrar)

    def for_registrar(self, atlas: Atlas) -> Atlas:
        """The atlas, marked if a mirror image would make any of its labels wrong."""
        safe = all(value in self.mirror_table for value in atlas.label_values)
        return atlas if safe else replace(atlas, mirrorable=False)

    @property
    def class_count(self) -> int:
        """The number of classes that a warped atlas can hold, 0 included."""
        return 1 + len(self.label_values) + any(not atlas.has_labels for atlas in self.library)

    @property
    def has_ct(self) -> bool:
        return all(atlas.has_ct for atlas in self.atlases)

    def try_warp(
        self,
        scan: PreparedScan,
        atlases: Sequence[Atlas],
        *,
        rough: bool = False,
        matched: bool = True,
        fill_to: int = 0,
        fill_gaps: bool = False,
    ) -> Warping:
        """Register each atlas to a scan, or leave it out. Nothing else asks the registrar, and nothing warns.

        Args:
            scan: The patient, another atlas or a template.
            atlases: The library's, or averages of them.
            rough: Align coarsely, at a fraction of the cost.
            matched: If false, intensities and labels stay as they are stored; see `place`.
            fill_to: While fewer than this many have a say, atlases also serve mirrored or in another pose.
            fill_gaps: Register a few again to each part that none reaches, if the engine is the fast one.
        """

        def attempt(job: _Job) -> Registration | str:
            seen, atlas, placement = job
            try:
                if placement:
                    return self.registrar.register(seen, self.for_registrar(atlas), placement=placement)
                found = self.registrar.register(seen, self.for_registrar(atlas), rough=rough)
            except RegistrationError as error:
                return str(error)
            return replace(found, partial=seen is not scan)

        def run(jobs: Sequence[_Job]) -> list[tuple[Atlas, Registration | str]]:
            outcomes = self.progress.steps(parallel_map(attempt, jobs), len(jobs))
            return [(job.atlas, outcome) for outcome, job in zip(outcomes, jobs, strict=True)]

        def joined(found: list[Speaker], jobs: Sequence[_Job], least_fit: float = 0) -> list[Speaker]:
            more = [(a, r) for a, r in run(jobs) if isinstance(r, Registration) and r.fit >= least_fit]
            return with_say(scan, [(one.atlas, one.registration) for one in found] + more) if more else found

        def placed(one: Speaker, matched: bool = matched) -> WarpedAtlas:
            atlas, registration, say = one
            bare = WarpedAtlas(atlas, scan, registration.transform, registration.fit)
            return replace(
                self.place(scan, atlas, registration) if matched else bare,
                say=say,
                local_fit=registration.local_fit,
            )

        outcomes = run([_Job(scan, atlas) for atlas in atlases])
        failures = {atlas.id: why for atlas, why in outcomes if isinstance(why, str)}
        found = with_say(scan, [(a, r) for a, r in outcomes if isinstance(r, Registration)])
        if (room := fill_to - len(found)) > 0:
            ranked = sorted(found, key=lambda one: -one.registration.fit)
            further = [
                _Job(scan, one.atlas, n)
                for n in (1, 2, 3)
                for one in ranked
                if n < one.registration.placements
            ]
            found = joined(found, further[:room])
        if fill_gaps and found and self.registrar.key == self.locator.key:
            parts = gaps(scan, [placed(one, matched=False) for one in found])
            jobs = [_Job(part, atlas) for part in parts for atlas in self._fitting(part, atlases)]
            found = joined(found, jobs, _GAP_FIT)
        speaking = {one.atlas.id for one in found}
        failures = {a.id: failures.get(a.id, OTHER_ANATOMY) for a in atlases if a.id not in speaking}
        return Warping(list(parallel_map(placed, found)), failures)

    def _fitting(self, part: PreparedScan, atlases: Sequence[Atlas]) -> list[Atlas]:
        """The few atlases that explain most of a part of the scan after the coarse level."""
        starts = parallel_map(partial(self.locator.try_start, part), map(self.for_registrar, atlases))
        explained_ml = {
            atlas: start.fit.explained_ml
            for start, atlas in zip(starts, atlases, strict=True)
            if start and start.fit.overall >= _GAP_COARSE_FIT
        }
        return sorted(explained_ml, key=explained_ml.__getitem__, reverse=True)[:_GAP_VOTES]

    def warp(
        self,
        scan: PreparedScan,
        atlases: Sequence[Atlas] | None = None,
        *,
        required: bool = True,
        fill_to: int = 0,
    ) -> list[WarpedAtlas]:
        """`try_warp` for the patient: it is timed as registration, and the user hears what was left out.

        Args:
            scan: The patient.
            atlases: By default, all of `self.atlases`.
            required: Refuse the scan with an InputError if no atlas is left.
            fill_to: As for `try_warp`. With it, gaps are filled too.
        """
        with self.progress.stage("register"):
            warped, failures = self.try_warp(
                scan, self.atlases if atlases is None else atlases, fill_to=fill_to, fill_gaps=fill_to > 0
            )
        elsewhere = {name: why for name, why in failures.items() if why.startswith((OTHER_ANATOMY, NO_MATCH))}
        if len(elsewhere) > 1:  # as is usual in a library of several regions
            self.progress.left_out.update(elsewhere)
            self.progress.warn(
                f"Atlases {', '.join(sorted(elsewhere))} were left out: they match no part of this scan."
            )
        for name, reason in failures.items():
            if len(elsewhere) < 2 or name not in elsewhere:
                self.progress.leave_out(name, reason)
        if required and not warped:
            reason = next(iter(failures.values()))
            raise InputError(f"no atlas could be registered to this scan ({reason}); {CHECK_THE_SCAN}")
        return warped

    def place(self, scan: PreparedScan, atlas: Atlas, registration: Registration) -> WarpedAtlas:
        """An atlas on a scan by a known registration, with the library's classes and the scan's contrast."""
        transform = registration.transform
        sides = self.mirror_table if transform.mirrored else {}
        classes = [self.label_values.index(sides.get(value) or value) + 1 for value in atlas.label_values]
        table = np.array([0, *classes] if atlas.has_labels else [0, len(self.label_values) + 1], np.uint16)
        tables = intensity_tables(scan, atlas, transform, self.histogram) if self.histogram.enabled else {}
        if registration.redrawn and registration.contrast:
            tables = {**tables, **dict(zip(("mr", MR_IN_BONE), registration.contrast.tables(), strict=True))}
        elif atlas.drawn and registration.contrast and "mr" in tables:
            tables = {**tables, MR_IN_BONE: registration.contrast.for_marrow(tables["mr"])}
        return WarpedAtlas(atlas, scan, transform, registration.fit, table, tables, registration.redrawn)


LibraryTask: TypeAlias = Callable[[LibraryContext], object]
"""A piece of once-per-library work that leaves its outcome in the cache. It must pickle, for a cluster."""
