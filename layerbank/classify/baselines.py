"""The baselines, which need no model: the commonest class or the mean, overall and for each word."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pandas as pd

from layerbank.classify.problem import Problem
from layerbank.classify.splits import Fold
from layerbank.classify.task import Numbers, Task, Words


@dataclass(frozen=True)
class Baseline:
    name: str
    title: str  # its name in a sentence
    # From the examples, its outputs [test row, class] for each of `problem.folds`
    outputs: Callable[[pd.DataFrame, Problem], list[np.ndarray]]


def _folds(problem: Problem) -> list[Fold]:
    return [problem.splits[position][number] for position, number in problem.folds]


def _prior(problem: Problem, rows: np.ndarray) -> np.ndarray:
    """[1, class]: the classes' shares among the rows, or their mean."""
    return problem.answer.sums(problem.labels[rows], np.zeros(len(rows), int), 1) / len(rows)


def _constant(examples: pd.DataFrame, problem: Problem) -> list[np.ndarray]:
    return [
        _prior(problem, problem.final_rows(fold)).repeat(len(fold.test), axis=0)
        for fold in _folds(problem)
    ]


def _lookup(examples: pd.DataFrame, problem: Problem) -> list[np.ndarray]:
    keys = pd.factorize(examples["word"])[0]
    return [_look_up(keys, problem, fold) for fold in _folds(problem)]


def _look_up(keys: np.ndarray, problem: Problem, fold: Fold) -> np.ndarray:
    """The classes' shares, or the mean, among the training rows that have a test row's key."""
    rows, size = problem.final_rows(fold), keys.max() + 1
    # A trace of the prior decides for unseen keys, and between a key's equally common labels.
    trace = 1e-9
    sums = problem.answer.sums(problem.labels[rows], keys[rows], size)
    sums = sums + trace * _prior(problem, rows)
    counts = np.bincount(keys[rows], minlength=size) + trace
    return sums[keys[fold.test]] / counts[keys[fold.test], None]


MAJORITY = Baseline("majority", "the majority class", _constant)
MEAN = Baseline("mean", "the training mean", _constant)
LOOKUP = Baseline("lookup", "word lookup", _lookup)
TITLES = {baseline.name: baseline.title for baseline in (MAJORITY, MEAN, LOOKUP)}


def baselines_for(task: Task) -> list[Baseline]:
    constant = MEAN if isinstance(task.answer, Numbers) else MAJORITY
    return [constant, LOOKUP] if isinstance(task.unit, Words) else [constant]
