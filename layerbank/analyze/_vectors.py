"""The vector that stands for a row, and cosines. Rows are read in blocks, to bound memory."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from layerbank.store import View, arrays

BLOCK_ROWS = 2048
BLOCK_VALUES = 2**23  # 32 MB, which makes for fewer rows at a site as wide as an autoencoder
HELD_VALUES = 2**24  # 64 MB. A larger layer is read again for each pass over it.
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
        return arrays.vectors(block.with_column(self.column), layer, self.pooling)


@dataclass(frozen=True)
class Targets:
    """The mean of all of a row's target tokens, from the stored mean of each target."""

    column: str
    tokens: np.ndarray  # [row, target] the weight of each target, 0 where the row has fewer
    overlap: np.ndarray  # [row] two targets share a token, which weighting would count twice

    @classmethod
    def of(cls, view: View) -> Targets:
        spans = arrays.schema(view).text(view.column).spans
        counts = view.table[spans].str.count(":").to_numpy()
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
        vectors = arrays.vectors(block, layer, "contextual")[:, :targets]  # [row, target, width]
        if targets == 1:
            return vectors[:, 0]
        weights = self.tokens[place, :, None]
        means = np.sum(vectors * weights, axis=1, where=weights > 0) / weights.sum(axis=1)
        for row in np.flatnonzero(self.overlap[place]).tolist():
            tokens = np.unique(np.concatenate(block.target_tokens(row)))
            means[row] = block.hidden(row, layers=[layer])[0, tokens].mean(axis=0)
        return means


Block = tuple[slice, list[np.ndarray]]  # a place among the rows, and each source's [row, width]


@dataclass(frozen=True)
class Compared:
    """The vectors that a run compares: for each row, one from each source."""

    sources: Sequence[Pooled | Targets]
    standardize: bool

    def read(self, view: View, layer: int) -> Iterable[Block]:
        """A layer's vectors, standardised if asked. They can be gone through several times."""
        stored = _Rereading(partial(self._stored, view, layer))
        is_small = len(view) * view.info.width * len(self.sources) <= HELD_VALUES
        if not self.standardize:
            return list(stored) if is_small else stored
        if is_small:
            held = list(stored)
            return list(_standardized(held, *_moments(held)))
        return _Rereading(partial(_standardized, stored, *_moments(stored)))

    def _stored(self, view: View, layer: int) -> Iterator[Block]:
        rows = min(BLOCK_ROWS, BLOCK_VALUES // view.info.width + 1)
        for place, block in blocks(view, rows):
            yield place, [source.vectors(block, place, layer) for source in self.sources]


@dataclass(frozen=True)
class _Rereading:
    read: Callable[[], Iterator[Block]]

    def __iter__(self) -> Iterator[Block]:
        return self.read()


def _moments(stored: Iterable[Block]) -> tuple[np.ndarray, np.ndarray]:
    """[width] The mean and the standard deviation of all sources' vectors."""
    counts = []
    means = []
    squares = 0.0  # of the distances from each part's own mean, which float32 holds well
    for _, parts in stored:
        for vectors in parts:
            counts.append(len(vectors))
            means.append(vectors.mean(axis=0, dtype=np.float64))
            centred = vectors - means[-1].astype(np.float32)
            squares += np.einsum("ij,ij->j", centred, centred).astype(np.float64)
    mean = np.average(means, axis=0, weights=counts)
    between = np.average((means - mean) ** 2, axis=0, weights=counts)
    return mean, np.sqrt(squares / sum(counts) + between)


def _standardized(
    stored: Iterable[Block], mean: np.ndarray, deviation: np.ndarray
) -> Iterator[Block]:
    """Overwrites the vectors. A constant dimension becomes 0."""
    varies = deviation > _CONSTANT * np.abs(mean)
    scale = (1 / np.where(varies, deviation, np.inf)).astype(np.float32)
    for place, parts in stored:
        for vectors in parts:
            vectors -= mean.astype(np.float32)
            vectors *= scale
        yield place, parts


def cosines(view: View, layer: int, compared: Compared) -> np.ndarray:
    """[source, row] The cosine of the first source's vector with that of each other source."""
    found = np.empty((len(compared.sources) - 1, len(view)), np.float32)
    for place, parts in compared.read(view, layer):
        # In float64, so that equal vectors get exactly 1 and tie in a ranking.
        first, *others = (part.astype(np.float64) for part in parts)
        found[:, place] = [cosine(first, other) for other in others]
    return found
