"""The analyses, for `all`, the command line and the report to loop over."""

from __future__ import annotations

from collections.abc import Collection, Iterator
from dataclasses import replace
from importlib import import_module
from pathlib import Path

from layerbank import results
from layerbank.analyze.shared import _own
from layerbank.analyze.shared._job import Analysis, options_of  # noqa: F401
from layerbank.analyze.shared._runs import load
from layerbank.figures import Section

# In the order of the report. Each is the ANALYSIS of the module _<name>.py.
_NAMES = (
    "similarity",
    "ranking",
    "contrast",
    "relatedness",
    "words",
    "attention",
    "shift",
    "layers",
    "surprisal",
    "preference",
)
ANALYSES: list[Analysis] = [import_module(f"layerbank.analyze._{name}").ANALYSIS for name in _NAMES]


def sections(out: Path, names: Collection[str] | None = None) -> Iterator[tuple[str, Section]]:
    """A section for each table of an analysis or of `per_layer` in OUT, or for those in `names`."""
    for analysis in ANALYSES:
        if (names is None or analysis.name in names) and (table := load(out, analysis.name)) is not None:
            sources = [analysis.name, *analysis.details]
            yield analysis.name, replace(analysis.section(table, out), sources=sources)
    for name in _own.names(out):
        if (names is None or name in names) and (table := results.load(out, name)) is not None:
            yield name, _own.section(name, table)
