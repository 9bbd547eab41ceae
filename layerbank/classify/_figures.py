"""The figures of the report's part on classification."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from layerbank.figures import Colours, curves, grid, legend, panels, short_names, shorten

if TYPE_CHECKING:
    from matplotlib.figure import Figure

MOST_PANELS, MOST_CURVES = 12, 10
_BASELINE_STYLES = (":", "-.")  # of a study's first baseline and its second
_GREY = "#444444"
_FEW_CLASSES = 5
_LEGEND_LINE = 0.19  # inches


def _baselines(rows: pd.DataFrame) -> list[tuple[str, float, str]]:
    """The name, score and line style of each baseline in `rows`."""
    found = rows.loc[rows["baseline"] != "", ["baseline", "score"]].drop_duplicates()
    styles = dict(zip(found["baseline"].unique(), _BASELINE_STYLES, strict=False))
    return [(name, score, styles[name]) for name, score in found.itertuples(index=False)]


def _name_baselines(figure: Figure, lines: dict[str, Any]) -> None:
    """A last column of the legend, level with the others."""
    top = figure.legends[-1].get_bbox_to_anchor().y1 / figure.bbox.height
    if (
        more := len(lines) - max(len(other.texts) for other in figure.legends)
    ) > 0:  # the others move up too
        top += more * _LEGEND_LINE / figure.get_figheight()
        for other in figure.legends:
            other.set_bbox_to_anchor((other.get_bbox_to_anchor().x0 / figure.bbox.width, top))
    names = [name.removeprefix("the ") for name in lines]
    figure.legend(list(lines.values()), names, loc="upper left", bbox_to_anchor=(0.79, top))


def _legend_lines(table: pd.DataFrame, least: int = 0) -> int:
    return max(table["model"].nunique(), len(set(table["baseline"]) - {""}), least)


def draw_scores(figure: Figure, table: pd.DataFrame, colours: Colours) -> None:
    studies = list(table.groupby("study", sort=False))
    tallest = max((rows["baseline"] == "").sum() for _, rows in studies)
    rows_of_axes = panels(
        figure,
        len(studies),
        height=0.25 * tallest + 0.25,
        legend_lines=_legend_lines(table),
        left=2.9,
    )
    lines: dict[str, Any] = {}
    for [axes], (study, rows) in zip(rows_of_axes, studies, strict=True):
        probes = rows[rows["baseline"] == ""]
        for position, (model, score, std) in enumerate(
            probes[["model", "score", "std"]].to_numpy()
        ):
            reach = np.minimum(
                np.nan_to_num(std), [[score if score >= 0 else np.inf], [1 - score]]
            ).clip(0)
            capsize = 0 if np.isnan(std) else 3
            axes.errorbar(
                score, position, xerr=reach, fmt="o", color=colours[model], capsize=capsize
            )
        for name, score, style in _baselines(rows):
            lines[name] = axes.axvline(score, color=_GREY, linestyle=style)
        axes.set_yticks(range(len(probes)), [shorten(name, 44) for name in probes["system"]])
        axes.set_ylim(max(len(probes), 1) - 0.4, -0.6)
        axes.set_title(shorten(str(study), 56))
        axes.set_xlabel(rows["measure"].iloc[0])
        axes.grid(axis="x")
    legend(figure, {model: colours[model] for model in table["model"].unique()})
    _name_baselines(figure, lines)


def draw_layers(figure: Figure, table: pd.DataFrame, colours: Colours) -> None:
    """Baselines are rows of `table` that have no layer."""
    points = table[table["baseline"] == ""].astype({"layer": int})
    parts = list(points.groupby(["study", "system"], sort=False))[:MOST_PANELS]
    cells = grid(figure, len(parts), 2, height=2.0, legend_lines=_legend_lines(table, 2))
    lines: dict[str, Any] = {}
    for axes, ((study, system), rows) in zip(cells, parts, strict=True):
        for model, curve in rows.sort_values("layer").groupby("model", sort=False):
            band = (curve[column].to_numpy(float) for column in ("layer", "ci_low", "ci_high"))
            axes.fill_between(*band, color=colours[str(model)], alpha=0.16, lw=0)
        curves(axes, rows, ["score", "control"], colours)
        whole = table[table["study"] == study]
        for name, score, style in _baselines(whole):
            lines[name] = axes.axhline(score, color=_GREY, linestyle=style, zorder=3)
        values = whole[["score", "ci_low", "ci_high", "control"]]
        axes.set_title(f"{shorten(str(study), 50)}\n{shorten(str(system), 46)}", fontsize=8, pad=3)
        axes.set_ylim(values.min().min() - 0.03, min(values.max().max() + 0.03, 1.01))
        axes.set_ylabel(rows["measure"].iloc[0])
    controls = points["controls"].iloc[0] if points["controls"].nunique() == 1 else "control"
    legend(
        figure,
        {model: colours[model] for model in points["model"].unique()},
        ["true labels", controls],
    )
    _name_baselines(figure, lines)


def draw_transfer(figure: Figure, table: pd.DataFrame, _: Colours) -> None:
    parts = list(table.groupby(["study", "model", "system", "train"], sort=False))[:MOST_PANELS]
    tests = pd.concat([rows["test"] for _, rows in parts]).unique()[:MOST_CURVES]
    colours, models = (
        {test: f"C{number}" for number, test in enumerate(tests)},
        short_names(table["model"]),
    )
    cells = grid(figure, len(parts), 2, height=2.0, legend_lines=len(tests))
    for axes, ((study, model, system, train), rows) in zip(cells, parts, strict=True):
        axes.axvline(rows.loc[rows["chosen"], "layer"].iloc[0], color=_GREY, lw=0.8)
        rows = rows[rows["test"].isin(tests)]
        for test, curve in rows.groupby("test"):
            curves(axes, curve.assign(model=test), ["score"], colours)
            axes.axhline(curve["simplest"].iloc[0], color=colours[str(test)], linestyle=":", lw=1)
        title = (
            f"Trained on {train} ({study})",
            f"{models[str(model)]}: " * (len(models) > 1) + str(system),
        )
        axes.set_title("\n".join(shorten(line, 46) for line in title), fontsize=8, pad=3)
        axes.set_ylim(table["score"].min() - 0.03, 1.01)
        axes.set_ylabel(rows["measure"].iloc[0])
    legend(figure, {f"scored on {test}": colour for test, colour in colours.items()})


def draw_confusion(figure: Figure, table: pd.DataFrame, _: Colours) -> None:
    parts = list(table.groupby(["study", "model", "system"], sort=False))
    names = [
        list(dict.fromkeys([*sorted(rows["actual"]), *sorted(rows["predicted"])]))
        for _, rows in parts
    ]
    most, models = max(map(len, names)), short_names(table["model"])
    few = most <= _FEW_CLASSES
    height = 0.3 * most + 0.5 if few else 0.22 * most + 1
    cells = grid(figure, len(parts), 2 if few else 1, height=height, left=1.3, gap=1.3)
    for axes, ((study, model, system), rows), classes in zip(cells, parts, names, strict=True):
        counts = (
            rows.pivot_table("count", "actual", "predicted", "sum")
            .reindex(columns=classes)
            .fillna(0)
        )
        shares = 100 * counts.div(counts.sum(axis=1), axis=0).to_numpy()
        axes.imshow(shares, cmap="Blues", vmin=0, vmax=100, aspect="auto", interpolation="nearest")
        for row, column in np.argwhere(shares > (-1 if few else 0.5)):
            share = shares[row, column]
            colour, size = "white" if share > 55 else "black", 8 if few else 6.5
            axes.text(
                column, row, f"{share:.0f}", ha="center", va="center", color=colour, fontsize=size
            )
        labels = [shorten(name, 14) for name in classes]
        turned = not few or sum(map(len, labels)) > 26
        axes.set_xticks(range(len(classes)), labels, rotation=90 if turned else 0, fontsize=7)
        axes.set_yticks(range(len(counts)), labels[: len(counts)], fontsize=7)
        if turned:  # room for the names, taken from the panel
            box, room = axes.get_position(), 0.055 * max(map(len, labels)) / figure.get_figheight()
            axes.set_position((box.x0, box.y0 + room, box.width, box.height - room))
        narrow = few and len(parts) > 1  # the title then starts above the classes' names
        title = (
            shorten(text, 56 if narrow else 90)
            for text in (str(study), f"{models[str(model)]}: {system}")
        )
        axes.set_title("\n".join(title), fontsize=7.5, pad=3, x=-0.45 if narrow else 0)
        axes.set(xlabel="Predicted", ylabel="Actual")
