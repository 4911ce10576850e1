"""What the warped atlases say of a scan, as a few maps on a working grid of about 2 mm."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np

from ...alignment.transform import Transform
from ...core.atlas import MR_UNIT, PreparedScan
from ...core.volume import Array, Block, Grid, bounding_block
from ...fuse.joint import joint_tally
from ...fuse.patches import Patches
from ...numerics.filters import gaussian
from ...numerics.occupancy import Occupancy
from ...numerics.parallel import kernel, parallel_map
from ...numerics.sampling import look_up, resampled
from ...numerics.tiles import Tile
from ...register.warped import WarpedAtlas, bone_occupancy
from ..joint_fusion import JointParameters

WORKING_MM = 1.8
VOTES = 10
"""Atlases that are sought for each bone. Until so many have a say, they also serve mirrored or re-posed."""
_INTENSITY_MM, _EDGE_MM = 2.5, 5.0
"""The sigmas of the windows in which intensity and edges are compared."""
_INTENSITY_GAIN, _EDGE_GAIN = np.float32(500), np.float32(1000)
"""One over the mean squared differences at which an atlas loses weight: 0.045 and 0.03, squared."""
_SOME_VOTES = 4
"""Coverage is 1 - exp(-votes / this), since the agreement of a few atlases means little."""
_SLAB_VOXELS = 1_500_000
_HALO_MM = 12.0
_AROUND_BONE_MM = 6.0
_OVERHANG_MM = 10.0
"""Most bones run along the body, so an atlas's last slice is a fair guess for a little way on."""
_MEANS = (
    ("vote", "equal", "bone"),
    ("mr", "equal", "mr"),
    ("intensity vote", "intensity", "bone"),
    ("edge vote", "edge", "bone"),
    ("edge mr", "edge", "mr"),
    ("edge ct", "edge", "ct"),
    ("ct", "equal", "ct"),
    ("skeleton vote", "edge", "skeleton"),
)
"""Each map's name, the weights under which it is a mean over atlases, and of what."""
_WEIGHTS = ("equal", "intensity", "edge")


@dataclass(frozen=True, eq=False)
class Evidence:
    scan: PreparedScan
    grid: Grid
    """The working grid."""
    maps: dict[str, Array]
    """`_MEANS`, "joint vote", "joint ct", "coverage", the "patient", and the log of two mean weights.

    They are 0 where no atlas reaches, which for a CT is water.
    """
    intensity_table: Array
    """From the scan's stored values to the library's intensities, in which all images here are given."""
    shares: Array
    """Each atlas's part in the bone of the joint vote."""

    def on_scan(self, array: Array, block: Block) -> Array:
        """A map on a block of the scan's own grid."""
        return resampled(array, self.grid, self.scan.grid.crop(block))


def recipe() -> dict[str, Any]:
    """What the evidence takes from the declarations of other methods, for cache keys."""
    return JointParameters().model_dump(mode="json")


def gather(scan: PreparedScan, atlases: Sequence[WarpedAtlas], *, with_ct: bool) -> Evidence:
    """The evidence for a scan, or for a block of the scan that the atlases were registered to."""
    grid = scan.grid.coarse(WORKING_MM)
    small = _shrunk(scan, grid)
    atlases = [replace(warped, scan=small, transform=_overhanging(warped)) for warped in atlases]
    near_bone = bone_occupancy(atlases).grown(_AROUND_BONE_MM) & Occupancy.of(small.body, grid)
    means = _MEANS if with_ct else [mean for mean in _MEANS if mean[2] in ("bone", "mr")]
    joint = ("joint vote", "joint ct")[: 1 + with_ct]
    names = [*(name for name, _, _ in means), "coverage", "intensity match", "edge match"]
    maps = {name: np.zeros(grid.shape, np.float32) for name in [*names, *joint]}
    slabs = _slabs(near_bone.voxels(), grid)
    for tile, values in zip(slabs, parallel_map(partial(_weigh, atlases, means), slabs), strict=True):
        for name, array in zip(names, values, strict=True):
            maps[name][tile.core] = array[tile.inner]
    shares = _vote_jointly(atlases, near_bone, [maps[name] for name in joint])
    intensity_table = _library_intensities(atlases)
    maps["patient"] = small.intensity()
    for name in ("patient", "mr", "edge mr"):
        maps[name] *= MR_UNIT
        look_up(intensity_table, maps[name])
    return Evidence(scan, grid, maps, intensity_table, shares)


def _shrunk(scan: PreparedScan, grid: Grid) -> PreparedScan:
    arrays = {
        name: np.rint(resampled(scan.arrays[name], scan.grid, grid)).astype(scan.arrays[name].dtype)
        for name in ("mr", "body", *scan.channels)
    }
    return PreparedScan(key=f"{scan.key} small", grid=grid, arrays=arrays)


def _overhanging(warped: WarpedAtlas) -> Transform:
    """The atlas's transform, changed so that its first and last slice each go on for `_OVERHANG_MM`."""
    grid, points_mm = warped.atlas.grid, warped.transform.points_mm
    plane = np.tensordot(grid.inverse[0, :3], points_mm, 1) + grid.inverse[0, 3]
    most = _OVERHANG_MM / grid.spacing_mm[0]
    back = (plane - plane.clip(0, grid.shape[0] - 1)).clip(-most, most)
    points_mm = points_mm - np.multiply.outer(grid.affine[:3, 0], back)
    return replace(warped.transform, points_mm=points_mm.astype(np.float32))


def _slabs(wanted: Array, grid: Grid) -> list[Tile]:
    """An even number of axial slabs around a mask, so that two threads share them equally."""
    planes, *across = bounding_block(wanted)
    depth = planes.stop - planes.start
    count = min(depth, 2 * -(-wanted[planes, *across].size // (2 * _SLAB_VOXELS)))
    cuts = (planes.start + np.arange(count + 1) * depth // count).tolist()
    return [
        Tile.around((slice(a, b), *bounding_block(wanted[a:b])[1:]), grid, _HALO_MM)
        for a, b in pairwise(cuts)
        if wanted[a:b].any()
    ]


@kernel
def _weights(covered: Array, intensity: Array, edge: Array, totals: Array) -> None:
    """Turns mean squared differences t and e into the weights (1 + 500 t)^-2 and (1 + 1000 e)^-3."""
    for i in range(covered.size):
        t = covered[i] / (np.float32(1) + _INTENSITY_GAIN * intensity[i])
        e = covered[i] / (np.float32(1) + _EDGE_GAIN * edge[i])
        intensity[i], edge[i] = t * t, e * e * e
    for i in range(covered.size):
        totals[0, i] += covered[i]
        totals[1, i] += intensity[i]
        totals[2, i] += edge[i]


@kernel
def _add_product(weights: Array, values: Array, out: Array) -> None:
    for i in range(out.size):
        out[i] += weights[i] * values[i]


def _weigh(atlases: Sequence[WarpedAtlas], means: Sequence[tuple[str, str, str]], tile: Tile) -> list[Array]:
    """Means over the atlases: equal, by similar intensity in a small window, and edges in a wider one."""
    scan = atlases[0].scan
    patient, spacing_mm = scan.intensity(tile.padded), scan.grid.spacing_mm
    totals, sums = np.zeros((3, patient.size), np.float32), np.zeros((len(means), patient.size), np.float32)
    for warped in atlases:
        view = warped.view(tile.padded)
        difference = view.mr - patient
        edges = difference - gaussian(difference, _EDGE_MM, spacing_mm)
        intensity = gaussian(np.square(difference, out=difference), _INTENSITY_MM, spacing_mm)
        edge = gaussian(np.square(edges, out=edges), _EDGE_MM, spacing_mm)
        weights = [array.reshape(-1) for array in (view.covered.astype(np.float32), intensity, edge)]
        _weights(weights[0], weights[1], weights[2], totals)
        values = {"mr": view.mr, "bone": view.bone_fraction}
        if len(means) == len(_MEANS):
            values |= {"ct": view.ct, "skeleton": view.skeleton_fraction}
        for (_, weight, value), out in zip(means, sums, strict=True):
            _add_product(weights[_WEIGHTS.index(weight)], values[value].reshape(-1), out)
    totals += np.float32(1e-20)
    for (_, weight, _), out in zip(means, sums, strict=True):
        out /= totals[_WEIGHTS.index(weight)]
    maps = [*sums, 1 - np.exp(-totals[0] / _SOME_VOTES), *np.log(totals[1:] / totals[0])]
    return [array.reshape(patient.shape) for array in maps]


def _vote_jointly(atlases: Sequence[WarpedAtlas], occupancy: Occupancy, outs: list[Array]) -> Array:
    """Fills `outs` with the vote of joint label fusion and, if there are two, its CT. Gives the shares."""
    usual = JointParameters()

    def count(tile: Tile) -> Array:
        lengths = {"patch_mm": usual.patch, "search_mm": usual.search}
        patches = Patches(occupancy.grid, tile.core, centring=usual.centring, floor=usual.floor, **lengths)
        tally = joint_tally(atlases, patches, alpha=usual.alpha, beta=usual.beta, with_ct=len(outs) > 1)
        for out, values in zip(outs, (tally.vote, tally.hu), strict=False):
            out[tile.core] = values
        return np.asarray(tally.parts(np.flatnonzero(tally.vote > 0.5)).sum(axis=1, dtype=float))

    work = occupancy.tiles((2 + len(atlases[0].scan.channels)) * len(atlases), usual.patch)
    parts = sum(parallel_map(count, work), np.full(len(atlases), 1e-9))
    return np.asarray(parts / parts.sum())


def _library_intensities(atlases: Sequence[WarpedAtlas]) -> Array:
    """Undoes the atlases' mean histogram matching, so that every scan has the library's intensities."""
    stored = np.arange(4 * MR_UNIT + 1) / MR_UNIT
    alike = [warped for warped in atlases if not warped.redrawn]
    alike = alike if 2 * len(alike) >= len(atlases) else []
    tables = [warped.intensity_tables["mr"] for warped in alike if "mr" in warped.intensity_tables]
    return np.asarray(np.interp(stored, np.mean(tables, axis=0), stored) if tables else stored, np.float32)
