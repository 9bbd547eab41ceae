"""Measures of predictions, and the calibration of scores."""

from __future__ import annotations

import re
from collections.abc import Sequence

import numpy as np

# The prefixes of BIO, BIOES, BILOU and BMES: begin, inside or middle, end or last, single or unit.
_TAG = re.compile(r"O|[BIMELSU]([-_].+)?")
_LEAST_EXPONENT = -7  # of the factor on scores whose spread is 1
_MOST_EXPONENT = 7


def squared_error(scores: np.ndarray, targets: np.ndarray) -> float:
    """The mean over the rows of two arrays [row, class]."""
    errors = scores - targets
    return float(np.einsum("rc,rc->", errors, errors) / len(errors))


def cross_entropy(scores: np.ndarray, labels: np.ndarray) -> float:
    """The mean over the rows, of the softmax of scores [row, class]."""
    below = _below_greatest(scores)
    totals = np.exp(below).sum(axis=0)
    return float(np.mean(np.log(totals) - below[labels, np.arange(len(labels))]))


def temperature_factor(scores: np.ndarray, labels: np.ndarray) -> float:
    """The factor on scores [row, class] whose softmax fits the labels best.

    This is temperature scaling, so it never changes the predicted class. The labels are softened as
    Platt does. Otherwise rows that are all right would ask for an infinite factor.
    """
    from scipy.optimize import brentq

    rows, classes = scores.shape
    below = _below_greatest(scores)
    spread = -below.mean()
    if not spread:
        return 1.0
    below /= spread
    goal = (below[labels, np.arange(rows)].sum() * rows + below.sum()) / (rows + classes)

    def slope(exponent: float) -> float:
        """Of the cross-entropy, which is convex in the factor."""
        odds = np.exp(below * np.exp(exponent))
        expected = np.einsum("cr,cr->r", odds, below) / odds.sum(axis=0)
        return float(expected.sum() - goal)

    if slope(_LEAST_EXPONENT) >= 0:
        exponent = _LEAST_EXPONENT
    elif slope(_MOST_EXPONENT) <= 0:
        exponent = _MOST_EXPONENT
    else:
        exponent = brentq(slope, _LEAST_EXPONENT, _MOST_EXPONENT, xtol=1e-6)
    return float(np.exp(exponent) / spread)


def macro_f1(labels: np.ndarray, predicted: np.ndarray) -> float:
    """The mean F1 of the classes among either. scikit-learn takes 150 times as long on 1,000."""
    sizes = np.bincount(np.concatenate([labels, predicted]))
    hits = np.bincount(labels[labels == predicted], minlength=len(sizes))
    present = sizes > 0
    return float(np.mean(2 * hits[present] / sizes[present]))


def mark_spans(tags: Sequence[str]) -> bool:
    """Whether they are BIO tags or the like. S, M and L alone are more likely sizes."""
    if not all(map(_TAG.fullmatch, tags)):
        return False
    return any(tag[0] in "BI" or len(tag) > 1 for tag in tags)


def span_f1(
    labels: np.ndarray, predicted: np.ndarray, tags: Sequence[str], rows: np.ndarray
) -> float:
    """Micro F1 over exact spans, as conlleval counts them. `rows` gives each word's sentence."""
    true = _spans(labels, tags, rows)
    found = _spans(predicted, tags, rows)
    return 2 * len(true & found) / max(len(true) + len(found), 1)


def _spans(labels: np.ndarray, tags: Sequence[str], rows: np.ndarray) -> set[tuple[int, int, int]]:
    """The first word, the last word and the kind of each span."""
    prefix = np.array([tag[0] for tag in tags])[labels]
    kind = np.unique([tag[2:] for tag in tags], return_inverse=True)[1][labels]
    continues = np.diff(rows, prepend=-1) == 0
    continues &= np.isin(prefix, list("IMEL"))
    continues &= np.isin(np.roll(prefix, 1), list("BIM"))
    continues &= kind == np.roll(kind, 1)
    inside = prefix != "O"
    starts = np.flatnonzero(inside & ~continues)
    ends = np.flatnonzero(inside & ~np.roll(continues, -1))
    return set(zip(starts.tolist(), ends.tolist(), kind[starts].tolist(), strict=True))


def _below_greatest(scores: np.ndarray) -> np.ndarray:
    """[class, row], which NumPy reduces faster. No exponential of these overflows."""
    below = np.array(scores.T, np.float64, order="C")
    below -= below.max(axis=0)
    return below
