"""From one layer of a feed to a unit's rows: tokens, means of tokens, or cells of attention."""

from __future__ import annotations

from typing import Any, Protocol

import numpy as np
import torch

from layerbank.extract._batches import Batch, Feed
from layerbank.extract._ragged import Ragged


class Reducer(Protocol):
    indices: dict[str, np.ndarray]  # which are sent to the device before the model runs

    def fill(self, plane: Any, values: Any, sent: dict[str, Any]) -> None:
        """Enter a layer's values in a feature's plane, which is [row, width]."""


def reducer_for(unit: str, batch: Batch, feed: Feed) -> Reducer:
    if unit in batch.means:
        return _Means(batch.means[unit], feed, adds=not batch.is_one_feed)
    if unit == "cell":
        return _Cells(batch.stored, feed)
    if unit == "pad":
        return _Tokens(feed.pads, slice(None))
    return _Tokens(feed.places, slice(feed.slots[0], feed.slots[-1] + 1))


class _Tokens:
    def __init__(self, places: np.ndarray, rows: slice) -> None:
        self.indices = {"places": places}
        self._rows = rows

    def fill(self, plane: Any, values: Any, sent: dict[str, Any]) -> None:
        plane[self._rows].copy_(values.index_select(0, sent["places"]))


class _Means:
    """They are summed in float32, whatever the model's precision."""

    def __init__(self, members: Ragged, feed: Feed, *, adds: bool) -> None:
        first = feed.slots[0]
        here = members.where((members.values >= first) & (members.values <= feed.slots[-1]))
        self.indices = {
            "places": feed.places[here.values - first],
            "starts": here.starts,
            "weights": here.each((1 / members.lengths).astype(np.float32)),
        }
        self._adds = adds

    def fill(self, plane: Any, values: Any, sent: dict[str, Any]) -> None:
        means = torch.nn.functional.embedding_bag(
            sent["places"],
            values.float(),
            sent["starts"],
            mode="sum",
            per_sample_weights=sent["weights"],
        )
        if self._adds:
            plane.add_(means)
        else:
            plane.copy_(means)


class _Cells:
    """Each stored query and key of each text. Cells are many, so the device works out where."""

    def __init__(self, stored: Ragged, feed: Feed) -> None:
        keys = stored.each(stored.lengths)  # [slot]: how many it has as a query
        self.indices = {
            "places": feed.places,
            "keys": keys,
            # From a cell's number to its key's slot, for each query.
            "shifts": stored.each(stored.starts) - (np.cumsum(keys) - keys),
        }
        self._count = int(keys.sum())
        self._width = feed.inputs["input_ids"].shape[1]
        self._where: tuple[Any, Any] | None = None

    def _locate(self, sent: dict[str, Any]) -> tuple[Any, Any]:
        """For each cell: its row of the feed, and its place in that row's map."""
        width = self._width
        places = sent["places"]
        queries = torch.repeat_interleave(sent["keys"], output_size=self._count)
        keys = torch.arange(self._count, device=places.device) + sent["shifts"][queries]
        columns = places % width
        return (places // width)[queries], columns[queries] * width + columns[keys]

    def fill(self, plane: Any, values: Any, sent: dict[str, Any]) -> None:
        self._where = self._where or self._locate(sent)
        rows, cells = self._where
        plane.copy_(values.flatten(2)[rows, :, cells])
