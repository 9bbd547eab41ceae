"""Vectors, surprisal and attention of a whole view, without a Python loop over its tokens.

An axis named "all tokens" has each row's tokens at `view.offsets`.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import pandas as pd

from layerbank.data.schema import Schema
from layerbank.data.table import as_list, find_column
from layerbank.store import _neighbours, _sparse_vectors, _top, _vectors
from layerbank.store._reader import choose, widen
from layerbank.store._spans import Groups, Spans, by_row, by_span, runs, with_blanks_joined
from layerbank.store._sparse_vectors import SparseVectors
from layerbank.store._vectors import UNITS, VectorBlock
from layerbank.store._view import View, reader_of
from layerbank.store.format import (
    ATTENTION,
    FEATURES,
    SPECIAL,
    DatasetInfo,
    Derivation,
    feature_named,
)


def vectors(view: View, layer: int, unit: str) -> np.ndarray:
    """A layer's vectors at the view's site. `UNITS[unit]` is the feature that they need.

    token: [all tokens, width]
    word: [word, width], as in `words(view)`. NaN for a word that has no token.
    mean, first, last, content: [row, width]. NaN in an invalid row.
    contextual, static, masked: [row, target, width]. NaN where a row has fewer.
    """
    choose(unit, UNITS, "unit")
    return _vectors.vectors(reader_of(view), layer, unit)


def vector_blocks(
    view: View, layer: int, unit: str, words: Spans | None = None
) -> Iterator[VectorBlock]:
    """`vectors` of the valid rows, about 16 MB at a time, in the order that is fastest to read.

    `words` replaces `words(view)`.
    """
    choose(unit, UNITS, "unit")
    return _vectors.vector_blocks(reader_of(view), layer, unit, words)


def derivation(view: View, layer: int) -> Derivation | None:
    """How a layer of the view's site was derived. None at a site of `extract`."""
    return reader_of(view).catalog.derived(view.info.id, view.site).get(layer)


def is_sparse(view: View) -> bool:
    """Whether the view's site is stored as sparse rows."""
    return reader_of(view).is_sparse


def sparse_vectors(view: View, layer: int, unit: str) -> SparseVectors:
    """`vectors(...).reshape(-1, width)` of a sparse site, which is never made dense."""
    choose(unit, UNITS, "unit")
    return _sparse_vectors.sparse_vectors(reader_of(view), layer, unit)


def sparse_blocks(view: View, layer: int, unit: str) -> Iterator[VectorBlock]:
    """`vector_blocks` of a sparse site, as CSR matrices. A word without tokens is left out."""
    choose(unit, UNITS, "unit")
    return _sparse_vectors.sparse_blocks(reader_of(view), layer, unit)


def strongest(view: View, layer: int, dimensions: np.ndarray, k: int) -> pd.DataFrame:
    """`view.top` of distinct dimensions in one pass, with `dimension`, `start` and `stop`."""
    return _top.strongest(reader_of(view), layer, dimensions, k)


def neighbours(
    view: View,
    i: int,
    word: int,
    layer: int,
    k: int,
    words: Spans,
    transform: Callable[[np.ndarray], np.ndarray],
) -> pd.DataFrame:
    """`view.neighbours` among other `words`, whose [word, width] go through `transform` first."""
    return _neighbours.neighbours(reader_of(view), i, word, layer, k, words, transform)


def words(view: View) -> Spans:
    """The words of the valid rows, in reading order."""
    return reader_of(view).words


def word_cells(view: View, name: str) -> pd.Series:
    """[word]: a word column's cells, as in `words(view)`.

    Any other column gives each word its row's cell.
    """
    column = find_column(view.table.columns, name, "Word column")
    is_list = column in schema(view).word_columns
    counts = np.bincount(words(view).rows, minlength=len(view)).tolist()
    cells: list[object] = []
    for cell, count in zip(view.table[column].tolist(), counts, strict=True):
        values = (as_list(cell) or []) if is_list else [cell] * count
        cells += values if len(values) == count else [""] * count
    return pd.Series(cells, name=column, dtype=str)


def per_token(view: View, feature: str, layer: int = 0) -> np.ndarray:
    """[all tokens, width] of any feature that has an entry for each token."""
    return _vectors.per_token(reader_of(view), FEATURES[feature], layer)


def token_table(view: View) -> np.ndarray:
    """[all tokens, column]. `store.format` names the columns: TOKEN_ID, START, STOP and SPECIAL."""
    return per_token(view, "tokens")


def special(view: View) -> np.ndarray:
    """[all tokens]: True for [CLS] and the like."""
    return token_table(view)[:, SPECIAL] != 0


def tokens_of(view: View, spans: Spans, *, scored: bool = False) -> Groups:
    """The tokens that share a character with each span.

    With `scored`, those that make up its surprisal: also the tokens of white space alone before it,
    and those after it if it ends the text.
    """
    reader = reader_of(view)
    tokens = token_table(view)
    if scored:
        tokens = with_blanks_joined(
            tokens, view.offsets, reader.column.texts.iloc[reader.rows].tolist()
        )
    return by_span(tokens, view.offsets, spans)


def in_targets(view: View, *, scored: bool = False) -> np.ndarray:
    """[all tokens]: True for the tokens of any target. `scored` is as in `tokens_of`."""
    members = tokens_of(view, reader_of(view).targets, scored=scored).members
    return np.bincount(members, minlength=view.offsets[-1]) > 0


def token_surprisal(view: View, feature: str = "surprisal", layer: int = 0) -> np.ndarray:
    """[all tokens], in bits. Here and below, `feature` may also be `corrected` or `lens`."""
    return per_token(view, feature, layer)[:, 0]


def target_surprisal(view: View, feature: str = "surprisal", layer: int = 0) -> np.ndarray:
    """[row]: the sum over the targets' tokens, each counted once. NaN if one has no value."""
    values = token_surprisal(view, feature, layer)
    return by_row(view.offsets, in_targets(view, scored=True)).sums(values)


def sentence_surprisal(view: View, feature: str = "surprisal", layer: int = 0) -> np.ndarray:
    """[row]: the sum over the tokens that have a value. NaN in an invalid row, or if none has."""
    values = token_surprisal(view, feature, layer)
    return by_row(view.offsets, ~np.isnan(values)).sums(values)


def stored_layers(view: View, feature: str) -> tuple[int, ...]:
    """The layers at which every valid row has a feature, such as `lens` or `attention`."""
    return reader_of(view).stored_layers(FEATURES[feature].at(view.site))


def sites(view: View) -> list[str]:
    """The sites that were extracted or derived for the view's model and dataset."""
    reader = reader_of(view)
    return [site for site in reader.catalog.sites([view.info]) if reader.layers_at(site)]


def dataset_info(view: View) -> DatasetInfo:
    return reader_of(view).table.info


def schema(view: View) -> Schema:
    """What the columns of the view's table mean."""
    return dataset_info(view).schema


def parts(view: View, rows: int) -> Iterator[View]:
    """The view, so many rows at a time."""
    for start in range(0, len(view), rows):
        yield view.take(np.arange(start, min(start + rows, len(view))))


def contexts(view: View) -> list[Any]:
    """[row]: the text that the model saw first, or "". In conversations, the earlier messages."""
    column = reader_of(view).column
    cells = column.contexts.iloc[view.rows].tolist()
    return [(as_list(cell) or [])[:-1] for cell in cells] if column.conversations else cells


def doubts(view: View) -> list[str]:
    """What opening and reading the view has warned of."""
    voiced = reader_of(view).catalog.doubts
    return voiced.get((view.info.id, ""), []) + voiced.get((view.info.id, view.dataset), [])


def compact_features(view: View) -> list[str]:
    """The features that readers get as compact, for any text of the view's dataset."""
    reader = reader_of(view)
    coverage = reader.catalog.coverage(view.info.id)
    names = set[str]()
    for manifest in coverage.manifests:
        names.update(name for name, array in manifest.arrays.items() if array.compact)
    if not names:
        return []
    keys = reader.catalog.keys([reader.dataset])

    def is_served_compact(name: str) -> bool:
        located = coverage.locate(keys[feature_named(name).kind], name, view.layers)
        manifests = (manifest for _, places in located for manifest, _ in places.by_segment())
        return any(manifest.arrays[name].compact for manifest in manifests)

    readable = sorted(name for name in names if feature_named(name).site in ("hidden", view.site))
    return list(filter(is_served_compact, readable))


def attention_sums(view: View, layer: int, queries: np.ndarray, keys: np.ndarray) -> np.ndarray:
    """[row, head]: the attention from `queries` to `keys`, which are masks of all tokens.

    NaN in a row that lacks either.
    """
    offsets = view.offsets
    sums = np.full((len(view), view.info.heads), np.nan, np.float32)
    for rows, values, starts, _ in reader_of(view).blocks(ATTENTION, layer):
        lengths = offsets[rows + 1] - offsets[rows]
        tokens = runs(offsets[rows], lengths)
        owners = np.repeat(np.arange(len(rows)), lengths)  # [token]: its row in the block
        positions = tokens - offsets[rows][owners]
        is_query = queries[tokens]
        is_key = keys[tokens]

        key_counts = np.bincount(owners[is_key], minlength=len(rows))  # [row]
        first_keys = np.cumsum(key_counts) - key_counts
        query_rows = owners[is_query]
        pairs = key_counts[query_rows]  # [query]: it is paired with each key of its row
        # A pair's cell is where the query's line of the map begins, plus the key's position.
        lines = starts[query_rows] + positions[is_query] * lengths[query_rows]
        cells = np.repeat(lines, pairs) + positions[is_key][runs(first_keys[query_rows], pairs)]

        found, first_cells = np.unique(np.repeat(query_rows, pairs), return_index=True)
        sums[rows[found]] = np.add.reduceat(widen(values[0][cells]), first_cells)
    return sums


def is_whole(view: View) -> bool:
    """Whether the view has every row of its dataset, in order."""
    return np.array_equal(view.rows, np.arange(dataset_info(view).rows))


def default_pooling(view: View) -> str:
    """`content` for a causal model, and `mean` for any other."""
    return choose_pooling(view, None)


def choose_pooling(view: View, pooling: str | None) -> str:
    """The pooling that was named, or else the default. Refuses `first` for a causal model."""
    return _vectors.choose_pooling(view.info, pooling)
