"""How predictable a word is in an idiom, and used literally."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from layerbank.analyze import _findings as findings
from layerbank.analyze import _options as options
from layerbank.analyze import _sections as sections
from layerbank.analyze._run import Analysis, AnalysisRun, Settings
from layerbank.analyze._tables import Part
from layerbank.analyze._tokens import keep_scored
from layerbank.analyze._uses import NEEDS_USES, choose_uses, use_columns
from layerbank.figures import Colours, Plot, Section, dots
from layerbank.options import checks_arguments
from layerbank.store import StoreLike, View, arrays

if TYPE_CHECKING:
    from matplotlib.figure import Figure


_CONDITIONS = {"idiom": "in an idiom", "literal": "used literally"}


def check(view: View, settings: Settings) -> None:
    for column in use_columns(view):
        view.with_column(column).require("surprisal")


def compute(run: AnalysisRun) -> Iterator[Part]:
    uses = choose_uses(run, keep_scored)
    for view in run.views:
        bits = [arrays.target_surprisal(view.with_column(column)) for column in uses.columns]
        values = uses.conditions(np.array(bits))
        yield run.part(view, None, uses.size | uses.compare(values, np.inf), values)


def section(table: pd.DataFrame) -> Section:
    caption = (
        "The lower its surprisal, the more the model expects the word. "
        "Bars are 95% confidence intervals."
    )
    table = table.assign(difference=table["idiom"] - table["literal"])
    shown = ["model", "n", *_CONDITIONS, "difference"]
    shown += ["ci_low", "ci_high", "effect", "t", "p_clustered"]
    note = (
        "idiom and literal are in bits, and difference is idiom minus literal. ci_low and ci_high "
        "(a 95% interval), effect (Cohen's d), t and p_clustered describe the difference."
    )
    return Section(
        title="Surprisal",
        intro="The surprisal of a target word in an idiom. The baseline is the same word used "
        "literally.",
        items=[
            Plot("surprisal", caption, table, _draw),
            *sections.by_run("Each model", table, shown, note),
        ],
        findings=findings.of_runs("Surprisal", table, _finding),
        note=sections.SIGNIFICANCE_NOTE,
        leads=True,
    )


def _finding(lines: pd.DataFrame) -> str:
    means = "; ".join(
        f"{line.idiom:.2f} bits inside an idiom and {line.literal:.2f} in literal uses for "
        f"{line.model} ({findings.significance(line.p_clustered)})"
        for line in sections.brief(lines).itertuples()
    )
    return f"over {sections.size(lines)}, a word's mean surprisal is {means}."


def _draw(figure: Figure, table: pd.DataFrame, colours: Colours) -> None:
    rows: list[pd.DataFrame] = []
    for name, lines in sections.runs(table):
        for column, label in _CONDITIONS.items():
            margin = lines[f"{column}_margin"]
            row = lines[["model"]].assign(
                place=len(rows),
                label=f"{name} ({sections.size(lines)}): {label}",
                value=lines[column],
                low=np.maximum(lines[column] - margin, 0),
                high=lines[column] + margin,
            )
            rows.append(row)
    axes = dots(figure, pd.concat(rows), colours)
    axes.set(xlim=(0, None), xlabel="Surprisal of the word, in bits")


@checks_arguments
def surprisal(
    store: StoreLike,
    *,
    out: options.Out = None,
    models: options.Models = None,
    dataset: options.Dataset = None,
    where: options.Where = None,
    group: options.Group = None,
    idiomatic: options.Idiomatic = None,
    workers: options.Workers = None,
    scheduler: options.Scheduler = None,
) -> pd.DataFrame:
    """For each model, the target's surprisal in bits, in idiomatic and in literal uses."""
    return ANALYSIS.run(**locals())


ANALYSIS = Analysis(
    surprisal,
    f"Surprisal of a word in an idiom and in literal uses. {NEEDS_USES} "
    "Also needs `extract --surprisal`.",
    check,
    compute,
    section,
)
