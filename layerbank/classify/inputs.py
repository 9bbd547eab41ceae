"""From a row's vectors to a probe's inputs. All is done row by row, and so is alike in every fold.

The vectors of a sparse site stay sparse.
"""

from __future__ import annotations

import hashlib
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse

Vectors = Any  # [row, width] of float32: an ndarray, or a csr_array


@dataclass(frozen=True)
class Pair:
    """The vectors of a row's two texts."""

    first: Vectors
    second: Vectors

    def compared(self) -> list[Vectors]:
        return [abs(self.first - self.second), self.first * self.second]

    def cosines(self) -> np.ndarray:
        """[row], which is 0 for a vector of zeros."""
        lengths = _lengths(self.first) * _lengths(self.second)
        return _dots(self.first, self.second) / np.where(lengths > 0, lengths, 1)


Parts = Sequence[Vectors | Pair]  # what a feature set reads


def joined(parts: Parts) -> Vectors:
    """[row, input]. A single vector is not copied."""
    vectors = []
    for part in parts:
        vectors += part.compared() if isinstance(part, Pair) else [part]
    if len(vectors) == 1:
        return vectors[0]
    return sparse.hstack(vectors, "csr") if sparse.issparse(vectors[0]) else np.hstack(vectors)


def unit_rows(parts: Parts) -> Vectors:
    """[row, input], scaled for the linear probes: each of k vectors to the length 1 / √k.

    A pair is scaled before it is compared, since the length of the difference and the sum of the
    product are what tells how alike the texts are. The parts are overwritten.
    """
    vectors = []
    for part in parts:
        if isinstance(part, Pair):
            difference, product = Pair(_unit(part.first), _unit(part.second)).compared()
            vectors += [difference, product * math.sqrt(product.shape[1])]  # both near length 1
        else:
            vectors.append(_unit(part))
    inputs = joined(vectors)
    if len(vectors) > 1:
        inputs *= np.float32(len(vectors) ** -0.5)
    return inputs


def digest(parts: Parts) -> str:
    """A hash of the values."""
    hashed = hashlib.sha256()
    for part in parts:
        for vectors in [part.first, part.second] if isinstance(part, Pair) else [part]:
            for array in _arrays(vectors):
                hashed.update(np.ascontiguousarray(array).data)
    return hashed.hexdigest()


def median_length(vectors: Vectors, rows: np.ndarray) -> float:
    return float(np.median(_lengths(vectors)[rows]))


def _arrays(vectors: Vectors) -> list[np.ndarray]:
    if sparse.issparse(vectors):
        return [vectors.data, vectors.indices, vectors.indptr]
    return [vectors]


def _unit(vectors: Vectors) -> Vectors:
    """In place. A vector of zeros stays as it is."""
    lengths = _lengths(vectors).astype(np.float32)
    lengths[lengths == 0] = 1
    if sparse.issparse(vectors):
        vectors.data /= np.repeat(lengths, np.diff(vectors.indptr))
    else:
        vectors /= lengths[:, None]
    return vectors


def _lengths(vectors: Vectors) -> np.ndarray:
    if not sparse.issparse(vectors):
        return np.sqrt(_dots(vectors, vectors))
    # A product of two sparse arrays would set aside room for the entries of both.
    squares = sparse.csr_array((vectors.data**2, vectors.indices, vectors.indptr), vectors.shape)
    return np.sqrt(squares.sum(axis=1), dtype=np.float64)


def _dots(first: Vectors, second: Vectors) -> np.ndarray:
    """[row]"""
    if sparse.issparse(first):
        return (first * second).sum(axis=1, dtype=np.float64)
    return np.einsum("rw,rw->r", first, second, dtype=np.float64)
