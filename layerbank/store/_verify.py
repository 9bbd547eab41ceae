"""Checking every byte of a store, and dropping what is damaged."""

from __future__ import annotations

import logging
import os
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import NamedTuple

import pandas as pd

from layerbank.errors import DamagedStoreError
from layerbank.messages import listing, progress, spell_bytes
from layerbank.store import _pending, places
from layerbank.store import format as stored
from layerbank.store._catalog import Catalog
from layerbank.store._info import coverage_of
from layerbank.store.format import INDEX, MARKER, Manifest, ModelInfo, damaged, model_path, vocabulary_path
from layerbank.store.places import Folder, LinkError, Location
from layerbank.store.segments import open_array, verify_segment
from layerbank.store.writing import writing

log = logging.getLogger(__name__)


class _Problem(NamedTuple):
    path: str
    message: str
    drop: tuple[str, ...] = ()  # the files that a repair deletes, in order


def verify(store: str | os.PathLike[str], *, repair: bool = False) -> pd.DataFrame:
    """Check every checksum, and that each dataset has the features that were extracted for it.

    Returns a row for each problem: `path`, `problem`, and `status`, which is damaged, dropped or incomplete.
    With `repair`, damaged files are dropped, and the next `extract` computes only what they held.
    """
    location = Location.parse(store)
    catalog = Catalog(location.files(), tolerant=True)
    problems, dropped = list(_damage(catalog, catalog.manifests)), list[_Problem]()
    if repair and problems:
        problems, dropped = _drop_confirmed(location, {problem.path for problem in problems})
        catalog = Catalog(location.files(), tolerant=True)
    damage_remains = len(dropped) < len(problems)
    problems += _check_marker_and_index(location, catalog, repair)
    rows = [(one.path, one.message, "dropped" if one in dropped else "damaged") for one in problems]
    if not damage_remains:
        rows += [(path, message, "incomplete") for path, message in _gaps(location, catalog)]
        _warn_of_unused(catalog)
    catalog.warn_of_unknown("It is neither checked nor repaired.")
    return pd.DataFrame(rows, columns=["path", "problem", "status"])


def _drop_confirmed(location: Location, suspects: set[str]) -> tuple[list[_Problem], list[_Problem]]:
    """Check the suspect paths again as a writer. Returns the problems that remain, and those dropped.

    The first check can take hours, in which another process may have mended or finished those files.
    """
    with writing(location.path) as destination:
        destination.begin()
        catalog = destination.catalog(tolerant=True)
        again = [
            manifest
            for manifest in catalog.manifests
            if suspects & {manifest.path, model_path(manifest.model), vocabulary_path(manifest.model)}
        ]
        problems = [problem for problem in _damage(catalog, again) if problem.path in suspects]
        # A record that only a later release understands is never deleted.
        dropped = [problem for problem in problems if catalog.unknown.keys().isdisjoint(problem.drop)]
        destination.delete(*(path for problem in dropped for path in problem.drop))
        destination.finish()
    return problems, dropped


def _check_marker_and_index(location: Location, catalog: Catalog, repair: bool) -> list[_Problem]:
    """A repair writes these two again, since the other records say what they should hold."""
    marker, needed, is_stale = places.read_marker(catalog.files), catalog.needed_format, False

    def check_index() -> None:
        nonlocal is_stale  # which is no damage: release 1.0 and stopped runs leave an old index, or none
        index = places.read_index(catalog.files)
        is_stale = index is not None and index != places.build_index(catalog.files, index)

    problems = list(_attempt(check_index, INDEX))
    if marker and marker.format < needed:  # as one copied from another store can, letting older releases in
        message = f"{MARKER} says format {marker.format}, but the store needs {needed}."
        problems.insert(0, _Problem(MARKER, message))
    if repair and (problems or is_stale):
        with writing(location.path) as destination:
            destination.raise_format(needed)
            places.update_index(destination.files)
            destination.finish()
        log.info("%s and %s are up to date now.", MARKER, INDEX)
    elif is_stale:
        log.warning("%s is out of date, which matters only over HTTP. --repair updates it.", INDEX)
    return [] if repair else problems


def _attempt(check: Callable[[], object], path: str, *also_drop: str) -> Iterator[_Problem]:
    """The problem at `path`, if `check` finds damage. What lies behind a link may be sound."""
    try:
        check()
    except LinkError:
        raise
    except DamagedStoreError as error:
        yield _Problem(path, _without_advice(error), (path, *also_drop))


def _without_advice(error: DamagedStoreError) -> str:
    return str(error).partition(" `layerbank store verify")[0]


def _damage(catalog: Catalog, manifests: Sequence[Manifest]) -> Iterator[_Problem]:
    """Checks all records, and the segments of `manifests`."""
    for path, error in catalog.unreadable.items():
        segments = [f"segments/{stored.segment_id(path)}{suffix}" for suffix in stored.BACKENDS.values()]
        drop = (path, *segments) if path.startswith("manifests/") else (path,)
        yield _Problem(path, _without_advice(error), drop)
    # The segments of a model whose record is lost stay: they are used again once `extract` restores it.
    for done in catalog.extractions:
        if done.model not in catalog.models:
            message = f"The record of a model that was extracted for {done.dataset!r} is lost."
            yield _Problem(model_path(done.model), message, (done.path,))
        elif done.dataset not in catalog.datasets:
            message = f"The record of dataset {done.dataset!r} is lost."
            yield _Problem(done.path, message, (done.path,))
    tables = catalog.files.list("tables")
    for dataset in catalog.datasets.values():
        asked = [done.path for done in catalog.extractions if done.dataset == dataset.name]
        paths = sorted(stored.table_paths(dataset.table), key=lambda path: path not in tables)
        yield from _attempt(partial(_check_table, catalog, dataset, paths[0]), *paths, *asked, dataset.path)
    for path in _pending.record_paths(catalog.files):
        yield from _attempt(partial(_pending.read_pending, catalog.files, [path]), path)
    sound = []
    with progress("Checking", sum(manifest.size for manifest in manifests) / 1e6, "MB") as advance:
        for manifest in manifests:
            check = partial(verify_segment, catalog.files, manifest)
            problems = list(_attempt(check, manifest.path, manifest.segment_path))
            sound += [] if problems else [manifest]
            yield from problems
            advance(manifest.size / 1e6)
    vocabularies = catalog.files.list("vocabularies")
    for info in catalog.models.values():
        its_segments = [manifest for manifest in sound if manifest.model == info.id]
        yield from _wrong_shapes(catalog, info, its_segments)
        if vocabulary_path(info.id) in vocabularies:
            yield from _attempt(
                partial(_check_vocabulary, catalog, info, its_segments), vocabulary_path(info.id)
            )


def _check_table(catalog: Catalog, dataset: stored.DatasetInfo, path: str) -> None:
    table = catalog.table(dataset)  # in JSON, the checksum is the id
    if path.endswith(".parquet") and stored.table_id(table) != dataset.table:
        raise damaged(catalog.files.name(path), "does not match its file name")


def _wrong_shapes(catalog: Catalog, info: ModelInfo, sound: Sequence[Manifest]) -> Iterator[_Problem]:
    """Arrays that disagree with their model's record.

    A segment is at fault if others agree with the record. Else the record is, as it is cheap to replace.
    """

    def fits(manifest: Manifest, feature: str) -> bool:
        return manifest.arrays[feature].shape[-1] == catalog.width(info.id, feature)

    confirmed = {
        feature
        for manifest in catalog.coverage(info.id).manifests
        for feature in manifest.arrays
        if fits(manifest, feature)
    }
    arrays = [(feature, array) for manifest in sound for feature, array in manifest.arrays.items()]
    if wrong := [name for name, array in arrays if name not in confirmed or array.layers[-1] > info.depth]:
        asked = [done.path for done in catalog.extractions if done.model == info.id]
        message = f"The record of {info.label} disagrees with the shape of its {wrong[0]} arrays."
        yield _Problem(model_path(info.id), message, (*asked, model_path(info.id)))
        return
    for manifest in sound:
        if not all(fits(manifest, feature) for feature in manifest.arrays):
            message = f"{catalog.files.name(manifest.path)} does not fit its model."
            yield _Problem(manifest.path, message, (manifest.path, manifest.segment_path))


def _check_vocabulary(catalog: Catalog, info: ModelInfo, sound: Sequence[Manifest]) -> None:
    size, name = len(catalog.vocabulary(info)), stored.TOKENS.name
    for manifest in (manifest for manifest in sound if name in manifest.arrays):
        ends = manifest.offsets(name)
        (tokens,) = open_array(catalog.files, manifest, name).read([0], ends[:1], ends[-1:])
        if tokens[:, stored.TOKEN_ID].max() >= size:
            raise damaged(catalog.files.name(vocabulary_path(info.id)), "is cut short")


def _warn_of_unused(catalog: Catalog) -> None:
    """Segments that no dataset uses are no fault, since editing or removing a dataset leaves some."""
    for info in catalog.models.values() if catalog.datasets else ():
        keys = catalog.keys([one for one in catalog.datasets.values() if catalog.asked(info.id, one.table)])
        manifests = catalog.coverage(info.id).manifests
        if size := sum(m.size for m in manifests if not stored.contains(keys[m.kind], m.keys).any()):
            log.warning(
                "%s of features of %s belong to no dataset. If an extract or a copy was stopped, run it "
                "again. Otherwise they are of edited rows, and `store remove --abandoned` erases them.",
                spell_bytes(size),
                info.label,
            )


def _gaps(location: Location, catalog: Catalog) -> Iterator[tuple[str, str]]:
    """The path and a description of each thing that a stopped run or a repair left undone."""
    if not catalog.datasets:
        yield "datasets", "The store has no dataset: a run did not finish, or all were removed."
    elif location.packed_backend and Folder(location.staging).list("manifests"):
        yield str(location.staging), f"An unfinished run has work in {location.staging}."
    for removal in _pending.read_removals(catalog.files):
        names = listing([*removal.datasets, *removal.models]) or "abandoned files"
        yield removal.path, f"The removal of {names} did not finish. Run it again."
    vocabularies = catalog.files.list("vocabularies")
    for info in catalog.models.values():
        if vocabulary_path(info.id) not in vocabularies:
            yield vocabulary_path(info.id), f"The vocabulary of {info.label} is missing."
    for dataset in catalog.datasets.values():
        if not any(done.dataset == dataset.name for done in catalog.extractions):
            yield dataset.path, f"No model is recorded as extracted for {dataset.name!r}."
    for row in coverage_of(catalog):
        if row["present"] < row["wanted"]:
            lacking = f"{row['wanted'] - row['present']:,} of {row['wanted']:,}"
            message = f"{row['dataset']!r} lacks {row['feature']} for {lacking} texts with {row['model']}."
            yield catalog.datasets[row["dataset"]].path, message
