"""What a store holds, from its records and tables alone."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import asdict
from typing import Any

import numpy as np

from layerbank.store._catalog import Catalog
from layerbank.store._opening import StoreLike, path_of
from layerbank.store._view import View, reader_of
from layerbank.store.format import (
    DTYPES,
    FEATURES,
    DatasetInfo,
    Extraction,
    Feature,
    ModelInfo,
    distinct_cells,
)
from layerbank.store.places import Location, read_marker


def info(store: StoreLike) -> dict[str, Any]:
    """The store's `models`, `datasets` and `features` as plain lists and dicts. Sizes are in bytes.

    For a view, only its model and dataset are listed, with the features of its site and rows.
    """
    location = Location.parse(path_of(store))
    files = location.files()
    marker = read_marker(files)
    catalog = Catalog(files, marker.backend if marker else None)
    view = store if isinstance(store, View) else None
    models, datasets = _models_and_datasets(catalog, view)
    return {
        "location": location.name,
        "format": marker and marker.format,
        "backend": catalog.backend,
        "segments": len(catalog.manifests),
        "bytes": sum(manifest.size for manifest in catalog.manifests),
        "models": [_describe_model(catalog, model) for model in models],
        "datasets": [_describe_dataset(catalog, dataset) for dataset in datasets],
        "features": list(coverage_of(catalog, view)),
    }


def _models_and_datasets(
    catalog: Catalog, view: View | None
) -> tuple[list[ModelInfo], list[DatasetInfo]]:
    models = list(catalog.models.values())
    if view is None:
        return models, [catalog.datasets[name] for name in sorted(catalog.datasets)]
    datasets = [reader_of(view).dataset] if view.dataset in catalog.datasets else []
    return [model for model in models if model.id == view.info.id], datasets


def _describe_model(catalog: Catalog, model: ModelInfo) -> dict[str, Any]:
    coverage = catalog.coverage(model.id)
    return asdict(model) | {
        "convention": model.convention,
        "sites": {"hidden": model.width} | coverage.site_widths,
        "derived": list(_describe_derivations(catalog, model)),
        "segments": len(coverage.manifests),
        "bytes": sum(manifest.size for manifest in coverage.manifests),
    }


def _describe_derivations(catalog: Catalog, model: ModelInfo) -> Iterator[dict[str, Any]]:
    for site in catalog.sites([model]):
        for _, derivation in sorted(catalog.derived(model.id, site).items()):
            described = asdict(derivation)
            del described["model"], described["fingerprint"]
            yield described


def _describe_dataset(catalog: Catalog, dataset: DatasetInfo) -> dict[str, Any]:
    table = catalog.stored_table(dataset)
    return {
        "name": dataset.name,
        "hash": dataset.table,
        "rows": dataset.rows,
        "columns": table.names,
        "texts": table.text_names,
        "context": dataset.schema.context,
        "conversations": dataset.schema.conversations,
    }


def readable_features(catalog: Catalog, view: View | None) -> list[Feature]:
    """Those that a view can read at its site, or else all."""
    sites = catalog.sites(catalog.models.values()) if view is None else [view.site]
    features = (feature.at(site) for site in sites for feature in FEATURES.values())
    return list(dict.fromkeys(features))


def coverage_of(catalog: Catalog, view: View | None = None) -> Iterator[dict[str, Any]]:
    """For each dataset, model and feature that was asked for: how many keys are there in full."""
    models, datasets = _models_and_datasets(catalog, view)
    for dataset in datasets:
        rows = np.ones(len(catalog.table(dataset)), bool)
        if view is not None:
            rows = np.isin(np.arange(len(rows)), view.rows)
        for model in models:
            asked = _asked(catalog, model, dataset)
            for feature in readable_features(catalog, view):
                with_feature = [done for done in asked if feature.name in done.features]
                if with_feature:
                    yield _coverage(catalog, dataset, rows, model, feature, with_feature)


def _asked(catalog: Catalog, model: ModelInfo, dataset: DatasetInfo) -> list[Extraction]:
    """What was asked of an older version counts until the model is run on the newest."""
    of_model = [done for done in catalog.extractions if done.model == model.id]
    of_any_version = [done for done in of_model if done.dataset == dataset.name]
    return catalog.asked(model.id, dataset.table) or of_any_version


def _coverage(
    catalog: Catalog,
    dataset: DatasetInfo,
    rows: np.ndarray,
    model: ModelInfo,
    feature: Feature,
    asked: Sequence[Extraction],
) -> dict[str, Any]:
    """`rows` is a mask of those that count."""
    coverage = catalog.coverage(model.id)
    kept = catalog.kept(model.id, dataset)
    columns = catalog.stored_table(dataset).columns
    length = catalog.pad_length(model.id, dataset) if feature.kind == "pad" else 0
    wanted = []
    lacking = []
    layers = set[int]()
    for done in asked:
        unasked = set(columns).difference(done.texts or ())
        taken = {name: column for name, column in columns.items() if name not in unasked}
        keys = distinct_cells(taken, feature.kind, rows & kept).keys
        if feature.kind == "pad":
            keys = keys[coverage.token_counts(keys) < length]
        need = {feature.name: feature.layers_among(done.layers, model)}
        _, needs = coverage.missing(keys, need, done.dtype, length)
        wanted.append(keys)
        lacking.append(keys[needs > 0])
        layers.update(need[feature.name])
    total = len(np.unique(np.concatenate(wanted)))
    absent = len(np.unique(np.concatenate(lacking)))
    narrowest = min((done.dtype for done in asked), key=DTYPES.index)
    is_sparse = catalog.is_sparse(model.id, feature.site)
    return {
        "dataset": dataset.name,
        "model": model.label,
        "feature": feature.name,
        "layers": sorted(layers) if feature.layered else [],
        "dtype": "float32" if is_sparse else feature.dtype_for(narrowest),
        "present": total - absent,
        "wanted": total,
        "skipped": int((rows & ~kept).sum()),
    }
