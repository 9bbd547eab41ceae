"""Every analysis that a dataset and a store allow."""

from __future__ import annotations

import logging
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Annotated, Any

import pandas as pd

from layerbank import results
from layerbank.analyze import _options as options
from layerbank.analyze._checks import UnsuitedDatasetError
from layerbank.analyze._run import Analysis, AnalysisRun, Settings, at_site, chosen_views
from layerbank.analyze.records import ANALYSES
from layerbank.cluster import connect
from layerbank.errors import LayerbankError, MissingFeatureError
from layerbank.options import Option, checks_arguments, options_of
from layerbank.results import NotApplicableError
from layerbank.store import StoreLike, View

Score = Annotated[
    str | None,
    Option(
        help="The column with each pair's rating, or each word's reading time. Default: score.",
        metavar="COLUMN",
    ),
]

log = logging.getLogger(__name__)


@dataclass
class _Plan:
    analysis: Analysis
    views: list[View] = field(default_factory=list)  # those that allow it
    obstacles: list[str] = field(default_factory=list)  # why the others do not


@checks_arguments
def all(
    store: StoreLike,
    *,
    out: options.Out = None,
    models: options.Models = None,
    dataset: options.Dataset = None,
    where: options.Where = None,
    group: options.Group = None,
    layers: options.Layers = None,
    pooling: options.PairPooling = None,
    standardize: options.Standardize = None,
    score: Score = None,
    idiomatic: options.Idiomatic = None,
    site: options.Site = None,
    workers: options.Workers = None,
    scheduler: options.Scheduler = None,
) -> dict[str, pd.DataFrame]:
    """Run each analysis for the models that allow it, and return the tables by name.

    An option that is given holds for every analysis that takes it. What is left out is logged.
    """
    given = {name: value for name, value in locals().items() if value is not None}
    if score is not None:
        given["scores"] = score  # `encoding` takes several
    views = chosen_views(store, Settings(options_of(all), given))
    plans = [_plan(analysis, views, given) for analysis in _suited(views, given)]
    if out is not None:
        results.folder(out, views)
    tables: dict[str, pd.DataFrame] = {}
    shared: dict[Any, Any] = {}
    with connect(workers, scheduler) as cluster:
        for plan in plans:
            analysis = plan.analysis
            if not plan.views:
                for obstacle in plan.obstacles:
                    log.warning("Left out `%s`. %s", analysis.name, obstacle)
                continue
            run = AnalysisRun(analysis.name, plan.views, analysis.options, given, cluster, shared)
            for obstacle in plan.obstacles:
                run.warn(f"Left out `{analysis.name}` for one model. {obstacle}")
            try:
                tables[analysis.name] = run.finish(analysis.compute(run), out, analysis.keys)
            except (NotApplicableError, MissingFeatureError) as error:
                log.warning("Left out `%s`. %s", analysis.name, error)
    if not tables:
        raise LayerbankError(
            f"No analysis can run on the dataset {views[0].dataset!r}. "
            "Run one by name to see what it needs."
        )
    return tables


def _suited(views: list[View], given: Mapping[str, Any]) -> list[Analysis]:
    """The analyses for which the dataset has the columns."""
    suited = []
    unsuited = []
    for analysis in ANALYSES:
        if not any(analysis.wanted(view, given) for view in views):
            continue
        if _has_columns_for(analysis, views[0]):
            suited.append(analysis)
        else:
            unsuited.append(f"`{analysis.name}`")
    if unsuited:
        log.info(
            "The dataset %r does not have the right columns for %s. "
            "Run one by name to see what it needs.",
            views[0].dataset,
            ", ".join(unsuited),
        )
    return suited


def _has_columns_for(analysis: Analysis, view: View) -> bool:
    try:
        analysis.check(view, Settings(analysis.options, {}))
    except LayerbankError as error:
        return not isinstance(error, UnsuitedDatasetError)
    return True


def _plan(analysis: Analysis, views: list[View], given: Mapping[str, Any]) -> _Plan:
    try:
        settings = Settings(analysis.options, given)
    except LayerbankError as error:  # a choice that only other analyses have
        return _Plan(analysis, obstacles=[str(error)])
    plan = _Plan(analysis)
    site = analysis.site(given["store"], views, settings)
    for view in views:
        try:
            moved = at_site(view, site)
            analysis.check(moved, settings)
            plan.views.append(moved)
        except (NotApplicableError, MissingFeatureError) as error:
            if str(error) not in plan.obstacles:
                plan.obstacles.append(str(error))
    return plan
