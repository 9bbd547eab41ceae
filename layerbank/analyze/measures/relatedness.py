"""Whether the cosine of two texts follows a score, such as people's rating of their likeness."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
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
from layerbank.data.numbers import as_numbers, is_missing
from layerbank.data.table import find_column
from layerbank.errors import LayerbankError
from layerbank.figures import Colours, Plot, Section, curves
from layerbank.messages import listing, quoted
from layerbank.options import Option, checks_arguments
from layerbank.results import NotApplicableError, stats
from layerbank.results.pairs import PAIR_TEXTS, has_paired_targets
from layerbank.store import StoreLike, View, arrays

if TYPE_CHECKING:
    from matplotlib.figure import Figure


_MEANS_ALIKE = (
    *("t", "true", "y", "yes", "same", "similar", "alike", "related"),
    *("match", "duplicate", "equivalent", "paraphrase", "entailment"),
)

Score = Annotated[
    str | None,
    Option(
        help="The column with each pair's rating, or with a label of two values such as T and F. "
        "Default: score, or else label if it has two values.",
        metavar="COLUMN",
    ),
]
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


def _positive_value(values: Sequence[str]) -> str:
    """Which of a label's two values says that the texts are alike. The cosines have no say."""
    alike = [value for value in values if value.strip().casefold() in _MEANS_ALIKE]
    if len(alike) != 1:
        raise NotApplicableError(
            f"It is unclear which of {listing(values)} means that a pair's texts are alike. In "
            "the table, write that one as 1 and the other as 0, and extract it again."
        )
    return alike[0]


def _compares_targets(view: View, settings: Settings) -> bool:
    return settings.pooling is None and has_paired_targets(view.table, arrays.schema(view))


def _default_score(view: View) -> str:
    """Three classes that are numbered, as in inference, are no rating."""
    label = checks.column_named(view, "label")
    if label and not checks.column_named(view, "score"):
        cells = view.table[label]
        if cells[~is_missing(cells)].nunique() == 2:
            return label
    return "score"


def _cells(view: View, settings: Settings) -> pd.Series:
    """The column that --score names, or else the default."""
    name = settings.score or _default_score(view)
    try:
        return view.table[find_column(view.table.columns, name, "--score")]
    except LayerbankError as error:
        raise NotApplicableError(str(error)) from error


def _scores(cells: pd.Series) -> tuple[np.ndarray, str]:
    """The numbers, with NaN where a row has none; and for a label, the value that counts as 1."""
    is_filled = ~is_missing(cells)
    values = cells[is_filled].drop_duplicates()
    if np.isfinite(as_numbers(values)).any():
        return checks.numbers(cells, "--score"), ""
    if len(values) != 2:
        raise NotApplicableError(
            "--score needs numbers such as 3.5, or a label with two values, and the column "
            f"{quoted(str(cells.name))} has {listing(values, 5) or 'none'}. Name another column, "
            "or choose two values with --where."
        )
    positive = _positive_value(values.tolist())
    return np.where(is_filled, cells == positive, np.nan), positive


def check(view: View, settings: Settings) -> None:
    if not checks.has_texts(view, *PAIR_TEXTS):
        raise UnsuitedDatasetError(
            f"The dataset {view.dataset!r} has no pairs of texts with a score. Extract a table "
            "with the columns `sentence`, `sentence_2` and `score` or `label`."
        )
    _scores(_cells(view, settings))
    for texts in map(view.with_column, PAIR_TEXTS):
        if _compares_targets(view, settings):
            texts.require("contextual")
        else:
            checks.require_pooling(texts, settings.pooling)


def compute(run: AnalysisRun) -> Iterator[Part]:
    targets = _compares_targets(run.views[0], run.settings)
    run.keep_texts(*PAIR_TEXTS, targets=targets)
    cells = _cells(run.views[0], run.settings)
    scores, positive = _scores(cells)
    run.key["score"] = cells.name
    if targets:
        run.key["pooling"] = "target"
    is_scored = ~np.isnan(scores)
    run.keep(is_scored, "without a score")
    score = scores[is_scored]
    groups = run.groups
    ((overlap,),) = run.map(word_overlap.cosines, [(run.views[0], PAIR_TEXTS)])

    def compared(view: View) -> tuple[Compared]:
        if not targets:
            return (run.pooled(view, PAIR_TEXTS),)
        sources = [Targets.of(view.with_column(column)) for column in PAIR_TEXTS]
        return (Compared(sources, run.settings.standardize),)

    for view, layer, (values,) in run.each_layer(cosines, compared):
        summary = columns.size(groups) | correlate(values, overlap, score, groups)
        if positive:
            summary["positive"] = positive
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
    intro = "How well the cosine of each pair of texts correlates with the pair's score."
    if (table["pooling"] == "target").any():
        intro += " With target pooling, the cosine is that of the two target words."
    return Section(
        title="Relatedness",
        intro=intro,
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
        text += " There is no word-overlap baseline, because all pairs have the same overlap."
    else:
        text += word_overlap.verdict(best, best["spearman"] - best["overlap"])
    return text + _auc_sentence(best)


def _auc_sentence(best: pd.DataFrame) -> str:
    """AUC rises with rho, so both are highest at the same layer, and the same test holds."""
    if best["auc"].isna().any():
        return ""
    values = " and ".join(f"{value:.3f}" for value in best["auc"])
    positive = best.iloc[0].get("positive")
    meaning = f", taking {quoted(positive)} to mean alike" if isinstance(positive, str) else ""
    return f" The AUC is {values}{meaning}."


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
    score: Score = None,
    site: options.Site = None,
    workers: options.Workers = None,
    scheduler: options.Scheduler = None,
) -> pd.DataFrame:
    """For each layer, how the cosine of `sentence` and `sentence_2` correlates with `score`.

    A score with two values, such as 0 and 1 or T and F, also gets an AUC. Of two words, one
    must plainly mean alike, as yes, same or entailment does. The column `positive` names it.
    """
    return ANALYSIS.run(**locals())


ANALYSIS = Analysis(
    relatedness,
    "Correlation of each pair's cosine with its score, and the AUC for a label with two values. "
    "Needs the columns `sentence_2`, and `score` or `label`.",
    check,
    compute,
    section,
)
