"""What a request of the page names: a view, a row, numbers, and the rows that match a search."""

from __future__ import annotations

import operator
import secrets
import threading
import unicodedata
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import lru_cache, partial
from urllib.parse import parse_qs

import numpy as np
import pandas as pd

from layerbank.errors import DamagedStoreError, LayerbankError, MissingFeatureError
from layerbank.store import Store, StoreLike, View, arrays, as_store, open_view, open_views

_STRAIGHT = str.maketrans("’‘ʼ´“”", "''''\"\"")


def trouble(error: Exception) -> dict[str, str]:
    """An error as the page shows it."""
    kinds = {MissingFeatureError: "missing", DamagedStoreError: "damaged", OSError: "unreadable"}
    kind = next((word for cause, word in kinds.items() if isinstance(error, cause)), "refused")
    return {"kind": kind, "message": str(error)}


def folded(text: str) -> str:
    """One spelling for a text, whatever its letter case, width and quotation marks."""
    return unicodedata.normalize("NFKC", text.translate(_STRAIGHT)).casefold()


def searched_columns(view: View) -> list[str]:
    """All but those of character offsets, in which any number would be found."""
    offsets = {name for text in arrays.schema(view).texts for name in (text.spans, text.words)}
    return [name for name in view.table if name not in offsets]


def _searched_texts(view: View) -> pd.Series:
    rows = zip(*(view.table[name].tolist() for name in searched_columns(view)), strict=True)
    return pd.Series([folded("\n".join(cells)) for cells in rows])


class Shelf:
    """One opening of a store, with its latest views and what was computed from them.

    Given a view, it offers only that view's model, dataset, site and rows.
    """

    def __init__(self, store: StoreLike) -> None:
        self.store = as_store(store)
        self.only = store if isinstance(store, View) else None
        self.datasets = self.store.datasets if self.only is None else [self.only.dataset]
        if not self.datasets:
            raise LayerbankError(
                f"{self.store.location} has no dataset yet. Add one with `layerbank extract`."
            )
        self.opening = secrets.token_hex(8)
        self._source = self.store if self.only is None else self.only
        self._view = lru_cache(16)(partial(open_view, self._source))
        self._lock = threading.Lock()
        # Each calls a function and keeps the result. `large` is for those that grow with the rows.
        self.kept: Callable = lru_cache(256)(operator.call)
        self.large: Callable = lru_cache(4)(operator.call)

    def reopened(self) -> Shelf:
        """With later extractions. A view stays as it is, since its rows are those of one table."""
        return Shelf(Store(self.store)) if self.only is None else self

    def views(self, dataset: str) -> list[View]:
        return open_views(self._source, dataset=dataset)

    def view(self, model: str, dataset: str, column: str | None, site: str | None) -> View:
        with self._lock:  # results are kept by view, so two requests must not each make their own
            return self._view(model, dataset, column=column, site=site)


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
            raise LayerbankError(
                f"The {name} must be a whole number, not {self.text(name)!r}."
            ) from None

    def among(self, name: str, numbers: range) -> int:
        number = self.number(name)
        if number not in numbers:
            raise LayerbankError(
                f"There is no {name} {number}: they run from {numbers[0]} to {numbers[-1]}."
            )
        return number

    @property
    def view(self) -> View:
        dataset = self.text("dataset", self.shelf.datasets[0])
        model = self.text("model") or self.shelf.views(dataset)[0].model
        return self.shelf.view(
            model, dataset, self.text("column") or None, self.text("site") or None
        )

    @property
    def standardised(self) -> bool:
        return self.text("scale") != "raw"

    @property
    def search(self) -> str:
        return folded(self.text("search").strip())

    @property
    def row(self) -> int:
        return self.among("row", range(len(self.view)))

    def cells(self, column: str) -> pd.Series:
        if column not in self.view.table:
            raise LayerbankError(f"Dataset {self.view.dataset!r} has no column {column!r}.")
        return self.view.table[column]

    @property
    def where(self) -> dict[str, list[str]]:
        """The values that each filtered column may have."""
        return parse_qs(self.text("where"), keep_blank_values=True)

    @property
    def matching(self) -> np.ndarray:
        """[row]: whether it has the `search` text, and a value of `where` in each column."""
        return self.matching_but(None)

    def matching_but(self, ignored: str | None) -> np.ndarray:
        """`matching`, as if one column had no filter."""
        found = np.ones(len(self.view), bool)
        if self.search:
            texts = self.shelf.large(_searched_texts, self.view)
            found &= texts.str.contains(self.search, regex=False).to_numpy(bool)
        for column, values in self.where.items():
            if column != ignored:
                found &= self.cells(column).isin(values).to_numpy(bool)
        return found
