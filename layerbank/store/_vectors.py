"""One layer's vectors for all of a view's rows: those of tokens, words, targets or whole texts."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from layerbank.errors import LayerbankError
from layerbank.store._reader import Block, FeatureReader, choose, widen
from layerbank.store._spans import Groups, Spans, by_row, by_span, rows_of, runs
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
from layerbank.store.segments import ALL_COLUMNS, Columns, stacked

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
    vectors: Any  # [vector, width]: an array, or from `sparse_blocks` a CSR matrix

    def take(self, chosen: np.ndarray) -> VectorBlock:
        """Those that a mask marks."""
        return self if chosen.all() else VectorBlock(*(field[chosen] for field in self))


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
        return token_blocks(reader, layer)
    if unit == "word":
        return word_blocks(reader, layer, reader.words if words is None else words)
    return _row_blocks(reader, layer, unit)


def token_blocks(
    reader: FeatureReader, layer: int, columns: Columns = ALL_COLUMNS, *, sparse: bool = False
) -> Iterator[VectorBlock]:
    """With `sparse`, of CSR matrices. With `columns`, of only those dimensions."""
    offsets = reader.offsets
    for lot in _lots(reader, reader.having(HIDDEN), layer, columns, sparse=sparse):
        part = reader.take(lot)
        index = runs(offsets[lot], np.diff(part.offsets))
        rows = lot[rows_of(part.offsets)]
        values = _sparse_tokens(part, layer) if sparse else per_token(part, HIDDEN, layer, columns)
        yield VectorBlock(index, rows, index - offsets[rows], values)


def _sparse_tokens(reader: FeatureReader, layer: int) -> Any:
    """[all tokens, width], as a CSR matrix."""
    matrices = []
    offsets = reader.offsets
    sources = np.empty(offsets[-1], np.int64)  # [all tokens]: its row among those of the matrices
    done = 0
    for block in reader.blocks(HIDDEN.at(reader.site), layer, sparse=True):
        sources[runs(offsets[block.rows], block.sizes)] = done + runs(block.starts, block.sizes)
        done += block.values.shape[0]
        matrices.append(block.values)
    return stacked(matrices)[sources]


def word_blocks(
    reader: FeatureReader, layer: int, words: Spans, *, sparse: bool = False
) -> Iterator[VectorBlock]:
    """A CSR matrix cannot hold NaN for a word without tokens, and leaves that word out."""
    for lot in _lots(reader, reader.having(HIDDEN), layer, sparse=sparse):
        part = reader.take(lot)
        index, spans = words.take(lot)
        tokens = by_span(per_token(part, TOKENS), part.offsets, spans)
        means = tokens.means(
            _sparse_tokens(part, layer) if sparse else per_token(part, HIDDEN, layer)
        )
        block = VectorBlock(index, lot[spans.rows], spans.positions, means)
        yield block.take(tokens.sizes > 0) if sparse else block


def mean_blocks(
    reader: FeatureReader, layer: int, unit: str, rows: np.ndarray
) -> Iterator[VectorBlock]:
    """Pooled or contextual vectors of some rows, from their tokens. CSR at a sparse site."""
    sparse = reader.is_sparse
    for lot in _lots(reader, rows, layer, sparse=sparse):
        part = reader.take(lot)
        tokens = _sparse_tokens(part, layer) if sparse else per_token(part, HIDDEN, layer)
        means = tokens_of_unit(part, unit).means(tokens)
        if unit in POOLINGS:
            yield VectorBlock(lot, lot, np.zeros_like(lot), means)
            continue
        targets = part.targets
        index = lot[targets.rows] * most_targets(reader) + targets.positions
        yield VectorBlock(index, lot[targets.rows], targets.positions, means)


def tokens_of_unit(reader: FeatureReader, unit: str) -> Groups:
    """The tokens whose mean is each row's pooled vector, or each target's. All rows are valid."""
    offsets = reader.offsets
    if unit == "contextual":
        return by_span(per_token(reader, TOKENS), offsets, reader.targets)
    if unit == "content":
        return by_row(offsets, _content(reader))
    if unit == "mean":
        return by_row(offsets, np.ones(offsets[-1], bool))
    members = offsets[:-1] if unit == "first" else offsets[1:] - 1
    return Groups(len(reader), np.arange(len(reader)), members)


def most_targets(reader: FeatureReader) -> int:
    """As many as any row of the dataset has, so that parts of a view agree in shape."""
    return int(reader.column.target_counts.max())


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


def per_token(
    reader: FeatureReader, feature: Feature, layer: int = 0, columns: Columns = ALL_COLUMNS
) -> np.ndarray:
    """[all tokens, width], with each row's at `reader.offsets`."""
    feature = feature.at(reader.site)
    parts = [(feature, reader, np.arange(len(reader)))]
    if feature.source:  # which is the same values, as an earlier release stored them
        is_old = reader.unstored(feature, reader.checked_layers(feature, [layer]))
        kinds = ((feature, np.flatnonzero(~is_old)), (feature.source, np.flatnonzero(is_old)))
        parts = [(kind, reader.take(rows), rows) for kind, rows in kinds]
    blocks = [(part.blocks(kind, layer, columns=columns), rows) for kind, part, rows in parts]
    offsets = reader.offsets
    width = feature.width(reader.info) if isinstance(columns, slice) else len(columns)
    values = np.empty((offsets[-1], width), feature.dtype or np.float32)
    for some, rows in blocks:
        _scatter(some, values, offsets[rows])
    return values


def _lots(
    reader: FeatureReader,
    rows: np.ndarray,
    layer: int,
    columns: Columns = ALL_COLUMNS,
    *,
    sparse: bool = False,
) -> list[np.ndarray]:
    """`rows` in lots whose token states lie together in the store, and fit in memory."""
    feature = HIDDEN.at(reader.site)
    places = reader.places(feature, layer, rows)
    width = reader.info.width if isinstance(columns, slice) else len(columns)
    token_bytes = 0 if sparse else 4 * width
    if reader.is_sparse:
        arrays = [manifest.arrays[feature.name] for manifest, _ in places.by_segment()]
        token_bytes += max((array.least_bytes // array.shape[-2] for array in arrays), default=0)
    order = places.order
    lots = np.cumsum(places.counts[order], dtype=np.int64) * token_bytes // _PART_BYTES
    return np.split(rows[order], np.flatnonzero(np.diff(lots)) + 1) if len(rows) else []


def _pooled(reader: FeatureReader, layer: int, pooling: str) -> np.ndarray:
    """[row, width]"""
    feature = POOLINGS[pooling].at(reader.site)
    vectors = _unfilled(reader.info.width, missing=~reader.valid)
    stored, rows = _fill_unstored(reader, layer, pooling, vectors)
    _scatter(stored.blocks(feature, layer, pooling=pooling), vectors, rows)
    return vectors


def _fill_unstored(
    reader: FeatureReader, layer: int, unit: str, into: np.ndarray
) -> tuple[FeatureReader, np.ndarray]:
    """Compute the vectors that only tokens can give. Returns the other rows' reader and numbers."""
    feature = UNITS[unit].at(reader.site)
    if not feature.source:
        return reader, np.arange(len(reader))
    unstored = reader.unstored(feature, reader.checked_layers(feature, [layer]))
    for block in mean_blocks(reader, layer, unit, np.flatnonzero(unstored)):
        if reader.is_sparse:
            entries = block.vectors.tocoo()
            into[block.index] = 0
            into[block.index[entries.row], entries.col] = entries.data
        else:
            into[block.index] = block.vectors
    return reader.take(~unstored), np.flatnonzero(~unstored)


def _content(reader: FeatureReader) -> np.ndarray:
    """[all tokens]: False for special tokens and the attention sink, if any other token is left."""
    offsets = reader.offsets
    is_special = per_token(reader, TOKENS)[:, SPECIAL] != 0
    # Each row keeps its tokens of the lowest rank: ordinary ones, else the sink, else special ones.
    rank = np.where(is_special, 2, 0)
    rank[offsets[:-1]] += reader.opens_with_sink
    return rank == np.minimum.reduceat(rank, offsets[:-1])[rows_of(offsets)]


def is_ordinary(reader: FeatureReader) -> np.ndarray:
    """[all tokens]: False for special tokens and the attention sink."""
    ordinary = per_token(reader, TOKENS)[:, SPECIAL] == 0
    ordinary[reader.offsets[:-1][reader.valid & reader.opens_with_sink]] = False
    return ordinary


def _targets(reader: FeatureReader, feature: Feature, layer: int) -> np.ndarray:
    """[row, target, width]"""
    reader.with_targets()  # which raises if the dataset has none
    most = most_targets(reader)
    width = feature.width(reader.info)
    counts = reader.column.target_counts[reader.rows] * reader.valid
    vectors = _unfilled(width, missing=np.arange(most) >= counts[:, None])
    stored, rows = _fill_unstored(reader, layer, feature.unit, vectors.reshape(-1, width))
    _scatter(stored.blocks(feature, layer), vectors.reshape(-1, width), rows * most)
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
