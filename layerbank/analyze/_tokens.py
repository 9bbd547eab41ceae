"""The tokens over which surprisal, the lens and attribution are measured."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from layerbank.analyze._checks import UnsuitedDatasetError
from layerbank.analyze._run import AnalysisRun
from layerbank.analyze._uses import Uses, choose_uses
from layerbank.results import NotApplicableError
from layerbank.store import View, arrays

Line = tuple[View, int, dict[str, Any]]  # a model, a layer and its columns


@dataclass(frozen=True)
class Tokens:
    """The tokens of a text column that have a surprisal: those of its targets, or else all."""

    column: str
    places: np.ndarray  # [token] among all tokens
    rows: np.ndarray  # [token] Every row has at least one.

    @classmethod
    def of(cls, view: View, *, targets: bool) -> Tokens:
        chosen = ~np.isnan(arrays.token_surprisal(view))
        if targets:
            chosen &= arrays.in_targets(view, scored=True)
        places = np.flatnonzero(chosen)
        return cls(view.column, places, np.searchsorted(view.offsets, places, "right") - 1)

    def sums(self, values: np.ndarray) -> np.ndarray:
        """From [token] to [row]."""
        return np.bincount(self.rows, values)

    def means(self, values: np.ndarray) -> np.ndarray:
        """From [token, part] to [row, part]."""
        return np.transpose([self.sums(part) / np.bincount(self.rows) for part in values.T])


def keep_scored(run: AnalysisRun, columns: Sequence[str], *, targets: bool = True) -> None:
    """Keep the rows whose targets, or else texts, have a surprisal in every column and model."""
    warn_of_precision(run)
    tasks = [(view.with_column(column),) for view in run.views for column in columns]
    if targets:
        bits = list(run.map(arrays.target_surprisal, tasks))
        why = "whose target is a first token, which has no surprisal"
    else:
        bits = list(run.map(arrays.sentence_surprisal, tasks))
        why = "with no token that has a surprisal"
    run.keep(~np.isnan(bits).any(axis=0), why)


def warn_of_precision(run: AnalysisRun) -> None:
    for view in run.views:
        if view.info.precision in ("bfloat16", "float16"):
            run.warn(
                f"{view.model} ran in {view.info.precision}, so its surprisal can be off by some "
                "tenths of a bit a token."
            )


def optional_uses(run: AnalysisRun) -> tuple[AnalysisRun, Uses] | None:
    """If the dataset has literal uses: a branch with the rows that can be compared, and those."""
    compared = run.branch(f"{run.name}, for literal uses")
    try:
        uses = choose_uses(compared, keep_scored)
    except UnsuitedDatasetError:
        return None
    except NotApplicableError as error:
        run.warn(f"`{run.name}` does not compare idiomatic with literal uses. {error}")
        return None
    compared.warn_of_left_out()
    return compared, uses


def target_tokens(view: View, uses: Uses) -> list[Tokens]:
    return [Tokens.of(view.with_column(column), targets=True) for column in uses.columns]


def side_by_side(measured: Iterable[Iterable[Line]]) -> Iterator[Line]:
    """Join the columns that the branches of a run give for each layer."""
    for lines in zip(*map(list, measured), strict=True):
        view, layer, _ = lines[0]
        columns: dict[str, Any] = {}
        for *_, more in lines:
            columns |= more
        yield view, layer, columns
