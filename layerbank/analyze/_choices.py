"""Analyses in which a model chooses between a right text and a wrong one."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from layerbank.analyze import _columns as columns
from layerbank.analyze import _findings as findings
from layerbank.analyze._run import AnalysisRun
from layerbank.results import stats
from layerbank.results.groups import UnclearGroupsError, groups
from layerbank.store import View, arrays
from layerbank.store.format import TOKEN_ID

CHANCE = 0.5
# Two surprisals that differ by less than this share of their size differ by float32's rounding.
_SURPRISAL_TIE = 1e-5


def wins(right: np.ndarray, wrong: np.ndarray, tie: float | np.ndarray = 0) -> np.ndarray:
    """[row] 1 where `right` is higher, 0 where it is lower, and a half for a tie."""
    gap = right - wrong
    return np.where(np.abs(gap) <= tie, CHANCE, (np.sign(gap) + 1) / 2)


def shorter(table: pd.DataFrame) -> np.ndarray:
    """[row] The score of always preferring the shorter of the sentence and its foil."""
    sentence = table["sentence"].str.len().to_numpy(float)
    foil = table["foil"].str.len().to_numpy(float)
    return wins(-sentence, -foil)


def preferred(sentence: np.ndarray, foil: np.ndarray, same: np.ndarray) -> np.ndarray:
    """[row] `wins` for the lower surprisal. `same` is from `same_tokens`."""
    tie = _SURPRISAL_TIE * np.maximum(sentence, foil)
    return np.where(same, CHANCE, wins(-sentence, -foil, tie))


def same_tokens(view: View, column: str, other: str) -> np.ndarray:
    """[row] Whether the model read the same in both columns, as an uncased one reads "a" and "A".

    Such texts tie, though the rounding of two batches may set their values apart.
    """
    first = view.with_column(column)
    second = view.with_column(other)
    same = np.diff(first.offsets) == np.diff(second.offsets)
    if same.any():
        first = first.take(same)
        second = second.take(same)
        equal = arrays.token_table(first)[:, TOKEN_ID] == arrays.token_table(second)[:, TOKEN_ID]
        same[same] = np.logical_and.reduceat(equal, first.offsets[:-1])
    return same


def pair_verdicts(lines: pd.DataFrame) -> str:
    """Sentences on each model's accuracy on minimal pairs, against its two baselines."""
    accuracy = lines["accuracy"]
    length = findings.named("choosing the shorter text", lines["shorter"])
    against_chance = findings.verdict(lines, "chance (0.5)", accuracy - CHANCE, "_chance")
    return against_chance + findings.verdict(lines, length, accuracy - lines["shorter"], "_shorter")


@dataclass(frozen=True)
class Accuracies:
    """The lines of a run: one for all rows, and with --group one for each value of that column."""

    groups: np.ndarray  # [row]
    values: np.ndarray  # [value]
    rows: np.ndarray  # those that have a value
    value_of: np.ndarray  # [row with a value]
    # [row with a value] A value is a single group, so its own interval needs the default groups.
    inner_groups: np.ndarray

    @classmethod
    def of(cls, run: AnalysisRun) -> Accuracies:
        inner_groups = run.groups
        cells = np.full(len(run.table), "", object)
        if column := run.key["group"]:
            cells = run.table[column].to_numpy(object)
            with suppress(UnclearGroupsError):  # then a value has no interval
                inner_groups = groups(run.table, run.schema)
        rows = np.flatnonzero(cells != "")
        value_of, values = pd.factorize(cells[rows])
        return cls(run.groups, values, rows, value_of, inner_groups[rows])

    def lines(
        self, correct: np.ndarray, means: Mapping[str, np.ndarray], baseline: str
    ) -> dict[str, Any]:
        """`means` are further values of each row, and `baseline` names one of them."""
        overall: dict[str, Any] = {"group_value": "", **columns.size(self.groups)}
        overall["accuracy"] = stats.mean(correct)
        overall["ci_low"], overall["ci_high"] = stats.share_interval(correct, self.groups)
        overall |= {name: stats.mean(values) for name, values in means.items()}
        baselines = {"chance": CHANCE, baseline: means[baseline]}
        overall |= columns.against_baselines(correct, baselines, self.groups)
        if not len(self.values):
            return overall
        each = self._of_each_value(correct, means)
        untested = np.full(len(self.values), np.nan)
        return {name: np.append(cell, each.get(name, untested)) for name, cell in overall.items()}

    def _of_each_value(
        self, correct: np.ndarray, means: Mapping[str, np.ndarray]
    ) -> dict[str, np.ndarray]:
        rows = pd.DataFrame({"accuracy": correct, **means}, dtype=np.float64).iloc[self.rows]
        lines = {
            name: cells.to_numpy() for name, cells in rows.groupby(self.value_of).mean().items()
        }
        low, high = stats.share_interval(correct[self.rows], self.inner_groups, self.value_of)
        return lines | {
            "group_value": self.values,
            "n": np.bincount(self.value_of),
            "clusters": pd.Series(self.inner_groups).groupby(self.value_of).nunique().to_numpy(),
            "ci_low": low,
            "ci_high": high,
        }
