"""The report's section on change between two periods."""

from __future__ import annotations

from typing import TYPE_CHECKING

import pandas as pd

from layerbank.analyze import _findings as findings
from layerbank.analyze import _panels as panels
from layerbank.analyze import _sections as sections
from layerbank.figures import Colours, Plot, Section, Table, baseline, curves
from layerbank.messages import counted
from layerbank.results.stats import ALPHA

if TYPE_CHECKING:
    from matplotlib.figure import Figure

MEASURES = {"apd": "pairs of uses (apd)", "prt": "mean vectors (prt)"}
_LISTED = 15  # words in a table
_NAMED = 3  # words in a finding


def section(table: pd.DataFrame, words: pd.DataFrame | None) -> Section:
    shown = ["words", "changed", *MEASURES]
    note = (
        "words is how many were compared, and apd and prt are their means. changed counts those "
        "whose permutation test is significant, after Holm's correction for all words and layers."
    )
    if _is_rated(table):
        shown += ["spearman_apd", "p_clustered_holm_apd", "spearman_prt", "p_clustered_holm_prt"]
        shown += ["spearman_count", "p_clustered_holm_apd_count"]
        note += (
            " spearman_apd, spearman_prt and spearman_count are the ratings' rho with each measure "
            "and with the change in the words' counts. The last test is of apd against that."
        )
    lists = []
    sentences = []
    for name, lines in sections.runs(table):
        chosen = _chosen_layers(lines)
        ranked = [] if words is None else _ranked_words(words[words["run"] == name], chosen)
        lists += [_list(name, some) for some in ranked]
        parts = [_against_gold(chosen), *map(_on_words, ranked)]
        sentences.append(f"Change ({name}): {' '.join(filter(None, parts))}")
    return Section(
        title="Change",
        intro="How differently each word is used in two periods. apd is the mean cosine distance "
        "over all pairs of one use from each, and prt the cosine distance of their two means.",
        items=[
            Plot("change", _caption(table), table, _draw),
            *lists,
            *sections.by_layer(table, shown, note),
        ],
        findings=sentences,
        leads=True,
    )


def _caption(table: pd.DataFrame) -> str:
    rated = "Spearman's rho with the words' ratings, and its 95% confidence interval for apd"
    runs = [lines for _, lines in sections.runs(table)]
    kinds = [rated if _is_rated(lines) else "the words' mean distance" for lines in runs]
    left = "; or ".join(dict.fromkeys(kinds))
    return f"Left: {left}. Right: how many words are used significantly differently."


def _is_rated(lines: pd.DataFrame) -> bool:
    return "spearman_apd" in lines and lines["spearman_apd"].notna().any()


def _chosen_layers(lines: pd.DataFrame) -> pd.DataFrame:
    """Each model's line with the best rho, or else the last of those with most words changed."""
    if _is_rated(lines):
        return sections.best_lines(lines, lines["spearman_apd"])
    ordered = lines.sort_values(["changed", "layer"])
    return lines.loc[ordered.groupby("model").tail(1).index.sort_values()]


def _ranked_words(words: pd.DataFrame, chosen: pd.DataFrame) -> list[pd.DataFrame]:
    """For each model, the words at its chosen layer, by apd, but with significant ones first."""
    lines = words.merge(chosen[["model", "layer"]])
    lines["significant"] = lines["p_clustered_holm"] < ALPHA
    order = ["significant", "apd"]
    return [some.sort_values(order, ascending=False) for _, some in sections.by_model(lines)]


def _list(run: str, words: pd.DataFrame) -> Table:
    first = words.iloc[0]
    shown = ["word", *MEASURES, "p_clustered_holm"]
    note = (
        "A word with many senses has a high apd even if nothing changed, so those with a "
        "significant test come first. Each use is the most typical of its period."
    )
    if words["rating"].notna().any():
        shown.append("rating")
        note += " rating is the word's gold value."
    uses = {f"use_{period}": f"In {first[f'period_{period}']}" for period in (1, 2)}
    return Table(
        f"The words that changed most, at layer {first['layer']} of {first['model']}: {run}",
        words.head(_LISTED)[[*shown, *uses]].rename(columns=uses),
        note,
        source="change_words",
    )


def _against_gold(best: pd.DataFrame) -> str:
    if not _is_rated(best):
        return ""
    rho = best["spearman_apd"]
    places = findings.best_places(best, "spearman_apd")
    text = (
        f"Over {counted(best['rated'].max(), 'rated word')}, the rho of apd is highest at {places}."
    )
    text += findings.verdict(best, "chance (0)", rho, "_apd")
    if best["spearman_count"].isna().all():
        return f"{text} There is no baseline of counts, because all words' counts changed alike."
    counts = findings.named("the change in counts", best["spearman_count"])
    lead = rho - best["spearman_count"]
    return text + findings.verdict(best, f"{counts}, which needs no model", lead, "_apd_count")


def _on_words(words: pd.DataFrame) -> str:
    first = words.iloc[0]
    changed = words.loc[words["significant"], "word"]
    text = (
        f"At layer {first['layer']} of {first['model']}, the uses in {first['period_1']} and "
        f"{first['period_2']} differ significantly for {len(changed):,} of "
        f"{counted(len(words), 'word')}"
    )
    if len(changed):
        text += f", led by {', '.join(changed.head(_NAMED))}"
    return f"{text}."


def _draw(figure: Figure, table: pd.DataFrame, colours: Colours) -> None:
    for lines, left, right in panels.of_runs(figure, table, colours, list(MEASURES.values())):
        if _is_rated(lines):
            rhos = [f"spearman_{name}" for name in MEASURES]
            curves(left, lines, rhos, colours, band=["ci_low_apd", "ci_high_apd"])
            baseline(left, "change in counts", lines["spearman_count"])
            left.set_ylabel("Spearman's rho")
        else:
            curves(left, lines, list(MEASURES), colours)
            left.set_ylabel("Mean cosine distance")
        curves(right, lines, ["changed"], colours)
        right.locator_params(axis="y", integer=True)
        right.set_ylabel(f"Words that changed, of {lines['words'].max():,}")
