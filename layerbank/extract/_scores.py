"""A batch's features from the language-model head: surprisal, the lens and attribution."""

from __future__ import annotations

from typing import Any

import numpy as np
import torch

from layerbank.extract._batches import Batch, Feed
from layerbank.extract._plan import Pass
from layerbank.extract._ragged import Ragged
from layerbank.extract._tables import AT_SPACE
from layerbank.extract.models.attribution import Attribution
from layerbank.extract.models.head import Prediction
from layerbank.extract.models.model import Model
from layerbank.extract.models.wiring import LAST, Tap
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


class Scoring:
    """What a pass asks of the head. Making one proves what that relies on."""

    def __init__(self, model: Model, step: Pass) -> None:
        self.model = model
        self.need = step.need
        self.lensed = {
            layer for part in (LENS, GUESSES, CHANCES) for layer in self.need.get(part.name, ())
        }
        self.lens_taps = {("hidden", layer) for layer in self.lensed - {model.info.depth}}
        # Finding it runs the model, which cannot be done amid a pass.
        self.final_norm: Any = model.final_norm if self.lensed else None
        self.attribution = None
        self.kept_taps: set[Tap] = set()  # until the last state is known
        if ATTRIBUTION.name in self.need:
            model.check_sums()
            self.attribution = Attribution(model)
            self.kept_taps.update(self.attribution.taps(self.need[ATTRIBUTION.name]))
        self.taps = {LAST, *self.lens_taps, *self.kept_taps}


class Scores:
    """Fills each array [layer, slot, width] of `values`, feed by feed. They start out as NaN."""

    def __init__(self, scoring: Scoring, batch: Batch, values: dict[str, Any]) -> None:
        model = scoring.model
        slots = len(batch.stored.values)
        self._scoring = scoring
        self._model = model
        self._stored = batch.stored
        self._values = values
        self._corrects = CORRECTED.name in values and bool(model.tokenizer.space_mark)
        self._word_ends = np.zeros(slots, bool)
        if self._corrects:
            self._word_ends = _word_ends(batch.stored, model.head.has_space)
        # For each slot, in bits: its token; that its token ends a word; that its token begins as it
        # does.
        self._bits = torch.full((3, slots), torch.nan, dtype=torch.float32, device=model.device)
        self._worst = torch.zeros(1, dtype=torch.float32, device=model.device)
        self._kept: dict[Tap, Any] = {}
        self._sent: dict[str, Any] = {}

    def begin(self, feed: Feed) -> dict[str, np.ndarray]:
        """The indices that `receive` needs on the device for this feed."""
        tokens = self._stored.values[feed.slots]
        scored = np.flatnonzero((tokens[:, SPECIAL] == 0) & (feed.predictors >= 0))
        scored = scored[np.argsort(feed.predictors[scored], kind="stable")]
        ends = self._word_ends[feed.slots]
        read = np.concatenate([feed.predictors[scored], feed.places[ends]])
        places, rows = np.unique(read, return_inverse=True)
        self._rows, end_rows = np.split(rows, [len(scored)])
        ids = tokens[scored, TOKEN_ID].astype(np.int64)
        indices = {
            "places": places,  # of the states that go through the head
            "slots": feed.slots[scored],
            "rows": self._rows,  # among those states, the one that predicts each slot
            "ids": ids,
        }
        if self._corrects:
            in_text = _in_text(self._stored)
            indices |= {
                "end slots": feed.slots[ends],
                "end rows": end_rows,
                "lacks space": 1 - self._model.head.has_space[ids].astype(np.int64),
                "word ends": self._word_ends,
                "first slots": in_text.values[in_text.starts],
            }
        return indices

    def receive(self, tap: Tap, values: Any, sent: dict[str, Any]) -> None:
        self._sent = sent
        if not len(sent["places"]):
            return
        if tap in self._scoring.kept_taps:
            self._kept[tap] = values
        if tap in self._scoring.lens_taps:
            self._predict(self._scoring.final_norm(values[sent["places"]]), tap[1])
        if tap == LAST:
            self._score(self._predict(values[sent["places"]], self._model.info.depth))
            self._attribute()

    def _predict(self, states: Any, layer: int) -> Prediction:
        sent = self._sent
        ranks = GUESSES.width(self._model.info) if layer in self._scoring.lensed else 0
        found = self._model.head.predict(states, self._rows, sent["rows"], sent["ids"], ranks)
        self._worst = torch.cat([self._worst, found.bits.abs()]).amax(0, keepdim=True)
        if ranks:
            self._put(LENS.name, layer, found.bits[:, None])
            self._put(GUESSES.name, layer, found.guesses[sent["rows"]].int())
            self._put(CHANCES.name, layer, found.chances[sent["rows"]])
        return found

    def _put(self, name: str, layer: int, values: Any) -> None:
        layers = self._scoring.need.get(name, ())
        if layer in layers:
            self._values[name][layers.index(layer), self._sent["slots"]] = values

    def _score(self, found: Prediction) -> None:
        sent = self._sent
        self._bits[0, sent["slots"]] = found.bits
        if self._corrects:
            self._bits[1, sent["end slots"]] = found.boundaries[sent["end rows"], 0]
            self._bits[2, sent["slots"]] = found.boundaries[sent["rows"], sent["lacks space"]]

    def _attribute(self) -> None:
        sent = self._sent
        if self._scoring.attribution and len(sent["ids"]):
            places = sent["places"][sent["rows"]]
            layers = self._scoring.need[ATTRIBUTION.name]
            shares = self._scoring.attribution.shares(self._kept, places, sent["ids"], layers)
            self._values[ATTRIBUTION.name][:, sent["slots"]] = shares
        self._kept.clear()

    def finish(self) -> Any:
        """Returns the most bits of any prediction, which shows an inf or a NaN among them.

        corrected = surprisal + b after a word's last token - b before its first.
        """
        surprisal, after, before = self._bits
        if SURPRISAL.name in self._values:
            self._values[SURPRISAL.name][0, :, 0] = surprisal
        if self._corrects:
            firsts = self._sent["first slots"]
            after = torch.where(self._sent["word ends"], after, 0)
            lost = after.roll(1)
            lost[firsts] = before[firsts]
            self._values[CORRECTED.name][0, :, 0] = surprisal + after - lost
        return self._worst


def _in_text(stored: Ragged) -> Ragged:
    """Each text's slots, less those of special tokens."""
    is_plain = stored.values[:, SPECIAL] == 0
    return Ragged(np.flatnonzero(is_plain), stored.count(is_plain))


def _word_ends(stored: Ragged, has_space: np.ndarray) -> np.ndarray:
    """[slot]: whether its token is the last of its text, or ends a word before a leading space.

    `has_space` is [token id]. Before a line break the next token has none, so no cost moves there.
    """
    slots = _in_text(stored)
    tokens = stored.values[slots.values[:-1]]
    following = stored.values[slots.values[1:]]
    # The bytes of one character share its span, and only the last of them can end a word.
    is_before_space = (tokens[:, AT_SPACE] > 0) & (following[:, START] >= tokens[:, STOP])
    ends = np.zeros(len(stored.values), bool)
    ends[slots.values[:-1]] = is_before_space & has_space[following[:, TOKEN_ID]]
    ends[slots.values[slots.stops - 1]] = True
    return ends
