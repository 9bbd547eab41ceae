"""Write a table so that a spreadsheet runs none of its text, and reading gives it back exactly."""

from __future__ import annotations

import json
import os
from pathlib import Path

import pandas as pd

from layerbank.data.raw import Raw
from layerbank.errors import LayerbankError
from layerbank.files import escape, replacing, unescape

# Lists the row's columns whose text got an apostrophe in front, lest it be run as a formula.
# Without that list, an apostrophe of the user's own could not be told apart.
_ESCAPED = "layerbank_escaped"
_SUFFIXES = (".csv", ".tsv", ".jsonl", ".parquet")


def check_destination(path: Path, *inputs: object) -> None:
    if path.suffix.lower() not in _SUFFIXES or path.is_dir():
        raise LayerbankError(f"-o {path}: name a file that ends in one of {', '.join(_SUFFIXES)}.")
    files: list[str | os.PathLike[str]] = []
    for given in inputs:
        if isinstance(given, str | os.PathLike):
            files.append(given)
        elif isinstance(given, list | tuple):
            files += [item for item in given if isinstance(item, os.PathLike)]
    if any(Path(file).expanduser().resolve() == path.resolve() for file in files):
        raise LayerbankError(f"-o {path} would overwrite the input. Name another file.")


def write_table(table: pd.DataFrame, path: Path) -> None:
    suffix = path.suffix.lower()
    path.parent.mkdir(parents=True, exist_ok=True)
    with replacing(path) as partial:
        if suffix == ".parquet":
            table.to_parquet(partial, index=False)
        elif suffix == ".jsonl":
            table.to_json(partial, orient="records", lines=True, force_ascii=False)
        else:
            separator = "," if suffix == ".csv" else "\t"
            # With CRLF as the line end, a cell that holds either character gets its quotes.
            _escape_cells(table).to_csv(partial, sep=separator, index=False, lineterminator="\r\n")


def _escape_cells(table: pd.DataFrame) -> pd.DataFrame:
    table = table.rename(columns=lambda name: escape(unescape(name)))
    escaped = table.map(escape)
    is_changed = (escaped != table).to_numpy()  # [row, column]
    if not is_changed.any():
        return table
    names = [json.dumps(table.columns[row].tolist()) if row.any() else "" for row in is_changed]
    return escaped.assign(**{_ESCAPED: names})


def unescape_cells(raw: Raw) -> None:
    """Take out the apostrophes that `write_table` put in."""
    table = raw.table
    if _ESCAPED not in table:
        return
    escaped = table.pop(_ESCAPED)
    for row, names in escaped[escaped != ""].items():
        for name in table.columns:
            if json.dumps(name) in names:
                table.loc[row, name] = table.loc[row, name].removeprefix("'")
