"""Keeping the device busy: tokenizing ahead, batches side by side, and halving on overflow."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing
from itertools import chain, groupby
from typing import Any, TypeVar

import numpy as np
import torch

from layerbank.errors import LayerbankError
from layerbank.extract._batches import Batch, Budget, batches
from layerbank.extract._copier import Copier
from layerbank.extract._forward import Forward
from layerbank.extract._items import Item, portions, token_counts
from layerbank.extract._plan import Pass, Stretch
from layerbank.extract.models.model import Model
from layerbank.extract.models.weights import free_memory
from layerbank.store.writing import Piece

T = TypeVar("T")
R = TypeVar("R")

_ITEMS_AT_ONCE = 2048
_MOST_STREAMS = 8  # each needs Python's lock for a small part of its time
# Past these, a CPU's caches overflow, and a GPU gains nothing more.
_BATCH_TOKENS = {"cpu": 512, "mps": 4096, "cuda": 16384}
_SPREAD_TOKENS = 4  # times as many, where each batch must pay for fetching the weights
_TREE_TOKENS = 8000  # in a row of shared prefixes, whose mask grows with their square
_HOST_BATCH_BYTES = 2**30
_GPU_BATCH_BYTES = 3 * 2**30  # then no float16 feature of a batch is larger than a segment


def _ahead(values: Iterator[T]) -> Generator[T]:
    """Compute each value on another thread while the one before it is in use."""
    with ThreadPoolExecutor(1, thread_name_prefix="layerbank-tokenizer") as pool:
        coming = pool.submit(next, values, None)
        while (value := coming.result()) is not None:
            coming = pool.submit(next, values, None)
            yield value


def side_by_side(function: Callable[[T], R], values: Iterable[T], streams: int) -> Generator[R]:
    """`map` on `streams` threads, which share torch's threads out among themselves.

    Cores that split one batch wait for each other after every operation, so all stall whenever the
    writer or another program takes one. With a batch each, they never wait.
    """
    if streams == 1:
        yield from map(function, values)
        return
    threads = torch.get_num_threads()
    pool = ThreadPoolExecutor(
        streams, "layerbank-stream", torch.set_num_threads, (threads // streams,)
    )
    started: deque[Future[R]] = deque()
    try:
        for value in values:
            started.append(pool.submit(function, value))
            if len(started) >= 2 * streams:
                yield started.popleft().result()
        while started:
            yield started.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)
        torch.set_num_threads(threads)


def _budget(model: Model, step: Pass) -> Budget:
    """A first guess from free memory. Each value may exist about three times, as float32."""
    info = model.info
    memory = _HOST_BATCH_BYTES
    if model.device.type == "cuda":
        memory = min(free_memory(model.device) // 3, _GPU_BATCH_BYTES)
    values = (info.depth + 4) * (info.width + sum(width for _, width in step.site_widths))
    most = _BATCH_TOKENS[model.device.type] * (_SPREAD_TOKENS if model.is_spread else 1)
    maps = info.heads * (info.depth if step.reads("maps") else 1)
    return Budget(min(memory // (12 * values), most), memory // (12 * maps))


def _streams(model: Model, stretches: Sequence[Stretch], budget: Budget) -> int:
    """How many batches to run at once."""
    options = model.source.options
    lengths = np.concatenate([stretch.lengths for stretch in stretches])
    longest = min(
        max(stretches[0].step.length, lengths.max()), options.window or model.tokenizer.positions
    )
    # A model's own code, recurrent layers, fetched weights and LongRoPE may keep state between
    # calls.
    has_state = options.trust_remote_code or model.info.without_attention or model.is_spread
    if (
        model.device.type != "cpu"
        or has_state
        or longest > (model.tokenizer.rope_switch or longest)
    ):
        return 1
    count = min(sum(stretch.costs.sum() for stretch in stretches) // budget.tokens, len(lengths))
    most = max(min(_MOST_STREAMS, count // 2, budget.cells // longest**2), 1)
    return max(n for n in range(1, most + 1) if torch.get_num_threads() % n == 0)


def _tree_limit(model: Model, step: Pass) -> int:
    """The most tokens in a row of shared prefixes, whose mask replaces the model's own; or 0."""
    if not step.shares or not model.can_share(attention=step.reads("maps")):
        return 0
    tokenizer = model.tokenizer
    window = model.source.options.window
    limits = (
        tokenizer.positions,
        tokenizer.attention_chunk,
        tokenizer.rope_switch,
        tokenizer.kept_keys,
        window and window - 1,
    )
    return min(limit for limit in (_TREE_TOKENS, *limits, *model.info.reach) if limit is not None)


class _Batcher:
    """Cuts and computes the batches of one pass. Its budget halves whenever memory runs out."""

    def __init__(self, model: Model, stretches: Sequence[Stretch], copier: Copier) -> None:
        self._model = model
        self._stretches = stretches
        self._copier = copier
        self._step = stretches[0].step
        self.forward = Forward(model, self._step)
        budget = _budget(model, self._step)
        self.streams = _streams(model, stretches, budget)
        self._tree_limit = _tree_limit(model, self._step)
        self._budget = Budget(budget.tokens, budget.cells // self.streams)

    def _cut(self, items: Sequence[Item], tables: Sequence[np.ndarray]) -> list[Batch]:
        return list(
            batches(
                self._model.tokenizer, self._step, items, tables, self._budget, self._tree_limit
            )
        )

    def batches(self) -> Iterator[list[Batch]]:
        for stretch in self._stretches:
            lengths = iter(stretch.lengths.tolist())
            for items in portions(stretch.items, _ITEMS_AT_ONCE):
                tables: list[Any] = self._model.tokenizer.encode(items, words=self._step.masks_each)
                for item, table, length in zip(items, tables, lengths, strict=False):
                    if isinstance(table, str) or len(table) != length:
                        raise LayerbankError(
                            f"This machine gives {item.text[:60]!r} other tokens than the check "
                            "before the run did. Install the same transformers and tokenizers on "
                            "every worker."
                        )
                yield self._cut(items, tables)

    def compute(self, batch: Batch) -> tuple[Batch, list[Piece]]:
        rows, width = batch.shape
        is_least = rows == 1 and len(batch.items) == 1
        if is_least or rows * width <= max(self._budget.tokens, self._tree_limit):
            try:
                return batch, self.forward.pieces(batch, self._copier)
            except (
                RuntimeError,
                MemoryError,
            ) as error:  # CUDA has a class for it, the others only words
                said = any(
                    words in str(error) for words in ("out of memory", "can't allocate memory")
                )
                if not (said or isinstance(error, MemoryError)):
                    raise
            if not self._copier.wait():  # else the batch before this one may have held the memory
                if is_least:
                    raise LayerbankError(
                        f"One text of {width:,} tokens does not fit in the memory of "
                        f"{self._model.device}. Try --no-attention, --layers, --window or "
                        "--precision bfloat16."
                    )
                torch.cuda.empty_cache()
                self._budget = Budget(rows * width // 2, self._budget.cells // 2)
                self._tree_limit = min(self._tree_limit, self._budget.tokens)
        return batch, [
            piece
            for part in self._cut(batch.items, batch.tables)
            for piece in self.compute(part)[1]
        ]


def computed(model: Model, work: Sequence[Stretch]) -> Generator[tuple[int, list[Piece]]]:
    """Each batch's cost in tokens, and its features. Close the generator to stop its threads."""
    for step, stretches in groupby(work, key=lambda stretch: stretch.step):
        with closing(Copier(model.device)) as copier:
            batcher = _Batcher(model, list(stretches), copier)
            with batcher.forward.running(), closing(_ahead(batcher.batches())) as lists:
                for batch, pieces in side_by_side(
                    batcher.compute, chain.from_iterable(lists), batcher.streams
                ):
                    counts = np.array(list(map(token_counts, batch.tables)))
                    yield int(step.costs(model.info, counts).sum()), pieces
