"""What runs on a worker, or in this process: load the model once, and write to the store."""

from __future__ import annotations

import gc
import sys
import threading
import time
import weakref
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from typing import TYPE_CHECKING, Any, NamedTuple

from layerbank.cluster import choose_device
from layerbank.extract._plan import Pass, Stretch
from layerbank.extract.models.source import Source, check_same_here
from layerbank.light import needing_torch
from layerbank.options import Placing
from layerbank.store.format import ModelInfo, check_same_weights
from layerbank.store.writing import Location, SegmentWriter

if TYPE_CHECKING:
    from layerbank.extract.models.model import Model


_GPU_WRITERS = 4

_lock = threading.Lock()  # a worker with several threads still runs one task at a time
_loaded: dict[tuple[Source, str, str], Model] = {}


class Done(NamedTuple):
    tokens: int
    size: int  # bytes written
    seconds: float


def _dask_worker() -> Any:
    if "distributed" in sys.modules:
        with suppress(ValueError):
            return sys.modules["distributed"].get_worker()
    return None


@contextmanager
def _using(source: Source, placing: Placing) -> Iterator[Model]:
    with needing_torch("Running a model"):
        import torch

        from layerbank.extract.models.model import Model

    worker = _dask_worker()
    devices = placing.devices
    # A local cluster numbers its workers, and one that is restarted keeps its number.
    device = choose_device(
        devices[int(worker.name) % len(devices)] if len(devices) > 1 else devices[0]
    )
    with _lock, ExitStack() as stack:
        if device.startswith("cuda"):
            stack.enter_context(torch.cuda.device(device))
        if worker and worker.state.nthreads > torch.get_num_threads():
            stack.callback(torch.set_num_threads, torch.get_num_threads())
            torch.set_num_threads(worker.state.nthreads)
        if (key := (source, device, repr(placing))) not in _loaded:
            _drop()
            if worker:
                check_same_here(source)
            _loaded[key] = Model(source, device, placing)
        yield _loaded[key]


def _drop() -> None:
    on_gpu = any(device.startswith("cuda") for _, device, _ in _loaded)
    bodies = [weakref.ref(model.inner) for model in _loaded.values()]
    _loaded.clear()
    # Hooks can tie a model into a cycle, which would keep it in memory beside the next one.
    if on_gpu or any(body() is not None for body in bodies):
        gc.collect()
    if on_gpu:
        import torch

        torch.cuda.empty_cache()


def release() -> None:
    """Free the model, unless another job is using one."""
    if _lock.acquire(blocking=False):
        try:
            _drop()
        finally:
            _lock.release()


def describe(
    source: Source, placing: Placing, steps: Sequence[Pass]
) -> tuple[ModelInfo, list[str], str]:
    """The model's record, vocabulary and device. Refuses at once a pass that cannot be run."""
    with _using(source, placing) as model:
        from layerbank.extract._forward import Forward

        for step in steps:
            Forward(model, step)
        return model.info, model.tokenizer.vocabulary(), str(model.device)


def run(
    source: Source,
    placing: Placing,
    info: ModelInfo,
    folder: Location,
    work: Sequence[Stretch],
    advance: Callable[[float], None] | None = None,
) -> Done:
    """Returns once all that it computed is durable."""
    from layerbank.extract._pipeline import computed

    tokens = 0
    total = sum(int(stretch.costs.sum()) for stretch in work)
    with _using(source, placing) as model:
        check_same_weights(info, model.info)
        start = time.perf_counter()
        writers = 1 if model.device.type == "cpu" else _GPU_WRITERS
        with (
            SegmentWriter.at(folder, info.id, writers) as writer,
            closing(computed(model, work)) as results,
        ):
            for cost, pieces in results:
                writer.add(*pieces)
                tokens += cost
                writer.expect(1 - tokens / total)
                if advance:
                    advance(cost)
    return Done(tokens, writer.size, time.perf_counter() - start)
