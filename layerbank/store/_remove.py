"""Deleting models, datasets and what killed writers left behind."""

from __future__ import annotations

import logging
import os
import time
from collections.abc import Iterator, Sequence

import numpy as np

from layerbank.errors import LayerbankError
from layerbank.files import TEMPORARY
from layerbank.store._catalog import Catalog
from layerbank.store._naming import choose_models
from layerbank.store.format import (
    ID,
    Manifest,
    contains,
    model_path,
    segment_id,
    table_paths,
    vocabulary_path,
)
from layerbank.store.writing import writing

ABANDONED_SECONDS = 3600

log = logging.getLogger(__name__)


def remove(
    store: str | os.PathLike[str],
    *,
    models: Sequence[str] | None = None,
    datasets: Sequence[str] | None = None,
    abandoned: bool = False,
) -> int:
    """Delete models, or datasets with the segments that only they use, and return the bytes freed.

    `abandoned` deletes uncommitted files and unused tables that nobody has touched for an hour.
    """
    if not (models or datasets or abandoned):
        raise LayerbankError("Say what to remove: -m MODEL, --dataset NAME or --abandoned.")
    if models and datasets:
        raise LayerbankError("-m removes a whole model, and --dataset a whole dataset. Give one at a time.")
    with writing(store, create=False) as destination:
        destination.begin()
        catalog = destination.catalog()
        paths, segments = _of_models(catalog, models) if models else _of_datasets(catalog, datasets or ())
        left = dict(_abandoned(catalog)) if abandoned else {}
        destination.delete(*paths, *left)
        destination.finish()
    return sum(manifest.size for manifest in segments) + sum(left.values())


def _refuse_unknown(paths: Sequence[str]) -> None:
    if paths:
        raise LayerbankError(
            "Nothing was removed, because it includes data that this release does not know "
            f"({paths[0]}). Upgrade layerbank."
        )


def _paths(segments: Sequence[Manifest]) -> list[str]:
    return [path for manifest in segments for path in (manifest.path, manifest.segment_path)]


def _of_models(catalog: Catalog, names: Sequence[str]) -> tuple[list[str], list[Manifest]]:
    """The paths to delete, in an order that can be interrupted and resumed, and the segments among them."""
    models = choose_models(catalog, names, exact=True)
    ids = {info.id for info in models}
    _refuse_unknown([path for path, model in catalog.unknown.items() if model in ids])
    staying = {info.revision for info in catalog.models.values() if info.id not in ids}
    leaving = {info.revision for info in models} - staying
    segments = [manifest for manifest in catalog.manifests if manifest.model in ids]
    paths = [done.path for done in catalog.extractions if done.model in ids] + _paths(segments)
    paths += [pin.path for pin in catalog.pins.values() if pin.revision in leaving]
    paths += [path for info in models for path in (model_path(info.id), vocabulary_path(info.id))]
    return paths, segments


def _of_datasets(catalog: Catalog, names: Sequence[str]) -> tuple[list[str], list[Manifest]]:
    """As `_of_models`. A dataset's record and its table go last, since a second run needs both."""
    leaving = [catalog.choose_dataset(name) for name in ([names] if isinstance(names, str) else names)]
    if not leaving:
        return [], []
    staying = [dataset for dataset in catalog.datasets.values() if dataset not in leaving]
    asked = [done for done in catalog.extractions if any(done.dataset == dataset.name for dataset in leaving)]
    # A record that cannot be read at all may be of this dataset.
    others = {done.path for done in catalog.extractions if done not in asked}
    _refuse_unknown([p for p in catalog.unknown if p.startswith("extractions/") and p not in others])
    # Only segments that hold this dataset's keys and no other's: a running extraction's are left alone.
    leaving_keys, staying_keys = catalog.keys(leaving), catalog.keys(staying)
    only = {kind: np.setdiff1d(keys, staying_keys[kind]) for kind, keys in leaving_keys.items()}
    segments = [m for m in catalog.manifests if contains(only[m.kind], m.keys).all()]
    if any(manifest.unknown for manifest in segments):
        log.warning("Segments with arrays that this release does not know are kept.")
    segments = [manifest for manifest in segments if not manifest.unknown]
    in_use = {dataset.table for dataset in staying}
    newest = {dataset.table for dataset in leaving} - in_use
    older = {done.table for done in asked} - newest - in_use
    paths = _paths(segments) + [path for table in sorted(older) for path in table_paths(table)]
    paths += [done.path for done in asked] + [dataset.path for dataset in leaving]
    return paths + [path for table in sorted(newest) for path in table_paths(table)], segments


def _abandoned(catalog: Catalog) -> Iterator[tuple[str, int]]:
    entries = catalog.files.list()
    # Any manifest commits its segment, whether or not this release can read it.
    manifests = [*catalog.unknown, *(manifest.path for manifest in catalog.manifests), *entries]
    committed = {segment_id(p) for p in manifests if p.startswith("manifests/") and p.endswith(".json")}
    tables = {path for dataset in catalog.datasets.values() for path in table_paths(dataset.table)}
    sizes: dict[str, int] = {}
    touched: dict[str, float] = {}
    for path, entry in entries.items():
        folder, _, rest = path.partition("/")
        name = rest.partition("/")[0]
        owner = f"{folder}/{name}"
        unused = {"segments": segment_id(path) not in committed, "tables": owner not in tables}.get(
            folder, False
        )
        # A temporary name begins with a dot, except in layerbank 1.0.
        if ID.fullmatch(name.removeprefix(".").partition(".")[0]) and (unused or name.endswith(TEMPORARY)):
            sizes[owner] = sizes.get(owner, 0) + entry.size
            touched[owner] = max(touched.get(owner, 0), entry.modified)
    return (
        (owner, size) for owner, size in sizes.items() if time.time() - touched[owner] > ABANDONED_SECONDS
    )
