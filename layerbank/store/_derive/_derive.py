"""`store.derive`: choose the vectors, try the function, run what is missing, and commit it."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from itertools import takewhile
from typing import Any, cast

import numpy as np
import pandas as pd

from layerbank.cluster import Cluster, connect
from layerbank.errors import LayerbankError
from layerbank.messages import progress, quoted
from layerbank.options import checks_arguments, common, storing
from layerbank.store import format as stored
from layerbank.store._catalog import Catalog
from layerbank.store._derive import _tasks
from layerbank.store._derive._function import Function, FunctionError
from layerbank.store._derive._records import Trial, settle, try_function
from layerbank.store._derive._sae import load_for
from layerbank.store._derive._tasks import Task
from layerbank.store._derived_sites import asked_of, delete_derived, replaced_by
from layerbank.store._erase import delete_segments
from layerbank.store._opening import StoreLike, open_view, open_views, path_of
from layerbank.store._view import View, reader_of
from layerbank.store.format import Derivation, Extraction, Feature, Manifest
from layerbank.store.writing import Destination, writing


@checks_arguments
def derive(
    store: StoreLike,
    function: Callable[[np.ndarray, int], Any] | None = None,
    *,
    name: storing.SiteName,
    layers: common.Layers = None,
    site: common.Site = None,
    unit: storing.Unit = "token",
    sae: storing.Sae = None,
    model: storing.Model = None,
    dataset: common.Dataset = None,
    replace: storing.ReplaceSite = False,
    device: storing.Device = None,
    workers: common.Workers = None,
    scheduler: common.Scheduler = None,
) -> pd.DataFrame:
    """Apply `function(vectors, layer)` to a stored site, and store its output as the site `name`.

    The function gets blocks of float32 [n, width], and returns [n, any width] as a NumPy, scipy or
    torch array. It must treat each vector by itself. Output that is mostly zeros is stored
    sparsely. With `unit="token"` it gets token vectors, and words, targets and pooled vectors are
    means of its output. With `unit="text"` it gets the pooled and target vectors, and the site has
    no tokens.

    `sae` takes the place of the function, `layers` and `site`. Every text column is derived, and
    only what the store lacks is computed. A later call under the same name must give the same
    output, or pass `replace`. If the function fails, the store stays as it was. Open the store
    again to read the new site.

    Returns a row for each layer: `model`, `site`, `layer`, `width`, `sparse`, the `bytes` written,
    and for an autoencoder the variance `explained` and the mean count of `active` features.
    """
    _check_name(name)
    if (function is None) == (sae is None):
        raise LayerbankError("Give either a function or --sae.")
    with writing(path_of(store), create=False) as destination:
        if function is not None:
            if device:
                raise LayerbankError("--device applies to --sae. A function chooses its own.")
            views = _text_columns(open_view(store, model, dataset, site=site), name)
            chosen = sorted(set(cast(Sequence[int], views[0].layers if layers is None else layers)))
            if not chosen:
                raise LayerbankError("There is no layer to derive. Name some with --layers.")
            trials = [try_function(views[0], function, name, int(at), unit) for at in chosen]
        else:
            if layers is not None or site or unit != "token":
                raise LayerbankError(
                    "An autoencoder's own record says which token vectors it takes. Leave out "
                    "--layers, --site and --unit."
                )
            candidates = open_views(store, [model] if model else None, dataset)
            function, view = load_for(candidates, cast(common.Path, sae), device)
            views = _text_columns(view, name)
            trials = [function.trial(views[0], name)]
        derivations = settle(destination.catalog(), views[0], function, trials, anew=replace)
        features = _tasks.features_of(views, derivations)
        with connect(workers, scheduler) as cluster:
            tasks = list(_plan(destination, views, derivations, trials, features, cluster.size))
            asked = _asked(views, derivations, features)
            written = _write(destination, cluster, function, derivations, asked, tasks)
        _commit(destination, derivations, asked)
    return _summary(views[0], derivations, trials, written)


def _check_name(name: str) -> None:
    try:
        stored.check_derived_name(name)
    except ValueError:
        raise LayerbankError(
            f"{quoted(name)} cannot be the name of a derived site. Use up to 100 letters, digits, "
            "_, . and -, and neither the name of a site or feature of `extract`, such as neurons "
            "or pooled, nor an ending such as _pooled."
        ) from None


def _text_columns(view: View, name: str) -> list[View]:
    """The view's rows in each text column that the source site has, and in which they have text."""
    if view.site == name:
        raise LayerbankError(
            f"The site {name!r} cannot be derived from itself. Give another --name."
        )
    reader = reader_of(view)
    asked = reader.catalog.asked(view.info.id, view.dataset_hash)
    texts = {text for done in asked if view.site in done.sites for text in done.texts or ()}
    names = [text for text in reader.table.text_names if text in texts or not texts]
    views = [one for one in map(view.with_column, names) if one.valid.any()]
    if not views:
        raise LayerbankError(f"There is no row with features of {view.model} to derive from.")
    return views


def _plan(
    destination: Destination,
    views: Sequence[View],
    derivations: Sequence[Derivation],
    trials: Sequence[Trial],
    features: Sequence[Feature],
    workers: int,
) -> Iterator[Task]:
    catalog = destination.catalog()
    size = 0.0
    for derivation, trial in zip(derivations, trials, strict=True):
        vector_bytes = derivation.width * (8 * trial.density if derivation.sparse else 4)
        for task in _tasks.plan(catalog, views, derivation, features, vector_bytes, workers):
            size += task.vectors * vector_bytes
            yield task
    destination.check_room(int(size))


def _asked(
    views: Sequence[View], derivations: Sequence[Derivation], features: Sequence[Feature]
) -> Extraction | None:
    """The record by which `verify` knows what the dataset should have. None for only some rows."""
    view = views[0]
    if len(np.unique(view.rows)) < reader_of(view).dataset.rows:
        return None
    return Extraction(
        model=view.info.id,
        dataset=view.dataset,
        table=view.dataset_hash,
        features=tuple(feature.at(derivations[0].site).name for feature in features),
        layers=tuple(one.layer for one in derivations),
        dtype="float32",
        skipped=(),
        texts=tuple(one.column for one in views),
    )


def _is_current(catalog: Catalog, asked: Extraction) -> bool:
    """Whether the store still has the table that the record is about."""
    dataset = catalog.datasets.get(asked.dataset)
    return dataset is not None and dataset.table == asked.table


def _write(
    destination: Destination,
    cluster: Cluster,
    function: Function,
    derivations: Sequence[Derivation],
    asked: Extraction | None,
    tasks: Sequence[Task],
) -> list[Manifest]:
    """If the function fails, all that this run wrote is deleted. After any other stop, it stays."""
    catalog = destination.catalog()
    new: list[Derivation | Extraction] = [
        one for one in derivations if one.id not in catalog.current_derivations
    ]
    is_recorded = asked and any(done.includes(asked) for done in catalog.extractions)
    if asked and not is_recorded and _is_current(catalog, asked):
        new.append(asked)
    for record in new:
        destination.put(record)
    if tasks:
        destination.begin()
    written: list[Manifest] = []
    failures: list[FunctionError] = []
    wanted = takewhile(lambda _: not failures, tasks)
    calls = ((task, function, destination.segment_folder) for task in wanted)
    total = sum(task.vectors for task in tasks)
    with progress(f"Deriving {derivations[0].site}", total, "vectors") as advance:
        for position, outcome in cluster.run(_tasks.run, calls):
            if isinstance(outcome, FunctionError):
                failures.append(outcome)
            else:
                written.append(outcome)
            advance(tasks[position].vectors)
    if failures:
        delete_segments(destination, written)
        destination.delete(*(one.path for one in reversed(new)))
        raise failures[0]
    return written


def _commit(
    destination: Destination, derivations: Sequence[Derivation], asked: Extraction | None
) -> None:
    """Delete what was replaced, and update the index."""
    catalog = destination.catalog()
    first = derivations[0]
    if any(one.id not in catalog.current_derivations for one in derivations):
        raise LayerbankError(
            f"Another process changed the site {first.site!r} meanwhile. Run this again."
        )
    if replaced := replaced_by(catalog, first):
        kept = [asked] if asked and _is_current(catalog, asked) else []
        for record in kept:  # so far, a record of the old site may have stood for it
            destination.put(record)
        old = [done for done in asked_of(catalog, first.model, first.site) if done not in kept]
        ids = {one.id for one in replaced}
        segments = [one for one in catalog.manifests if one.derivation in ids]
        delete_derived(destination, old, segments, replaced)
    destination.finish()


def _summary(
    view: View,
    derivations: Sequence[Derivation],
    trials: Sequence[Trial],
    written: Sequence[Manifest],
) -> pd.DataFrame:
    lines = []
    for derivation, trial in zip(derivations, trials, strict=True):
        lines.append(
            {
                "model": view.model,
                "site": derivation.site,
                "layer": derivation.layer,
                "width": derivation.width,
                "sparse": derivation.sparse,
                "bytes": sum(one.size for one in written if one.derivation == derivation.id),
                "explained": trial.derivation.explained,
                "active": trial.derivation.active,
            }
        )
    return pd.DataFrame(lines).astype({"explained": float, "active": float})
