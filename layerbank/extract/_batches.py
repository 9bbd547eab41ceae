"""From token tables to batches, with every index that the device needs worked out beforehand.

A batch's *slots* number the tokens that it stores, text after text. A *feed* is one call of the
model, and its *places* count through its rows of tokens. Contexts, windows, masked copies and
shared prefixes differ only in which place gives each slot its values.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from layerbank.extract import _trees
from layerbank.extract._plan import Pass
from layerbank.extract._ragged import Ragged
from layerbank.extract._tables import (
    COLUMNS,
    STORED,
    TYPE,
    WORD,
    Inputs,
    target_tokens,
    token_counts,
)
from layerbank.store.format import SPECIAL, TOKEN_ID, ModelInfo

if TYPE_CHECKING:
    from layerbank.extract.models.tokenizer import Tokenizer

# The longest sentences are few and far apart, and padding shorter ones to match them would waste
# the most.
_LEAST_FILL = 0.8
_LEAST_BRANCHES = 256  # tokens that a row holds beside a long prefix, whatever the budget
# A *sequence* is a token table as it is fed. One column then holds each token's slot, or one of
# these two marks.
_SLOT = STORED
_UNSTORED = -1
_PAD = -2


@dataclass(frozen=True)
class Budget:
    """The most that one feed may hold, padding included, and the most that one batch may give."""

    tokens: int
    cells: int  # of one attention map
    size: int  # of the features, in bytes

    def rows(self, width: int) -> int:
        """A sequence that exceeds the budget goes alone."""
        return max(min(self.tokens // width, self.cells // width**2), 1)


class Feed(NamedTuple):
    inputs: dict[str, np.ndarray]  # each [row, token]
    slots: np.ndarray  # those that it fills, in order; without gaps, unless it holds masked copies
    places: np.ndarray  # [slot]: where its token is
    predictors: np.ndarray  # [slot]: the place whose last state predicts its token, or -1
    pads: np.ndarray  # the places of the pad states that are stored


@dataclass(frozen=True)
class Batch:
    inputs: Inputs
    tables: Ragged  # of the whole inputs
    stored: Ragged  # the token tables of the slots
    means: dict[str, Ragged]  # by unit: for each of its vectors, the slots that are averaged
    feeds: Iterable[Feed]
    shape: tuple[int, int]  # the most rows and tokens of a feed
    is_one_feed: bool
    cost: int  # as in `Pass.costs`


class Batcher(NamedTuple):
    tokenizer: Tokenizer
    info: ModelInfo
    step: Pass
    budget: Budget
    tree_limit: int  # inputs of up to so many tokens share their prefixes. The others go by length.

    def batches(self, inputs: Inputs, tables: Ragged) -> Iterator[Batch]:
        counts = token_counts(tables)
        stored = counts[:, 1]
        lengths = tables.lengths + self.step.pads(stored)
        costs = self.step.costs(self.info, counts)
        sizes = self.step.in_memory.sizes(self.info, stored, inputs.targets.lengths)

        def batch(chosen: np.ndarray, forest: _trees.Forest | None = None) -> Batch:
            cost = int(costs[chosen].sum())
            return self._batch(inputs.take(chosen), tables.take(chosen), forest, cost)

        order = np.argsort(-lengths, kind="stable")
        plain, packed = np.split(order, [np.count_nonzero(lengths > self.tree_limit)])
        for part in cut(lengths[plain], sizes[plain], self.budget, self.tokenizer.rope_switch):
            yield batch(plain[part])
        if len(packed):
            ids = Ragged(tables.values[:, TOKEN_ID], tables.lengths).take(packed)
            for rows in self._forests(_trees.sort(ids), stored[packed], sizes[packed]):
                chosen = np.concatenate([row.inputs for row in rows])
                yield batch(packed[chosen], _trees.lay_out(rows))

    def _forests(
        self, tree: _trees.Tree, stored: np.ndarray, sizes: np.ndarray
    ) -> Iterator[list[_trees.Tree]]:
        """The rows of each batch."""
        budget = self.budget
        widest = max(int(budget.cells**0.5), int(tree.lengths.max()) + _LEAST_BRANCHES)
        width = min(_trees.best_width(tree, self.info.width), widest, self.tree_limit)
        rows = _trees.pack(tree, stored, sizes, width, budget.size)
        row_sizes = np.array([sizes[row.inputs].sum() for row in rows])
        for part in cut(np.full(len(rows), width), row_sizes, budget):
            yield rows[part]

    def _batch(
        self, inputs: Inputs, tables: Ragged, forest: _trees.Forest | None, cost: int
    ) -> Batch:
        is_stored = tables.values[:, STORED] > 0
        stored = tables.where(is_stored)
        sequences = Ragged(tables.values.copy(), tables.lengths)
        sequences.values[:, _SLOT] = np.where(is_stored, np.cumsum(is_stored) - 1, _UNSTORED)
        means = {unit: _MEANS[unit](inputs, stored) for unit in self.step.units & _MEANS.keys()}
        if self.step.masks_targets:
            masked = np.flatnonzero(is_stored)[means["target"].values]
            sequences.values[masked, TOKEN_ID] = self.tokenizer.mask_id
        if self.step.length:
            pad = np.zeros(COLUMNS, np.int32)
            pad[[TOKEN_ID, _SLOT]] = self.tokenizer.pad_id or 0, _PAD
            sequences = sequences.inserted(sequences.stops, self.step.pads(stored.lengths), pad)
        has_windows = self.tokenizer.source.options.window and not forest
        if has_windows:
            windows = [part for whole in sequences for part in _windows(self.tokenizer, whole)]
            sequences = Ragged(np.concatenate(windows), np.array(list(map(len, windows))))

        width = int(sequences.lengths.max())
        rows = self.budget.rows(width) if has_windows or self.step.masks_each else len(sequences)
        feeds: Iterable[Feed]
        if self.step.masks_each:  # copies are many, so each feed is made only when its turn comes
            feeds = _MaskedFeeds(self.tokenizer, sequences, rows)
        elif rows < len(sequences):
            parts = (slice(start, start + rows) for start in range(0, len(sequences), rows))
            feeds = [_feed(self.tokenizer, sequences.take(part)) for part in parts]
        else:
            feeds = [_feed(self.tokenizer, sequences, forest)]
        shape = forest.ends.shape if forest else (rows, width)
        is_one_feed = rows >= len(sequences) and not self.step.masks_each
        return Batch(inputs, tables, stored, means, feeds, shape, is_one_feed, cost)


def cut(
    lengths: np.ndarray, sizes: np.ndarray, budget: Budget, switch: int | None = None
) -> Iterator[slice]:
    """Batches of sequences that are sorted longest first. None straddles the length `switch`."""
    start = 0
    while start < len(lengths):
        longest = int(lengths[start])
        most = slice(start, start + budget.rows(longest))
        shortest = max(_LEAST_FILL * longest, switch + 1 if switch and longest > switch else 0)
        fits = (lengths[most] >= shortest) & (np.cumsum(sizes[most]) <= budget.size)
        stop = start + max(int(np.count_nonzero(fits)), 1)
        yield slice(start, stop)
        start = stop


def _windows(tokenizer: Tokenizer, sequence: np.ndarray) -> Iterator[np.ndarray]:
    """Each window that gives some token its values, between the special tokens around the whole."""
    window = tokenizer.source.options.window
    plain = np.flatnonzero(sequence[:, SPECIAL] == 0)
    first = plain[0]
    size = plain[-1] + 1 - plain[0]
    # The start token counts even if it is left out, so that the windows are the same either way.
    left_out = int(tokenizer.causal and tokenizer.lacks_start(sequence[0]))
    room = (window or 0) - (len(sequence) - size) - left_out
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


@dataclass(frozen=True)
class _MaskedFeeds:
    """For each token, a copy with it and the rest of its word masked (Kauf and Ivanova 2023)."""

    tokenizer: Tokenizer
    sequences: Ragged
    rows: int  # in a feed

    def __iter__(self) -> Iterator[Feed]:
        tokens = self.sequences.values
        scored = np.flatnonzero((tokens[:, _SLOT] >= 0) & (tokens[:, SPECIAL] == 0))
        for start in range(0, len(scored), self.rows):
            yield _feed(self.tokenizer, self._copies(scored[start : start + self.rows]))

    def _copies(self, scored: np.ndarray) -> Ragged:
        sequences = self.sequences
        copies = sequences.take(sequences.owners[scored])
        tokens = copies.values
        distances = copies.positions - copies.each(sequences.positions[scored])
        in_word = tokens[:, WORD] == copies.each(sequences.values[scored, WORD])
        is_masked = in_word & (distances >= 0) & (tokens[:, SPECIAL] == 0)
        tokens[is_masked, TOKEN_ID] = self.tokenizer.mask_id
        tokens[distances != 0, _SLOT] = _UNSTORED
        return copies


def _feed(tokenizer: Tokenizer, sequences: Ragged, forest: _trees.Forest | None = None) -> Feed:
    tokens = sequences.values
    positions = sequences.positions
    shape = forest.ends.shape if forest else (len(sequences), sequences.lengths.max())
    places = forest.places if forest else sequences.owners * shape[1] + positions

    def spread(values: np.ndarray, filler: int = 0) -> np.ndarray:
        array = np.full(shape, filler, np.int64)
        array.reshape(-1)[places] = values
        return array

    inputs = {"input_ids": spread(tokens[:, TOKEN_ID], tokenizer.pad_id or 0)}
    slots = tokens[:, _SLOT].astype(np.int64)
    if forest:
        inputs |= {"position_ids": spread(positions), "ends": forest.ends}
    else:
        inputs["attention_mask"] = spread(slots != _PAD)
    if tokenizer.has_types:
        inputs["token_type_ids"] = spread(tokens[:, TYPE])
    predictors = np.where(positions > 0, np.roll(places, 1), -1) if tokenizer.causal else places
    stored = slots >= 0
    return Feed(inputs, slots[stored], places[stored], predictors[stored], places[slots == _PAD])


def _pooled(inputs: Inputs, stored: Ragged) -> Ragged:
    """Each text's mean, then each one's first token, then each one's last."""
    slots = np.concatenate([np.arange(len(stored.values)), stored.starts, stored.stops - 1])
    return Ragged(slots, np.concatenate([stored.lengths, np.ones(2 * len(stored), np.int64)]))


def _content(inputs: Inputs, stored: Ragged) -> Ragged:
    """Of a causal model, so an input's first token counts only where it stands alone."""
    chosen = stored.values[:, SPECIAL] == 0
    has_others = stored.count(chosen) > 1
    chosen[stored.starts[has_others & ~inputs.has_context]] = False
    return Ragged(np.flatnonzero(chosen), stored.count(chosen))


def _target(inputs: Inputs, stored: Ragged) -> Ragged:
    return target_tokens(stored, inputs.targets)


_MEANS = {"pooled": _pooled, "content": _content, "target": _target}
