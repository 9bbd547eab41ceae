"""The user's own measure, run on every layer of every model."""

from __future__ import annotations

import re
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from layerbank import results
from layerbank.analyze import _options as options
from layerbank.analyze import _sections as sections
from layerbank.analyze._run import AnalysisRun, Settings, at_site, chosen_views
from layerbank.analyze.records import ANALYSES
from layerbank.cluster import connect
from layerbank.errors import LayerbankError
from layerbank.figures import (
    Colours,
    Plot,
    Section,
    Table,
    curves,
    grid,
    legend,
    short_names,
    shorten,
)
from layerbank.messages import quoted
from layerbank.options import checks_arguments, options_of
from layerbank.results.checkpoints import Choice, every_line
from layerbank.store import StoreLike, View

if TYPE_CHECKING:
    from matplotlib.figure import Figure


Measure = Callable[[View, int], Mapping[str, Any]]

_SETTINGS = ("dataset", "where", "layers", "site")
_LABELS = ("model", "step", *_SETTINGS, "layer")
_MARK = "per_layer"  # in a run's provenance
_MOST_PANELS = 12
# Besides the analyses' tables: those of classify, and the report's own parts.
_RESERVED = re.compile(r"classify(_.*)?|report|findings|provenance")


@checks_arguments
def per_layer(
    function: Measure,
    store: StoreLike,
    *,
    name: str,
    out: options.Out = None,
    models: options.Models = None,
    dataset: options.Dataset = None,
    where: options.Where = None,
    layers: options.Layers = None,
    site: options.Site = None,
    workers: options.Workers = None,
    scheduler: options.Scheduler = None,
) -> pd.DataFrame:
    """Call `function(view, layer)` for each model and layer. Its dict of numbers is one line.

    An empty dict leaves the layer out. With `out` the table is OUT/<name>.csv, and `report` draws
    it.
    """
    given = dict(locals())
    _check_name(name)
    views = chosen_views(store, Settings(options_of(per_layer), given))
    views = [at_site(view, site or view.site) for view in views]
    if views[0].site != "hidden":
        for view in views:
            view.require("pooled")  # which every stored site has
    if out is not None:
        results.folder(out, views)
    with connect(workers, scheduler) as cluster:
        run = AnalysisRun(name, views, options_of(per_layer), given, cluster)
        run.keep_texts("sentence")
        measured = run.each_layer(_measure, lambda view: (function,))
        table = run.with_steps(_table(run, measured))
    run.warn_of_left_out()
    if out is not None:
        record = run.provenance(function=getattr(function, "__name__", type(function).__name__))
        with run.saving(out) as draft:
            draft.save(name, table, provenance=record | {_MARK: True})
    return table


def _table(
    run: AnalysisRun, measured: Iterable[tuple[View, int, dict[str, float]]]
) -> pd.DataFrame:
    lines = [
        {**run.part(view, layer, {}).labels, **numbers}
        for view, layer, numbers in measured
        if numbers
    ]
    if not lines:
        raise LayerbankError(
            f"The function for `{run.name}` returned an empty dict for every layer."
        )
    return pd.DataFrame(lines)


def _check_name(name: str) -> None:
    if not re.fullmatch(r"\w([\w -]{0,48}\w)?", name):
        raise LayerbankError(
            f"The name {quoted(name)} cannot name a file. "
            "Use up to 50 letters, digits, spaces, _ and -."
        )
    tables = [table for analysis in ANALYSES for table in (analysis.name, *analysis.details)]
    folded = name.casefold()  # as some file systems do
    if folded.removesuffix("_rows") in tables or _RESERVED.fullmatch(folded):
        raise LayerbankError(
            f"layerbank's own results use the name {quoted(name)}. Choose another."
        )


def _measure(view: View, layer: int, function: Measure) -> dict[str, float]:
    found = function(view, layer)
    if not isinstance(found, Mapping):
        raise LayerbankError(
            'The function must return a dict of numbers, like {"norm": 1.5}, '
            f"not {type(found).__name__}."
        )
    numbers = {}
    for column, value in found.items():
        if not isinstance(column, str) or column in ("", *_LABELS):
            raise LayerbankError(
                f"The function returned the key {column!r}. Its keys become column names, so they "
                f"must be text, and none of {', '.join(_LABELS)}."
            )
        number = np.asarray(value)
        if number.ndim or number.dtype.kind not in "biuf":
            what = f"an array of shape {number.shape}" if number.ndim else quoted(str(value))
            raise LayerbankError(
                f"The function must give one number for {quoted(column)}, not {what}."
            )
        numbers[column] = number.item() + 0  # True becomes 1
    return numbers


def per_layer_sections(
    out: Path, names: Collection[str] | None, choose: Choice = every_line
) -> Iterator[tuple[str, Section]]:
    """The report's sections, made without the functions that computed their tables."""
    for name in dict.fromkeys(name for name, run in results.recorded(out) if run.get(_MARK)):
        table = results.load(out, name) if names is None or name in names else None
        if table is not None and len(lines := choose(table, _SETTINGS)):
            yield name, _section(name, lines)


def _section(name: str, table: pd.DataFrame) -> Section:
    caption = "Each panel shows one column that the function returned, with a line for each model."
    if len(_series(table)) > _MOST_PANELS:
        caption += f" These are the first {_MOST_PANELS} panels; the tables have all columns."
    items: list[Plot | Table] = [Plot(name, caption, table, _draw)] if _series(table) else []
    for run, lines in _runs(table):
        measures = lines.columns.difference(_LABELS, sort=False)
        shown = sections.brief(lines)[["model", "layer", *measures]]
        items.append(Table(f"Every layer: {run}", shown, folded=True))
    return Section(name, "Your own measure, run with per_layer.", items, sources=[name])


def _runs(table: pd.DataFrame) -> list[tuple[str, pd.DataFrame]]:
    """By the labels alone, since the user's columns may be named like settings."""
    names = sections.run_names(table[list(_SETTINGS)])
    return [
        (str(run), lines.dropna(axis=1, how="all"))
        for run, lines in table.groupby(names, sort=False)
    ]


def _series(table: pd.DataFrame) -> list[tuple[str, pd.DataFrame, str]]:
    return [
        (run, lines, column)
        for run, lines in _runs(table)
        for column in lines
        if column not in _LABELS
    ]


def _draw(figure: Figure, table: pd.DataFrame, colours: Colours) -> None:
    series = _series(table)[:_MOST_PANELS]
    models = short_names(table["model"])
    places = grid(figure, len(series), 2, legend_lines=len(models))
    legend(figure, {name: colours[model] for model, name in models.items()})
    for (run, lines, column), axes in zip(series, places, strict=True):
        finite = lines[["model", "layer", column]].replace([np.inf, -np.inf], np.nan)
        curves(axes, finite, [column], colours)
        axes.set(title=shorten(run, 45), ylabel=shorten(column, 36))
