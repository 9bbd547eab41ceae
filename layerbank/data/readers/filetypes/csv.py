"""Comma-separated values."""

from __future__ import annotations

from pathlib import Path

from layerbank.data._raw import Raw
from layerbank.data.readers._delimited import read_delimited
from layerbank.data.readers._reader import Reader
from layerbank.data.readers._text import read_text
from layerbank.options import Reading


def read(path: Path, reading: Reading) -> Raw:
    return read_delimited(str(path), read_text(path, reading.encoding), reading, usual=",")


READER = Reader("csv", (".csv",), "Separated by commas, semicolons or |", read, takes_header=True)
