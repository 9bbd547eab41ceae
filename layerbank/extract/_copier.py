"""Bringing a batch's features from the device to the host, while the next batch computes."""

from __future__ import annotations

from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

import numpy as np
import torch

_BUFFER_BYTES = 64 * 2**20  # a power of two, which torch would round it up to


class Copier:
    """Copies through one pinned buffer into ordinary memory.

    Arrays wait for the disk for a long time. If they were pinned themselves, torch would round each
    up to a power of two and cache it for good.
    """

    def __init__(self, device: Any) -> None:
        self._pool: ThreadPoolExecutor | None = None
        self._last: Future[None] | None = None
        if device.type == "cuda":
            self._stream = torch.cuda.Stream(device)
            self._buffer = torch.empty(
                _BUFFER_BYTES, dtype=torch.uint8, device="cpu", pin_memory=True
            )
            # A new thread starts on GPU 0, and would open a context there each time it leaves its
            # stream.
            self._pool = ThreadPoolExecutor(1, "layerbank-copier", torch.cuda.set_device, (device,))

    def start(
        self, features: dict[str, Any]
    ) -> tuple[dict[str, np.ndarray], Callable[[], object] | None]:
        """The arrays, and a function that waits for their values. The device must be done."""
        if self._pool is None:
            return {feature: values.cpu().numpy() for feature, values in features.items()}, None
        self.wait()  # or finished batches could pile up on the device
        arrays = {
            feature: np.empty(values.shape, str(values.dtype).removeprefix("torch."))
            for feature, values in features.items()
        }
        self._last = self._pool.submit(self._copy, features, arrays)
        return arrays, self._last.result

    def _copy(self, features: dict[str, Any], arrays: dict[str, np.ndarray]) -> None:
        # Each copy blocks this thread, so the device's memory is not freed while a copy reads it.
        with torch.inference_mode(), torch.cuda.stream(self._stream):
            for feature, values in features.items():
                buffer = self._buffer.view(values.dtype)
                target = torch.from_numpy(arrays[feature]).view(-1)
                for part, place in zip(
                    values.flatten().split(len(buffer)), target.split(len(buffer)), strict=True
                ):
                    place.copy_(buffer[: len(part)].copy_(part))
        features.clear()  # so that whoever waited finds the device's memory free

    def wait(self) -> bool:
        """Wait until the last batch has left the device. False if that was already known."""
        last = self._last
        self._last = None
        if last:
            last.result()
        return last is not None

    def close(self) -> None:
        """Waits for the last copy."""
        if self._pool:
            self._pool.shutdown()
