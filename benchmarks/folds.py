"""The MLP's folds trained together against one at a time, and the linear probe's time.

The vectors are seeded random numbers in the shape of VNC-Tokens with BERT-base, so no model or corpus is
needed. Early stopping depends on the data: real runs differ in their number of epochs.
"""

from __future__ import annotations

import statistics
import time
from collections.abc import Callable
from functools import partial

import numpy as np
import pandas as pd

from benchmarks import harness
from layerbank.classify.inputs._features import unit_rows
from layerbank.classify.inputs._folds import make_splits
from layerbank.classify.inputs._problem import Problem
from layerbank.classify.probes._linear import fit_linear
from layerbank.classify.probes._network import Run, fit_mlps, stack_size
from layerbank.cluster import choose_device

IDIOMS, LAYERS, SEEDS = 28, 13, 5


def median_seconds(job: Callable[[], object], repeats: int) -> float:
    """Every job here ends by copying its results to the host, so a GPU has finished when it returns."""
    seconds = []
    for _ in range(repeats):
        start = time.perf_counter()
        job()
        seconds.append(time.perf_counter() - start)
    return statistics.median(seconds)


def problem(rows: int, inputs: int) -> tuple[np.ndarray, np.ndarray, list]:
    """Vectors, labels and each seed's folds."""
    generator = np.random.default_rng(0)
    labels, idioms = generator.integers(2, size=rows), np.arange(rows) % IDIOMS
    vectors = generator.standard_normal((rows, inputs), dtype=np.float32)
    vectors += (generator.standard_normal((2, inputs), dtype=np.float32) * 2.5 / inputs**0.5)[labels]
    sentences = [f"sentence {row}" for row in range(rows)]
    table = pd.DataFrame({"sentence": sentences, "idiom": idioms, "lemmas": (idioms // 2).astype(str)})
    return vectors, labels, make_splits(table, labels, "zero-shot", "idiom", SEEDS)


def time_mlp(problem: tuple, device: str, folds: int, repeats: int) -> tuple[int, float, float]:
    """The size of a stack, the seconds in a loop, and the seconds in stacks."""
    vectors, labels, splits = problem
    runs = [Run(0, split[fold], split.seed, fold) for split in splits for fold in range(IDIOMS)][:folds]
    train = partial(fit_mlps, vectors[None], Problem(labels, 2, device=device))
    train(runs[:1])  # the first call loads kernels
    together = min(stack_size(device, vectors.shape[1]) if device.startswith("cuda") else 7, len(runs))
    loop, stacked = (median_seconds(partial(train, runs, together=n), repeats) for n in (1, together))
    return together, loop, stacked


def main(arguments: list[str] | None = None) -> None:
    parser = harness.parser(__doc__)
    parser.add_argument("--device", help="default: the best there is")
    parser.add_argument("--rows", type=int, default=1207)
    parser.add_argument(
        "--inputs", type=int, default=1536, help="1536 is contextual; 4608 is all three kinds"
    )
    parser.add_argument("--folds", type=int, default=28, help="MLP folds to train, of 140")
    options = parser.parse_args(arguments)
    device, repeats = choose_device(options.device), options.runs
    vectors, labels, splits = own = problem(options.rows, options.inputs)
    print(f"{options.rows:,} rows of {options.inputs:,} inputs; medians of {repeats}")
    together, loop, stacked = time_mlp(own, device, options.folds, repeats)
    print(f"mlp, {min(options.folds, IDIOMS * SEEDS)} folds one at a time: {loop:.1f} s")
    print(f"mlp, {together} together: {stacked:.1f} s, which is {loop / stacked:.2f} times as fast")

    linear = median_seconds(
        lambda: fit_linear(unit_rows([vectors.copy()]), Problem(labels, 2, splits)), repeats
    )
    print(
        f"linear, {IDIOMS} folds and {SEEDS} seeds: {linear:.2f} s a layer, "
        f"so {linear * LAYERS:.0f} s for {LAYERS} layers (always on the CPU)"
    )
