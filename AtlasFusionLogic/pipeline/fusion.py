"""From a prepared scan and its atlases to a method's complete answer."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace

from ..core.atlas import Atlas, PreparedScan
from ..core.cache import Cache
from ..core.errors import InputError
from ..core.library import AIR_HU
from ..core.progress import Progress
from ..core.settings import RegistrationSettings
from ..fuse.completion import complete
from ..fuse.fusion import Fusion
from ..methods import find_method
from ..numerics.sampling import resampled
from ..register import CachedRegistrar
from ..register.context import LibraryContext
from ..register.say import match_margin
from .settings import Settings


def open_context(
    atlases: Sequence[Atlas],
    settings: Settings,
    cache: Cache,
    progress: Progress,
    *,
    withheld: Sequence[str] = (),
    label_names: Mapping[int, str] | None = None,
) -> LibraryContext:
    """A library context with the registration engine of the settings. Nothing is registered yet."""
    registrar, quick = CachedRegistrar(settings.registration, cache), None
    if settings.registration.engine != "fast":
        quick = CachedRegistrar(RegistrationSettings(mirror=settings.registration.mirror), cache)
    return LibraryContext(
        atlases=atlases,
        registrar=registrar,
        quick_registrar=quick,
        locator=quick or registrar,
        cache=cache,
        withheld=sorted(withheld),
        label_names=dict(label_names or {}),
        histogram=settings.preprocess.histogram,
        progress=progress,
    )


def preselected(scan: PreparedScan, context: LibraryContext, settings: Settings) -> LibraryContext:
    """The context with only the `max_atlases` atlases that promise most for this scan."""
    if not 0 < settings.max_atlases < len(context.atlases):
        return context
    from ..select import preselect

    return replace(context, atlases=preselect(scan, context, settings.max_atlases, settings.patient))


def run_method(scan: PreparedScan, context: LibraryContext, settings: Settings) -> Fusion:
    """Fuse by the method of the settings, and fill in what it left open."""
    method = find_method(settings.method)
    if "ct" in method.needs and not context.has_ct:
        raise InputError(f"method {method.name} needs CT values for every atlas; choose another method")
    with context.progress.stage("fuse"):
        fusion = complete(context, method.fuse(scan, context, settings.method_parameters()))
        if fusion.covered is not None and (margin := match_margin(fusion.atlases)):
            fusion.covered = fusion.covered & (resampled(margin.array, margin.grid, scan.grid) >= 0)
        air = ~scan.body
        for array in (fusion.probability, fusion.bone, fusion.skeleton, fusion.classes):
            if array is not None:
                array[air] = 0
        if fusion.pseudo_ct is not None:
            fusion.pseudo_ct[air] = AIR_HU
    return fusion
