"""A batch's features from the language-model head: surprisal, the lens and attribution."""

from __future__ import annotations

from itertools import pairwise
from typing import Any

import numpy as np
import torch

from layerbank.extract._batches import Batch, Feed
from layerbank.extract._plan import Pass
from layerbank.extract.models.attribution import Attribution
from layerbank.extract.models.model import Call, Model
from layerbank.store.format import (
    ATTRIBUTION,
    CHANCES,
    CORRECTED,
    GUESSES,
    LENS,
    SPECIAL,
    START,
    STOP,
    SURPRISAL,
    TOKEN_ID,
)


class Scores:
    """Fills each array [layer, slot, width] of `values`, feed by feed. They start out as NaN."""

    def __init__(
        self,
        model: Model,
        attribution: Attribution | None,
        step: Pass,
        batch: Batch,
        values: dict[str, Any],
    ) -> None:
        self._model, self._attribution, self._batch = model, attribution, batch
        self._need = step.need
        self._values = values
        self._corrects = CORRECTED.name in values and bool(model.tokenizer.space_mark)
        self._word_ends = np.zeros(len(batch.tokens), bool)
        if self._corrects:
            self._word_ends = _word_ends(batch, model.head.has_space)
        # For each slot, in bits: its token; that its token ends a word; that its token begins as it
        # does.
        self._bits = torch.full(
            (3, len(batch.tokens)), torch.nan, dtype=torch.float32, device=model.device
        )

    def add(self, feed: Feed, call: Call) -> None:
        model = self._model
        send = self._model.send
        tokens = self._batch.tokens[feed.slots]
        scored = (tokens[:, SPECIAL] == 0) & (feed.predictors >= 0)
        ends = self._word_ends[feed.slots]
        places, rows = np.unique(
            np.r_[feed.predictors[scored], feed.places[ends]], return_inverse=True
        )
        if not len(places):
            return
        ids = tokens[scored, TOKEN_ID].astype(np.int64)
        rows, end_rows = np.split(rows, [scored.sum()])
        slots = send(feed.slots[scored])
        states = send(places)
        predictors = send(rows)
        lensed = {
            layer
            for feature in (LENS, GUESSES, CHANCES)
            for layer in self._need.get(feature.name, ())
        }
        for layer in sorted({*lensed, model.info.depth}):
            if layer == model.info.depth:
                last = call.last[states]
            else:
                last = model.final_norm(call.vectors["hidden", layer][states])
            ranks = GUESSES.width(model.info) if layer in lensed else 0
            found = model.head.predict(last, rows, ids, ranks)
            model.check_finite(found.bits)
            self._put(LENS.name, layer, slots, found.bits[:, None])
            self._put(GUESSES.name, layer, slots, found.guesses[predictors].int())
            self._put(CHANCES.name, layer, slots, found.chances[predictors])
        self._bits[0, slots] = found.bits
        self._bits[1, send(feed.slots[ends])] = found.boundaries[send(end_rows), 0]
        self._bits[2, slots] = found.boundaries[predictors, send(1 - model.head.has_space[ids])]
        if self._attribution and len(ids):
            shares = self._attribution.shares(
                call, states[predictors], send(ids), self._need[ATTRIBUTION.name]
            )
            self._values[ATTRIBUTION.name][:, slots] = shares

    def _put(self, name: str, layer: int, slots: Any, values: Any) -> None:
        if layer in self._need.get(name, ()):
            self._values[name][self._need[name].index(layer), slots] = values

    def finish(self) -> None:
        """corrected = surprisal + b after a word's last token - b before its first."""
        surprisal, after, before = self._bits
        if SURPRISAL.name in self._values:
            self._values[SURPRISAL.name][0, :, 0] = surprisal
        if self._corrects:
            plain = np.flatnonzero(self._batch.tokens[:, SPECIAL] == 0)
            counts = self._batch.counts
            firsts = self._model.send(plain[np.searchsorted(plain, np.cumsum(counts) - counts)])
            after = torch.where(self._model.send(self._word_ends), after, 0)
            lost = after.roll(1)
            lost[firsts] = before[firsts]
            self._values[CORRECTED.name][0, :, 0] = surprisal + after - lost


def _word_ends(batch: Batch, has_space: np.ndarray) -> np.ndarray:
    """[slot]: whether its token is the last of its text, or ends a word before a leading space.

    `has_space` is [token id]. Before a line break the next token has none, so no cost moves there.
    """
    ends = np.zeros(len(batch.tokens), bool)
    first = 0
    for item, count in zip(batch.items, batch.counts, strict=True):
        slots = first + np.flatnonzero(batch.tokens[first : first + count, SPECIAL] == 0)
        spans = batch.tokens[slots, START : STOP + 1].tolist()
        text = item.text
        ends[slots[:-1]] = [
            # The bytes of one character share its span, and only the last of them can end a word.
            following >= stop
            and bool(text[start:stop].strip())
            and any(map(str.isspace, text[stop - 1 : stop + 1]))
            for (start, stop), (following, _) in pairwise(spans)
        ]
        ends[slots[:-1]] &= has_space[batch.tokens[slots[1:], TOKEN_ID]]
        ends[slots[-1]] = True
        first += count
    return ends
