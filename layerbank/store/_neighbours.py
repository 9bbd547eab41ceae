"""The words of a view that are closest to one of them."""

from __future__ import annotations

import operator

import numpy as np
import pandas as pd

from layerbank.errors import LayerbankError
from layerbank.store._reader import Reader
from layerbank.store._vectors import word_blocks


def neighbours(reader: Reader, i: int, word: int, layer: int, k: int) -> pd.DataFrame:
    if operator.index(k) < 1:
        raise LayerbankError(f"k must be at least 1, not {k}.")
    if not -len(reader) <= i < len(reader):
        raise LayerbankError(f"There is no row {i}: the view has {len(reader):,} rows, counted from 0.")
    reader.check_row(i)
    own = next(word_blocks(reader.take(np.array([i])), layer)).vectors
    if not -len(own) <= word < len(own):
        raise LayerbankError(f"Row {i} has no word {word}: it has {len(own):,}, counted from 0.")
    i, word = i % len(reader), word % len(own)
    length = np.linalg.norm(own[word])
    if not length > 0:
        raise LayerbankError(
            f"Word {word} of row {i} has no vector for {reader.info.label}, so it has no neighbours."
        )
    query = own[word] / length
    rows, words, cosines = np.empty(0, np.int64), np.empty(0, np.int64), np.empty(0, np.float32)
    for block in word_blocks(reader, layer):
        their_rows, their_words, vectors = block.rows, block.positions, block.vectors
        # Unlike BLAS, einsum gives equal vectors equal results wherever they stand, so ties stay ties.
        lengths = np.sqrt(np.einsum("wd,wd->w", vectors, vectors))
        kept = (lengths > 0) & ((their_rows != i) | (their_words != word))
        found = np.einsum("wd,d->w", vectors, query)[kept] / lengths[kept]
        rows, words = np.r_[rows, their_rows[kept]], np.r_[words, their_words[kept]]
        cosines = np.r_[cosines, found.clip(-1, 1)]
        best = np.lexsort((words, rows, -cosines))[:k]
        rows, words, cosines = rows[best], words[best], cosines[best]
    stored = reader.rows[rows]
    places = zip(reader.column.texts.iloc[stored], reader.column.word_spans(stored), words, strict=True)
    spelt = [text[slice(*spans[int(at)])] for text, spans, at in places]
    return pd.DataFrame({"row": rows, "word": words, "text": pd.Series(spelt, dtype=str), "cosine": cosines})
