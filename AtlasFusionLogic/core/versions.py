"""The version of every computation whose outcome is kept: in the cache, or in the ledger of a cohort.

A key is made of the computation's inputs and settings, which its caller gives, and of `version_key`.
Raise a number here when a change of code alters what that computation gives.
"""

from __future__ import annotations

from pathlib import Path
from typing import Any

VERSIONS = {
    "scan": 6,
    "atlas": 11,
    "sides": 1,
    "samples": 8,
    "start": 7,
    "poses": 2,
    "registration": 7,
    "distance": 1,
    "template": 2,
    "tissue-atlas": 1,
    "populations": 2,
    "accuracy": 1,
    "training": 7,
    "corrector": 8,
    "result": 3,
}
"""By the kind of a cache entry. A kind may be computed from those above it, never from those below."""

_PACKAGE = Path(__file__).parents[1]
ELASTIX_FOLDER = (
    (_PACKAGE if (_PACKAGE / "Resources").is_dir() else _PACKAGE.parent) / "Resources" / "elastix"
)
"""The built-in parameter files. A wheel has them inside the package, a checkout beside it."""


def version_key(kind: str) -> list[Any]:
    """JSON values that change with the code behind one kind of outcome, or behind any that it may use.

    The built-in elastix files count as code for all but a scan. A kind that is not listed depends on
    everything.

    Example:
        >>> digest(version_key("result"), settings, content_hash(scan))
    """
    count = list(VERSIONS).index(kind) + 1 if kind in VERSIONS else len(VERSIONS)
    files = [] if kind == "scan" else sorted(ELASTIX_FOLDER.glob("*.txt"))
    return [list(VERSIONS.items())[:count], [file.read_text(encoding="utf-8-sig") for file in files]]
