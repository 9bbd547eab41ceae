"""The report's sections, in order."""

from __future__ import annotations

import os
from collections.abc import Collection
from importlib import import_module
from pathlib import Path

from layerbank import results
from layerbank.figures import Section

# Each has its table OUT/<name>.csv, and its module _<name>.py, which is imported only if the table is there.
SECTIONS = ("similarity", "ranking", "words", "attention", "shift", "layers", "classify")


def sections(out: str | os.PathLike[str], names: Collection[str] = SECTIONS) -> dict[str, Section]:
    """Those of the sections `names` for which OUT has a table."""
    with results.settled(out):
        return {
            name: import_module(f"layerbank.report._{name}").section(Path(out))
            for name in SECTIONS
            if name in names and Path(out, f"{name}.csv").exists()
        }
