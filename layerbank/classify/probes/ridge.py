"""The linear probe: ridge regression on one-hot labels, or on numbers.

One eigendecomposition serves every penalty, and every fold that drops some of the same rows. On 28
folds that is 38 times as fast as scikit-learn's Ridge (`python -m benchmarks folds`).
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Self

import numpy as np

from layerbank.classify.inputs import unit_rows
from layerbank.classify.probes.probe import Dense, Grid, LinearModel, Probe, blocks
from layerbank.classify.task import Classes, Numbers
from layerbank.results.ridge import dual_axes, prefers_dual

# Of the penalty over the inputs' variance. The best is near (1 - r2) / r2 if every direction counts
# alike, and far less where a few huge dimensions make up the variance, as in GPT-2's last layer.
_EXPONENTS = np.array([3, 2, 1.5, 1, 0.5, 0, -0.5, -1, -1.5, -2, -3, -4])
_BLOCK_ROWS = 4096
_HELD_VALUES = 2**25  # 256 MB


def penalties(inputs: np.ndarray, rows: np.ndarray | None = None) -> list[float]:
    """The penalties to try, from the strongest down. They follow the variance of these rows."""
    rows = np.arange(len(inputs)) if rows is None else rows
    sample = inputs[rows[:: len(rows) // _BLOCK_ROWS + 1]]
    return penalties_for(sample.var(axis=0, dtype=np.float64).sum())


def penalties_for(variance: float) -> list[float]:
    """The same, from the sum of the inputs' variances."""
    variance = max(variance, 1e-6)  # less is rounding
    centre = np.round(2 * np.log10(variance)) / 2  # so that folds and layers share their values
    return (10.0 ** (centre + _EXPONENTS)).tolist()


def gram_matrix(inputs: np.ndarray) -> np.ndarray | None:
    """[row, row], if there are few enough rows for the dual form to be the smaller."""
    if not prefers_dual(*inputs.shape):
        return None
    centred = inputs - inputs.mean(axis=0, dtype=np.float64)  # any shift gives the same fit
    return centred @ centred.T


class Solver:
    """Ridge along the principal axes of the training rows, where its equations are diagonal.

    Coefficients are [..., direction]. The last direction is the intercept, which has no penalty.
    The primal form widens the inputs to float64 a block at a time, and so holds no copy of them
    unless `hold_coordinates` is called.
    """

    def __init__(
        self,
        inputs: np.ndarray,  # [row, input], with the rows to be scored among them
        gram: np.ndarray | None,  # their `gram_matrix`
        rows: np.ndarray,  # the training rows
        weights: np.ndarray,  # [training row]
    ) -> None:
        self._inputs = inputs
        self._rows = rows
        self._weights = weights
        self._blocks = blocks(len(rows), _BLOCK_ROWS)
        total = sum(weights[block] @ inputs[rows[block]] for block in self._blocks)
        self._mean = total / weights.sum()
        self._is_dual = gram is not None
        self._coordinates: np.ndarray | None = None  # [row, direction], always in the dual form
        if gram is None:
            self._decompose_scatter()
        else:
            self._eigenvalues, self._axes, self._coordinates = dual_axes(gram, rows, weights)

    def hold_coordinates(self) -> None:
        """Rotate all rows once, if they are few enough, in place of some for each of many folds."""
        if self._coordinates is None and self._inputs.size <= _HELD_VALUES:
            self._coordinates = (self._inputs - self._mean) @ self._axes

    def moments(self, targets: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
        """YᵀX [output, direction], from a function that gives some rows' targets [output, row]."""
        slopes = sums = np.zeros(())
        for block in self._blocks:
            rows = self._rows[block]
            weighted = targets(rows) * self._weights[block]
            slopes = slopes + weighted @ self._centred(rows)
            sums = sums + weighted.sum(axis=1)
        return np.column_stack([self._rotated(slopes), sums])

    def solve(self, moments: np.ndarray, used: np.ndarray, penalties: np.ndarray) -> np.ndarray:
        """Coefficients [penalty, output, direction] for the training rows that are `used`.

        `used` is a mask of all rows, and the moments must be those of the rows used.
        """
        diagonals = np.append(self._eigenvalues, 0) + penalties[:, None]  # [penalty, direction]
        diagonals[:, -1] = self._weights.sum()
        dropped = np.flatnonzero(~used[self._rows])
        if not len(dropped):
            return moments / diagonals[:, None]
        rows = len(dropped)
        directions = diagonals.shape[1]
        cost_by_rows = len(penalties) * (rows**2 * directions + rows**3)
        cost_by_directions = rows * directions**2 + len(penalties) * directions**3
        if cost_by_rows < cost_by_directions:
            design = self._design(dropped)
            return np.stack([_woodbury(moments, diagonal, design) for diagonal in diagonals])
        designs = (self._design(dropped[block]) for block in blocks(rows, _BLOCK_ROWS))
        scatter = sum(design.T @ design for design in designs)
        return np.stack([np.linalg.solve(np.diag(d) - scatter, moments.T).T for d in diagonals])

    def scores(self, coefficients: np.ndarray, rows: np.ndarray) -> np.ndarray:
        """[..., direction] to [..., row]"""
        flat = coefficients.reshape(-1, coefficients.shape[-1])
        slopes = flat[:, :-1]
        intercepts = flat[:, -1:]
        if self._coordinates is None:
            slopes = slopes @ self._axes.T
        scores = np.empty((len(flat), len(rows)))
        for block in blocks(len(rows), _BLOCK_ROWS):
            np.matmul(slopes, self._centred(rows[block]).T, out=scores[:, block])
        scores += intercepts
        return scores.reshape(*coefficients.shape[:-1], len(rows))

    def dense(self, coefficients: np.ndarray) -> Dense:
        """[output, direction] to the weight and the bias on the inputs themselves."""
        weight = coefficients[:, :-1] @ self._axes.T
        if self._is_dual:
            weight = weight @ (self._inputs[self._rows] - self._mean)
        return weight, coefficients[:, -1] - weight @ self._mean

    def _decompose_scatter(self) -> None:
        """The primal form, whose axes are [input, direction]."""
        width = self._inputs.shape[1]
        scatter = np.zeros((width, width))
        for block in self._blocks:
            centred = self._centred(self._rows[block])
            centred *= np.sqrt(self._weights[block, None])
            scatter += centred.T @ centred
        self._eigenvalues, self._axes = np.linalg.eigh(scatter)

    def _centred(self, rows: np.ndarray) -> np.ndarray:
        if self._coordinates is None:
            return self._inputs[rows] - self._mean
        return self._coordinates[rows]

    def _rotated(self, centred: np.ndarray) -> np.ndarray:
        return centred @ self._axes if self._coordinates is None else centred

    def _design(self, positions: np.ndarray) -> np.ndarray:
        """[row, direction] of some training rows, as they enter the normal equations."""
        rotated = self._rotated(self._centred(self._rows[positions]))
        design = np.column_stack([rotated, np.ones(len(rotated))])
        return design * np.sqrt(self._weights[positions, None])


def _woodbury(moments: np.ndarray, diagonal: np.ndarray, dropped: np.ndarray) -> np.ndarray:
    """The solution of the diagonal equations, corrected for the `dropped` [row, direction]."""
    coefficients = moments / diagonal
    scaled = dropped / np.sqrt(diagonal)
    leverage = scaled @ scaled.T
    residuals = np.linalg.solve(np.eye(len(dropped)) - leverage, dropped @ coefficients.T)
    return coefficients + residuals.T @ dropped / diagonal


class Ridge(LinearModel):
    """The estimator for one fold. `_ridge_folds` gives the same for many folds at once."""

    def __init__(self, numeric: bool = False) -> None:
        self.penalty = 1.0
        self._numeric = numeric
        self._solver: Solver | None = None

    def fit(self, inputs: np.ndarray, labels: np.ndarray, sample_weight: np.ndarray) -> Self:
        if self._solver is None:
            rows = np.arange(len(labels))
            targets = labels[None] if self._numeric else labels == np.unique(labels)[:, None]
            self._solver = Solver(inputs, gram_matrix(inputs), rows, sample_weight)
            self._moments = self._solver.moments(lambda block: targets[:, block])
        every_row = np.ones(len(labels), bool)
        [coefficients] = self._solver.solve(self._moments, every_row, np.array([self.penalty]))
        self.output = self._solver.dense(coefficients)
        return self


LINEAR = Probe(
    "linear",
    lambda setup: Ridge(setup.numeric),
    Grid("penalty", penalties, by_error=True),
    from_vectors=unit_rows,
    answers=(Classes, Numbers),
    saved=("output",),
    cheap=True,
)
