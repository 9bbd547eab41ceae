"""Vectors, surprisal and attention of a whole view, without a Python loop over its tokens.

An axis named "all tokens" has each row's tokens at `view.offsets`.
"""

from __future__ import annotations

import logging
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import pandas as pd

from layerbank.data.table import as_list, find_column, is_word_column
from layerbank.options import SITES
from layerbank.store import _vectors
from layerbank.store._reader import choose, widen
from layerbank.store._spans import Groups, Spans, by_row, by_span, runs, with_blanks_joined
from layerbank.store._vectors import UNITS, VectorBlock
from layerbank.store._view import View, reader_of
from layerbank.store.format import ATTENTION, FEATURES, SPECIAL, DatasetInfo

log = logging.getLogger(__name__)


def vectors(view: View, layer: int, unit: str) -> np.ndarray:
    """A layer's vectors at the view's site. `UNITS[unit]` is the feature that they need.

    token: [all tokens, width]
    word: [word, width], as in `words(view)`. NaN for a word that has no token.
    mean, first, last, content: [row, width]. NaN in an invalid row.
    contextual, static, masked: [row, target, width]. NaN where a row has fewer.
    """
    choose(unit, UNITS, "unit")
    return _vectors.vectors(reader_of(view), layer, unit)


def vector_blocks(view: View, layer: int, unit: str, words: Spans | None = None) -> Iterator[VectorBlock]:
    """`vectors` of the valid rows, about 16 MB at a time, in the order that is fastest to read.

    `words` replaces `words(view)`.
    """
    choose(unit, UNITS, "unit")
    return _vectors.vector_blocks(reader_of(view), layer, unit, words)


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
    return _vectors.neighbours(reader_of(view), i, word, layer, k, words, transform)


def words(view: View) -> Spans:
    """The words of the valid rows, in reading order."""
    return reader_of(view).words


def word_cells(view: View, name: str) -> pd.Series:
    """[word]: a word column's cells, as in `words(view)`. Any other column gives each word its row's cell."""
    column = find_column(view.table.columns, name, "Word column")
    lists, cells = is_word_column(view.table, column), list[object]()
    counts = np.bincount(words(view).rows, minlength=len(view)).tolist()
    for cell, count in zip(view.table[column].tolist(), counts, strict=True):
        values = (as_list(cell) or []) if lists else [cell] * count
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

    With `scored`, those that make up its surprisal: also the tokens of white space alone before it, and
    those after it if it ends the text.
    """
    reader, tokens = reader_of(view), token_table(view)
    if scored:
        tokens = with_blanks_joined(tokens, view.offsets, reader.column.texts.iloc[reader.rows].tolist())
    return by_span(tokens, view.offsets, spans)


def in_targets(view: View, *, scored: bool = False) -> np.ndarray:
    """[all tokens]: True for the tokens of any target. `scored` is as in `tokens_of`."""
    members = tokens_of(view, reader_of(view).targets, scored=scored).members
    return np.bincount(members, minlength=view.offsets[-1]) > 0


def token_surprisal(view: View, feature: str = "surprisal", layer: int = 0) -> np.ndarray:
    """[all tokens], in bits. Here and below, `feature` may also be `corrected`, or `lens` with a layer."""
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
    """The sites that were extracted for the view's model and dataset."""
    return [site for site in SITES if reader_of(view).layers_at(site)]


def dataset_info(view: View) -> DatasetInfo:
    return reader_of(view).dataset


def contexts(view: View) -> list[Any]:
    """[row]: the text that the model saw first, or "". In conversations, the earlier messages as dicts."""
    column = reader_of(view).column
    cells = column.contexts.iloc[view.rows].tolist()
    return [(as_list(cell) or [])[:-1] for cell in cells] if column.conversations else cells


def compact_features(view: View) -> list[str]:
    """The features that readers get as compact, for any text of the view's dataset."""
    reader, found = reader_of(view), []
    coverage = reader.catalog.coverage(view.info.id)
    names = {name for one in coverage.manifests for name, array in one.arrays.items() if array.compact}
    keys = reader.catalog.keys([reader.dataset]) if names else {}
    for name in sorted(name for name in names if FEATURES[name].site in ("hidden", view.site)):
        located = coverage.locate(keys[FEATURES[name].kind], name, view.layers)
        if any(one.arrays[name].compact for _, places in located for one, _ in places.by_segment()):
            found.append(name)
    return found


def attention_sums(view: View, layer: int, queries: np.ndarray, keys: np.ndarray) -> np.ndarray:
    """[row, head] Attention from `queries` to `keys`, which mask all tokens. NaN if a row lacks either."""
    offsets, sums = view.offsets, np.full((len(view), view.info.heads), np.nan, np.float32)
    for rows, values, starts, _ in reader_of(view).blocks(ATTENTION, layer):
        lengths = offsets[rows + 1] - offsets[rows]
        tokens, owners = runs(offsets[rows], lengths), np.repeat(np.arange(len(rows)), lengths)
        places, query, key = tokens - offsets[rows][owners], queries[tokens], keys[tokens]
        counts = np.bincount(owners[key], minlength=len(rows))
        # Each query's line in its map, once for each key of its row. Only these cells are converted.
        lines, each = (starts[owners] + places * lengths[owners])[query], counts[owners[query]]
        cells = np.repeat(lines, each) + places[key][runs((np.cumsum(counts) - counts)[owners[query]], each)]
        found, first = np.unique(np.repeat(owners[query], each), return_index=True)
        sums[rows[found]] = np.add.reduceat(widen(values[0][cells]), first)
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


def warn_of_pooling(view: View, pooling: str, remedy: str = "--pooling content") -> None:
    """Call once for each model of a job that pools sentences."""
    # With a context, the first token is the context's, and is not stored.
    if (
        pooling == "mean"
        and view.info.causal
        and (reader_of(view).column.contexts.iloc[view.rows] == "").any()
    ):
        log.warning(
            "%s is causal, so the huge state of its first token swamps the mean, and all sentences look "
            "alike. Use %s, which leaves that token out.",
            view.model,
            remedy,
        )
