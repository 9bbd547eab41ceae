"""The sections of the report that the analyses' tables give."""

from __future__ import annotations

from collections.abc import Collection, Iterator
from dataclasses import replace
from pathlib import Path

from layerbank.analyze import _sections as sections
from layerbank.analyze._per_layer import per_layer_sections
from layerbank.analyze.records import ANALYSES
from layerbank.figures import Section


def report_sections(out: Path, names: Collection[str] | None) -> Iterator[tuple[str, Section]]:
    """A section for each table of an analysis or of `per_layer` in OUT, or for those in `names`."""
    for analysis in ANALYSES:
        if names is not None and analysis.name not in names:
            continue
        sources = [analysis.name, *analysis.details]
        tables = [sections.load(out, name, analysis.options) for name in sources]
        if tables[0] is not None:
            section = analysis.section(*tables)
            terms = {**sections.TERMS, **section.terms}
            yield analysis.name, replace(section, sources=sources, terms=terms)
    yield from per_layer_sections(out, names)
