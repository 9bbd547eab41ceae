"""Opening a store to change it.

`writing` opens a `Destination`, whose `Catalog` says what is there. Each worker is sent the
destination's `segment_folder`, and hands each `Piece` to a `SegmentWriter`.
"""

from __future__ import annotations

import errno
import os
import secrets
import shutil
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import IO, Any

import filelock
import pandas as pd

from layerbank.errors import LayerbankError
from layerbank.files import TEMPORARY
from layerbank.messages import spell_bytes
from layerbank.store import _pending, places
from layerbank.store import format as stored
from layerbank.store._catalog import Catalog
from layerbank.store._tables import write_table
from layerbank.store._versions import check_new_version
from layerbank.store.format import MARKER, Column, DatasetInfo, Extraction, ModelInfo
from layerbank.store.places import (
    Files,
    Folder,
    Location,
    Staged,
    read_backend,
    read_marker,
    update_index,
)
from layerbank.store.segments import SMALLEST_PEAK, Piece, SegmentWriter, pack

_RESERVE = 64 * 2**20  # for records and file system overhead


@dataclass(frozen=True, repr=False)
class _SegmentFolder(Location):
    """Gains its token when it is pickled for a worker. A run in one process so writes none."""

    leave_token: Callable[[], str] = str

    def __reduce__(self) -> tuple[Any, ...]:
        return Location, (self.path, self.leave_token())


class Destination:
    """A store in a folder, which may not exist yet. Nothing is written until `begin`."""

    def __init__(self, location: Location, backend: str | None, stack: ExitStack) -> None:
        if backend is not None and backend not in stored.BACKENDS:
            raise LayerbankError(f"There is no back end {backend!r}. Choose zarr or hdf5.")
        self.location = location
        self._stack = stack
        self._begun = False
        self._claims: dict[str, str] = {}  # the path of each, by its dataset
        self._folder = Location(str(location.staging)) if location.packed_backend else location
        self.files = self._open()
        found = self._existing_backend()
        fixed = location.packed_backend or found
        if backend and fixed and backend != fixed:
            raise LayerbankError(
                f"{location.name} uses the {fixed} back end. Leave out --backend, or convert the "
                "store with `layerbank store copy`."
            )
        self.backend = fixed or backend or "zarr"

    def _existing_backend(self) -> str | None:
        """None for a new store. Refuses a place that holds anything else."""
        if found := read_backend(self.files):
            return found
        self._check_writable()
        if self.files.is_empty():
            return None
        if found := read_backend(self.files):  # another process has just made it a store
            return found
        raise LayerbankError(
            f"{self.location.name} exists and is not a store (it has no {MARKER}), so nothing is "
            "written there. Name a new path or an empty folder."
        )

    def _check_writable(self) -> None:
        if self.location.read_only:
            raise LayerbankError(
                f"{self.location.path} is read-only. Write to a local folder, and upload that. To "
                "start from a published store, download it with `layerbank store copy`."
            )

    def _open(self) -> Files:
        return self.location.folder()

    @property
    def segment_folder(self) -> Location:
        """Where workers put their segments."""
        return _SegmentFolder(self._folder.path, leave_token=lambda: self._token)

    @cached_property
    def _token(self) -> str:
        """A file that lasts for this run, and so is in no copy of the store."""
        self.begin()
        path = f"segments/.{secrets.token_hex(16)}{TEMPORARY}"
        files = self._folder.folder()

        def remove() -> None:
            with suppress(OSError, LayerbankError):  # `store remove --abandoned` can do it later
                files.delete(path)

        self._stack.callback(remove)
        files.write(path, b"A run with workers is writing to this store.\n")
        return path

    def catalog(self, *, tolerant: bool = False) -> Catalog:
        return Catalog(self.files, self.backend, tolerant=tolerant)

    def check_room(self, size: int) -> None:
        """Refuse to add `size` bytes to a local disk that cannot hold them."""
        if self._folder.remote or not size:
            return
        if self.location.packed_backend:
            # The staged segments, and then a new file with everything, stand beside the old file.
            size = 2 * size + sum(manifest.size for manifest in self.catalog().manifests)
        folder = Path(self._folder.path)
        existing = next(path for path in (folder, *folder.parents) if path.exists())
        free = shutil.disk_usage(existing).free
        if size + _RESERVE > free:
            raise LayerbankError(
                f"This needs {spell_bytes(size + _RESERVE)} of disk for {self.location.name}, and "
                f"{spell_bytes(free)} is free. Make room, or keep less with --no-attention, "
                "--no-tokens or --layers."
            )

    def begin(self) -> None:
        """Become a writer, and create the store if it is new."""
        if not self._begun:
            self._check_writable()
            self._prepare()
            self._begun = True

    def _prepare(self) -> None:
        """Mark the store as of today's format, which keeps out releases that would misread it."""
        folder = self._folder.folder()
        marker = read_marker(folder)
        if marker is None:
            places.write_marker(folder, places.Marker(stored.FORMAT, self.backend))
        elif marker.format < stored.FORMAT:
            places.write_marker(folder, marker._replace(format=stored.FORMAT))

    def put(self, record: Any) -> None:
        self.begin()
        self.files.write(stored.path_of(record), stored.encode(stored.as_record(record)))

    def delete(self, *paths: str) -> None:
        self.begin()
        self.refuse_links(paths)
        for path in paths:
            self.files.delete(path)

    def refuse_links(self, paths: Iterable[str]) -> None:
        """So that a link stops a change before it has begun, and not half way."""
        if isinstance(self.files, Folder):
            for path in paths:
                self.files.resolve(path)

    def delete_pending(self, *paths: str) -> None:
        """Those that exist, so that a single file is not packed again for nothing."""
        self.delete(*self.files.list(_pending.FOLDER).keys() & set(paths))

    def claim(self, catalog: Catalog, dataset: DatasetInfo, columns: Iterable[Column]) -> None:
        """Call before writing a dataset's features, so that no removal takes them for unused."""
        columns = list(columns)
        if dataset.changes(catalog.datasets.get(dataset.name), columns[0].table):
            self.begin()
            claim = _pending.Claim(dataset.name, dataset.table, _pending.keys_of(columns))
            claim.write(self.files)
            self._claims[dataset.name] = claim.path

    def add_dataset(
        self,
        catalog: Catalog,
        dataset: DatasetInfo,
        table: pd.DataFrame,
        extractions: Iterable[Extraction],
    ) -> None:
        """Commit a dataset. Writes only the records that the store lacks."""
        if self.files.list("tables").keys().isdisjoint(stored.table_paths(dataset.table)):
            self.begin()
            write_table(self.files, dataset.table, table)
        for asked in extractions:
            if asked.texts is None:
                asked = replace(asked, texts=dataset.schema.text_names)
            if not any(done.includes(asked) for done in catalog.extractions):
                self.put(asked)
        old = catalog.datasets.get(dataset.name)
        if dataset.changes(old, table):
            dataset = dataset.joined(old, table)
            # The records are read again, since another writer may have taken up an old table.
            superseded = self.catalog().superseded(dataset) if old else []
            self.put(dataset)
            self.delete(*superseded)
        if dataset.name in self._claims:
            self.delete(self._claims.pop(dataset.name))

    def add_model(self, catalog: Catalog, info: ModelInfo, vocabulary: list[str]) -> ModelInfo:
        """Returns the model under the label that it has in this store."""
        self.begin()
        self.files.write(stored.vocabulary_path(info.id), stored.encode(vocabulary))
        if info.id in catalog.models:
            return catalog.models[info.id]
        info = stored.labelled(info, catalog.models.values())
        self.put(info)
        return info

    def finish(self) -> None:
        """Bring the index up to date."""
        if self._begun:
            update_index(self.files)
        elif not self.location.read_only:
            # A run with nothing to do makes up for one that was killed, but must work in a
            # read-only place.
            with suppress(OSError, LayerbankError):
                if read_marker(self.files):
                    update_index(self.files)


class _SingleFile(Destination):
    """A `.zip` or `.h5` store. Its one writer stages changes in a folder, then packs a new file."""

    files: Staged

    def _open(self) -> Staged:
        return Staged(self.location.name, self.location.packed(), Folder(self.location.staging))

    def _prepare(self) -> None:
        if not self.location.remote and places.is_link(self.location.path):
            raise places.refused_link(self.location.path)
        self._lock()
        self.files = self._open()  # a writer may have finished since the first look
        self._stack.callback(self._drop_empty_staging)
        if read_marker(self.files.new) is None and not self.files.new.is_empty():
            raise LayerbankError(
                f"{self._folder.path} is needed for writing {self.location.path}, but holds other "
                "files. Move it."
            )
        super()._prepare()

    def _lock(self) -> None:
        staging = self.location.staging
        staging.parent.mkdir(parents=True, exist_ok=True)
        path = staging.with_suffix(".lock")
        try:
            self._stack.enter_context(filelock.FileLock(path, timeout=0))
        except filelock.Timeout as error:
            raise LayerbankError(
                f"Another process is writing {self.location.path}, and a single file has one "
                "writer. Wait for it, or use a folder store, which allows many."
            ) from error
        if os.name == "posix":  # elsewhere filelock removes it
            self._stack.callback(path.unlink, missing_ok=True)

    def _drop_empty_staging(self) -> None:
        if self._staged_nothing():
            shutil.rmtree(self.location.staging)

    def _staged_nothing(self) -> bool:
        staged = self.files.new.list().keys() - self._claims.values()
        return staged == {MARKER}

    def finish(self) -> None:
        """Pack the file, if this run or an interrupted one changed anything."""
        if read_backend(self.files.new) is None:
            return
        self.begin()
        has_same_marker = self.files.old and read_marker(self.files.old) == read_marker(
            self.files.new
        )
        if has_same_marker and not self.files.deleted and self._staged_nothing():
            return
        update_index(self.files)
        manifests = self.catalog(tolerant=True).manifests
        for path in self.files.new.list():
            if path.endswith(TEMPORARY):
                self.files.new.delete(path)
        with self._new_file() as file:
            pack(self.files, manifests, self.backend, file)
        self._clear_staging()

    def _new_file(self) -> AbstractContextManager[IO[bytes]]:
        if self.location.remote:
            return places.Remote(self.location.path).create("")
        # It is packed inside the staging folder, so that a kill leaves nothing else behind.
        return places.durable_file(Path(self.location.path), within=self.location.staging)

    def _clear_staging(self) -> None:
        # Manifests go first and the marker last, so that a kill leaves a sound staging folder.
        names = os.listdir(self.location.staging)
        for name in sorted(names, key=lambda name: (name != "manifests", name == MARKER)):
            self.files.new.delete(name)
        self.location.staging.rmdir()


@contextmanager
def writing(
    store: str | os.PathLike[str], backend: str | None = None, *, create: bool = True
) -> Iterator[Destination]:
    """Call `finish` on the result, or else the index and a single file wait for the next run."""
    with ExitStack() as stack:
        location = Location.parse(store)
        if not create and read_marker(files := location.files()) is None:
            raise places.no_store(files)
        try:
            kind = _SingleFile if location.packed_backend else Destination
            yield kind(location, backend, stack)
        except OSError as error:
            if error.errno not in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
                raise
            raise LayerbankError(
                f"The disk of {location.path} is full ({error.strerror}). What was committed is "
                "kept: make room, and run the same command again."
            ) from error
