"""The report's sections, and their findings in plain sentences."""

from __future__ import annotations

import os
from collections.abc import Collection, Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path

from layerbank import results
from layerbank.analyze.report_sections import report_sections
from layerbank.figures import Section
from layerbank.report._steps import over_steps
from layerbank.results.checkpoints import Choice, trainings


def sections(
    out: str | os.PathLike[str], names: Collection[str] | None = None
) -> dict[str, Section]:
    """The sections for which OUT has a table: all, or those in `names`."""
    out = Path(out)
    with results.settled(out):
        found = trainings(run for _, run in results.recorded(out))
        return over_steps(partial(_sections, out, names), found)


def _sections(out: Path, names: Collection[str] | None, choose: Choice) -> dict[str, Section]:
    found = dict(report_sections(out, names, choose))
    if (names is None or "classify" in names) and any(out.glob("classify*.csv")):
        from layerbank.classify.section import section  # slow to import

        if part := section(out, choose):
            found["classify"] = replace(part, leads=True)
    return found


def headlines(parts: Mapping[str, Section]) -> dict[str, str]:
    """The first finding of each section that leads, or of every section if none does."""
    found = {key: part.findings[0] for key, part in parts.items() if part.findings}
    return {key: sentence for key, sentence in found.items() if parts[key].leads} or found


def findings(out: str | os.PathLike[str], names: Collection[str] | None = None) -> list[str]:
    """What the tables show, for every job or for those in `names`."""
    return [sentence for section in sections(out, names).values() for sentence in section.findings]


def main_findings(out: str | os.PathLike[str], names: Collection[str] | None = None) -> list[str]:
    """Those that the report opens with."""
    return list(headlines(sections(out, names)).values())
