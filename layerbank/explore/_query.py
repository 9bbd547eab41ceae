"""What a request of the page names: a view, a row, numbers, and the rows that match a search."""

from __future__ import annotations

import threading
import unicodedata
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import lru_cache
from urllib.parse import parse_qsl

import numpy as np
import pandas as pd

from layerbank.errors import DamagedStoreError, LayerbankError, MissingFeatureError
from layerbank.store import Store, View


def trouble(error: Exception) -> dict[str, str]:
    """An error as the page shows it."""
    kinds = {MissingFeatureError: "missing", DamagedStoreError: "damaged", OSError: "unreadable"}
    kind = next((word for cause, word in kinds.items() if isinstance(error, cause)), "refused")
    return {"kind": kind, "message": str(error)}


def _folded(text: str) -> str:
    return unicodedata.normalize("NFKC", text).casefold()


class Shelf:
    """A store, with its latest views and what was computed from them. All of it ends with the server."""

    def __init__(self, bank: Store) -> None:
        if not bank.datasets:
            raise LayerbankError(f"{bank.location} has no dataset yet. Add one with `layerbank extract`.")
        self.bank = bank
        self._view, self._lock = lru_cache(16)(bank.view), threading.Lock()
        self.searchable = lru_cache(4)(lambda view: view.table[view.column].map(_folded))
        self.kept: Callable = lru_cache(256)(lambda function, *arguments: function(*arguments))

    def view(self, model: str, dataset: str, column: str) -> View:
        with self._lock:  # results are kept by view, so two requests must not each make their own
            return self._view(model, dataset, column)


@dataclass(frozen=True)
class Query:
    shelf: Shelf
    fields: Mapping[str, str]

    def text(self, name: str, default: str = "") -> str:
        return self.fields.get(name) or default

    def number(self, name: str, default: int | None = None) -> int:
        try:
            return int(self.fields.get(name) or str(default))
        except ValueError:
            raise LayerbankError(f"The {name} must be a whole number, not {self.text(name)!r}.") from None

    def among(self, name: str, numbers: range) -> int:
        number = self.number(name)
        if number not in numbers:
            raise LayerbankError(f"There is no {name} {number}: they run from {numbers[0]} to {numbers[-1]}.")
        return number

    @property
    def view(self) -> View:
        bank = self.shelf.bank
        dataset = self.text("dataset", bank.datasets[0])
        model = self.text("model") or bank.views(dataset=dataset)[0].model
        return self.shelf.view(model, dataset, self.text("column", "sentence"))

    @property
    def row(self) -> int:
        return self.among("row", range(len(self.view)))

    def cells(self, column: str) -> pd.Series:
        if column not in self.view.table:
            raise LayerbankError(f"Dataset {self.view.dataset!r} has no column {column!r}.")
        return self.view.table[column]

    @property
    def matching(self) -> np.ndarray:
        """[row]: whether it has the `search` text, and one of the values that `where` gives each column."""
        found = np.ones(len(self.view), bool)
        if search := _folded(self.text("search").strip()):
            found &= self.shelf.searchable(self.view).str.contains(search, regex=False).to_numpy(bool)
        where = parse_qsl(self.text("where"), keep_blank_values=True)
        for column in dict(where):
            found &= (
                self.cells(column).isin([value for name, value in where if name == column]).to_numpy(bool)
            )
        return found
