"""The stage after fusion on real pelvises: removed femurs, voids, shading, false alarms and its time.

python -m Testing.benchmarks.tissue LIBRARY [--method NAME] [--subjects N] [--atlases N]
"""

import argparse
import time
from pathlib import Path
from unittest.mock import patch

import numpy as np
from scipy import ndimage

from AtlasFusionLogic import InputError, Volume, segment
from AtlasFusionLogic.pipeline import assembly
from AtlasFusionLogic.read import read_volume

from . import scans
from .tables import Report

_FEMUR = 1
_FINDINGS = ("an implant?", "does not show", "no atlas has")


def _femur(labels, left):
    femurs = labels.array == _FEMUR
    x = labels.grid.to_mm(np.argwhere(femurs))[:, 0]
    femurs[femurs] = (x > (x.min() + x.max()) / 2) == left
    return femurs


def _removed(mr, femur, rng):
    """The femur and its cortex give way to tissue as bright as muscle."""
    muscle = np.quantile(mr.array[mr.array > 0.1 * np.quantile(mr.array, 0.95)], 0.2)
    bed = ndimage.distance_transform_edt(~femur, sampling=mr.grid.spacing_mm) < 5.5
    return np.where(bed, muscle * rng.normal(1, 0.08, bed.shape), mr.array), femur


def _void(mr, femur, rng):
    """The femur and a ball of 40 mm around its top give no signal."""
    points = mr.grid.to_mm(np.argwhere(femur))
    centre = np.ones(femur.shape, bool)
    top = points[points[:, 2] > points[:, 2].max() - 40].mean(axis=0)
    centre[tuple(np.rint(mr.grid.to_index(top)).astype(int))] = False
    void = femur | (ndimage.distance_transform_edt(centre, sampling=mr.grid.spacing_mm) < 40)
    return np.where(
        void, np.abs(rng.normal(0, 0.02 * np.quantile(mr.array, 0.95), void.shape)), mr.array
    ), void


def measure(library, method, patients, atlases):
    subjects, report, seconds, rows = scans.subjects(library), Report(), [], []
    stage, rng = assembly.patient_tissue, np.random.default_rng(0)

    def timed(*arguments):
        started = time.perf_counter()
        found = stage(*arguments)
        seconds.append(time.perf_counter() - started)
        return found

    for number, patient in enumerate(subjects[-patients:]):
        mr = read_volume(patient / scans.MR).upright()
        femur = _femur(read_volume(patient / scans.LABELS).on(mr.grid, linear=False), left=number % 2)
        others = [subject.name for subject in subjects if subject != patient]

        def run(array, exclude=(patient.name, *others[atlases:]), grid=mr.grid):
            with patch.object(assembly, "patient_tissue", timed):
                result = segment(
                    Volume(array.astype(np.float32), grid), library, method=method, exclude=exclude
                )
            return result, any(word in text for text in result.record.warnings for word in _FINDINGS)

        plain, alarm = run(mr.array)
        shaded, _ = run(mr.array * 20.0 ** -np.linspace(0, 1, mr.grid.shape[1])[:, None])
        tissue = ndimage.binary_erosion(plain.pseudo_ct.array > -300, iterations=2)
        row = [patient.name, int(alarm), (shaded.pseudo_ct.array[tissue] < -400).sum() * mr.grid.voxel_ml]
        for change in (_removed, _void):
            array, changed = change(mr, femur, rng)
            try:
                result, named = run(array)
                row += [
                    ((result.bone.array > 0) & (result.uncertainty.array < 0.9))[changed].mean(),
                    int(named),
                ]
            except InputError:
                row += [np.nan, 0]
        rows.append(row)
    header = [
        "Subject",
        "False alarm",
        "Air from shading, ml",
        "Removed: sure",
        "Named",
        "Void: sure",
        "Named",
    ]
    report.table(header, rows)
    alarms, air, removed, _, void, _ = np.array([row[1:] for row in rows], float).T
    report.target("Unaltered scans with a finding, share", alarms.mean(), "at most", 0.09)
    report.target("Air from twentyfold shading, ml, worst", air.max(), "at most", 5)
    report.target("Removed femur drawn as sure bone, worst share", removed.max(), "at most", 0.1)
    report.target("Void drawn as sure bone, worst share", void.max(), "at most", 0.1)
    report.target("The stage, s, median", float(np.median(seconds)), "at most", 0.2)
    return report


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("library", type=Path, help="pelvises whose label 1 is the femurs")
    parser.add_argument("--method", default="auto")
    parser.add_argument("--subjects", type=int, default=17, help="the last N are the patients")
    parser.add_argument("--atlases", type=int, default=16, help="the first N of the others serve")
    options = parser.parse_args()
    print(measure(options.library, options.method, options.subjects, options.atlases).markdown())
