"""Approximate randomization between systems that were scored on the same rows."""

from __future__ import annotations

from itertools import combinations

import numpy as np
import pandas as pd

ITERATIONS = 99_999
ALPHA = 0.05
_BLOCK_VALUES = 2**22


def compare(correct: np.ndarray, weights: np.ndarray) -> pd.DataFrame:
    """A two-sided test for each pair of systems `a` and `b`, which are positions in `correct`.

    `correct` is [system, row], averaged over seeds, and a system's score is its product with `weights`.
    """
    a, b = np.array(list(combinations(range(len(correct)), 2))).T
    shares = (correct * weights).T  # [row, system]
    difference = shares.sum(axis=0)[a] - shares.sum(axis=0)[b]
    generator = np.random.default_rng(0)
    as_large = np.zeros(len(a), int)
    step = max(_BLOCK_VALUES // max(len(shares), len(a)), 1)
    for start in range(0, ITERATIONS, step):
        draws = generator.integers(0, 256, (min(step, ITERATIONS - start), -(-len(shares) // 8)), np.uint8)
        swapped = np.unpackbits(draws, axis=1, count=len(shares)) @ shares  # [iteration, system]
        # Swapping a row between two systems turns its part of the difference round.
        shuffled = difference - 2 * (swapped[:, a] - swapped[:, b])
        as_large += (np.abs(shuffled) >= np.abs(difference) - 1e-12).sum(axis=0)
    p = (as_large + 1) / (ITERATIONS + 1)
    corrected = np.minimum(p * len(a), 1)
    columns = {"difference": difference, "p": p, "p_bonferroni": corrected, "significant": corrected < ALPHA}
    return pd.DataFrame({"a": a, "b": b} | columns)
