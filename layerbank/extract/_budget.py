"""How large a pass's batches may be, from the free memory and what the pass computes and keeps."""

from __future__ import annotations

from layerbank.extract._batches import Budget
from layerbank.extract._plan import Pass
from layerbank.extract.models.model import Model
from layerbank.extract.models.weights import free_memory
from layerbank.store.format import ATTRIBUTION

_BATCH_TOKENS = {"cpu": 16384, "mps": 4096, "cuda": 16384}  # past these, a device gains nothing
_CACHED_VALUES = 512 * 768  # in a layer's states. With more, a CPU's caches overflow.
_LEAST_CPU_TOKENS = 512  # with fewer, reading the weights takes much of the time
_FEATURE_BYTES = 2**30  # of a batch. The host holds several while they are written.
_SPREAD = 4  # times as much of each, where every batch must pay for fetching the weights
_HOST_BYTES = 2 * 2**30
# What a block holds at once, in states of one token: its input, queries, keys and values, and
# three activations of an MLP that is four or five times as wide. Norms work in float32.
_BLOCK_STATES = 24
_FLOAT32_STATES = 4


def budget_for(model: Model, step: Pass) -> Budget:
    """A first guess, which halves if memory runs out.

    Tokens, attention maps and features get a quarter of the memory each. The rest is left for
    logits, fetched weights and the allocator's waste.
    """
    quarter = min(map(free_memory, model.gpus), default=_HOST_BYTES) // 4
    spread = _SPREAD if model.is_spread else 1
    tokens = _BATCH_TOKENS[model.device.type]
    if model.device.type == "cpu":
        tokens = min(tokens, max(_CACHED_VALUES // model.info.width, _LEAST_CPU_TOKENS))
    return Budget(
        tokens=min(quarter // _token_bytes(model, step), spread * tokens),
        cells=quarter // _cell_bytes(model, step),
        # One batch's features leave the device while the next one's are computed.
        size=min(quarter // 2, spread * _FEATURE_BYTES),
    )


def _token_bytes(model: Model, step: Pass) -> int:
    info = model.info
    states = _BLOCK_STATES
    if not model.wiring.is_hooked:
        states += info.depth + 1
    states += 3 * len(step.need.get(ATTRIBUTION.name, ()))  # which it keeps until the last block
    return info.width * (states * model.dtype.itemsize + _FLOAT32_STATES * 4)


def _cell_bytes(model: Model, step: Pass) -> int:
    """For one query and one key."""
    info = model.info
    value = model.dtype.itemsize
    attention = step.reads("maps")
    masks = 4 * value
    is_fused = model.route(step.depth(info), attention=attention).fused
    if is_fused and model.gpus and value == 2:  # in float32, torch may make the maps after all
        return masks
    held = info.depth if attention and model.wiring.holds_maps else 0
    # Scores, masked scores, a softmax in float32, and the map; and the indices of its cells.
    return masks + info.heads * ((3 + held) * value + 4) + 40 * attention
