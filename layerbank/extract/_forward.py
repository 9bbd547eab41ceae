"""One batch through the model. Padding is dropped and values are reduced and cast on the device."""

from __future__ import annotations

from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np
import torch

from layerbank.extract._batches import Batch, Budget
from layerbank.extract._model import Model, not_finite
from layerbank.extract._plan import Pass
from layerbank.store._format import KINDS
from layerbank.store._segment import Piece

# Past these, a processor's caches overflow, and a GPU gains nothing more.
_BATCH_TOKENS = {"cpu": 1024, "mps": 4096, "cuda": 16384}
_HOST_BATCH_BYTES = 2**30
# Below this, float16 has too few digits left for a layer's values.
_SMALLEST_PEAK = 1e-3


def budget(model: Model, step: Pass) -> Budget:
    """A first guess from free memory. Each value may exist about three times, as float32."""
    info, memory = model.info, _HOST_BATCH_BYTES
    if model.device.type == "cuda":
        unused = torch.cuda.memory_reserved(model.device) - torch.cuda.memory_allocated(model.device)
        memory = min((torch.cuda.mem_get_info(model.device)[0] + unused) // 3, 8 * _HOST_BATCH_BYTES)
    tokens = min(memory // (12 * (info.depth + 4) * info.width), _BATCH_TOKENS[model.device.type])
    maps = info.heads * (info.depth if "attention" in step.need else 1)
    return Budget(tokens, memory // (12 * maps))


def _target_means(vectors: Any, index: dict[str, Any]) -> Any:
    """[..., piece, width] to [..., target, width]"""
    sums = vectors.new_zeros(*vectors.shape[:-2], len(index["sizes"]), vectors.shape[-1])
    return sums.index_add_(-2, index["owners"], vectors) / index["sizes"][:, None]


def _compute(model: Model, batch: Batch) -> dict[str, Any]:
    """Each feature as float32 [*planes, row, width], on the device."""
    need, on_gpu = batch.step.need, model.device.type == "cuda"
    index = {
        name: (torch.from_numpy(array).pin_memory() if on_gpu else torch.from_numpy(array)).to(
            model.device, non_blocking=on_gpu
        )
        for name, array in batch.indexes.items()
    }
    depth = max(max(layers) for layers in need.values())
    hidden, attention = model(index["ids"], index["mask"], depth, attention="attention" in need)

    def gather(sources: list[Any], rows: Any) -> Any:
        gathered = rows.new_empty((len(sources), len(rows), sources[0].shape[-1]), dtype=torch.float32)
        for source, into in zip(sources, gathered, strict=True):
            torch.index_select(source.flatten(0, -2).float(), 0, rows, out=into)
        return gathered

    def pooled(layer: Any) -> Any:
        flat = layer.flatten(0, 1).float()
        sums = flat.index_fill(0, index["pads"], 0).view(layer.shape).sum(1)
        return torch.stack([sums / index["lengths"][:, None], flat[index["first"]], flat[index["last"]]])

    features = {}
    for feature, layers in need.items():
        states = [hidden[layer] for layer in layers]
        if feature == "hidden":
            features[feature] = gather(states, index["real"])
        elif feature == "pad_states":
            features[feature] = gather(states, index["pads"])
        elif feature == "attention":
            maps = [attention[layer - 1].permute(0, 2, 3, 1) for layer in layers]  # [batch, query, key, head]
            features[feature] = gather(maps, index["cells"])
        elif feature == "pooled":
            features[feature] = torch.stack([pooled(layer) for layer in states])
        elif feature == "static":
            features[feature] = _target_means(
                model.embeddings[index["ids"].flatten()[index["pieces"]]].float(), index
            )
        else:
            features[feature] = _target_means(gather(states, index["pieces"]), index)
    return {feature: values for feature, values in features.items() if values.numel()}


def _cast(model: Model, features: dict[str, Any], dtype: str) -> dict[str, Any]:
    peaks = []
    for values in features.values():
        planes = values.flatten(-2)
        peak = torch.maximum(planes.amax(-1), -planes.amin(-1))
        peaks += [peak.max(), peak.masked_fill(peak == 0, 1).min()]
    ranges = torch.stack(peaks).cpu().numpy().reshape(-1, 2)  # the batch's one wait for the device
    if not np.isfinite(ranges).all():
        raise not_finite(model.source)
    fits = (ranges[:, 0] <= torch.finfo(torch.float16).max) & (ranges[:, 1] >= _SMALLEST_PEAK)
    return {
        feature: values.half() if fit and dtype == "float16" else values
        for (feature, values), fit in zip(features.items(), fits, strict=True)
    }


@cache
def _copy_stream(device: Any) -> Any:
    return torch.cuda.Stream(device)


def _to_host(
    device: Any, features: dict[str, Any]
) -> tuple[dict[str, np.ndarray], Callable[[], object] | None]:
    """On CUDA the copies run beside the next batch, and the function returned waits for them."""
    if device.type != "cuda":
        return {feature: values.cpu().numpy() for feature, values in features.items()}, None
    stream, arrays = _copy_stream(device), {}
    stream.wait_stream(torch.cuda.current_stream(device))
    with torch.cuda.stream(stream):
        for feature, values in features.items():
            pinned = torch.empty(values.shape, dtype=values.dtype, pin_memory=True)
            arrays[feature] = pinned.copy_(values, non_blocking=True).numpy()
            values.record_stream(stream)  # or its memory could be reused while the copy still reads it
    return arrays, stream.record_event().synchronize


def forward(model: Model, batch: Batch) -> list[Piece]:
    with torch.inference_mode():
        features = _compute(model, batch)
        if not features:
            return []
        arrays, wait = _to_host(model.device, _cast(model, features, batch.step.dtype))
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
