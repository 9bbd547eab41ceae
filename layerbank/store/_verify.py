"""Checking every byte of a store, and dropping what is damaged."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial

import pandas as pd

from layerbank._progress import progress
from layerbank.errors import DamagedStoreError
from layerbank.store._catalog import Catalog
from layerbank.store._files import Files
from layerbank.store._format import BACKENDS, model_path, table_path, vocabulary_path
from layerbank.store._info import coverage_of
from layerbank.store._location import Location
from layerbank.store._segment import verify_segment
from layerbank.store._writing import writing


@dataclass(frozen=True)
class _Problem:
    path: str
    message: str
    drop: tuple[str, ...]  # what a repair deletes, in order


def verify(store: str | os.PathLike[str], *, repair: bool = False) -> pd.DataFrame:
    """Check every checksum, and that each dataset has the features that were extracted for it.

    Returns one row a problem: `path`, `problem`, and `status`, which is damaged, dropped or incomplete.
    With `repair`, damaged files are dropped, and the next `extract` computes only what they held.
    """
    location = Location.parse(store)
    catalog = Catalog(location.files(), tolerant=True)
    problems = list(_damage(catalog))
    if repair and problems:
        with writing(store) as destination:
            for path in (path for problem in problems for path in problem.drop):
                destination.delete(path)
            destination.finish()
        catalog = Catalog(location.files(), tolerant=True)
    rows = [(problem.path, problem.message, "dropped" if repair else "damaged") for problem in problems]
    if repair or not problems:
        rows += _gaps(catalog)
    return pd.DataFrame(rows, columns=["path", "problem", "status"])


def _attempt(check: Callable[[], object], *drop: str) -> Iterator[_Problem]:
    try:
        check()
    except DamagedStoreError as error:
        yield _Problem(drop[0], _first_sentence(error), drop)


def _first_sentence(error: DamagedStoreError) -> str:
    return str(error).partition(" `layerbank store verify")[0]


def _segments_named_like(path: str) -> tuple[str, ...]:
    segment = path.removeprefix("manifests/").removesuffix(".json")
    return tuple(
        f"segments/{segment}{suffix}" for suffix in BACKENDS.values() if path.startswith("manifests/")
    )


def _damage(catalog: Catalog) -> Iterator[_Problem]:
    files: Files = catalog.files
    for path, error in catalog.unreadable.items():
        yield _Problem(path, _first_sentence(error), (path, *_segments_named_like(path)))
    # The segments of a model whose record is lost stay: they are used again once `extract` restores it.
    for done in catalog.extractions:
        if done.model not in catalog.models:
            message = f"The record of a model that was extracted for {done.dataset!r} is lost."
            yield _Problem(model_path(done.model), message, (done.path,))
        elif done.dataset not in catalog.datasets:
            message = f"The record of dataset {done.dataset!r} is lost."
            yield _Problem(done.path, message, (done.path,))
    for dataset in catalog.datasets.values():
        asked = [done.path for done in catalog.extractions if done.dataset == dataset.name]
        yield from _attempt(partial(catalog.table, dataset), table_path(dataset.table), *asked, dataset.path)
    vocabularies = files.list("vocabularies")
    for info in catalog.models.values():
        if vocabulary_path(info.id) in vocabularies:
            yield from _attempt(partial(catalog.vocabulary, info), vocabulary_path(info.id))
    with progress("Checking", sum(manifest.size for manifest in catalog.manifests) / 1e6, "MB") as advance:
        for manifest in catalog.manifests:
            yield from _attempt(
                partial(verify_segment, files, manifest), manifest.path, manifest.segment_path
            )
            advance(manifest.size / 1e6)


def _gaps(catalog: Catalog) -> Iterator[tuple[str, str, str]]:
    vocabularies = catalog.files.list("vocabularies")
    for info in catalog.models.values():
        if vocabulary_path(info.id) not in vocabularies:
            yield vocabulary_path(info.id), f"The vocabulary of {info.label} is missing.", "incomplete"
    for dataset in catalog.datasets.values():
        if not any(done.dataset == dataset.name for done in catalog.extractions):
            yield dataset.path, f"No model is recorded as extracted for {dataset.name!r}.", "incomplete"
    for row in coverage_of(catalog):
        if row["present"] < row["wanted"]:
            lacking = f"{row['wanted'] - row['present']:,} of {row['wanted']:,}"
            message = f"{row['dataset']!r} lacks {row['feature']} for {lacking} texts with {row['model']}."
            yield catalog.datasets[row["dataset"]].path, message, "incomplete"
