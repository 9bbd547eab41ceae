"""From texts to batches of similar length, with every index that the device needs worked out beforehand."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from layerbank.data.table import parse_spans
from layerbank.errors import LayerbankError
from layerbank.extract._items import Item
from layerbank.extract._plan import Pass
from layerbank.store.format import overlapping, target_keys, text_keys

if TYPE_CHECKING:
    from layerbank.extract.models._tokenizer import Tokenizer


# The longest sentences are few and far apart, and padding shorter ones to match them would waste the most.
_LEAST_FILL = 0.8


@dataclass(frozen=True)
class Budget:
    """The most that one batch may hold, padding included."""

    tokens: int
    cells: int  # of one attention map

    def rows(self, width: int) -> int:
        """A sequence that exceeds the budget goes alone."""
        return max(min(self.tokens // width, self.cells // width**2), 1)


@dataclass(frozen=True)
class Batch:
    """Positions count through the batch's padded tokens, row after row."""

    step: Pass
    items: Sequence[Item]
    tables: Sequence[np.ndarray]  # each [token, (id, start, stop, special, word)]
    lengths: np.ndarray
    text_keys: np.ndarray
    target_keys: np.ndarray
    target_counts: np.ndarray  # for each target key
    indexes: dict[str, np.ndarray]  # all that goes to the device
    room: int  # the most sequences in one call of the model

    @property
    def tokens(self) -> int:
        return int(self.step.cost(self.lengths, self.indexes["own"].sum(1)).sum())


def cut(lengths: np.ndarray, budget: Budget, switch: int | None = None) -> Iterator[slice]:
    """Batches of sequences that are sorted longest first.

    No batch holds lengths on both sides of `switch`.
    """
    start = 0
    while start < len(lengths):
        longest = int(lengths[start])
        stop = start + budget.rows(longest)
        shortest = max(_LEAST_FILL * longest, switch + 1 if switch and longest > switch else 0)
        stop = start + int(np.count_nonzero(lengths[start:stop] >= shortest))
        yield slice(start, stop)
        start = stop


def tokenize(tokenizer: Tokenizer, step: Pass, items: Sequence[Item]) -> list[np.ndarray]:
    tables = []
    encoded = tokenizer.encode([item.text for item in items], words=step.masks_each)
    for item, table in zip(items, encoded, strict=True):
        if isinstance(table, str):  # every text was checked, but on the machine that made the plan
            raise LayerbankError(
                f"On this worker, the text {item.text[:60]!r} {table}, although it passed the check before "
                "the run. Install the same versions of transformers and tokenizers on every worker."
            )
        tables.append(table)
    return tables


def assemble(
    tokenizer: Tokenizer, step: Pass, items: Sequence[Item], tables: Sequence[np.ndarray], budget: Budget
) -> Batch:
    lengths = np.array([len(table) for table in tables])
    width = max(int(lengths.max()), step.length)
    mask = np.arange(width) < lengths[:, None]  # [batch, token]
    ids = np.full(mask.shape, tokenizer.pad_id or 0, np.int64)
    tokens, own = np.concatenate(tables), mask.copy()
    ids[mask], own[mask] = tokens[:, 0], tokens[:, 3] == 0
    first = np.arange(len(items)) * width
    indexes = {"ids": ids, "mask": mask.astype(np.int64), "own": own, "first": first}
    indexes |= {"last": first + lengths - 1, "real": np.flatnonzero(mask), "pads": np.flatnonzero(~mask)}
    if step.last_map:
        indexes["cells"] = np.flatnonzero(mask[:, :, None] & mask[:, None, :])
    if step.masks_each:
        indexes["words"] = np.full(mask.shape, -1)
        indexes["words"][own] = tokens[tokens[:, 3] == 0, 4]

    sets = [(row, cell, parse_spans(cell)) for row, item in enumerate(items) for cell in item.spans]
    targets = [first[row] + found for row, _, spans in sets for found in overlapping(tables[row], spans)]
    if targets:
        sizes = np.array([len(target) for target in targets])
        pieces = np.concatenate(targets)
        indexes |= {"pieces": pieces, "owners": np.repeat(np.arange(len(targets)), sizes), "sizes": sizes}
        if step.masks_targets:
            ids.reshape(-1)[pieces] = tokenizer.mask_id
    return Batch(
        step,
        items,
        tables,
        lengths,
        text_keys(item.text for item in items),
        target_keys((items[row].text, cell) for row, cell, _ in sets),
        np.array([len(spans) for _, _, spans in sets], np.int64),
        indexes,
        budget.rows(width) if step.masks_each else len(items),
    )
