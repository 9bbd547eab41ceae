"""Faster matrix products and activations on a CPU."""

from __future__ import annotations

import math
from collections.abc import Callable
from contextlib import ExitStack, suppress
from functools import cache, partial
from typing import Any

import torch
from transformers.activations import GELUActivation, GELUTanh, NewGELUActivation
from transformers.pytorch_utils import Conv1D

_INTERMEDIATE = ("BertIntermediate", "RobertaIntermediate", "XLMRobertaIntermediate")
# Weights in oneDNN's own layout are a few percent faster, but are a second copy. Only so many get
# one.
_PACKED_BYTES = 512 * 2**20


@cache
def _prefers_onednn() -> bool:
    """torch's default, MKL, leaves AVX-512 unused on AMD. With AVX2, oneDNN is 15% slower."""
    return (
        torch.backends.cpu.get_cpu_capability() == "AVX512" and torch.backends.mkldnn.is_available()
    )


def linear(
    inputs: Any, weight: Any, bias: Any = None, packed: Any = None, *, gelu: bool = False
) -> Any:
    """`torch.nn.functional.linear`, through oneDNN where that is faster."""
    if inputs.device.type == "cpu" and _prefers_onednn():
        # The call is private to torch, which may drop it or change it in any way.
        with suppress(Exception):
            activation, approximation = ("gelu", "none") if gelu else ("none", "")
            matrix = weight if packed is None else packed
            return torch.ops.mkldnn._linear_pointwise(
                inputs, matrix, bias, activation, [], approximation
            )
    plain = torch.nn.functional.linear(inputs, weight, bias)
    return torch.nn.functional.gelu(plain) if gelu else plain


def matrix_of(module: Any) -> Any:
    """[output, input], of a linear layer of either kind."""
    return module.weight.T if type(module) is Conv1D else module.weight


def _forward(module: Any, packed: Any, inputs: Any, *, gelu: bool = False) -> Any:
    return linear(inputs, matrix_of(module), module.bias, packed, gelu=gelu)


def _tanh_gelu(values: Any) -> Any:
    """The same function by way of a sigmoid, in a third of the time or less."""
    scale = math.sqrt(8 / math.pi)
    return values.square().mul_(0.044715 * scale).add_(scale).mul_(values).sigmoid_().mul_(values)


def speed_up(model: Any, *, pack: bool) -> Callable[[], None]:
    """Give a float32 model quicker float32 operations. Returns a function that undoes it."""
    undo = ExitStack()
    room = _PACKED_BYTES * pack

    def replace(module: Any, forward: Any) -> None:
        # accelerate wraps `forward` to fetch the weights, and keeps the module's own under this
        # name.
        name = "_old_forward" if hasattr(module, "_old_forward") else "forward"
        undo.callback(setattr, module, name, getattr(module, name))
        setattr(module, name, forward)

    for module in model.modules():
        if type(module) in (GELUTanh, NewGELUActivation):
            replace(module, _tanh_gelu)
    modules = list(model.modules()) if _prefers_onednn() else []
    for module in (module for module in modules if type(module) in (torch.nn.Linear, Conv1D)):
        packed = None
        size = module.weight.nbytes
        if size <= room:
            with suppress(Exception):  # private too
                packed = torch.ops.mkldnn._reorder_linear_weight(matrix_of(module))
                room = room - size
        replace(module, partial(_forward, module, packed))
    for module in modules:
        # In the BERT family this module is a linear layer and its activation, which oneDNN does in
        # one pass.
        is_intermediate = type(module).__name__ in _INTERMEDIATE
        if pack and is_intermediate and type(module.intermediate_act_fn) is GELUActivation:
            replace(module, partial(module.dense.forward, gelu=True))
    return undo.close
