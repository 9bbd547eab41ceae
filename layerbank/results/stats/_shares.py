"""Scores that take few values, such as right and wrong: their interval, and their paired test."""

from __future__ import annotations

from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy import special

from layerbank.results.stats._jackknife import critical_t, freedom_from_odds

_FEWEST = 6  # groups, with which signs that all agree are significant
_MOST_COUNTED = 200  # groups, for which `sign_flip` counts every choice of signs
_STEPS = 10_000  # to which it then rounds the leads' total


def share_interval(
    scores: ArrayLike, groups: np.ndarray, subsets: np.ndarray | None = None
) -> tuple[Any, Any]:
    """The ends of the 95% interval of the mean of `scores`, which are from 0 to 1.

    It is Wilson's, with Student's t and as many independent rows as would give the jackknife's
    variance (Korn and Graubard 1998). `subsets` numbers the rows from 0, for an interval of each.
    """
    if subsets is None:
        low, high = share_interval(scores, groups, np.zeros(len(groups), np.int64))
        return low[0], high[0]
    scores = np.asarray(scores, np.float64)
    # A cell is the rows of one group in one subset.
    stride = groups.max() + 1
    cells, numbers = pd.factorize(subsets * stride + groups)
    owners = numbers // stride
    sizes = np.bincount(cells)
    n = np.bincount(subsets)
    count = np.bincount(owners)
    with np.errstate(divide="ignore", invalid="ignore"):
        share = np.bincount(subsets, np.nan_to_num(scores)) / np.bincount(
            subsets, ~np.isnan(scores)
        )
        others = n[owners] - sizes
        changes = np.bincount(cells, np.nan_to_num(scores - share[subsets])) / others
        variance = np.bincount(owners, changes**2) * (count - 1) / count
        odds = sizes / others
        freedom = freedom_from_odds(*(np.bincount(owners, odds**power) for power in (1, 2, 4)))
        independent = np.minimum(share * (1 - share) / variance, n)
        # Where all rows agree, nothing shows that a group counts for more than one.
        independent = np.where((share > 0) & (share < 1), independent, freedom + 1)
        return _wilson(share, independent, critical_t(freedom))


def _wilson(
    share: np.ndarray, n: np.ndarray, critical: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    pull = critical**2 / n
    centre = (share + pull / 2) / (1 + pull)
    reach = np.sqrt(pull * share * (1 - share) + pull**2 / 4) / (1 + pull)
    return np.clip(centre - reach, 0, 1), np.clip(centre + reach, 0, 1)


def sign_flip(a: ArrayLike, b: ArrayLike, groups: np.ndarray) -> float:
    """The p-value of `a - b`: how often the groups' leads would sum to as much with random signs.

    Differences in such scores often agree by chance, and a t-test then overstates. With a row in
    each group, this is McNemar's test.
    """
    differences = np.subtract(a, b, dtype=np.float64)
    known = ~np.isnan(differences)
    if len(np.unique(groups[known])) < _FEWEST:
        return np.nan
    leads = np.round(np.bincount(groups[known], differences[known]), 9)
    leads = leads[leads != 0]
    if len(leads) <= _MOST_COUNTED:
        return _counted(leads)
    z = max(abs(leads.sum()) - np.abs(leads).min(), 0) / np.linalg.norm(leads)
    return float(2 * special.ndtr(-z))


def _counted(leads: np.ndarray) -> float:
    sizes = np.abs(leads)
    # Whole multiples of the smallest lead keep their ties, if the steps are enough for that.
    step = sizes.min(initial=np.inf) / 2
    sizes = np.ceil(np.round(sizes / max(step, sizes.sum() / _STEPS), 6)).astype(int)
    weaker_side = min(sizes[leads > 0].sum(), sizes[leads < 0].sum())
    chances = np.zeros(weaker_side + 1)  # that the leads of one side sum to 0, 1, 2 and so on
    chances[0] = 1
    for size in sizes:
        chances[size:] += chances[:-size].copy()
        chances /= 2
    return min(2 * float(chances.sum()), 1.0)
