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

_BLOCK_ROWS = 2**14  # of sparse inputs, which are widened to float64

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
        norms = lengths(self.first) * lengths(self.second)
        return _dots(self.first, self.second) / np.where(norms > 0, norms, 1)


Parts = Sequence[Vectors | Pair]  # what a feature set reads


def joined(parts: Parts) -> Vectors:
    """[row, input]. A single vector is not copied."""
    vectors = []
    for part in parts:
        vectors += part.compared() if isinstance(part, Pair) else [part]
    if len(vectors) == 1:
        return vectors[0]
    if any(map(sparse.issparse, vectors)):  # static vectors are dense at any site
        return sparse.hstack(list(map(sparse.csr_array, vectors)), "csr")
    return np.hstack(vectors)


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


def dense(inputs: Vectors) -> np.ndarray:
    return inputs.toarray() if sparse.issparse(inputs) else inputs


def column_moments(
    inputs: sparse.csr_array, weights: np.ndarray | None = None
) -> tuple[np.ndarray, np.ndarray]:
    """[input]: the means and the variances of sparse inputs, with a weight for each row."""
    weights = np.ones(inputs.shape[0]) if weights is None else weights
    shares = weights / weights.sum()
    means = squares = np.zeros(inputs.shape[1])
    for start in range(0, len(shares), _BLOCK_ROWS):
        rows = slice(start, start + _BLOCK_ROWS)
        block = inputs[rows].astype(np.float64)
        means = means + shares[rows] @ block
        squares = squares + shares[rows] @ block.power(2)
    return means, np.maximum(squares - means**2, 0)


def digest(parts: Parts) -> str:
    """A hash of the values."""
    hashed = hashlib.sha256()
    for part in parts:
        for vectors in [part.first, part.second] if isinstance(part, Pair) else [part]:
            for array in _arrays(vectors):
                hashed.update(np.ascontiguousarray(array).data)
    return hashed.hexdigest()


def _arrays(vectors: Vectors) -> list[np.ndarray]:
    if sparse.issparse(vectors):
        return [vectors.data, vectors.indices, vectors.indptr]
    return [vectors]


def _unit(vectors: Vectors) -> Vectors:
    """In place. A vector of zeros stays as it is."""
    divisors = lengths(vectors).astype(np.float32)
    divisors[divisors == 0] = 1
    if sparse.issparse(vectors):
        vectors.data /= np.repeat(divisors, np.diff(vectors.indptr))
    else:
        vectors /= divisors[:, None]
    return vectors


def lengths(vectors: Vectors) -> np.ndarray:
    """[row]"""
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
