"""The report's sections, in order."""

from __future__ import annotations

import os
from collections.abc import Callable, Collection
from pathlib import Path

from layerbank.report import _attention, _classify, _layers, _ranking, _shift, _similarity, _words
from layerbank.report._section import Section

SECTIONS: dict[str, Callable[[Path], Section | None]] = {
    "similarity": _similarity.section,
    "ranking": _ranking.section,
    "words": _words.section,
    "attention": _attention.section,
    "shift": _shift.section,
    "layers": _layers.section,
    "classify": _classify.section,
}


def sections(out: str | os.PathLike[str], names: Collection[str] | None = None) -> dict[str, Section]:
    """Those of the sections `names`, or of all, for which OUT has a table."""
    found = {name: make(Path(out)) for name, make in SECTIONS.items() if names is None or name in names}
    return {name: section for name, section in found.items() if section is not None}
