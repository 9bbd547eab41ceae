"""The answers about a store, a view and its list of rows."""

from __future__ import annotations

from contextlib import suppress
from typing import Any

import numpy as np

from layerbank.data.table import parse_spans, spans_column
from layerbank.errors import LayerbankError
from layerbank.explore._query import Query
from layerbank.store import View

_PAGE = 50
_SUGGESTED = 500


def store(query: Query) -> dict[str, Any]:
    bank = query.shelf.bank
    name = bank.location.partition("?")[0].replace("\\", "/").rstrip("/").rpartition("/")[2]
    return {"name": name, "datasets": bank.datasets}


def _text_columns(view: View) -> list[str]:
    found = []
    for name in view.table:
        with suppress(LayerbankError):
            found.append(view.with_column(name).column)
    return found


def describe(query: Query) -> dict[str, Any]:
    view = query.view
    return {
        "dataset": view.dataset,
        "model": view.model,
        "column": view.column,
        "models": [other.model for other in view.store.views(dataset=view.dataset)],
        "texts": _text_columns(view),
        "columns": list(view.table),
        "rows": len(view),
        "first": int(view.valid.argmax()),
        "layers": view.layers or list(range(view.info.depth + 1)),
        "depth": view.info.depth,
        "heads": view.info.heads,
        # A causal model's huge first state swamps the mean.
        "pooling": "content" if view.info.causal else "mean",
    }


def summaries(view: View, rows: list[int]) -> list[dict[str, Any]]:
    """What a list shows of each row. Offsets count code points."""
    valid, spans = view.valid, spans_column(view.column)
    return [
        {
            "row": row,
            "id": cells["id"],
            "text": cells[view.column],
            "label": cells.get("label", ""),
            "targets": parse_spans(cells.get(spans, "")),
            "valid": bool(valid[row]),
        }
        for row, cells in zip(rows, view.table.iloc[rows].to_dict("records"), strict=True)
    ]


def page(query: Query) -> dict[str, Any]:
    """The page of matching rows that holds `row`, or else the first, with the rows to either side of it."""
    rows = np.flatnonzero(query.matching)
    at = np.flatnonzero(rows == query.number("row", 0))
    start = int(at[0]) // _PAGE * _PAGE if len(at) else 0
    return {
        "count": len(rows),
        "start": start,
        "rows": summaries(query.view, rows[start : start + _PAGE].tolist()),
        "before": int(rows[start - 1]) if start else None,
        "after": int(rows[start + _PAGE]) if start + _PAGE < len(rows) else None,
    }


def values(query: Query) -> list[str]:
    """A column's most frequent values, to suggest in a filter."""
    return sorted(query.cells(query.text("of")).value_counts().index[:_SUGGESTED])
