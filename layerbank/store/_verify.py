"""Checking every byte of a store, and dropping what is damaged."""

from __future__ import annotations

import logging
from collections.abc import Iterator

import numpy as np
import pandas as pd

from layerbank.messages import listing, spell_bytes
from layerbank.options import checks_arguments, storing
from layerbank.store import places
from layerbank.store._catalog import Catalog
from layerbank.store._damage import Problem, attempt, find_damage
from layerbank.store._info import coverage_of
from layerbank.store._opening import StoreLike, path_of
from layerbank.store._pending import read_removals
from layerbank.store._view import View, reader_of
from layerbank.store.format import (
    FORMAT,
    INDEX,
    MARKER,
    Manifest,
    contains,
    model_path,
    vocabulary_path,
)
from layerbank.store.places import Folder, Location
from layerbank.store.writing import writing

log = logging.getLogger(__name__)


@checks_arguments
def verify(store: StoreLike, *, repair: storing.Repair = False) -> pd.DataFrame:
    """Check every checksum, and that each dataset has the features that were extracted for it.

    With `repair`, damaged files are dropped, and the next `extract` computes only what they held.
    For a view, only the segments that hold its rows for its model are checked.

    Returns a row for each problem: `path`, `problem`, and `status`, which is damaged, dropped or
    incomplete.
    """
    view = store if isinstance(store, View) else None
    location = Location.parse(path_of(store))
    catalog = Catalog(location.files(), tolerant=True)
    problems = list(find_damage(catalog, _segments(catalog, view)))
    if repair and problems:
        problems = _drop_confirmed(location, {problem.path for problem in problems})
        catalog = Catalog(location.files(), tolerant=True)
    status = "dropped" if repair else "damaged"
    rows = [(problem.path, problem.message, status) for problem in problems]
    for check in (_check_marker, _check_index):
        rows += [(one.path, one.message, "damaged") for one in check(location, catalog, repair)]
    if repair or not problems:
        rows += [(path, message, "incomplete") for path, message in _gaps(location, catalog, view)]
        _warn_of_unused(catalog)
    return pd.DataFrame(rows, columns=["path", "problem", "status"])


def _segments(catalog: Catalog, view: View | None) -> list[Manifest]:
    if view is None:
        return catalog.manifests
    column = reader_of(view).column
    keys = np.sort(np.concatenate([column.keys(kind, view.rows) for kind in ("text", "target")]))
    manifests = catalog.coverage(view.info.id).manifests
    return [manifest for manifest in manifests if contains(keys, manifest.keys).any()]


def _drop_confirmed(location: Location, suspects: set[str]) -> list[Problem]:
    """Check the suspect paths again as a writer, and drop those that are still damaged.

    The first check can take hours, in which another process may have mended or finished them.
    """
    with writing(location.path) as destination:
        destination.begin()
        catalog = destination.catalog(tolerant=True)
        again = [
            one
            for one in catalog.manifests
            if suspects & {one.path, model_path(one.model), vocabulary_path(one.model)}
        ]
        problems = [problem for problem in find_damage(catalog, again) if problem.path in suspects]
        destination.delete(*(path for problem in problems for path in problem.drop))
        destination.finish()
    return problems


def _check_marker(location: Location, catalog: Catalog, repair: bool) -> list[Problem]:
    """One that was copied from another store can let in releases that would misread this one."""
    marker = places.read_marker(catalog.files)
    is_current = any(not model.legacy for model in catalog.models.values())
    if not (marker and is_current and marker.format < FORMAT):
        return []
    if not repair:
        message = f"{MARKER} says format {marker.format}, but the store needs {FORMAT}."
        return [Problem(MARKER, message)]
    with writing(location.path) as destination:
        destination.begin()  # which raises the format
        destination.finish()
    log.info("%s is up to date now.", MARKER)
    return []


def _check_index(location: Location, catalog: Catalog, repair: bool) -> list[Problem]:
    """A repair writes it again, since the other records say what it should hold."""
    is_stale = False  # which is no damage: a stopped run leaves an old index, or none

    def check() -> None:
        nonlocal is_stale
        index = places.read_index(catalog.files)
        is_stale = index is not None and index != places.build_index(catalog.files, index)

    problems = attempt(check, INDEX)
    if repair and (problems or is_stale):
        with writing(location.path) as destination:
            destination.begin()
            places.update_index(destination.files)
            destination.finish()
        log.info("%s is up to date now.", INDEX)
        return []
    if is_stale:
        log.warning("%s is out of date, which matters only over HTTP. --repair updates it.", INDEX)
    return problems


def _warn_of_unused(catalog: Catalog) -> None:
    """Segments that no dataset uses are no fault, since editing a dataset leaves some."""
    if not catalog.datasets:
        return
    for model in catalog.models.values():
        datasets = [one for one in catalog.datasets.values() if catalog.asked(model.id, one.table)]
        keys = catalog.keys(datasets)
        manifests = catalog.coverage(model.id).manifests
        unused = [one for one in manifests if not contains(keys[one.kind], one.keys).any()]
        if unused:
            log.warning(
                "%s of features of %s belong to no dataset. If an extract or a copy was stopped, "
                "run it again. Otherwise they are of edited rows, and `store remove --abandoned` "
                "erases them.",
                spell_bytes(sum(manifest.size for manifest in unused)),
                model.label,
            )


def _gaps(location: Location, catalog: Catalog, view: View | None) -> Iterator[tuple[str, str]]:
    """The path and a description of each thing that a stopped run or a repair left undone."""
    if not catalog.datasets:
        yield "datasets", "The store has no dataset: a run did not finish, or all were removed."
    elif location.packed_backend and Folder(location.staging).list("manifests"):
        yield str(location.staging), f"An unfinished run has work in {location.staging}."
    for removal in read_removals(catalog.files):
        names = listing([*removal.datasets, *removal.models]) or "abandoned files"
        yield removal.path, f"The removal of {names} did not finish. Run it again."
    vocabularies = catalog.files.list("vocabularies")
    for model in catalog.models.values():
        if vocabulary_path(model.id) not in vocabularies:
            yield vocabulary_path(model.id), f"The vocabulary of {model.label} is missing."
    for dataset in catalog.datasets.values():
        if not any(done.dataset == dataset.name for done in catalog.extractions):
            yield dataset.path, f"No model is recorded as extracted for {dataset.name!r}."
    for row in coverage_of(catalog, view):
        if row["present"] < row["wanted"]:
            texts = f"{row['wanted'] - row['present']:,} of {row['wanted']:,} texts"
            message = f"{row['dataset']!r} lacks {row['feature']} for {texts} with {row['model']}."
            yield catalog.datasets[row["dataset"]].path, message
