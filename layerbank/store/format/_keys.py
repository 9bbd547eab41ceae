"""The keys that features are cached under, and the keys that a table asks for."""

from __future__ import annotations

import hashlib
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import zip_longest

import numpy as np
import pandas as pd

from layerbank.data.schema import TextColumn
from layerbank.data.table import Span, parse_spans
from layerbank.store.format._datasets import DatasetInfo
from layerbank.store.format._joins import clings

KEY = np.dtype("S16")
PADDED_COLUMNS = ("sentence", "paraphrase")
# The columns of a token table. START and STOP are character offsets, and SPECIAL is 1 for [CLS] and
# the like.
TOKEN_ID, START, STOP, SPECIAL = range(4)


def text_keys(texts: Iterable[str], prefixes: Iterable[bytes] = ()) -> np.ndarray:
    """`prefixes` stand for what the model reads before each text."""
    digests = bytearray()
    for text, prefix in zip_longest(texts, prefixes):
        digests += hashlib.sha256((prefix or b"") + text.encode()).digest()[: KEY.itemsize]
    return np.frombuffer(digests, KEY)


def contains(sorted_keys: np.ndarray, keys: np.ndarray) -> np.ndarray:
    return np.searchsorted(sorted_keys, keys, "right") > np.searchsorted(sorted_keys, keys, "left")


@dataclass(frozen=True, eq=False)
class Column:
    """One text column of a table."""

    table: pd.DataFrame
    meaning: TextColumn
    dataset: DatasetInfo

    @property
    def name(self) -> str:
        return self.meaning.name

    @property
    def conversations(self) -> bool:
        return self.dataset.schema.conversations

    def _cells(self, name: str) -> pd.Series:
        """Empty ones where the table has no such column."""
        return self.table[name] if name and name in self.table else self._empty

    @cached_property
    def _empty(self) -> pd.Series:
        return pd.Series("", index=self.table.index)

    @cached_property
    def texts(self) -> pd.Series:
        return self.table[self.name]

    @cached_property
    def spans(self) -> pd.Series:
        return self._cells(self.meaning.spans)

    @cached_property
    def contexts(self) -> pd.Series:
        """What the model sees before each text, or "". For conversations, all the messages."""
        return self._cells(self.meaning.context)

    @cached_property
    def tools(self) -> pd.Series:
        """The functions that each conversation offers the model, as JSON, or ""."""
        return self._cells(self.dataset.schema.tools)

    def word_spans(self, rows: Sequence[int] | np.ndarray) -> list[Sequence[Span]]:
        """For each row, the corpus's own words if it has them, else those between spaces."""
        texts = self.texts.iloc[rows].tolist()
        cells = self._cells(self.meaning.words).iloc[rows].tolist()
        return [
            parse_spans(cell) or _between_spaces(text)
            for text, cell in zip(texts, cells, strict=True)
        ]

    @cached_property
    def has_text(self) -> np.ndarray:
        return (self.texts != "").to_numpy(bool)

    @cached_property
    def target_counts(self) -> np.ndarray:
        return self.spans.str.count(":").to_numpy(np.int64) * self.has_text

    def _prefix(self, text: str, context: str, tools: str) -> bytes:
        """UTF-8 has none of these bytes, so no two inputs are spelt alike."""
        if not context:
            return b""
        if self.conversations:
            offered = tools.encode() + b"\xfd" if tools else b""
            return offered + context.encode() + b"\xfe"
        is_clinging = self.dataset.clinging and clings(context, text)
        return context.encode() + (b"\xfc" if is_clinging else b"\xff")

    def _prefixes(self) -> Iterable[bytes]:
        if not self.meaning.context:
            return ()
        return map(self._prefix, self.texts, self.contexts, self.tools)

    @cached_property
    def _text_keys(self) -> np.ndarray:
        return text_keys(self.texts, self._prefixes())

    @cached_property
    def _target_keys(self) -> np.ndarray:
        cells = (f"{spans}\n{text}" for text, spans in zip(self.texts, self.spans, strict=True))
        return text_keys(cells, self._prefixes())

    def text_key(self, row: int) -> np.ndarray:
        """`keys("text", [row])`, without hashing the other rows."""
        text = self.texts.iat[row]
        return text_keys([text], [self._prefix(text, self.contexts.iat[row], self.tools.iat[row])])

    def keys(self, kind: str, rows: np.ndarray) -> np.ndarray:
        if not len(rows):
            return np.empty(0, KEY)
        return (self._target_keys if kind == "target" else self._text_keys)[rows]

    def matches(self, pattern: str, rows: np.ndarray) -> np.ndarray:
        """[row of `rows`]: whether its text holds the pattern."""
        return self.texts.iloc[rows].str.contains(pattern).to_numpy(bool)

    def has(self, kind: str) -> np.ndarray:
        """[row]: whether the row has a key of this kind."""
        if kind == "target":
            return self.target_counts > 0
        return self.has_text & (kind == "text" or self.name in PADDED_COLUMNS)


def _between_spaces(text: str) -> list[Span]:
    return [word.span() for word in re.finditer(r"\S+", text)]


def text_columns(table: pd.DataFrame, dataset: DatasetInfo) -> dict[str, Column]:
    """`table` is the dataset's, or some of its rows."""
    present = [text for text in dataset.schema.texts if text.name in table]
    return {text.name: Column(table, text, dataset) for text in present}


@dataclass(frozen=True)
class Cells:
    """A table's distinct keys of one kind, each with its first cell, in table order."""

    keys: np.ndarray
    columns: np.ndarray  # positions in the list of text columns
    rows: np.ndarray

    def __getitem__(self, chosen: np.ndarray) -> Cells:
        return Cells(self.keys[chosen], self.columns[chosen], self.rows[chosen])


def distinct_cells(columns: dict[str, Column], kind: str, valid: np.ndarray) -> Cells:
    rows = [np.flatnonzero(valid & column.has(kind)) for column in columns.values()]
    keys = [
        column.keys(kind, chosen) for column, chosen in zip(columns.values(), rows, strict=True)
    ]
    numbers = np.repeat(np.arange(len(rows), dtype=np.int16), list(map(len, rows)))
    cells = Cells(np.concatenate(keys), numbers, np.concatenate(rows))
    return cells[np.sort(np.unique(cells.keys, return_index=True)[1])]


def overlapping(tokens: np.ndarray, spans: Iterable[tuple[int, int]]) -> list[np.ndarray]:
    """For each span, the non-special tokens that share a character with it."""
    starts = tokens[:, START]
    stops = tokens[:, STOP]
    usable = (tokens[:, SPECIAL] == 0) & (starts < stops)
    return [np.flatnonzero(usable & (starts < stop) & (stops > start)) for start, stop in spans]
