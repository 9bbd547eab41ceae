"""The vector that stands for a row, and cosines. Rows are read in blocks, to bound memory."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from layerbank.data.table import spans_column
from layerbank.store import View, bulk

BLOCK_ROWS = 2048
WIDEST_GAP = 2  # between two cosines
TIE = 1e-6  # cosines this close are equal
# A dimension whose deviation is below this share of its mean varies by rounding alone.
_CONSTANT = 1e-6


def blocks(view: View, rows: int | None = None) -> Iterator[tuple[slice, View]]:
    """Consecutive parts of a view, each with its place in the whole.

    Texts of one length are stored in table order, so consecutive rows are few runs on disk.
    """
    size = rows or BLOCK_ROWS
    for start in range(0, len(view), size):
        place = slice(start, min(start + size, len(view)))
        yield place, view if size >= len(view) else view.take(np.r_[place])


def unit(vectors: np.ndarray) -> np.ndarray:
    """Scale the last axis to length 1. A zero vector has no direction, and becomes NaN."""
    with np.errstate(divide="ignore", invalid="ignore"):
        return vectors * (np.vecdot(vectors, vectors) ** -0.5)[..., None]


def cosine(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    with np.errstate(invalid="ignore"):
        return bounded(np.vecdot(a, b) / (np.sqrt(np.vecdot(a, a)) * np.sqrt(np.vecdot(b, b))))


def bounded(cosines: np.ndarray) -> np.ndarray:
    """Rounding can carry the cosine of two equal vectors past 1."""
    return np.clip(cosines, -1, 1)


@dataclass(frozen=True)
class Pooled:
    column: str
    pooling: str

    def vectors(self, block: View, place: slice, layer: int) -> np.ndarray:
        return bulk.vectors(block.with_column(self.column), layer, self.pooling)


@dataclass(frozen=True)
class Targets:
    """The mean of all of a row's target tokens, from the stored mean of each target."""

    column: str
    tokens: np.ndarray  # [row, target] the weight of each target, 0 where the row has fewer
    overlap: np.ndarray  # [row] two targets share a token, which weighting would count twice

    @classmethod
    def of(cls, view: View) -> Targets:
        counts = view.table[spans_column(view.column)].str.count(":").to_numpy()
        tokens = np.zeros((len(view), counts.max()), np.float32)
        overlap = np.zeros(len(view), bool)
        tokens[:, 0] = 1
        for row in np.flatnonzero(counts > 1).tolist():
            targets = view.target_tokens(row)
            tokens[row, : len(targets)] = [len(target) for target in targets]
            overlap[row] = len(set(np.concatenate(targets).tolist())) < tokens[row].sum()
        if overlap.any():
            view.take(overlap).require("hidden")
        return cls(view.column, tokens, overlap)

    def vectors(self, block: View, place: slice, layer: int) -> np.ndarray:
        """[row, width] for `block`, which is the rows at `place`."""
        block = block.with_column(self.column)
        targets = self.tokens.shape[1]
        vectors = bulk.vectors(block, layer, "contextual")[:, :targets]  # [row, target, width]
        if targets == 1:
            return vectors[:, 0]
        weights = self.tokens[place, :, None]
        means = np.sum(vectors * weights, axis=1, where=weights > 0) / weights.sum(axis=1)
        for row in np.flatnonzero(self.overlap[place]).tolist():
            tokens = np.unique(np.concatenate(block.target_tokens(row)))
            means[row] = block.hidden(row, layers=[layer])[0, tokens].mean(axis=0)
        return means


@dataclass(frozen=True)
class Compared:
    """The vectors that a run compares: for each row, one from each source."""

    sources: Sequence[Pooled | Targets]
    standardize: bool

    def read(self, view: View, layer: int) -> Iterator[tuple[slice, list[np.ndarray]]]:
        """For each block of rows, its place and each source's [row, width] as stored."""
        for place, block in blocks(view):
            yield place, [source.vectors(block, place, layer) for source in self.sources]

    def scaler(self, view: View, layer: int) -> Callable[[np.ndarray], np.ndarray]:
        """The function to apply to this layer's vectors before they are compared."""
        if not self.standardize:
            return np.asarray
        sums = np.zeros((2, view.info.width))  # of values, and of their squares
        for _, parts in self.read(view, layer):
            vectors = np.concatenate(parts, dtype=np.float64)
            sums += vectors.sum(axis=0), np.square(vectors).sum(axis=0)
        mean, square = sums / (len(view) * len(self.sources))
        deviation = np.sqrt(np.maximum(square - mean**2, 0))
        deviation[deviation <= _CONSTANT * np.abs(mean)] = np.inf
        mean = mean.astype(np.float32)
        deviation = deviation.astype(np.float32)
        return lambda vectors: (vectors - mean) / deviation


def cosines(view: View, layer: int, compared: Compared) -> np.ndarray:
    """[source, row] The cosine of the first source's vector with that of each other source."""
    scale = compared.scaler(view, layer)
    found = np.empty((len(compared.sources) - 1, len(view)), np.float32)
    for place, parts in compared.read(view, layer):
        # In float64, so that equal vectors get exactly 1 and tie in a ranking.
        first, *others = (scale(part).astype(np.float64) for part in parts)
        found[:, place] = [cosine(first, other) for other in others]
    return found
