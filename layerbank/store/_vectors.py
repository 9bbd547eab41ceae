"""One layer's vectors for all of a view's rows: those of tokens, words, targets or whole texts."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from layerbank.errors import LayerbankError
from layerbank.store._reader import Block, FeatureReader, choose, widen
from layerbank.store._spans import Spans, by_row, by_span, rows_of, runs
from layerbank.store.format import (
    FEATURES,
    HIDDEN,
    PAD_STATES,
    POOLINGS,
    SPECIAL,
    TARGET_KINDS,
    TOKENS,
    Feature,
    ModelInfo,
)

# What a vector can stand for, with the feature that it is read from.
UNITS = {
    "token": HIDDEN,
    "word": HIDDEN,
    **POOLINGS,
    **{kind: FEATURES[kind] for kind in TARGET_KINDS},
}
# Small enough that the allocator reuses it, and no part waits for new pages.
_PART_BYTES = 16 * 2**20


class VectorBlock(NamedTuple):
    """The vectors of some whole rows."""

    # [vector]: its place in `vectors(...).reshape(-1, width)`
    index: np.ndarray  # type: ignore[assignment]
    rows: np.ndarray  # [vector]: its row in the view
    positions: np.ndarray  # [vector]: its number among the row's tokens, words or targets
    vectors: np.ndarray  # [vector, width]


def choose_pooling(model: ModelInfo, pooling: str | None) -> str:
    """The pooling that was named, if it suits the model, or else the model's default."""
    if pooling is None:
        # A causal model's first token has a huge state, which would swamp the mean.
        return "content" if model.causal else "mean"
    choose(pooling, POOLINGS, "pooling")
    if pooling == "first" and model.causal:
        raise LayerbankError(
            f"{model.label} is a causal model: its first token cannot see the rest of the "
            "sentence, so the pooling first says nothing about it. Use content or last."
        )
    return pooling


def vectors(reader: FeatureReader, layer: int, unit: str) -> np.ndarray:
    if unit == "token":
        return per_token(reader, HIDDEN, layer)
    if unit in POOLINGS:
        return _pooled(reader, layer, unit)
    if unit in TARGET_KINDS:
        return _targets(reader, UNITS[unit].at(reader.site), layer)
    words = np.empty((len(reader.words), reader.info.width), np.float32)
    for block in vector_blocks(reader, layer, unit):
        words[block.index] = block.vectors
    return words


def vector_blocks(
    reader: FeatureReader, layer: int, unit: str, words: Spans | None = None
) -> Iterator[VectorBlock]:
    if unit == "token":
        return _token_blocks(reader, layer)
    if unit == "word":
        return _word_blocks(reader, layer, reader.words if words is None else words)
    return _row_blocks(reader, layer, unit)


def _token_blocks(reader: FeatureReader, layer: int) -> Iterator[VectorBlock]:
    offsets = reader.offsets
    for lot in _lots(reader, reader.having(HIDDEN), layer):
        part = reader.take(lot)
        index = runs(offsets[lot], np.diff(part.offsets))
        rows = lot[rows_of(part.offsets)]
        yield VectorBlock(index, rows, index - offsets[rows], per_token(part, HIDDEN, layer))


def _word_blocks(reader: FeatureReader, layer: int, words: Spans) -> Iterator[VectorBlock]:
    for lot in _lots(reader, reader.having(HIDDEN), layer):
        part = reader.take(lot)
        index, spans = words.take(lot)
        tokens = by_span(per_token(part, TOKENS), part.offsets, spans)
        means = tokens.means(per_token(part, HIDDEN, layer))
        yield VectorBlock(index, lot[spans.rows], spans.positions, means)


def _row_blocks(reader: FeatureReader, layer: int, unit: str) -> Iterator[VectorBlock]:
    """Of pooled or target vectors."""
    rows = reader.having(UNITS[unit])
    width = UNITS[unit].width(reader.info)
    step = max(_PART_BYTES // (4 * width), 1)
    for start in range(0, len(rows), step):
        lot = rows[start : start + step]
        found = vectors(reader.take(lot), layer, unit).reshape(len(lot), -1, width)
        kept, positions = np.nonzero(~np.isnan(found[:, :, 0]))
        index = lot[kept] * found.shape[1] + positions
        yield VectorBlock(index, lot[kept], positions, found[kept, positions])


def _unfilled(width: int, missing: np.ndarray) -> np.ndarray:
    vectors = np.empty((*missing.shape, width), np.float32)
    vectors[missing] = np.nan
    return vectors


def _scatter(
    blocks: Iterator[Block],
    into: np.ndarray,
    starts: np.ndarray,
    most: np.ndarray | None = None,
) -> None:
    """Copy each row's vectors, or the first `most` of them, to `into[starts[row]:]`."""
    step = max(128, 2**16 // into.shape[-1])  # which stays in the CPU's cache
    for block in blocks:
        sizes = block.sizes if most is None else np.minimum(block.sizes, most[block.rows])
        sources = runs(block.starts, sizes)
        targets = runs(starts[block.rows], sizes)
        for first in range(0, len(sources), step):
            into[targets[first : first + step]] = widen(
                block.values[0][sources[first : first + step]]
            )


def per_token(reader: FeatureReader, feature: Feature, layer: int = 0) -> np.ndarray:
    """[all tokens, width], with each row's at `reader.offsets`."""
    feature = feature.at(reader.site)
    parts = [(feature, reader, np.arange(len(reader)))]
    if feature.source:  # which is the same values, as an earlier release stored them
        is_old = reader.unstored(feature, reader.checked_layers(feature, [layer]))
        kinds = ((feature, np.flatnonzero(~is_old)), (feature.source, np.flatnonzero(is_old)))
        parts = [(kind, reader.take(rows), rows) for kind, rows in kinds]
    blocks = [(part.blocks(kind, layer), rows) for kind, part, rows in parts]
    offsets = reader.offsets
    values = np.empty((offsets[-1], feature.width(reader.info)), feature.dtype or np.float32)
    for some, rows in blocks:
        _scatter(some, values, offsets[rows])
    return values


def _lots(reader: FeatureReader, rows: np.ndarray, layer: int) -> list[np.ndarray]:
    """`rows` in lots whose token states lie together in the store, and fit in memory."""
    places = reader.places(HIDDEN.at(reader.site), layer, rows)
    order = places.order
    lots = np.cumsum(places.counts[order], dtype=np.int64) * (4 * reader.info.width) // _PART_BYTES
    return np.split(rows[order], np.flatnonzero(np.diff(lots)) + 1) if len(rows) else []


def _pooled(reader: FeatureReader, layer: int, pooling: str) -> np.ndarray:
    """[row, width]"""
    feature = POOLINGS[pooling].at(reader.site)
    stored = reader
    rows = np.arange(len(reader))
    vectors = _unfilled(reader.info.width, missing=~reader.valid)
    if feature.source:
        unstored = reader.unstored(feature, reader.checked_layers(feature, [layer]))
        for lot in _lots(reader, rows[unstored], layer):
            vectors[lot] = _content(reader.take(lot), layer)
        stored = reader.take(~unstored)
        rows = rows[~unstored]
    _scatter(stored.blocks(feature, layer, pooling=pooling), vectors, rows)
    return vectors


def _content(reader: FeatureReader, layer: int) -> np.ndarray:
    """The mean without special tokens and the attention sink, as far as any token is left."""
    offsets = reader.offsets
    is_special = per_token(reader, TOKENS)[:, SPECIAL] != 0
    # Each row keeps its tokens of the lowest rank: ordinary ones, else the sink, else special ones.
    rank = np.where(is_special, 2, 0)
    rank[offsets[:-1]] += reader.opens_with_sink
    chosen = rank == np.minimum.reduceat(rank, offsets[:-1])[rows_of(offsets)]
    return by_row(offsets, chosen).means(per_token(reader, HIDDEN, layer))


def _targets(reader: FeatureReader, feature: Feature, layer: int) -> np.ndarray:
    """[row, target, width]"""
    blocks = reader.blocks(feature, layer)
    # As many targets as any row of the dataset has, so that parts of a view agree in shape.
    most = int(reader.column.target_counts.max())
    width = feature.width(reader.info)
    counts = reader.column.target_counts[reader.rows] * reader.valid
    vectors = _unfilled(width, missing=np.arange(most) >= counts[:, None])
    _scatter(blocks, vectors.reshape(-1, width), np.arange(len(reader)) * most)
    return vectors


def padded(reader: FeatureReader, layer: int, length: int) -> np.ndarray:
    """[row, position, width]"""
    counts = np.diff(reader.offsets)
    width = reader.info.width
    if not counts.max(initial=0) <= length <= reader.pad_length:
        raise LayerbankError(
            f"The padded length must be from {counts.max(initial=0)} to {reader.pad_length}: the "
            "tokens of the longest text in this view, and of the longest sentence or paraphrase "
            "in its dataset."
        )
    real = reader.blocks(HIDDEN, layer)
    pads = reader.blocks(PAD_STATES, layer, length)
    states = _unfilled(length * width, missing=~reader.valid).reshape(-1, width)
    starts = np.arange(len(reader)) * length
    _scatter(real, states, starts)
    _scatter(pads, states, starts + counts, most=length - counts)
    return states.reshape(len(reader), length, width)
