"""The sequences to run, as places in the table: a large corpus holds no Python object for each."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import repeat
from operator import attrgetter
from typing import NamedTuple

import numpy as np

from layerbank.extract._ragged import Ragged
from layerbank.extract._tables import TARGET, Inputs, portions
from layerbank.store.format import Cells, Column

_ITEMS_AT_ONCE = 2048
_CHARACTERS_AT_ONCE = 2**20  # a tokenizer's lists take some 60 bytes a character


class Item(NamedTuple):
    """One input to tokenize: a text in its context."""

    text: str
    context: str = ""
    is_conversation: bool = False  # then `context` is all its messages, as JSON
    tools: str = ""  # those of a conversation, as JSON


@dataclass(frozen=True, eq=False)
class Items:
    """Each item is a run of cells with one text."""

    columns: Sequence[Column]
    cells: Cells  # with the keys of their texts
    target_keys: np.ndarray  # [cell]
    targets: np.ndarray  # [cell]: how many of its targets are wanted, which is all or none
    starts: np.ndarray
    stops: np.ndarray

    @classmethod
    def each(cls, columns: Sequence[Column], cells: Cells, *, with_targets: bool) -> Items:
        """An item for each cell. With targets, the cells have their targets' keys."""
        keys = np.empty_like(cells.keys)
        targets = np.zeros(len(cells.keys), np.int32)
        for number, column in enumerate(columns):
            chosen = cells.columns == number
            keys[chosen] = column.keys("text", cells.rows[chosen])
            if with_targets:
                targets[chosen] = column.target_counts[cells.rows[chosen]]
        edges = np.arange(len(keys) + 1, dtype=np.int32)
        return cls(columns, replace(cells, keys=keys), cells.keys, targets, edges[:-1], edges[1:])

    @classmethod
    def joined(cls, parts: Sequence[Items], order: np.ndarray, edges: np.ndarray) -> Items:
        """The cells of all parts in `order`, with an item between each two `edges`."""

        def field(name: str) -> np.ndarray:
            return np.concatenate(list(map(attrgetter(name), parts)))[order]

        cells = Cells(field("cells.keys"), field("cells.columns"), field("cells.rows"))
        return cls(
            parts[0].columns, cells, field("target_keys"), field("targets"), edges[:-1], edges[1:]
        )

    def take(self, chosen: np.ndarray | slice) -> Items:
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

    def in_portions(self) -> Iterator[list[Item]]:
        """Some thousands at a time, and fewer if they are long."""
        column = self.columns[0]
        for first in range(0, len(self), _ITEMS_AT_ONCE):
            cells = self.starts[first : first + _ITEMS_AT_ONCE]
            texts = self._read("texts", cells)
            contexts = self._read("contexts", cells)
            tools = self._read("tools", cells) if column.dataset.schema.tools else repeat("")
            items = list(map(Item, texts, contexts, repeat(column.conversations), tools))
            sizes = np.add(list(map(len, texts)), list(map(len, contexts)))
            yield from (items[part] for part in portions(sizes, _CHARACTERS_AT_ONCE))

    def text(self, number: int) -> str:
        return self._read("texts", self.starts[[number]])[0]

    def wanted_targets(self) -> Ragged:
        """Each item's targets, as `TARGET` records."""
        cells = Ragged.ranges(self.starts, self.stops - self.starts)
        cells = cells.where(self.targets[cells.values] > 0)
        counts = self.targets[cells.values]
        offsets = " ".join(self._read("spans", cells.values)).replace(":", " ").split()
        targets = np.empty(counts.sum(), TARGET)
        targets["key"] = np.repeat(self.target_keys[cells.values], counts)
        targets["start"], targets["stop"] = np.array(offsets, np.int32).reshape(-1, 2).T
        return Ragged(targets, np.bincount(np.repeat(cells.owners, counts), minlength=len(self)))

    def inputs(self) -> Inputs:
        has_context = np.zeros(len(self), bool)
        cells = self.cells[self.starts]
        for number, column in enumerate(self.columns):
            if column.meaning.context:
                here = cells.columns == number
                has_context[here] = (column.contexts != "").to_numpy(bool)[cells.rows[here]]
        return Inputs(self.keys, has_context, self.wanted_targets())

    def _read(self, series: str, chosen: np.ndarray) -> list[str]:
        cells = self.cells[chosen]
        values = np.empty(len(chosen), object)
        for number, column in enumerate(self.columns):
            in_column = cells.columns == number
            if len(rows := cells.rows[in_column]):
                # Sliced first, since Arrow joins all of a column's chunks to take from it.
                stretch = getattr(column, series).array[rows.min() : rows.max() + 1]
                values[in_column] = stretch.take(rows - rows.min()).to_numpy(object)
        return values.tolist()
