"""Finding a store's damaged files, each with what must be deleted to be rid of it."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import NamedTuple

from layerbank.errors import DamagedStoreError
from layerbank.messages import progress
from layerbank.store import _pending
from layerbank.store import format as stored
from layerbank.store._catalog import Catalog
from layerbank.store.format import Manifest, ModelInfo, damaged, model_path, vocabulary_path
from layerbank.store.places import LinkError
from layerbank.store.segments import open_array, verify_segment


class Problem(NamedTuple):
    path: str
    message: str
    drop: tuple[str, ...] = ()  # the files that a repair deletes, in order


def find_damage(catalog: Catalog, manifests: Sequence[Manifest]) -> Iterator[Problem]:
    """Checks all records and tables, and the segments of `manifests`."""
    yield from _damaged_records(catalog)
    yield from _damaged_tables(catalog)
    sound = []
    with progress("Checking", sum(manifest.size for manifest in manifests) / 1e6, "MB") as advance:
        for manifest in manifests:
            check = partial(verify_segment, catalog.files, manifest)
            problems = attempt(check, manifest.path, manifest.segment_path)
            if not problems:
                sound.append(manifest)
            yield from problems
            advance(manifest.size / 1e6)
    vocabularies = catalog.files.list("vocabularies")
    for model in catalog.models.values():
        segments = [manifest for manifest in sound if manifest.model == model.id]
        yield from _wrong_shapes(catalog, model, segments)
        path = vocabulary_path(model.id)
        if path in vocabularies:
            yield from attempt(partial(_check_vocabulary, catalog, model, segments), path)


def attempt(check: Callable[[], object], path: str, *also_drop: str) -> list[Problem]:
    """The problem at `path`, if `check` finds damage."""
    try:
        check()
    except LinkError:  # what lies behind a link may be sound
        raise
    except DamagedStoreError as error:
        return [Problem(path, _without_advice(error), (path, *also_drop))]
    return []


def _without_advice(error: DamagedStoreError) -> str:
    return str(error).partition(" `layerbank store verify")[0]


def _damaged_records(catalog: Catalog) -> Iterator[Problem]:
    for path, error in catalog.unreadable.items():
        drop = [path]
        if path.startswith("manifests/"):
            segment = f"segments/{stored.segment_id(path)}"
            drop += [segment + ending for ending in stored.BACKENDS.values()]
        yield Problem(path, _without_advice(error), tuple(drop))
    # The segments of a lost model stay: they are used again once `extract` restores its record.
    for done in catalog.extractions:
        if done.model not in catalog.models:
            message = f"The record of a model that was extracted for {done.dataset!r} is lost."
            yield Problem(model_path(done.model), message, (done.path,))
        elif done.dataset not in catalog.datasets:
            message = f"The record of dataset {done.dataset!r} is lost."
            yield Problem(done.path, message, (done.path,))
    for path in _pending.record_paths(catalog.files):
        yield from attempt(partial(_pending.read_pending, catalog.files, [path]), path)


def _damaged_tables(catalog: Catalog) -> Iterator[Problem]:
    tables = catalog.files.list("tables")
    for dataset in catalog.datasets.values():
        asked = [done.path for done in catalog.extractions if done.dataset == dataset.name]
        # The form that is there comes first.
        paths = sorted(stored.table_paths(dataset.table), key=lambda path: path not in tables)
        check = partial(_check_table, catalog, dataset, paths[0])
        yield from attempt(check, *paths, *asked, dataset.path)


def _check_table(catalog: Catalog, dataset: stored.DatasetInfo, path: str) -> None:
    table = catalog.table(dataset)  # in JSON, the checksum is the id
    if path.endswith(".parquet") and stored.table_id(table) != dataset.table:
        raise damaged(catalog.files.name(path), "does not match its file name")


def _wrong_shapes(
    catalog: Catalog, model: ModelInfo, sound: Sequence[Manifest]
) -> Iterator[Problem]:
    """Arrays that disagree with their model's record.

    A segment is at fault if others agree with the record. Else the record is: it is cheap to
    replace.
    """
    sound = list(filter(catalog.counts, sound))
    confirmed = set[str]()
    for manifest in catalog.coverage(model.id).manifests:
        confirmed.update(feature for feature in manifest.arrays if catalog.fits(manifest, feature))
    wrong = [
        feature
        for manifest in sound
        if not manifest.derivation
        for feature, array in manifest.arrays.items()
        if feature not in confirmed or array.layers[-1] > model.depth
    ]
    if wrong:
        asked = [done.path for done in catalog.extractions if done.model == model.id]
        message = f"The record of {model.label} disagrees with the shape of its {wrong[0]} arrays."
        yield Problem(model_path(model.id), message, (*asked, model_path(model.id)))
        return
    for manifest in sound:
        if not all(catalog.fits(manifest, feature) for feature in manifest.arrays):
            message = f"{catalog.files.name(manifest.path)} does not fit its model."
            yield Problem(manifest.path, message, (manifest.path, manifest.segment_path))


def _check_vocabulary(catalog: Catalog, model: ModelInfo, sound: Sequence[Manifest]) -> None:
    size = len(catalog.vocabulary(model))
    for manifest in sound:
        if stored.TOKENS.name in manifest.arrays:
            offsets = manifest.offsets(stored.TOKENS.name)
            array = open_array(catalog.files, manifest, stored.TOKENS.name)
            (tokens,) = array.read([0], offsets[:1], offsets[-1:])
            if tokens[:, stored.TOKEN_ID].max() >= size:
                raise damaged(catalog.files.name(vocabulary_path(model.id)), "is cut short")
