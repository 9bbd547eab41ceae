"""One batch through the model. Each layer is reduced to units and cast as soon as it is computed.

Nothing in `features` waits for the device. What the values turned out to be is seen later, on the
host, in `pieces`.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch

from layerbank.errors import LayerbankError
from layerbank.extract._batches import Batch, Feed
from layerbank.extract._copier import Arrays
from layerbank.extract._plan import Pass, method_of
from layerbank.extract._reducers import Reducer, reducer_for
from layerbank.extract._scores import Scores, Scoring
from layerbank.extract.models.model import Model
from layerbank.extract.models.sending import send
from layerbank.extract.models.weights import weight_of
from layerbank.extract.models.wiring import Run, Tap
from layerbank.store.format import SPECIAL, TOKENS, feature_named, implicit
from layerbank.store.writing import SMALLEST_PEAK, Piece

_LARGEST_FLOAT16 = 65504
_EMBEDDINGS = ("embeddings", 0)  # the tokens' rows of the embedding table, which need no pass
# These go to the host beside the features.
_PEAKS = " peaks"  # [feature, 2]: the smallest and the largest of its planes' largest magnitudes
_WORST_BITS = " worst bits"


class Forward:
    """Computes the batches of one pass. Making one proves what the pass relies on."""

    def __init__(self, model: Model, step: Pass) -> None:
        self.model = model
        self.step = step
        self._widths = {
            name: feature_named(name).width(step.at_site(model.info, name)) for name in step.need
        }
        self._wide: set[str] = set()  # the features of which float16 could not hold some batch
        self._readers: dict[Tap, list[tuple[str, int]]] = defaultdict(list)  # (feature, plane)
        for name, layers in step.features:
            for plane, layer in enumerate(layers):
                if tap := _tap_of(name, layer):
                    self._readers[tap].append((name, plane))
        if any(feature_named(name).site != "hidden" for name in step.need):
            model.check_sums()
        self._scoring = Scoring(model, step) if step.reads("head") else None
        if step.reads("maps") and not model.gives_probabilities:
            raise LayerbankError(
                f"{model.source.spelt} gives attention scores, not probabilities. Use "
                "--no-attention."
            )

    @contextmanager
    def running(self) -> Iterator[None]:
        taps = self._readers.keys() - {_EMBEDDINGS}
        if self._scoring:
            taps |= self._scoring.taps
        route = self.model.route(
            self.step.depth(self.model.info), attention=self.step.reads("maps")
        )
        self._run: Run
        with self.model.running(route, taps) as self._run:
            yield

    def features(self, batch: Batch) -> dict[str, Any]:
        """Tensors on the device, which may still be computing them. Only while `running`."""
        with torch.inference_mode():
            features = self._compute(batch)
            if free := _free(features):
                features[_PEAKS] = torch.stack([_peaks(features[name]) for name in free])
        return features

    def _compute(self, batch: Batch) -> dict[str, Any]:
        """Each feature that has a row in this batch, as [*planes, row, width]."""
        need = self.step.need
        values = {name: array for name in need if (array := self._blank(name, batch)).numel()}
        scores = Scores(self._scoring, batch, values) if self._scoring else None
        for feed in batch.feeds:
            self._feed(batch, feed, values, scores)
        features = {
            name: array.view(*feature_named(name).planes(need[name]), -1, array.shape[-1])
            for name, array in values.items()
        }
        if scores:
            features[_WORST_BITS] = scores.finish()
        return features

    def _blank(self, name: str, batch: Batch) -> Any:
        """[layer, row, width]"""
        feature = feature_named(name)
        unit = method_of(name).unit
        device = self.model.device
        counts = self.step.pads(batch.stored.lengths) if unit == "pad" else batch.stored.lengths
        rows = len(batch.means[unit]) if unit in batch.means else int(feature.rows(counts).sum())
        shape = (len(self.step.need[name]), rows, self._widths[name])
        if feature.dtype:
            nothing = -1 if feature.dtype == "int32" else torch.nan
            return torch.full(shape, nothing, dtype=getattr(torch, feature.dtype), device=device)
        if unit in batch.means and not batch.is_one_feed:  # each feed adds its share
            return torch.zeros(shape, dtype=torch.float32, device=device)
        dtype = "float32" if name in self._wide else self.step.in_memory.dtype
        if device.type == "cpu":  # NumPy asks for huge pages, which saves most of the page faults
            return torch.from_numpy(np.empty(shape, dtype))
        return torch.empty(shape, dtype=getattr(torch, dtype), device=device)

    def _feed(
        self, batch: Batch, feed: Feed, values: dict[str, Any], scores: Scores | None
    ) -> None:
        """Enter in `values` what one call of the model gives."""
        methods = {method_of(name) for name in values}
        reducers: dict[str, Reducer] = {
            method.unit: reducer_for(method.unit, batch, feed)
            for method in methods
            if method.reads != "head"
        }
        indices = {unit: reducer.indices for unit, reducer in reducers.items()}
        if scores:
            indices["head"] = scores.begin(feed)
        sent = send(self.model.device, {"inputs": feed.inputs, **indices})

        def receive(tap: Tap, tensor: Any) -> None:
            for name, plane in self._readers.get(tap, ()):
                if name in values:
                    unit = method_of(name).unit
                    reducers[unit].fill(values[name][plane], tensor, sent[unit])
            if scores:
                scores.receive(tap, tensor, sent["head"])

        if _EMBEDDINGS in self._readers:
            table = weight_of(self.model.inner.get_input_embeddings())
            ids = sent["inputs"]["input_ids"].flatten().to(table.device)
            receive(_EMBEDDINGS, table[ids].to(self.model.device))
        self._run(sent["inputs"], receive)

    def pieces(self, batch: Batch, arrays: Arrays) -> list[Piece] | None:
        """From `features` on the host. None if float16 lost values, so the batch must run again."""
        if not self._narrow(arrays):
            return None
        step = self.step
        keys = batch.inputs.keys
        pads = step.pads(batch.stored.lengths)
        by_kind = {
            "text": (keys, batch.stored.lengths),
            "target": _runs(batch.inputs.targets.values["key"]),
            "pad": (keys[pads > 0], pads[pads > 0]),
        }
        held: dict[str, Arrays] = defaultdict(dict)
        for name, array in arrays.items():
            held[feature_named(name).kind][name] = array
        if TOKENS.kind in held:
            held[TOKENS.kind][TOKENS.name] = batch.stored.values[:, : SPECIAL + 1].copy()
        pieces = []
        for kind, some in held.items():
            layers = {**step.need, **implicit(kind)}
            length = step.length if kind == "pad" else 0
            pieces.append(Piece(*by_kind[kind], some, layers, length).asking(step.dtype))
        return pieces

    def _narrow(self, arrays: Arrays) -> bool:
        """Leave each feature in the type asked for, or as float32 where float16 cannot hold it.

        False if one that it cannot hold came as float16. From then on, it comes as float32.
        """
        self.model.check_finite(arrays.pop(_WORST_BITS, np.zeros(1)))
        peaks = arrays.pop(_PEAKS, np.empty((0, 2))).tolist()
        is_whole = True
        for name, (smallest, largest) in zip(_free(arrays), peaks, strict=True):
            fits = largest <= _LARGEST_FLOAT16 and smallest >= SMALLEST_PEAK
            if arrays[name].dtype == np.float32:
                self.model.check_finite(np.array(largest))
                if fits and self.step.in_memory.dtype == "float16":
                    arrays[name] = torch.from_numpy(arrays[name]).half().numpy()
            elif not fits:
                self._wide.add(name)
                is_whole = False
        return is_whole


def _tap_of(name: str, layer: int) -> Tap | None:
    """What a feature is reduced from, unless it comes from the head."""
    taps = {
        "vectors": (feature_named(name).site, layer),
        "maps": ("map", layer),
        "embeddings": _EMBEDDINGS,
    }
    return taps.get(method_of(name).reads)


def _free(features: dict[str, Any]) -> list[str]:
    """The features whose type is a matter of choice."""
    return [name for name in features if name != _WORST_BITS and not feature_named(name).dtype]


def _peaks(values: Any) -> Any:
    planes = values.flatten(-2)
    magnitudes = torch.maximum(planes.amax(-1), -planes.amin(-1)).float()
    return torch.stack([magnitudes.amin(), magnitudes.amax()])


def _runs(keys: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each run of equal keys, and its length."""
    is_first = np.ones(len(keys), bool)
    is_first[1:] = keys[1:] != keys[:-1]
    return keys[is_first], np.diff(np.flatnonzero(is_first), append=len(keys))
