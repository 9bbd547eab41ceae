"""One batch through the model. Padding is dropped and values are reduced and cast on the device."""

from __future__ import annotations

from typing import Any

import numpy as np
import torch

from layerbank.extract._plan import Pass
from layerbank.extract.features._batches import Batch, Budget
from layerbank.extract.features._copier import Copier
from layerbank.extract.models._model import Model, not_finite
from layerbank.store.format import KINDS
from layerbank.store.writing import Piece

# Past these, a processor's caches overflow, and a GPU gains nothing more.
_BATCH_TOKENS = {"cpu": 512, "mps": 4096, "cuda": 16384}
_HOST_BATCH_BYTES = 2**30
_GPU_BATCH_BYTES = 3 * 2**30  # then no float16 feature of a batch is larger than a segment
# Below this, float16 has too few digits left for a layer's values.
_SMALLEST_PEAK = 1e-3


def budget(model: Model, step: Pass) -> Budget:
    """A first guess from free memory. Each value may exist about three times, as float32."""
    info, memory = model.info, _HOST_BATCH_BYTES
    if model.device.type == "cuda":
        unused = torch.cuda.memory_reserved(model.device) - torch.cuda.memory_allocated(model.device)
        memory = min((torch.cuda.mem_get_info(model.device)[0] + unused) // 3, _GPU_BATCH_BYTES)
    tokens = min(memory // (12 * (info.depth + 4) * info.width), _BATCH_TOKENS[model.device.type])
    maps = info.heads * (info.depth if "attention" in step.need else 1)
    return Budget(tokens, memory // (12 * maps))


class _Outputs:
    """What the model gave for one batch, still on its device."""

    def __init__(self, model: Model, batch: Batch) -> None:
        self.model, self.need = model, batch.step.need
        self.index = {name: torch.from_numpy(array).to(model.device) for name, array in batch.indexes.items()}
        self.hidden, self.attention = model(self.index["ids"], self.index["mask"])

    def _target_means(self, vectors: Any) -> Any:
        """[piece, width] to [target, width]"""
        sums = vectors.new_zeros(len(self.index["sizes"]), vectors.shape[1], dtype=torch.float32)
        return sums.index_add_(0, self.index["owners"], vectors.float()) / self.index["sizes"][:, None]

    def _layer(self, feature: str, layer: int) -> Any:
        index = self.index
        if feature == "attention":
            cells = self.attention[layer - 1].permute(0, 2, 3, 1).flatten(0, 2)  # [batch * query * key, head]
            return cells.index_select(0, index["cells"])
        states = self.hidden[layer].flatten(0, 1)  # [batch * token, width]
        if feature == "pooled":
            sums = (
                states.index_fill(0, index["pads"], 0)
                .view(*index["ids"].shape, -1)
                .sum(1, dtype=torch.float32)
            )
            return torch.stack(
                [sums / index["lengths"][:, None], states[index["first"]], states[index["last"]]]
            )
        if feature in ("contextual", "masked"):
            return self._target_means(states.index_select(0, index["pieces"]))
        return states.index_select(0, index["real" if feature == "hidden" else "pads"])

    def feature(self, feature: str, dtype: str) -> Any:
        """[*planes, row, width]. Made a layer at a time, so that no whole float32 copy exists."""
        if feature == "static":
            ids = self.index["ids"].flatten()[self.index["pieces"]]
            return self._target_means(self.model.embeddings[ids]).to(getattr(torch, dtype))
        layers, values = self.need[feature], None
        for number, layer in enumerate(layers):
            own = self._layer(feature, layer)
            if values is None:
                values = _empty((len(layers), *own.shape), dtype, own.device)
            values[number] = own
        return values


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
    outputs = _Outputs(model, batch)
    features = {feature: outputs.feature(feature, batch.step.dtype) for feature in batch.step.need}
    features = {feature: values for feature, values in features.items() if values.numel()}
    peaks = _peaks(features)
    unfit = [
        feature
        for feature, (largest, smallest) in zip(features, peaks, strict=True)
        if not np.isfinite(largest) or smallest < _SMALLEST_PEAK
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
    pieces, layers = [], {**batch.step.need, "tokens": (0,)}
    for kind in dict.fromkeys(KINDS[feature] for feature in arrays):
        own = {feature: array for feature, array in arrays.items() if KINDS[feature] == kind}
        if kind == "text":
            own["tokens"] = np.concatenate(batch.tables)
        pieces.append(Piece(*keys[kind], own, layers, batch.step.length if kind == "pad" else 0, wait))
    return pieces
