"""The report's section on encoding models."""

from __future__ import annotations

from typing import TYPE_CHECKING

import pandas as pd

from layerbank import figures
from layerbank.analyze import _findings as findings
from layerbank.analyze import _panels as panels
from layerbank.analyze import _sections as sections
from layerbank.figures import Colours, Plot, Section, curves, shorten
from layerbank.results.stats import ALPHA

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_STYLES = ("baseline plus vectors", "vectors alone (r)")
_ACROSS = 3
_MOST_NAMED = 8  # responses in a finding


def section(table: pd.DataFrame) -> Section:
    is_matrix = table["responses"] != ""
    caption = (
        "Correlation with held-out responses. The dotted line is the baseline. The solid line lies "
        "above it by the gain, and the band is the gain's 95% confidence interval."
    )
    plots = []
    if not is_matrix.all():
        plots.append(Plot("encoding", caption, table[~is_matrix], _draw_named))
    if is_matrix.any():
        caption += " Left: the mean over all responses. Right: where each has its highest r."
        name = "encoding_responses" if plots else "encoding"
        plots.append(Plot(name, caption, table[is_matrix], _draw_matrix))
    shown = ["response", "r", "baseline", "gain", "ci_low", "ci_high", "p_clustered_holm"]
    note = (
        "r is the held-out correlation of the vectors alone, and baseline that of the baseline. "
        "gain is that of both together, minus baseline. ci_low, ci_high and p_clustered_holm are "
        "its 95% interval and test, over folds, with Holm's correction for the model's layers and "
        "responses."
    )
    if table["advantage"].notna().any():
        shown += ["advantage", "p_clustered_holm_advantage"]
        note += " advantage is the gain minus that of the model's untrained twin."
    return Section(
        title="Encoding",
        intro="How well ridge regression on a layer's vectors predicts held-out responses, and "
        f"what it gains over a baseline. {_baselines(table)}",
        items=[*plots, *sections.by_layer(table, shown, note)],
        findings=findings.of_models("Encoding", table, _finding),
        leads=True,
    )


def _baselines(table: pd.DataFrame) -> str:
    """A sentence on what the baseline has, or on each of several."""
    kinds = []
    for unit, surprisal, given in table[["unit", "surprisal", "covariates"]].to_numpy():
        names = ["length"]
        if unit == "word":
            names += ["position", "frequency", "punctuation"]
        if surprisal:
            names.append("surprisal")
        if given:
            names += given.split(",")
        kinds.append(f"each {unit}'s {', '.join(names)}")
    return f"The baseline is a regression on {'; or on '.join(dict.fromkeys(kinds))}."


def _finding(lines: pd.DataFrame) -> str:
    """For one model."""
    significant = lines[lines["p_clustered_holm"] < ALPHA]
    opening = f"Over {sections.sample(lines)}, the vectors of {lines['model'].iloc[0]}"
    if significant.empty:
        largest = _spell_gain(lines.loc[lines["gain"].idxmax()])
        return f"{opening} add nothing significant to the baseline. The largest gain is {largest}."
    best = significant.loc[significant.groupby("response")["gain"].idxmax()]
    best = best.sort_values("gain", ascending=False)
    gains = "; ".join(_spell_gain(line) for _, line in best.head(_MOST_NAMED).iterrows())
    text = f"{opening} add significantly to the baseline"
    if (responses := lines["response"].nunique()) > 1:
        text += f" for {len(best)} of {responses} responses"
    text += f". The gain is {gains}."
    if best["advantage"].notna().any():
        ahead = best[(best["advantage"] > 0) & (best["p_clustered_holm_advantage"] < ALPHA)]
        which = ", ".join(_name(line) for _, line in ahead.iterrows())
        verdict = f"significantly above it for {which}" if which else "not significantly above it"
        text += f" Against an untrained twin's gain, that is {verdict}."
    return text


def _name(line: pd.Series) -> str:
    return "the mean response" if line["responses"] else line["response"]


def _spell_gain(line: pd.Series) -> str:
    return (
        f"{line['gain']:.3f} for {_name(line)} at layer {line['layer']} (over a baseline r of "
        f"{line['baseline']:.3f})"
    )


def _draw_named(figure: Figure, table: pd.DataFrame, colours: Colours) -> None:
    models = figures.short_names(table["model"])
    cells = table.groupby(["run", "response"], sort=False)
    across = min(len(cells), _ACROSS)
    legend_lines = max(len(models), len(_STYLES))
    places = figures.grid(figure, len(cells), across, 1.7, legend_lines=legend_lines, gap=0.75)
    figures.legend(figure, {name: colours[model] for model, name in models.items()}, _STYLES)
    room = 90 // across
    for ((run, response), lines), axes in zip(cells, places, strict=True):
        _draw_correlations(axes, lines, colours)
        axes.set_ylabel("Pearson's r")
        title = shorten(f"{response} ({sections.size(lines)})", room)
        if table["run"].nunique() > 1:
            axes.set_title(f"{shorten(str(run), room)}\n{title}", fontsize=7.5, pad=4)
        else:
            axes.set_title(title)


def _draw_matrix(figure: Figure, table: pd.DataFrame, colours: Colours) -> None:
    for lines, left, right in panels.of_runs(figure, table, colours, _STYLES):
        _draw_correlations(left, lines, colours)
        left.set_ylabel("Mean of Pearson's r")
        curves(right, lines, ["best_for"], colours)
        right.locator_params(axis="y", integer=True)
        right.set_ylabel("Responses predicted best")


def _draw_correlations(axes: Axes, lines: pd.DataFrame, colours: Colours) -> None:
    baseline = lines["baseline"]
    lines = lines.assign(
        both=baseline + lines["gain"],
        low=baseline + lines["ci_low"],
        high=baseline + lines["ci_high"],
    )
    curves(axes, lines, ["both", "r"], colours, band=["low", "high"])
    heights = baseline.groupby(lines["model"]).first()
    is_shared = heights.round(4).nunique() == 1
    for model, height in heights.items():
        colour = figures.GREY if is_shared else colours[str(model)]
        axes.axhline(height, color=colour, linestyle=":", linewidth=1.1, label="baseline")
