"""Whether the cosine of two texts follows a score, such as people's rating of their likeness."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING, Annotated, Any

import numpy as np
import pandas as pd

from layerbank.analyze import _checks as checks
from layerbank.analyze import _columns as columns
from layerbank.analyze import _findings as findings
from layerbank.analyze import _options as options
from layerbank.analyze import _panels as panels
from layerbank.analyze import _sections as sections
from layerbank.analyze import _word_overlap as word_overlap
from layerbank.analyze._checks import UnsuitedDatasetError
from layerbank.analyze._run import Analysis, AnalysisRun, Settings
from layerbank.analyze._tables import Part
from layerbank.analyze._vectors import Compared, Targets, cosines
from layerbank.data.table import find_column
from layerbank.errors import LayerbankError
from layerbank.figures import Colours, Plot, Section, curves
from layerbank.options import Option, checks_arguments
from layerbank.results import NotApplicableError, stats
from layerbank.store import StoreLike, View, arrays

if TYPE_CHECKING:
    from matplotlib.figure import Figure


_COLUMNS = ("sentence", "sentence_2")

Score = Annotated[str, Option(help="The column with each pair's rating.", metavar="COLUMN")]
Pooling = Annotated[
    str | None,
    Option(
        help=f"{options.POOLING_HELP} Without it, target words are compared if the table has any.",
        choices=options.POOLINGS,
    ),
]


def auc(cosine: np.ndarray, score: np.ndarray) -> float:
    """For a score with two values."""
    return stats.auc(cosine, score == score.max()) if len(np.unique(score)) == 2 else np.nan


def correlate(
    cosine: np.ndarray, overlap: np.ndarray, score: np.ndarray, groups: np.ndarray
) -> dict[str, Any]:
    rho = stats.spearman_test(cosine, score, groups)
    lead = stats.spearman_difference(cosine, overlap, score, groups)
    return {
        "spearman": rho.difference,
        "pearson": stats.pearson(cosine, score),
        "auc": auc(cosine, score),
        "ci_low": rho.ci_low,
        "ci_high": rho.ci_high,
        **columns.p_values(rho.p),
        "overlap": stats.spearman(overlap, score),
        "overlap_pearson": stats.pearson(overlap, score),
        "overlap_auc": auc(overlap, score),
        **columns.p_values(lead.p, "_overlap"),
    }


def _compares_targets(view: View, settings: Settings) -> bool:
    texts = arrays.schema(view).texts
    spans = [text.spans for text in texts if text.name in _COLUMNS]
    return settings.pooling is None and checks.has_columns(view, *spans)


def _scores(view: View, settings: Settings) -> pd.Series:
    """The column that --score names, as numbers, with NaN where a row has none."""
    try:
        cells = view.table[find_column(view.table.columns, settings.score, "--score")]
    except LayerbankError as error:
        raise NotApplicableError(str(error)) from error
    return pd.Series(checks.numbers(cells, "--score"), cells.index, name=cells.name)


def check(view: View, settings: Settings) -> None:
    if not checks.has_texts(view, *_COLUMNS):
        raise UnsuitedDatasetError(
            f"The dataset {view.dataset!r} has no pairs of texts with a score. Extract a table "
            "with the columns `sentence`, `sentence_2` and `score`."
        )
    _scores(view, settings)
    for texts in map(view.with_column, _COLUMNS):
        if _compares_targets(view, settings):
            texts.require("contextual")
        else:
            checks.require_pooling(texts, settings.pooling)


def compute(run: AnalysisRun) -> Iterator[Part]:
    targets = _compares_targets(run.views[0], run.settings)
    run.keep_texts(*_COLUMNS, targets=targets)
    scores = _scores(run.views[0], run.settings)
    run.key["score"] = scores.name
    if targets:
        run.key["pooling"] = "target"
    run.keep(scores.notna(), "without a score")
    score = scores.dropna().to_numpy()
    groups = run.groups
    ((overlap,),) = run.map(word_overlap.cosines, [(run.views[0], _COLUMNS)])

    def compared(view: View) -> tuple[Compared]:
        if not targets:
            return (run.pooled(view, _COLUMNS),)
        sources = [Targets.of(view.with_column(column)) for column in _COLUMNS]
        return (Compared(sources, run.settings.standardize),)

    for view, layer, (values,) in run.each_layer(cosines, compared):
        summary = columns.size(groups) | correlate(values, overlap, score, groups)
        yield run.part(
            view, layer, summary, {"cosine": values, "rating": score, "overlap": overlap}
        )


def section(table: pd.DataFrame) -> Section:
    caption = (
        "Higher is better in both panels. Bands are 95% confidence intervals. "
        + word_overlap.CAPTION
    )
    shown = ["spearman", "ci_low", "ci_high", "p_clustered_holm", "pearson"]
    if table["auc"].notna().any():
        shown.append("auc")
    shown += ["overlap", "p_clustered_holm_overlap"]
    note = "ci_low, ci_high and p_clustered_holm are the 95% interval and the test of spearman. "
    note += word_overlap.NOTE.format("Spearman's rho")
    return Section(
        title="Relatedness",
        intro="How well the cosine of each pair of texts correlates with the pair's score. With "
        "target pooling, the cosine is that of the two target words.",
        items=[Plot("relatedness", caption, table, _draw), *sections.by_layer(table, shown, note)],
        findings=findings.of_runs("Relatedness", table, _finding),
        note=sections.SIGNIFICANCE_NOTE,
        leads=True,
    )


def _finding(lines: pd.DataFrame) -> str:
    best = sections.best_lines(lines, lines["spearman"])
    if best.empty:
        return "no correlation can be computed, because all pairs have the same score or cosine."
    places = findings.best_places(best, "spearman")
    text = f"over {sections.sample(best)}, Spearman's rho is highest at {places}."
    text += findings.verdict(best, "chance (0)", best["spearman"])
    if best["overlap"].isna().all():
        return f"{text} There is no word-overlap baseline, because all pairs have the same overlap."
    return text + word_overlap.verdict(best, best["spearman"] - best["overlap"])


def _draw(figure: Figure, table: pd.DataFrame, colours: Colours) -> None:
    for lines, left, right in panels.of_runs(figure, table, colours):
        curves(left, lines, ["spearman"], colours, band=["ci_low", "ci_high"])
        word_overlap.draw(left, lines["overlap"])
        left.set_ylabel("Spearman's rho")
        second = "auc" if lines["auc"].notna().any() else "pearson"
        curves(right, lines, [second], colours)
        word_overlap.draw(right, lines[f"overlap_{second}"])
        right.set_ylabel("AUC" if second == "auc" else "Pearson's r")


@checks_arguments
def relatedness(
    store: StoreLike,
    *,
    out: options.Out = None,
    models: options.Models = None,
    dataset: options.Dataset = None,
    where: options.Where = None,
    group: options.Group = None,
    layers: options.Layers = None,
    pooling: Pooling = None,
    standardize: options.Standardize = None,
    score: Score = "score",
    site: options.Site = None,
    workers: options.Workers = None,
    scheduler: options.Scheduler = None,
) -> pd.DataFrame:
    """For each layer, how the cosine of `sentence` and `sentence_2` correlates with `score`."""
    return ANALYSIS.run(**locals())


ANALYSIS = Analysis(
    relatedness,
    "Correlation of each pair's cosine with its score. Needs the columns `sentence_2` and `score`.",
    check,
    compute,
    section,
)
