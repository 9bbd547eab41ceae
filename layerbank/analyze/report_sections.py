"""The sections of the report that the analyses' tables give."""

from __future__ import annotations

from collections.abc import Collection, Iterator
from dataclasses import replace
from pathlib import Path

import pandas as pd

from layerbank.analyze import _sections as sections
from layerbank.analyze._per_layer import per_layer_sections
from layerbank.analyze.records import ANALYSES
from layerbank.figures import Section
from layerbank.results.checkpoints import Choice


def report_sections(
    out: Path, names: Collection[str] | None, choose: Choice
) -> Iterator[tuple[str, Section]]:
    """A section for each table of an analysis or of `per_layer` in OUT, or for those in `names`."""
    for analysis in ANALYSES:
        if names is not None and analysis.name not in names:
            continue
        sources = [analysis.name, *analysis.details]
        tables = [sections.load(out, name, analysis.options) for name in sources]
        chosen = [_lines(table, choose) for table in tables]
        if chosen[0] is not None:
            section = analysis.section(*chosen)
            terms = {**sections.TERMS, **section.terms}
            yield analysis.name, replace(section, sources=sources, terms=terms)
    yield from per_layer_sections(out, names, choose)


def _lines(table: pd.DataFrame | None, choose: Choice) -> pd.DataFrame | None:
    if table is None:
        return None
    lines = choose(table, ["run"])
    return lines if len(lines) else None
