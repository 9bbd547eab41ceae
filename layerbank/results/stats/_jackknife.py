"""From how an estimate moves when each group is left out, to its test and its interval.

The usual sandwich estimate with G - 1 degrees of freedom finds too much when groups are few and
unequal. The jackknife with Satterthwaite's degrees of freedom does not (Hansen 2022), and for
groups of one size the two are the same.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy import special

ALPHA = 0.05
# Measurements come from float32 arithmetic. A spread below this share of their size is rounding,
# and a t-test of rounding can be as significant as one likes.
RESOLUTION = 1e-6


class Comparison(NamedTuple):
    """A difference, with its two-sided test against 0, its effect size and its 95% interval."""

    difference: np.ndarray
    t: np.ndarray
    p: np.ndarray
    effect: np.ndarray
    ci_low: np.ndarray
    ci_high: np.ndarray


def t_test(
    difference: np.ndarray, error: np.ndarray, freedom: ArrayLike, deviation: ArrayLike = np.nan
) -> Comparison:
    """`error` is the standard error, and `deviation` the unit of the effect size."""
    t = difference / error
    p = 2 * special.stdtr(freedom, -np.abs(t))
    reach = critical_t(freedom) * error
    return Comparison(
        difference, t, p, difference / deviation, difference - reach, difference + reach
    )


def critical_t(freedom: ArrayLike) -> np.ndarray:
    return special.stdtrit(freedom, 1 - ALPHA / 2)


def holm(p: ArrayLike) -> np.ndarray:
    """Holm's step-down adjustment of one family of p-values. NaN stays NaN and is not counted."""
    p = np.asarray(p, np.float64)
    tests = np.count_nonzero(~np.isnan(p))
    order = np.argsort(p)[:tests]
    scaled = p[order] * np.arange(tests, 0, -1)
    adjusted = np.full(p.shape, np.nan)
    adjusted[order] = np.minimum(np.maximum.accumulate(scaled), 1)
    return adjusted


def group_sums(values: np.ndarray, groups: np.ndarray, least: int = 1) -> np.ndarray:
    """From [observation, ...] to [group, ...], for at least `least` groups."""
    count = max(groups.max(initial=0) + 1, least)
    sums = np.zeros((count, *values.shape[1:]))
    for test in np.ndindex(values.shape[1:]):
        sums[:, *test] = np.bincount(groups, values[:, *test], count)
    return sums


def error_terms(changes: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """[group, ...] Terms whose squares sum to the variance of an estimate.

    `changes` is how far the estimate moves without each group. A group of size 0 does not count.
    """
    count = np.count_nonzero(sizes, axis=0)
    factor = np.where(count > 1, (count - 1) / np.maximum(count, 1), np.nan)
    return changes * np.sqrt(factor)


def standard_error(terms: np.ndarray) -> np.ndarray:
    return np.sqrt(np.sum(terms**2, axis=0))


def degrees_of_freedom(sizes: np.ndarray) -> np.ndarray:
    """G - 1 for G groups of one size, and fewer the more a few groups outweigh the rest."""
    with np.errstate(divide="ignore", invalid="ignore"):
        odds = sizes / (sizes.sum(axis=0) - sizes)
        return freedom_from_odds(*(np.sum(odds**power, axis=0) for power in (1, 2, 4)))


def freedom_from_odds(sums: np.ndarray, squares: np.ndarray, fourths: np.ndarray) -> np.ndarray:
    """From the sums over groups of a, a² and a⁴, where a is a group's size over the rest's."""
    return sums**2 / (squares + squares**2 - fourths)


def unless_rounding(spread: np.ndarray, magnitude: ArrayLike) -> np.ndarray:
    return np.where(spread > RESOLUTION * np.asarray(magnitude), spread, np.nan)
