"""The report's section for a table of `per_layer`, made without the function that computed it."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from layerbank import results
from layerbank.analyze.shared._runs import brief, runs
from layerbank.figures import Colours, Plot, Section, Table, curves, legend, panels, short_names, shorten

if TYPE_CHECKING:
    from matplotlib.figure import Figure

MARK = "per_layer"  # in a run's provenance
LABELS = ("model", "dataset", "where", "layer")
_MOST_PANELS = 12


def names(out: Path) -> list[str]:
    return list(dict.fromkeys(name for name, run in results.recorded(out) if run.get(MARK)))


def section(name: str, table: pd.DataFrame) -> Section:
    caption = "Each panel shows one column that the function returned, with a line for each model."
    if len(_series(table)) > _MOST_PANELS:
        caption += f" These are the first {_MOST_PANELS} panels; the tables have all columns."
    items: list[Plot | Table] = [Plot(name, caption, table, _draw)] if _series(table) else []
    for run, lines in _runs(table):
        items.append(
            Table(f"Every layer: {run}", brief(lines).drop(columns=["dataset", "where"]), folded=True)
        )
    return Section(name, "Your own measure, run with per_layer.", items, sources=[name])


def _runs(table: pd.DataFrame) -> list[tuple[str, pd.DataFrame]]:
    """By the labels alone, since the user's columns may be named like settings."""
    return [
        (run, table.loc[lines.index].dropna(axis=1, how="all")) for run, lines in runs(table[list(LABELS)])
    ]


def _series(table: pd.DataFrame) -> list[tuple[str, pd.DataFrame, str]]:
    return [(run, lines, column) for run, lines in _runs(table) for column in lines if column not in LABELS]


def _draw(figure: Figure, table: pd.DataFrame, colours: Colours) -> None:
    series, models = _series(table)[:_MOST_PANELS], short_names(table["model"])
    across = min(len(series), 2)
    grid = panels(figure, -(-len(series) // across), across, height=2.1, legend_lines=len(models))
    legend(figure, {name: colours[model] for model, name in models.items()})
    places = [axes for row in grid for axes in row]
    for (run, lines, column), axes in zip(series, places, strict=False):
        curves(axes, lines[["model", "layer", column]].replace([np.inf, -np.inf], np.nan), [column], colours)
        axes.set(title=shorten(run, 45), ylabel=shorten(column, 36))
    for axes in places[len(series) :]:
        axes.remove()
