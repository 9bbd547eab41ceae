"""The baselines that read nothing at all: the commonest class, or the mean of the numbers."""

from __future__ import annotations

import numpy as np

from layerbank.classify.inputs._folds import Fold
from layerbank.classify.inputs._problem import Problem
from layerbank.classify.probes._fit import Fit
from layerbank.classify.probes._probe import Probe, each_fold


def prior(problem: Problem, rows: np.ndarray) -> np.ndarray:
    """[class]: the classes' shares among the rows, or their mean."""
    labels = problem.labels[rows]
    return (
        labels.mean(keepdims=True)
        if problem.numeric
        else np.bincount(labels, None, problem.classes) / len(rows)
    )


def fit_majority(_: object, problem: Problem, fold: Fold) -> Fit:
    """From the same rows as the probes and `shuffled`."""
    return Fit(np.broadcast_to(prior(problem, problem.final_rows(fold)), (len(fold.test), problem.classes)))


MAJORITY = Probe("majority", each_fold(fit_majority), baseline="the majority class")
MEAN = Probe("mean", each_fold(fit_majority), baseline="the training mean", classes=False, numbers=True)
