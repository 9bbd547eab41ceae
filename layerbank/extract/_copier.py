"""Bringing a batch's features from the device to the host, while the next batch computes."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import cycle
from typing import Any, NamedTuple

import numpy as np
import torch

_BUFFERS = 2  # the device fills one while the host empties the other
_BUFFER_BYTES = 128 * 2**20  # a power of two, which torch would round it up to

Arrays = dict[str, np.ndarray]


class Copier:
    """Copies at once. On a CPU, there is nothing to copy."""

    is_asynchronous = False

    def start(self, features: dict[str, Any]) -> Callable[[], Arrays]:
        """A function that waits for the arrays. It takes `features` over, and may empty it."""
        arrays = {name: values.cpu().numpy() for name, values in features.items()}
        return lambda: arrays

    def wait(self) -> bool:
        """Wait until the last batch has left the device. False if that was already known."""
        return False

    def close(self) -> None:
        pass


class _Part(NamedTuple):
    """Some bytes of a feature."""

    on_device: Any
    on_host: np.ndarray
    in_buffer: slice


class RingCopier(Copier):
    """Copies on a thread and a CUDA stream of its own, through a ring of pinned buffers.

    Arrays wait for the disk for a long time. If they were pinned themselves, torch would round each
    up to a power of two and cache it for good.
    """

    is_asynchronous = True

    def __init__(self, device: Any) -> None:
        self._device = device
        self._stream = torch.cuda.Stream(device)
        self._ring = [
            torch.empty(_BUFFER_BYTES, dtype=torch.uint8, device="cpu", pin_memory=True)
            for _ in range(_BUFFERS)
        ]
        # A new thread starts on GPU 0, and would open a context there each time it leaves its
        # stream.
        self._pool = ThreadPoolExecutor(1, "layerbank-copier", torch.cuda.set_device, (device,))
        self._last: Future[Arrays] | None = None

    def start(self, features: dict[str, Any]) -> Callable[[], Arrays]:
        computed = torch.cuda.current_stream(self._device).record_event()
        self.wait()  # or finished batches could pile up on the device
        self._last = self._pool.submit(self._copy, features, computed)
        return self._last.result

    def _copy(self, features: dict[str, Any], computed: Any) -> Arrays:
        arrays = {
            name: np.empty(values.shape, str(values.dtype).removeprefix("torch."))
            for name, values in features.items()
        }
        filling: deque[tuple[Any, Any, list[_Part]]] = deque()
        with torch.inference_mode(), torch.cuda.stream(self._stream):
            self._stream.wait_event(computed)
            for buffer, parts in zip(cycle(self._ring), _loads(features, arrays)):
                if len(filling) == len(self._ring):
                    _empty(*filling.popleft())
                for part in parts:
                    buffer[part.in_buffer].copy_(part.on_device, non_blocking=True)
                # A blocking event lets this thread sleep, where another kind would spin.
                filled = self._stream.record_event(torch.cuda.Event(blocking=True))
                filling.append((filled, buffer, parts))
            while filling:
                _empty(*filling.popleft())
        features.clear()  # no sooner, or the next batch could get memory that is still being read
        return arrays

    def wait(self) -> bool:
        last = self._last
        self._last = None
        if last:
            last.result()
        return last is not None

    def close(self) -> None:
        """Waits for the last copy."""
        self._pool.shutdown()


def _loads(features: dict[str, Any], arrays: Arrays) -> Iterator[list[_Part]]:
    """The features' bytes, a buffer's worth at a time."""
    parts: list[_Part] = []
    used = 0
    for name, values in features.items():
        on_device = values.view(-1).view(torch.uint8)
        on_host = arrays[name].reshape(-1).view(np.uint8)
        while len(on_host):
            size = min(len(on_host), _BUFFER_BYTES - used)
            parts.append(_Part(on_device[:size], on_host[:size], slice(used, used + size)))
            on_device = on_device[size:]
            on_host = on_host[size:]
            used += size
            if used == _BUFFER_BYTES:
                yield parts
                parts = []
                used = 0
    if parts:
        yield parts


def _empty(filled: Any, buffer: Any, parts: Iterable[_Part]) -> None:
    filled.synchronize()
    for part in parts:
        part.on_host[:] = buffer.numpy()[part.in_buffer]


def copier_for(device: Any) -> Copier:
    return RingCopier(device) if device.type == "cuda" else Copier()
