"""Whether two samples of vectors have different means, by shuffling their groups."""

from __future__ import annotations

import numpy as np

_ENOUGH = 20  # shuffles that reach the observed value, after which p is known well enough
_BLOCK_VALUES = 2**21
_TIE = 1 - 1e-4  # the same split, summed in another order, must count as reaching it


def permutation_test(
    vectors: np.ndarray, is_second: np.ndarray, groups: np.ndarray, most: int, seed: int
) -> float:
    """The p of the sum of squares between two samples of `vectors` [observation, width].

    A group's observations within one sample move together. Shuffling stops at `most`, or once 20
    shuffles have reached the observed value (Besag and Clifford 1991), so p is at least
    1 / (most + 1). With only one group in each sample it is NaN.
    """
    cells = groups * 2 + is_second
    order = np.argsort(cells, kind="stable")
    names, starts, sizes = np.unique(cells[order], return_index=True, return_counts=True)
    if len(names) < 3:
        return np.nan
    sums = np.add.reduceat(vectors[order] - vectors.mean(axis=0, dtype=np.float64), starts)
    if len(sums) < sums.shape[1]:  # as many coordinates as cells give the same lengths
        sums = np.transpose(np.linalg.qr(sums.T, mode="r"))
    sums = sums.astype(np.float32)  # [cell, coordinate]

    def between(splits: np.ndarray) -> np.ndarray:
        """From [split, cell], which is 1 in the second sample, to [split]."""
        totals = splits @ sums
        second = splits @ sizes
        return np.vecdot(totals, totals) / (second * (len(vectors) - second))

    split = (names % 2).astype(np.float32)
    observed = between(split)
    random = np.random.default_rng(seed)
    reached = done = 0
    while done < most:
        count = min(max(done, 100), most - done, _BLOCK_VALUES // len(split) + 1)
        shuffled = random.permuted(np.tile(split, (count, 1)), axis=1)
        hits = np.flatnonzero(between(shuffled) >= _TIE * observed)
        if reached + len(hits) >= _ENOUGH:
            return _ENOUGH / (done + hits[_ENOUGH - reached - 1] + 1)
        reached += len(hits)
        done += count
    return (reached + 1) / (most + 1)
