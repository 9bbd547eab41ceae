"""The kinds of figure that several analyses draw."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from layerbank import figures
from layerbank.analyze import _sections as sections
from layerbank.figures import Colours, Mark, Plot, curves, layer_ticks, shorten
from layerbank.results.stats import ALPHA

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_MAPS_ACROSS = 3


def of_runs(
    figure: Figure, table: pd.DataFrame, colours: Colours, styles: Sequence[str] = ()
) -> Iterator[tuple[pd.DataFrame, Axes, Axes]]:
    """A titled row of two panels for each run, above one legend."""
    runs = sections.runs(table)
    models = figures.short_names(table["model"])
    legend_lines = max(len(models), len(styles))
    rows = figures.panels(figure, len(runs), 2, height=2.3, legend_lines=legend_lines)
    figures.legend(figure, {name: colours[model] for model, name in models.items()}, styles)
    for (name, lines), (left, right) in zip(runs, rows, strict=True):
        left.set_title(f"{shorten(name, 85)} ({sections.size(lines)})")
        yield lines, left, right


def gap_plot(
    name: str,
    caption: str,
    table: pd.DataFrame,
    styles: Mapping[str, str],
    labels: Sequence[str],
) -> Plot:
    """Panels for the two columns of cosines that `styles` names, and for their `difference`."""

    def draw(figure: Figure, table: pd.DataFrame, colours: Colours) -> None:
        for lines, left, right in of_runs(figure, table, colours, [*styles.values(), "difference"]):
            curves(left, lines, list(styles), colours, (-1, 1))
            left.set_ylabel(labels[0])
            rule(right, 0)
            band = ["ci_low", "ci_high"]
            curves(right, lines, ["difference"], colours, band=band, marks=[Mark.DIFFERENCE])
            right.set_ylabel(labels[1])

    caption += " The right panel shows their difference. Bands are 95% confidence intervals."
    return Plot(name, caption, table, draw)


def rule(axes: Axes, height: float) -> None:
    """A line at chance, or at no difference."""
    axes.axhline(height, color="#555555", linewidth=0.7, gid=Mark.RULE)


def accuracy_dots(
    figure: Figure, lines: pd.DataFrame, labels: pd.Series, baseline: str, colours: Colours
) -> Axes:
    """For each label, each model's `accuracy` with its interval, and a cross at `baseline`."""
    lines = lines.rename(columns={"accuracy": "value", "ci_low": "low", "ci_high": "high"})
    lines = lines.assign(label=labels, place=pd.factorize(lines["run"] + labels)[0])
    axes = figures.dots(figure, lines, colours)
    figures.crosses(axes, lines[baseline], lines["place"])
    axes.set_xlim(0, 1.02)
    return axes


def strongest_heads(table: pd.DataFrame, caption: str, label: str) -> Plot:
    """What stands in for `head_maps` over the steps of a training: a layer's largest `effect`."""

    def draw(figure: Figure, table: pd.DataFrame, colours: Colours) -> None:
        by_size = table.sort_values("effect", key=abs, ascending=False)
        strongest = by_size.drop_duplicates(["run", "model", "layer"]).sort_index()
        runs = sections.runs(strongest)
        for (name, lines), axes in zip(runs, figures.grid(figure, len(runs), 2), strict=True):
            curves(axes, lines, ["effect"], colours)
            rule(axes, 0)
            axes.set(title=name, ylabel=label)

    return Plot("", caption, table, draw)


def head_maps(figure: Figure, table: pd.DataFrame, label: str) -> list[Axes]:
    """For each run and model, `effect` by `layer` and `head`. A dot marks a significant `p`."""
    maps = []
    for name, lines in sections.runs(table):
        maps += [(name, model, part) for model, part in sections.by_model(lines)]
    across = min(len(maps), _MAPS_ACROSS)
    places = figures.grid(figure, len(maps), across, left=0.55, right=0.95, gap=0.4)
    reach = np.nan_to_num(table["effect"].abs().max(), nan=1.0)
    room = 96 // across
    for (name, model, lines), axes in zip(maps, places, strict=True):
        _head_map(axes, lines, reach)
        axes.set_title(f"{shorten(name, room)}\n{shorten(model, room)}", fontsize=7.5, pad=4)
    for axes in places[::across]:
        axes.set_ylabel("Head")
    first = places[0].get_position()
    scale = figure.add_axes((1 - 0.8 / figures.WIDTH, first.y0, 0.12 / figures.WIDTH, first.height))
    figure.colorbar(places[0].collections[0], cax=scale, label=label)
    return places


def _head_map(axes: Axes, lines: pd.DataFrame, reach: float) -> None:
    from matplotlib import colormaps

    layers = np.arange(lines["layer"].min(), lines["layer"].max() + 1)
    cells = lines.pivot(index="head", columns="layer", values="effect").reindex(columns=layers)
    heads = cells.index.to_numpy()
    edges = (np.append(centres, centres[-1] + 1) - 0.5 for centres in (layers, heads))
    shades = colormaps["RdBu_r"].with_extremes(bad="#BBBBBB")
    axes.pcolormesh(*edges, cells.to_numpy(float), cmap=shades, vmin=-reach, vmax=reach)
    marked = lines[lines["p"] < ALPHA]
    dots = np.where(marked["effect"].abs() > 0.6 * reach, "white", "#222222")
    area = np.clip(700 / cells.size, 2.5, 10)
    axes.scatter(marked["layer"], marked["head"], s=area, c=dots.tolist() or None, linewidths=0)
    axes.set(xticks=layer_ticks(layers, 6), yticks=layer_ticks(heads, 6), xlabel="Layer")
