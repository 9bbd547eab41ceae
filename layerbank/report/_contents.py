"""The report's sections, in order."""

from __future__ import annotations

import os
from collections.abc import Collection
from pathlib import Path

from layerbank import results
from layerbank.analyze import records
from layerbank.figures import Section


def sections(out: str | os.PathLike[str], names: Collection[str] | None = None) -> dict[str, Section]:
    """The sections for which OUT has a table: all, or those in `names`."""
    out = Path(out)
    with results.settled(out):
        found = dict(records.sections(out, names))
        if (names is None or "classify" in names) and (out / "classify.csv").exists():
            from layerbank.classify.section import section  # slow to import

            if part := section(out):
                found["classify"] = part
        return found
