"""Tests between systems that were scored on the same rows."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations

import numpy as np
import pandas as pd

from layerbank.classify.task import Answer
from layerbank.results import stats
from layerbank.results.stats import ALPHA


@dataclass(frozen=True)
class Sample:
    """The scored rows. Its methods take values [row], such as whether each row was right."""

    groups: np.ndarray  # [row], from 0 without a gap
    by_group: bool = False  # each group counts the same in a score, and not each row

    @classmethod
    def of(cls, examples: pd.DataFrame, answer: Answer) -> Sample:
        """A score that a group does not have by itself, such as r2, is over all rows at once."""
        has_named_groups = bool((examples["group_value"] != "").all())
        by_group = has_named_groups and answer.score == answer.group_score
        return cls(pd.factorize(examples["group"])[0], by_group)

    @property
    def weights(self) -> np.ndarray:
        """[row], which sum to 1."""
        if not self.by_group:
            return np.full(len(self.groups), 1 / len(self.groups))
        sizes = np.bincount(self.groups)
        return 1 / (sizes[self.groups] * len(sizes))

    def mean(self, values: np.ndarray) -> float:
        """A product with `weights` is the same, but its rounding can pass 1."""
        return float(self._observations(values)[0].mean())

    def spread(self, values: np.ndarray) -> float:
        """Half the width of the mean's 95% t interval, if the groups were independent."""
        return float(stats.margin(*self._observations(values)))

    def p(self, differences: np.ndarray, inflation: float = 1) -> float:
        """Of a two-sided t-test over groups that the mean is 0, with its variance so inflated."""
        values, groups = self._observations(differences)
        # A smaller mean gives the same t as a larger error would.
        shrunk = values - values.mean() * (1 - inflation**-0.5)
        p = float(stats.clustered(shrunk, groups).p)
        if np.isnan(p):  # every group has the same mean, as when a probe is always right
            return stats.sign_flip(values, np.zeros(len(values)), groups)
        return p

    def p_on_rows(self, differences: np.ndarray) -> float:
        """Of the randomization test that swaps single rows between two systems."""
        rows = np.arange(len(differences))
        return stats.sign_flip(differences * self.weights * len(rows), 0, rows)

    def p_of_gain(self, gains: np.ndarray) -> float:
        """`p`, or 1 for a loss. Against a baseline only a gain is a finding."""
        return 1.0 if self.mean(gains) <= 0 else self.p(gains)

    def _observations(self, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Values whose plain mean is the score, and their groups."""
        if not self.by_group:
            return values, self.groups
        means = np.bincount(self.groups, values) / np.bincount(self.groups)
        return means, np.arange(len(means))


def compare(correct: np.ndarray, sample: Sample, baselines: int, folds: int = 1) -> pd.DataFrame:
    """A line for each pair of systems `a` and `b`, which are positions in `correct` [system, row].

    The first systems are the `baselines`. The majority class is chosen with the test labels, so it
    tends to lead a probe that has learnt nothing. That is no finding, and its p is 1.

    Two probes' errors covary between folds, which train on each other's test rows. So their test
    has the corrected variance of Nadeau and Bengio (2003), which is about twice the plain one.
    """
    inflation = 1 + folds / (folds - 1) if folds > 1 else 1
    lines = []
    for a, b in combinations(range(len(correct)), 2):
        differences = correct[a] - correct[b]
        line = {"a": a, "b": b, "difference": sample.mean(differences)}
        if a < baselines and line["difference"] >= 0:
            line |= {"p": 1.0, "p_clustered": 1.0}
        else:
            line["p"] = sample.p_on_rows(differences)
            line["p_clustered"] = sample.p(differences, 1 if a < baselines else inflation)
        lines.append(line)
    tests = pd.DataFrame(lines)
    tests.insert(4, "p_bonferroni", np.minimum(tests["p"] * len(tests), 1))
    tests["p_clustered_holm"] = stats.holm(tests["p_clustered"])
    tests["significant"] = (tests["p_bonferroni"] < ALPHA) & (tests["p_clustered_holm"] < ALPHA)
    return tests


def p_against_baselines(tests: pd.DataFrame, baselines: int, models: Sequence[str]) -> pd.Series:
    """For each probe's position, the greatest corrected p of its tests against its baselines.

    `models` has each system's, or "" if it reads none. Another model's cosine is no baseline.
    """
    against = tests[(tests["a"] < baselines) & (tests["b"] >= baselines)]
    of_baseline, of_probe = (np.array(models)[against[side]] for side in "ab")
    against = against[(of_baseline == "") | (of_baseline == of_probe)]
    corrected = against[["p_bonferroni", "p_clustered_holm"]].fillna(1).max(axis=1)
    return corrected.groupby(against["b"]).max()
