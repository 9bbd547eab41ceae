"""The analyses, for `all`, the command line and the report to loop over."""

from __future__ import annotations

from collections.abc import Collection, Iterator
from dataclasses import replace
from importlib import import_module
from pathlib import Path

from layerbank.analyze.shared._job import Analysis, options_of  # noqa: F401
from layerbank.analyze.shared._runs import load
from layerbank.figures import Section

# In the order of the report. Each is the ANALYSIS of the module _<name>.py.
_NAMES = (
    "similarity",
    "ranking",
    "words",
    "attention",
    "shift",
    "layers",
)
ANALYSES: list[Analysis] = [import_module(f"layerbank.analyze._{name}").ANALYSIS for name in _NAMES]


def sections(out: Path, names: Collection[str] | None = None) -> Iterator[tuple[str, Section]]:
    """The section of each analysis that has a table in OUT, or of those in `names`."""
    for analysis in ANALYSES:
        if (names is None or analysis.name in names) and (table := load(out, analysis.name)) is not None:
            sources = [analysis.name, *analysis.details]
            yield analysis.name, replace(analysis.section(table, out), sources=sources)
