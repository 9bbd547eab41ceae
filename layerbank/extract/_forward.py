"""One batch through the model. Tokens are reduced to units, and values cast, on the device."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch

from layerbank.data.table import parse_spans
from layerbank.errors import LayerbankError
from layerbank.extract._batches import Batch, Feed
from layerbank.extract._copier import Copier
from layerbank.extract._plan import Pass, method_of
from layerbank.extract._scores import Scores
from layerbank.extract.models.attribution import Attribution
from layerbank.extract.models.model import Call, Model, Run
from layerbank.extract.models.weights import weight_of
from layerbank.store.format import (
    ATTRIBUTION,
    CHANCES,
    GUESSES,
    KEY,
    LENS,
    SPECIAL,
    TOKENS,
    feature_named,
    implicit,
    in_memory,
)
from layerbank.store.writing import SMALLEST_PEAK, Piece

_LARGEST_FLOAT16 = 65504


class Forward:
    """Computes the batches of one pass. Making one proves what the pass relies on."""

    def __init__(self, model: Model, step: Pass) -> None:
        self.model, self.step = model, step
        self._depth = model.info.depth if step.reads("head") else step.last_layer
        self._taps = {
            (feature_named(name).site, n) for name, layers in step.features for n in layers
        }
        self._taps = {(site, layer) for site, layer in self._taps if site != "hidden"}
        self._attribution = None
        self._wide: set[str] = set()  # the features of which float16 could not hold some batch
        if self._taps or ATTRIBUTION.name in step.need:
            model.check_sums()
        if ATTRIBUTION.name in step.need:
            self._attribution = Attribution(model)
            self._taps.update(self._attribution.taps(step.need[ATTRIBUTION.name]))
        if step.need.keys() & {LENS.name, GUESSES.name, CHANCES.name}:
            # Finding it runs the model, which cannot be done amid a pass.
            model.final_norm  # noqa: B018
        if step.reads("maps") and not model.gives_probabilities:
            raise LayerbankError(
                f"{model.source.spelt} gives attention scores, not probabilities. Use "
                "--no-attention."
            )

    @contextmanager
    def running(self) -> Iterator[None]:
        self._run: Run
        with self.model.running(
            self._depth, attention=self.step.reads("maps"), taps=self._taps
        ) as self._run:
            yield

    def pieces(self, batch: Batch, copier: Copier) -> list[Piece]:
        """Only while `running`."""
        with torch.inference_mode():
            arrays, wait = copier.start(self._narrowed(batch))
        step = self.step
        keys = np.array([item.key for item in batch.items], KEY)
        targets = [pair for item in batch.items for pair in item.targets]
        pads = step.length - batch.counts
        target_counts = np.array([len(parse_spans(spans)) for _, spans in targets], np.int64)
        by_kind = {
            "text": (keys, batch.counts),
            "target": (np.array([key for key, _ in targets], KEY), target_counts),
            "pad": (keys[pads > 0], pads[pads > 0]),
        }
        pieces = []
        for kind in dict.fromkeys(feature_named(name).kind for name in arrays):
            held = {
                name: array for name, array in arrays.items() if feature_named(name).kind == kind
            }
            if kind == TOKENS.kind:
                held[TOKENS.name] = np.ascontiguousarray(batch.tokens[:, : SPECIAL + 1])
            layers = {**step.need, **implicit(kind)}
            pieces.append(
                Piece(*by_kind[kind], held, layers, step.length if kind == "pad" else 0, wait)
            )
        return [piece.asking(step.dtype) for piece in pieces]

    def _narrowed(self, batch: Batch) -> dict[str, Any]:
        """Each feature in the type asked for, or as float32 where float16 cannot hold it."""
        features = self._compute(batch)
        free = [name for name in features if not feature_named(name).dtype]
        for name, (largest, smallest) in zip(
            free, _peaks([features[name] for name in free]), strict=True
        ):
            fits = largest <= _LARGEST_FLOAT16 and smallest >= SMALLEST_PEAK
            if features[name].dtype == torch.float32:
                self.model.check_finite(torch.tensor(largest))
                if fits and in_memory(self.step.dtype) == "float16":
                    features[name] = features[name].half()
            elif not fits:
                self._wide.add(name)
                features.clear()
                return self._narrowed(batch)
        if self.model.device.type == "cuda":  # the copier reads them on a stream of its own
            torch.cuda.synchronize(self.model.device)
        return features

    def _compute(self, batch: Batch) -> dict[str, Any]:
        """Each feature that has a row in this batch, as [*planes, row, width]."""
        model = self.model
        step = self.step
        values = {name: array for name in step.need if (array := self._blank(name, batch)).numel()}
        scores = (
            Scores(model, self._attribution, step, batch, values) if step.reads("head") else None
        )
        for feed in batch.feeds:
            call = self._run(feed.inputs)
            if scores:
                scores.add(feed, call)
            for name, array in values.items():
                if method_of(name).reads != "head":
                    self._fill(array, name, batch, feed, call)
            del call  # or two feeds' states would be in memory at once
        if scores:
            scores.finish()
        return {
            name: array.view(*feature_named(name).planes(step.need[name]), -1, array.shape[-1])
            for name, array in values.items()
        }

    def _blank(self, name: str, batch: Batch) -> Any:
        """[layer, row, width]. Means are summed in float32, and all else is cast as it comes."""
        feature = feature_named(name)
        unit = method_of(name).unit
        device = self.model.device
        counts = np.maximum(self.step.length - batch.counts, 0) if unit == "pad" else batch.counts
        rows = batch.means[unit].size if unit in batch.means else int(feature.rows(counts).sum())
        shape = (
            len(self.step.need[name]),
            rows,
            feature.width(self.step.at_site(self.model.info, name)),
        )
        if feature.dtype:
            nothing = -1 if feature.dtype == "int32" else torch.nan
            return torch.full(shape, nothing, dtype=getattr(torch, feature.dtype), device=device)
        dtype = (
            "float32" if unit in batch.means or name in self._wide else in_memory(self.step.dtype)
        )
        if device.type == "cpu":  # NumPy asks for huge pages, which saves most of the page faults
            array = torch.from_numpy(np.empty(shape, dtype))
        else:
            array = torch.empty(shape, dtype=getattr(torch, dtype), device=device)
        return array.zero_() if unit in batch.means else array

    def _fill(self, array: Any, name: str, batch: Batch, feed: Feed, call: Call) -> None:
        """Enter what one feed gives of a feature."""
        method = method_of(name)
        layers = self.step.need[name]
        send = self.model.send
        if method.reads == "maps":
            rows, cells = map(send, _cells(batch, feed))
            for plane, layer in zip(array, layers, strict=True):
                plane.copy_(call.maps.pop(layer).flatten(2)[rows, :, cells])  # which frees the map
            return
        if method.reads == "embeddings":
            table = weight_of(self.model.inner.get_input_embeddings())
            vectors = [
                table[send(feed.inputs["input_ids"].ravel()).to(table.device)].to(array.device)
            ]
        else:
            # Each [place, width].
            vectors = [call.vectors[feature_named(name).site, layer] for layer in layers]
        first = feed.slots[0]
        stop = feed.slots[-1] + 1
        if method.unit not in batch.means:
            is_pad = method.unit == "pad"
            places = send(feed.pads if is_pad else feed.places)
            for plane, states in zip(
                array if is_pad else array[:, first:stop], vectors, strict=True
            ):
                plane.copy_(states.index_select(0, places))
            return
        count, owners, members = batch.means[method.unit]
        here = (members >= first) & (members < stop)
        places = feed.places[members[here] - first]
        starts = np.searchsorted(owners[here], np.arange(count))
        places = send(places)
        starts = send(starts)
        weights = send((1 / np.bincount(owners))[owners[here]].astype("f4"))
        for plane, states in zip(array, vectors, strict=True):
            plane += torch.nn.functional.embedding_bag(
                places, states.float(), starts, mode="sum", per_sample_weights=weights
            )


def _cells(batch: Batch, feed: Feed) -> tuple[np.ndarray, np.ndarray]:
    """For each stored query and key of each text: the feed's row, and the cell of its map."""
    width = feed.inputs["input_ids"].shape[1]
    texts = np.split(feed.places % width, np.cumsum(batch.counts)[:-1])
    rows = np.repeat(feed.places[np.cumsum(batch.counts) - 1] // width, batch.counts**2)
    return rows, np.concatenate([(places[:, None] * width + places).ravel() for places in texts])


def _peaks(features: list[Any]) -> list[list[float]]:
    """For each feature, the largest and the smallest of its planes' largest magnitudes."""
    peaks = []
    for values in features:
        planes = values.flatten(-2)
        peaks += torch.maximum(planes.amax(-1), -planes.amin(-1)).float().aminmax()[::-1]
    return torch.stack(peaks).view(-1, 2).tolist() if peaks else []
