"""Erasing what no dataset uses: the features of removed and edited rows, old tables, leftovers."""

from __future__ import annotations

import logging
import time
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from layerbank.errors import LayerbankError
from layerbank.files import TEMPORARY
from layerbank.messages import counted, progress
from layerbank.store import format as stored
from layerbank.store._catalog import Catalog
from layerbank.store._pending import Removal, keys_of, read_claims
from layerbank.store._rewrite import Part, Wanted, read_part
from layerbank.store.format import DatasetInfo, Extraction, Manifest
from layerbank.store.places import Entry
from layerbank.store.segments import write_segment
from layerbank.store.writing import Destination

ABANDONED_SECONDS = 3600  # for which a file may wait for its manifest, or for its proper name
_PASSES = 4

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class _InUse:
    """What the store's datasets need, including those that are still being written."""

    datasets: Mapping[str, DatasetInfo]
    versions: set[tuple[str, str]]  # each dataset's name with its table
    keys: np.ndarray  # sorted

    @classmethod
    def read(cls, catalog: Catalog) -> _InUse:
        """Covers all in `catalog`, and whatever else was listed before this call.

        A writer claims, writes, commits its dataset and only then drops its claim. So the claims
        are read first, and the datasets anew.
        """
        claims = read_claims(catalog.files)
        datasets = catalog.read_datasets()
        versions = {(claim.dataset, claim.table) for claim in claims}
        keys = [np.empty(0, stored.KEY), *(claim.keys for claim in claims)]
        for dataset in datasets.values():
            versions.add((dataset.name, dataset.table))
            keys.append(keys_of(catalog.stored_table(dataset).columns.values()))
        names = {name for name, _ in versions}
        for done in catalog.extractions:
            # The texts of a dataset whose record is lost would pass for unused.
            if done.dataset not in names and catalog.files.read([done.path]):
                raise stored.damaged(f"The record of dataset {done.dataset!r}", "is missing")
        return cls(datasets, versions, np.sort(np.concatenate(keys)))


def erase_unused(destination: Destination, removal: Removal) -> int:
    """Erase the features, tables and messages of rows that no dataset has. Returns bytes freed.

    It looks again afterwards, since another removal or a merge may have copied them meanwhile.
    """
    freed = 0
    for _ in range(_PASSES):
        catalog = destination.catalog()
        tables = destination.files.list("tables")
        in_use = _InUse.read(catalog)
        _forget_old_versions(destination, catalog.extractions, in_use)
        freed += _delete_old_tables(destination, tables, in_use)
        impure = [
            manifest
            for manifest in catalog.manifests
            if not stored.contains(in_use.keys, manifest.keys).all()
        ]
        if not impure:
            return freed
        replace(removal, segments=tuple(one.id for one in impure)).write(destination.files)
        with progress("Erasing", len(impure), "segments") as advance:
            for manifest in impure:
                freed -= _write_used_part(destination, manifest, in_use.keys)
                freed += delete_segments(destination, [manifest])
                advance(1)
    raise LayerbankError(
        f"Another process keeps changing {destination.location.name}. "
        "Run this command again when it has finished."
    )


def _write_used_part(destination: Destination, manifest: Manifest, used: np.ndarray) -> int:
    """Write a segment anew with only the `used` keys. Returns the bytes written."""
    entries = np.flatnonzero(stored.contains(used, manifest.keys))
    if not len(entries):
        return 0
    need = {name: array.layers for name, array in manifest.arrays.items()}
    piece = read_part(destination.files, Part(manifest, entries, need), Wanted())
    files = destination.files
    return write_segment(files, destination.backend, manifest.model, [piece], manifest).size


def delete_segments(destination: Destination, segments: Sequence[Manifest]) -> int:
    """Each manifest goes first, so that no reader is led to missing files. Returns their size."""
    paths = []
    for manifest in segments:
        paths += [manifest.path, manifest.segment_path]
    destination.delete(*paths)
    return sum(manifest.size for manifest in segments)


def _forget_old_versions(
    destination: Destination, extractions: Sequence[Extraction], in_use: _InUse
) -> None:
    """The reason why a row was skipped can quote it."""
    current = [done for done in extractions if (done.dataset, done.table) in in_use.versions]
    up_to_date = {
        (done.model, done.dataset)
        for done in current
        if done.dataset in in_use.datasets and done.table == in_use.datasets[done.dataset].table
    }
    for done in extractions:
        if done in current:
            continue
        if (done.model, done.dataset) in up_to_date:
            destination.delete(done.path)
        elif done.skipped:
            # The rest of the record stays, so that `verify` knows what the model lacks.
            destination.put(replace(done, skipped=(), read_id=""))
            destination.delete(done.path)


def _delete_old_tables(
    destination: Destination, tables: Mapping[str, Entry], in_use: _InUse
) -> int:
    used = {path for _, table in in_use.versions for path in stored.table_paths(table)}
    old = [path for path in tables if stored.is_record(path) and path not in used]
    destination.delete(*old)
    return sum(tables[path].size for path in old)


def erase_uncommitted(
    destination: Destination, *, only: Collection[str] | None = None, warn: bool = False
) -> int:
    """Delete temporary files, and segments without a manifest. Returns the bytes freed.

    Recent ones are spared, since a running job may be writing them. With `only`, just the segments
    with those ids are deleted, however recent.
    """
    leftovers = _uncommitted(destination.files.list())
    if only is not None:
        doomed = [path for path in leftovers if stored.segment_id(path) in only]
    else:
        doomed = [path for path, entries in leftovers.items() if _is_abandoned(entries)]
    destination.delete(*doomed)
    # A single file is packed without them.
    if warn and len(doomed) < len(leftovers) and not destination.location.packed_backend:
        log.warning(
            "%s of a running or killed job may hold removed texts. Delete them with "
            "`layerbank store remove --abandoned` an hour after that job has ended.",
            counted(len(leftovers) - len(doomed), "uncommitted file"),
        )
    return sum(entry.size for path in doomed for entry in leftovers[path])


def _is_abandoned(entries: Sequence[Entry]) -> bool:
    return time.time() - max(entry.modified for entry in entries) > ABANDONED_SECONDS


def _uncommitted(entries: Mapping[str, Entry]) -> dict[str, list[Entry]]:
    """Each such file or Zarr segment, with the files that it consists of."""
    committed = {
        stored.segment_id(path)
        for path in entries
        if path.startswith("manifests/") and stored.is_record(path)
    }
    leftovers = defaultdict(list)
    for path, entry in entries.items():
        folder, _, rest = path.partition("/")
        name = rest.partition("/")[0]
        # A temporary name begins with a dot, except in layerbank 1.0.
        is_ours = stored.ID.fullmatch(name.removeprefix(".").partition(".")[0])
        lacks_manifest = folder == "segments" and stored.segment_id(path) not in committed
        if is_ours and (lacks_manifest or name.endswith(TEMPORARY)):
            leftovers[f"{folder}/{name}"].append(entry)
        elif path.startswith(f".{stored.INDEX}.") and path.endswith(TEMPORARY):
            leftovers[path].append(entry)
    return leftovers
