"""Analyses in which a model chooses between a right text and wrong ones."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from layerbank.analyze import _columns as columns
from layerbank.analyze import _findings as findings
from layerbank.analyze._checks import choice_columns
from layerbank.analyze._guessing import against_guess
from layerbank.analyze._run import AnalysisRun
from layerbank.analyze._tokens import warn_of_precision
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


def credit(costs: np.ndarray) -> np.ndarray:
    """[row] 1 where the right choice costs least, 1/k where it ties with k - 1 others, else 0.

    `costs` are [choice, row], with the right choice first and NaN where a row has fewer.
    """
    right = costs[0]
    is_tied = np.abs(costs - right) <= _SURPRISAL_TIE * np.abs(right)
    is_beaten = ((costs < right) & ~is_tied).any(axis=0)
    return np.where(is_beaten, 0.0, 1 / is_tied.sum(axis=0))


@dataclass(frozen=True)
class Choices:
    """The texts that compete in each of a view's rows. A sentence and its foil are two."""

    names: tuple[str, ...]  # the text columns, the right choice first
    lengths: np.ndarray  # [choice, row] in characters; NaN where a row has fewer choices
    same: np.ndarray  # [choice, row] whether the model reads the tokens of the right choice

    @classmethod
    def of(cls, view: View) -> Choices:
        names = choice_columns(view)
        lengths = np.array([view.table[name].str.len() for name in names], float)
        lengths[lengths == 0] = np.nan
        same = np.array([same_tokens(view, names[0], name) for name in names])
        return cls(names, lengths, same)

    def surprisal(self, view: View, feature: str = "surprisal", layer: int = 0) -> np.ndarray:
        """[choice, row] in bits."""
        views = map(view.with_column, self.names)
        bits = np.array([arrays.sentence_surprisal(each, feature, layer) for each in views], float)
        return np.where(self.same, bits[0], bits)

    @property
    def baselines(self) -> dict[str, np.ndarray]:
        """[row] The scores of a guess, and of taking the choice with the fewest characters."""
        counts = np.count_nonzero(~np.isnan(self.lengths), axis=0)
        return {"chance": 1 / counts, "shorter": credit(self.lengths)}


def keep_choices(run: AnalysisRun) -> None:
    """Keep the rows with two choices or more, each of which has a surprisal in every model."""
    run.keep_texts(*run.schema.choices[:2])
    warn_of_precision(run)
    names = choice_columns(run.views[0])
    tasks = [(view.with_column(name),) for view in run.views for name in names]
    bits = np.array(list(run.map(arrays.sentence_surprisal, tasks)))
    is_filled = (run.table[list(names)] != "").to_numpy().T  # [choice, row]
    is_unscored = np.isnan(bits).reshape(len(run.views), *is_filled.shape) & is_filled
    run.keep(~is_unscored.any(axis=(0, 1)), "with no token that has a surprisal")


def against_baselines(
    correct: np.ndarray, baselines: Mapping[str, np.ndarray], groups: np.ndarray
) -> dict[str, Any]:
    """The test of `correct` against each baseline, whose name is the suffix."""
    tests: dict[str, Any] = {}
    for name, baseline in baselines.items():
        tests |= columns.p_values(against_guess(correct, baseline, groups), f"_{name}")
    return tests


def accuracy_of_layer(correct: np.ndarray, choices: Choices, groups: np.ndarray) -> dict[str, Any]:
    """The columns for the choices that the lens makes at one layer."""
    baselines = choices.baselines
    low, high = stats.share_interval(correct, groups)
    return {
        "accuracy": correct.mean(),
        "accuracy_low": low,
        "accuracy_high": high,
        **{name: scores.mean() for name, scores in baselines.items()},
        **against_baselines(correct, baselines, groups),
    }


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


def verdicts(lines: pd.DataFrame) -> str:
    """Sentences on each model's accuracy against the baselines of `Choices`."""
    text = ""
    for column, name in (("chance", "chance"), ("shorter", "choosing the shortest text")):
        lead = lines["accuracy"] - lines[column]
        baseline = findings.named(name, lines[column])
        text += findings.verdict(lines, baseline, lead, f"_{column}")
    return text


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
        """`means` are further values of each row, such as `chance`. `baseline` names one."""
        overall: dict[str, Any] = {"group_value": "", **columns.size(self.groups)}
        overall["accuracy"] = stats.mean(correct)
        overall["ci_low"], overall["ci_high"] = stats.share_interval(correct, self.groups)
        overall |= {name: stats.mean(values) for name, values in means.items()}
        chance = means.get("chance", np.full(len(correct), CHANCE))
        baselines = {"chance": chance, baseline: means[baseline]}
        overall |= against_baselines(correct, baselines, self.groups)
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
