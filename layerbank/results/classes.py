"""Which cells of a column are classes. Probes and analyses read labels by the same rules."""

from __future__ import annotations

from collections.abc import Callable

import pandas as pd

from layerbank.data.numbers import is_missing
from layerbank.errors import LayerbankError
from layerbank.messages import counted, listing

__all__: list[str] = []

_IGNORED = "-100"  # how Hugging Face's corpora and trainers mark a word that has no tag
_UNLABELLED = "-1"  # how their test sets often do, though it may also be a class


def word_tags(cells: pd.Series, warn: Callable[[str], None]) -> pd.Series:
    """[word]: a word column of classes, with "" for each word that has no tag."""
    cells = cells.mask(cells == _IGNORED, "")
    is_unlabelled = cells == _UNLABELLED
    has_other_negatives = cells[~is_unlabelled].str.fullmatch(r"-\d+").any()
    if has_other_negatives or not is_unlabelled.any():
        return cells
    words = counted(int(is_unlabelled.sum()), "word")
    warn(f"-1 in {cells.name!r} is read as no tag, for {words}. If it is a class, rename it.")
    return cells.mask(is_unlabelled, "")


def refuse_missing_as_class(cells: pd.Series) -> None:
    """NA may be R's missing value, or North America. CoNLL's _ is a class like any other."""
    values = pd.Series(cells.unique(), dtype=str)
    unclear = values[is_missing(values) & ~values.isin(["", "_"])]
    if len(unclear):
        raise LayerbankError(
            f"Column {cells.name!r} has {listing(unclear)}, which may be a class or a missing "
            "value. If it is missing, empty those cells or choose the other rows with --where. "
            "If it is a class, rename it."
        )
