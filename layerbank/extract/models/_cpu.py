"""Faster matrix products on x86 processors."""

from __future__ import annotations

import platform
from functools import partial
from typing import Any

import torch
from transformers.activations import GELUActivation
from transformers.pytorch_utils import Conv1D

_INTERMEDIATE = ("BertIntermediate", "RobertaIntermediate", "XLMRobertaIntermediate")


def _product(weight: Any, bias: Any, inputs: Any, *, gelu: bool = False) -> Any:
    activation, approximation = ("gelu", "none") if gelu else ("none", "")
    return torch.ops.mkldnn._linear_pointwise(inputs, weight, bias, activation, [], approximation)


def use_onednn(model: Any) -> None:
    """Send a float32 model's linear layers to oneDNN, in float32 still.

    torch sends them to MKL, which leaves the widest instructions of AMD processors unused.
    """
    if platform.machine().lower() not in ("x86_64", "amd64") or not torch.backends.mkldnn.is_available():
        return
    for module in model.modules():
        if type(module) in (torch.nn.Linear, Conv1D):
            weight = module.weight.detach()
            packed = torch.ops.mkldnn._reorder_linear_weight(weight.T if type(module) is Conv1D else weight)
            module.forward = partial(_product, packed, module.bias)
    for module in model.modules():
        # In the BERT family this module is a linear layer and its activation, which oneDNN does in one pass.
        if type(module).__name__ in _INTERMEDIATE and type(module.intermediate_act_fn) is GELUActivation:
            module.forward = partial(module.dense.forward, gelu=True)
