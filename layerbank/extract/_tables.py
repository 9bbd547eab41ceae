"""Token tables: a `Ragged` with a list of tokens for each input, and the columns below.

The check before a run makes them, and keeps them packed. The run then needs no text.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from layerbank.extract._ragged import Ragged
from layerbank.store.arrays import Spans, by_span
from layerbank.store.format import KEY, SPECIAL

# These columns follow the store's four.
TYPE = 4  # the token type
STORED = 5  # 1, unless the token belongs to a context
WORD = 6  # for a masked model's surprisal: the tokenizer's number for the token's word
AT_SPACE = 7  # for a causal model's: 1 if it is not blank, and white space ends or follows it
COLUMNS = 8

# A target's characters. The targets of one cell are neighbours, and share its key.
TARGET = np.dtype([("key", KEY), ("start", np.int32), ("stop", np.int32)])


def token_counts(tables: Ragged) -> np.ndarray:
    """[input, 3]: all its tokens, those that are stored, and those of its text."""
    stored = tables.values[:, STORED] > 0
    in_text = stored & (tables.values[:, SPECIAL] == 0)
    return np.stack([tables.lengths, tables.count(stored), tables.count(in_text)], axis=1)


def target_tokens(tables: Ragged, targets: Ragged) -> Ragged:
    """For each target, the rows of `tables.values` that share a character with it."""
    cells = targets.values
    spans = Spans(targets.owners, targets.positions, cells["start"], cells["stop"])
    found = by_span(tables.values, np.r_[0, tables.stops], spans)
    return Ragged(found.members, found.sizes)


def portions(sizes: np.ndarray, most: int) -> Iterator[slice]:
    """Runs of neighbours whose sizes add up to about `most`."""
    cuts = np.flatnonzero(np.diff(np.cumsum(sizes) // most)) + 1
    edges = [0, *cuts.tolist(), len(sizes)] if len(sizes) else []
    return (slice(start, stop) for start, stop in pairwise(edges))


def pack(tables: Ragged) -> bytes:
    """A block for `Packed`, with about four bytes a token."""
    from numcodecs import Blosc

    tokens = np.ascontiguousarray(tables.values).view(f"V{4 * COLUMNS}")
    return Blosc("lz4", shuffle=Blosc.SHUFFLE).encode(tokens)


@dataclass(frozen=True, eq=False)
class Packed:
    """The token tables of some inputs, in compressed blocks that may hold others too."""

    blocks: Mapping[int, bytes]
    places: np.ndarray  # [input, 3]: its block, its first token there, and its length

    @property
    def lengths(self) -> np.ndarray:
        return self.places[:, 2].astype(np.int64)

    def take(self, chosen: np.ndarray | slice) -> Packed:
        """With only the blocks that they need, since a worker is sent them all."""
        places = self.places[chosen]
        needed = np.unique(places[:, 0]).tolist()
        return Packed({number: self.blocks[number] for number in needed}, places)

    def unpack(self) -> Ragged:
        from numcodecs import Blosc

        numbers, firsts, _ = self.places.T
        order = np.argsort(numbers, kind="stable")
        lengths = self.lengths
        parts = []
        for number in np.unique(numbers).tolist():
            tokens = np.frombuffer(Blosc().decode(self.blocks[number]), np.int32)
            rows = Ragged.ranges(firsts[numbers == number], lengths[numbers == number])
            parts.append(tokens.reshape(-1, COLUMNS).take(rows.values, axis=0))
        return Ragged(np.concatenate(parts), lengths[order]).take(np.argsort(order))


@dataclass(frozen=True, eq=False)
class Inputs:
    """All that a run needs to know of some inputs, besides their token tables."""

    keys: np.ndarray
    has_context: np.ndarray
    targets: Ragged  # of TARGET: those that are wanted

    def __len__(self) -> int:
        return len(self.keys)

    def take(self, chosen: np.ndarray | slice) -> Inputs:
        return Inputs(self.keys[chosen], self.has_context[chosen], self.targets.take(chosen))
