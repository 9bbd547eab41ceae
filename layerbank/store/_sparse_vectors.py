"""One layer's vectors at a sparse site, as CSR matrices that are never made dense."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from layerbank.errors import LayerbankError
from layerbank.store._reader import FeatureReader
from layerbank.store._spans import runs
from layerbank.store._vectors import (
    UNITS,
    VectorBlock,
    mean_blocks,
    most_targets,
    token_blocks,
    word_blocks,
)
from layerbank.store.format import POOLINGS
from layerbank.store.segments import csr

if TYPE_CHECKING:
    from scipy.sparse import csr_array


class SparseVectors(NamedTuple):
    matrix: csr_array  # [vector, width]
    present: np.ndarray  # [vector]: False where a dense read has NaN, and the matrix an empty row


def sparse_blocks(reader: FeatureReader, layer: int, unit: str) -> Iterator[VectorBlock]:
    if not reader.is_sparse or unit == "static":
        raise LayerbankError(f"The {unit} vectors of the site {reader.site} are not sparse.")
    if unit == "token":
        return token_blocks(reader, layer, sparse=True)
    if unit == "word":
        return word_blocks(reader, layer, reader.words, sparse=True)
    return _row_blocks(reader, layer, unit)


def _row_blocks(reader: FeatureReader, layer: int, unit: str) -> Iterator[VectorBlock]:
    """Of pooled or target vectors."""
    feature = UNITS[unit].at(reader.site)
    unstored = reader.unstored(feature, reader.checked_layers(feature, [layer]))
    if unstored.any():
        yield from mean_blocks(reader, layer, unit, np.flatnonzero(unstored))
    stored = np.flatnonzero(~unstored)
    pooling = unit if unit in POOLINGS else None
    each = 1 if pooling else most_targets(reader)
    for block in reader.take(stored).blocks(feature, layer, pooling=pooling, sparse=True):
        rows = np.repeat(stored[block.rows], block.sizes)
        positions = runs(np.zeros_like(block.sizes), block.sizes)
        vectors = block.values[runs(block.starts, block.sizes)]
        yield VectorBlock(rows * each + positions, rows, positions, vectors)


def sparse_vectors(reader: FeatureReader, layer: int, unit: str) -> SparseVectors:
    blocks = [(block.index, block.vectors) for block in sparse_blocks(reader, layer, unit)]
    present = np.zeros(_count(reader, unit), bool)
    sizes = np.zeros(len(present), np.int64)
    for index, matrix in blocks:
        present[index] = True
        sizes[index] = np.diff(matrix.indptr)
    indptr = np.r_[0, np.cumsum(sizes)]
    data = np.empty(indptr[-1], np.float32)
    indices = np.empty(indptr[-1], np.int32)
    while blocks:  # each is freed once it is copied
        index, matrix = blocks.pop()
        places = runs(indptr[index], sizes[index])
        data[places] = matrix.data
        indices[places] = matrix.indices
    return SparseVectors(csr(data, indices, indptr, reader.info.width), present)


def _count(reader: FeatureReader, unit: str) -> int:
    if unit == "token":
        return int(reader.offsets[-1])
    if unit == "word":
        return len(reader.words)
    return len(reader) * (1 if unit in POOLINGS else most_targets(reader))
