"""The logistic probe on sparse inputs, by scikit-learn.

The inputs are scaled but not centred, which gives the same fit, since the bias has no penalty.
"""

from __future__ import annotations

import warnings
from typing import Any, Self

import numpy as np

from layerbank.classify.inputs import Vectors, column_moments
from layerbank.classify.probes.probe import LinearModel

_MOST_STEPS = 1000
_TOLERANCE = 1e-6  # of the gradient of the mean loss


class SparseLogistic(LinearModel):
    """Each penalty starts from the solution for the one before it."""

    def __init__(self) -> None:
        self.penalty = 1.0
        self._model: Any = None

    def fit(self, inputs: Vectors, labels: np.ndarray, sample_weight: np.ndarray) -> Self:
        from sklearn.exceptions import ConvergenceWarning
        from sklearn.linear_model import LogisticRegression

        if not labels.any():  # scikit-learn refuses a single class
            self.output = np.zeros((1, inputs.shape[1])), np.zeros(1)
            return self
        if self._model is None:
            self._model = LogisticRegression(tol=_TOLERANCE, max_iter=_MOST_STEPS, warm_start=True)
            self._standardise(inputs)
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", ConvergenceWarning)  # the harness says it
            self._model.set_params(C=1 / self.penalty).fit(inputs, labels, sample_weight)
        self.converged = int(self._model.n_iter_.max()) < _MOST_STEPS
        weight = self._model.coef_ / self._scales
        bias = self._model.intercept_
        if len(bias) == 1:  # the second of two classes against the first
            weight = np.vstack([-weight, weight]) / 2
            bias = np.append(-bias, bias) / 2
        self.output = weight, bias
        return self

    def _standardise(self, inputs: Vectors) -> None:
        """In place. An input that varies only by rounding gets no weight."""
        means, variances = column_moments(inputs)
        deviations = np.sqrt(variances)
        self._scales = np.where(deviations > 1e-6 * np.abs(means), deviations, np.inf)
        inputs.data = inputs.data / self._scales[inputs.indices]
