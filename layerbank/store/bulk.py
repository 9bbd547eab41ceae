"""Words, surprisal and attention of a whole view, without a Python loop over its tokens."""

from __future__ import annotations

import logging
from collections.abc import Iterator

import numpy as np

from layerbank.data.table import parse_spans
from layerbank.store._blocks import runs, widen
from layerbank.store._spans import Groups, Spans, by_row, by_span
from layerbank.store._vectors import WordBlock, per_token, word_blocks
from layerbank.store._view import View
from layerbank.store.format._features import ATTENTION, FEATURES, SURPRISAL, TOKENS

log = logging.getLogger(__name__)


def words(view: View) -> Spans:
    """The words of the valid rows, in reading order."""
    return view._reader.words


def word_vectors(view: View, layer: int) -> Iterator[WordBlock]:
    """Each word's mean token state, in blocks of whole rows, in the order that is fastest to read."""
    return word_blocks(view._reader, layer)


def token_surprisal(view: View) -> np.ndarray:
    """[all tokens], in bits, with each row's at `view.offsets`."""
    return per_token(view._reader, SURPRISAL)[:, 0]


def tokens_of(view: View, spans: Spans) -> Groups:
    return by_span(per_token(view._reader, TOKENS), view.offsets, spans)


def word_surprisal(view: View) -> np.ndarray:
    """[word], as in `words(view)`. NaN for a word with no token, or with one that has no value."""
    values = token_surprisal(view)
    return tokens_of(view, words(view)).sums(values)


def target_surprisal(view: View) -> np.ndarray:
    """[row, target], shaped as `view.targets` is. NaN as for a word, and where a row has fewer."""
    reader = view._reader
    rows = reader.with_targets()
    spans = Spans.of(rows, map(parse_spans, reader.column.spans.iloc[reader.rows[rows]].tolist()))
    values, sums = token_surprisal(view), np.full((len(view), reader.column.target_counts.max()), np.nan)
    sums[spans.rows, spans.positions] = tokens_of(view, spans).sums(values)
    return sums


def sentence_surprisal(view: View) -> np.ndarray:
    """[row]: the sum over the tokens that have a value. NaN in an invalid row, or if none has."""
    values = token_surprisal(view)
    return by_row(view.offsets, ~np.isnan(values)).sums(values)


def compact_features(view: View) -> list[str]:
    """The features that readers get as compact, for any text of the view's dataset."""
    reader, found = view._reader, []
    manifests = reader.coverage.manifests
    if names := {name for one in manifests for name, array in one.arrays.items() if array.compact}:
        keys = reader.catalog.keys([reader.dataset])
        for name in sorted(names):
            located = reader.coverage.locate(keys[FEATURES[name].kind], name, view.layers)
            used = {segment for _, places in located for segment, _ in places.by_segment()}
            found += [name] * any(manifests[segment].arrays[name].compact for segment in used)
    return found


def attention_sums(view: View, layer: int, queries: np.ndarray, keys: np.ndarray) -> np.ndarray:
    """[row, head] Attention from `queries` to `keys`, which mask all tokens. NaN if a row lacks either."""
    offsets, sums = view.offsets, np.full((len(view), view.info.heads), np.nan, np.float32)
    for rows, block in view._reader.blocks(ATTENTION, layer):
        lengths = offsets[rows + 1] - offsets[rows]
        tokens, owners = runs(offsets[rows], lengths), np.repeat(np.arange(len(rows)), lengths)
        places, query, key = tokens - offsets[rows][owners], queries[tokens], keys[tokens]
        counts = np.bincount(owners[key], minlength=len(rows))
        # Each query's line in its map, once for each key of its row. Only these cells are converted.
        lines, each = (block.starts[owners] + places * lengths[owners])[query], counts[owners[query]]
        cells = np.repeat(lines, each) + places[key][runs((np.cumsum(counts) - counts)[owners[query]], each)]
        found, first = np.unique(np.repeat(owners[query], each), return_index=True)
        sums[rows[found]] = np.add.reduceat(widen(block.values[0][cells]), first)
    return sums


def warn_of_pooling(view: View, pooling: str, remedy: str = "--pooling content") -> None:
    """Call once for each model of a job that pools sentences."""
    if pooling == "mean" and view.info.causal:
        log.warning(
            "%s is causal, so the huge state of its first token swamps the mean, and all sentences look "
            "alike. Use %s, which leaves that token out.",
            view.model,
            remedy,
        )
