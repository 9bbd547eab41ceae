"""The section on how alike layers and models are."""

from __future__ import annotations

import textwrap
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from layerbank import results
from layerbank.figures import WIDTH, Colours, Plot, Section, Table, panels, short_names, shorten
from layerbank.report._runs import (
    brief,
    runs,
)

if TYPE_CHECKING:
    from matplotlib.figure import Figure


def section(out: Path) -> Section | None:
    table = results.load(out, "layers")
    if table is None:
        return None
    caption = (
        "Each cell compares two layers. Bright cells arrange the sentences alike, and a bright diagonal in "
        "the block of two models means that they pass through the same stages. Grey cells were not "
        "compared, or one layer gives every sentence the same vector."
    )
    items: list[Plot | Table] = [Plot("layers", caption, table, _draw)]
    findings = []
    for name, lines in runs(table):
        if len(pairs := _resemblance(lines)):
            note = "The CKA of each layer with its best match in the other model, averaged both ways."
            items.append(Table(f"Resemblance of models: {name}", pairs, note))
            first = pairs.iloc[0]
            which = "resemble each other most, with" if len(pairs) > 1 else "have"
            findings.append(
                f"Layers ({name}): {first['model']} and {first['model_b']} {which} a mean CKA of "
                f"{first['cka']:.3f} between best-matching layers."
            )
        else:
            findings += _largest_step(name, lines)
    return Section(
        title="Layers compared",
        intro="Linear centred kernel alignment (CKA) between the sentence vectors of every two layers: 1 if "
        "they are the same up to rotation and scale, and near 0 if they are unrelated.",
        items=items,
        findings=findings,
        sources=["layers"],
    )


def _resemblance(lines: pd.DataFrame) -> pd.DataFrame:
    best = lines.groupby(["model", "model_b", "layer"])["cka"].max().groupby(["model", "model_b"]).mean()
    names = short_names(lines["model"])
    pairs = [(names[a], names[b], (cka + best[b, a]) / 2) for (a, b), cka in best.items() if a < b]
    return (
        pd.DataFrame(pairs, columns=["model", "model_b", "cka"]).dropna().sort_values("cka", ascending=False)
    )


def _largest_step(name: str, lines: pd.DataFrame) -> list[str]:
    next_layer = (lines["model"] == lines["model_b"]) & (lines["layer_b"] == lines["layer"] + 1)
    return [
        f"Layers ({name}): the largest step from one layer to the next is from {x.layer} to {x.layer_b} of "
        f"{x.model}, with a CKA of {x.cka:.3f}."
        for x in brief(lines)[next_layer].dropna(subset="cka").nsmallest(1, "cka").itertuples()
    ]


def _draw(figure: Figure, table: pd.DataFrame, colours: Colours) -> None:
    from matplotlib import colormaps

    named = runs(table)
    side = 4.8 if table["model"].nunique() > 1 else 3.2
    margin = (WIDTH - side) / 2
    grid = panels(figure, len(named), height=side, left=margin, right=margin)
    for (name, lines), (axes,) in zip(named, grid, strict=True):
        order = pd.MultiIndex.from_frame(lines[["model", "layer"]].drop_duplicates())
        cells = lines.pivot(index=["model", "layer"], columns=["model_b", "layer_b"], values="cka")
        shades = colormaps["viridis"].with_extremes(bad="#BBBBBB")
        mesh = axes.pcolormesh(cells.reindex(index=order, columns=order).to_numpy(float), cmap=shades, vmax=1)
        models, layers = (order.get_level_values(level) for level in range(2))
        ticks = []
        for model, short in short_names(models).items():
            places = np.flatnonzero(models == model)
            ticks += places[:: -(-len(order) // 14)].tolist()
            if len(order) > 20 and len(places) > 1 and ticks[-1] == places[-1] < len(order) - 1:
                ticks.pop()  # it would touch the next model's first
            middle, room = (places.mean() + 0.5) / len(order), max(round(90 * len(places) / len(order)), 6)
            label = textwrap.fill(shorten(short, 2 * room), room, max_lines=2, placeholder="…")
            style: dict[str, Any] = {
                "ha": "center",
                "va": "center",
                "transform": axes.transAxes,
                "fontsize": 7,
            }
            axes.text(middle, -0.37 / side, label, **style)
            axes.text(-0.45 / side, 1 - middle, label, rotation=90, **style)
            if places[0]:
                axes.axhline(places[0], color="white")
                axes.axvline(places[0], color="white")
        axes.set_xticks(np.add(ticks, 0.5), layers[ticks].astype(str))
        axes.set_yticks(np.add(ticks, 0.5), layers[ticks].astype(str))
        axes.invert_yaxis()
        axes.spines[:].set_visible(False)
        axes.set_title(shorten(name, 70))
        figure.colorbar(mesh, cax=axes.inset_axes((1 + 0.15 / side, 0, 0.12 / side, 1)), label="Linear CKA")
