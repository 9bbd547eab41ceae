"""Whether a model finds the better sentence of a minimal pair more probable than its foil."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

import pandas as pd

from layerbank.analyze import _checks as checks
from layerbank.analyze import _findings as findings
from layerbank.analyze import _options as options
from layerbank.analyze import _panels as panels
from layerbank.analyze import _sections as sections
from layerbank.analyze._checks import UnsuitedDatasetError
from layerbank.analyze._choices import (
    CHANCE,
    Accuracies,
    pair_verdicts,
    preferred,
    same_tokens,
    shorter,
)
from layerbank.analyze._run import Analysis, AnalysisRun, Settings
from layerbank.analyze._tables import Part
from layerbank.analyze._tokens import keep_scored
from layerbank.figures import Colours, Plot, Section
from layerbank.options import checks_arguments
from layerbank.store import StoreLike, View, arrays

if TYPE_CHECKING:
    from matplotlib.figure import Figure


_COLUMNS = ("sentence", "foil")
_MOST_DOTS = 80


def check(view: View, settings: Settings) -> None:
    if not checks.has_texts(view, *_COLUMNS):
        raise UnsuitedDatasetError(
            f"The dataset {view.dataset!r} has no minimal pairs. Extract a table with `sentence` "
            "and `foil`, and give --surprisal. If your foils' column has another name, add "
            "--column foil=NAME."
        )
    if checks.has_columns(view, "paraphrase"):
        raise UnsuitedDatasetError(
            f"The dataset {view.dataset!r} has paraphrases, so its foils are false paraphrases and "
            "not worse sentences. Use `analyze contrast` for those."
        )
    for column in _COLUMNS:
        view.with_column(column).require("surprisal")


def compute(run: AnalysisRun) -> Iterator[Part]:
    run.keep_texts(*_COLUMNS)
    keep_scored(run, _COLUMNS, targets=False)
    accuracies = Accuracies.of(run)
    for view in run.views:
        bits = {column: arrays.sentence_surprisal(view.with_column(column)) for column in _COLUMNS}
        correct = preferred(bits["sentence"], bits["foil"], same_tokens(view, *_COLUMNS))
        values = bits | {"shorter": shorter(run.table)}
        summary = accuracies.lines(correct, values, "shorter")
        yield run.part(view, None, summary, {"correct": correct, **values})


def section(table: pd.DataFrame) -> Section:
    caption = (
        "Bars are 95% confidence intervals, and the line at 0.5 is chance. A cross marks the "
        "accuracy of always choosing the shorter text, which needs no model."
    )
    shown = ["model", "group_value", "n", "accuracy", "ci_low", "ci_high", "p_clustered_chance"]
    shown += ["shorter", "p_clustered_shorter", *_COLUMNS]
    note = "sentence and foil are the mean surprisal, in bits. An empty group_value means all rows."
    return Section(
        title="Minimal pairs",
        intro="How often the model prefers a sentence to its foil, the worse sentence of the pair. "
        "It prefers the one with less surprisal, summed over its tokens. A tie counts half.",
        items=[
            Plot("preference", caption, table, _draw),
            *sections.by_run("Accuracy", table, shown, note),
        ],
        findings=findings.of_runs("Preference", sections.overall(table), _finding),
        note=sections.SIGNIFICANCE_NOTE,
        leads=True,
    )


def _finding(lines: pd.DataFrame) -> str:
    shares = ", ".join(
        f"{line.accuracy:.3f} for {line.model}" for line in sections.brief(lines).itertuples()
    )
    return (
        f"over {sections.sample(lines)}, the share of sentences that are preferred to their foil "
        f"is {shares}.{pair_verdicts(lines)}"
    )


def _draw(figure: Figure, table: pd.DataFrame, colours: Colours) -> None:
    lines = pd.concat(lines for _, lines in sections.runs(table))
    title = ""
    if lines.groupby(["run", "group_value"]).ngroups > _MOST_DOTS:
        lines = sections.overall(lines)
        title = "The groups are too many to draw"
    labels = lines["group_value"].where(lines["group_value"] != "", lines["run"] + ": all rows")
    axes = panels.accuracy_dots(figure, lines, labels, "shorter", colours)
    axes.axvline(CHANCE, color="#555555", linewidth=0.7)
    axes.set(xlabel="Accuracy (× choosing the shorter text)", title=title)


@checks_arguments
def preference(
    store: StoreLike,
    *,
    out: options.Out = None,
    models: options.Models = None,
    dataset: options.Dataset = None,
    where: options.Where = None,
    group: options.Group = None,
    workers: options.Workers = None,
    scheduler: options.Scheduler = None,
) -> pd.DataFrame:
    """For each model, the share of rows whose `sentence` has less surprisal than its `foil`."""
    return ANALYSIS.run(**locals())


ANALYSIS = Analysis(
    preference,
    "How often a model prefers the better sentence of a pair. Needs the worse one in the column "
    "`foil`, and `extract --surprisal`.",
    check,
    compute,
    section,
)
