"""The sequences to run, as places in the table: a large corpus holds no Python object for each."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from layerbank.store.format import Cells, Column

_AT_ONCE = 4096


class Item(NamedTuple):
    """One sequence to run: a text, with each set of its targets that is wanted."""

    text: str
    spans: tuple[str, ...]


@dataclass(frozen=True, eq=False)
class Items(Sequence[Item]):
    """Each item is a run of cells with one text. A slice is a plain list, which can go to a worker."""

    columns: Sequence[Column]
    cells: Cells  # with the keys of their texts
    targets: np.ndarray  # [cell]: how many of its targets are wanted, which is all or none
    starts: np.ndarray
    stops: np.ndarray

    @classmethod
    def each(cls, columns: Sequence[Column], cells: Cells, *, with_targets: bool) -> Items:
        """An item for each cell, whichever kind of key the cells have."""
        keys, targets = np.empty_like(cells.keys), np.zeros(len(cells.keys), np.int32)
        for number, column in enumerate(columns):
            own = cells.columns == number
            keys[own] = column.keys("text", cells.rows[own])
            if with_targets:
                targets[own] = column.target_counts[cells.rows[own]]
        edges = np.arange(len(keys) + 1, dtype=np.int32)
        return cls(columns, replace(cells, keys=keys), targets, edges[:-1], edges[1:])

    def take(self, chosen: np.ndarray) -> Items:
        return replace(self, starts=self.starts[chosen], stops=self.stops[chosen])

    @property
    def keys(self) -> np.ndarray:
        return self.cells.keys[self.starts]

    @property
    def target_counts(self) -> np.ndarray:
        sums = np.r_[0, np.cumsum(self.targets)]
        return sums[self.stops] - sums[self.starts]

    def __len__(self) -> int:
        return len(self.starts)

    def __iter__(self) -> Iterator[Item]:
        for start in range(0, len(self), _AT_ONCE):
            yield from self[start : start + _AT_ONCE]

    def __getitem__(self, index: Any) -> Any:
        if not isinstance(index, slice):
            return self.take(np.array([index]))[:][0]
        starts, stops = self.starts[index], self.stops[index]
        sizes = stops - starts
        owners = np.repeat(np.arange(len(starts)), sizes)
        cells = np.arange(len(owners)) + (stops - np.cumsum(sizes))[owners]
        wanted = self.targets[cells] > 0
        sets: list[tuple[str, ...]] = [()] * len(starts)
        spans = self._read([column.spans for column in self.columns], cells[wanted]) if wanted.any() else []
        for owner, cell in zip(owners[wanted].tolist(), spans, strict=True):
            sets[owner] += (cell,)
        return list(map(Item, self._read([column.texts for column in self.columns], starts), sets))

    def _read(self, columns: Sequence[pd.Series], chosen: np.ndarray) -> list[str]:
        cells, values = self.cells[chosen], np.empty(len(chosen), object)
        for number, column in enumerate(columns):
            own = cells.columns == number
            if len(rows := cells.rows[own]):
                # Sliced first, since Arrow joins all of a column's chunks to take from it.
                values[own] = (
                    column.array[rows.min() : rows.max() + 1].take(rows - rows.min()).to_numpy(object)
                )
        return values.tolist()
