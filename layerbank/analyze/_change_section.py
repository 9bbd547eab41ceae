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
    caption = (
        "Left: Spearman's rho with the gold ratings, with the 95% confidence interval for apd; the "
        "dotted line is that of the change in each word's count. Without ratings, it is the words' "
        "mean distance. Right: how many words are used significantly differently."
    )
    shown = ["words", "changed", *MEASURES]
    if "spearman_apd" in table:
        shown += ["spearman_apd", "p_clustered_holm_apd", "spearman_prt", "p_clustered_holm_prt"]
        shown += ["spearman_count", "p_clustered_holm_apd_count"]
    note = (
        "changed counts the words whose permutation test is significant, after Holm's correction "
        "for all words and layers. A rho's test is over words, and corrected for the layers."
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
            Plot("change", caption, table, _draw),
            *lists,
            *sections.by_layer(table, shown, note),
        ],
        findings=sentences,
        leads=True,
    )


def _is_rated(lines: pd.DataFrame) -> bool:
    return "spearman_apd" in lines and lines["spearman_apd"].notna().any()


def _chosen_layers(lines: pd.DataFrame) -> pd.DataFrame:
    """Each model's line with the best rho, or else the last of those with most words changed."""
    if _is_rated(lines):
        return sections.best_lines(lines, lines["spearman_apd"])
    return sections.best_lines(
        lines, lines["changed"] * (lines["layer"].max() + 1) + lines["layer"]
    )


def _ranked_words(words: pd.DataFrame, chosen: pd.DataFrame) -> list[pd.DataFrame]:
    """For each model, the words at its chosen layer, the most distant first."""
    lines = words.merge(chosen[["model", "layer"]])
    return [some.sort_values("apd", ascending=False) for _, some in sections.by_model(lines)]


def _list(run: str, words: pd.DataFrame) -> Table:
    first = words.iloc[0]
    shown = ["word", *MEASURES, "p_clustered_holm"]
    if words["rating"].notna().any():
        shown.append("rating")
    uses = {f"use_{period}": f"In {first[f'period_{period}']}" for period in (1, 2)}
    return Table(
        f"The words that changed most, at layer {first['layer']} of {first['model']}: {run}",
        words.head(_LISTED)[[*shown, *uses]].rename(columns=uses),
        "A word with many senses has a high apd even if nothing changed; its test tells. Each use "
        "is the one most like the word's others in its period.",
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
    changed = words.loc[words["p_clustered_holm"] < ALPHA, "word"]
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
