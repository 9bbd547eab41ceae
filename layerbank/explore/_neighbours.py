"""The page's words that are closest to a chosen one, by cosine."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from layerbank.errors import LayerbankError
from layerbank.explore._query import Query, Shelf
from layerbank.explore._rows import summaries
from layerbank.explore._words import words_of
from layerbank.store import View, arrays

_NEIGHBOURS = 10

Found = tuple[np.ndarray, np.ndarray]  # positions in `words_of(view)`, and their cosines


def _spread(mean: np.ndarray, mean_square: np.ndarray) -> np.ndarray:
    """Each dimension's standard deviation, or 1 if it is constant."""
    deviation = np.sqrt(np.maximum(mean_square - mean**2, 0))
    return np.where(deviation > 1e-6 * abs(mean), deviation, 1)


def _standardiser(shelf: Shelf, view: View, layer: int) -> Callable[[np.ndarray], np.ndarray]:
    """Gives each dimension mean 0 and variance 1 over all words."""
    count = 0
    sums = np.zeros((2, view.info.width))
    for block in arrays.vector_blocks(view, layer, "word", shelf.large(words_of, view)):
        vectors = block.vectors[~np.isnan(block.vectors[:, 0])].astype(np.float64)
        count += len(vectors)
        sums += vectors.sum(axis=0), np.einsum("wd,wd->d", vectors, vectors)
    mean, mean_square = sums / max(count, 1)
    centre = mean.astype(np.float32)
    spread = _spread(mean, mean_square).astype(np.float32)
    return lambda vectors: (vectors - centre) / spread


def _among_dense(query: Query, words: arrays.Spans, word: int, layer: int) -> Found:
    view = query.view
    shelf = query.shelf
    transform = shelf.kept(_standardiser, shelf, view, layer) if query.standardised else np.asarray
    found = arrays.neighbours(view, query.row, word, layer, _NEIGHBOURS, words, transform)
    index = np.searchsorted(words.rows, found["row"]) + found["word"].to_numpy()
    return index, found["cosine"].to_numpy()


def _sparse_words(view: View, words: arrays.Spans, layer: int) -> tuple[Any, np.ndarray]:
    """[word, width] as a CSR matrix, and [word]: whether it has a token."""
    from scipy.sparse import csr_array

    tokens = arrays.sparse_vectors(view, layer, "token").matrix
    groups = arrays.tokens_of(view, words)
    shares = 1 / groups.sizes[groups.owners]
    means = csr_array((shares, (groups.owners, groups.members)), (len(words), tokens.shape[0]))
    return means @ tokens, groups.sizes > 0


def _among_sparse(query: Query, words: arrays.Spans, word: int, layer: int) -> Found:
    """The same search without making a vector dense, which centring it would do."""
    vectors, present = _sparse_words(query.view, words, layer)
    squares = vectors.power(2)
    centre = np.zeros(vectors.shape[1])
    weights = np.ones(vectors.shape[1])  # of each dimension's term in a dot product
    if query.standardised:
        centre = vectors.sum(axis=0) / present.sum()
        weights = _spread(centre, squares.sum(axis=0) / present.sum()) ** -2
    # |x - c|^2 = x.x - 2 x.c + c.c
    squared = squares @ weights - 2 * (vectors @ (centre * weights)) + centre**2 @ weights
    lengths = np.sqrt(squared.clip(0)) * present
    own = np.searchsorted(words.rows, query.row) + word
    if not lengths[own]:
        raise LayerbankError("No feature is active at this word, so it has no neighbours.")
    direction = (vectors[[own]].toarray()[0] - centre) * weights / lengths[own]
    others = np.setdiff1d(np.flatnonzero(lengths), own)
    cosines = (vectors @ direction - centre @ direction)[others] / lengths[others]
    best = np.argsort(-cosines, kind="stable")[:_NEIGHBOURS]
    return others[best], cosines[best].clip(-1, 1)


def closest(query: Query) -> list[dict[str, Any]]:
    view = query.view
    words = query.shelf.large(words_of, view)
    word_count = np.count_nonzero(words.rows == query.row)
    if not word_count:
        raise LayerbankError(f"Row {query.row} has no words with vectors for {view.model}.")
    word = query.among("word", range(word_count))
    search = _among_sparse if arrays.is_sparse(view) else _among_dense
    index, cosines = search(query, words, word, query.number("layer"))
    spans = np.c_[words.starts[index], words.stops[index]].tolist()
    rows = summaries(view, words.rows[index].tolist())
    return [
        summary | {"span": span, "cosine": cosine}
        for summary, span, cosine in zip(rows, spans, cosines.tolist(), strict=True)
    ]
