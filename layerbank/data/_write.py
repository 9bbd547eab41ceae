"""Write a dataset's table so that it reads back the same, and runs nothing in a spreadsheet."""

from __future__ import annotations

import json
import os
from pathlib import Path

import pandas as pd

from layerbank.data._columns import ESCAPED
from layerbank.errors import LayerbankError
from layerbank.files import escape, replacing, unescape

_SUFFIXES = (".csv", ".tsv", ".jsonl", ".parquet")


def check_destination(path: Path, *inputs: object) -> None:
    if path.suffix.lower() not in _SUFFIXES or path.is_dir():
        raise LayerbankError(f"-o {path}: name a file that ends in one of {', '.join(_SUFFIXES)}.")
    listed = (own for given in inputs if isinstance(given, list | tuple) for own in given)
    for given in (*inputs, *(own for own in listed if isinstance(own, os.PathLike))):
        if isinstance(given, str | os.PathLike) and Path(given).expanduser().resolve() == path.resolve():
            raise LayerbankError(f"-o {path} would overwrite the input. Name another file.")


def write(table: pd.DataFrame, path: Path) -> None:
    suffix = path.suffix.lower()
    path.parent.mkdir(parents=True, exist_ok=True)
    with replacing(path) as partial:
        if suffix == ".parquet":
            table.to_parquet(partial, index=False)
        elif suffix == ".jsonl":
            table.to_json(partial, orient="records", lines=True, force_ascii=False)
        else:
            # With CRLF as the line end, a cell that holds either character gets its quotes.
            separator = "," if suffix == ".csv" else "\t"
            _escaped(table).to_csv(partial, sep=separator, index=False, lineterminator="\r\n")


def _escaped(table: pd.DataFrame) -> pd.DataFrame:
    """An apostrophe before whatever could be a formula, and a column that says where one was put."""
    table = table.rename(columns=lambda name: escape(unescape(name)))
    escaped = table.map(escape)
    risky = escaped != table  # [row, column]
    if not risky.any(axis=None):
        return table
    names = [json.dumps(table.columns[row].tolist()) if row.any() else "" for row in risky.to_numpy()]
    return escaped.assign(**{ESCAPED: names})
