"""The record of a file type or a public corpus."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from layerbank.data._raw import Raw
from layerbank.options import Reading


@dataclass(frozen=True)
class Reader:
    name: str  # for --format
    endings: tuple[str, ...]  # of the files that need no --format; a corpus has none
    description: str  # for `layerbank data list`
    read: Callable[[Path, Reading], Raw]
    takes_header: bool = False  # whether --header can name its columns


def plain_name(path: Path) -> Path:
    return Path(path.stem if path.suffix.lower() == ".gz" else path.name)


def sentence_headers(reading: Reading) -> tuple[str, ...]:
    """The columns by which a table's header is known. A later one counts only where no earlier is found."""
    named = (reading.columns or {}).get("sentence")
    return ("sentence", "sentence1") if named is None else (named,)
