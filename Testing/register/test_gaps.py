from dataclasses import replace
from types import SimpleNamespace

import numpy as np

from AtlasFusionLogic.core.volume import Grid
from AtlasFusionLogic.register.gaps import gaps
from Testing.cases import dice, limb, make_case

LONG = Grid.axial((60, 48, 48), (4.0, 2.0, 2.0))


def shortened(atlas, planes):
    block = (slice(0, planes), *atlas.grid.whole[1:])
    arrays = {name: np.ascontiguousarray(array[block]) for name, array in atlas.arrays.items()}
    return replace(atlas, key=f"{atlas.key} {planes}", grid=atlas.grid.crop(block), arrays=arrays)


def gaps_of(atlas):
    case = make_case([atlas], limb(grid=LONG).scan())
    return gaps(case.scan, case.warp())


def test_a_gap_is_where_bone_runs_on_past_the_atlases_with_some_of_what_they_serve():
    (part,) = gaps_of(shortened(limb(1, grid=LONG).atlas("a"), 40))
    assert part.focus[0].stop == 60
    assert 26 <= part.focus[0].start <= 31  # 45 mm before plane 40


def test_neither_a_sliver_nor_tissue_beside_the_bone_is_a_gap():
    atlas = limb(1, grid=LONG).atlas("a")
    assert gaps_of(shortened(atlas, 58)) == []
    block = (slice(0, 60), slice(0, 48), slice(0, 39))
    arrays = {name: np.ascontiguousarray(array[block]) for name, array in atlas.arrays.items()}
    assert gaps_of(replace(atlas, grid=LONG.crop(block), arrays=arrays)) == []


def test_a_shaft_that_is_longer_than_any_atlas_is_followed():
    patient = limb(grid=LONG)
    case = make_case([shortened(limb(1, grid=LONG).atlas("a"), 36)], patient.scan())
    fast = case.context.locator
    wrapped = SimpleNamespace(register=fast.register, key=fast.key)  # as `evaluate` wraps it
    context = replace(case.context, registrar=wrapped)

    def found(**options):
        views = [warped.view() for warped in context.try_warp(case.scan, context.atlases, **options).warped]
        return dice(np.any([view.bone & view.covered for view in views], axis=0), patient.bone)

    assert found(fill_gaps=True) > found() + 0.08
