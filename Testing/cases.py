"""Tiny cases for testing fusion methods, with no files and no real registration.

The subject is a limb with a bone in it: dark cortex around bright marrow, in grey muscle under bright fat.
Atlases are the same limb with its bone moved and resized, as a registration would leave it.
"""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from AtlasFusionLogic.alignment.transform import Transform
from AtlasFusionLogic.core.atlas import PreparedScan
from AtlasFusionLogic.core.cache import Cache
from AtlasFusionLogic.core.settings import Histogram, RegistrationSettings
from AtlasFusionLogic.core.volume import Grid
from AtlasFusionLogic.methods import find_method
from AtlasFusionLogic.register.context import LibraryContext
from AtlasFusionLogic.register.registrar import CachedRegistrar
from AtlasFusionLogic.register.registration import Registration
from Testing.arrays import atlas_from, scan_from

GRID = Grid.axial((14, 36, 40), (3.0, 2.0, 2.0))
LABELS = (8, 2035)


@dataclass
class Limb:
    mr: np.ndarray
    ct: np.ndarray
    """Above 180 HU exactly where `labels` is not 0."""
    labels: np.ndarray
    body: np.ndarray
    grid: Grid

    @property
    def bone(self):
        return self.labels != 0

    def scan(self):
        return scan_from(self.mr, self.grid, self.body)

    def atlas(self, id, *, ct=True, labels=True):
        known = {"ct": self.ct if ct else None, "labels": self.labels if labels else None}
        return atlas_from(id, self.mr, self.grid, body=self.body, **known)


def limb(seed=0, *, shift_mm=(0, 0), radius_mm=13.0, noise=0.02, grid=GRID):
    """A limb along axis 0, whose bone lies `shift_mm` from the middle. Its two halves have `LABELS`."""
    z, y, x = (
        (index - (n - 1) / 2) * step
        for index, n, step in zip(np.indices(grid.shape), grid.shape, grid.spacing_mm, strict=True)
    )
    depth = np.hypot(y / y.max(), x / x.max())
    from_axis = np.hypot(y - shift_mm[0], x - shift_mm[1])
    body = depth < 0.95
    tissues = [~body, from_axis < radius_mm - 4, from_axis < radius_mm, depth > 0.8]
    random = np.random.default_rng(seed)
    mr = np.select(tissues, [0, 0.8, 0.12, 1.0], 0.4) + body * random.normal(0, noise, grid.shape)
    ct = np.select(tissues, [-1000, 300, 1000, -100], 40) + body * random.uniform(-10, 10, grid.shape)
    labels = (body & (from_axis < radius_mm)) * np.where(z < 0, *LABELS)
    return Limb(mr.clip(0).astype(np.float32), ct.round(), labels, body, grid)


def limb_atlases(count=6, *, error_mm=3.0, ct=True, labels=True, grid=GRID, seed=0):
    """Atlases a0, a1, ... for the patient `limb()`, with their bones about `error_mm` out of place."""
    random = np.random.default_rng(seed)
    return [
        limb(
            1 + n + 100 * seed,
            shift_mm=random.normal(0, error_mm, 2),
            radius_mm=13 + random.normal(0, error_mm / 3),
            grid=grid,
        ).atlas(f"a{n}", ct=ct, labels=labels)
        for n in range(count)
    ]


@dataclass
class KnownRegistrar:
    """Gives the identity, or the function of LPS points that `mappings` holds for an atlas's id."""

    mappings: dict = field(default_factory=dict)
    calls: list = field(default_factory=list)
    """(scan key, atlas id, rough) for each registration asked for."""
    key: str = "known"

    def register(self, scan, atlas, *, rough=False):
        self.calls.append((scan.key, atlas.id, rough))
        return Registration(Transform.of(scan.grid, self.mappings.get(atlas.id, lambda p: p)), 1.0)


class Case(NamedTuple):
    """The first two arguments of every method."""

    scan: PreparedScan
    context: LibraryContext

    def warp(self, atlases=None, **options):
        return self.context.warp(self.scan, atlases, **options)


def make_case(atlases=None, scan=None, *, registrar=None, cache=None, match=False, **fields):
    """A case; by default `limb()` with `limb_atlases()`, and no histogram matching."""
    cache = cache or Cache()
    context = LibraryContext(
        atlases=limb_atlases() if atlases is None else atlases,
        registrar=registrar or KnownRegistrar(),
        locator=CachedRegistrar(RegistrationSettings(), cache),
        cache=cache,
        histogram=Histogram(enabled=match),
        **fields,
    )
    return Case(scan or limb().scan(), context)


def fuse(name, case, **parameters):
    """A method's completed result."""
    from AtlasFusionLogic.fuse.completion import complete

    method = find_method(name)
    return complete(case.context, method.fuse(*case, method.parameters(**parameters)))


def dice(a, b):
    return 2 * np.count_nonzero(a & b) / (np.count_nonzero(a) + np.count_nonzero(b))


def prepare(name, case, **parameters):
    """A method's once-per-library work, with all its tasks."""
    method = find_method(name)
    for task in method.prepare(case.context, method.parameters(**parameters)):
        task(case.context)
