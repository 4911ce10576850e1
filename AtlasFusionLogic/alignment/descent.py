"""A schedule of searches and refinements on one level."""

from __future__ import annotations

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from .descriptors import Level
from .field import Field
from .refine import refine
from .samples import Samples
from .search import search

LEAST_VOLUME = 0.15
"""A cell that is squeezed to less than this share of its size counts as folded."""


class Stage(NamedTuple):
    node_mm: float
    stiffness: float
    radius: int = 0
    """Of a discrete search, in voxels of the level; 0 for Gauss-Newton steps."""
    rounds: int = 0
    most: int = 96
    """Samples that speak for one node in a search."""


def descend(field: Field | None, samples: Samples, level: Level, stages: Iterable[Stage]) -> Field:
    """The field after each stage in turn. None starts with the samples where they are."""
    field = field or Field.shift(*samples.box, np.zeros(3))
    for stage in stages:
        field = field if field.spacing_mm == stage.node_mm else field.respaced(stage.node_mm)
        if stage.radius:
            field = search(
                field, samples, level, radius=stage.radius, stiffness=stage.stiffness, most=stage.most
            )
        else:
            field = refine(field, samples, level, rounds=stage.rounds, stiffness=stage.stiffness)
    return field
