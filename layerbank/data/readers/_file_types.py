"""The types of file, and which of them a file's name shows."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from layerbank.data.raw import Raw
from layerbank.data.readers._conll import read_conll
from layerbank.data.readers._conllu import read_conllu
from layerbank.data.readers._delimited import read_csv, read_txt
from layerbank.data.readers._excel import read_excel
from layerbank.data.readers._typed import read_jsonl, read_parquet
from layerbank.options import Reading


@dataclass(frozen=True)
class Format:
    """A file type or a public corpus."""

    read: Callable[[Path, Reading], Raw]
    description: str  # for `layerbank data list`
    endings: str = ""  # of the files that need no --format, with spaces between them
    takes_header: bool = False  # whether --header can name its columns


FILE_TYPES = {
    "csv": Format(read_csv, "Separated by commas, semicolons or |", ".csv", takes_header=True),
    "tsv": Format(
        partial(read_csv, usual="\t"), "Separated by tabs", ".tsv .tab", takes_header=True
    ),
    "jsonl": Format(read_jsonl, "One JSON object per line", ".jsonl .ndjson .json"),
    "parquet": Format(read_parquet, "Apache Parquet", ".parquet .pq"),
    "excel": Format(read_excel, "A workbook", ".xlsx .xlsm .xls .xlsb .ods", takes_header=True),
    "txt": Format(read_txt, "One sentence per line", ".txt .text", takes_header=True),
    "conllu": Format(read_conllu, "CoNLL-U and CoNLL-U Plus", ".conllu .conllup .cupt"),
    "conll": Format(
        read_conll, "One word per line, with tags", ".conll .bio .iob .iob2", takes_header=True
    ),
}


def plain_name(path: Path) -> Path:
    return Path(path.stem if path.suffix.lower() == ".gz" else path.name)


def file_type(path: Path) -> str:
    """The name in FILE_TYPES, or "" if the file's ending does not show it."""
    ending = plain_name(path).suffix.lower()
    return next((name for name, kind in FILE_TYPES.items() if ending in kind.endings.split()), "")
