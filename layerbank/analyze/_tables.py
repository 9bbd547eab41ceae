"""From what an analysis yields, layer by layer, to its tables and its file of each row's values."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from layerbank import results
from layerbank.results import stats
from layerbank.store import View, arrays

_LINES_AT_ONCE = 2**15


@dataclass(frozen=True)
class Part:
    """One layer's share of a table."""

    table: str
    view: View
    # Model, settings and layer. Lines that differ only in `layer` are one family of tests.
    labels: Mapping[str, Any]
    summary: Mapping[str, Any]  # numbers, or arrays where the layer has several lines
    values: Mapping[str, np.ndarray] | None  # each [row] or [row, head]
    streamed: bool = False  # too many lines to hold, so they go straight to <table>.parquet


def collect(parts: Iterable[Part], draft: results.Draft | None) -> dict[str, pd.DataFrame]:
    """The tables by name. Rows' values go to <name>_rows.parquet as they come."""
    lines: dict[str, list[dict[str, np.ndarray]]] = {}
    labels: dict[str, list[str]] = {}
    identity = None
    for part in parts:
        if part.streamed:
            if draft is not None:
                draft.append(part.table, _piece(part))
            continue
        labels[part.table] = list(part.labels)
        line = {**part.labels, **part.summary}
        columns = np.broadcast_arrays(*map(np.atleast_1d, line.values()))
        lines.setdefault(part.table, []).append(dict(zip(line, columns, strict=True)))
        if draft is not None and part.values:
            identity = identity or _identify(part.view)
            for piece in _pieces(part.labels, identity, part.values):
                draft.append(f"{part.table}_rows", piece)
    return {name: _table(lines[name], labels[name]) for name in lines}


def _identify(view: View) -> pa.Table:
    """The columns that tie values to the user's rows."""
    table = view.table
    columns = {"row": pa.array(view.rows, pa.int64())}
    sources = {"id": "id", "expression": arrays.schema(view).group, "label": "label"}
    for name, source in sources.items():
        cells = table[source].tolist() if source in table else [None] * len(table)
        columns[name] = pa.array(cells, pa.string())
    return pa.table(columns)


def _table(lines: list[dict[str, np.ndarray]], labels: list[str]) -> pd.DataFrame:
    columns = {}
    for name in lines[0]:
        columns[name] = np.concatenate([line[name] for line in lines])
    table = pd.DataFrame(columns)
    families = table.groupby([label for label in labels if label != "layer"]).indices.values()
    for name in table.filter(regex="^p_clustered_holm"):
        corrected = np.full(len(table), np.nan)
        for family in families:
            corrected[family] = stats.holm(columns[name][family])
        table[name] = corrected
    return table


def _piece(part: Part) -> pa.Table:
    lines = len(pa.table(dict(part.summary)))
    labels = {name: pa.repeat(value, lines) for name, value in part.labels.items()}
    return pa.table({**labels, **part.summary})


def _pieces(
    labels: Mapping[str, Any], identity: pa.Table, values: Mapping[str, np.ndarray]
) -> Iterator[pa.Table]:
    shape = next(iter(values.values())).shape
    heads = shape[1] if len(shape) > 1 else 1
    lines = shape[0] * heads
    for start in range(0, lines, _LINES_AT_ONCE):
        row, head = np.divmod(np.arange(start, min(start + _LINES_AT_ONCE, lines)), heads)
        columns = {name: pa.repeat(value, len(row)) for name, value in labels.items()}
        if len(shape) > 1:
            columns["head"] = head + 1
        columns |= {name: identity[name].take(row) for name in identity.column_names}
        for name, measured in values.items():
            columns[name] = measured.reshape(-1, heads)[row, head].astype(np.float32)
        yield pa.table(columns)
