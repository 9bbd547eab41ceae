"""The figures of the report's part on classification."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from layerbank.classify.baselines import TITLES
from layerbank.figures import (
    Colours,
    crosses,
    curves,
    dots,
    grid,
    legend,
    panels,
    short_names,
    shorten,
)

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure
    from matplotlib.lines import Line2D

MOST_PANELS = 12
MOST_CURVES = 10
_BASELINE_STYLES: dict[str, Any] = {
    TITLES["majority"]: ":",
    TITLES["mean"]: ":",
    TITLES["lookup"]: "-.",
    TITLES["group-lookup"]: (0, (1, 4)),
    TITLES["overlap"]: (0, (4, 1.5, 1, 1.5, 1, 1.5)),
}
_COSINE_STYLE: dict[str, Any] = {"linestyle": ":", "linewidth": 1, "marker": "x", "markersize": 4}
_GREY = "#444444"
_FEW_CLASSES = 5
_LEGEND_LINE = 0.19  # inches


def needs_no_model(lines: pd.DataFrame) -> pd.Series:
    """Such a baseline is one straight line. The cosine is a model's own, at each of its layers."""
    return (lines["baseline"] != "") & (lines["features"] == "")


def draw_scores(figure: Figure, table: pd.DataFrame, colours: Colours) -> None:
    studies = list(table.groupby("study", sort=False))
    most_probes = max((~needs_no_model(rows)).sum() for _, rows in studies)
    height = 0.25 * most_probes + 0.25
    cells = panels(figure, len(studies), height=height, legend_lines=_legend_lines(table), left=2.9)
    lines: dict[str, Any] = {}
    for [axes], (study, rows) in zip(cells, studies, strict=True):
        probes = rows[~needs_no_model(rows)]
        for position, (model, score, std) in enumerate(
            probes[["model", "score", "std"]].to_numpy()
        ):
            _draw_point(axes, position, score, std, colours[model])
        for name, score, style in _baselines(rows):
            lines[name] = axes.axvline(score, color=_GREY, linestyle=style, label=name)
        axes.set_yticks(range(len(probes)), [shorten(name, 44) for name in probes["system"]])
        axes.set_ylim(max(len(probes), 1) - 0.4, -0.6)
        axes.set_title(shorten(str(study), 56))
        axes.set_xlabel(rows["measure"].iloc[0])
        axes.grid(axis="x")
    legend(figure, {model: colours[model] for model in table["model"].unique()})
    _name_baselines(figure, lines)


def draw_steps(figure: Figure, table: pd.DataFrame, colours: Colours) -> None:
    """The scores of one training's checkpoints, as dots that the report reads."""
    best_baselines = table[needs_no_model(table)].groupby("study")["score"].max()
    lines = table[~needs_no_model(table)]
    labels = lines["study"] + ": " + lines["system"]
    spread = lines["std"].fillna(0)
    lines = lines.assign(
        label=labels,
        place=pd.factorize(labels)[0],
        value=lines["score"],
        low=lines["score"] - spread,
        high=lines["score"] + spread,
    )
    axes = dots(figure, lines, colours)
    crosses(axes, lines["study"].map(best_baselines), lines["place"])
    axes.set_xlabel(" or ".join(lines["measure"].unique()))


def draw_layers(figure: Figure, table: pd.DataFrame, colours: Colours) -> None:
    """Baselines that need no model are rows of `table` that have no layer."""
    points = table[table["baseline"] == ""].astype({"layer": int})
    parts = list(points.groupby(["study", "system"], sort=False))[:MOST_PANELS]
    cells = grid(figure, len(parts), 2, height=2.0, legend_lines=_legend_lines(table, 2))
    lines: dict[str, Any] = {}
    for axes, ((study, system), rows) in zip(cells, parts, strict=True):
        for model, curve in rows.sort_values("layer").groupby("model", sort=False):
            band = curve[["layer", "spread_low", "spread_high"]].to_numpy(float).T
            axes.fill_between(*band, color=colours[str(model)], alpha=0.16, lw=0)
        curves(axes, rows, ["score", "control"], colours)
        whole = table[table["study"] == study]
        for name, score, style in _baselines(whole):
            lines[name] = axes.axhline(score, color=_GREY, linestyle=style, zorder=3, label=name)
        is_cosine = (whole["baseline"] != "") & whole["features"].isin(_parts(rows))
        if is_cosine.any():
            lines["cosine"] = _draw_cosines(axes, whole[is_cosine], colours)
        values = whole[["score", "spread_low", "spread_high", "control"]]
        axes.set_title(f"{shorten(str(study), 50)}\n{shorten(str(system), 46)}", fontsize=8, pad=3)
        axes.set_ylim(values.min().min() - 0.03, min(values.max().max() + 0.03, 1.01))
        axes.set_ylabel(rows["measure"].iloc[0])
    controls = points["controls"].iloc[0] if points["controls"].nunique() == 1 else "control"
    models = {model: colours[model] for model in points["model"].unique()}
    legend(figure, models, ["true labels", controls])
    _name_baselines(figure, lines)


def draw_transfer(figure: Figure, table: pd.DataFrame, _: Colours) -> None:
    parts = list(table.groupby(["study", "model", "system", "train"], sort=False))[:MOST_PANELS]
    tests = pd.concat([rows["test"] for _, rows in parts]).unique()[:MOST_CURVES]
    colours = {test: f"C{number}" for number, test in enumerate(tests)}
    models = short_names(table["model"])
    cells = grid(figure, len(parts), 2, height=2.0, legend_lines=len(tests))
    for axes, ((study, model, system, train), rows) in zip(cells, parts, strict=True):
        axes.axvline(rows.loc[rows["chosen"], "layer"].iloc[0], color=_GREY, lw=0.8)
        for test, curve in rows[rows["test"].isin(tests)].groupby("test"):
            curves(axes, curve.assign(model=test), ["score"], colours)
            axes.axhline(curve["constant"].iloc[0], color=colours[str(test)], linestyle=":", lw=1)
        probe = f"{models[str(model)]}: {system}" if len(models) > 1 else str(system)
        title = [shorten(line, 46) for line in (f"Trained on {train} ({study})", probe)]
        axes.set_title("\n".join(title), fontsize=8, pad=3)
        axes.set_ylim(table["score"].min() - 0.03, 1.01)
        axes.set_ylabel(rows["measure"].iloc[0])
    legend(figure, {f"scored on {test}": colour for test, colour in colours.items()})


def draw_confusion(figure: Figure, table: pd.DataFrame, _: Colours) -> None:
    parts = list(table.groupby(["study", "model", "system"], sort=False))
    models = short_names(table["model"])
    most = max(len(_classes(rows)) for _, rows in parts)
    are_few = most <= _FEW_CLASSES
    height = 0.3 * most + 0.5 if are_few else 0.22 * most + 1
    cells = grid(figure, len(parts), 2 if are_few else 1, height=height, left=1.3, gap=1.3)
    is_narrow = are_few and len(parts) > 1  # the title then starts above the classes' names
    for axes, ((study, model, system), rows) in zip(cells, parts, strict=True):
        _draw_matrix(figure, axes, rows, are_few)
        lines = str(study), f"{models[str(model)]}: {system}"
        title = "\n".join(shorten(line, 56 if is_narrow else 90) for line in lines)
        axes.set_title(title, fontsize=7.5, pad=3, x=-0.45 if is_narrow else 0)
        axes.set(xlabel="Predicted", ylabel="Actual")


def _draw_point(axes: Axes, position: int, score: float, std: float, colour: str) -> None:
    """Its bar ends at 1, and at 0 unless the score is below that."""
    room = [[score if score >= 0 else np.inf], [1 - score]]
    reach = np.minimum(np.nan_to_num(std), room).clip(0)
    capsize = 0 if np.isnan(std) else 3
    axes.errorbar(score, position, xerr=reach, fmt="o", color=colour, capsize=capsize)


def _parts(system: pd.DataFrame) -> list[str]:
    """Of the feature set of one system's lines."""
    return system["features"].iloc[0].split("+")


def _draw_cosines(axes: Axes, cosines: pd.DataFrame, colours: Colours) -> Line2D:
    """Returns a line for the legend."""
    from matplotlib.lines import Line2D

    for (model, _), curve in cosines.sort_values("layer").groupby(["model", "system"]):
        axes.plot(curve["layer"], curve["score"], color=colours[str(model)], **_COSINE_STYLE)
    return Line2D([], [], color=_GREY, **_COSINE_STYLE)


def _classes(counts: pd.DataFrame) -> list[str]:
    """Those that occur, and then those that were only predicted."""
    return list(dict.fromkeys([*sorted(counts["actual"]), *sorted(counts["predicted"])]))


def _draw_matrix(figure: Figure, axes: Axes, rows: pd.DataFrame, are_few: bool) -> None:
    classes = _classes(rows)
    counts = rows.pivot_table("count", "actual", "predicted", "sum")
    counts = counts.reindex(columns=classes).fillna(0).to_numpy()
    shares = 100 * counts / counts.sum(axis=1, keepdims=True)
    axes.imshow(shares, cmap="Blues", vmin=0, vmax=100, aspect="auto", interpolation="nearest")
    size = 8 if are_few else 6.5
    for row, column in np.argwhere(are_few | (shares > 0.5)):
        share = shares[row, column]
        colour = "white" if share > 55 else "black"
        axes.text(column, row, f"{share:.0f}", ha="center", va="center", color=colour, size=size)
    labels = [shorten(name, 14) for name in classes]
    are_turned = not are_few or sum(map(len, labels)) > 26
    axes.set_xticks(range(len(classes)), labels, rotation=90 if are_turned else 0, fontsize=7)
    axes.set_yticks(range(len(counts)), labels[: len(counts)], fontsize=7)
    if are_turned:  # room for the names, taken from the panel
        box = axes.get_position()
        room = 0.055 * max(map(len, labels)) / figure.get_figheight()
        axes.set_position((box.x0, box.y0 + room, box.width, box.height - room))


def _baselines(rows: pd.DataFrame) -> list[tuple[str, float, Any]]:
    """The name, score and line style of each baseline in `rows` that needs no model."""
    found = rows.loc[needs_no_model(rows), ["baseline", "score"]].drop_duplicates()
    return [(name, score, _BASELINE_STYLES[name]) for name, score in found.itertuples(index=False)]


def _name_baselines(figure: Figure, lines: dict[str, Any]) -> None:
    """A last column of the legend, level with the others."""
    top = figure.legends[-1].get_bbox_to_anchor().y1 / figure.bbox.height
    extra_lines = len(lines) - max(len(other.texts) for other in figure.legends)
    if extra_lines > 0:  # the others move up too
        top += extra_lines * _LEGEND_LINE / figure.get_figheight()
        for other in figure.legends:
            other.set_bbox_to_anchor((other.get_bbox_to_anchor().x0 / figure.bbox.width, top))
    names = [name.removeprefix("the ") for name in lines]
    figure.legend(list(lines.values()), names, loc="upper left", bbox_to_anchor=(0.79, top))


def _legend_lines(table: pd.DataFrame, least: int = 0) -> int:
    baselines = set(table["baseline"]) - {""}
    return max(table["model"].nunique(), len(baselines), least)
