"""The linear probe's ridge regression on sparse inputs, by conjugate gradients.

The dense solver decomposes a matrix [input, input], which takes 4.8 GB for 24,576 features. This
one only multiplies by the inputs, and it centres the products, so that the zeros stay zeros.
"""

from __future__ import annotations

from dataclasses import replace
from typing import Self

import numpy as np

from layerbank.classify.inputs import Vectors, column_moments
from layerbank.classify.probes.probe import Grid, LinearModel
from layerbank.classify.probes.ridge import LINEAR, penalties_for

# The share of its residual that a fit may leave
_ROUGH = 1e-3
_FINE = 1e-4  # as in scikit-learn's Ridge
_MOST_STEPS = 1000


class SparseRidge(LinearModel):
    """Each penalty starts from the solution for the one before it."""

    def __init__(self, numeric: bool = False, rough: bool = False) -> None:
        self.penalty = 1.0
        self._numeric = numeric
        self._tolerance = _ROUGH if rough else _FINE
        self._equations: _Equations | None = None

    def fit(self, inputs: Vectors, labels: np.ndarray, sample_weight: np.ndarray) -> Self:
        if self._equations is None:
            # The classes' targets sum to 1, so the first one's solution follows from the others'.
            others = np.arange(1, labels.max() + 1) if not self._numeric else None
            targets = labels[:, None] if others is None else labels[:, None] == others
            self._equations = _Equations(inputs, targets, sample_weight)
            self._slopes = np.zeros((inputs.shape[1], targets.shape[1]))
        equations = self._equations
        self._slopes, self.converged = equations.solve(self.penalty, self._slopes, self._tolerance)
        weight = self._slopes.T
        bias = equations.target_means - weight @ equations.means
        if not self._numeric:
            weight = np.vstack([-weight.sum(axis=0), weight])
            bias = np.append(1 - bias.sum(), bias)
        self.output = weight, bias
        return self


class _Equations:
    """(XᵀWX + λI) slopes = XᵀWY, for the centred inputs X. Slopes are [input, output]."""

    def __init__(self, inputs: Vectors, targets: np.ndarray, weights: np.ndarray) -> None:
        """The inputs are widened in place: float32 cannot sum a million rows."""
        inputs.data = inputs.data.astype(np.float64)
        self._inputs = inputs
        self._weights = weights[:, None]
        self.means, variances = column_moments(inputs, weights)
        self._diagonal = variances * weights.sum()
        self.target_means = weights @ targets / weights.sum()
        self._moments = self._back(targets - self.target_means)

    def solve(self, penalty: float, start: np.ndarray, tolerance: float) -> tuple[np.ndarray, bool]:
        """The slopes, and whether they converged."""
        from scipy.sparse.linalg import LinearOperator, cg

        # Features differ a thousandfold in how often they are active. Scaled by the diagonal, they
        # converge together, and the rare ones count in the tolerance.
        scales = np.sqrt(self._diagonal + penalty)[:, None]

        def multiply(scaled: np.ndarray) -> np.ndarray:
            slopes = scaled.reshape(start.shape) / scales
            scores = self._inputs @ slopes
            scores -= self.means @ slopes
            return ((self._back(scores) + penalty * slopes) / scales).ravel()

        scaled, unfinished = cg(
            LinearOperator((start.size, start.size), multiply, dtype=float),
            (self._moments / scales).ravel(),
            (start * scales).ravel(),
            rtol=tolerance,
            maxiter=_MOST_STEPS,
        )
        return scaled.reshape(start.shape) / scales, not unfinished

    def _back(self, centred: np.ndarray) -> np.ndarray:
        """XᵀW times [row, output], which is overwritten. One side alone needs to be centred."""
        centred *= self._weights
        return self._inputs.T @ centred


def _penalties(inputs: Vectors) -> list[float]:
    _, variances = column_moments(inputs)
    return penalties_for(variances.sum())


SPARSE_LINEAR = replace(
    LINEAR,
    make=lambda setup: SparseRidge(setup.numeric, rough=setup.searching),
    grid=Grid("penalty", _penalties, by_error=True, patience=2),  # weak penalties are the slowest
)
