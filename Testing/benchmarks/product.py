"""The product's commands, timed from files to files."""

import json
import tempfile
from collections import Counter
from pathlib import Path

import numpy as np

from AtlasFusionLogic.read import read_volume

from . import scans
from .session import Figures, save

_THIN_BONES = ("ribs", "skull")


def segment(session, patient, library, method, *, threads=None, repeats=1, warm_up=False, then=()):
    """The median run of `segment` for a patient that the cache has not met, and how good its result is.

    A `warm_up` run compiles kernels and does the library's work. `then` are the options of one more run on
    the last patient, whose time is "again_s".
    """
    own = ["--exclude", patient.name] if patient.parent == library else []
    with tempfile.TemporaryDirectory(dir=session.work) as folder:

        def run(mr, *more):
            out = Path(tempfile.mkdtemp(dir=folder))
            job = [mr, "--atlases", library, *own, "--method", method, "--out", out, *more]
            before = _entries(session)
            usage = session.command("segment", *job, threads=threads)
            return usage | {"cache_entries_made": _entries(session) - before}, out

        runs = []
        for _ in range(warm_up + repeats):
            runs.append(run(mr := scans.as_new_patient(patient / scans.MR, folder)))
        first = {"first_s": runs.pop(0)[0]["seconds"]} if warm_up else {}
        usage, out = sorted(runs, key=lambda done: done[0]["seconds"])[repeats // 2]
        again = {"again_s": run(mr, *then)[0]["seconds"]} if then else {}
        record = json.loads((out / "run.json").read_text())
        facts = {"stages": record["seconds"], "registrations": record["registrations"]}
        return usage | first | again | facts | _scores(out, patient, record["label_names"])


def _scores(out, patient, names):
    if not names:
        return {}
    scores = {"dsc": scans.dice(read_volume(out / "bone.nii.gz"), patient)}
    found, wanted = (read_volume(folder / scans.LABELS).array for folder in (out, patient))
    for bone in _THIN_BONES:
        values = [int(value) for value, name in names.items() if name.startswith(bone)]
        ours, theirs = np.isin(found, values), np.isin(wanted, values)
        if theirs.any():
            scores[bone] = 2 * np.count_nonzero(ours & theirs) / (ours.sum() + theirs.sum())
    return scores


def prepare(session, library, method):
    """Prepare a library, and give the figures of the last run of `prepare` that had anything to do."""
    before, path = _entries(session), session.path_of(["prepare", library, method])
    usage = session.command("prepare", library, "--method", method)
    if made := _entries(session) - before:
        save(path, usage | {"made": ", ".join(f"{count} {kind}" for kind, count in sorted(made.items()))})
    return Figures(json.loads(path.read_text()) if path.exists() else {})


def compile_kernels(session, method):
    """Segment a small phantom, so that no timed run has to compile."""
    library, patient = scans.small_phantoms(session)
    segment(session, patient, library, method)


def stages(figures):
    return ", ".join(f"{name} {seconds:.1f}" for name, seconds in figures.get("stages", {}).items())


def _entries(session):
    return Counter(path.name.rpartition("-")[0] for path in session.cache.glob("*.atlasboneseg"))
