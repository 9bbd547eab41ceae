"""What a store holds, from its records and tables alone."""

from __future__ import annotations

import os
from collections.abc import Iterator
from dataclasses import asdict
from typing import Any

import numpy as np

from layerbank.store._catalog import Catalog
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


def info(store: str | os.PathLike[str]) -> dict[str, Any]:
    """The store's `models`, `datasets` and `features`, with sizes in bytes, as plain lists and dicts."""
    location = Location.parse(store)
    files = location.files()
    marker = read_marker(files)
    catalog = Catalog(files, marker.backend if marker else None)
    models = []
    for model in catalog.models.values():
        coverage = catalog.coverage(model.id)
        sizes = [manifest.size for manifest in coverage.manifests]
        sites = {"hidden": model.width} | coverage.site_widths
        models.append(asdict(model) | {"sites": sites, "segments": len(sizes), "bytes": sum(sizes)})
    datasets = [
        {
            "name": name,
            "hash": dataset.table,
            "rows": dataset.rows,
            "columns": catalog.stored_table(dataset).names,
            "texts": catalog.stored_table(dataset).text_names,
            "context": dataset.context,
            "conversations": dataset.conversations,
        }
        for name, dataset in sorted(catalog.datasets.items())
    ]
    return {
        "location": location.name,
        "format": marker and marker.format,
        "backend": catalog.backend,
        "segments": len(catalog.manifests),
        "bytes": sum(manifest.size for manifest in catalog.manifests),
        "models": models,
        "datasets": datasets,
        "features": list(coverage_of(catalog)),
    }


def coverage_of(catalog: Catalog) -> Iterator[dict[str, Any]]:
    """For each dataset, model and feature that was asked for: how many of its keys are there in full."""
    for _, dataset in sorted(catalog.datasets.items()):
        for model in catalog.models.values():
            # What was asked of an older version counts until the model is run on the newest.
            asked = catalog.asked(model.id, dataset.table) or [
                done for done in catalog.extractions if (done.model, done.dataset) == (model.id, dataset.name)
            ]
            for feature in FEATURES.values():
                if with_feature := [done for done in asked if feature.name in done.features]:
                    yield _coverage(catalog, dataset, model, feature, with_feature)


def _coverage(
    catalog: Catalog, dataset: DatasetInfo, model: ModelInfo, feature: Feature, asked: list[Extraction]
) -> dict[str, Any]:
    coverage, kept = catalog.coverage(model.id), catalog.kept(model.id, dataset)
    length = catalog.pad_length(model.id, dataset) if feature.kind == "pad" else 0
    columns, wanted, lacking = catalog.stored_table(dataset).columns, [], []
    for done in asked:
        unasked = set(dataset.texts).difference(done.texts or ())
        taken = {name: column for name, column in columns.items() if name not in unasked}
        keys = distinct_cells(taken, feature.kind, kept).keys
        if feature.kind == "pad":
            keys = keys[coverage.token_counts(keys) < length]
        _, needs = coverage.missing(
            keys, {feature.name: feature.layers_among(done.layers, model)}, done.dtype, length
        )
        wanted.append(keys)
        lacking.append(keys[needs > 0])
    total, absent = (len(np.unique(np.concatenate(keys))) for keys in (wanted, lacking))
    layers = {layer for done in asked for layer in feature.layers_among(done.layers, model)}
    return {
        "dataset": dataset.name,
        "model": model.label,
        "feature": feature.name,
        "layers": sorted(layers) if feature.layered else [],
        "dtype": feature.dtype_for(min((done.dtype for done in asked), key=DTYPES.index)),
        "present": total - absent,
        "wanted": total,
        "skipped": int((~kept).sum()),
    }
