"""What every probe returns for one fold, and how its scores become probabilities."""

from __future__ import annotations

from dataclasses import dataclass, field

import numpy as np
from scipy.optimize import brentq
from scipy.special import log_softmax, softmax


@dataclass(frozen=True)
class Fit:
    """One probe trained on one fold at one layer. Only `probabilities` and `shuffled` concern test rows."""

    probabilities: np.ndarray  # [test row, class]
    dev_accuracy: float = np.nan
    dev_loss: float = np.nan
    layer: float = np.nan
    penalty: float = np.nan
    epoch: float = np.nan
    scale: float = np.nan  # what the MLP's inputs were divided by
    # The linear probe's probabilities when it is trained on shuffled labels; empty for other probes
    shuffled: np.ndarray = field(default_factory=lambda: np.empty((0, 1)))
    weights: dict[str, np.ndarray] = field(default_factory=dict)  # only where they are to be saved


def sharpness(scores: np.ndarray, labels: np.ndarray) -> float:
    """The factor on scores [development row, class] whose softmax fits the labels best.

    This is temperature scaling, so it never changes the predicted class. The labels are softened as Platt
    does; otherwise development rows that are all right would ask for an infinite factor.
    """
    rows, classes = scores.shape
    wanted = (np.eye(classes)[labels] * rows + 1) / (rows + classes)

    # [class, row], with each row's best score at zero so that no exponential overflows
    below = np.ascontiguousarray((scores - scores.max(axis=1, keepdims=True)).T, np.float64)
    goal = np.vdot(wanted.T, below)

    def slope(exponent: float) -> float:
        """Of the cross-entropy, which is convex in the factor."""
        odds = np.exp(below * np.exp(exponent))
        return float(((odds * below).sum(axis=0) / odds.sum(axis=0)).sum() - goal)

    low, high = -5, 12
    if slope(low) >= 0:  # the scores say nothing about these labels
        return float(np.exp(low))
    return float(np.exp(brentq(slope, low, high, xtol=1e-6) if slope(high) > 0 else high))


def calibrated(scores: np.ndarray, factor: float) -> np.ndarray:
    return softmax(scores.astype(np.float64) * factor, axis=1)


def accuracy_and_loss(scores: np.ndarray, labels: np.ndarray) -> tuple[float, float]:
    """Accuracy and cross-entropy of scores [row, class]."""
    loss = -log_softmax(scores.astype(np.float64), axis=1)[np.arange(len(labels)), labels].mean()
    return float(np.mean(scores.argmax(axis=1) == labels)), float(loss)
