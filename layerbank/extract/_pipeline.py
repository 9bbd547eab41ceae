"""Keeping the device busy: batches overlap or run side by side, and halve if memory runs out."""

from __future__ import annotations

import gc
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing
from dataclasses import replace
from itertools import groupby
from typing import NamedTuple, TypeVar

import numpy as np
import torch

from layerbank.errors import LayerbankError
from layerbank.extract._batches import Batch, Batcher, Budget
from layerbank.extract._budget import budget_for
from layerbank.extract._copier import Arrays, Copier, copier_for
from layerbank.extract._forward import Forward
from layerbank.extract._plan import Pass, Stretch
from layerbank.extract._tables import portions
from layerbank.extract.models.model import Model
from layerbank.store.writing import Piece

T = TypeVar("T")
R = TypeVar("R")

_TOKENS_AT_ONCE = 2**18  # that are unpacked and cut into batches
_MOST_STREAMS = 8  # each needs Python's lock for a small part of its time
_TREE_TOKENS = 8000  # in a row of shared prefixes, whose mask grows with their square


class Computed(NamedTuple):
    cost: int  # in tokens
    pieces: list[Piece]


class _Launched(NamedTuple):
    """A batch whose work is queued on the device."""

    batch: Batch
    arrays: Callable[[], Arrays]  # which waits for them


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


def _streams(model: Model, stretches: Sequence[Stretch], budget: Budget) -> int:
    """How many batches to run at once."""
    options = model.source.options
    lengths = np.concatenate([stretch.tables.lengths for stretch in stretches])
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
    window = model.source.options.window
    limits = (model.tokenizer.rope_switch, window and window - 1)
    return min(_TREE_TOKENS, model.mask_limit, *filter(None, limits))


def _is_out_of_memory(error: Exception) -> bool:
    """CUDA has a class for it, and the others only words."""
    phrases = ("out of memory", "can't allocate memory")
    return isinstance(error, MemoryError) or any(phrase in str(error) for phrase in phrases)


class _Runner:
    """Cuts and computes the batches of one pass."""

    def __init__(self, model: Model, stretches: Sequence[Stretch], copier: Copier) -> None:
        step = stretches[0].step
        self._model = model
        self._stretches = stretches
        self._copier = copier
        self._forward = Forward(model, step)
        budget = budget_for(model, step)
        self._streams = _streams(model, stretches, budget)
        budget = replace(budget, cells=budget.cells // self._streams)
        self._batcher = Batcher(model.tokenizer, model.info, step, budget, _tree_limit(model, step))

    def results(self) -> Generator[Computed]:
        with self._forward.running():
            if self._copier.is_asynchronous:
                yield from self._overlapping()
            else:
                yield from side_by_side(self._compute, self._batches(), self._streams)

    def _batches(self) -> Iterator[Batch]:
        for stretch in self._stretches:
            for some in map(stretch.part, portions(stretch.tables.lengths, _TOKENS_AT_ONCE)):
                yield from self._batcher.batches(some.inputs, some.tables.unpack())

    def _overlapping(self) -> Iterator[Computed]:
        """A batch is finished only once the next is queued, so the device always has work.

        One thread prepares and launches them all: a second would fight it for Python's lock.
        """
        behind: list[_Launched] = []
        for batch in self._batches():
            ahead = self._launch(batch)
            yield from map(self._finish, behind)
            behind = ahead
        yield from map(self._finish, behind)

    def _compute(self, batch: Batch) -> Computed:
        parts = map(self._finish, self._launch(batch))
        return Computed(batch.cost, [piece for part in parts for piece in part.pieces])

    def _finish(self, launched: _Launched) -> Computed:
        pieces = self._forward.pieces(launched.batch, launched.arrays())
        if pieces is None:
            return self._compute(launched.batch)
        return Computed(launched.batch.cost, pieces)

    def _launch(self, batch: Batch) -> list[_Launched]:
        """The batch, or its parts if it is too large for the memory."""
        rows, width = batch.shape
        is_least = rows == 1 and len(batch.inputs) == 1
        if is_least or rows * width <= max(self._batcher.budget.tokens, self._batcher.tree_limit):
            try:
                return [_Launched(batch, self._copier.start(self._forward.features(batch)))]
            except (RuntimeError, MemoryError) as error:
                if not _is_out_of_memory(error):
                    raise
            # The traceback has gone now, but cycles among its frames may still hold tensors.
            gc.collect()
            if not self._copier.wait():  # else the batch before this one may have held the memory
                if is_least:
                    raise LayerbankError(
                        f"One text of {width:,} tokens does not fit in the memory of "
                        f"{self._model.device}. Try --no-attention, --layers, --window or "
                        "--precision bfloat16."
                    )
                self._shrink(rows * width // 2)
            torch.cuda.empty_cache()
        parts = self._batcher.batches(batch.inputs, batch.tables)
        return [launched for part in parts for launched in self._launch(part)]

    def _shrink(self, tokens: int) -> None:
        batcher = self._batcher
        budget = Budget(tokens, batcher.budget.cells // 2, batcher.budget.size // 2)
        self._batcher = batcher._replace(budget=budget, tree_limit=min(batcher.tree_limit, tokens))


def computed(model: Model, work: Sequence[Stretch]) -> Generator[Computed]:
    """Each batch's features. Close the generator to stop its threads."""
    with closing(copier_for(model.device)) as copier:
        for _, stretches in groupby(work, key=lambda stretch: stretch.step):
            copier.wait()  # so that the free memory is known
            yield from _Runner(model, list(stretches), copier).results()
