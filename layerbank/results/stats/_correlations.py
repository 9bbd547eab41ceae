"""Correlations and the area under the ROC curve."""

from __future__ import annotations

import numpy as np
from numpy.typing import ArrayLike

from layerbank.results.stats._jackknife import (
    RESOLUTION,
    Comparison,
    degrees_of_freedom,
    error_terms,
    group_sums,
    standard_error,
    t_test,
    unless_rounding,
)

_ALMOST_ONE = 1 - 1e-12  # keeps Fisher's z finite


def pearson(a: ArrayLike, b: ArrayLike) -> float:
    a = np.asarray(a, np.float64)
    b = np.asarray(b, np.float64)
    return float(np.corrcoef(a, b)[0, 1]) if _varies(a) and _varies(b) else np.nan


def spearman(a: ArrayLike, b: ArrayLike) -> float:
    return pearson(ranks(a), ranks(b)) if _varies(a) and _varies(b) else np.nan


def auc(values: np.ndarray, positive: np.ndarray) -> float:
    """The chance that a positive row has a higher value than another row. A tie counts half."""
    n = np.count_nonzero(positive)
    others = len(positive) - n
    if not (n and others and _varies(values)):
        return np.nan
    return float((ranks(values)[positive].mean() - (n + 1) / 2) / others)


def ranks(values: ArrayLike) -> np.ndarray:
    """From 1. Equal values share their mean rank."""
    _, value, counts = np.unique(values, return_inverse=True, return_counts=True)
    return (np.cumsum(counts) - (counts - 1) / 2)[value]


def spearman_test(a: ArrayLike, b: ArrayLike, groups: np.ndarray) -> Comparison:
    """Spearman's rho against 0. The test and the interval are those of Fisher's z."""
    rho = spearman(a, b)
    z = _fisher(rho)
    sizes = np.bincount(groups)
    terms = error_terms(_fisher(_without_each_group(a, b, groups)) - z, sizes)
    # A perfect order has no spread, yet few rows fall into one by chance.
    least = (len(groups) - 3) ** -0.5 if len(groups) > 3 else np.nan
    test = t_test(z, np.maximum(standard_error(terms), least), degrees_of_freedom(sizes))
    return test._replace(
        difference=np.asarray(rho), ci_low=np.tanh(test.ci_low), ci_high=np.tanh(test.ci_high)
    )


def spearman_difference(
    a: ArrayLike, b: ArrayLike, scores: ArrayLike, groups: np.ndarray
) -> Comparison:
    """The rho of `a` with `scores`, minus that of `b`."""
    difference = np.asarray(spearman(a, scores) - spearman(b, scores))
    left_out = _without_each_group(a, scores, groups) - _without_each_group(b, scores, groups)
    sizes = np.bincount(groups)
    error = unless_rounding(standard_error(error_terms(left_out - difference, sizes)), 1)
    return t_test(difference, error, degrees_of_freedom(sizes))


def _without_each_group(a: ArrayLike, b: ArrayLike, groups: np.ndarray) -> np.ndarray:
    """[group] The correlation of the other rows' ranks, which stay those of the whole sample."""
    middle = (len(groups) + 1) / 2
    x = ranks(a) - middle
    y = ranks(b) - middle
    sums = group_sums(np.column_stack([np.ones(len(x)), x, y, x * x, y * y, x * y]), groups)
    n, sum_x, sum_y, sum_xx, sum_yy, sum_xy = (sums.sum(axis=0) - sums).T
    with np.errstate(divide="ignore", invalid="ignore"):
        spread_x = unless_rounding(sum_xx - sum_x**2 / n, sum_xx)
        spread_y = unless_rounding(sum_yy - sum_y**2 / n, sum_yy)
        return (sum_xy - sum_x * sum_y / n) / np.sqrt(spread_x * spread_y)


def _fisher(rho: ArrayLike) -> np.ndarray:
    return np.arctanh(np.clip(rho, -_ALMOST_ONE, _ALMOST_ONE))


def _varies(values: ArrayLike) -> bool:
    """False also if a value is NaN."""
    values = np.asarray(values)
    return len(values) > 1 and bool(np.ptp(values) > RESOLUTION * np.abs(values).max())
