"""Every analysis that a dataset and a store allow."""

from __future__ import annotations

import logging
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import pandas as pd

from layerbank import results
from layerbank.analyze.records import ANALYSES
from layerbank.analyze.shared._job import (
    Analysis,
    Job,
    Location,
    NotApplicableError,
    UnsuitedDatasetError,
    chosen,
)
from layerbank.analyze.shared._settings import Settings
from layerbank.cluster import connect
from layerbank.errors import LayerbankError, MissingFeatureError
from layerbank.options import Where

if TYPE_CHECKING:
    from layerbank.store import Store, View

log = logging.getLogger(__name__)


def all(
    bank: Store | Location,
    *,
    out: Location | None = None,
    models: Sequence[str] | None = None,
    dataset: str | None = None,
    where: Where | None = None,
    pooling: str = Settings.pooling,
    standardize: bool = Settings.standardize,
    score: str = Settings.score,
    group: str | None = None,
    idiomatic: str | None = None,
    workers: int | None = None,
    scheduler: str | None = None,
) -> dict[str, pd.DataFrame]:
    """Run each analysis for the models that allow it, and log what is left out. Returns tables by name."""
    settings = Settings.among(locals())
    views = chosen(bank, settings)
    unsuited = [analysis for analysis in ANALYSES if not _suits(analysis, views[0])]
    if unsuited:
        log.info(
            "The dataset %r does not have the right columns for %s. Run one by name to see what it needs.",
            views[0].dataset,
            ", ".join(f"`{analysis.name}`" for analysis in unsuited),
        )
    plans = [(own, *_able(own, views, settings)) for own in ANALYSES if own not in unsuited]
    if out is not None:
        results.folder(out, views)
    tables: dict[str, pd.DataFrame] = {}
    shared: dict[Any, Any] = {}
    with connect(workers, scheduler) as cluster:
        for analysis, able, own in plans:
            if able:
                job = Job(analysis.name, able, own, cluster, shared)
                try:
                    tables[analysis.name] = job.finish(analysis.compute(job), out)
                except (NotApplicableError, MissingFeatureError) as error:
                    log.warning("Left out `%s`. %s", analysis.name, error)
    if not tables:
        raise LayerbankError(
            f"No analysis can run on the dataset {views[0].dataset!r}. Run one by name to see what it needs."
        )
    return tables


def _suits(analysis: Analysis, view: View) -> bool:
    try:
        analysis.check(view, analysis.settings())
    except (NotApplicableError, MissingFeatureError) as error:
        return not isinstance(error, UnsuitedDatasetError)
    return True


def _able(analysis: Analysis, views: Sequence[View], given: Settings) -> tuple[list[View], Settings]:
    """The views that allow the analysis, and its settings: its own defaults, but for the options changed."""
    changed = {
        name: value for name in analysis.options if (value := getattr(given, name)) != getattr(Settings, name)
    }
    try:
        settings = analysis.settings(**changed)
    except LayerbankError as error:  # a choice that only other analyses have
        log.warning("Left out `%s`. %s", analysis.name, error)
        return [], given
    able, reasons = [], []
    for view in views:
        try:
            analysis.check(view, settings)
            able.append(view)
        except (NotApplicableError, MissingFeatureError) as error:
            reasons.append(str(error))
    for reason in dict.fromkeys(reasons):
        log.warning("Left out `%s`%s. %s", analysis.name, " for one model" if able else "", reason)
    return able, settings
