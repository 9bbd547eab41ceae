"""Words and targets of many rows at once, and the tokens that belong to each."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import Any

import numpy as np

from layerbank.store.format import SPECIAL, START, STOP
from layerbank.store.segments import csr

_ROW = 2**32  # more than any character offset


@dataclass(frozen=True)
class Spans:
    """Stretches of text, in the order of their rows. Each field has an entry for each."""

    rows: np.ndarray
    positions: np.ndarray  # among the spans of the row
    starts: np.ndarray  # character offsets
    stops: np.ndarray

    def __len__(self) -> int:
        return len(self.rows)

    @classmethod
    def of(cls, rows: np.ndarray, spans: Iterable[Sequence[tuple[int, int]]]) -> Spans:
        each = list(spans)
        counts = np.fromiter(map(len, each), np.int64, len(each))
        ends = np.fromiter(chain.from_iterable(chain.from_iterable(each)), np.int64).reshape(-1, 2)
        return cls(
            np.repeat(rows, counts), runs(np.zeros_like(counts), counts), ends[:, 0], ends[:, 1]
        )

    def cut(self, texts: Sequence[str]) -> list[str]:
        """Each span's characters, from the text of its row."""
        spans = zip(self.rows.tolist(), self.starts.tolist(), self.stops.tolist(), strict=True)
        return [texts[row][start:stop] for row, start, stop in spans]

    def take(self, rows: np.ndarray) -> tuple[np.ndarray, Spans]:
        """Which spans are in `rows`, and those spans with the rows numbered from 0."""
        first = np.searchsorted(self.rows, rows)
        counts = np.searchsorted(self.rows, rows, "right") - first
        index = runs(first, counts)
        numbers = np.repeat(np.arange(len(rows)), counts)
        return index, Spans(numbers, self.positions[index], self.starts[index], self.stops[index])


@dataclass(frozen=True)
class Groups:
    """Some tokens for each word, target or text."""

    count: int
    owners: np.ndarray  # each member's group, in increasing order
    members: np.ndarray  # each member's position among the tokens of all rows

    @property
    def sizes(self) -> np.ndarray:
        return np.bincount(self.owners, minlength=self.count)

    def sums(self, values: np.ndarray) -> np.ndarray:
        """[token] to [group], with NaN for a group without tokens."""
        return np.where(
            self.sizes > 0, np.bincount(self.owners, values[self.members], self.count), np.nan
        )

    def means(self, states: Any) -> Any:
        """[token, width] to [group, width], with NaN for a group without tokens.

        A CSR matrix gives a CSR matrix, in which such a group's row is empty.
        """
        sizes = self.sizes
        if not isinstance(states, np.ndarray):
            weights = 1 / sizes[self.owners].astype(np.float32)
            bounds = np.r_[0, np.cumsum(sizes)]
            means = csr(weights, self.members.astype(np.int32), bounds, states.shape[0]) @ states
            means.sort_indices()
            return means
        first = np.cumsum(sizes) - sizes
        # One gather makes the whole array. An empty group gets any token's state until it is
        # overwritten.
        means = states[np.append(self.members, 0)[first]]
        means[sizes == 0] = np.nan
        # Most words have one token, so this does far less than np.add.reduceat would.
        several = groups = np.flatnonzero(sizes > 1)
        for member in range(1, sizes.max(initial=0)):
            groups = groups[sizes[groups] > member]
            means[groups] += states[self.members[first[groups] + member]]
        means[several] /= sizes[several, None].astype(np.float32)
        return means


def runs(starts: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """The integers of each run `start, start + 1, ...`, laid end to end."""
    return np.repeat(starts - (np.cumsum(sizes) - sizes), sizes) + np.arange(sizes.sum())


def rows_of(offsets: np.ndarray) -> np.ndarray:
    """[all tokens]: each token's row."""
    return np.repeat(np.arange(len(offsets) - 1), np.diff(offsets))


def by_row(offsets: np.ndarray, chosen: np.ndarray) -> Groups:
    """For each row, those of its tokens that the mask `chosen` marks."""
    return Groups(len(offsets) - 1, rows_of(offsets)[chosen], np.flatnonzero(chosen))


def by_span(tokens: np.ndarray, offsets: np.ndarray, spans: Spans) -> Groups:
    """What `format.overlapping` gives, for all rows at once. `tokens` is their token table."""
    usable = np.flatnonzero((tokens[:, SPECIAL] == 0) & (tokens[:, START] < tokens[:, STOP]))
    # With the rows laid far apart on one line, a single search serves them all.
    starts, stops = rows_of(offsets)[usable] * _ROW + tokens[usable, START : STOP + 1].T
    begins, ends = spans.rows * _ROW + np.clip([spans.starts, spans.stops], 0, _ROW - 1)
    # Tokens need not be in the order of their offsets, so these are bounds, and each pair is then
    # checked.
    first = np.searchsorted(np.maximum.accumulate(stops), begins, "right")
    counts = np.maximum(np.searchsorted(np.minimum.accumulate(starts[::-1])[::-1], ends) - first, 0)
    owners = np.repeat(np.arange(len(spans)), counts)
    members = runs(first, counts)
    shared = (starts[members] < ends[owners]) & (stops[members] > begins[owners])
    return Groups(len(spans), owners[shared], usable[members[shared]])


def with_blanks_joined(tokens: np.ndarray, offsets: np.ndarray, texts: Sequence[str]) -> np.ndarray:
    """The token table, with each token of white space alone moved into a word.

    It gets the offsets of the row's next other token, or at the end of a row those of the last.
    """
    rows = rows_of(offsets)
    is_own = tokens[:, SPECIAL] == 0
    is_visible = is_own & _has_visible_character(tokens, rows, texts)
    blanks = np.flatnonzero(is_own & ~is_visible)
    others = np.flatnonzero(is_visible)
    joined = tokens.copy()
    if not len(others):
        return joined
    after = np.searchsorted(others, blanks)
    for side in (after - 1, after):  # the next token overrides the one before
        nearest = others[side.clip(0, len(others) - 1)]
        same_row = rows[nearest] == rows[blanks]
        joined[blanks[same_row]] = tokens[nearest[same_row]]
    return joined


def _has_visible_character(
    tokens: np.ndarray, rows: np.ndarray, texts: Sequence[str]
) -> np.ndarray:
    """[token]. All texts are laid end to end, so that one running count serves them all."""
    characters = np.frombuffer("".join(texts).encode("utf-32-le"), "<U1")
    visible_before = np.r_[0, np.cumsum(~np.char.isspace(characters))]
    bounds = np.r_[0, np.cumsum(list(map(len, texts)), dtype=np.int64)]
    spans = bounds[rows] + tokens[:, START : STOP + 1].T
    starts, stops = np.clip(spans, bounds[rows], bounds[rows + 1])
    return visible_before[stops] > visible_before[starts]
