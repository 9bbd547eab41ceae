"""How far context moves a word from its static embedding, and from what the model expects in its place."""

from __future__ import annotations

import logging
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from layerbank import stats
from layerbank.analyze.shared._job import (
    Analysis,
    Job,
    Location,
    NotApplicableError,
    Settings,
    has_columns,
    run,
)
from layerbank.analyze.shared._tables import Part, clusters, compare, identify
from layerbank.analyze.shared._vectors import WIDEST_GAP, blocks, cosine
from layerbank.errors import MissingFeatureError
from layerbank.options import Where

if TYPE_CHECKING:
    from layerbank.store import Store, View

log = logging.getLogger(__name__)


def measure(view: View, layer: int, kinds: Sequence[str]) -> dict[str, np.ndarray]:
    """For each kind, [row] the cosine of the contextual vector with it, averaged over the row's targets."""
    cosines = {kind: np.empty(len(view)) for kind in kinds}
    for place, block in blocks(view):
        contextual = block.targets(layer, "contextual")  # [row, target, width]
        present = ~np.isnan(contextual[:, :, 0])
        for kind in kinds:
            cosines[kind][place] = cosine(contextual, block.targets(layer, kind)).mean(axis=1, where=present)
    return cosines


def _obstacles(view: View) -> dict[str, str | None]:
    """For each kind, why this model cannot be compared with it, or None."""
    found: dict[str, str | None] = {"static": None, "masked": None}
    for kind in found:
        try:
            view.require(kind)
        except MissingFeatureError as error:
            found[kind] = str(error)
    if view.info.static_width != view.info.width:
        found["static"] = f"The embeddings of {view.model} are not as wide as its hidden states."
    return found


def check(view: View, settings: Settings) -> None:
    if not has_columns(view, "spans", "label"):
        raise NotApplicableError(
            f"The dataset {view.dataset!r} has no labelled targets. Extract a table with a `target` and a "
            "`label` that tells idiomatic from literal uses."
        )
    view.require("contextual")


def compute(job: Job) -> Iterator[Part]:
    job.keep_texts("sentence", targets=True)
    literal = job.keep_labelled()
    if literal.all() or not literal.any():
        raise NotApplicableError(
            "`shift` compares idiomatic with literal rows, and these are all of one kind."
        )
    identity, cluster = identify(job.views[0]), clusters(job.table)
    sizes = {"n": len(literal), "n_literal": literal.sum(), "n_idiomatic": (~literal).sum()}
    sizes["clusters"] = cluster.max() + 1

    def kinds(view: View) -> tuple[list[str]]:
        obstacles = _obstacles(view)
        if all(obstacles.values()):
            raise NotApplicableError(" ".join(map(str, obstacles.values())))
        for kind, obstacle in obstacles.items():
            if obstacle:
                log.warning("`shift` leaves out the %s vectors. %s", kind, obstacle)
        return ([kind for kind, obstacle in obstacles.items() if not obstacle],)

    for view, layer, cosines in job.each_layer(measure, kinds):
        for kind, values in cosines.items():
            conditions = {"literal": values[literal], "idiomatic": values[~literal]}
            test = stats.welch(values[literal], values[~literal], (cluster[literal], cluster[~literal]))
            summary = sizes | compare(conditions, test, WIDEST_GAP)
            yield Part("shift", job.labels(view, layer, against=kind), summary, identity, {"cosine": values})


ANALYSIS = Analysis("shift", check, compute)


def shift(
    bank: Store | Location,
    *,
    out: Location | None = None,
    models: Sequence[str] | None = None,
    dataset: str | None = None,
    where: Where | None = None,
    idiomatic: str | None = None,
    workers: int | None = None,
    scheduler: str | None = None,
) -> pd.DataFrame:
    """For each layer, the cosine of a target with its static and its masked vector, by label."""
    settings = Settings(where=where, idiomatic=idiomatic)
    return run(ANALYSIS, bank, out, models, dataset, settings, workers, scheduler)
