"""The words whose vectors have the highest cosine with a given word's, by exact search."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np
import pandas as pd

from layerbank.errors import LayerbankError
from layerbank.store._reader import FeatureReader, whole_number
from layerbank.store._spans import Spans
from layerbank.store._vectors import vector_blocks

Transform = Callable[[np.ndarray], np.ndarray]  # of [word, width]


def neighbours(
    reader: FeatureReader,
    i: int,
    word: int,
    layer: int,
    k: int,
    words: Spans,
    transform: Transform = np.asarray,
) -> pd.DataFrame:
    if whole_number(k, "k") < 1:
        raise LayerbankError(f"k must be at least 1, not {k}.")
    own, query = _query(reader, i, word, layer, words, transform)
    best = np.empty(0, np.int64)  # positions in `words`
    cosines = np.empty(0, np.float32)
    for block in vector_blocks(reader, layer, "word", words):
        others = transform(block.vectors)
        # Unlike BLAS, einsum gives equal vectors equal results anywhere, so ties stay ties.
        lengths = np.sqrt(np.einsum("wd,wd->w", others, others))
        kept = (lengths > 0) & (block.index != own)
        found = np.einsum("wd,d->w", others, query)[kept] / lengths[kept]
        best = np.r_[best, block.index[kept]]
        cosines = np.r_[cosines, found.clip(-1, 1)]
        order = np.lexsort((best, -cosines))[:k]
        best = best[order]
        cosines = cosines[order]
    rows = words.rows[best]
    closest = Spans(
        np.arange(len(best)), words.positions[best], words.starts[best], words.stops[best]
    )
    texts = reader.column.texts.iloc[reader.rows[rows]].tolist()
    return pd.DataFrame(
        {
            "row": rows,
            "word": closest.positions,
            "text": pd.Series(closest.cut(texts), dtype=str),
            "cosine": cosines,
        }
    )


def _query(
    reader: FeatureReader, i: int, word: int, layer: int, words: Spans, transform: Transform
) -> tuple[int, np.ndarray]:
    """A row's word: its position in `words`, and its vector, of length 1."""
    if not -len(reader) <= whole_number(i, "A row") < len(reader):
        raise LayerbankError(
            f"There is no row {i}: the view has {len(reader):,} rows, counted from 0."
        )
    reader.check_row(i)
    row = np.array([i % len(reader)])
    index, spans = words.take(row)
    if not -len(spans) <= whole_number(word, "A word") < len(spans):
        raise LayerbankError(f"Row {i} has no word {word}: it has {len(spans):,}, counted from 0.")
    block = next(vector_blocks(reader.take(row), layer, "word", spans))
    vector = transform(block.vectors)[word]
    length = np.linalg.norm(vector)
    if not length > 0:
        raise LayerbankError(
            f"Word {word} of row {i} has no vector for {reader.info.label}, so it has no "
            "neighbours."
        )
    return int(index[word]), vector / length
