"""What every probe returns for one fold, and how its scores become probabilities."""

from __future__ import annotations

from dataclasses import dataclass, field

import numpy as np
from scipy.special import log_softmax, softmax

from layerbank.classify._scores import macro_f1
from layerbank.classify.inputs._problem import Problem


@dataclass(frozen=True)
class Fit:
    """One probe trained on one fold at one layer. Only its arrays [test row, class] concern test rows."""

    probabilities: np.ndarray  # for numbers, the predictions, as one class
    dev_accuracy: float = np.nan  # for numbers, r2
    dev_loss: float = np.nan
    layer: float = np.nan
    penalty: float = np.nan
    epoch: float = np.nan
    scale: float = np.nan  # what the MLP's inputs were divided by
    dev_macro_f1: float = np.nan  # only with --balance
    factor: float = np.nan  # on its scores, which calibrates them
    # The linear probe's probabilities when it is trained on shuffled labels; empty for other probes
    shuffled: np.ndarray = field(default_factory=lambda: np.empty((0, 1)))
    control: np.ndarray = field(default_factory=lambda: np.empty((0, 1)))  # the same for the control task
    weights: dict[str, np.ndarray] = field(default_factory=dict)  # only where they are to be saved

    @property
    def rank(self) -> tuple[float, float]:
        """Of two fits on the same development rows, the one with the greater rank is chosen."""
        score = self.dev_accuracy if np.isnan(self.dev_macro_f1) else self.dev_macro_f1
        return 0 if np.isnan(score) else score, -self.dev_loss


def sharpness(scores: np.ndarray, labels: np.ndarray) -> float:
    """The factor on scores [development row, class] whose softmax fits the labels best.

    This is temperature scaling, so it never changes the predicted class. The labels are softened as Platt
    does; otherwise development rows that are all right would ask for an infinite factor.
    """
    rows, classes = scores.shape

    # [class, row], with each row's best score at zero so that no exponential overflows
    below = np.array(scores.T, np.float64, order="C")
    below -= below.max(axis=0)
    goal = (below[labels, np.arange(rows)].sum() * rows + below.sum()) / (rows + classes)

    def slope(factor: float) -> tuple[float, float]:
        """Of the cross-entropy, which is convex in the factor, and the slope's own slope."""
        odds = np.exp(below * factor)
        total = odds.sum(axis=0)
        odds *= below
        means = odds.sum(axis=0) / total
        return float(means.sum() - goal), float(
            (np.einsum("cr,cr->r", odds, below) / total).sum() - means @ means
        )

    # Newton's method, which bisects wherever a step would leave the range that holds the answer.
    low, high = np.exp([-5.0, 12.0])
    factor = low
    for _ in range(100):
        value, curvature = slope(factor)
        low, high = (low, factor) if value >= 0 else (factor, high)
        step = -value / max(curvature, 1e-300)
        if abs(step) < 1e-6 * factor or high - low < 1e-6 * low:
            break
        factor = factor + step if low < factor + step < high else np.sqrt(low * high)
    return float(factor)


def calibrated(scores: np.ndarray, factor: float) -> np.ndarray:
    return softmax(scores.astype(np.float64) * factor, axis=1)


def judged(problem: Problem, scores: np.ndarray, labels: np.ndarray, loss: float | None = None) -> Fit:
    """A Fit that so far has only its merit on scores [development row, class]. The loss is cross-entropy."""
    if loss is None:
        loss = float(-log_softmax(scores.astype(np.float64), axis=1)[np.arange(len(labels)), labels].mean())
    balanced = macro_f1(labels, problem.decide(scores)) if problem.balance else np.nan
    return Fit(np.empty((0, problem.classes)), problem.score(labels, scores), loss, dev_macro_f1=balanced)
