"""Time the product and its peers, and say which targets are met. See docs/benchmarks.md."""

import argparse
import json
import os
import sys
from dataclasses import asdict
from pathlib import Path

from AtlasFusionLogic.methods import all_methods

from . import (
    accuracy,
    confidence,
    features,
    fusion,
    pelvis,
    registration,
    slicer_panel,
    startup,
    waiting,
    whole_body,
)
from .processes import ROOT, ChildError
from .session import Session, save
from .tables import Report, hardware

PARTS = {
    "registration": registration.measure,
    "pelvis": pelvis.measure,
    "waiting": waiting.measure,
    "starter": waiting.measure_starter,
    "accuracy": accuracy.measure,
    "ceiling": accuracy.measure_ceiling,
    "weights": accuracy.measure_weights,
    "fusion": fusion.measure,
    "confidence": confidence.measure,
    "panel": slicer_panel.measure,
    "startup": startup.measure,
    "features": features.measure,
    "whole-body": whole_body.measure,
    "scaling": whole_body.measure_scaling,
    "large-library": waiting.measure_large_library,
}
_ON_REAL_SCANS = (
    "registration",
    "pelvis",
    "waiting",
    "starter",
    "accuracy",
    "ceiling",
    "weights",
    "fusion",
    "confidence",
    "panel",
)
_NOT_OF_A_RESULT = ("parts", "again", "again_peers")


def parse(arguments):
    parser = argparse.ArgumentParser(
        "python -m Testing.benchmarks", description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )

    def add(name, default, text, **more):
        more = {"type": type(default), "metavar": "N"} | more
        parser.add_argument(name, default=default, help=f"{text} (%(default)s)", **more)

    parser.add_argument("parts", nargs="*", metavar="PART", help=f"{', '.join(PARTS)} (all)")
    parser.add_argument("--work", type=Path, required=True, metavar="DIR", help="for phantoms and results")
    parser.add_argument("--cache", type=Path, metavar="DIR", help="the product's cache (in --work)")
    add("--pelvis", ROOT.parent / "shared/data/pelvis", "real scans", type=_resolved, metavar="DIR")
    add("--threads", os.cpu_count(), "for the product and for every peer")
    parser.add_argument("--again", action="store_true", help="measure the product again")
    parser.add_argument("--again-peers", action="store_true", help="measure the peers again")
    parser.add_argument("--no-peers", action="store_true", help="leave the peers out")
    add("--pairs", 8, "registration: pairs for fast and greedy")
    add("--slow-pairs", 6, "registration, features: pairs for elastix, ANTs SyN and Plastimatch")
    add("--subjects", 6, "pelvis, fusion, weights: patients")
    add("--library-size", 0, "pelvis, fusion: only the last N subjects, for both sides; 0 is all")
    add("--g-pairs", 16, "waiting: registrations on which greedy is timed")
    add("--many", 100, "large-library: atlases")
    add("--scored", 0, "accuracy: score only the last N subjects of each library; 0 is all")
    add("--scorer", ROOT.parent / "shared/tools/score.py", "accuracy", type=_resolved, metavar="FILE")
    libraries = {"nargs": "+", "choices": accuracy.LIBRARIES, "type": str, "metavar": "NAME"}
    add("--libraries", ["pelvis", "thigh"], f"accuracy: {', '.join(accuracy.LIBRARIES)}", **libraries)
    add("--repeats", 1, "pelvis, waiting, panel: timed runs, of which the median counts")
    add("--ants-share", 1.0, "pelvis: the share of the disputed voxels that ANTs fuses", metavar="X")
    add("--same-share", 0.25, "fusion: the same, on our warped atlases at full resolution", metavar="X")
    parser.add_argument(
        "--methods",
        nargs="+",
        choices=list(all_methods()),
        metavar="NAME",
        help="accuracy (a series); fusion, features (all); whole-body, scaling (auto, local-msd); "
        "panel, startup (the first)",
    )
    parser.add_argument("--only", nargs="+", metavar="TEXT", help="features: those whose name holds a text")
    add("--atlases", 22, "whole-body, scaling: atlases")
    add("--coarser", 1.0, "whole-body, scaling: voxels this many times as wide, for a trial", metavar="X")
    add("--body-pairs", 1, "whole-body: pairs on which greedy is timed")
    options = parser.parse_args(arguments)
    if unknown := [part for part in options.parts if part not in PARTS]:
        parser.error(f"there is no part {unknown[0]!r} (known: {', '.join(PARTS)})")
    for name in (
        "threads",
        "pairs",
        "subjects",
        "repeats",
        "ants_share",
        "same_share",
        "atlases",
        "coarser",
        "g_pairs",
        "many",
    ):
        if not getattr(options, name) > 0:
            parser.error(f"--{name.replace('_', '-')} must be above 0, not {getattr(options, name)}")
    return options


def _resolved(path):
    return Path(path).resolve()


def run_part(session, name):
    """A part's Markdown, and whether it is whole. A whole one with the same options is not run again."""
    options, path = session.options, session.work / f"{name}.json"
    asked = {key: str(value) for key, value in vars(options).items() if key not in _NOT_OF_A_RESULT}
    if path.exists() and not (options.again or options.again_peers):
        saved = json.loads(path.read_text())
        if saved["options"] == asked and not saved["failures"]:
            return path.with_suffix(".md").read_text(), True
    if name in _ON_REAL_SCANS and not options.pelvis.is_dir():
        return f"## {name}\n\nSkipped: there are no real scans in {options.pelvis}; see --pelvis.\n", True
    report, machine = Report(), hardware(options.threads)
    session.failures, session.used = [], {}
    try:
        PARTS[name](session, report)
    except ChildError as error:
        session.failures.append(f"The part stopped ({error})")
    if times := sorted(figures["at"] for figures in session.used.values()):
        load = max(figures["load"] for figures in session.used.values())
        report.notes.append(f"Measured from {times[0]} to {times[-1]}, at a load of up to {load:.1f}.")
    report.notes += [f"{failure}." for failure in session.failures]
    text = f"## {name}\n\n{machine}\n\n{report.markdown()}\n"
    path.with_suffix(".md").write_text(text)
    facts = {"hardware": machine, "options": asked, "failures": session.failures, "items": session.used}
    save(path, facts | asdict(report))
    return text, not session.failures


def main(arguments=None):
    session, status = Session(parse(arguments)), 0
    session.work.mkdir(parents=True, exist_ok=True)
    for name in session.options.parts or PARTS:
        text, whole = run_part(session, name)
        print(text, flush=True)
        status |= not whole
    return status


if __name__ == "__main__":
    sys.exit(main())
