"""The linear SVM, on pooled vectors, on a pair or on lexical features."""

from __future__ import annotations

import warnings
from typing import Any, Self

import numpy as np

from layerbank.classify.inputs import unit_rows
from layerbank.classify.probes.probe import Grid, Probe
from layerbank.classify.probes.scikit import Scikit
from layerbank.classify.task import Rows

# The penalty is 1 / C, for rows of length 1.
SVM_GRID = Grid("penalty", lambda inputs: (10.0, 1.0, 0.1))


class Svm:
    """Its inputs are dense or sparse."""

    penalty = 1.0

    def fit(self, inputs: Any, labels: np.ndarray, sample_weight: np.ndarray) -> Self:
        from sklearn.exceptions import ConvergenceWarning
        from sklearn.svm import LinearSVC

        if isinstance(inputs, np.ndarray):
            self._mean = inputs.mean(axis=0, dtype=np.float64)
            self._radius = np.sqrt(inputs.var(axis=0, dtype=np.float64).sum()) or 1
        self._machine = Scikit(LinearSVC(C=1 / self.penalty, dual=True, tol=1e-2, random_state=0))
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", ConvergenceWarning)  # the development rows judge it
            self._machine.fit(self._centred(inputs), labels, sample_weight)
        return self

    def decision_function(self, inputs: Any) -> np.ndarray:
        return self._machine.decision_function(self._centred(inputs))

    def _centred(self, inputs: Any) -> Any:
        """Pooled vectors are mostly their common mean, which would swamp the penalty."""
        if isinstance(inputs, np.ndarray):
            return (inputs - self._mean) / self._radius
        return inputs


SVM = Probe("svm", lambda setup: Svm(), SVM_GRID, from_vectors=unit_rows, units=(Rows,))
