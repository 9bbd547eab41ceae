"""The MLP's folds trained together against one at a time, its step against autograd's, and the linear probe.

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
import torch
from layerbank.classify.probes._linear import PENALTIES, fit_linear
from sklearn.linear_model import Ridge

from benchmarks import harness
from layerbank.classify.features import unit_rows
from layerbank.classify.probes._network import (
    BATCH,
    Network,
    _plain_float32,
    _Stack,
    fit_mlps,
    stack_size,
)
from layerbank.classify.problem import Problem
from layerbank.classify.splits import make_splits
from layerbank.classify.task import Classes
from layerbank.cluster import choose_device

LAYERS, STEPS, TWO = 13, 20, Classes(("a", "b"))


def median_seconds(job: Callable[[], object], repeats: int) -> float:
    """Every job here ends by copying its results to the host, so a GPU has finished when it returns."""
    seconds = []
    for _ in range(repeats):
        start = time.perf_counter()
        job()
        seconds.append(time.perf_counter() - start)
    return statistics.median(seconds)


def problem(
    rows: int, inputs: int, idioms: int = 28, seeds: int = 5
) -> tuple[np.ndarray, np.ndarray, list]:
    """Vectors, labels and each seed's folds."""
    generator = np.random.default_rng(0)
    labels, groups = generator.integers(2, size=rows), np.arange(rows) % idioms
    vectors = generator.standard_normal((rows, inputs), dtype=np.float32)
    vectors += (generator.standard_normal((2, inputs), dtype=np.float32) * 2.5 / inputs**0.5)[
        labels
    ]
    sentences = [f"sentence {row}" for row in range(rows)]
    table = pd.DataFrame(
        {"sentence": sentences, "idiom": groups, "lemmas": (groups // 2).astype(str)}
    )
    return vectors, labels, make_splits(table, labels, "zero-shot", "idiom", seeds)


def time_mlp(problem: tuple, device: str, folds: int, repeats: int) -> tuple[int, float, float]:
    """The size of a stack, the seconds in a loop, and the seconds in stacks."""
    vectors, labels, splits = problem
    cells = [(split, fold) for split in splits for fold in range(len(split))][:folds]
    runs = [Network(0, split[fold], split.seed, fold) for split, fold in cells]
    train = partial(fit_mlps, vectors[None], Problem(labels, TWO, device=device))
    train(runs[:1])  # the first call loads kernels
    together = min(
        stack_size(device, vectors.shape[1]) if device.startswith("cuda") else 7, len(runs)
    )
    loop, stacked = (
        median_seconds(partial(train, runs, together=n), repeats) for n in (1, together)
    )
    return together, loop, stacked


def time_steps(problem: tuple, repeats: int) -> float:
    """The CPU time of a training step with autograd and fused Adam, over that of ours."""
    vectors, labels, splits = problem
    inputs, fold, width = torch.from_numpy(vectors), splits[0][0], vectors.shape[1]
    stack = _Stack(
        inputs[None], np.ones((1, len(labels))), Problem(labels, TWO), [Network(0, fold, 0, 0)]
    )
    hidden, output = torch.nn.Linear(width, width // 2), torch.nn.Linear(width // 2, 2)
    optimizer = torch.optim.Adam([*hidden.parameters(), *output.parameters()], fused=True)

    def dropout(values: torch.Tensor) -> torch.Tensor:
        return (
            values * stack._mask(*values.shape)[0]
        )  # our masks, which are quicker to draw than torch's

    def autograd(rows: np.ndarray) -> None:
        optimizer.zero_grad()
        scores = output(dropout(hidden(dropout(inputs[rows])).relu()))
        torch.nn.functional.cross_entropy(scores, torch.from_numpy(labels[rows])).backward()
        optimizer.step()

    def seconds(step: Callable[[np.ndarray], None]) -> float:
        rows, start = generator.choice(fold.train, BATCH), time.process_time()
        step(rows)
        return time.process_time() - start

    generator = np.random.default_rng(0)
    with _plain_float32("cpu"):
        pairs = [
            (seconds(autograd), seconds(lambda rows: stack.step([rows])))
            for _ in range(STEPS * repeats)
        ]
    return float(np.divide(*np.median(pairs, axis=0)))


def main(arguments: list[str] | None = None) -> None:
    parser = harness.parser(__doc__)
    parser.add_argument("--device", help="default: the best there is")
    parser.add_argument("--rows", type=int, default=1207)
    parser.add_argument(
        "--inputs", type=int, default=1536, help="1536 is contextual; 4608 is all three kinds"
    )
    parser.add_argument("--folds", type=int, default=28, help="MLP folds to train; 0 for none")
    parser.add_argument("--idioms", type=int, default=28, help="each is a fold")
    parser.add_argument("--seeds", type=int, default=5)
    options = parser.parse_args(arguments)
    device, repeats = choose_device(options.device), options.runs
    vectors, labels, splits = posed = problem(
        options.rows, options.inputs, options.idioms, options.seeds
    )
    print(f"{options.rows:,} rows of {options.inputs:,} inputs; medians of {repeats}")
    print(f"mlp, a step with autograd: {time_steps(posed, repeats):.2f} times our CPU time")
    if options.folds:
        together, loop, stacked = time_mlp(posed, device, options.folds, repeats)
        print(
            f"mlp, {min(options.folds, options.idioms * options.seeds)} folds one at a time: {loop:.1f} s"
        )
        print(
            f"mlp, {together} together: {stacked:.1f} s, which is {loop / stacked:.2f} times as fast"
        )

    linear = median_seconds(
        lambda: fit_linear(unit_rows([vectors.copy()]), Problem(labels, TWO, splits)), repeats
    )
    print(
        f"linear, {options.idioms} folds and {options.seeds} seeds: {linear:.2f} s a layer, "
        f"so {linear * LAYERS:.0f} s for {LAYERS} layers (always on the CPU)"
    )
    train = splits[0][0].train
    inputs = unit_rows([vectors[train]]).astype(float)
    targets = np.tile(np.eye(2)[labels[train]], 2)  # standing for the true and the shuffled labels
    fold = median_seconds(
        lambda: [Ridge(alpha).fit(inputs, targets) for alpha in PENALTIES], repeats
    )
    ratio = fold * options.idioms * options.seeds / linear
    print(f"linear: scikit-learn's Ridge, scaled up from one fold, takes {ratio:.0f} times as long")
