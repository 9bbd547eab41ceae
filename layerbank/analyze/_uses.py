"""Idiomatic and literal uses of a word, in the two layouts that `words` and `attention` accept.

With controls, each row brings its own two literal sentences, and the row is the unit of the test.
In a labelled corpus each row is one use, and the idiom is the unit.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from layerbank.analyze._job import Job, NotApplicableError, has_columns
from layerbank.data._table import counted

if TYPE_CHECKING:
    from layerbank.store import View

_WITH_CONTROLS = ("sentence", "literal_1", "literal_2")


@dataclass(frozen=True)
class Labelled:
    idiom: np.ndarray  # [row] the idiom's number
    literal: np.ndarray  # [row] bool

    def split(self, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """`values` [row, ...] of the idiomatic rows and of the literal ones, each with NaN for the others."""
        literal = self.literal.reshape(-1, *[1] * (values.ndim - 1))
        return np.where(literal, np.nan, values), np.where(literal, values, np.nan)


@dataclass(frozen=True)
class Uses:
    columns: tuple[str, ...]
    labelled: Labelled | None

    def conditions(self, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """From [column, row, ...] to each row's idiomatic and its literal value."""
        return self.labelled.split(values[0]) if self.labelled else (values[0], values[1:].mean(axis=0))

    def units(self, conditions: Mapping[str, np.ndarray]) -> Mapping[str, np.ndarray]:
        """From [row, ...] to [unit, ...]: the observations of the test."""
        if self.labelled is None:
            return conditions
        return {
            name: pd.DataFrame(rows, dtype=np.float64)
            .groupby(self.labelled.idiom)
            .mean()
            .to_numpy()
            .reshape(-1, *rows.shape[1:])
            for name, rows in conditions.items()
        }

    def size(self, view: View) -> dict[str, int | str]:
        if self.labelled is None:
            return {"n": len(view), "unit": "row"}
        return {"n": int(self.labelled.idiom.max()) + 1, "unit": "idiom"}


def text_columns(view: View) -> tuple[str, ...]:
    """The columns that hold the uses. Raises if the dataset has neither layout."""
    if has_columns(view, "spans", "literal_1_spans", "literal_2_spans"):
        return _WITH_CONTROLS
    if has_columns(view, "spans", "idiom", "label"):
        return ("sentence",)
    raise NotApplicableError(
        f"The dataset {view.dataset!r} has no literal uses of a target word to compare with. It needs a "
        "`target`, with either `literal_1` and `literal_2` (`layerbank data controls` finds them) or "
        "`idiom` and `label`."
    )


def choose(job: Job, also: Callable[[Job, tuple[str, ...]], None] | None = None) -> Uses:
    """Narrow the job to the rows that can be compared. `also` may drop more, before idioms are counted."""
    columns = text_columns(job.views[0])
    job.keep_texts(*columns, targets=True)
    if also:
        also(job, columns)
    if columns == _WITH_CONTROLS:
        if "label" in job.table:
            labels = job.table["label"] if job.settings.idiomatic is None else job.usage()
            job.keep(labels != "literal", "whose own sentence is labelled literal")
        return Uses(columns, None)

    job.keep(job.table["idiom"] != "", "without an idiom")
    literal = job.keep_labelled()
    idiom = pd.factorize(job.table["idiom"])[0]
    enough = (np.bincount(idiom, ~literal) >= 1) & (np.bincount(idiom, literal) >= 2)
    rows = enough[idiom]
    job.keep(
        rows, f"of the {counted(int(np.sum(~enough)), 'idiom')} without one idiomatic and two literal rows"
    )
    return Uses(columns, Labelled(pd.factorize(idiom[rows])[0], literal[rows]))
