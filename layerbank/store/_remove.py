"""Deleting models and datasets, in an order that can be interrupted and resumed."""

from __future__ import annotations

import logging
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from layerbank.errors import LayerbankError
from layerbank.messages import listing
from layerbank.options import checks_arguments, storing
from layerbank.store._catalog import Catalog
from layerbank.store._derived_sites import remove_site, traces_of_sites
from layerbank.store._erase import delete_segments, erase_uncommitted, erase_unused
from layerbank.store._naming import choose_models
from layerbank.store._opening import StoreLike, path_of
from layerbank.store._pending import Removal, keys_of, read_claims, read_removals
from layerbank.store._view import View, as_names
from layerbank.store.format import contains, model_path, vocabulary_path
from layerbank.store.places import update_index
from layerbank.store.writing import Destination, writing

log = logging.getLogger(__name__)


@checks_arguments
def remove(
    store: StoreLike,
    *,
    models: storing.RemovedModels = None,
    datasets: storing.RemovedDatasets = None,
    sites: storing.RemovedSites = None,
    abandoned: storing.Abandoned = False,
) -> int:
    """Delete models, datasets or derived sites, and return the bytes freed.

    With `sites`, `models` only says whose sites are meant.
    Nothing is left of a removed dataset's texts, unless another dataset has them too.
    `abandoned` deletes what is left of edited rows, and the files of killed runs.
    """
    removal = Removal(as_names(datasets), as_names(models))
    if sites:
        if removal.datasets or abandoned:
            raise LayerbankError(
                "--site removes a derived site of all datasets. Give it alone, or with -m."
            )
        return _remove_sites(store, removal.models, as_names(sites))
    if not (removal.models or removal.datasets or abandoned):
        raise LayerbankError(
            "Say what to remove: -m MODEL, --dataset NAME, --site NAME or --abandoned."
        )
    if removal.models and removal.datasets:
        raise LayerbankError(
            "-m removes a whole model, and --dataset a whole dataset. Give one at a time."
        )
    if isinstance(store, View) and (removal.models or removal.datasets):
        raise LayerbankError(
            "A view is only a part of a model's features and of a dataset's, and remove deletes "
            "all of them. If you mean that, pass view.store."
        )
    erases_texts = bool(removal.datasets or abandoned)
    with writing(path_of(store), create=False) as destination:
        destination.begin()
        catalog = destination.catalog()
        destination.refuse_links(manifest.segment_path for manifest in catalog.manifests)
        stopped = read_removals(destination.files)
        freed = _finish_segments(destination, stopped)
        if removal.models:
            freed += _remove_models(destination, catalog, removal, stopped)
        if removal.datasets:
            _remove_records(destination, catalog, removal, stopped)
        if erases_texts:
            freed += erase_unused(destination, removal)
            freed += erase_uncommitted(destination, warn=bool(removal.datasets))
            _mention_unfinished(catalog)
        # The index has a copy of each record, so the removal lasts until it is up to date.
        update_index(destination.files)
        finished = {one.path for one in stopped if erases_texts and not one.models}
        destination.delete_pending(removal.path, *finished)
        destination.finish()
    return freed


def _remove_sites(store: StoreLike, models: Sequence[str], sites: Sequence[str]) -> int:
    if isinstance(store, View):
        raise LayerbankError(
            "A view is only a part of a site, and remove deletes all of it. If you mean that, pass "
            "view.store."
        )
    with writing(path_of(store), create=False) as destination:
        catalog = destination.catalog()
        infos = choose_models(catalog, models, exact=True)
        derived = {site for info in infos for site in traces_of_sites(catalog, info.id)}
        if unknown := [site for site in sites if site not in derived]:
            raise LayerbankError(
                f"--site: there is no derived site {unknown[0]!r}. The store has "
                f"{listing(sorted(derived)) or 'none'}."
            )
        freed = 0
        for info in infos:
            freed += sum(remove_site(destination, catalog, info.id, site) for site in sites)
        destination.finish()
    return freed


def _finish_segments(destination: Destination, stopped: Sequence[Removal]) -> int:
    """Delete the segments whose manifests a stopped removal deleted. Returns their size."""
    if not stopped:
        return 0
    committed = destination.files.list("manifests")
    doomed = set[str]()
    for removal in stopped:
        doomed.update(
            name for name in removal.segments if f"manifests/{name}.json" not in committed
        )
    return erase_uncommitted(destination, only=doomed)


def _remove_models(
    destination: Destination, catalog: Catalog, removal: Removal, stopped: Sequence[Removal]
) -> int:
    # Once a model's record is gone, its name could come to mean another.
    leaving = next((one.model_ids for one in stopped if one.path == removal.path), None)
    if leaving is None:
        leaving = tuple(info.id for info in choose_models(catalog, removal.models, exact=True))
    segments = [manifest for manifest in catalog.manifests if manifest.model in leaving]
    revisions = {info.revision for info in catalog.models.values() if info.id in leaving}
    revisions -= {info.revision for info in catalog.models.values() if info.id not in leaving}

    segment_ids = tuple(manifest.id for manifest in segments)
    replace(removal, model_ids=leaving, segments=segment_ids).write(destination.files)
    destination.delete(*(done.path for done in catalog.extractions if done.model in leaving))
    freed = delete_segments(destination, segments)
    destination.delete(*(one.path for one in catalog.derivations if one.model in leaving))
    destination.delete(*(pin.path for pin in catalog.pins.values() if pin.revision in revisions))
    destination.delete(*map(model_path, leaving), *map(vocabulary_path, leaving))
    return freed


def _remove_records(
    destination: Destination, catalog: Catalog, removal: Removal, stopped: Sequence[Removal]
) -> None:
    """Delete all that says the datasets' tables and features are in use."""
    claims = read_claims(destination.files)
    unfinished = {claim.dataset for claim in claims}
    for one in stopped:
        unfinished.update(one.datasets)
    leaving = [
        catalog.choose_dataset(name)
        for name in removal.datasets
        if name in catalog.datasets or name not in unfinished
    ]
    removal.write(destination.files)
    for claim in claims:
        if claim.dataset in removal.datasets:
            destination.delete(claim.path)
            continue
        # Or else a run that was given up long ago would keep the removed texts.
        kept = claim.keys
        for dataset in leaving:
            keys = keys_of(catalog.stored_table(dataset).columns.values())
            kept = kept[~contains(np.sort(keys), kept)]
        if len(kept) < len(claim.keys):
            replace(claim, keys=kept).write(destination.files)
    asked = [done.path for done in catalog.extractions if done.dataset in removal.datasets]
    destination.delete(*asked, *(dataset.path for dataset in leaving))


def _mention_unfinished(catalog: Catalog) -> None:
    committed = {(dataset.name, dataset.table) for dataset in catalog.datasets.values()}
    claims = read_claims(catalog.files)
    if names := [one.dataset for one in claims if (one.dataset, one.table) not in committed]:
        log.info(
            "The unfinished work on %s is kept, until that dataset is extracted anew or removed.",
            listing(names),
        )
