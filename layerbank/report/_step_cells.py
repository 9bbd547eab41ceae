"""The values of a figure of many checkpoints, read off the lines that it would have drawn.

So a cell is exactly the point that its checkpoint's line would show, and an analysis that draws
with `curves` or `dots` needs no code for checkpoints.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from layerbank.figures import GREY, STYLE_NAMES, Mark, Plot
from layerbank.results.checkpoints import LEAST_STEPS, Training

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure
    from matplotlib.lines import Line2D

PANEL = ["axes", "title", "measure", "condition", "training"]
# A cell has a `layer` or, if it was a dot, a `label`. `cross` is the baseline beside a dot.
_COLUMNS = [*PANEL, "step", "layer", "label", "value", "low", "high", "cross", "rule", "baselines"]


def cells_of(plot: Plot, training: Training) -> pd.DataFrame:
    """A line for each point of the training's checkpoints."""
    from matplotlib.figure import Figure

    is_own = plot.table.filter(["model", "model_b"]).isin(set(training.steps)).all(axis=1)
    found = []
    if "model" in plot.table and is_own.any():
        figure = Figure()
        plot.draw(figure, plot.table[is_own], defaultdict(lambda: GREY))
        found = list(_of_figure(figure, training))
    if not found:
        return pd.DataFrame(columns=_COLUMNS)
    cells = pd.concat(found, ignore_index=True).reindex(columns=_COLUMNS).dropna(subset="value")
    steps = cells.groupby([*PANEL, "label"], dropna=False)["step"].transform("nunique")
    return cells[steps >= LEAST_STEPS]


def _of_figure(figure: Figure, training: Training) -> Iterator[pd.DataFrame]:
    conditions = _conditions(figure)
    title = measure = ""
    for number, axes in enumerate(figure.axes):
        # The panels of a row may share the title and the label of its first.
        title = axes.get_title("left") or axes.get_title() or title
        measure = axes.get_ylabel() or measure
        has_control = any(line.get_gid() == Mark.CONTROL for line in axes.lines)
        shared = {"axes": number, "title": title, "training": training.name, **_references(axes)}
        for line in axes.lines:
            mark = line.get_gid()
            step = training.steps.get(str(line.get_label()))
            if step is None:
                continue
            if mark == Mark.DOT:
                points = _of_dots(axes, line).assign(measure=axes.get_xlabel(), condition="")
            else:
                points = pd.DataFrame(line.get_xydata(), columns=["layer", "value"])
                points["measure"] = measure
                points["condition"] = conditions.get(mark, mark) if has_control else ""
            yield points.assign(step=step, **shared)


def _conditions(figure: Figure) -> dict[str | None, str]:
    """What the legend calls the solid and the dashed line."""
    names = []
    for legend in figure.legends:
        if legend.get_gid() == STYLE_NAMES:
            names = [text.get_text() for text in legend.texts]
    return dict(zip((Mark.CASE, Mark.CONTROL), names, strict=False))


def _references(axes: Axes) -> dict[str, Any]:
    """The level of chance, and the baselines in words."""
    rule = np.nan
    baselines = defaultdict(list)
    for line in axes.lines:
        name = str(line.get_label())
        if line.get_gid() == Mark.RULE:
            rule = np.asarray(line.get_ydata())[0]
        elif line.get_gid() is None and not name.startswith("_") and _is_level(axes, line):
            baselines[name.removeprefix("the ")].append(np.asarray(line.get_ydata())[0])
    named = [f"{name} {_spanned(scores)}" for name, scores in baselines.items()]
    return {"rule": rule, "baselines": ", ".join(named)}


def _spanned(scores: list[float]) -> str:
    """A baseline may differ between checkpoints."""
    return " to ".join(dict.fromkeys(f"{end:.3f}" for end in (min(scores), max(scores))))


def _is_level(axes: Axes, line: Line2D) -> bool:
    """Whether `axhline` drew it."""
    return line.get_transform() is axes.get_yaxis_transform()


def _of_dots(axes: Axes, line: Line2D) -> pd.DataFrame:
    """One model's dots, each with its label, its bar and its baseline."""
    places = np.round(np.asarray(line.get_ydata(), float))
    names = [tick.get_gid() for tick in axes.yaxis.get_major_ticks()]
    labels = dict(zip(axes.get_yticks(), names, strict=True))
    points = pd.DataFrame({"value": np.asarray(line.get_xdata(), float)})
    points["label"] = [labels[place] for place in places]
    for bars in axes.collections:
        if bars.get_label() == line.get_label():
            ends = [np.asarray(path.vertices)[:, 0] for path in bars.get_paths()]
            points[["low", "high"]] = ends
    for crosses in axes.lines:
        if crosses.get_gid() == Mark.CROSS:
            heights = np.asarray(crosses.get_ydata())
            scores = dict(zip(heights, np.asarray(crosses.get_xdata()), strict=True))
            points["cross"] = [scores.get(place, np.nan) for place in places]
    return points
