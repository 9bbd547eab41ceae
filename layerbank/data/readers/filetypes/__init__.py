"""A module for each type of file."""

from __future__ import annotations

from pathlib import Path

from layerbank.data.readers._reader import Reader, plain_name
from layerbank.data.readers.filetypes import conll, conllu, csv, excel, jsonl, parquet, tsv, txt

FILE_TYPES = tuple(module.READER for module in (csv, tsv, jsonl, parquet, excel, txt, conllu, conll))


def file_type(path: Path) -> Reader | None:
    ending = plain_name(path).suffix.lower()
    return next((reader for reader in FILE_TYPES if ending in reader.endings), None)
