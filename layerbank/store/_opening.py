"""From a function's `store` argument to what it works on. A view serves wherever a store does."""

from __future__ import annotations

import os
from collections.abc import Sequence

from layerbank.errors import LayerbankError
from layerbank.options import common
from layerbank.store._view import Name, Store, View, as_names, reader_of, rows_where

StoreLike = Store | View | str | os.PathLike[str]


def open(store: StoreLike) -> Store:
    """Open a folder, a single `.h5` or `.zip` file, or a URL, for reading."""
    return Store(path_of(store))


def as_store(store: StoreLike) -> Store:
    """The open store. For a view that is all of its store, not just its rows."""
    if isinstance(store, View):
        return store.store
    return store if isinstance(store, Store) else Store(store)


def path_of(store: StoreLike) -> str | os.PathLike[str]:
    return store.store if isinstance(store, View) else store


def open_views(
    store: StoreLike,
    models: Name | Sequence[Name] | None = None,
    dataset: str | None = None,
    *,
    where: common.Where = None,
    column: str | None = None,
    site: str | None = None,
) -> list[View]:
    """A view for each chosen model of a store, or the view that was given.

    A view keeps its column and site unless others are named, and `where` narrows its rows.
    """
    if not isinstance(store, View):
        return as_store(store).views(
            models, dataset, column or "sentence", where=where, site=site or "hidden"
        )
    view = store
    check_choice(view, as_names(models), dataset)
    if where:
        view = view.take(rows_where(view.table, where))
    if site and site != view.site:
        whole = view.store.view(view.info.id, view.dataset, view.column, site=site)
        view = whole.take(view.rows)
    if column and column != view.column:
        view = view.with_column(column)
    return [view]


def open_view(
    store: StoreLike,
    model: Name | None = None,
    dataset: str | None = None,
    *,
    where: common.Where = None,
    column: str | None = None,
    site: str | None = None,
) -> View:
    """As `open_views`, for a job that takes one model."""
    models = [model] if model else None
    views = open_views(store, models, dataset, where=where, column=column, site=site)
    if len(views) > 1:
        labels = [view.model for view in views]
        raise reader_of(views[0]).catalog.no_choice("model", "-m", None, labels)
    return views[0]


def check_choice(view: View, models: Sequence[str] | None, dataset: str | None) -> None:
    """Refuse a model or a dataset that is not the view's."""
    if dataset not in (None, view.dataset):
        raise LayerbankError(
            f"The view is of dataset {view.dataset!r}, not {dataset!r}. Name no dataset, or pass "
            "view.store."
        )
    for other in view.store.views(models, view.dataset) if models else ():
        if other.info.id != view.info.id:
            raise LayerbankError(
                f"The view is of model {view.model!r}, not {other.model!r}. "
                "Name no model, or pass view.store."
            )
