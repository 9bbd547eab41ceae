"""The test of an accuracy against a guess among any number of choices."""

from __future__ import annotations

import numpy as np
from scipy import special

from layerbank.results import stats

_EVEN = 0.5
_MOST_COUNTED = 1_000  # groups, for which every outcome is counted
_STEPS = 10_000  # to which the sum of their stakes is then rounded


def against_guess(scores: np.ndarray, baseline: np.ndarray, groups: np.ndarray) -> float:
    """The p-value of `scores - baseline`. A baseline such as 0.25 is a guess among four choices.

    A guess is beaten by much or missed by little, while flipping signs assumes equal odds: six
    wrong answers in a row would be significant, though one guesser in six gives them. So each
    group is also taken as one bet at the guess's odds, which for single rows is the binomial test.
    Rows that differ within a group make its lead more symmetric, so the larger p-value counts.
    """
    flipped = stats.sign_flip(scores, baseline, groups)
    odds = np.where((baseline > 0) & (baseline < 1), baseline, _EVEN)
    if np.isnan(flipped) or (odds == _EVEN).all():
        return flipped
    _, owners, sizes = np.unique(groups, return_inverse=True, return_counts=True)
    leads = np.round(np.bincount(owners, scores - baseline), 9)
    chances = np.bincount(owners, odds) / sizes
    as_bets = _of_bets(leads[leads != 0], chances[leads != 0])
    return as_bets if sizes.max() == 1 else max(as_bets, flipped)


def _of_bets(leads: np.ndarray, chances: np.ndarray) -> float:
    """Two-sided. A bet leads by stake * (1 - chance) if won, and by -stake * chance if lost."""
    is_won = leads > 0
    stakes = np.abs(leads) / np.where(is_won, 1 - chances, chances)
    if not len(stakes):
        return 1.0
    if len(stakes) > _MOST_COUNTED:
        spread = np.sqrt(np.sum(stakes**2 * chances * (1 - chances)))
        z = max(abs(leads.sum()) - stakes.min() / 2, 0) / spread
        return float(2 * special.ndtr(-z))
    scale = _STEPS / stakes.sum()
    scale = np.floor(scale) or scale  # whole stakes keep their ties
    steps = np.ceil(np.round(stakes * scale, 6)).astype(int)
    outcomes = np.zeros(steps.sum() + 1)  # the chance that the won stakes sum to 0, 1, 2 and so on
    outcomes[0] = 1
    for step, chance in zip(steps, chances, strict=True):
        outcomes = (1 - chance) * outcomes + chance * np.roll(outcomes, step)
    won = steps[is_won].sum()
    smaller_tail = min(outcomes[: won + 1].sum(), outcomes[won:].sum())
    return min(2 * float(smaller_tail), 1.0)
