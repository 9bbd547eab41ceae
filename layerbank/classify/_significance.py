"""Approximate randomization between systems that were scored on the same rows."""

from __future__ import annotations

from itertools import combinations

import numpy as np
import pandas as pd
from scipy.special import expit

from layerbank.results import stats

ITERATIONS = 99_999
ALPHA = 0.05
_BLOCK_VALUES = 2**22
_FEWEST_HITS, _TAIL_DRAWS = 10, 1000


def compare(correct: np.ndarray, weights: np.ndarray, clusters: np.ndarray) -> pd.DataFrame:
    """Two-sided tests for each pair of systems `a` and `b`, which are positions in `correct`.

    `correct` is [system, row], averaged over seeds, and a system's score is its product with `weights`.
    `p` swaps single rows, and `p_clustered` all the rows that have the same number in `clusters`.
    """
    a, b = np.array(list(combinations(range(len(correct)), 2))).T
    shares = (correct * weights).T  # [row, system]
    totals = shares.sum(axis=0)
    difference = (totals[a] - totals[b]).round(14)  # accuracies must not differ by over 1
    merged = pd.DataFrame(shares).groupby(clusters).sum().to_numpy()  # [cluster, system]
    p = _randomize(shares, a, b, difference)
    clustered = _randomize(merged, a, b, difference) if len(merged) < len(shares) else p
    corrected, holm = np.minimum(p * len(a), 1), stats.holm(clustered)
    return pd.DataFrame(
        {"a": a, "b": b, "difference": difference, "p": p, "p_bonferroni": corrected}
        | {"p_clustered": clustered, "p_clustered_holm": holm}
        | {"significant": np.maximum(corrected, holm) < ALPHA}
    )


def _randomize(
    shares: np.ndarray, a: np.ndarray, b: np.ndarray, difference: np.ndarray
) -> np.ndarray:
    generator = np.random.default_rng(0)
    as_large = np.zeros(len(a), int)
    # Words are many, and differ between systems in few ways. It is then enough to draw how many rows of each
    # kind are swapped, though one such draw costs as much as those of dozens of rows.
    kinds, counts = np.unique(shares - shares[:, :1], axis=0, return_counts=True)
    few = 50 * len(kinds) < len(shares)
    step = max(_BLOCK_VALUES // max(len(kinds if few else shares), len(a)), 1)
    for start in range(0, ITERATIONS, step):
        size = min(step, ITERATIONS - start)
        if few:
            swapped = generator.binomial(counts, 0.5, (size, len(kinds))) @ kinds
        else:
            draws = generator.integers(0, 256, (size, -(-len(shares) // 8)), np.uint8)
            swapped = (
                np.unpackbits(draws, axis=1, count=len(shares)) @ shares
            )  # [iteration, system]
        # Swapping a row between two systems turns its part of the difference round.
        shuffled = difference - 2 * (swapped[:, a] - swapped[:, b])
        as_large += (np.abs(shuffled) >= np.abs(difference) - 1e-12).sum(axis=0)
    p = np.where(np.isnan(difference), np.nan, (as_large + 1) / (ITERATIONS + 1))
    for pair in np.flatnonzero(p <= _FEWEST_HITS / ITERATIONS):
        p[pair] = _tail(shares[:, a[pair]] - shares[:, b[pair]], generator)
    return p


def _tail(differences: np.ndarray, generator: np.random.Generator) -> float:
    """A p too small for even draws to measure, which correcting for thousands of pairs needs.

    This is importance sampling. The draws of signs lean towards the observed sum, and each is weighted
    by how much likelier that made it.
    """
    from scipy.optimize import brentq

    sizes, counts = np.unique(np.abs(differences[np.abs(differences) > 1e-14]), return_counts=True)
    observed = abs(differences.sum())
    steepest = 1000 * counts.sum() / observed
    lean = brentq(lambda t: (sizes * np.tanh(t * sizes)) @ counts - 0.999 * observed, 0, steepest)
    sums = (
        2 * generator.binomial(counts, expit(2 * lean * sizes), (_TAIL_DRAWS, len(sizes))) - counts
    ) @ sizes
    log_cosh = np.logaddexp(lean * sizes, -lean * sizes) - np.log(2)
    reached = sums[sums >= observed * (1 - 1e-9)]
    return float(2 * np.exp(log_cosh @ counts - lean * reached).sum() / _TAIL_DRAWS)
