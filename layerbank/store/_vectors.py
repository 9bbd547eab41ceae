"""One layer's vectors for all of a view's rows, gathered from the segments into one array."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from layerbank.errors import LayerbankError
from layerbank.store._blocks import Block, runs, widen
from layerbank.store._reader import Reader
from layerbank.store._spans import by_row, by_span, rows_of
from layerbank.store.format._features import HIDDEN, PAD_STATES, POOLINGS, TOKENS, Feature

_PART_BYTES = 16 * 2**20  # small enough that the allocator reuses it, and no part waits for new pages


@dataclass(frozen=True)
class WordBlock:
    index: np.ndarray  # [word]: its place in `reader.words`
    rows: np.ndarray  # [word]: its row in the view
    positions: np.ndarray  # [word]: its number in that row
    vectors: np.ndarray  # [word, width], NaN for a word that has no token


def _unfilled(width: int, missing: np.ndarray) -> np.ndarray:
    vectors = np.empty((*missing.shape, width), np.float32)
    vectors[missing] = np.nan
    return vectors


def _scatter(
    blocks: Iterator[tuple[np.ndarray, Block]],
    into: np.ndarray,
    starts: np.ndarray,
    most: np.ndarray | None = None,
) -> None:
    """Copy each row's vectors, or the first `most` of them, to `into[starts[row]:]`."""
    step = max(128, 2**16 // into.shape[-1])  # which stays in the CPU's cache
    for rows, block in blocks:
        sizes = block.sizes if most is None else np.minimum(block.sizes, most[rows])
        sources, targets = runs(block.starts, sizes), runs(starts[rows], sizes)
        for first in range(0, len(sources), step):
            into[targets[first : first + step]] = widen(block.values[0][sources[first : first + step]])


def per_token(reader: Reader, feature: Feature, layer: int = 0) -> np.ndarray:
    """[all tokens, width], with each row's at `reader.offsets`."""
    blocks, offsets = reader.blocks(feature, layer), reader.offsets
    values = np.empty((offsets[-1], feature.width(reader.info)), feature.dtype or np.float32)
    _scatter(blocks, values, offsets)
    return values


def parts(reader: Reader, rows: np.ndarray, layer: int) -> list[np.ndarray]:
    """`rows` in lots whose token states lie together in the store, and are few enough to hold at once."""
    ((_, places),) = reader.locate(HIDDEN, reader.checked_layers(HIDDEN, [layer]), rows)
    order = np.lexsort((places.entries, places.segments))
    lots = np.cumsum(places.counts[order], dtype=np.int64) * (4 * reader.info.width) // _PART_BYTES
    return np.split(rows[order], np.flatnonzero(np.diff(lots)) + 1) if len(rows) else []


def word_blocks(reader: Reader, layer: int) -> Iterator[WordBlock]:
    for rows in parts(reader, reader.having(HIDDEN), layer):
        part, (index, spans) = reader.take(rows), reader.words.take(rows)
        groups = by_span(per_token(part, TOKENS), part.offsets, spans)
        yield WordBlock(
            index, rows[spans.rows], spans.positions, groups.means(per_token(part, HIDDEN, layer))
        )


def pooled(reader: Reader, layer: int, pooling: str) -> np.ndarray:
    """[row, width]"""
    feature, stored, rows = POOLINGS[pooling], reader, np.arange(len(reader))
    vectors = _unfilled(reader.info.width, missing=~reader.valid)
    if feature.source:
        unstored = reader.unstored(feature, reader.checked_layers(feature, [layer]))
        for lot in parts(reader, rows[unstored], layer):
            vectors[lot] = _content(reader.take(lot), layer)
        stored, rows = reader.take(~unstored), rows[~unstored]
    _scatter(stored.blocks(feature, layer, pooling=pooling), vectors, rows)
    return vectors


def _content(reader: Reader, layer: int) -> np.ndarray:
    """The mean without special tokens, and without a causal model's first, as far as any token is left."""
    offsets = reader.offsets
    rank = 2 * (per_token(reader, TOKENS)[:, 3] != 0)  # each row keeps its tokens of the lowest rank
    rank[offsets[:-1]] += reader.info.causal
    chosen = rank == np.minimum.reduceat(rank, offsets[:-1])[rows_of(offsets)]
    return by_row(offsets, chosen).means(per_token(reader, HIDDEN, layer))


def targets(reader: Reader, feature: Feature, layer: int) -> np.ndarray:
    """[row, target, width]"""
    blocks = reader.blocks(feature, layer)
    # As many targets as any row of the dataset has, so that parts of a view agree in shape.
    most, width = int(reader.column.target_counts.max()), feature.width(reader.info)
    counts = reader.column.target_counts[reader.rows] * reader.valid
    vectors = _unfilled(width, missing=np.arange(most) >= counts[:, None])
    _scatter(blocks, vectors.reshape(-1, width), np.arange(len(reader)) * most)
    return vectors


def padded(reader: Reader, layer: int, length: int) -> np.ndarray:
    """[row, position, width]"""
    counts, width = np.diff(reader.offsets), reader.info.width
    if not counts.max(initial=0) <= length <= reader.pad_length:
        raise LayerbankError(
            f"The padded length must be from {counts.max(initial=0)} to {reader.pad_length}: the tokens "
            "of the longest text in this view, and of the longest sentence or paraphrase in its dataset."
        )
    real, pads = reader.blocks(HIDDEN, layer), reader.blocks(PAD_STATES, layer, length)
    states = _unfilled(length * width, missing=~reader.valid).reshape(-1, width)
    starts = np.arange(len(reader)) * length
    _scatter(real, states, starts)
    _scatter(pads, states, starts + counts, most=length - counts)
    return states.reshape(len(reader), length, width)
