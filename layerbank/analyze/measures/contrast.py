"""Whether a sentence is closer to its paraphrase than to a false one, its foil."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from layerbank.analyze import _checks as checks
from layerbank.analyze import _findings as findings
from layerbank.analyze import _options as options
from layerbank.analyze import _panels as panels
from layerbank.analyze import _sections as sections
from layerbank.analyze import _word_overlap as word_overlap
from layerbank.analyze._checks import UnsuitedDatasetError
from layerbank.analyze._choices import CHANCE, Accuracies, same_tokens, wins
from layerbank.analyze._run import Analysis, AnalysisRun, Settings
from layerbank.analyze._tables import Part
from layerbank.analyze._vectors import TIE, cosines
from layerbank.figures import Colours, Mark, Plot, Section, Table, curves
from layerbank.options import checks_arguments
from layerbank.store import StoreLike, View

if TYPE_CHECKING:
    from matplotlib.figure import Figure


_COLUMNS = ("sentence", "paraphrase", "foil")


def check(view: View, settings: Settings) -> None:
    if not checks.has_texts(view, *_COLUMNS):
        raise UnsuitedDatasetError(
            f"The dataset {view.dataset!r} has no true and false paraphrases. Extract a table with "
            "the columns `sentence`, `paraphrase` and `foil`."
        )
    for column in _COLUMNS:
        checks.require_pooling(view.with_column(column), settings.pooling)


def compute(run: AnalysisRun) -> Iterator[Part]:
    run.keep_texts(*_COLUMNS)
    accuracies = Accuracies.of(run)
    ((right, wrong),) = run.map(word_overlap.cosines, [(run.views[0], _COLUMNS)])
    overlap = wins(right, wrong, TIE)
    same = {view.model: same_tokens(view, "paraphrase", "foil") for view in run.views}
    measured = run.each_layer(cosines, lambda view: (run.pooled(view, _COLUMNS),))
    for view, layer, (pair, foil) in measured:
        correct = wins(pair, foil, np.where(same[view.model], np.inf, TIE))
        values = {"pair": pair, "foil": foil, "overlap": overlap}
        summary = accuracies.lines(correct, values, "overlap")
        yield run.part(view, layer, summary, {"correct": correct, **values})


def section(table: pd.DataFrame) -> Section:
    caption = (
        f"Chance is an accuracy of 0.5. Bands are 95% confidence intervals. {word_overlap.CAPTION} "
        "In the right panel, a value above 0 means that the paraphrase is closer than the foil, on "
        "average."
    )
    shown = ["accuracy", "ci_low", "ci_high", "pair", "foil", "overlap"]
    tests = ["p_clustered_holm_chance", "p_clustered_holm_overlap"]
    note = "pair and foil are the sentence's mean cosines with its paraphrase and its foil. "
    note += word_overlap.NOTE.format("the accuracy")
    group_note = (
        "n counts rows. pair and foil are the mean cosines, and overlap is the accuracy of word "
        "overlap."
    )
    overall = sections.overall(table)
    items: list[Plot | Table] = [Plot("contrast", caption, overall, _draw)]
    items += sections.by_layer(overall, shown + tests, note)
    for name, lines in sections.runs(table):
        best = sections.best_lines(lines, sections.overall(lines)["accuracy"])
        values = lines[lines["group_value"] != ""].merge(best[["model", "layer"]])
        if len(values):
            values = sections.brief(values)[["model", "layer", "group_value", "n", *shown]]
            items.append(
                Table(f"Each group, at the model's best layer: {name}", values, group_note)
            )
    return Section(
        title="Paraphrase against foil",
        intro="How often a sentence's cosine with its paraphrase is higher than with its foil, a "
        "false paraphrase. A tie counts half.",
        items=items,
        findings=findings.of_runs("Contrast", overall.dropna(subset="accuracy"), _finding),
        note=sections.SIGNIFICANCE_NOTE,
        leads=True,
    )


def _finding(lines: pd.DataFrame) -> str:
    best = sections.best_lines(lines, lines["accuracy"])
    return (
        f"over {sections.sample(best)}, the share of sentences that are closer to the paraphrase "
        f"than to the foil is highest at {findings.best_places(best, 'accuracy')}."
        + findings.verdict(best, "chance (0.5)", best["accuracy"] - CHANCE, "_chance")
        + word_overlap.verdict(best, best["accuracy"] - best["overlap"])
    )


def _draw(figure: Figure, table: pd.DataFrame, colours: Colours) -> None:
    for lines, left, right in panels.of_runs(figure, table, colours):
        curves(left, lines, ["accuracy"], colours, band=["ci_low", "ci_high"])
        word_overlap.draw(left, lines["overlap"])
        panels.rule(left, CHANCE)
        left.set_ylabel("Accuracy")
        gaps = lines.assign(gap=lines["pair"] - lines["foil"])
        curves(right, gaps, ["gap"], colours, marks=[Mark.DIFFERENCE])
        panels.rule(right, 0)
        right.set_ylabel("Cosine, paraphrase minus foil")


@checks_arguments
def contrast(
    store: StoreLike,
    *,
    out: options.Out = None,
    models: options.Models = None,
    dataset: options.Dataset = None,
    where: options.Where = None,
    group: options.Group = None,
    layers: options.Layers = None,
    pooling: options.Pooling = None,
    standardize: options.Standardize = None,
    site: options.Site = None,
    workers: options.Workers = None,
    scheduler: options.Scheduler = None,
) -> pd.DataFrame:
    """For each layer, the share of rows whose `sentence` is closer to `paraphrase` than `foil`."""
    return ANALYSIS.run(**locals())


ANALYSIS = Analysis(
    contrast,
    "How often a true paraphrase is closer than a false one. Needs the columns `paraphrase` and "
    "`foil`, which holds the false one.",
    check,
    compute,
    section,
)
