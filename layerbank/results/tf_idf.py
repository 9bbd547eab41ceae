"""Texts as TF-IDF vectors, for the baselines that go by shared words alone."""

from __future__ import annotations

import unicodedata
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
import regex

__all__: list[str] = []

_UNSPACED = r"[\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}\p{Tibetan}]"
_WORD = regex.compile(rf"[\w--{_UNSPACED}]+|\w", regex.VERSION1)


def vectors(table: pd.DataFrame, columns: Sequence[str]) -> list[Any]:
    """For each column, a sparse [row, word] with rows of length 1, or 0 for a text without words.

    These are the weights of scikit-learn's TfidfVectorizer, which takes 5 times as long to import.
    """
    rows, texts = pd.factorize(pd.concat([table[column] for column in columns]))
    weights = _counts(texts.tolist())
    texts_with_word = np.bincount(weights.indices)
    weights.data *= 1 + np.log((1 + len(texts)) / (1 + texts_with_word))[weights.indices]
    lengths = np.sqrt((weights * weights).sum(axis=1))
    weights.data /= np.repeat(lengths, np.diff(weights.indptr))
    return [weights[part] for part in np.split(rows, len(columns))]


def _counts(texts: Sequence[str]) -> Any:
    """A sparse [text, word]."""
    from scipy import sparse

    numbers: dict[str, int] = {}
    words: list[int] = []
    starts = [0]
    for text in texts:
        found = _WORD.findall(unicodedata.normalize("NFC", text).lower())
        words += [numbers.setdefault(word, len(numbers)) for word in found]
        starts.append(len(words))
    cells = np.ones(len(words)), np.array(words, np.int64), starts
    counts = sparse.csr_array(cells, shape=(len(texts), len(numbers) or 1))
    counts.sum_duplicates()
    return counts


def cosines(table: pd.DataFrame, columns: Sequence[str]) -> np.ndarray:
    """[column, row] The cosine of the first column's text with that of each other column."""
    first, *others = vectors(table, columns)
    return np.array([(first * other).sum(axis=1) for other in others], np.float32)
