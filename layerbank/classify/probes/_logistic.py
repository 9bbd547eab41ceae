"""Multinomial logistic regression with an L2 penalty, on standardised inputs.

It equals scikit-learn's LogisticRegression, and on a treebank's words is over twice as fast
(`python -m benchmarks probes`). Nearly all the time goes into products with the inputs, so they are
float32 and few. Newton's steps use the exact gradient, but a Hessian from a sample of the rows,
since most are soon classified with such confidence that they add nothing to it.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Self

import numpy as np

from layerbank.classify.probes._sparse_logistic import SparseLogistic
from layerbank.classify.probes.probe import Dense, Grid, LinearModel, Probe, blocks

PENALTIES = (1e4, 1e3, 100.0, 10.0, 1.0)  # scikit-learn's 1 / C
# The share of the loss that a fit may leave to gain. Few rows are quick to fit exactly, and there a
# single development row can tip the choice of penalty.
_ROUGH = 1e-2
_FINE = 1e-4
_EXACT = 1e-6
_MOST_STEPS = 100
_MOST_INNER_STEPS = 50
_SAMPLE_SHARE = 0.2
_LEAST_SAMPLE = 2000
_INNER = 0.45  # the share of its residual that a Newton step may leave
_FLOOR = 1e-3  # of the intercepts' curvature, which has no penalty to bound it

Product = Callable[[np.ndarray], np.ndarray]


class Logistic(LinearModel):
    """Each penalty starts from the solution for the one before it."""

    def __init__(self, rough: bool = False) -> None:
        self.penalty = 1.0
        self._rough = rough
        self._objective: _Objective | None = None

    def fit(self, inputs: np.ndarray, labels: np.ndarray, sample_weight: np.ndarray) -> Self:
        if self._objective is None:
            self._objective = _Objective(inputs, labels, sample_weight)
            self._weights = self._objective.first_weights()
        tolerance = _ROUGH if self._rough else _FINE
        if len(labels) <= _LEAST_SAMPLE:
            tolerance = _EXACT
        solution = self._objective.minimise(self.penalty, self._weights, tolerance)
        self._weights, self.converged = solution
        self.output = self._objective.dense(self._weights)
        return self


LOGISTIC = Probe(
    "logistic",
    lambda setup: SparseLogistic() if setup.sparse else Logistic(rough=setup.searching),
    Grid("penalty", lambda inputs: PENALTIES, patience=1),  # weak penalties are the slowest
    saved=("output",),
)


class _Objective:
    """The loss on some rows. Weights are [class, input and then the intercept]."""

    def __init__(self, inputs: np.ndarray, labels: np.ndarray, shares: np.ndarray) -> None:
        """Float32 inputs are standardised in place."""
        self.labels = labels
        self.shares = shares.astype(np.float32)
        self.totals = np.bincount(labels, self.shares)
        self.first_loss = -self.totals @ np.log(self.totals / self.totals.sum())
        self.inputs = inputs.astype(np.float32, copy=False)
        self._standardise()
        self._find_axes()

    def first_weights(self) -> np.ndarray:
        """Intercepts alone, which give the classes' shares and `first_loss`."""
        weights = np.zeros((len(self.totals), len(self.mean) + 1))
        weights[:, -1] = np.log(self.totals)
        return weights

    def dense(self, weights: np.ndarray) -> Dense:
        """The weight and the bias for the inputs as they came."""
        weight = weights[:, :-1] / self.scale
        return weight, weights[:, -1] - weight @ self.mean

    def minimise(
        self, penalty: float, weights: np.ndarray, tolerance: float
    ) -> tuple[np.ndarray, bool]:
        """Newton's method from `weights`: the solution, and whether it converged."""
        if len(self.totals) == 2:  # scikit-learn then has one vector, the difference of these two
            penalty *= 2
        loss, gradient, odds = self._loss(weights, penalty)
        for _ in range(_MOST_STEPS):
            step = -_conjugate_gradients(gradient, *self._hessian(odds, penalty))
            gain = -np.vdot(step, gradient)
            # Under a strong penalty the loss falls little, and that little decides the predictions.
            enough = max(tolerance * min(loss, self.first_loss - loss), 1e-8 * loss)
            while gain > enough:
                after = self._loss(weights + step, penalty)
                if after[0] <= loss - 1e-4 * gain:  # Armijo's condition
                    break
                step = step / 4
                gain = gain / 4
            else:
                return weights, True
            weights = weights + step
            loss, gradient, odds = after
        return weights, False

    def _standardise(self) -> None:
        self.mean = self.inputs.mean(axis=0, dtype=np.float64).astype(np.float32)
        self.inputs -= self.mean
        squares = np.einsum("ri,ri->i", self.inputs, self.inputs, dtype=np.float64)
        deviation = np.sqrt(squares / len(self.inputs))
        # An input that varies only by rounding tells nothing, and gets no weight.
        varies = deviation > 1e-6 * np.abs(self.mean)
        self.scale = np.where(varies, deviation, np.inf).astype(np.float32)
        self.inputs /= self.scale

    def _find_axes(self) -> None:
        """The principal axes [input, direction], from the smaller of the two square matrices."""
        inputs = self.inputs
        is_tall = len(inputs) >= inputs.shape[1]
        square = inputs.T @ inputs if is_tall else inputs @ inputs.T
        eigenvalues, vectors = np.linalg.eigh(square.astype(np.float64))
        self.spread = np.maximum(eigenvalues, 1e-6 * eigenvalues[-1]) + 1e-30
        if is_tall:
            self.axes = vectors.astype(np.float32)
        else:
            self.axes = inputs.T @ (vectors / np.sqrt(self.spread)).astype(np.float32)

    def _loss(self, weights: np.ndarray, penalty: float) -> tuple[float, np.ndarray, np.ndarray]:
        """The loss, its gradient, and the probabilities [class, row]."""
        apply = _affine(weights)
        loss = penalty / 2 * np.square(weights[:, :-1]).sum()
        gradient = penalty * weights
        gradient[:, -1] = 0
        probabilities = np.empty((len(weights), len(self.inputs)), np.float32)
        for block in blocks(len(self.inputs)):  # the second product finds them in the cache
            inputs = self.inputs[block]
            shares = self.shares[block]
            true = self.labels[block], np.arange(len(inputs))
            scores = apply(inputs)  # [class, row]
            scores -= scores.max(axis=0)
            odds = np.exp(np.maximum(scores, -30))  # denormals are slow
            total = odds.sum(axis=0)
            loss += (np.log(total, dtype=np.float64) - scores[true]) @ shares
            odds /= total
            errors = odds * shares
            probabilities[:, block] = odds
            errors[true] -= shares
            gradient[:, :-1] += errors @ inputs
            gradient[:, -1] += errors.sum(axis=1)
        return float(loss), gradient, probabilities

    def _hessian(self, odds: np.ndarray, penalty: float) -> tuple[Product, Product]:
        """Functions that multiply by the Hessian, and that roughly divide by it."""
        rows, shares = _sample(self.shares * (1 - np.square(odds).sum(axis=0)))
        inputs = self.inputs[rows]
        odds = odds[:, rows]
        shares = shares * self.shares[rows]

        def multiply(step: np.ndarray) -> np.ndarray:
            apply = _affine(step)
            result = penalty * step
            result[:, -1] = _FLOOR * step[:, -1]
            for block in blocks(len(rows)):
                changes = apply(inputs[block])
                changes -= (changes * odds[:, block]).sum(axis=0)
                changes *= odds[:, block] * shares[block]
                result[:, :-1] += changes @ inputs[block]
                result[:, -1] += changes.sum(axis=1)
            return result

        # If every row had the mean curvature, the Hessian would be a Kronecker product.
        products = ((odds * shares) @ odds.T).astype(np.float64)
        values, mixes = np.linalg.eigh(np.diag(products.sum(axis=1)) - products)
        # The first mix of classes adds the same to every score, which changes nothing.
        values = values[1:, None] + _FLOOR
        mixes = mixes[:, 1:]
        diagonal = (values / len(self.inputs) * self.spread + penalty).astype(np.float32)

        def divide(gradient: np.ndarray) -> np.ndarray:
            mixed = mixes.T @ gradient
            mixed[:, :-1] = (mixed[:, :-1].astype(np.float32) @ self.axes / diagonal) @ self.axes.T
            mixed[:, -1:] /= values
            return mixes @ mixed

        return multiply, divide


def _affine(weights: np.ndarray) -> Product:
    """From inputs [row, input] to scores [class, row], each laid out as is fastest."""
    slopes = weights[:, :-1].T.astype(np.float32, order="C")
    intercepts = weights[:, -1:].astype(np.float32)
    return lambda inputs: np.add((inputs @ slopes).T, intercepts, order="C")


def _sample(doubts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Rows drawn with chances that follow their `doubts`, and how many each stands for."""
    size = max(_SAMPLE_SHARE * len(doubts), _LEAST_SAMPLE)
    chances = np.maximum(doubts, 1e-9)
    for _ in range(8):  # chances end at 1, so the rest must make up for that
        chances = np.minimum(chances * (size / chances.sum()), 1)
    rows = np.flatnonzero(np.random.default_rng(0).random(len(chances)) < chances)
    return rows, 1 / chances[rows]


def _conjugate_gradients(gradient: np.ndarray, multiply: Product, divide: Product) -> np.ndarray:
    """The gradient over the Hessian, roughly: further Newton steps correct it."""
    from scipy.sparse.linalg import LinearOperator, cg

    shape = gradient.shape

    def operator(product: Product) -> LinearOperator:
        return LinearOperator(
            (gradient.size,) * 2, lambda x: product(x.reshape(shape)).ravel(), dtype=float
        )

    step, _ = cg(
        operator(multiply),
        gradient.ravel(),
        rtol=_INNER,
        maxiter=_MOST_INNER_STEPS,
        M=operator(divide),
    )
    return step.reshape(shape)
