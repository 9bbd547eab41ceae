"""What runs on a worker, or in this process: load the model once, and write straight to the store."""

from __future__ import annotations

import gc
import sys
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

import numpy as np

from layerbank.cluster import choose_device
from layerbank.errors import LayerbankError
from layerbank.extract._batches import Batch, Budget, assemble, cut, tokenize
from layerbank.extract._plan import Item, Pass
from layerbank.extract._source import Source
from layerbank.store._catalog import read_backend
from layerbank.store._format import ModelInfo, check_same_weights
from layerbank.store._location import Location
from layerbank.store._segment import Piece
from layerbank.store._writer import SegmentWriter

if TYPE_CHECKING:
    from layerbank.extract._model import Model

T = TypeVar("T")
Work = Sequence[tuple[Pass, Sequence[Item]]]  # each list of items is sorted longest first

_ITEMS_AT_ONCE = 2048
_GPU_WRITERS = 4

_lock = threading.Lock()  # a worker with several threads still runs one batch at a time
_loaded: dict[tuple[Source, str], Model] = {}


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
def _using(source: Source, devices: Sequence[str | None]) -> Iterator[Model]:
    import torch

    from layerbank.extract._model import Model

    worker = _dask_worker()
    # A local cluster numbers its workers, and one that is restarted keeps its number.
    device = choose_device(devices[int(worker.name) % len(devices)] if len(devices) > 1 else devices[0])
    with _lock:
        if worker and worker.state.nthreads > torch.get_num_threads():
            torch.set_num_threads(worker.state.nthreads)
        if device.startswith("cuda"):
            torch.cuda.set_device(device)
        if (source, device) not in _loaded:
            _drop()
            _loaded[source, device] = Model(source, device)
        yield _loaded[source, device]


def _drop() -> None:
    on_gpu = any(device.startswith("cuda") for _, device in _loaded)
    _loaded.clear()
    if on_gpu:
        import torch

        gc.collect()
        torch.cuda.empty_cache()


def release() -> None:
    """Free the model, unless another job is using one."""
    if _lock.acquire(blocking=False):
        try:
            _drop()
        finally:
            _lock.release()


def describe(source: Source, devices: Sequence[str | None]) -> tuple[ModelInfo, list[str], str]:
    with _using(source, devices) as model:
        return model.info, model.tokenizer.vocabulary(), str(model.device)


def _ahead(values: Iterator[T]) -> Iterator[T]:
    """Compute each value on another thread while the one before it is in use."""
    with ThreadPoolExecutor(1, thread_name_prefix="layerbank-tokenizer") as pool:
        coming = pool.submit(next, values, None)
        while (value := coming.result()) is not None:
            coming = pool.submit(next, values, None)
            yield value


class _Run:
    """Keeps a batch budget for each pass, and halves it for good whenever memory runs out."""

    def __init__(self, model: Model, work: Work) -> None:
        from layerbank.extract._forward import budget

        self.model, self.work = model, work
        self.budgets = {step: budget(model, step) for step, _ in work}

    def _cut(self, step: Pass, items: Sequence[Item], tables: Sequence[np.ndarray]) -> list[Batch]:
        lengths = np.maximum([len(table) for table in tables], step.length)
        parts = cut(lengths, self.budgets[step])
        return [assemble(self.model.tokenizer, step, items[part], tables[part]) for part in parts]

    def batches(self) -> Iterator[list[Batch]]:
        for step, items in self.work:
            start, count = 0, _ITEMS_AT_ONCE // 8  # few at first, so that the model starts at once
            while some := items[start : start + count]:
                yield self._cut(step, some, tokenize(self.model.tokenizer, some))
                start, count = start + count, _ITEMS_AT_ONCE

    def pieces(self, batch: Batch) -> Iterator[list[Piece]]:
        import torch

        from layerbank.extract._forward import forward

        rows, width = batch.indexes["ids"].shape
        if rows == 1 or rows * width <= self.budgets[batch.step].tokens:
            try:
                result = forward(self.model, batch)
            except RuntimeError as error:  # CUDA has a class for it, the other devices only words
                if not any(words in str(error) for words in ("out of memory", "can't allocate memory")):
                    raise
            else:
                yield result
                return
            if rows == 1:
                raise LayerbankError(
                    f"One sentence of {width:,} tokens does not fit in the memory of {self.model.device}. "
                    "Try --no-attention, --layers or --precision bfloat16."
                )
            torch.cuda.empty_cache()
            self.budgets[batch.step] = Budget(rows * width // 2, self.budgets[batch.step].cells // 2)
        for smaller in self._cut(batch.step, batch.items, batch.tables):
            yield from self.pieces(smaller)


def run(
    source: Source,
    devices: Sequence[str | None],
    info: ModelInfo,
    folder: Location,
    work: Work,
    advance: Callable[[float], None] | None = None,
) -> Done:
    """Returns once all that it computed is durable."""
    files = folder.folder()
    backend = read_backend(files)
    if backend is None:
        raise LayerbankError(
            f"A worker cannot see {folder.path}. Use a shared file system, or an s3:// store."
        )
    tokens = 0
    with _using(source, devices) as model:
        check_same_weights(info, model.info)
        running, start = _Run(model, work), time.perf_counter()
        with SegmentWriter(
            files, backend, info.id, 1 if model.device.type == "cpu" else _GPU_WRITERS
        ) as writer:
            for batches in _ahead(running.batches()):
                for batch in batches:
                    for pieces in running.pieces(batch):
                        writer.add(*pieces)
                    tokens += batch.tokens
                    if advance:
                        advance(batch.tokens)
    return Done(tokens, writer.size, time.perf_counter() - start)
