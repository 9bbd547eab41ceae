"""The pieces that figures share: panels, curves over layers, and legends.

Sizes are fixed, in inches. A layout engine would draw each figure twice, and drawing is a good part of
the time of a whole analysis.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from layerbank.figures._section import Colours

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

WIDTH = 7.0  # the text width of a two-column paper
_STYLES: tuple[Any, ...] = ("-", (0, (4, 2)))  # solid, dashed
_LEGEND_LINE = 0.19


def panels(
    figure: Figure,
    rows: int,
    columns: int = 1,
    *,
    height: float = 2.6,
    legend_lines: int = 0,
    left: float = 0.7,
    right: float = 0.15,
    gap: float = 0.8,
) -> list[list[Axes]]:
    """Size the figure and return its axes by [row][column], with room for titles and a legend below."""
    above, below = 0.35, 0.5
    width = (WIDTH - left - right - gap * (columns - 1)) / columns
    total = rows * (above + height + below) + (legend_lines * _LEGEND_LINE + 0.12 if legend_lines else 0)
    figure.set_size_inches(WIDTH, total)
    return [
        [
            figure.add_axes(
                (
                    (left + column * (width + gap)) / WIDTH,
                    1 - ((row + 1) * (above + height) + row * below) / total,
                    width / WIDTH,
                    height / total,
                )
            )
            for column in range(columns)
        ]
        for row in range(rows)
    ]


def curves(
    axes: Axes,
    table: pd.DataFrame,
    columns: Sequence[str],
    colours: Colours,
    within: tuple[float, float] = (0, 1),
    band: Sequence[str] = (),
) -> None:
    """One colour a model across `layer`: the first column solid, the second dashed.

    A column with a `<column>_margin` beside it gets a band of that half-width, cut off at the ends
    of the measure's range, `within`. Or `band` names the two columns that hold the ends of the first's band.
    """
    for model, rows in table.sort_values("layer", kind="stable").groupby("model", sort=False):
        layers, colour = rows["layer"].to_numpy(), colours[str(model)]
        for position, column in enumerate(columns):
            values = rows[column].to_numpy(float)
            if f"{column}_margin" in rows:
                margin = rows[f"{column}_margin"].to_numpy(float)
                low, high = np.clip([values - margin, values + margin], *within)
                axes.fill_between(layers, low, high, color=colour, alpha=0.16, lw=0)
            elif band and not position:
                axes.fill_between(layers, *rows[list(band)].to_numpy(float).T, color=colour, alpha=0.16, lw=0)
            style, face = _STYLES[position], "white" if position else colour
            axes.plot(layers, values, color=colour, linestyle=style, marker="o", markerfacecolor=face)
    axes.set_xticks(layer_ticks(table["layer"], 8))
    axes.set_xlabel("Layer")
    axes.locator_params(axis="y", nbins=6)
    axes.grid(axis="y")


def dots(figure: Figure, table: pd.DataFrame, colours: Colours) -> Axes:
    """For values without a layer: a dot for each `model` at `value`, with a bar from `low` to `high`.

    Lines with the same `place`, counted from 0 at the top, share a `label`.
    """
    models, labels = short_names(table["model"]), table.groupby("place")["label"].first()
    height = max(len(labels) * (0.11 + 0.06 * len(models)), 0.8)
    ((axes,),) = panels(figure, 1, height=height, legend_lines=len(models), left=3.0)
    legend(figure, {name: colours[model] for model, name in models.items()})
    for number, model in enumerate(models):
        rows = table[table["model"] == model]
        places = rows["place"] + 0.7 * ((number + 0.5) / len(models) - 0.5)
        axes.hlines(places, rows["low"], rows["high"], color=colours[model])
        axes.plot(rows["value"], places, "o", color=colours[model], markersize=4)
    axes.set_yticks(labels.index, [shorten(label, 48) for label in labels], fontsize=7.5)
    axes.set_ylim(len(labels) - 0.5, -0.5)
    axes.grid(axis="x")
    return axes


def layer_ticks(layers: Sequence[int] | pd.Series, most: int) -> np.ndarray:
    low, high = min(layers), max(layers)
    return np.arange(low, high + 1, -(-(high - low + 1) // most))


def legend(figure: Figure, colours: Mapping[str, str], styles: Sequence[str] = ()) -> None:
    """Below the panels: a column of colours, and one that names the solid and the dashed line.

    Ask `panels` for `max(len(colours), len(styles))` legend lines.
    """
    from matplotlib.lines import Line2D

    left = 0.6 / WIDTH
    lines = [Line2D([], [], color=colour, lw=3) for colour in colours.values()]
    top = (max(len(colours), len(styles)) * _LEGEND_LINE + 0.14) / figure.get_figheight()
    names = [shorten(name, 46 if styles else 100) for name in colours]
    figure.legend(lines, names, loc="upper left", bbox_to_anchor=(left, top))
    if styles:
        lines = [Line2D([], [], color="#444444", linestyle=style) for style in _STYLES]
        figure.legend(lines[: len(styles)], styles, loc="upper left", bbox_to_anchor=(4.1 / WIDTH, top))


def short_names(models: Sequence[str] | pd.Series) -> dict[str, str]:
    """Each model without its owner or folder, unless two would then look the same."""
    names = {model: model.rstrip("/").rpartition("/")[2] for model in models}
    return names if len(set(names.values())) == len(names) else {model: model for model in names}


def shorten(text: str, most: int) -> str:
    """Cut from the middle, since labels differ at either end."""
    return text if len(text) <= most else f"{text[: most // 2 - 1]}…{text[-(most // 2) :]}"
