"""The baselines that read no text: the best constant, and a lookup by group or by word."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np
import pandas as pd

from layerbank.classify.folds import Fold
from layerbank.classify.problem import Problem
from layerbank.classify.significance import Sample


@dataclass(frozen=True)
class Baseline:
    name: str
    # From the examples, its outputs [test row, class] for each of `problem.folds`
    outputs: Callable[[pd.DataFrame, Problem], list[np.ndarray]]


def best_constant(problem: Problem, rows: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """[1, class]: the classes' shares among these scored rows, or their mean.

    It reads their labels on purpose. When a group with one label is held out, the other label
    becomes the training majority, which would score 0 and let any probe beat it.
    """
    labels = problem.labels[rows]
    if not problem.answer.names:
        return np.full((1, 1), weights @ labels)
    return np.bincount(labels, weights, problem.answer.size)[None]


def _constant(examples: pd.DataFrame, problem: Problem) -> list[np.ndarray]:
    rows = problem.splits[0].tested
    weights = Sample.of(examples.iloc[rows], problem.answer).weights
    constant = best_constant(problem, rows, weights)
    tests = [test for split in problem.splits for test in split.tests]
    return [np.broadcast_to(constant, (len(test), problem.answer.size)) for test in tests]


def _lookup(column: str, examples: pd.DataFrame, problem: Problem) -> list[np.ndarray]:
    keys = pd.factorize(examples[column])[0]
    return [_look_up(keys, problem, fold) for split in problem.splits for fold in split]


def _look_up(keys: np.ndarray, problem: Problem, fold: Fold) -> np.ndarray:
    """The classes' shares, or the mean, among the training rows that have a test row's key."""
    rows = problem.final_rows(fold)
    size = keys.max() + 1
    sums = problem.answer.sums(problem.labels[rows], keys[rows], size)
    counts = np.bincount(keys[rows], minlength=size)
    # A trace of the whole decides for unseen keys, and between a key's equally common labels.
    trace = 1e-9
    whole = sums.sum(axis=0) / len(rows)
    tested = keys[fold.test]
    return (sums[tested] + trace * whole) / (counts[tested, None] + trace)


MAJORITY = Baseline("majority", _constant)
MEAN = Baseline("mean", _constant)
GROUP_LOOKUP = Baseline("lookup", partial(_lookup, "group"))
WORD_LOOKUP = Baseline("lookup", partial(_lookup, "word"))
WORDS_GROUP_LOOKUP = Baseline("group-lookup", partial(_lookup, "group"))

# Each one's name in a sentence
TITLES = {
    "majority": "the majority class",
    "mean": "the mean",
    "lookup": "lookup",
    "group-lookup": "lookup by group",
    "overlap": "word overlap",
    "cosine": "the cosine",
}


def baselines_for(
    problem: Problem, examples: pd.DataFrame, group: str, label: str
) -> list[Baseline]:
    """The constant comes first. `group` is the column that gives the groups, or ""."""
    baselines = [MAJORITY if problem.answer.names else MEAN]
    can_look_up = group != label and _shares_groups(problem, examples["group"].to_numpy())
    if "word" not in examples:
        return [*baselines, GROUP_LOOKUP] if can_look_up else baselines
    baselines.append(WORD_LOOKUP)
    if can_look_up and group:  # without a column, a group is a text, which word lookup covers
        baselines.append(WORDS_GROUP_LOOKUP)
    return baselines


def _shares_groups(problem: Problem, groups: np.ndarray) -> bool:
    """Whether any test row has a group that its fold has seen."""
    folds = (fold for split in problem.splits for fold in split)
    return any(np.isin(groups[fold.test], groups[fold.seen]).any() for fold in folds)
