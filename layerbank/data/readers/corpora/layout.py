"""Find a corpus's files and columns, or say which are missing."""

from __future__ import annotations

import re
from collections.abc import Mapping
from pathlib import Path

from layerbank.data._raw import Raw
from layerbank.data.readers.filetypes import csv, file_type
from layerbank.data.table import header_key
from layerbank.errors import LayerbankError
from layerbank.options import Reading


def files(path: Path, pattern: str, described: str) -> list[Path]:
    """`path` itself, or the files under it whose names match, with 2 before 10."""
    if not path.is_dir():
        return [path]
    found = [file for file in path.rglob("*") if re.fullmatch(pattern, file.name, re.I) and file.is_file()]
    found = [file for file in found if not any(part[0] == "." for part in file.relative_to(path).parts)]
    if not found:
        raise LayerbankError(f"{path} has no {described}. Check the path and --format.")
    return sorted(found, key=lambda file: re.sub(r"\d+", lambda number: number[0].zfill(9), file.as_posix()))


def read_table(path: Path, encoding: str | None, corpus: str, names: Mapping[str, str]) -> Raw:
    """A table that must have the headers in `names`, which are renamed to its values."""
    reading = Reading(columns={"sentence": next(iter(names))}, encoding=encoding)
    raw = (file_type(path) or csv.READER).read(path, reading)
    headers = {header_key(header): header for header in raw.table.columns}
    for header in names:
        if header_key(header) not in headers:
            raise LayerbankError(f"{path} has no column {header!r}, so it is not in --format {corpus}.")
    raw.table = raw.table.rename(columns={headers[header_key(old)]: new for old, new in names.items()})
    return raw
