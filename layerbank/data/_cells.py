"""Set aside the differences between cells that nobody meant."""

from __future__ import annotations

import unicodedata

import pandas as pd

from layerbank.data.raw import Raw
from layerbank.data.schema import INDEX_COLUMNS, SPANS_COLUMNS
from layerbank.data.table import USAGES, whole_number
from layerbank.messages import counted, listing

_NAMES = ("idiom", "target", "lemmas", "label", "split", "language")
_CLASSES = ("idiom", "label", "split")


def tidy_cells(raw: Raw) -> None:
    table = raw.table
    texts = [*raw.texts, raw.context]
    offsets = [SPANS_COLUMNS[name] for name in raw.texts if name in SPANS_COLUMNS]
    offsets += INDEX_COLUMNS.values()
    for name in list(table.columns):
        cells = table[name]
        may_be_missing = name in (*texts, *offsets, "idiom", "lemmas", "split")
        if raw.has_bare_na and may_be_missing and name != "sentence":
            cells = _without_na(raw, name, cells)
        if name in texts:
            cells = cells.mask(cells.str.strip() == "", "")
        if name in _NAMES:
            cells = _one_spelling(raw, name, cells)
        elif name in ("id", *offsets):
            cells = cells.str.strip()
        is_users = name not in (*texts, *offsets, *_NAMES, "id")
        if is_users or name in ("label", "split"):
            cells = _one_number(raw, name, cells)
        table[name] = cells


def _without_na(raw: Raw, name: str, cells: pd.Series) -> pd.Series:
    """R writes NA for a missing cell. It must not reach the model as a paraphrase or a context."""
    is_na = cells == "NA"
    if not is_na.any():
        return cells
    raw.notes.append(f"In `{name}`, NA is read as an empty cell ({counted(is_na.sum(), 'row')}).")
    return cells.mask(is_na, "")


def _one_spelling(raw: Raw, name: str, cells: pd.Series) -> pd.Series:
    """Rows are grouped by these cells, so a difference that nobody sees must not split a group."""
    spelt = {}
    for cell in cells.unique().tolist():
        spelt[cell] = " ".join(unicodedata.normalize("NFC", cell).split())
    if name in _CLASSES:
        spelt = _one_case(raw, name, spelt)
    return cells.map(spelt).astype(str)


def _one_case(raw: Raw, name: str, spelt: dict[str, str]) -> dict[str, str]:
    """Values that differ only in letter case get the first one's spelling."""
    first: dict[str, str] = {}
    merged = {}
    for cell, value in spelt.items():
        # A single letter's case may be its meaning, and a list holds a value for each word.
        is_name = len(value) > 1 and not value.startswith("[")
        merged[cell] = first.setdefault(value.casefold(), value) if is_name else value
    for cell, value in spelt.items():
        if merged[cell] != value and value.casefold() not in USAGES:
            both = listing([merged[cell], value])
            raw.notes.append(f"`{name}` has {both}, which are read as the same value.")
            break
    return merged


def _one_number(raw: Raw, name: str, cells: pd.Series) -> pd.Series:
    """Files that were joined or edited have 1 beside 1.0, which must not be two classes."""
    if not cells.str.endswith((".0", ",0", ".00", ",00")).any():
        return cells
    distinct = cells.drop_duplicates()
    spelt = distinct.map(whole_number)
    if spelt.is_unique:
        return cells
    number = spelt[spelt.duplicated()].iloc[0]
    spellings = listing(distinct[spelt == number])
    raw.notes.append(f"`{name}` has {spellings}, which are read as the same number.")
    return cells.map(dict(zip(distinct, spelt, strict=True))).astype(str)
