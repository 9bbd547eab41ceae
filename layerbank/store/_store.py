"""The store as its readers see it."""

from __future__ import annotations

import os
import secrets
from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import numpy as np

from layerbank.data.table import select
from layerbank.options import Where
from layerbank.store._catalog import Catalog
from layerbank.store._view import View
from layerbank.store.places._location import Location


class Store:
    """A store as it stood when it was opened. Open it again to see later extractions."""

    def __init__(self, store: str | os.PathLike[str]) -> None:
        location = Location.parse(store)
        self._location = location.path
        self._catalog = Catalog(location.files())
        self._token = secrets.token_hex(8)

    @property
    def location(self) -> str:
        return self._location

    @property
    def models(self) -> list[str]:
        """The models' labels."""
        return [info.label for info in self._catalog.models.values()]

    @property
    def datasets(self) -> list[str]:
        return sorted(self._catalog.datasets)

    def views(
        self,
        models: Sequence[str] | None = None,
        dataset: str | None = None,
        column: str = "sentence",
        *,
        where: Where | None = None,
    ) -> list[View]:
        """One view for each model named, or for each that was extracted for the dataset."""
        chosen = self._catalog.choose_dataset(dataset)
        table = self._catalog.table(chosen)
        rows = select(table, where) if where else np.arange(len(table))
        return [
            View(self, info, chosen, column, rows)
            for info in self._catalog.choose_models(models, chosen.name)
        ]

    def view(
        self,
        model: str | None = None,
        dataset: str | None = None,
        column: str = "sentence",
        *,
        where: Where | None = None,
    ) -> View:
        """The features of one text column of a dataset, for one model."""
        views = self.views([model] if model else None, dataset, column, where=where)
        if len(views) > 1:
            raise self._catalog.no_choice("model", "-m", None, [view.model for view in views])
        return views[0]

    def __fspath__(self) -> str:
        """So that an open store can be given wherever its location can."""
        return self._location

    def __repr__(self) -> str:
        return f"<layerbank store {self.location!r}: models {self.models}, datasets {self.datasets}>"

    def __reduce__(self) -> tuple[Any, ...]:
        return _reopen, (self.location, self._token)


@lru_cache(maxsize=2)
def _reopen(location: str, token: str) -> Store:
    """A worker opens a store once for all the tasks of one opening by the user."""
    return Store(location)


def open(store: str | os.PathLike[str]) -> Store:
    """Open a folder, a single `.h5` or `.zip` file, or an fsspec URL, for reading."""
    return Store(store)


def as_store(bank: Store | str | os.PathLike[str]) -> Store:
    return bank if isinstance(bank, Store) else Store(bank)
