"""The linear probe on all folds of a layer, beside scikit-learn's Ridge; and a fold of the MLP.

The vectors are seeded random numbers in the shape of VNC-Tokens with BERT-base, so no model or
corpus is needed. Early stopping depends on the data: real runs differ in their number of epochs.
"""

from __future__ import annotations

import statistics
import time
from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd
from sklearn.linear_model import Ridge

from benchmarks import harness
from layerbank.classify._ridge_folds import fit_ridge_folds
from layerbank.classify.grouping import Grouping
from layerbank.classify.harness import fit_fold
from layerbank.classify.inputs import unit_rows
from layerbank.classify.probes import MLP
from layerbank.classify.probes.ridge import penalties
from layerbank.classify.problem import Problem
from layerbank.classify.splits import Splitter
from layerbank.classify.task import Classes
from layerbank.cluster import choose_device
from layerbank.data.schema import Schema


def median_seconds(job: Callable[[], object], repeats: int, clock: Callable[[], float]) -> float:
    seconds = []
    for _ in range(repeats):
        start = clock()
        job()
        seconds.append(clock() - start)
    return statistics.median(seconds)


def make_problem(rows: int, inputs: int, idioms: int, seeds: int) -> tuple[np.ndarray, Problem]:
    generator = np.random.default_rng(0)
    labels = generator.integers(2, size=rows)
    centres = generator.standard_normal((2, inputs), dtype=np.float32) * 2.5 / inputs**0.5
    vectors = generator.standard_normal((rows, inputs), dtype=np.float32) + centres[labels]
    groups = np.arange(rows) % idioms
    columns = {"sentence": np.arange(rows), "idiom": groups, "lemmas": groups // 2}
    table = pd.DataFrame(columns).astype(str)
    splits = Splitter(table, Grouping.of(table, Schema.of(table.columns)), print).splits(
        "zero-shot", "idiom", labels, seeds
    )
    return vectors, Problem(labels, Classes(("a", "b")), splits, refit=True)


def scikit_fold(inputs: np.ndarray, problem: Problem) -> None:
    """Every penalty on one fold, and then a refit."""
    fold = problem.splits[0][0]
    targets = np.tile(np.eye(2)[problem.labels], 2)  # standing for the true and the shuffled labels
    for penalty in penalties(inputs, fold.train):
        Ridge(penalty).fit(inputs[fold.train], targets[fold.train]).predict(inputs[fold.dev])
    Ridge(1).fit(inputs[fold.seen], targets[fold.seen]).predict(inputs[fold.test])


def time_mlp(vectors: np.ndarray, problem: Problem, device: str, repeats: int) -> float:
    """A fit ends by copying its results to the host, so a GPU has finished when it returns."""
    fit = partial(fit_fold, MLP, vectors, replace(problem, device=device), problem.splits[0][0], 0)
    fit()  # the first call loads kernels
    return median_seconds(fit, repeats, time.perf_counter)


def main(arguments: list[str] | None = None) -> None:
    parser = harness.parser(__doc__)
    parser.add_argument("--device", help="for the MLP; default: the best there is")
    parser.add_argument("--rows", type=int, default=1207)
    parser.add_argument("--inputs", type=int, default=1536, help="4608 is all three kinds")
    parser.add_argument("--idioms", type=int, default=28, help="each is a fold")
    parser.add_argument("--seeds", type=int, default=5)
    options = parser.parse_args(arguments)
    vectors, problem = make_problem(options.rows, options.inputs, options.idioms, options.seeds)
    print(f"{options.rows:,} rows of {options.inputs:,} inputs; medians of {options.runs}")

    inputs, folds = unit_rows([vectors.copy()]), len(problem.folds)
    ours = median_seconds(lambda: fit_ridge_folds(inputs, problem), options.runs, time.process_time)
    wide = inputs.astype(float)
    theirs = median_seconds(lambda: scikit_fold(wide, problem), options.runs, time.process_time)
    print(f"linear, {folds} folds: {ours:.2f} CPU seconds a layer")
    print(
        f"scikit-learn's Ridge, scaled up from one fold: {theirs * folds / ours:.0f} times as long"
    )

    device = choose_device(options.device)
    print(f"mlp on {device}: {time_mlp(vectors, problem, device, options.runs):.1f} s a fold")
