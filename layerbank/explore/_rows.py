"""The answers about a store, a view and its list of rows."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import pandas as pd

from layerbank.data.table import Span, parse_spans
from layerbank.errors import LayerbankError, MissingFeatureError
from layerbank.explore._query import Query, folded, searched_columns
from layerbank.options import SITES
from layerbank.store import View, arrays
from layerbank.store.format import ATTENTION, FEATURES, digest

_PAGE = 50
_SUGGESTED = 500


def store(query: Query) -> dict[str, Any]:
    location = query.shelf.store.location
    name = location.partition("?")[0].replace("\\", "/").rstrip("/").rpartition("/")[2]
    return {"name": name, "id": digest(location), "datasets": query.shelf.datasets}


def describe(query: Query) -> dict[str, Any]:
    """The view that the request names. A name that does not apply gives way to the default."""

    def chosen(name: str, choices: Sequence[str], default: str = "") -> str:
        return query.text(name) if query.text(name) in choices else default or choices[0]

    shelf = query.shelf
    views = shelf.views(chosen("dataset", shelf.datasets))
    first = views[0]
    models = [view.model for view in views]
    texts = list(arrays.schema(first).text_names)
    model = chosen("model", models)
    column = chosen("column", texts, first.column)
    sites = [first.site]
    if shelf.only is None:
        sites = arrays.sites(shelf.view(model, first.dataset, column, "hidden")) or sites
    view = shelf.view(model, first.dataset, column, chosen("site", sites))
    derived = [site for site in sites if site not in SITES]
    return {
        "dataset": view.dataset,
        "model": view.model,
        "column": view.column,
        "site": view.site,
        "models": models,
        "texts": texts,
        "sites": sites,
        "derived": derived,
        # Where single dimensions are most likely to mean something.
        "site_of_features": next(site for site in (*derived, "neurons", *sites) if site in sites),
        "columns": list(view.table),
        "rows": len(view),
        "first": int(view.valid.argmax()),
        "layers": {
            "vectors": view.layers or list(range(view.info.depth + 1)),
            "attention": attending(view),
            "lens": arrays.stored_layers(view, "lens"),
        },
        "depth": view.info.depth,
        "heads": view.info.heads,
        "pooling": arrays.default_pooling(view),
        "causal": view.info.causal,
    }


def holders(query: Query) -> dict[str, list[str]]:
    """The models that have a `feature` of the request's text column, at the site `at`."""
    view = query.view
    feature = query.text("feature")
    if feature not in FEATURES:
        raise LayerbankError(f"There is no feature {feature!r}.")
    models = []
    for other in query.shelf.views(view.dataset):
        with suppress(MissingFeatureError):
            at_site = query.shelf.view(other.model, view.dataset, view.column, query.text("at"))
            if arrays.stored_layers(at_site, feature):
                models.append(other.model)
    return {"models": models}


def attending(view: View) -> tuple[int, ...]:
    """The layers with attention. Where none is stored, those for which the store then says why."""
    return (
        arrays.stored_layers(view, "attention")
        or ATTENTION.layers_among(view.layers, view.info)
        or (1,)
    )


def target_spans(view: View, table: pd.DataFrame) -> list[tuple[Span, ...]]:
    """The targets in some rows of the view's table."""
    column = arrays.schema(view).text(view.column).spans
    return [parse_spans(cell) for cell in table[column]] if column else [()] * len(table)


def summaries(view: View, rows: list[int], search: str = "") -> list[dict[str, Any]]:
    """What a list shows of each row, with the cell that has `search` if none shown does."""
    valid = view.valid
    table = view.table.iloc[rows]
    columns = searched_columns(view)

    records = table.to_dict("records")
    spans = target_spans(view, table)

    def found(cells: dict[str, str]) -> tuple[str, str] | None:
        names = [name for name in columns if search and search in folded(cells[name])]
        return (
            (names[0], cells[names[0]])
            if names and not {view.column, "id", "label"} & {*names}
            else None
        )

    return [
        {
            "row": row,
            "id": cells["id"],
            "text": cells[view.column],
            "label": cells.get("label", ""),
            "targets": targets,  # offsets count code points
            "valid": bool(valid[row]),
            "found": found(cells),
        }
        for row, cells, targets in zip(rows, records, spans, strict=True)
    ]


def page_of(items: list[int], item: int | None, size: int) -> tuple[list[int], dict[str, Any]]:
    """The page that holds `item`, or else the first, and its place among all items."""
    start = items.index(item) // size * size if item in items else 0
    stop = start + size
    place = {
        "count": len(items),
        "start": start,
        "before": items[start - 1] if start else None,
        "after": items[stop] if stop < len(items) else None,
    }
    return items[start:stop], place


def page(query: Query) -> dict[str, Any]:
    rows, place = page_of(np.flatnonzero(query.matching).tolist(), query.number("row", 0), _PAGE)
    return place | {"rows": summaries(query.view, rows, query.search)}


def match(query: Query) -> dict[str, int | None]:
    """The request's row if it matches, or else the first that does. Rows with features go first."""
    matching = query.matching
    if matching[query.row]:
        return {"row": query.row}
    for candidates in (matching & query.view.valid, matching):
        if candidates.any():
            return {"row": int(candidates.argmax())}
    return {"row": None}


def values(query: Query) -> dict[str, Any]:
    """A column's most frequent values among those that hold `typed`, to suggest in a filter."""
    typed = folded(query.text("typed"))
    found = [
        cell for cell in query.cells(query.text("of")).value_counts().index if typed in folded(cell)
    ]
    return {"values": sorted(found[:_SUGGESTED]), "total": len(found)}
