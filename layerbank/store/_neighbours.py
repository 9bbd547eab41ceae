"""Every word vector of a view, in blocks, and the words closest to one of them."""

from __future__ import annotations

import operator
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from itertools import chain
from typing import TYPE_CHECKING
from weakref import WeakKeyDictionary

import numpy as np
import pandas as pd
from scipy import sparse

from layerbank.errors import LayerbankError

if TYPE_CHECKING:
    from layerbank.store import View

_BLOCK_VALUES = 4 * 2**20
_THREADS = 2


@dataclass(frozen=True)
class _Block:
    """Some rows, and how their tokens make words. It is the same at every layer."""

    view: View
    rows: np.ndarray  # [word]: its row in the whole view
    words: np.ndarray  # [word]: its position in that row
    means: sparse.csr_array  # [word, token]


_planned: WeakKeyDictionary[View, list[_Block]] = WeakKeyDictionary()


def _covering(spans: np.ndarray, characters: int) -> sparse.csr_array:
    """[span, character]"""
    sizes = np.maximum(spans[:, 1] - spans[:, 0], 0)
    ends = np.cumsum(sizes)
    covered = np.repeat(spans[:, 0] - (ends - sizes), sizes) + np.arange(sizes.sum())
    return sparse.csr_array((np.ones(len(covered), bool), covered, np.r_[0, ends]), (len(spans), characters))


def _joined(spans: list[list[tuple[int, int]]]) -> tuple[np.ndarray, np.ndarray]:
    """The rows' spans as [span, (start, stop)], and which row each is from."""
    flat = np.fromiter(chain.from_iterable(chain.from_iterable(spans)), np.int64)
    return flat.reshape(-1, 2), np.repeat(np.arange(len(spans)), list(map(len, spans)))


def _block(view: View, rows: np.ndarray) -> _Block:
    part, own = view.take(rows), range(len(rows))
    tokens, token_rows = _joined([part.token_spans(i) for i in own])
    words, word_rows = _joined([part.word_spans(i) for i in own])
    tokens[np.concatenate([part.special(i) for i in own])] = 0
    # With the texts laid end to end, one product finds the tokens that share a character with each word.
    stride = max(tokens.max(initial=0), words.max(initial=0))
    by_word = _covering(words + stride * word_rows[:, None], stride * len(rows))
    by_token = _covering(tokens + stride * token_rows[:, None], stride * len(rows))
    means = (by_word @ by_token.T).astype(np.float32)
    counts = np.diff(means.indptr)
    means.data /= np.repeat(counts, counts)
    positions = np.arange(len(words)) - np.searchsorted(word_rows, word_rows)
    kept = np.flatnonzero(counts)
    return _Block(part, rows[word_rows[kept]], positions[kept], means[kept])


def _plan(view: View) -> list[_Block]:
    if view not in _planned:
        counts = np.diff(view.offsets)
        # Texts are stored by length, so in that order few chunks are read twice.
        rows = np.argsort(counts, kind="stable")[np.count_nonzero(counts == 0) :]
        cuts = np.flatnonzero(np.diff(np.cumsum(counts[rows]) * view.info.width // _BLOCK_VALUES)) + 1
        _planned[view] = [_block(view, own) for own in np.split(rows, cuts) if len(own)]
    return _planned[view]


def prepare(view: View) -> None:
    """Do ahead of time what a view's first search would do, short of reading a layer."""
    for block in _plan(view)[:1]:
        block.view.to_dask(view.layers[0])  # lazy, but it imports Dask


def iter_words(view: View, layer: int) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
    """Yield blocks of rows [word], positions in the row [word] and vectors [word, width].

    The vectors are those of `view.words`, in the order that is fastest to read. Invalid rows, and words
    without a token, are left out.
    """
    view.require("hidden", [layer])

    def read(block: _Block) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        states = block.view.to_dask(layer).compute(scheduler="synchronous")  # [token, width]
        return block.rows, block.words, block.means @ states

    blocks = _plan(view)
    with ThreadPoolExecutor(_THREADS) as pool:
        for at in range(0, len(blocks), _THREADS):  # a few at a time, which bounds the memory
            yield from pool.map(read, blocks[at : at + _THREADS])


def neighbours(view: View, i: int, word: int, layer: int, k: int = 10) -> pd.DataFrame:
    """The `k` words of the view with the highest cosine to a word of row `i`, which is itself left out."""
    if operator.index(k) < 1:
        raise LayerbankError(f"k must be at least 1, not {k}.")
    if not -len(view) <= i < len(view):
        raise LayerbankError(f"There is no row {i}: the view has {len(view):,} rows, counted from 0.")
    own = view.words(i, [layer])[0]
    if not -len(own) <= word < len(own):
        raise LayerbankError(f"Row {i} has no word {word}: it has {len(own):,}, counted from 0.")
    i, word = i % len(view), word % len(own)
    length = np.linalg.norm(own[word])
    if not length > 0:
        raise LayerbankError(
            f"Word {word} of row {i} has no vector for {view.model}, so it has no neighbours."
        )
    query = own[word] / length
    rows, words, cosines = np.empty(0, np.int64), np.empty(0, np.int64), np.empty(0, np.float32)
    for their_rows, their_words, vectors in iter_words(view, layer):
        # Unlike BLAS, einsum gives equal vectors equal results wherever they stand, so ties stay ties.
        lengths = np.sqrt(np.einsum("wd,wd->w", vectors, vectors))
        kept = (lengths > 0) & ((their_rows != i) | (their_words != word))
        found = np.einsum("wd,d->w", vectors, query)[kept] / lengths[kept]
        rows, words = np.r_[rows, their_rows[kept]], np.r_[words, their_words[kept]]
        cosines = np.r_[cosines, found.clip(-1, 1)]
        best = np.lexsort((words, rows, -cosines))[:k]
        rows, words, cosines = rows[best], words[best], cosines[best]
    texts = view.table[view.column]
    places = zip(rows.tolist(), words.tolist(), strict=True)
    spelt = [texts.iat[row][slice(*view.word_spans(row)[at])] for row, at in places]
    return pd.DataFrame({"row": rows, "word": words, "text": pd.Series(spelt, dtype=str), "cosine": cosines})
