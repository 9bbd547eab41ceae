"""How alike any two layers are, within and across models: linear CKA of their pooled vectors."""

from __future__ import annotations

import textwrap
from collections.abc import Iterator
from math import ceil
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from layerbank import figures
from layerbank.analyze import _checks as checks
from layerbank.analyze import _options as options
from layerbank.analyze import _sections as sections
from layerbank.analyze._cka import LEAST_ROWS, Layer, cka, describe
from layerbank.analyze._inputs import input_numbers
from layerbank.analyze._run import Analysis, AnalysisRun, Settings
from layerbank.analyze._tables import Part
from layerbank.figures import WIDTH, Colours, Plot, Section, Table, short_names, shorten
from layerbank.options import checks_arguments
from layerbank.results import NotApplicableError
from layerbank.store import StoreLike, View

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure


def check(view: View, settings: Settings) -> None:
    checks.require_pooling(view, settings.pooling)


def _keep_independent(run: AnalysisRun) -> None:
    """Rows that repeat each other would make any two layers look alike."""
    if run.key["group"]:
        codes = run.groups
        reason = f"after the first of their {run.key['group']!r}"
    else:
        (codes,) = input_numbers(run.views[0], ["sentence"])
        reason = "with an earlier row's sentence"
    run.keep(~pd.Series(codes).duplicated(), reason)


def compute(run: AnalysisRun) -> Iterator[Part]:
    run.keep_texts("sentence")
    _keep_independent(run)
    if len(run.table) < LEAST_ROWS:
        raise NotApplicableError(
            f"`layers` needs at least {LEAST_ROWS} different sentences or groups."
        )
    # A line is about two models, so it names the poolings of the whole run.
    poolings = {view.model: checks.pooling_of(view, run.settings.pooling) for view in run.views}
    run.key["pooling"] = " and ".join(sorted(set(poolings.values()), reverse=True))
    described = run.each_layer(describe, lambda view: (poolings[view.model],))
    compared = [
        Layer(view, number, poolings[view.model], mean, scale)
        for view, number, (mean, scale) in described
    ]
    others = {
        "model_b": [layer.view.model for layer in compared],
        "layer_b": [layer.number for layer in compared],
        "n": len(run.table),
    }
    for layer, values in zip(compared, cka(run, compared), strict=True):
        yield run.part(layer.view, layer.number, {**others, "cka": values})


def section(table: pd.DataFrame) -> Section:
    caption = (
        "Each cell compares two layers: the brighter it is, the more alike they arrange the "
        "sentences."
    )
    if (table["model"] != table["model_b"]).any():
        caption += (
            " Between two models, a bright diagonal means that layers at the same relative depth "
            "are alike."
        )
    if _has_gaps(table):
        caption += (
            " A cell is grey if its layers were not compared, or if one gives every sentence the "
            "same vector."
        )
    note = "cka is each layer's CKA with its best match in the other model, averaged over both."
    by_step = Plot(
        "", "Each cell compares a layer with itself at the last step.", table, _draw_drift
    )
    items: list[Plot | Table] = [Plot("layers", caption, table, _draw, by_step)]
    sentences = []
    for name, lines in sections.runs(table):
        pairs = _resemblance(lines)
        if len(pairs):
            items.append(Table(f"Resemblance of models: {name}", pairs, note))
        if finding := _closest_models(pairs) or _largest_step(lines):
            sentences.append(f"Layers ({name}): over {sections.size(lines)}, {finding}")
    return Section(
        title="Layers compared",
        intro="Linear centred kernel alignment (CKA) between the sentence vectors of every two "
        "layers: 1 if they are the same up to rotation and scale, and about 0 if they are "
        "unrelated. The values describe these rows, and have no test.",
        items=items,
        findings=sentences,
    )


def _has_gaps(table: pd.DataFrame) -> bool:
    return any(
        lines["cka"].count() < lines.groupby(["model", "layer"]).ngroups ** 2
        for _, lines in sections.runs(table)
    )


def _resemblance(lines: pd.DataFrame) -> pd.DataFrame:
    best_matches = lines.groupby(["model", "model_b", "layer"])["cka"].max()
    means = best_matches.groupby(["model", "model_b"]).mean()
    names = short_names(lines["model"])
    pairs = [
        (names[a], names[b], (value + means[b, a]) / 2) for (a, b), value in means.items() if a < b
    ]
    table = pd.DataFrame(pairs, columns=["model", "model_b", "cka"])
    return table.dropna().sort_values("cka", ascending=False)


def _closest_models(pairs: pd.DataFrame) -> str:
    if pairs.empty:
        return ""
    first = pairs.iloc[0]
    among = ", the highest of any two models" if len(pairs) > 1 else ""
    return (
        f"{first['model']} and {first['model_b']} have a mean CKA of {first['cka']:.3f} between "
        f"best-matching layers{among}."
    )


def _largest_step(lines: pd.DataFrame) -> str:
    is_next = (lines["model"] == lines["model_b"]) & (lines["layer_b"] == lines["layer"] + 1)
    steps = sections.brief(lines)[is_next].dropna(subset="cka")
    if steps.empty:
        return ""
    step = steps.loc[steps["cka"].idxmin()]
    return (
        f"the lowest CKA of two neighbouring layers is {step['cka']:.3f}, between "
        f"{step['layer']} and {step['layer_b']} of {step['model']}."
    )


def _draw(figure: Figure, table: pd.DataFrame, colours: Colours) -> None:
    from matplotlib import colormaps

    runs = sections.runs(table)
    side = 4.8 if table["model"].nunique() > 1 else 3.2
    margin = (WIDTH - side) / 2
    shades = colormaps["viridis"].with_extremes(bad="#BBBBBB")
    rows = figures.panels(figure, len(runs), height=side, left=margin, right=margin)
    for (name, lines), (axes,) in zip(runs, rows, strict=True):
        order = pd.MultiIndex.from_frame(lines[["model", "layer"]].drop_duplicates())
        cells = lines.pivot(index=["model", "layer"], columns=["model_b", "layer_b"], values="cka")
        cells = cells.reindex(index=order, columns=order)
        mesh = axes.pcolormesh(cells.to_numpy(float), cmap=shades, vmax=1)
        _label_models(axes, order.get_level_values("model"), side)
        _label_layers(axes, order)
        axes.invert_yaxis()
        axes.spines[:].set_visible(False)
        axes.set_title(shorten(name, 70))
        scale = axes.inset_axes((1 + 0.15 / side, 0, 0.12 / side, 1))
        figure.colorbar(mesh, cax=scale, label="Linear CKA")


def _draw_drift(figure: Figure, table: pd.DataFrame, colours: Colours) -> None:
    """For the checkpoints of one training."""
    is_with_last = table["step_b"] == table.groupby("run")["step_b"].transform("max")
    runs = sections.runs(table[is_with_last & (table["layer"] == table["layer_b"])])
    for (name, lines), axes in zip(runs, figures.grid(figure, len(runs), 2), strict=True):
        figures.curves(axes, lines, ["cka"], colours)
        axes.set(title=name, ylabel="CKA with the last step")


def _label_models(axes: Axes, models: pd.Index, side: float) -> None:
    style: dict[str, Any] = {"ha": "center", "va": "center", "fontsize": 7}
    for model, short in short_names(models).items():
        places = np.flatnonzero(models == model)
        middle = (places.mean() + 0.5) / len(models)
        room = max(round(90 * len(places) / len(models)), 6)
        label = textwrap.fill(shorten(short, 2 * room), room, max_lines=2, placeholder="…")
        axes.text(middle, -0.37 / side, label, transform=axes.transAxes, **style)
        axes.text(-0.45 / side, 1 - middle, label, transform=axes.transAxes, rotation=90, **style)
        if places[0]:
            axes.axhline(places[0], color="white")
            axes.axvline(places[0], color="white")


def _label_layers(axes: Axes, order: pd.MultiIndex) -> None:
    models = order.get_level_values("model")
    step = ceil(len(order) / 14)
    ticks: list[int] = []
    for model in models.unique():
        places = np.flatnonzero(models == model)
        ticks += places[::step].tolist()
        touches_next_model = len(places) > 1 and ticks[-1] == places[-1] < len(order) - 1
        if len(order) > 20 and touches_next_model:
            ticks.pop()
    labels = order.get_level_values("layer")[ticks].astype(str)
    axes.set_xticks(np.add(ticks, 0.5), labels)
    axes.set_yticks(np.add(ticks, 0.5), labels)


@checks_arguments
def layers(
    store: StoreLike,
    *,
    out: options.Out = None,
    models: options.Models = None,
    dataset: options.Dataset = None,
    where: options.Where = None,
    group: options.Group = None,
    layers: options.Layers = None,
    pooling: options.Pooling = None,
    site: options.Site = None,
    workers: options.Workers = None,
    scheduler: options.Scheduler = None,
) -> pd.DataFrame:
    """Linear CKA between every two layers of the chosen models."""
    return ANALYSIS.run(**locals())


ANALYSIS = Analysis(
    layers,
    "How alike the layers of all models are, by linear CKA. Needs only the column `sentence`.",
    check,
    compute,
    section,
    keys=("model_b",),
)
