"""Sparse arrays. Each is a CSR matrix [plane * row, width], stored as its three plain arrays."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from layerbank.store.format import ArrayInfo, damaged
from layerbank.store.segments._chunks import ALL_COLUMNS, ChunkedArray, Columns

if TYPE_CHECKING:
    from scipy.sparse import csr_array


def csr(data: np.ndarray, indices: np.ndarray, indptr: np.ndarray, width: int) -> csr_array:
    from scipy.sparse import csr_array

    # scipy gives both index arrays the wider of their types.
    narrowest = np.int32 if indptr[-1] < 2**31 else np.int64
    return csr_array((data, indices, indptr.astype(narrowest)), shape=(len(indptr) - 1, width))


def stacked(matrices: Sequence[csr_array]) -> csr_array:
    from scipy.sparse import vstack

    return matrices[0] if len(matrices) == 1 else vstack(matrices, format="csr")


def joined(matrices: Sequence[csr_array], planes: int) -> csr_array:
    """One matrix, in which each plane has that plane's rows of every matrix."""
    if planes == 1:
        return stacked(matrices)
    blocks = []
    for plane in range(planes):
        for matrix in matrices:
            rows = matrix.shape[0] // planes
            blocks.append(matrix[plane * rows : (plane + 1) * rows])
    return stacked(blocks)


def parts_of(matrix: csr_array) -> dict[str, np.ndarray]:
    """Each [entry, 1], for a back end. An empty matrix gets one entry, which no row points to."""
    data = matrix.data if matrix.nnz else np.zeros(1, np.float32)
    indices = matrix.indices if matrix.nnz else np.zeros(1, np.int32)
    return {"data": data[:, None], "indices": indices[:, None], "indptr": matrix.indptr[:, None]}


@dataclass(frozen=True)
class SparseArray:
    info: ArrayInfo
    data: ChunkedArray
    indices: ChunkedArray
    indptr: ChunkedArray

    def read_sparse(
        self, planes: Sequence[int], starts: np.ndarray, stops: np.ndarray
    ) -> csr_array:
        """[plane * row, width]: the given ranges of rows, as in `ChunkedArray.read`."""
        firsts = [plane * self.info.shape[-2] for plane in planes]
        return stacked([self._rows(first + starts, first + stops) for first in firsts])

    def read(
        self,
        planes: Sequence[int],
        starts: np.ndarray,
        stops: np.ndarray,
        columns: Columns = ALL_COLUMNS,
    ) -> np.ndarray:
        """[plane, row, width], with the zeros filled in."""
        matrix = self.read_sparse(planes, starts, stops)
        values = (matrix if columns is ALL_COLUMNS else matrix[:, columns]).toarray()
        return values.reshape(len(planes), -1, values.shape[1])

    def _rows(self, starts: np.ndarray, stops: np.ndarray) -> csr_array:
        first = starts[0]
        bounds = _entries(self.indptr, starts[:1], stops[-1:] + 1)
        sizes = np.diff(bounds)  # [row], from the first that is wanted to the last
        # scipy trusts both index arrays, and would read outside its memory.
        if bounds.min() < 0 or bounds.max() > self.data.info.shape[0] or sizes.min() < 0:
            raise damaged(self.indptr.blob.name, "has sparse rows that are out of order")
        begins = bounds[starts - first]
        ends = bounds[stops - first]
        indices = _entries(self.indices, begins, ends)
        width = self.info.shape[-1]
        if indices.min(initial=0) < 0 or indices.max(initial=0) >= width:
            raise damaged(self.indices.blob.name, "has a dimension beyond its width")

        rows = np.arange(first, stops[-1])
        is_wanted = rows < stops[np.searchsorted(starts, rows, "right") - 1]
        indptr = np.r_[0, np.cumsum(sizes[is_wanted])]
        return csr(_entries(self.data, begins, ends), indices, indptr, width)

    def verify(self) -> None:
        for part in (self.data, self.indices, self.indptr):
            part.verify()
        self._rows(np.r_[0], np.r_[self.info.planes * self.info.shape[-2]])


def _entries(part: ChunkedArray, starts: np.ndarray, stops: np.ndarray) -> np.ndarray:
    """Some ranges of one of the three arrays, laid end to end. A range may be empty."""
    is_filled = stops > starts
    if not is_filled.any():
        return np.empty(0, part.info.dtype)
    return part.read([0], starts[is_filled], stops[is_filled])[0, :, 0]
