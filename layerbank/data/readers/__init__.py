"""Files and public corpora, as tables of text. Each has a module with a `READER`."""

from __future__ import annotations

from pathlib import Path

from layerbank.data._raw import Raw
from layerbank.data.readers._reader import Reader
from layerbank.data.readers.corpora import CORPORA
from layerbank.data.readers.filetypes import FILE_TYPES, file_type
from layerbank.errors import LayerbankError
from layerbank.options import Reading

READERS = {reader.name: reader for reader in (*FILE_TYPES, *CORPORA)}


def named_reader(name: str | None) -> Reader | None:
    if name is not None and name not in READERS:
        raise LayerbankError(f"--format {name}: choose from {', '.join(READERS)}.")
    return READERS.get(name or "")


def read_path(path: Path, reading: Reading) -> Raw:
    reader = named_reader(reading.format) or file_type(path)
    if path.is_dir() and reader not in CORPORA:
        raise LayerbankError(
            f"{path} is a folder. Name a file in it or, if it is a public corpus, give --format."
        )
    if reader is None:
        raise LayerbankError(
            f"The type of {path} is not clear from its name. Give --format with one of "
            f"{', '.join(own.name for own in FILE_TYPES)}, or a corpus from `layerbank data list`."
        )
    if reading.header and not reader.takes_header:
        raise LayerbankError(f"{path} names its own columns. Rename them with --column, not --header.")
    return reader.read(path, reading)
