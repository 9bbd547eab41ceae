"""Idiomatic and literal uses of a word, in the two layouts of `words`, `attention` and `surprisal`.

With controls, each row brings its own two literal sentences, and the row is the unit of the test.
In a labelled corpus each row is one use, and the idiom is the unit.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from layerbank.analyze import _checks as checks
from layerbank.analyze import _columns as columns
from layerbank.analyze._checks import UnsuitedDatasetError
from layerbank.analyze._run import AnalysisRun
from layerbank.data.table import usage_labels
from layerbank.errors import LayerbankError
from layerbank.messages import counted, listing
from layerbank.results import NotApplicableError
from layerbank.results.groups import sentence_codes
from layerbank.store import View

NEEDS_USES = (
    "Needs a `target` column, and either `literal_1` and `literal_2` or `idiom` and `label`."
)
_WITH_CONTROLS = ("sentence", "literal_1", "literal_2")


@dataclass(frozen=True)
class Labelled:
    unit: np.ndarray  # [row] the number of its idiom, or with --group of its idiom in its group
    literal: np.ndarray  # [row] bool

    def split(self, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """`values` [row, ...] of the idiomatic rows and of the literal ones, NaN for the others."""
        literal = np.expand_dims(self.literal, tuple(range(1, values.ndim)))
        return np.where(literal, np.nan, values), np.where(literal, values, np.nan)

    def means(self, values: np.ndarray) -> np.ndarray:
        """From [row, ...] to [unit, ...]."""
        means = pd.DataFrame(values, dtype=np.float64).groupby(self.unit).mean()
        return means.to_numpy().reshape(-1, *values.shape[1:])


@dataclass(frozen=True)
class Uses:
    columns: tuple[str, ...]
    labelled: Labelled | None
    groups: np.ndarray  # [unit]
    unit: str = "row"

    def conditions(self, values: np.ndarray, suffix: str = "") -> dict[str, np.ndarray]:
        """From [column, row, ...] to each row's `idiom` and its `literal` value."""
        if self.labelled:
            idiom, literal = self.labelled.split(values[0])
        else:
            idiom = values[0]
            literal = values[1:].mean(axis=0)
        return {f"idiom{suffix}": idiom, f"literal{suffix}": literal}

    def units(self, conditions: Mapping[str, np.ndarray]) -> Mapping[str, np.ndarray]:
        """From [row, ...] to [unit, ...]: the observations of the test."""
        if self.labelled is None:
            return conditions
        return {name: self.labelled.means(rows) for name, rows in conditions.items()}

    def compare(
        self, conditions: Mapping[str, np.ndarray], widest: float, suffix: str = ""
    ) -> dict[str, Any]:
        """The columns of the paired test of two conditions, each [row, ...]."""
        return columns.of_paired(self.units(conditions), self.groups, widest, suffix)

    @property
    def size(self) -> dict[str, Any]:
        return columns.size(self.groups) | {"unit": self.unit}

    @property
    def size_beside(self) -> dict[str, Any]:
        """`size`, for a line that also has a measure over other rows."""
        return {f"{name}_uses": value for name, value in self.size.items()}


def use_columns(view: View) -> tuple[str, ...]:
    """The columns that hold the uses. Raises if the dataset has neither layout."""
    if checks.has_columns(view, "spans", "literal_1_spans", "literal_2_spans"):
        return _WITH_CONTROLS
    if checks.has_columns(view, "spans", "idiom", "label"):
        return ("sentence",)
    raise UnsuitedDatasetError(
        f"The dataset {view.dataset!r} has no literal uses of a target word to compare with. It "
        "needs a `target` column, and either `literal_1` and `literal_2` or `idiom` and `label`. "
        "`layerbank data controls` finds literal sentences in a corpus."
    )


def choose_uses(
    run: AnalysisRun, also: Callable[[AnalysisRun, tuple[str, ...]], None] | None = None
) -> Uses:
    """Narrow the run to the rows that can be compared. `also` may drop more, before the count."""
    names = use_columns(run.views[0])
    if names == _WITH_CONTROLS and "label" in run.table:
        _keep_idiomatic(run)
    run.keep_texts(*names, targets=True)
    if also:
        also(run, names)
    if names == _WITH_CONTROLS:
        return Uses(names, None, run.groups)
    labelled = _keep_comparable(run)
    first_rows = np.unique(labelled.unit, return_index=True)[1]
    groups = run.groups[first_rows] if run.key["group"] else np.arange(len(first_rows))
    # --group can divide an idiom's uses into several comparisons.
    is_divided = len(first_rows) > len(np.unique(sentence_codes(run.table["idiom"])))
    return Uses(names, labelled, groups, "comparison" if is_divided else "idiom")


def keep_labelled(run: AnalysisRun) -> np.ndarray:
    """Keep the rows labelled idiomatic or literal, and return which of them are literal."""
    usage = _usage(run)
    run.keep(usage != "", "labelled neither idiomatic nor literal")
    return usage[usage != ""] == "literal"


def _usage(run: AnalysisRun) -> np.ndarray:
    """Each row's label as "idiomatic", "literal" or ""."""
    try:
        return usage_labels(run.table["label"], run.settings.idiomatic).to_numpy(str)
    except LayerbankError as error:
        if run.settings.idiomatic is not None:
            raise
        raise NotApplicableError(str(error)) from error


def _keep_comparable(run: AnalysisRun) -> Labelled:
    """Keep the idioms that have an idiomatic row and two literal ones."""
    run.keep(run.table["idiom"] != "", "without an idiom")
    literal = keep_labelled(run)
    unit = sentence_codes(run.table["idiom"])
    where = ""
    if run.key["group"]:  # uses are compared within a group, so that no unit is in two
        unit = pd.factorize(unit * len(unit) + run.groups)[0]
        where = f" in their {run.key['group']!r}"
    enough = (np.bincount(unit, ~literal) >= 1) & (np.bincount(unit, literal) >= 2)
    rows = enough[unit]
    idioms = counted(int(np.sum(~enough)), "idiom")
    run.keep(rows, f"of {idioms} with no idiomatic row or fewer than two literal ones{where}")
    return Labelled(pd.factorize(unit[rows])[0], literal[rows])


def _keep_idiomatic(run: AnalysisRun) -> None:
    """With controls, a row's own sentence stands for the idiom, unless its label says otherwise."""
    labels = run.table["label"].to_numpy(object)
    present = [label for label in pd.unique(labels) if label]
    try:
        usage = _usage(run)
    except NotApplicableError as error:
        if len(present) == 1:  # it sets no row apart
            return
        raise NotApplicableError(
            f"`{run.name}` cannot tell which of the labels {listing(present)} mean idiomatic. "
            "Choose the idiomatic rows with --where label=VALUE, or of two labels name that one "
            "with --idiomatic VALUE."
        ) from error
    understood = (usage != "") | (labels == "")
    run.keep(understood, "labelled neither idiomatic nor literal")
    run.keep(usage[understood] != "literal", "whose own sentence is labelled literal")
