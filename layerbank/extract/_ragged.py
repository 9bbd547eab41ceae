"""Lists of different lengths in one array, so that NumPy can work on thousands of them at once."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from layerbank.store.arrays import runs


@dataclass(frozen=True, eq=False)
class Ragged:
    values: np.ndarray  # [entry, ...], list after list
    lengths: np.ndarray  # [list]

    @classmethod
    def ranges(cls, starts: np.ndarray, lengths: np.ndarray) -> Ragged:
        """For each start, so many whole numbers from it."""
        return cls(runs(starts, lengths), lengths)

    def __len__(self) -> int:
        return len(self.lengths)

    def __iter__(self) -> Iterator[np.ndarray]:
        return map(self.values.__getitem__, map(slice, self.starts, self.stops))

    @cached_property
    def stops(self) -> np.ndarray:
        return np.cumsum(self.lengths)

    @cached_property
    def starts(self) -> np.ndarray:
        return self.stops - self.lengths

    @cached_property
    def owners(self) -> np.ndarray:
        """[entry]: the list that it is in."""
        return self.each(np.arange(len(self)))

    @cached_property
    def positions(self) -> np.ndarray:
        """[entry]: where it is in its list."""
        return np.arange(len(self.values)) - self.each(self.starts)

    def each(self, values: np.ndarray) -> np.ndarray:
        """[entry]: its list's value."""
        return np.repeat(values, self.lengths, axis=0)

    def count(self, chosen: np.ndarray) -> np.ndarray:
        """[list]: how many of its entries a mask holds."""
        return np.diff(np.searchsorted(np.flatnonzero(chosen), self.stops), prepend=0)

    def where(self, chosen: np.ndarray) -> Ragged:
        """Each list, with only the entries that a mask holds."""
        return Ragged(self.values.compress(chosen, axis=0), self.count(chosen))

    def take(self, lists: np.ndarray | slice) -> Ragged:
        entries = Ragged.ranges(self.starts[lists], self.lengths[lists])
        return Ragged(self.values.take(entries.values, axis=0), entries.lengths)

    def inserted(self, places: np.ndarray, counts: np.ndarray, entry: np.ndarray) -> Ragged:
        """With so many copies of `entry` in each list. `places` are its `starts` or its `stops`."""
        values = np.insert(self.values, np.repeat(places, counts), entry, axis=0)
        return Ragged(values, self.lengths + counts)
