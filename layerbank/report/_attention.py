"""The section on attention, by layer and by head."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from layerbank.figures import WIDTH, Colours, Plot, Section, Table, curves, layer_ticks, panels, shorten
from layerbank.report._runs import (
    ALPHA,
    TEST_COLUMNS,
    TEST_NOTE,
    brief,
    by_layer,
    caveat,
    deciding_p,
    load_tests,
    run_panels,
    runs,
    tally,
)

if TYPE_CHECKING:
    from matplotlib.figure import Figure


_MAPS_ACROSS = 3
_CLAIM = "a word gets {} attention inside an idiom"
_NOTE = f"{TEST_NOTE} adjusted is the difference to expect at equal sentence length and target position."


def section(out: Path) -> Section | None:
    table, heads = load_tests(out, "attention"), load_tests(out, "attention_heads")
    if table is None:
        return None
    caption = (
        "Where a solid line lies below its dashed one, the word gets less attention inside an idiom. "
        "Every token gets less in a longer sentence, so the right panel divides by what evenly spread "
        "attention would give. Bands are 95% confidence intervals."
    )
    items: list[Plot | Table] = [Plot("attention", caption, table, _draw), _lengths(table)]
    if heads is not None:
        caption = (
            "Each cell is one head. Red heads attend more to the word inside an idiom, and blue heads less, "
            "corrected for length. A dot marks a difference that is significant at 0.05 after Holm's "
            "correction over all of the model's heads, with cluster-robust errors."
        )
        shown = heads[["model", "dataset", "where", "layer", "head", "effect_relative"]]
        items.append(
            Plot("attention_heads", caption, shown.assign(p=deciding_p(heads, "_relative")), _draw_heads)
        )
    relative = ["idiom_relative", "literal_relative", "t_relative", "p_clustered_holm_relative"]
    adjusted = ["adjusted", "t_adjusted", "p_clustered_holm_adjusted"]
    return Section(
        title="Attention",
        intro="The attention that a word receives from the other words of its sentence, averaged over heads.",
        items=[*items, *by_layer(table, ["idiom", "literal", *TEST_COLUMNS, *relative, *adjusted], _NOTE)],
        findings=[_finding(name, lines) for name, lines in runs(table)],
        sources=["attention", "attention_heads"],
    )


def _finding(name: str, lines: pd.DataFrame) -> str:
    text = (
        f"Attention ({name}): {tally(lines, _CLAIM, 'more', 'less')}. "
        f"Corrected for sentence length, {tally(lines, 'it gets {}', 'more', 'less', '_relative')}."
    )
    if len(tested := lines[lines["clusters"].notna()]):
        text += f" At equal length and position, {tally(tested, 'it gets {}', 'more', 'less', '_adjusted')}."
    return text + caveat(lines)


def _lengths(table: pd.DataFrame) -> Table:
    lines = [brief(lines).drop_duplicates("model").assign(dataset=name) for name, lines in runs(table)]
    lengths = pd.concat(lines)[["dataset", "model", "idiom_tokens", "literal_tokens"]]
    note = "In tokens, special ones included. Where the two differ, so will raw attention, idiom or not."
    return Table("Mean sentence length", lengths, note)


def _draw(figure: Figure, table: pd.DataFrame, colours: Colours) -> None:
    for lines, left, right in run_panels(figure, table, colours, ["in an idiom", "used literally"]):
        curves(left, lines, ["idiom", "literal"], colours)
        left.set_ylabel("Attention to the word")
        curves(right, lines, ["idiom_relative", "literal_relative"], colours, within=(0, np.inf))
        right.set_ylabel("Relative to uniform attention")


def _draw_heads(figure: Figure, table: pd.DataFrame, colours: Colours) -> None:
    from matplotlib import colormaps

    maps = [
        (name, model, part)
        for name, lines in runs(table)
        for model, part in brief(lines).groupby("model", sort=False)
    ]
    across = min(len(maps), _MAPS_ACROSS)
    grid = panels(figure, -(-len(maps) // across), across, height=2.1, left=0.55, right=0.95, gap=0.4)
    places = [axes for row in grid for axes in row]
    reach = np.nan_to_num(table["effect_relative"].abs().max(), nan=1.0)
    shades = colormaps["RdBu_r"].with_extremes(bad="#BBBBBB")
    for (name, model, lines), axes in zip(maps, places, strict=False):
        layers = np.arange(lines["layer"].min(), lines["layer"].max() + 1)
        cells = lines.pivot(index="head", columns="layer", values="effect_relative").reindex(columns=layers)
        edges = (np.append(x, x[-1] + 1) - 0.5 for x in (layers, cells.index.to_numpy()))
        mesh = axes.pcolormesh(*edges, cells.to_numpy(float), cmap=shades, vmin=-reach, vmax=reach)
        marked = lines[lines["p"] < ALPHA]
        dots = np.where(marked["effect_relative"].abs() > 0.6 * reach, "white", "#222222")
        axes.scatter(marked["layer"], marked["head"], s=2.5, c=dots.tolist() or None, linewidths=0)
        axes.set(xticks=layer_ticks(layers, 6), yticks=layer_ticks(cells.index, 6), xlabel="Layer")
        axes.set_title(
            f"{shorten(name, 96 // across)}\n{shorten(str(model), 96 // across)}", fontsize=7.5, pad=4
        )
    for row in grid:
        row[0].set_ylabel("Head")
    for axes in places[len(maps) :]:
        axes.remove()
    first = grid[0][0].get_position()
    scale = figure.add_axes((1 - 0.8 / WIDTH, first.y0, 0.12 / WIDTH, first.height))
    figure.colorbar(mesh, cax=scale, label="Idiom minus literal (Cohen's d)")
