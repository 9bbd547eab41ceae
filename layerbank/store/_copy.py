"""Copying between stores: choosing what goes, and writing it in an order that can be resumed."""

from __future__ import annotations

import dataclasses
import logging
from collections.abc import Iterator, Sequence
from typing import cast

import numpy as np
import pandas as pd

from layerbank.data.table import header_key
from layerbank.errors import LayerbankError
from layerbank.messages import listing, spell_bytes
from layerbank.options import checks_arguments, common, storing
from layerbank.store import arrays
from layerbank.store import format as stored
from layerbank.store._catalog import Catalog, sorted_keys
from layerbank.store._derived_sites import Transfer, plan_transfer, remove_site
from layerbank.store._excerpt import Excerpt, columns_to_drop
from layerbank.store._info import readable_features
from layerbank.store._merge import merge_segments
from layerbank.store._naming import choose_models
from layerbank.store._opening import StoreLike, check_choice, path_of
from layerbank.store._rewrite import Wanted, lacking, rewrite
from layerbank.store._versions import same_keys
from layerbank.store._view import View, as_names
from layerbank.store.format import DTYPES, Coverage, Extraction, ModelInfo
from layerbank.store.places import Location
from layerbank.store.writing import Destination, writing

log = logging.getLogger(__name__)


@checks_arguments
def copy(
    store: StoreLike,
    destination: StoreLike,
    *,
    models: common.Models = None,
    datasets: storing.CopiedDatasets = None,
    layers: common.Layers = None,
    attention: storing.Attention = True,
    tokens: storing.Tokens = True,
    drop_columns: storing.DropColumns = None,
    backend: storing.Backend = None,
    replace: storing.Replace = False,
    dtype: storing.Dtype = None,
) -> pd.DataFrame:
    """Copy whatever `store` has and `destination` lacks, in few and large segments.

    Only the features of the copied rows and columns go. `drop_columns` leaves columns out of the
    tables. `replace` overwrites a different dataset or derived site of the same name in the
    destination. `dtype`, float16 or compact, converts more precise values to that type; by default
    each keeps its own.
    Copying a store onto itself merges its small segments and drops duplicates.

    Returns a row for each `model`, with the `bytes` written.
    """
    view = store if isinstance(store, View) else None
    location = Location.parse(path_of(store))
    source = Catalog(location.files())
    with writing(path_of(destination), backend) as target:
        if target.location == location:
            chooses = models or datasets or drop_columns or view is not None
            if chooses or dtype or layers is not None or not (attention and tokens):
                raise LayerbankError(
                    "Copying a store onto itself only merges its segments. To keep less or to "
                    "change the type, copy to a new store."
                )
            written = merge_segments(target)
        else:
            if view is None:
                infos, excerpts = _choose(source, as_names(models), as_names(datasets))
            else:
                infos, excerpts = _choose_view(source, view, as_names(models), as_names(datasets))
            excerpts = _without_columns(excerpts, as_names(drop_columns))
            features = _features(source, view, attention=attention, tokens=tokens)
            keys = sorted_keys(excerpt.columns for excerpt in excerpts)
            wanted = Wanted(keys, features, cast(Sequence[int] | None, layers), dtype or DTYPES[-1])
            _check_conflicts(target.catalog(), infos, excerpts, replace)
            sites = plan_transfer(source, target.catalog(), infos, wanted, replace)
            written = _copy(source, target, infos, excerpts, wanted, sites)
            _describe(excerpts)
    return pd.DataFrame(written, columns=["model", "bytes"])


def _choose(
    source: Catalog, models: Sequence[str], names: Sequence[str]
) -> tuple[list[ModelInfo], list[Excerpt]]:
    """Naming only models, or only datasets, chooses those of the other kind that go with them."""
    datasets = [source.choose_dataset(name) for name in names or source.datasets]
    infos = choose_models(source, models)
    if names and not models:
        extracted = [info for name in names for info in choose_models(source, None, name)]
        infos = list(dict.fromkeys(extracted))
    if models and not names:
        ids = {info.id for info in infos}
        versions = {(done.dataset, done.table) for done in source.extractions if done.model in ids}
        datasets = [one for one in datasets if (one.name, one.table) in versions]
    return infos, [Excerpt(source, dataset) for dataset in datasets]


def _choose_view(
    source: Catalog, view: View, models: Sequence[str], names: Sequence[str]
) -> tuple[list[ModelInfo], list[Excerpt]]:
    for name in names or [view.dataset]:
        check_choice(view, models, name)
    rows = view.rows
    if not len(rows) or len(np.unique(rows)) < len(rows):
        raise LayerbankError("To be copied, a view must have some rows, and none of them twice.")
    dataset = arrays.dataset_info(view)
    if source.choose_dataset(dataset.name).table != dataset.table:
        raise LayerbankError(f"Dataset {dataset.name!r} has changed. Open the store again.")
    excerpt = Excerpt(source, dataset, None if arrays.is_whole(view) else rows)
    return choose_models(source, [view.info.id]), [excerpt]


def _without_columns(excerpts: list[Excerpt], names: Sequence[str]) -> list[Excerpt]:
    trimmed = []
    found = set[str]()
    for excerpt in excerpts:
        dropped = columns_to_drop(excerpt.catalog, excerpt.source, names)
        trimmed.append(dataclasses.replace(excerpt, dropped=dropped))
        found.update(map(header_key, dropped))
    # A typing mistake must not publish the column.
    if unknown := [name for name in names if header_key(name) not in found]:
        columns = dict.fromkeys(column for excerpt in excerpts for column in excerpt.table)
        raise LayerbankError(
            f"--drop-column: there is no column {unknown[0]!r}. The columns are "
            f"{listing(columns, 30)}."
        )
    return trimmed


def _features(catalog: Catalog, view: View | None, **options: bool) -> frozenset[str]:
    """Those that the options leave on, and for a view those that it can read.

    A sparse site keeps its tokens. It stores nothing else, since their means are no smaller.
    """
    sparse = {one.site for one in catalog.current_derivations.values() if one.sparse}
    off = {option for option, is_on in options.items() if not is_on}
    return frozenset(
        one.name
        for one in readable_features(catalog, view)
        if off.isdisjoint(one.options) or one.site in sparse
    )


def _check_conflicts(
    present: Catalog, models: Sequence[ModelInfo], excerpts: Sequence[Excerpt], replace: bool
) -> None:
    for info in models:
        if info.id in present.models:
            stored.check_same_weights(present.models[info.id], info)
    for excerpt in excerpts:
        old = present.datasets.get(excerpt.info.name)
        if old and not replace and not same_keys(old, excerpt.info):
            raise LayerbankError(
                f"{present.files.location} has a different dataset named {old.name!r}. "
                "Pass --replace to overwrite it, or choose other datasets with --dataset."
            )


def _copy(
    source: Catalog,
    target: Destination,
    models: Sequence[ModelInfo],
    excerpts: Sequence[Excerpt],
    wanted: Wanted,
    sites: Transfer,
) -> list[tuple[str, int]]:
    """Returns each model's label in the copy, with the bytes written."""
    extractions = [list(_extractions(source, models, excerpt, wanted)) for excerpt in excerpts]
    wanted = dataclasses.replace(wanted, known_as=sites.known_as)
    present = target.catalog()
    parts = {}
    for info in models:
        manifests = present.coverage(info.id).manifests
        staying = Coverage(one for one in manifests if one.derivation not in sites.displaced)
        parts[info] = list(lacking(source.coverage(info.id), staying, wanted))
    size = sum(part.size(wanted) for info in models for part in parts[info])
    log.info("About %s to write.", spell_bytes(size))
    target.check_room(size)

    for model, site in {(one.model, one.site) for one in sites.displaced.values()}:
        remove_site(target, present, model, site)
    for excerpt in excerpts:
        target.claim(present, excerpt.info, excerpt.columns.values())
    written = []
    for info in models:
        present = target.catalog()
        known = present.models.get(info.id)
        has_vocabulary = stored.vocabulary_path(info.id) in present.files.list("vocabularies")
        if known is None or not has_vocabulary:
            known = target.add_model(present, info, source.vocabulary(info))
        for derivation in sites.new:
            if derivation.model == info.id:
                target.put(derivation)
        written.append((known.label, rewrite(source, target, known, parts[info], wanted)))
    revisions = {info.revision for info in models}
    for pin in source.pins.values():
        if pin.name not in present.pins and pin.revision in revisions:
            target.put(pin)
    for excerpt, asked in zip(excerpts, extractions, strict=True):
        target.add_dataset(present, excerpt.info, excerpt.table, asked)
    target.finish()
    return written


def _extractions(
    source: Catalog, models: Sequence[ModelInfo], excerpt: Excerpt, wanted: Wanted
) -> Iterator[Extraction]:
    """The records of what was extracted, cut down to what is copied."""
    name = excerpt.source.name
    for info in models:
        asked = source.asked(info.id, excerpt.source.table)
        records = [done for done in asked if done.dataset == name]
        extracted = {layer for done in records for layer in done.layers}
        absent = set(wanted.layers or ()) - extracted
        if records and absent:
            raise LayerbankError(f"--layers: {name!r} has no layer {min(absent)} for {info.label}.")
        for done in records:
            if layers := wanted.layers_among(done.layers):
                yield dataclasses.replace(
                    excerpt.extraction(done),
                    features=tuple(filter(wanted.has, done.features)),
                    layers=layers,
                    dtype=min(done.dtype, wanted.widest, key=DTYPES.index),
                    read_id="",
                )


def _describe(excerpts: Sequence[Excerpt]) -> None:
    for excerpt in excerpts:
        columns = listing(excerpt.table.columns, most=len(excerpt.table.columns))
        log.info("The copy holds dataset %r, with the columns %s.", excerpt.info.name, columns)
    if excerpts:
        log.info("Check each licence before you share it. --drop-column leaves a column out.")
