"""A store's records as they stood when it was opened."""

from __future__ import annotations

import logging
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import cached_property, lru_cache, partial
from typing import Any, TypeVar

import numpy as np
import pandas as pd

from layerbank.data.table import BadRow, Dataset
from layerbank.errors import DamagedStoreError, LayerbankError
from layerbank.options import SITES
from layerbank.store import format as stored
from layerbank.store._tables import StoredTable
from layerbank.store.format import (
    TOKENS,
    Coverage,
    DatasetInfo,
    Derivation,
    Extraction,
    Manifest,
    ModelInfo,
    damaged,
    decode,
)
from layerbank.store.places import Files, Index, no_store, read_backend, sound_index
from layerbank.store.segments import ChunkedArray, SparseArray, open_array

T = TypeVar("T")

_ATTEMPTS = 3  # since a merge can replace manifests between their listing and their reading

log = logging.getLogger(__name__)


class Catalog:
    """The records of a store, and the way from them to its tables and arrays."""

    def __init__(
        self,
        files: Files,
        backend: str | None = None,
        *,
        tolerant: bool = False,
        lazy: bool = False,
    ) -> None:
        """`backend` is given for a store that may not have been created yet.

        With `tolerant`, damaged records are put in `unreadable` and raise no error.
        With `lazy`, the manifests that the index covers are read only when they are needed.
        """
        backend = backend or read_backend(files)
        if backend is None:
            raise no_store(files)
        self.files = files
        self.backend = backend
        self.unreadable: dict[str, DamagedStoreError] = {}
        # What readers were warned of, by a model's id and a dataset's name, or "" for any dataset.
        self.doubts: dict[tuple[str, str], list[str]] = {}

        # What has been read is kept, since rows are often read one by one.
        self.stored_table = lru_cache(16)(partial(StoredTable, files))
        self.vocabulary = lru_cache(16)(partial(_read_vocabulary, files))
        self._open_array = lru_cache(4096)(partial(open_array, files))
        self._token_table = lru_cache(256)(partial(_read_tokens, self._open_array))
        self._coverage_of = lru_cache(256)(Coverage)
        self._coverages: dict[str, Coverage] = {}  # by model
        self._pad_lengths: dict[tuple[str, str], int] = {}  # by model and dataset

        self._index = sound_index(files) if lazy else None
        self._deferred: set[str] = set()  # the paths of the manifests that were not read at once
        self._deferred_manifests: dict[str, Manifest] = {}  # those that have been read since
        self._read_all(self._index if self._index and files.static else files)
        if not tolerant:
            self._raise_damage()

    def _read_all(self, source: Files | Index) -> None:
        # In the reverse of the order of writing, so that what a record refers to is seen too.
        datasets = self._records(source, "datasets", DatasetInfo.parse)
        self.datasets = {dataset.name: dataset for dataset in datasets}
        self.extractions = self._records(source, "extractions", Extraction.parse)
        self._first_manifests = self._records(source, "manifests", Manifest.parse)
        self.derivations = self._records(
            source, "derivations", Derivation.parse
        )  # replaced ones too
        self._derived = stored.current_derivations(self.derivations)
        self.pins = {pin.name: pin for pin in self._records(source, "pins", stored.Pin.parse)}
        self.models = _with_unique_labels(self._records(source, "models", stored.parse_model))

    def _raise_damage(self) -> None:
        if self.unreadable:
            raise next(iter(self.unreadable.values()))

    def read_datasets(self) -> dict[str, DatasetInfo]:
        """The datasets as they are now, and not as they were at the opening."""
        datasets = self._records(self.files, "datasets", DatasetInfo.parse)
        self._raise_damage()
        return {dataset.name: dataset for dataset in datasets}

    def _records(self, source: Files | Index, folder: str, parse: Callable[[Any], T]) -> list[T]:
        for _ in range(_ATTEMPTS):
            paths = sorted(filter(stored.is_record, source.list(folder)))
            if folder == "manifests" and self._index:
                self._deferred = self._index.keys.keys() & paths
                paths = [path for path in paths if path not in self._deferred]
                source = self.files
            found = source.read(paths)
            if len(found) == len(paths):
                return self._parsed(found, parse)
        absent = min(set(paths) - set(found))
        raise LayerbankError(
            f"{self.files.name(absent)} is listed but cannot be read. "
            "If another process is changing the store, try again when it has finished."
        )

    def _parsed(self, found: dict[str, bytes], parse: Callable[[Any], T]) -> list[T]:
        """Empties `found` as it goes, to hold less."""
        records = []
        for path in list(found):
            name = self.files.name(path)
            try:
                record: Any = decode(name, found.pop(path), parse)
                if stored.path_of(record) != path:
                    raise damaged(name, "does not match its file name")
                records.append(record)
            except DamagedStoreError as error:
                self.unreadable[path] = error
        return records

    def _read_deferred(self, paths: set[str]) -> list[Manifest] | None:
        """Manifests that were not read at the opening, or None if one has gone since."""
        wanted = sorted(path for path in paths if path not in self._deferred_manifests)
        found = self.files.read(wanted)
        if len(found) < len(wanted):
            return None
        for manifest in self._parsed(found, Manifest.parse):
            self._deferred_manifests[manifest.path] = manifest
        for path in wanted:
            if path in self.unreadable:
                raise self.unreadable[path]
        return [self._deferred_manifests[path] for path in sorted(paths)]

    @cached_property
    def manifests(self) -> list[Manifest]:
        if self._index is None:
            return self._first_manifests
        paths = self._deferred
        for attempt in range(_ATTEMPTS):
            # After a merge, and on the Hub, a listing can show what the index does not.
            if attempt or self.files.static:
                listed = set(filter(stored.is_record, self.files.list("manifests")))
                paths = listed - {manifest.path for manifest in self._first_manifests}
            deferred = self._read_deferred(paths)
            if deferred is not None:
                return self._first_manifests + deferred
        raise LayerbankError(
            f"{self.files.location} lacks a manifest that it lists. Open it again. If it is on a "
            f"web server, its upload is unfinished or its {stored.INDEX} is out of date."
        )

    @property
    def has_all_manifests(self) -> bool:
        return not self._deferred or "manifests" in vars(self)

    @property
    def paths(self) -> tuple[list[str], list[str]]:
        """Those of the manifests, the newest last, and those of the models and datasets."""
        manifests = [*self._deferred, *(manifest.path for manifest in self._first_manifests)]
        records = [*self.models.values(), *self.datasets.values()]
        return sorted(manifests), [stored.path_of(record) for record in records]

    def derived(self, model: str, site: str) -> dict[int, Derivation]:
        """How each layer of a site was derived. Empty for a site of `extract`."""
        return self._derived.get((model, site), {})

    @cached_property
    def current_derivations(self) -> dict[str, Derivation]:
        """By id."""
        return {one.id: one for layers in self._derived.values() for one in layers.values()}

    def counts(self, manifest: Manifest) -> bool:
        """False for a segment of a derived site that was replaced, or whose record is lost."""
        return not manifest.derivation or manifest.derivation in self.current_derivations

    def _of_model(self, manifests: Iterable[Manifest], model: str) -> tuple[Manifest, ...]:
        return tuple(one for one in manifests if one.model == model and self.counts(one))

    def coverage(self, model: str) -> Coverage:
        if model not in self._coverages:
            self._coverages[model] = Coverage(self._of_model(self.manifests, model))
        return self._coverages[model]

    def coverage_near(self, model: str, key: np.ndarray) -> Coverage:
        """The coverage of only those segments that may hold one key, by the index."""
        if self._index is None or "manifests" in vars(self):
            return self.coverage(model)
        candidates = self._read_deferred(self._index.candidates(key) & self._deferred)
        if candidates is None:
            return self.coverage(model)
        manifests = self._first_manifests + candidates
        return self._coverage_of(self._of_model(manifests, model))

    def choose_dataset(self, name: str | None) -> DatasetInfo:
        if name is None and len(self.datasets) == 1:
            return next(iter(self.datasets.values()))
        if isinstance(name, str) and name in self.datasets:
            return self.datasets[name]
        raise self.no_choice("dataset", "--dataset", name, sorted(self.datasets))

    def no_choice(
        self, noun: str, option: str, name: str | None, candidates: list[str]
    ) -> LayerbankError:
        """The error for a model or a dataset that is unknown or, without a `name`, ambiguous."""
        store = self.files.location
        if not candidates:
            return LayerbankError(f"{store} has no {noun} yet. Add one with `layerbank extract`.")
        problem = f"no {noun} {name!r}" if name else f"more than one {noun} that could be meant"
        choices = ", ".join(candidates)
        return LayerbankError(f"{store} has {problem}. Choose with {option}: {choices}.")

    def table(self, dataset: DatasetInfo) -> pd.DataFrame:
        return self.stored_table(dataset).frame

    def dataset(self, info: DatasetInfo) -> Dataset:
        """The dataset as it was read, to extract from again."""
        table = self.table(info)
        ids = table["id"]
        bad_rows = tuple(BadRow(row, ids.iat[row], reason) for row, reason in info.bad_rows)
        return Dataset(info.name, table, bad_rows, schema=self.stored_table(info).info.schema)

    def keys(self, datasets: Iterable[DatasetInfo]) -> dict[str, np.ndarray]:
        """The sorted keys of each kind in these datasets."""
        return sorted_keys(self.stored_table(dataset).columns for dataset in datasets)

    def asked(self, model: str, table: str) -> list[Extraction]:
        """The records of what was extracted for a model and a table."""
        return [done for done in self.extractions if (done.model, done.table) == (model, table)]

    def skipped(self, model: str, dataset: DatasetInfo) -> dict[int, str]:
        """The reason for each row that has no features for the model."""
        reasons: dict[int, str] = {}
        for done in self.asked(model, dataset.table):
            reasons.update(done.skipped)
        return reasons | dict(dataset.bad_rows)

    def kept(self, model: str, dataset: DatasetInfo) -> np.ndarray:
        """[row]: False where the row was skipped for the model."""
        rows = np.arange(len(self.table(dataset)))
        return ~np.isin(rows, list(self.skipped(model, dataset)))

    def pad_length(self, model: str, dataset: DatasetInfo) -> int:
        """The tokens of the dataset's longest stored sentence or paraphrase."""
        key = model, dataset.name
        if key not in self._pad_lengths:
            columns = self.stored_table(dataset).columns
            cells = stored.distinct_cells(columns, "pad", self.kept(model, dataset))
            lengths = self.coverage(model).token_counts(cells.keys)
            self._pad_lengths[key] = int(lengths.max(initial=0))
        return self._pad_lengths[key]

    def superseded(self, dataset: DatasetInfo) -> list[str]:
        """The files that a dataset's new version frees.

        The version that it replaces stays, since readers may have that open.
        """
        if self.datasets.get(dataset.name, dataset).table == dataset.table:
            return []
        in_use = {dataset.table, *(other.table for other in self.datasets.values())}
        versions = [done for done in self.extractions if done.dataset == dataset.name]
        old = [done for done in versions if done.table not in in_use]
        tables = dict.fromkeys(path for done in old for path in stored.table_paths(done.table))
        # A model's record stays until its next run, so that `verify` knows what it lacks.
        rerun = {done.model for done in versions if done.table in in_use}
        return [*tables, *(done.path for done in old if done.model in rerun)]

    def sites(self, models: Iterable[ModelInfo]) -> list[str]:
        """Those that `extract` knows, and then any others that the store has for these models."""
        ids = {model.id for model in models}
        others = {site for model in ids for site in self.coverage(model).site_widths}
        others.update(*(done.sites for done in self.extractions if done.model in ids))
        return [*SITES, *sorted(others.difference(SITES))]

    def width(self, model: str, feature: str) -> int:
        """Of a feature's arrays. A site's is not in the model's record, but in its manifests."""
        site = stored.feature_named(feature).site
        if site == "hidden":
            return self.models[model].width_of(feature)
        if derived := self.derived(model, site):
            return derived[min(derived)].width
        return self.coverage(model).site_widths.get(site, 0)

    def is_sparse(self, model: str, site: str) -> bool:
        return any(one.sparse for one in self.derived(model, site).values())

    def fits(self, manifest: Manifest, feature: str) -> bool:
        """Whether an array is as the record of its model, or of its derivation, says."""
        array = manifest.arrays[feature]
        is_sparse = self.is_sparse(manifest.model, stored.feature_named(feature).site)
        return array.shape[-1] == self.width(manifest.model, feature) and array.sparse == is_sparse

    def array(self, manifest: Manifest, feature: str) -> ChunkedArray | SparseArray:
        if not self.fits(manifest, feature):
            raise damaged(self.files.name(manifest.path), "does not fit its model")
        if feature == stored.SURPRISAL.name:
            self._doubt_surprisal(self.models[manifest.model])
        return self._open_array(manifest, feature)

    def doubt(self, model: ModelInfo, sentence: str, dataset: str = "") -> None:
        """Warn, once, that a model's values may not be those that the reader expects."""
        voiced = self.doubts.setdefault((model.id, dataset), [])
        if sentence not in voiced:
            voiced.append(sentence)
            log.warning("%s", sentence)

    def _doubt_surprisal(self, model: ModelInfo) -> None:
        release = str(model.versions.get("layerbank"))
        if "16" in model.precision and release.startswith(("1.0.", "1.1.")):
            self.doubt(
                model,
                f"{model.label} entered this store before layerbank 1.2, when surprisal in "
                f"{model.precision} could be off by several bits a token. Remove the model with "
                "`layerbank store remove`, and extract it again.",
            )

    def tokens(self, manifest: Manifest) -> np.ndarray:
        """The token table of a whole segment."""
        self.array(manifest, TOKENS.name)  # which checks its width
        return self._token_table(manifest)


def sorted_keys(tables: Iterable[dict[str, stored.Column]]) -> dict[str, np.ndarray]:
    """The distinct keys of each kind in the text columns of some tables."""
    keys = dict.fromkeys(stored.KEY_KINDS, np.empty(0, stored.KEY))
    for columns in tables:
        for kind in keys:
            each = [one.keys(kind, np.flatnonzero(one.has(kind))) for one in columns.values()]
            keys[kind] = np.unique(np.concatenate([keys[kind], *each]))
    return keys


def _with_unique_labels(models: Sequence[ModelInfo]) -> dict[str, ModelInfo]:
    """By id. Two writers can give the same label to different models at the same moment."""
    uses = Counter(info.label for info in models)
    unique = {}
    for info in sorted(models, key=lambda info: info.label):
        is_shared = uses[info.label] > 1
        unique[info.id] = replace(info, label=f"{info.label}#{info.id[:7]}") if is_shared else info
    return unique


def _read_vocabulary(files: Files, model: ModelInfo) -> list[str]:
    path = stored.vocabulary_path(model.id)
    data = files.read([path]).get(path)
    if data is None:
        raise damaged(files.name(path), "is missing")
    return decode(files.name(path), data, lambda record: list(map(str, record)))


def _read_tokens(
    opener: Callable[[Manifest, str], ChunkedArray | SparseArray], manifest: Manifest
) -> np.ndarray:
    offsets = manifest.offsets(TOKENS.name)
    return opener(manifest, TOKENS.name).read([0], offsets[:1], offsets[-1:])[0]
