"""One batch through the model. Padding is dropped and values are reduced and cast on the device."""

from __future__ import annotations

from typing import Any

import numpy as np
import torch

from layerbank.extract._plan import Pass
from layerbank.extract.features._batches import Batch, Budget
from layerbank.extract.features._copier import Copier
from layerbank.extract.features._methods import METHODS
from layerbank.extract.models._model import Call, Model, not_finite
from layerbank.extract.models._weights import free_memory
from layerbank.store.format import FEATURES, TOKENS, implicit, in_memory
from layerbank.store.writing import SMALLEST_PEAK, Piece

# Past these, a CPU's caches overflow, and a GPU gains nothing more.
_BATCH_TOKENS = {"cpu": 512, "mps": 4096, "cuda": 16384}
_HOST_BATCH_BYTES = 2**30
_GPU_BATCH_BYTES = 3 * 2**30  # then no float16 feature of a batch is larger than a segment


def budget(model: Model, step: Pass) -> Budget:
    """A first guess from free memory. Each value may exist about three times, as float32."""
    info, memory = model.info, _HOST_BATCH_BYTES
    if model.device.type == "cuda":
        memory = min(free_memory(model.device) // 3, _GPU_BATCH_BYTES)
    tokens = min(memory // (12 * (info.depth + 4) * info.width), _BATCH_TOKENS[model.device.type])
    maps = info.heads * (info.depth if step.last_map else 1)
    return Budget(tokens, memory // (12 * maps))


class Outputs:
    """What the model gives for one batch, still on its device."""

    def __init__(self, model: Model, batch: Batch) -> None:
        self.model, self.batch = model, batch
        self._call: Call | None = None
        self.index = {name: self.send(array) for name, array in batch.indexes.items()}

    def send(self, array: np.ndarray) -> Any:
        return torch.from_numpy(np.ascontiguousarray(array)).to(self.model.device)

    @property
    def call(self) -> Call:
        # Not a cached_property, whose lock on Python 3.11 would let only one batch run at a time.
        self._call = self._call or self.model(self.index["ids"], self.index["mask"])
        return self._call

    def states(self, layer: int) -> Any:
        """[batch * token, width]"""
        return self.call.hidden[layer].flatten(0, 1)

    def maps(self, layer: int) -> Any:
        """[batch, head, query, key]"""
        return self.call.attention[layer - 1]

    def text_means(self, layer: int, chosen: Any) -> Any:
        """[batch, width], over the `chosen` [batch, token]."""
        states = self.states(layer).view(*chosen.shape, -1).masked_fill(~chosen[..., None], 0)
        return states.sum(1, dtype=torch.float32) / chosen.sum(1, keepdim=True)

    def target_means(self, vectors: Any) -> Any:
        """[piece, width] to [target, width]"""
        sums = vectors.new_zeros(len(self.index["sizes"]), vectors.shape[1], dtype=torch.float32)
        return sums.index_add_(0, self.index["owners"], vectors.float()) / self.index["sizes"][:, None]

    def feature(self, name: str, dtype: str) -> Any:
        """[*planes, row, width]. Made a layer at a time, so that no whole float32 copy exists."""
        method, layers = METHODS[name], self.batch.step.need[name]
        values: Any = None
        for number, layer in enumerate(layers):
            own = method.compute(self, layer)
            if values is None:
                values = _empty((len(layers), *own.shape), method.feature.dtype or dtype, own.device)
            values[number] = own
        return values if method.feature.layered else values[0]


def _empty(shape: tuple[int, ...], dtype: str, device: Any) -> Any:
    if device.type == "cpu":  # NumPy asks for huge pages, which saves most of the page faults
        return torch.from_numpy(np.empty(shape, dtype))
    return torch.empty(shape, dtype=getattr(torch, dtype), device=device)


def _peaks(features: dict[str, Any]) -> np.ndarray:
    """[feature, 2]: the largest and the smallest of its planes' largest magnitudes. Waits for the device."""
    peaks = []
    for values in features.values():
        planes = values.flatten(-2)
        peaks += torch.maximum(planes.amax(-1), -planes.amin(-1)).float().aminmax()[::-1]
    return torch.stack(peaks).cpu().numpy().reshape(-1, 2)


def _compute(model: Model, batch: Batch) -> dict[str, Any]:
    """Each feature in the type that was asked for, or as float32 where float16 cannot hold it.

    The device has finished when this returns, since the peaks of all values have been read from it.
    """
    outputs = Outputs(model, batch)
    features = {feature: outputs.feature(feature, in_memory(batch.step.dtype)) for feature in batch.step.need}
    features = {feature: values for feature, values in features.items() if values.numel()}
    peaks = _peaks(features)
    unfit = [
        feature
        for feature, (largest, smallest) in zip(features, peaks, strict=True)
        if not FEATURES[feature].dtype and (not np.isfinite(largest) or smallest < SMALLEST_PEAK)
    ]
    wide = {feature: outputs.feature(feature, "float32") for feature in unfit}
    if wide and not np.isfinite(_peaks(wide)).all():
        raise not_finite(model.source)
    return features | wide


def forward(model: Model, batch: Batch, copier: Copier) -> list[Piece]:
    with torch.inference_mode():
        arrays, wait = copier.start(_compute(model, batch))
    pads = batch.step.length - batch.lengths
    keys = {
        "text": (batch.text_keys, batch.lengths),
        "target": (batch.target_keys, batch.target_counts),
        "pad": (batch.text_keys[pads > 0], pads[pads > 0]),
    }
    pieces = []
    for kind in dict.fromkeys(FEATURES[name].kind for name in arrays):
        own = {name: array for name, array in arrays.items() if FEATURES[name].kind == kind}
        if kind == TOKENS.kind:
            own[TOKENS.name] = np.ascontiguousarray(np.concatenate(batch.tables)[:, :4])
        layers = {**batch.step.need, **implicit(kind)}
        pieces.append(Piece(*keys[kind], own, layers, batch.step.length if kind == "pad" else 0, wait))
    return [piece.asking(batch.step.dtype) for piece in pieces]
