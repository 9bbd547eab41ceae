"""Figures over the steps of a training: maps of steps by layers, or curves where no layer is."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from layerbank import figures
from layerbank.figures import PALETTE, Colours, Plot, layer_ticks, shorten
from layerbank.report._step_cells import PANEL, cells_of
from layerbank.results.checkpoints import Training

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_MOST_PANELS = 24
_MOST_TICKS = 5


def step_plot(plot: Plot, trainings: Sequence[Training]) -> Plot | None:
    """`plot` over the steps, if it has lines for any of these trainings."""
    found = [cells_of(plot.by_step or plot, training) for training in trainings]
    if all(cells.empty for cells in found):
        return None
    cells = pd.concat([cells for cells in found if len(cells)], ignore_index=True)
    has_layers = cells["layer"].notna().any()
    if has_layers or cells["label"].nunique() > len(PALETTE):
        draw = _draw_maps if has_layers else _draw_labelled_maps
        sentences = [f"Every step, with a row for each {'layer' if has_layers else 'score'}."]
        if cells["rule"].notna().any():
            sentences.append("In a red and blue map, white is chance or no difference.")
    else:
        draw = _draw_curves
        sentences = ["Every step."]
        if cells["cross"].notna().any():
            sentences.append("A dotted line is the baseline of the curve with its colour.")
        if not plot.by_step:
            sentences.append("Bands are 95% confidence intervals.")
    if plot.by_step:
        sentences.append(plot.by_step.caption)
    sentences.append("The checkpoints are evenly spaced, whatever their steps.")
    if cells.groupby(PANEL).ngroups > _MOST_PANELS:
        sentences.append(f"These are the first {_MOST_PANELS} panels; the CSV file has all.")
    return Plot(plot.name, " ".join(sentences), cells, draw)


def _panels(cells: pd.DataFrame) -> list[pd.DataFrame]:
    return [panel for _, panel in cells.groupby(PANEL, sort=False)][:_MOST_PANELS]


def _draw_maps(figure: Figure, cells: pd.DataFrame, colours: Colours) -> None:
    panels = _panels(cells.dropna(subset="layer"))
    sizes = {"left": 0.5, "right": 0.85, "gap": 1.3, "above": 0.5, "below": 0.65}
    places = figures.grid(figure, len(panels), 2, height=1.9, **sizes)
    for panel, axes in zip(panels, places, strict=True):
        values = panel.astype({"layer": int}).pivot_table("value", "layer", "step")
        layers = np.arange(values.index.min(), values.index.max() + 1)
        _draw_map(figure, axes, values.reindex(layers), _scale(cells, panel), panel)
        ticks = layer_ticks(layers, 8)
        axes.set_yticks(ticks - layers[0], map(str, ticks))
        axes.set_ylabel("Layer")


def _draw_labelled_maps(figure: Figure, cells: pd.DataFrame, colours: Colours) -> None:
    panels = _panels(cells)
    height = max(0.16 * cells["label"].nunique(), 1.9)
    places = figures.grid(figure, len(panels), 1, height=height, left=3.0, right=0.85)
    for panel, axes in zip(panels, places, strict=True):
        values = panel.pivot_table("value", "label", "step").reindex(panel["label"].unique())
        _draw_map(figure, axes, values, _scale(cells, panel), panel)
        baselines = panel.groupby("label")["cross"].mean().dropna().map(" (baseline {:.2f})".format)
        labels = [shorten(label, 34) + baselines.get(label, "") for label in values.index]
        axes.set_yticks(range(len(values)), labels, fontsize=7.5)
        axes.invert_yaxis()


def _scale(cells: pd.DataFrame, panel: pd.DataFrame) -> dict[str, Any]:
    """The colours of a map, which it shares with every condition and training of its measure."""
    from matplotlib import colormaps

    first = panel.iloc[0]
    is_alike = (cells["title"] == first["title"]) & (cells["measure"] == first["measure"])
    values = cells.loc[is_alike, "value"]
    if np.isnan(first["rule"]):
        name = "viridis"
        low = values.min()
        high = low + (np.ptp(values) or 1)
    else:
        name = "RdBu_r"
        reach = (values - first["rule"]).abs().max() or 1
        low = first["rule"] - reach
        high = first["rule"] + reach
    return {"cmap": colormaps[name].with_extremes(bad="#BBBBBB"), "vmin": low, "vmax": high}


def _draw_map(
    figure: Figure, axes: Axes, values: pd.DataFrame, scale: dict[str, Any], panel: pd.DataFrame
) -> None:
    """`values` has a column for each step."""
    edges = (np.arange(size + 1) - 0.5 for size in reversed(values.shape))
    mesh = axes.pcolormesh(*edges, values.to_numpy(float), **scale)
    width = axes.get_position().width * figures.WIDTH
    bar = axes.inset_axes((1 + 0.07 / width, 0, 0.1 / width, 1))
    figure.colorbar(mesh, cax=bar).set_label(shorten(_measure(panel), 38), fontsize=7.5)
    bar.tick_params(labelsize=7)
    _label(axes, list(values.columns), panel)


def _draw_curves(figure: Figure, cells: pd.DataFrame, colours: Colours) -> None:
    panels = _panels(cells)
    shades = dict(zip(cells["label"].unique(), PALETTE, strict=False))
    places = figures.grid(figure, len(panels), 2, height=2.3, legend_lines=len(shades))
    figures.legend(figure, shades)
    for panel, axes in zip(panels, places, strict=True):
        steps = sorted(set(panel["step"]))
        for label, curve in panel.sort_values("step").groupby("label"):
            colour = shades[label]
            at = np.searchsorted(steps, curve["step"])
            axes.fill_between(at, curve["low"], curve["high"], color=colour, alpha=0.16, lw=0)
            axes.plot(at, curve["value"], "o-", color=colour)
            axes.plot(at, curve["cross"], ":", color=colour)
        axes.set_ylabel(_measure(panel))
        axes.grid(axis="y")
        _label(axes, steps, panel)


def _measure(panel: pd.DataFrame) -> str:
    """Without the note on crosses that an axis of dots may have."""
    return re.sub(r" \(.*×.*\)", "", panel["measure"].iloc[0])


def _label(axes: Axes, steps: Sequence[int], panel: pd.DataFrame) -> None:
    first = panel.iloc[0]
    ticks = np.unique(np.linspace(0, len(steps) - 1, _MOST_TICKS).round().astype(int))
    axes.set_xticks(ticks, [f"{steps[tick]:,}" for tick in ticks], fontsize=7.5)
    lines = ["Training step"]
    if first["baselines"]:
        lines.append(shorten(f"({first['baselines']})", 58))
    axes.set_xlabel("\n".join(lines), fontsize=7.5)
    whose = ": ".join(filter(None, [first["training"].rpartition("/")[2], first["condition"]]))
    title = [shorten(line, 52) for line in (*first["title"].splitlines(), whose)]
    axes.set_title("\n".join(title), fontsize=7.5, pad=3)
