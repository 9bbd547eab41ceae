"""Merging a LoRA adapter into its base model's weights, through peft."""

from __future__ import annotations

import warnings
from typing import Any

import torch

from layerbank.errors import LayerbankError
from layerbank.extract.models.source import Source

_PEFT_PREFIX = "base_model.model."


def merge(source: Source, whole: Any, stack: Any) -> None:
    """Change `whole` in place. `stack` is its part that gives each layer's states."""
    import peft

    hub = source.hub_options
    config = peft.PeftConfig.from_pretrained(source.path, **hub)
    if config.peft_type != peft.PeftType.LORA:
        raise LayerbankError(
            f"{source.spelt} is an adapter, and of those only LoRA is supported. "
            "Merge it into its base model with peft, and give the merged folder."
        )
    config.task_type = None  # a task's head is not loaded
    weights = peft.load_peft_weights(source.path, device="cpu", **hub)
    target = _as_trained(whole, [key.removeprefix(_PEFT_PREFIX) for key in weights])
    with warnings.catch_warnings(action="ignore"):  # of names and ties, which are checked here
        wrapped = peft.get_peft_model(target, config)
        report: Any = peft.set_peft_model_state_dict(wrapped, weights)
        # peft leaves a weight that it cannot place as it was drawn, and says nothing.
        prefix = next(f"{name}." for name, part in wrapped.named_modules() if part is stack)
        misfits = [key for key in report.missing_keys if "lora_" in key] + report.unexpected_keys
        if misfits := [key for key in misfits if key.startswith(prefix)]:
            raise LayerbankError(
                f"The adapter {source.spelt} does not fit its base model, as at "
                f"{misfits[0].removeprefix(_PEFT_PREFIX)}. Merge it with peft, and give that "
                "folder."
            )
        _untie(whole)
        wrapped.merge_and_unload()


def _as_trained(whole: Any, keys: list[str]) -> Any:
    """The model with its modules named as in training, which was with or without a head."""
    prefix = whole.base_model_prefix
    had_head = any(key.startswith(f"{prefix}.") for key in keys)
    if had_head and whole.base_model is whole:
        return torch.nn.ModuleDict({prefix: whole})
    return whole if had_head else whole.base_model


def _untie(whole: Any) -> None:
    """Merged into a tied matrix, a change to the head would change the embeddings too."""
    ends = (whole.get_input_embeddings(), whole.get_output_embeddings())
    if ends[1] is not None and any(hasattr(end, "base_layer") for end in ends):
        head = getattr(ends[1], "base_layer", ends[1])
        head.weight = torch.nn.Parameter(head.weight.clone())
