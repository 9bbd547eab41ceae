"""The linear SVM that both feature-based baselines use."""

from __future__ import annotations

import warnings
from typing import Any

import numpy as np

from layerbank.classify.inputs._features import POOLED, unit_rows
from layerbank.classify.inputs._folds import Fold
from layerbank.classify.inputs._problem import Problem
from layerbank.classify.probes._fit import Fit, accuracy_and_loss, calibrated, sharpness
from layerbank.classify.probes._probe import Probe, each_fold

# The penalty is 1 / C, for rows of length 1. The strongest comes first, and so wins a tie.
SVM_PENALTIES = (10.0, 1.0, 0.1)


def fit_svm(inputs: Any, problem: Problem, fold: Fold) -> Fit:
    """`inputs` is [row, input], dense or sparse."""
    from sklearn.exceptions import ConvergenceWarning
    from sklearn.svm import LinearSVC

    labels, classes = problem.labels, problem.classes
    if len(np.unique(labels[fold.train])) < 2:  # there is nothing to separate
        return Fit(np.eye(classes)[np.full(len(fold.test), labels[fold.train[0]])], 0.0, np.inf)
    train, scored = inputs[fold.train], inputs[np.concatenate([fold.dev, fold.test])]
    if isinstance(inputs, np.ndarray):
        # Pooled vectors are mostly their common mean, which would swamp the penalty and slow the solver.
        mean = train.mean(axis=0, dtype=np.float64)
        scale = np.sqrt(np.square(train - mean).sum(axis=1).mean()) or 1
        train, scored = (train - mean) / scale, (scored - mean) / scale
    fits = []
    for penalty in SVM_PENALTIES:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", ConvergenceWarning)  # the development rows judge the result
            svm = LinearSVC(C=1 / penalty, dual=True, tol=1e-2, random_state=0).fit(train, labels[fold.train])
        margins = svm.decision_function(scored)
        margins = np.stack([-margins, margins], axis=1) if margins.ndim == 1 else margins
        scores = np.repeat(
            margins.min(axis=1, keepdims=True) - 1, classes, axis=1
        )  # unseen classes come last
        scores[:, svm.classes_] = margins
        dev, test = np.split(scores, [len(fold.dev)])
        factor = sharpness(dev, labels[fold.dev])
        accuracy, loss = accuracy_and_loss(dev * factor, labels[fold.dev])
        fits.append(Fit(calibrated(test, factor), accuracy, loss, penalty=penalty))
    return max(fits, key=lambda fit: fit.dev_accuracy)


SVM = Probe(
    "svm", each_fold(fit_svm), from_vectors=unit_rows, features=POOLED, title="svm, pooled (for Skip-Thought)"
)
