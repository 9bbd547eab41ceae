"""The tokens for which a dimension is largest, by exact search."""

from __future__ import annotations

import numpy as np
import pandas as pd

from layerbank.errors import LayerbankError
from layerbank.store import format as stored
from layerbank.store._reader import FeatureReader, whole_number
from layerbank.store._vectors import is_ordinary, per_token, token_blocks


def top(reader: FeatureReader, layer: int, dimension: int, k: int) -> pd.DataFrame:
    if whole_number(k, "k") < 1:
        raise LayerbankError(f"k must be at least 1, not {k}.")
    width = reader.info.width
    if not 0 <= whole_number(dimension, "A dimension") < width:
        raise LayerbankError(
            f"There is no dimension {dimension}: the site {reader.site} has {width:,}, counted "
            "from 0."
        )
    found = strongest(reader, layer, np.array([dimension], np.int64), k)
    return found[["row", "position", "token", "value"]]


def strongest(reader: FeatureReader, layer: int, dimensions: np.ndarray, k: int) -> pd.DataFrame:
    """Each dimension's `k` tokens, the largest first, and equal ones in reading order."""
    columns, tokens, values = _search(reader, layer, dimensions, k)
    offsets = reader.offsets
    rows = np.searchsorted(offsets, tokens, "right") - 1
    positions = tokens - offsets[rows]
    winners = reader.take(rows)
    table = per_token(winners, stored.TOKENS)[winners.offsets[:-1] + positions]
    return pd.DataFrame(
        {
            "dimension": dimensions[columns],
            "row": rows,
            "position": positions,
            "token": pd.Series(reader.spelt(table[:, stored.TOKEN_ID]), dtype=str),
            "value": values,
            "start": table[:, stored.START],
            "stop": table[:, stored.STOP],
        }
    )


def _search(
    reader: FeatureReader, layer: int, dimensions: np.ndarray, k: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """[winner]: its position in `dimensions`, its place among all tokens, and its value."""
    columns = tokens = np.empty(0, np.int64)
    values = np.empty(0, np.float32)
    ordinary = is_ordinary(reader)
    for block in token_blocks(reader, layer, dimensions):
        found = block.vectors.T.copy()  # [dimension, token]
        found[:, ~ordinary[block.index]] = -np.inf
        if reader.is_sparse:
            found[found == 0] = -np.inf
        least = np.sort(found, axis=1)[:, -min(k, found.shape[1])]
        column, token = np.nonzero((found >= least[:, None]) & (found > -np.inf))

        columns = np.r_[columns, column]
        tokens = np.r_[tokens, block.index[token]]
        values = np.r_[values, found[column, token]]
        order = np.lexsort((tokens, -values, columns))
        ranks = np.arange(len(order)) - np.searchsorted(columns[order], columns[order])
        kept = order[ranks < k]
        columns = columns[kept]
        tokens = tokens[kept]
        values = values[kept]
    return columns, tokens, values
