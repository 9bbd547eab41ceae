"""A store's records as they stood when it was opened."""

from __future__ import annotations

import logging
from collections import Counter
from collections.abc import Callable, Container, Sequence
from dataclasses import replace
from functools import cached_property, lru_cache, partial
from typing import Any, TypeVar

import numpy as np
import pandas as pd

from layerbank.data.table import BadRow, Dataset
from layerbank.errors import DamagedStoreError, LayerbankError
from layerbank.store import format as stored
from layerbank.store._tables import StoredTable
from layerbank.store.format import TOKENS, Coverage, DatasetInfo, Manifest, ModelInfo, damaged, decode
from layerbank.store.places import Files, Index, no_store, read_backend, sound_index
from layerbank.store.segments import ChunkedArray, open_array

T = TypeVar("T")

log = logging.getLogger(__name__)


class Catalog:
    """The records of a store, and the way from them to its tables and arrays."""

    def __init__(
        self, files: Files, backend: str | None = None, *, tolerant: bool = False, lazy: bool = False
    ) -> None:
        """`backend` is given for a store that may not have been created yet.

        With `tolerant`, damaged records are put in `unreadable` and raise no error.
        With `lazy`, for readers, the manifests that the index covers are read only when they are needed.
        """
        backend = backend or read_backend(files)
        if backend is None:
            raise no_store(files)
        self.files, self.backend = files, backend
        self.unreadable: dict[str, DamagedStoreError] = {}
        # The path and the model of each record that holds something of a later release.
        self.unknown: dict[str, str] = {}
        self.chosen_names: set[str] = set()  # of models, so that a doubt about one is voiced once
        # What has been read is kept, since rows are often read one by one.
        self.stored_table = lru_cache(16)(partial(StoredTable, files))
        self.vocabulary = lru_cache(16)(partial(_read_vocabulary, files))
        self._open_array = lru_cache(4096)(partial(open_array, files))
        self._token_table = lru_cache(256)(partial(_read_tokens, self._open_array))
        self._doubt_surprisal = lru_cache(64)(_doubt_surprisal)  # so that it warns once
        self._coverage_of = lru_cache(256)(Coverage)
        self._coverages: dict[str, Coverage] = {}  # by model
        self._pad_lengths: dict[tuple[str, str], int] = {}  # by model and dataset
        self._index = sound_index(files) if lazy else None
        source = self._index if self._index and files.static else files
        # In the reverse of the order of writing, so that what a record refers to is seen too.
        self.datasets = {info.name: info for info in self._records(source, "datasets", DatasetInfo.parse)}
        self.extractions = self._records(source, "extractions", stored.Extraction.parse)
        self._unread: set[str] = set()  # the paths of the manifests that were put off
        self._read_later: dict[str, Manifest | None] = {}  # None for one of a later release
        self._read = self._records(source, "manifests", Manifest.parse)
        self.unknown |= {done.path: done.model for done in self.extractions if done.unknown}
        self.unknown |= {manifest.path: manifest.model for manifest in self._read if manifest.unknown}
        self.pins = {pin.name: pin for pin in self._records(source, "pins", stored.Pin.parse)}
        models = self._records(source, "models", stored.parse_model)
        if self.unreadable and not tolerant:
            raise next(iter(self.unreadable.values()))
        # Two writers can give the same label to different models at the same moment.
        uses = Counter(info.label for info in models)
        self.models = {
            info.id: replace(info, label=f"{info.label}#{info.id[:7]}") if uses[info.label] > 1 else info
            for info in sorted(models, key=lambda info: info.label)
        }

    def read_datasets(self) -> dict[str, DatasetInfo]:
        """The datasets as they are now, and not as they were at the opening."""
        datasets = self._records(self.files, "datasets", DatasetInfo.parse)
        if self.unreadable:
            raise next(iter(self.unreadable.values()))
        return {dataset.name: dataset for dataset in datasets}

    def _records(self, source: Files | Index, folder: str, parse: Callable[[Any], T]) -> list[T]:
        # A compaction can replace manifests between the listing and the reading.
        for _ in range(3):
            paths = [path for path in sorted(source.list(folder)) if stored.is_record(path)]
            if folder == "manifests" and self._index:
                self._unread = self._index.keys.keys() & paths
                paths, source = [path for path in paths if path not in self._unread], self.files
            found = source.read(paths)
            if len(found) == len(paths):
                break
        else:
            raise LayerbankError(
                f"{self.files.name(min(set(paths) - set(found)))} is listed but cannot be read. "
                "If another process is changing the store, try again when it has finished."
            )
        return self._parsed(found, parse)

    def _parsed(self, found: dict[str, bytes], parse: Callable[[Any], T]) -> list[T]:
        """Empties `found` as it goes, to hold less."""
        records = []
        for path in list(found):
            try:
                record: Any = decode(self.files.name(path), found.pop(path), parse)
                if stored.path_of(record) != path:
                    raise damaged(self.files.name(path), "does not match its file name")
                records.append(record)
            except DamagedStoreError as error:
                self.unreadable[path] = error
            except stored.UnknownRecordError as unknown:
                self.unknown[path] = unknown.model
        return records

    def _read_manifests(self, paths: set[str]) -> list[Manifest] | None:
        """Manifests that were put off at the opening, or None if one has gone since."""
        wanted = sorted(path for path in paths if path not in self._read_later)
        found = self.files.read(wanted)
        if len(found) < len(wanted):
            return None
        manifests = {manifest.path: manifest for manifest in self._parsed(found, Manifest.parse)}
        for path in wanted:
            if path in self.unreadable:
                raise self.unreadable[path]
            self._read_later[path] = manifests.get(path)
        return [manifest for path in sorted(paths) if (manifest := self._read_later[path])]

    @cached_property
    def manifests(self) -> list[Manifest]:
        if self._index is None:
            return self._read
        paths = self._unread
        for attempt in range(3):
            # After a compaction, and on the Hub, a listing can show what the index does not.
            if attempt or self.files.static:
                listed = filter(stored.is_record, self.files.list("manifests"))
                paths = set(listed) - {manifest.path for manifest in self._read}
            if (late := self._read_manifests(paths)) is not None:
                return self._read + late
        raise LayerbankError(
            f"{self.files.location} lacks a manifest that it lists. Open it again. If it is on a web "
            f"server, its upload is unfinished or its {stored.INDEX} is out of date."
        )

    @property
    def has_all_manifests(self) -> bool:
        return not self._unread or "manifests" in vars(self)

    @property
    def paths(self) -> tuple[list[str], list[str]]:
        """Those of the manifests, the newest last, and those of the models and datasets."""
        manifests = sorted([*self._unread, *(manifest.path for manifest in self._read)])
        return manifests, list(map(stored.path_of, [*self.models.values(), *self.datasets.values()]))

    def coverage(self, model: str) -> Coverage:
        if model not in self._coverages:
            self._coverages[model] = Coverage(one for one in self.manifests if one.model == model)
        return self._coverages[model]

    def coverage_near(self, model: str, key: np.ndarray) -> Coverage:
        """The coverage of only those segments that may hold one key, by the index."""
        if self._index is None or "manifests" in vars(self):
            return self.coverage(model)
        paths = self._index.candidates(key) & self._unread
        if (late := self._read_manifests(paths)) is None:
            return self.coverage(model)
        return self._coverage_of(tuple(one for one in self._read + late if one.model == model))

    @property
    def needed_format(self) -> int:
        records = [*self.datasets.values(), *self.extractions, *self.models.values()]
        parquet = any(path.endswith(".parquet") for path in self.files.list("tables"))
        return max([1 + parquet, *map(stored.format_of, records), *(one.format for one in self.manifests)])

    def warn_of_unknown(self, consequence: str, ignored_models: Container[str] = ()) -> None:
        paths = [path for path, model in self.unknown.items() if model not in ignored_models]
        paths += [
            path
            for path in sorted(self.files.list())
            if path.partition("/")[0] not in (*stored.FOLDERS, "pending", stored.MARKER, stored.INDEX)
            and path.endswith(".json")
            and not path.startswith(".")
        ]
        if paths:
            arrays = sorted({name for m in self.manifests if m.path in paths for name in m.unknown})
            named = [f"the array {name!r}" for name in arrays] + [repr(path) for path in paths]
            log.warning(
                "%s holds data that this release does not know, such as %s. %s Upgrade layerbank.",
                self.files.location,
                ", ".join(named[:3]),
                consequence,
            )

    def choose_dataset(self, name: str | None) -> DatasetInfo:
        if name is None and len(self.datasets) == 1:
            return next(iter(self.datasets.values()))
        if name in self.datasets:
            return self.datasets[name]
        raise self.no_choice("dataset", "--dataset", name, sorted(self.datasets))

    def no_choice(self, noun: str, option: str, name: str | None, candidates: list[str]) -> LayerbankError:
        if not candidates:
            return LayerbankError(
                f"{self.files.location} has no {noun} yet. Add one with `layerbank extract`."
            )
        problem = f"has no {noun} {name!r}" if name else f"has more than one {noun} that could be meant"
        return LayerbankError(
            f"{self.files.location} {problem}. Choose with {option}: {', '.join(candidates)}."
        )

    def table(self, dataset: DatasetInfo) -> pd.DataFrame:
        return self.stored_table(dataset).frame

    def dataset(self, info: DatasetInfo) -> Dataset:
        """The dataset as it was read, to extract from again."""
        table = self.table(info)
        bad_rows = tuple(BadRow(row, table["id"].iat[row], reason) for row, reason in info.bad_rows)
        return Dataset(
            info.name, table, bad_rows, (), info.texts, info.has_words, info.context, info.conversations
        )

    def keys(self, datasets: Sequence[DatasetInfo]) -> dict[str, np.ndarray]:
        """The sorted keys of each kind in these datasets."""
        keys = dict.fromkeys(stored.KEY_KINDS, np.empty(0, stored.KEY))
        for dataset in datasets:
            columns, every_row = self.stored_table(dataset).columns, np.ones(dataset.rows, bool)
            for kind in keys:
                keys[kind] = np.union1d(keys[kind], stored.distinct_cells(columns, kind, every_row).keys)
        return keys

    def asked(self, model: str, table: str) -> list[stored.Extraction]:
        return [done for done in self.extractions if (done.model, done.table) == (model, table)]

    def skipped(self, model: str, dataset: DatasetInfo) -> dict[int, str]:
        """The reason for each row that has no features for the model."""
        reasons = {row: reason for done in self.asked(model, dataset.table) for row, reason in done.skipped}
        return reasons | dict(dataset.bad_rows)

    def kept(self, model: str, dataset: DatasetInfo) -> np.ndarray:
        """[row]: False where the row was skipped for the model."""
        return ~np.isin(np.arange(len(self.table(dataset))), list(self.skipped(model, dataset)))

    def pad_length(self, model: str, dataset: DatasetInfo) -> int:
        """The tokens of the dataset's longest stored sentence or paraphrase."""
        if (key := (model, dataset.name)) not in self._pad_lengths:
            cells = stored.distinct_cells(
                self.stored_table(dataset).columns, "pad", self.kept(model, dataset)
            )
            self._pad_lengths[key] = int(self.coverage(model).token_counts(cells.keys).max(initial=0))
        return self._pad_lengths[key]

    def superseded(self, dataset: DatasetInfo) -> list[str]:
        """The files that a dataset's new version frees. The current one stays, as readers may use it."""
        if self.datasets.get(dataset.name, dataset).table == dataset.table:
            return []
        in_use = {dataset.table, *(other.table for other in self.datasets.values())}
        versions = [done for done in self.extractions if done.dataset == dataset.name]
        old = [done for done in versions if done.table not in in_use]
        # A model's record stays until it is run on a later version, so that `verify` knows what it lacks.
        rerun = {done.model for done in versions if done.table in in_use}
        records = [done.path for done in old if done.model in rerun and not done.unknown]
        return [*{path: None for done in old for path in stored.table_paths(done.table)}, *records]

    def width(self, model: str, feature: str) -> int:
        """Of a feature's arrays. A site's width is not in the model's record, so its first array gives it."""
        site = stored.FEATURES[feature].site
        if site == "hidden":
            return self.models[model].width_of(feature)
        return self.coverage(model).site_widths.get(site, 0)

    def array(self, manifest: Manifest, feature: str) -> ChunkedArray:
        if manifest.arrays[feature].shape[-1] != self.width(manifest.model, feature):
            raise damaged(self.files.name(manifest.path), "does not fit its model")
        if feature == stored.SURPRISAL.name:
            self._doubt_surprisal(self.models[manifest.model])
        return self._open_array(manifest, feature)

    def tokens(self, manifest: Manifest) -> np.ndarray:
        """The token table of a whole segment."""
        self.array(manifest, TOKENS.name)  # which checks its width
        return self._token_table(manifest)


def _doubt_surprisal(model: ModelInfo) -> None:
    if "16" in model.precision and str(model.versions.get("layerbank")).startswith(("1.0.", "1.1.")):
        log.warning(
            "%s entered this store before layerbank 1.2, when surprisal in %s could be off by several bits "
            "a token. Remove the model with `layerbank store remove`, and extract it again.",
            *(model.label, model.precision),
        )


def _read_vocabulary(files: Files, model: ModelInfo) -> list[str]:
    path = stored.vocabulary_path(model.id)
    if (data := files.read([path]).get(path)) is None:
        raise damaged(files.name(path), "is missing")
    return decode(files.name(path), data, lambda record: list(map(str, record)))


def _read_tokens(opener: Callable[[Manifest, str], ChunkedArray], manifest: Manifest) -> np.ndarray:
    offsets = manifest.offsets(TOKENS.name)
    return opener(manifest, TOKENS.name).read([0], offsets[:1], offsets[-1:])[0]
