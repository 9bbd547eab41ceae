"""Bringing a model's weights into memory: once, in the precision asked for, and if they fit."""

from __future__ import annotations

import copy
import re
import tempfile
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from typing import Any

import psutil
import torch
import transformers
from accelerate.utils import align_module_device, convert_file_size_to_int

from layerbank.cluster import choose_device
from layerbank.errors import LayerbankError
from layerbank.extract.models import _adapter, _families
from layerbank.extract.models.hub import loading
from layerbank.extract.models.source import Source
from layerbank.messages import spell_bytes
from layerbank.options import Placing

_DTYPES = {
    "float32": torch.float32,
    "tf32": torch.float32,
    "bfloat16": torch.bfloat16,
    "float16": torch.float16,
}
_COMPILED = "_orig_mod."  # begins each key of a model that was saved after torch.compile
_ALWAYS_FITS = 2**30  # bytes; asking the host takes longer than loading so few


def load(source: Source, config: Any, device: Any, placing: Placing) -> tuple[Any, Any]:
    """The model, with its head if `source` asks for it, and its `text_stack`."""
    # Loading draws random numbers for any weight that the checkpoint lacks, such as a pooler.
    with loading(source.spelt), _quietly(), torch.random.fork_rng(devices=[]):
        try:
            whole = (
                _spread(source, config, placing)
                if placing.spreads
                else _load(source, config, device)
            )
        except torch.OutOfMemoryError as error:
            raise LayerbankError(
                f"{source.spelt} does not fit in the memory of {device}. {_remedy(source)}"
            ) from error
    return whole.eval().requires_grad_(False), text_stack(source, config, whole)


def skeleton(source: Source, config: Any) -> Any:
    """The model's modules and shapes, without any weights."""
    with loading(source.spelt), torch.device("meta"):
        return _untrained(source, config)


def check_checkpoint(source: Source, config: Any) -> None:
    """Refuse a checkpoint that lacks weights, without bringing any into memory."""
    with loading(source.spelt), _quietly():
        _trained(source, config, device_map="meta")


def text_stack(source: Source, config: Any, whole: Any) -> Any:
    """The part of a loaded model that takes token ids and gives each layer's states."""
    if _families.is_multimodal(config):
        return _language_model(whole)
    if whole.config.is_encoder_decoder:
        return whole.get_encoder()
    return _submodels(whole)[1 if source.with_head else 0]


def _submodels(whole: Any) -> list[Any]:
    return [part for part in whole.modules() if isinstance(part, transformers.PreTrainedModel)]


def _language_model(whole: Any) -> Any:
    return [
        part for part in _submodels(whole) if type(part.config) is type(whole.config.text_config)
    ][-1]


def weight_of(module: Any, name: str = "weight") -> Any:
    """One of a module's parameters, fetched if it is kept on disk."""
    with align_module_device(module):
        return getattr(module, name).detach()


def _class(source: Source, config: Any) -> Any:
    kind = transformers.AutoModel
    if source.with_head:
        kind = _families.head_class(config)
    elif config.is_encoder_decoder and type(config) in transformers.MODEL_FOR_TEXT_ENCODING_MAPPING:
        kind = transformers.AutoModelForTextEncoding
    return (
        _without_towers(kind._model_mapping[type(config)])
        if _families.is_multimodal(config)
        else kind
    )


def _without_towers(kind: Any) -> Any:
    """A multimodal class that drops its towers as it is built, so their weights are never read."""

    def build(model: Any, config: Any) -> None:
        kind.__init__(model, config)
        stack = _language_model(model)
        for parent in list(model.modules()):
            for name, part in parent.named_children():
                if isinstance(part, transformers.PreTrainedModel) and stack not in part.modules():
                    setattr(parent, name, None)

    # transformers finds by a class's name and module how a checkpoint's keys are spelt.
    return type(kind.__name__, (kind,), {"__init__": build, "__module__": kind.__module__})


def _untrained(source: Source, config: Any) -> Any:
    kind = _class(source, config)
    options = {"dtype": _DTYPES[source.options.precision]}
    if _families.is_multimodal(config):
        return kind._from_config(copy.deepcopy(config), attn_implementation="eager", **options)
    options |= {"trust_remote_code": source.options.trust_remote_code}
    return kind.from_config(copy.deepcopy(config), attn_implementation="eager", **options)


def _trained(source: Source, config: Any, **placement: Any) -> Any:
    whole, report = _from_pretrained(source, config, **placement)
    if any(key.startswith(_COMPILED) for key in report["unexpected_keys"]):
        del whole
        renaming = {f"^{re.escape(_COMPILED)}": ""}
        whole, report = _from_pretrained(source, config, key_mapping=renaming, **placement)
    _check_complete(source, whole, text_stack(source, config, whole), report["missing_keys"])
    return whole


def _from_pretrained(source: Source, config: Any, **options: Any) -> tuple[Any, Any]:
    if method := _families.quantization(config):
        # Left quantized, they would run through kernels from the Hub, despite `use_kernels`.
        settings = getattr(transformers, _families.DEQUANTIZERS[method])
        options["quantization_config"] = settings(dequantize=True)
    return _class(source, config).from_pretrained(
        source.weights.path,
        dtype=_DTYPES[source.options.precision],
        attn_implementation="eager",
        output_loading_info=True,
        use_kernels=False,  # on a GPU, transformers would download code from the Hub and run it
        **options,
        **source.weights.loading_options,
    )


def _check_complete(source: Source, whole: Any, stack: Any, missing: Collection[str]) -> None:
    """transformers fills missing weights with random numbers, and only warns."""
    prefix = next(f"{name}.".lstrip(".") for name, part in whole.named_modules() if part is stack)
    in_stack = {key for key in missing if key.startswith(prefix)}
    if used := [key for key in in_stack if not key.startswith(f"{prefix}pooler.")]:
        raise LayerbankError(
            f"{source.weights.spelt} lacks {len(used)} of its weights, such as {min(used)}. "
            "Give a complete checkpoint."
        )
    if source.with_head and (in_head := set(missing) - in_stack):
        raise LayerbankError(
            f"{source.weights.spelt} has no language-model head: its checkpoint lacks "
            f"{min(in_head)}. Leave out --surprisal."
        )


def _load(source: Source, config: Any, device: Any) -> Any:
    size = 0
    seed = source.options.random_weights
    with suppress(LayerbankError):  # a model that cannot be sized may still load
        size = sum(weight.nbytes for weight in skeleton(source, config).parameters())
    # Random weights are drawn on the CPU, so that a seed gives the same ones on every device.
    for place in {device, device if seed is None else torch.device("cpu")}:
        if size > _ALWAYS_FITS and size > (free := free_memory(place)):
            raise LayerbankError(
                f"The weights of {source.spelt} take {spell_bytes(size)} in "
                f"{source.options.precision}, and {place} has {spell_bytes(free)} of memory free. "
                f"{_remedy(source)}"
            )
    if seed is None:
        whole = _trained(source, config, device_map=None if device.type == "cpu" else {"": device})
    else:
        torch.default_generator.manual_seed(seed)
        whole = _untrained(source, config)
    if source.base:
        _adapter.merge(source, whole, text_stack(source, config, whole))
    return whole.to(device)


def _spread(source: Source, config: Any, placing: Placing) -> Any:
    if source.options.random_weights is not None:
        raise LayerbankError(
            "--device-map reads weights from a checkpoint. Leave out --random-weights."
        )
    if source.base:
        raise LayerbankError(
            f"--device-map cannot spread the adapter {source.spelt}. Merge it into its base model "
            "with peft, and give the merged folder."
        )
    limits = {}
    for name, size in (placing.max_memory or {}).items():
        device = torch.device(choose_device(str(name)))
        try:
            limits[device.index if device.type == "cuda" else device.type] = (
                convert_file_size_to_int(size)
            )
        except ValueError:
            raise LayerbankError(
                f"--max-memory needs a size such as 500MB or 20GB, not {size!r}."
            ) from None
    # Weights that the checkpoint does not hold as they are used wait there, until the model is
    # freed.
    folder = tempfile.TemporaryDirectory(prefix="layerbank-weights-")
    whole = _trained(
        source, config, device_map="auto", max_memory=limits or None, offload_folder=folder.name
    )
    text_stack(source, config, whole).offload_folder = folder
    return whole


def free_memory(device: Any) -> int:
    if device.type == "cuda":
        unused = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
        return torch.cuda.mem_get_info(device)[0] + unused
    if device.type == "mps":
        return torch.mps.recommended_max_memory()
    from distributed.system import MEMORY_LIMIT  # which knows a container's limit

    return min(psutil.virtual_memory().available + psutil.swap_memory().free, MEMORY_LIMIT)


def _remedy(source: Source) -> str:
    halve = "" if "16" in source.options.precision else "--precision bfloat16, "
    return f"Use {halve}--device-map auto, fewer workers or a smaller model."


@contextmanager
def _quietly() -> Iterator[None]:
    def hide_weights_bar(factory: Any, args: Any, kwargs: Any) -> Any:
        return factory(*args, **(kwargs | {"disable": True}))

    before = transformers.utils.logging.set_tqdm_hook(hide_weights_bar)
    try:
        yield
    finally:
        transformers.utils.logging.set_tqdm_hook(before)
