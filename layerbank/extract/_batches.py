"""From token tables to batches, with every index that the device needs worked out beforehand.

A batch's *slots* number the tokens that it stores, text after text. A *feed* is one call of the
model, and its *places* count through its rows of tokens. Contexts, windows, masked copies and
shared prefixes differ only in which place gives each slot its values.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, islice
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from layerbank.data.table import parse_spans
from layerbank.extract import _trees
from layerbank.extract._items import STORED, TYPE, WORD, Item
from layerbank.extract._plan import Pass
from layerbank.store.format import SPECIAL, TOKEN_ID, overlapping

if TYPE_CHECKING:
    from layerbank.extract.models.tokenizer import Tokenizer

# The longest sentences are few and far apart, and padding shorter ones to match them would waste
# the most.
_LEAST_FILL = 0.8
_LEAST_BRANCHES = 256  # tokens that a row holds beside a long prefix, whatever the budget
# The columns of a sequence that is fed. A slot is counted within the sequence's text.
_ID, _TYPE, _SLOT = range(3)
_UNSTORED = -1
_PAD = -2


@dataclass(frozen=True)
class Budget:
    """The most that one feed may hold, padding included."""

    tokens: int
    cells: int  # of one attention map

    def rows(self, width: int) -> int:
        """A sequence that exceeds the budget goes alone."""
        return max(min(self.tokens // width, self.cells // width**2), 1)


class Feed(NamedTuple):
    inputs: dict[str, np.ndarray]  # each [row, token]
    slots: np.ndarray  # those that it fills, in order; without gaps, unless it holds masked copies
    places: np.ndarray  # [slot]: where its token is
    predictors: np.ndarray  # [slot]: the place whose last state predicts its token, or -1
    pads: np.ndarray  # the places of the pad states that are stored


class Means(NamedTuple):
    """The slots that are averaged for each vector of a unit."""

    size: int  # the number of vectors
    owners: np.ndarray  # each member's vector, in increasing order
    members: np.ndarray


@dataclass(frozen=True)
class Batch:
    items: Sequence[Item]
    tables: Sequence[np.ndarray]  # of each item's whole input
    tokens: np.ndarray  # the token table of the slots
    counts: np.ndarray  # of each item's slots
    means: dict[str, Means]  # by unit
    feeds: Iterable[Feed]
    shape: tuple[int, int]  # the most rows and tokens of a feed


def batches(
    tokenizer: Tokenizer,
    step: Pass,
    items: Sequence[Item],
    tables: Sequence[np.ndarray],
    budget: Budget,
    tree_limit: int,
) -> Iterator[Batch]:
    """Inputs of up to `tree_limit` tokens share their prefixes. The others go by length."""
    sequences = [_sequence(tokenizer, step, *pair) for pair in zip(items, tables, strict=True)]
    lengths = np.array(list(map(len, sequences)))

    def batch(chosen: Sequence[int], forest: _trees.Forest | None = None) -> Batch:
        return _batch(
            tokenizer,
            step,
            budget,
            forest,
            [items[number] for number in chosen],
            [tables[number] for number in chosen],
            [sequences[number] for number in chosen],
        )

    order = np.argsort(-lengths, kind="stable")
    plain, packed = np.split(order, [np.count_nonzero(lengths > tree_limit)])
    for part in cut(lengths[plain], budget, tokenizer.rope_switch):
        yield batch(plain[part].tolist())
    if len(packed):
        tree = _trees.sort([sequences[number][:, _ID] for number in packed])
        stored = [int(tables[number][:, STORED].sum()) for number in packed]
        most = min(tree_limit, max(int(budget.cells**0.5), lengths[packed[0]] + _LEAST_BRANCHES))
        width = min(_trees.best_width(tree, tokenizer.config.hidden_size), most)
        # Each text gets a whole map of its own, however much of it is shared.
        cells = budget.cells // budget.rows(width) if step.reads("maps") else math.inf
        rows = _trees.pack(tree, stored, width, cells)
        for start in range(0, len(rows), count := budget.rows(width)):
            some = rows[start : start + count]
            chosen = packed[[number for row in some for number in row.inputs]].tolist()
            yield batch(chosen, _trees.lay_out(some, lengths[packed]))


def cut(lengths: np.ndarray, budget: Budget, switch: int | None = None) -> Iterator[slice]:
    """Batches of sequences that are sorted longest first. None straddles `switch`."""
    start = 0
    while start < len(lengths):
        longest = int(lengths[start])
        stop = start + budget.rows(longest)
        shortest = max(_LEAST_FILL * longest, switch + 1 if switch and longest > switch else 0)
        stop = start + int(np.count_nonzero(lengths[start:stop] >= shortest))
        yield slice(start, stop)
        start = stop


def _targets(item: Item, table: np.ndarray) -> list[np.ndarray]:
    """The tokens of each of the item's targets."""
    return overlapping(table, [span for _, spans in item.targets for span in parse_spans(spans)])


def _sequence(tokenizer: Tokenizer, step: Pass, item: Item, table: np.ndarray) -> np.ndarray:
    """The whole input as this pass runs it."""
    sequence = table[:, [TOKEN_ID, TYPE, STORED]]
    sequence[:, _SLOT] = np.cumsum(table[:, STORED]) * table[:, STORED] - 1
    if step.masks_targets:
        sequence[np.concatenate(_targets(item, table)), _ID] = tokenizer.mask_id
    if step.length:
        pads = np.tile(
            [tokenizer.pad_id, 0, _PAD], (max(step.length - table[:, STORED].sum(), 0), 1)
        )
        sequence = np.concatenate([sequence, pads])
    return sequence


def _windows(tokenizer: Tokenizer, table: np.ndarray, sequence: np.ndarray) -> Iterator[np.ndarray]:
    """Each window that gives some token its values, between the special tokens around the whole."""
    window = tokenizer.source.options.window
    plain = np.flatnonzero(table[:, SPECIAL] == 0)
    first = plain[0]
    size = plain[-1] + 1 - plain[0]
    # The start token counts even if it is left out, so that the windows are the same either way.
    room = (window or 0) - (len(table) - size) - (tokenizer.causal and tokenizer.lacks_start(table))
    if size <= room:
        yield sequence
        return
    starts = np.arange(0, size - room + room // 2, room // 2)
    owners = np.zeros(size, np.int64)
    margins = np.full(size, -1)
    for number, start in enumerate(starts):
        held = slice(start, min(start + room, size))
        offsets = np.arange(held.stop - start)
        margin = 0 * offsets if tokenizer.causal else np.minimum(offsets, offsets[::-1])
        owners[held][margin > margins[held]] = number
        margins[held] = np.maximum(margin, margins[held])
    owners = np.pad(
        owners, (first, len(sequence) - first - size), constant_values=(0, len(starts) - 1)
    )
    for number, start in enumerate(starts):
        shown = np.r_[
            :first, first + start : first + min(start + room, size), first + size : len(sequence)
        ]
        part = sequence[shown]
        part[owners[shown] != number, _SLOT] = _UNSTORED
        if part[:, _SLOT].max() >= 0:
            yield part


def _masked_copies(
    tokenizer: Tokenizer, table: np.ndarray, sequence: np.ndarray
) -> Iterator[np.ndarray]:
    """For each token, a copy with it and the rest of its word masked (Kauf and Ivanova 2023)."""
    stored = table[table[:, STORED] > 0]
    for position in np.flatnonzero(sequence[:, _SLOT] >= 0):
        if not stored[slot := sequence[position, _SLOT], SPECIAL]:
            after = stored[slot : slot + len(sequence) - position]
            masked = sequence.copy()
            rest = (after[:, WORD] == after[0, WORD]) & (after[:, SPECIAL] == 0)
            # A window may end inside the word, and its closing tokens are then not a part of it.
            rest &= sequence[position : position + len(after), _ID] == after[:, TOKEN_ID]
            masked[position + np.flatnonzero(rest), _ID] = tokenizer.mask_id
            masked[:, _SLOT], masked[position, _SLOT] = _UNSTORED, slot
            yield masked


def _batch(
    tokenizer: Tokenizer,
    step: Pass,
    budget: Budget,
    forest: _trees.Forest | None,
    items: list[Item],
    tables: list[np.ndarray],
    sequences: list[np.ndarray],
) -> Batch:
    stored = [table[table[:, STORED] > 0] for table in tables]
    counts = np.array(list(map(len, stored)))
    window = tokenizer.source.options.window
    firsts = np.cumsum(counts) - counts
    tokens = np.concatenate(stored)

    def parts() -> Iterator[tuple[int, np.ndarray]]:
        for first, table, sequence in zip(firsts, tables, sequences, strict=True):
            for part in _windows(tokenizer, table, sequence) if window else [sequence]:
                copies = _masked_copies(tokenizer, table, part) if step.masks_each else [part]
                yield from ((first, each) for each in copies)

    width = min(max(map(len, sequences)), window or tokenizer.positions)
    rows = budget.rows(width) if (window and not forest) or step.masks_each else len(items)
    every = parts()
    feeds = (_feed(tokenizer, some, forest) for some in iter(lambda: list(islice(every, rows)), []))
    means = {
        unit: _MEANS[unit](items, stored, firsts, tokens) for unit in step.units & _MEANS.keys()
    }
    shape = forest.ends.shape if forest else (rows, width)
    # Masked copies are many, so each feed of them is made only when its turn comes.
    return Batch(
        items, tables, tokens, counts, means, feeds if step.masks_each else list(feeds), shape
    )


def _feed(
    tokenizer: Tokenizer, parts: list[tuple[int, np.ndarray]], forest: _trees.Forest | None
) -> Feed:
    """`parts` are sequences, each with the first slot of its text."""
    firsts, sequences = zip(*parts, strict=True)
    sizes = np.array(list(map(len, sequences)))
    tokens = np.concatenate(sequences)
    positions = np.arange(len(tokens)) - np.repeat(np.cumsum(sizes) - sizes, sizes)
    shape = forest.ends.shape if forest else (len(sizes), sizes.max())
    places = (
        forest.places if forest else np.repeat(np.arange(len(sizes)) * shape[1], sizes) + positions
    )

    def spread(values: np.ndarray, filler: int = 0) -> np.ndarray:
        array = np.full(shape, filler, np.int64)
        array.reshape(-1)[places] = values
        return array

    inputs = {"input_ids": spread(tokens[:, _ID], tokenizer.pad_id or 0)}
    slots = tokens[:, _SLOT]
    if forest:
        inputs |= {"position_ids": spread(positions), "ends": forest.ends}
    else:
        inputs["attention_mask"] = spread(slots != _PAD)
    if tokenizer.has_types:
        inputs["token_type_ids"] = spread(tokens[:, _TYPE])
    predictors = np.where(positions > 0, np.roll(places, 1), -1) if tokenizer.causal else places
    stored = slots >= 0
    pads = places[slots == _PAD]
    return Feed(
        inputs, (slots + np.repeat(firsts, sizes))[stored], places[stored], predictors[stored], pads
    )


def _pooled(
    items: list[Item], stored: list[np.ndarray], firsts: np.ndarray, tokens: np.ndarray
) -> Means:
    """Each text's mean, then each one's first token, then each one's last."""
    count = len(items)
    stops = np.r_[firsts[1:], len(tokens)]
    owners = np.r_[np.repeat(np.arange(count), stops - firsts), count : 3 * count]
    return Means(3 * count, owners, np.r_[: len(tokens), firsts, stops - 1])


def _content(
    items: list[Item], stored: list[np.ndarray], firsts: np.ndarray, tokens: np.ndarray
) -> Means:
    """Of a causal model, so an input's first token counts only where it stands alone."""
    chosen = tokens[:, SPECIAL] == 0
    has_others = np.add.reduceat(chosen, firsts, dtype=np.int64) > 1
    chosen[firsts[has_others & [not item.context for item in items]]] = False
    members = np.flatnonzero(chosen)
    return Means(len(items), np.searchsorted(firsts, members, "right") - 1, members)


def _target(
    items: list[Item], stored: list[np.ndarray], firsts: np.ndarray, tokens: np.ndarray
) -> Means:
    targets = [
        first + found
        for item, table, first in zip(items, stored, firsts, strict=True)
        if item.targets
        for found in _targets(item, table)
    ]
    owners = np.repeat(np.arange(len(targets)), list(map(len, targets)) or 0)
    return Means(len(targets), owners, np.fromiter(chain.from_iterable(targets), np.int64))


_MEANS = {"pooled": _pooled, "content": _content, "target": _target}
