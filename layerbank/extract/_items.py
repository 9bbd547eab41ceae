"""The sequences to run, as places in the table: a large corpus holds no Python object for each."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise, repeat
from operator import attrgetter
from typing import Any, NamedTuple

import numpy as np

from layerbank.store.format import SPECIAL, Cells, Column

# While a model runs, a token table has these columns after the store's four: the tokenizer's number
# for the token's word, its token type, and 1 if it is stored, which a context's tokens are not.
WORD, TYPE, STORED, COLUMNS = range(4, 8)

_CHARACTERS_AT_ONCE = 2**20  # a tokenizer's lists take some 60 bytes a character


class Item(NamedTuple):
    """One input to run: a text in its context, with each set of its targets that is wanted."""

    text: str
    context: str = ""
    is_conversation: bool = False  # then `context` is all its messages, as JSON
    key: bytes = b""
    targets: tuple[tuple[bytes, str], ...] = ()  # each set's key and spans
    tools: str = ""  # those of a conversation, as JSON


def token_counts(table: np.ndarray) -> tuple[int, int, int]:
    """Of an input: all its tokens, those that are stored, and those of its text."""
    stored = table[:, STORED] > 0
    return (
        len(table),
        int(np.count_nonzero(stored)),
        int(np.count_nonzero(stored > table[:, SPECIAL])),
    )


def portions(items: Sequence[Item], most: int) -> Iterator[list[Item]]:
    """At most `most` items at a time, and fewer if they are long."""
    for start in range(0, len(items), most):
        some = items[start : start + most]
        sizes = np.array([len(item.text) + len(item.context) for item in some])
        cuts = np.flatnonzero(np.diff((np.cumsum(sizes) - 1) // _CHARACTERS_AT_ONCE)) + 1
        yield from (list(some[first:stop]) for first, stop in pairwise([0, *cuts, len(some)]))


@dataclass(frozen=True, eq=False)
class Items(Sequence[Item]):
    """Each item is a run of cells with one text. A slice is a plain list, fit for a worker."""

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
        for some in portions(self, 4096):
            yield from some

    def __getitem__(self, index: Any) -> Any:
        if not isinstance(index, slice):
            return self.take(np.array([index]))[:][0]
        starts = self.starts[index]
        stops = self.stops[index]
        sizes = stops - starts
        owners = np.repeat(np.arange(len(starts)), sizes)
        cells = np.arange(len(owners)) + (stops - np.cumsum(sizes))[owners]
        owners = owners[self.targets[cells] > 0]
        cells = cells[self.targets[cells] > 0]
        targets: list[tuple[tuple[bytes, str], ...]] = [()] * len(starts)
        for owner, key, spans in zip(
            owners, self.target_keys[cells], self._read("spans", cells), strict=True
        ):
            targets[owner] += ((bytes(key), spans),)
        texts = self._read("texts", starts)
        contexts = self._read("contexts", starts)
        keys = self.cells.keys[starts].tolist()
        column = self.columns[0]
        tools = self._read("tools", starts) if column.dataset.schema.tools else repeat("")
        return list(map(Item, texts, contexts, repeat(column.conversations), keys, targets, tools))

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
