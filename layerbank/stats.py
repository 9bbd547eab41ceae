"""Tests and intervals. Observations run along axis 0, and further axes are separate tests.

A statistic that the data cannot support (too few observations, no variance) is NaN.
scipy.stats takes longer to import than most analyses take to run, so this uses scipy.special.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy import special

__all__: list[str] = []

CONFIDENCE = 0.95
# Measurements come from float32 arithmetic. A spread below this share of their size is rounding,
# and a t-test of rounding can be as significant as one likes.
_RESOLUTION = 1e-6


class Comparison(NamedTuple):
    """A two-sided test of `a` minus `b`, with Cohen's d and the 95% interval of the difference."""

    t: np.ndarray
    p: np.ndarray
    effect: np.ndarray
    ci_low: np.ndarray
    ci_high: np.ndarray


class _Sample(NamedTuple):
    n: np.ndarray
    mean: np.ndarray
    variance: np.ndarray


def mean(values: ArrayLike) -> np.ndarray:
    """The mean of the values that are not NaN."""
    return _describe(values).mean


def margin(values: ArrayLike) -> np.ndarray:
    """Half the width of the 95% t interval of the mean."""
    n, _, variance = _describe(values)
    with np.errstate(divide="ignore", invalid="ignore"):
        return _critical(n - 1) * np.sqrt(variance / n)


def paired(a: ArrayLike, b: ArrayLike) -> Comparison:
    """The paired t-test, over pairs without NaN. The effect is the mean difference over its deviation."""
    a, b = np.asarray(a, np.float64), np.asarray(b, np.float64)
    n, difference, variance = _describe(a - b)
    deviation = _resolved(np.sqrt(variance), a, b)
    return _test(difference, deviation / np.sqrt(n), n - 1, deviation)


def welch(a: ArrayLike, b: ArrayLike) -> Comparison:
    """Welch's t-test of two independent samples. The effect uses their pooled deviation."""
    x, y = _describe(a), _describe(b)
    with np.errstate(divide="ignore", invalid="ignore"):
        pooled = ((x.n - 1) * x.variance + (y.n - 1) * y.variance) / (x.n + y.n - 2)
        deviation = _resolved(np.sqrt(pooled), a, b)
        u, v = x.variance / x.n, y.variance / y.n
        freedom = (u + v) ** 2 / (u**2 / (x.n - 1) + v**2 / (y.n - 1))
    error = np.where(np.isnan(deviation), np.nan, np.sqrt(u + v))
    return _test(x.mean - y.mean, error, freedom, deviation)


def holm(p: ArrayLike) -> np.ndarray:
    """Holm's step-down adjustment of one family of p-values. NaN stays NaN and is not counted."""
    p = np.asarray(p, np.float64)
    tests = np.count_nonzero(~np.isnan(p))
    order = np.argsort(p)[:tests]
    adjusted = np.full(p.shape, np.nan)
    adjusted[order] = np.minimum(np.maximum.accumulate(p[order] * np.arange(tests, 0, -1)), 1)
    return adjusted


def _describe(values: ArrayLike) -> _Sample:
    values = np.asarray(values, np.float64)
    n = np.sum(~np.isnan(values), axis=0)
    with np.errstate(divide="ignore", invalid="ignore"):
        centre = np.nansum(values, axis=0) / n
        variance = np.nansum((values - centre) ** 2, axis=0) / (n - 1)
    return _Sample(n, centre, np.where(n > 1, variance, np.nan))


def _resolved(deviation: np.ndarray, a: ArrayLike, b: ArrayLike) -> np.ndarray:
    size = np.maximum(mean(np.abs(a)), mean(np.abs(b)))
    return np.where(deviation > _RESOLUTION * size, deviation, np.nan)


def _critical(freedom: np.ndarray) -> np.ndarray:
    return special.stdtrit(freedom, (1 + CONFIDENCE) / 2)


def _test(
    difference: np.ndarray, error: np.ndarray, freedom: np.ndarray, deviation: np.ndarray
) -> Comparison:
    t = difference / error
    reach = _critical(freedom) * error
    p = 2 * special.stdtr(freedom, -np.abs(t))
    return Comparison(t, p, difference / deviation, difference - reach, difference + reach)
