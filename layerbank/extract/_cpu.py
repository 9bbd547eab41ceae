"""Faster matrix products on x86 processors."""

from __future__ import annotations

import platform
from functools import partial
from typing import Any

import torch
from transformers.pytorch_utils import Conv1D


def _product(weight: Any, bias: Any, inputs: Any) -> Any:
    return torch.ops.mkldnn._linear_pointwise(inputs, weight, bias, "none", [], "")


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
