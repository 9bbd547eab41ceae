"""Faster matrix products on x86 CPUs."""

from __future__ import annotations

import platform
from contextlib import suppress
from functools import partial
from typing import Any

import torch
from transformers.activations import GELUActivation
from transformers.pytorch_utils import Conv1D

_INTERMEDIATE = ("BertIntermediate", "RobertaIntermediate", "XLMRobertaIntermediate")
# Weights in oneDNN's own layout are a few percent faster, but are a second copy. Only so many get one.
_PACKED_BYTES = 512 * 2**20


def _product(weight: Any, packed: Any, bias: Any, inputs: Any, *, gelu: bool = False) -> Any:
    activation, approximation = ("gelu", "none") if gelu else ("none", "")
    try:
        return torch.ops.mkldnn._linear_pointwise(inputs, packed, bias, activation, [], approximation)
    except Exception:  # the call is private to torch, which may drop it or change it in any way
        plain = torch.nn.functional.linear(inputs, weight, bias)
        return torch.nn.functional.gelu(plain) if gelu else plain


def use_onednn(model: Any) -> list[Any]:
    """Send a float32 model's linear layers to oneDNN, in float32 still. Returns the modules that it changed.

    torch sends them to MKL, which leaves the widest instructions of AMD CPUs unused.
    """
    if platform.machine().lower() not in ("x86_64", "amd64") or not torch.backends.mkldnn.is_available():
        return []
    changed = [module for module in model.modules() if type(module) in (torch.nn.Linear, Conv1D)]
    room = _PACKED_BYTES
    for module in changed:
        weight = packed = module.weight.T if type(module) is Conv1D else module.weight
        if weight.nbytes <= room:
            with suppress(Exception):  # private too
                packed, room = torch.ops.mkldnn._reorder_linear_weight(weight), room - weight.nbytes
        module.forward = partial(_product, weight, packed, module.bias)
    for module in model.modules():
        # In the BERT family this module is a linear layer and its activation, which oneDNN does in one pass.
        if type(module).__name__ in _INTERMEDIATE and type(module.intermediate_act_fn) is GELUActivation:
            module.forward = partial(module.dense.forward, gelu=True)
            changed.append(module)
    return changed
