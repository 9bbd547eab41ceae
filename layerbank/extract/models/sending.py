"""Sending a feed's token ids and indices to the device."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import torch

Arrays = Mapping[str, np.ndarray]

_ALIGNMENT = 16  # bytes, of each array


def send(device: Any, groups: Mapping[str, Arrays]) -> dict[str, dict[str, Any]]:
    """The same groups on the device. A GPU gets them all in one copy, which nothing waits for."""
    tensors = [
        torch.from_numpy(np.ascontiguousarray(array))
        for arrays in groups.values()
        for array in arrays.values()
    ]
    if device.type == "cuda":
        arrived = _upload(tensors, device)
    else:
        arrived = (tensor.to(device) for tensor in tensors)
    sent = {}
    for group, arrays in groups.items():
        sent[group] = {name: next(arrived) for name in arrays}
    return sent


def _upload(tensors: list[Any], device: Any) -> Iterator[Any]:
    """By way of pinned memory, which torch keeps from being reused until the copy is done."""
    places = []
    size = 0
    for tensor in tensors:
        places.append(slice(size, size + tensor.nbytes))
        size += tensor.nbytes + -tensor.nbytes % _ALIGNMENT
    pinned = torch.empty(size, dtype=torch.uint8, device="cpu", pin_memory=True)
    for tensor, place in zip(tensors, places, strict=True):
        pinned.numpy()[place] = tensor.numpy().reshape(-1).view(np.uint8)
    on_device = pinned.to(device, non_blocking=True)
    for tensor, place in zip(tensors, places, strict=True):
        yield on_device[place].view(tensor.dtype).view(tensor.shape)
