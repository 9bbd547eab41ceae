"""The main results in an OUT folder, in plain sentences."""

from __future__ import annotations

import os
from collections.abc import Collection

from layerbank.report._contents import headlines, sections


def findings(out: str | os.PathLike[str], names: Collection[str] | None = None) -> list[str]:
    """What the tables show, for every job or for those in `names`."""
    return [sentence for section in sections(out, names).values() for sentence in section.findings]


def main_findings(out: str | os.PathLike[str], names: Collection[str] | None = None) -> list[str]:
    """Those that the report opens with."""
    return list(headlines(sections(out, names)).values())
