"""Multinomial logistic regression with an L2 penalty, on standardised inputs. It equals scikit-learn's.

Nearly all the time goes into two products with the inputs for each step, so they are float32 and the steps
are few: each penalty starts from the solution before it, and L-BFGS starts from a good guess at the Hessian.
"""

from __future__ import annotations

import logging
from collections import deque
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from layerbank.classify.inputs._features import joined
from layerbank.classify.inputs._folds import Fold
from layerbank.classify.inputs._problem import Problem
from layerbank.classify.probes._fit import Fit, calibrated, judged, sharpness
from layerbank.classify.probes._probe import Probe, each_fold

# The penalty is scikit-learn's 1 / C. The strongest comes first, as it is the easiest to solve.
PENALTIES = (1e4, 1e3, 100.0, 10.0, 1.0)
# The share of the loss that may be left to gain: while penalties are compared, and for the one chosen.
_ROUGH, _FINE = 1e-4, 1e-6
_MOST_STEPS = 500
_MEMORY = 10  # the steps that L-BFGS remembers
_BLOCK_ROWS = 1024

log = logging.getLogger(__name__)


def fit_logistic(inputs: np.ndarray, problem: Problem, fold: Fold) -> Fit:
    regression, truth = _Regression(inputs, problem, fold.train), problem.labels[fold.dev]
    tried, weights = [], None
    for penalty in PENALTIES:
        weights = regression.solve(penalty, weights, _ROUGH)
        tried.append(
            (judged(problem, _scores(inputs, fold.dev, *regression.head(weights)), truth), penalty, weights)
        )
    _, penalty, weights = max(tried, key=lambda one: one[0].rank)
    weight, bias = regression.head(regression.solve(penalty, weights, _FINE))
    dev = _scores(inputs, fold.dev, weight, bias)
    factor = sharpness(dev, truth)
    if problem.refit:
        del regression  # its copy of the inputs
        regression = _Regression(inputs, problem, problem.final_rows(fold))
        weight, bias = regression.head(regression.solve(penalty, None, _FINE))
    return replace(
        judged(problem, dev, truth),
        probabilities=calibrated(_scores(inputs, fold.test, weight, bias), factor),
        penalty=penalty,
        weights={"output.weight": weight * factor, "output.bias": bias * factor}
        if problem.keep_weights
        else {},
    )


LOGISTIC = Probe(
    "logistic", each_fold(fit_logistic), from_vectors=joined, saved=("output",), version=2, seeded=False
)


def _blocks(size: int) -> list[slice]:
    return [slice(start, start + _BLOCK_ROWS) for start in range(0, max(size, 1), _BLOCK_ROWS)]


def _scores(inputs: np.ndarray, rows: np.ndarray, weight: np.ndarray, bias: np.ndarray) -> np.ndarray:
    narrow = weight.T.astype(np.float32)
    return np.concatenate([inputs[rows[block]] @ narrow for block in _blocks(len(rows))]) + bias


class _Regression:
    """The loss on some rows. Weights are [class, input and then the intercept], for the classes present."""

    def __init__(self, inputs: np.ndarray, problem: Problem, rows: np.ndarray) -> None:
        self.classes = problem.classes
        self.present, self.labels = np.unique(problem.labels[rows], return_inverse=True)
        self.shares = problem.weights(self.labels).astype(np.float32)
        self.totals = np.bincount(self.labels, self.shares)
        self.first_loss = -self.totals @ np.log(self.totals / self.totals.sum())  # with intercepts alone
        self.inputs = own = inputs[rows].astype(np.float32, copy=False)
        self.mean = own.mean(axis=0, dtype=np.float64).astype(np.float32)
        own -= self.mean
        deviation = np.sqrt(np.einsum("ri,ri->i", own, own, dtype=np.float64) / len(rows))
        # An input that varies only by rounding tells nothing, and gets no weight.
        self.scale = np.where(deviation > 1e-6 * np.abs(self.mean), deviation, np.inf).astype(np.float32)
        own /= self.scale
        # The principal axes [input, direction], from the smaller of the two square matrices.
        tall = len(own) >= own.shape[1]
        spread, axes = np.linalg.eigh((own.T @ own if tall else own @ own.T).astype(np.float64))
        self.spread = np.maximum(spread, 1e-6 * spread[-1]) + 1e-30
        self.axes = (
            axes.astype(np.float32) if tall else own.T @ (axes / np.sqrt(self.spread)).astype(np.float32)
        )

    def head(self, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The weight [class, input] and the bias [class], for all classes and for the inputs as they came."""
        weight = np.zeros((self.classes, len(self.mean)))
        weight[self.present] = weights[:, :-1] / self.scale
        bias = np.full(self.classes, weights[:, -1].min() - 1)  # so a class that was not seen never wins
        bias[self.present] = weights[:, -1] - weight[self.present] @ self.mean
        return weight, bias

    def solve(self, penalty: float, weights: np.ndarray | None, tolerance: float) -> np.ndarray:
        """L-BFGS, from `weights` or else from the classes' shares."""
        if weights is None:
            weights = np.zeros((len(self.present), len(self.mean) + 1))
            weights[:, -1] = np.log(self.totals)
        if len(self.present) == 2:  # scikit-learn then has one vector, the difference of these two
            penalty *= 2
        loss, gradient, curvature = self._loss(weights, penalty)
        past: deque[tuple[np.ndarray, np.ndarray, float]] = deque(maxlen=_MEMORY)
        for _ in range(_MOST_STEPS):
            step = -_newton(gradient, past, self._inverse_hessian(curvature, penalty))
            gain = -np.vdot(step, gradient)
            # A strong penalty lets the loss fall only a little, and that little decides the predictions.
            enough = max(tolerance * min(loss, self.first_loss - loss), 1e-8 * loss)
            if gain <= enough:
                return weights
            while (new := self._loss(weights + step, penalty))[0] > loss - 1e-4 * gain:
                step, gain = step / 4, gain / 4
                if gain <= enough:  # what is left is lost in float32's rounding
                    return weights
            if (product := float(np.vdot(step, new[1] - gradient))) > 0:
                past.append((step, new[1] - gradient, product))
            weights = weights + step
            loss, gradient, curvature = new
        log.warning("The logistic probe had not quite converged after %d steps.", _MOST_STEPS)
        return weights

    def _loss(self, weights: np.ndarray, penalty: float) -> tuple[float, np.ndarray, np.ndarray]:
        """The loss, its gradient, and the rows' mean Hessian with respect to the scores [class, class]."""
        slopes, intercepts = weights[:, :-1].astype(np.float32), weights[:, -1:].astype(np.float32)
        loss = penalty / 2 * np.square(weights[:, :-1]).sum()
        gradient = penalty * weights
        gradient[:, -1] = 0
        products = np.zeros((len(weights),) * 2)
        for block in _blocks(len(self.inputs)):  # so that the second product finds the inputs in the cache
            inputs, shares = self.inputs[block], self.shares[block]
            true = self.labels[block], np.arange(len(inputs))
            scores = slopes @ inputs.T + intercepts  # [class, row]
            scores -= scores.max(axis=0)
            odds = np.exp(np.maximum(scores, -30))  # denormals are slow
            total = odds.sum(axis=0)
            loss += (np.log(total, dtype=np.float64) - scores[true]) @ shares
            odds /= total
            errors = odds * shares
            products += errors @ odds.T
            errors[true] -= shares
            gradient[:, :-1] += errors @ inputs
            gradient[:, -1] += errors.sum(axis=1)
        return float(loss), gradient, (np.diag(products.sum(axis=1)) - products) / len(self.inputs)

    def _inverse_hessian(self, curvature: np.ndarray, penalty: float) -> Callable[[np.ndarray], np.ndarray]:
        """As if every row had the mean curvature: the Hessian is then a Kronecker product."""
        values, mixes = np.linalg.eigh(curvature)
        values, mixes = (
            np.maximum(values[1:, None], 1e-9),
            mixes[:, 1:],
        )  # adding to all scores changes nothing
        diagonal = (values * self.spread + penalty).astype(np.float32)

        def divide(gradient: np.ndarray) -> np.ndarray:
            own = mixes.T @ gradient
            own[:, :-1] = (own[:, :-1].astype(np.float32) @ self.axes / diagonal) @ self.axes.T
            own[:, -1:] /= values * len(self.inputs)
            return mixes @ own

        return divide


def _newton(
    gradient: np.ndarray,
    past: deque[tuple[np.ndarray, np.ndarray, float]],
    divide: Callable[[np.ndarray], np.ndarray],
) -> np.ndarray:
    """L-BFGS's two loops. `past` holds each step, the change in the gradient, and their product."""
    factors = []
    for step, change, product in reversed(past):
        factors.append(np.vdot(step, gradient) / product)
        gradient = gradient - factors[-1] * change
    result = divide(gradient)
    if past:
        _, change, product = past[-1]
        result *= product / np.vdot(change, divide(change))
    for (step, change, product), factor in zip(past, reversed(factors), strict=True):
        result += (factor - np.vdot(change, result) / product) * step
    return result
