"""The interval of a share, such as an accuracy."""

from __future__ import annotations

from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from layerbank.results.stats._jackknife import critical_t, freedom_from_odds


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
