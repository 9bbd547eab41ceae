"""The baseline that every probe is scored beside."""

from __future__ import annotations

import numpy as np

from layerbank.classify.inputs._folds import Fold
from layerbank.classify.inputs._problem import Problem
from layerbank.classify.probes._fit import Fit
from layerbank.classify.probes._probe import Probe, each_fold


def fit_majority(_: object, problem: Problem, fold: Fold) -> Fit:
    """The classes' shares among the training rows: those that the probes and `shuffled` are fitted on."""
    counts = np.bincount(problem.labels[fold.train], minlength=problem.classes)
    return Fit(np.tile(counts / counts.sum(), (len(fold.test), 1)))


MAJORITY = Probe("majority", each_fold(fit_majority), baseline=True)
