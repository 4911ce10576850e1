"""Where users wait: `prepare`, one more atlas, `auto`, a second thread, and a large library."""

import shutil
import tempfile
from functools import partial
from pathlib import Path

from AtlasFusionLogic import phantom
from AtlasFusionLogic.write import write_volume

from . import peers, product, scans
from .session import mean

_STARTER_BODIES, _STARTER_MM = 5, (2.0, 2.0, 2.0)
_FEW = 20
_MANY_MM = (5.0, 2.5, 2.5)
"""The voxels of the large library's phantoms: a seventh as many as a real pelvis has."""


def measure(session, report):
    options, library = session.options, session.options.pelvis
    patient, atlases = scans.held_out(library)[0], scans.subjects(library)
    others = [atlas for atlas in atlases if atlas != patient][: options.g_pairs]
    pairs = [peers.registered(session, peers.greedy, patient, atlas) for atlas in others]
    g = mean(pairs, "seconds") * len(atlases)
    library = scans.linked(session, "waiting", [*(a for a in atlases if a != patient), _twin(session, 0)])
    prepare = partial(_prepare, session, library)
    prepared = session.item("prepare, then one more atlas", ["prepare", library], prepare)
    runs = {
        threads: session.item(
            f"a new patient by auto, threads: {threads}",
            ["new patient", library, threads, options.repeats],
            partial(_new_patient, session, patient, library, threads),
        )
        for threads in dict.fromkeys([options.threads, 2, 1])
    }
    auto = runs[options.threads]
    timed = [
        ("`auto` on the prepared library", auto["seconds"], 30),
        ("`prepare` from an empty cache", prepared["empty_s"], 2),
        ("`prepare` after one more atlas", prepared["added_s"], 8),
    ]
    rows = [[f"G: greedy's {len(atlases)} registrations", g], *([name, s] for name, s, _ in timed)]
    report.table(["", "Seconds"], [*rows, ["`auto` on one thread", runs[1]["seconds"]]])
    for name, seconds, times in timed:
        report.target(f"G / {name}", g / seconds, "at least", times)
    report.target("`auto`: one thread / two, time", runs[1]["seconds"] / runs[2]["seconds"], "at least", 1.8)
    report.notes += [
        f"G is from {len(others)} registrations to {patient.name}. That patient is not in the library, "
        f"which is filled up to {len(atlases)} by a copy of an atlas with one voxel changed. The added atlas "
        f"is such a copy too. The DSC is {auto['dsc']:.3f}.",
        f"Stages of `auto`, in seconds: {product.stages(auto)}.",
    ]


def _twin(session, number):
    """A copy of a subject that no cache takes for it."""
    subject, folder = scans.subjects(session.options.pelvis)[number], session.work / "twins" / f"twin{number}"
    if not (folder / scans.LABELS).exists():
        folder.mkdir(parents=True, exist_ok=True)
        scans.as_new_patient(subject / scans.MR, folder)
        shutil.copy(subject / scans.LABELS, folder)
    return folder


def _prepare(session, library):
    """`prepare` into an empty cache, and again with one more atlas. The first one's entries are kept."""
    product.compile_kernels(session, "auto")
    atlases = [folder.resolve() for folder in scans.subjects(library)]
    with tempfile.TemporaryDirectory(dir=session.work) as folder:
        cache, added = Path(folder, "cache"), _twin(session, 1)
        empty = session.command("prepare", library, "--cache", cache)
        shutil.copytree(cache, session.cache, dirs_exist_ok=True)
        grown = session.command(
            "prepare", scans.linked(session, "grown", [*atlases, added]), "--cache", cache
        )
    return {"empty_s": empty["seconds"], "added_s": grown["seconds"]}


def _new_patient(session, patient, library, threads):
    product.prepare(session, library, "auto")
    return product.segment(
        session, patient, library, "auto", threads=threads, repeats=session.options.repeats
    )


def measure_starter(session, report):
    options = session.options
    real, folder = scans.subjects(options.pelvis.parent / "ct"), session.work / "bodies"
    for seed in range(_STARTER_BODIES):
        if not (path := folder / f"w{seed}" / "ct.nii.gz").exists():
            path.parent.mkdir(parents=True, exist_ok=True)
            write_volume(phantom.make_phantom(seed, _STARTER_MM).ct, path)
    rows = []
    for atlases in (real, real + scans.subjects(folder)):
        library = scans.linked(session, f"starter-{len(atlases)}", atlases)
        for patient in scans.held_out(options.pelvis)[:3]:
            run = session.item(
                f"{patient.name} from {len(atlases)} CTs",
                ["new patient", library, patient, options.repeats],
                partial(_new_patient, session, patient, library, options.threads),
            )
            rows.append([len(atlases), patient.name, run["seconds"], product.stages(run)])
    report.table(["CTs", "Patient", "Seconds", "Stages"], rows)
    report.notes.append(
        f"The last {_STARTER_BODIES} CTs are whole-body phantoms, which seldom fit a real scan."
    )


def measure_large_library(session, report):
    count = session.options.many
    spacing_mm = [mm * session.options.coarser for mm in _MANY_MM]
    library, patient = scans.phantoms(session, spacing_mm, count, phantom.PELVIS_MM)

    def run(size):
        own = scans.first_of(library, size)
        product.compile_kernels(session, "auto")
        prepare_s = product.prepare(session, own, "auto")["seconds"]
        return product.segment(session, patient, own, "auto", repeats=session.options.repeats) | {
            "prepare_s": prepare_s
        }

    sizes = (min(_FEW, count // 2), count)
    few, many = (session.item(f"{n} atlases", ["many", library, n], partial(run, n)) for n in sizes)
    report.table(
        ["Atlases", "`auto`, s", "Phantom's DSC", "Peak MiB", "`prepare` of those not yet cached, s"],
        [
            [n, *(one[key] for key in ("seconds", "dsc", "peak_mib", "prepare_s"))]
            for n, one in zip(sizes, (few, many), strict=True)
        ],
    )
    report.target(f"{sizes[1]} atlases / {sizes[0]}, time", many["seconds"] / few["seconds"], "at most", 2)
    report.target(f"{sizes[1]} atlases - {sizes[0]}, DSC", many["dsc"] - few["dsc"], "at least", 0)
    report.notes.append(f"Phantom pelvises with voxels of {' x '.join(f'{mm:g}' for mm in spacing_mm)} mm.")
