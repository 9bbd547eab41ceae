"""Single-file stores: a `.zip` or `.h5` file that holds the same paths as a store's folder."""

from __future__ import annotations

import os
import struct
import weakref
import zipfile
from collections.abc import Sequence
from contextlib import AbstractContextManager
from operator import attrgetter
from typing import IO

from layerbank.errors import DamagedStoreError, LayerbankError
from layerbank.store.places._files import (
    Blob,
    Entry,
    Files,
    Folder,
    Ranges,
    parsing,
    read_ranges,
    status,
)
from layerbank.store.places._remote import replaced

_ZIP_HEADER = struct.Struct("<26xHH")  # ends with the lengths of the name and of the extra field
_CAN_REPLACE_OPEN_FILES = os.name == "posix"
_LARGEST_READ = 2**30  # Linux gives at most 2 GiB a call


def open_local(path: str) -> Blob:
    """The file is held open, so that a reader keeps its version when a writer replaces it."""
    if not _CAN_REPLACE_OPEN_FILES:
        return _reopened_for_each_read(path)
    handle = os.open(path, os.O_RDONLY)

    def read(start: int, stop: int) -> bytes:
        # Not seek and read: threads and forked processes share the file's offset.
        steps = range(start, stop, _LARGEST_READ)
        return b"".join([os.pread(handle, min(stop - at, _LARGEST_READ), at) for at in steps])

    weakref.finalize(read, os.close, handle)
    return Blob(path, os.fstat(handle).st_size, lambda ranges: [read(*span) for span in ranges])


def _reopened_for_each_read(path: str) -> Blob:
    version = attrgetter("st_ino", "st_size", "st_mtime_ns")
    first = os.stat(path)

    def fetch(ranges: Ranges) -> list[bytes]:
        parts = read_ranges(path, ranges)
        if version(os.stat(path)) != version(first):
            raise replaced(path)
        return parts

    return Blob(path, first.st_size, fetch)


class _Members(Files):
    """Files that are byte ranges of one larger file."""

    def __init__(self, whole: Blob, sizes: dict[str, int]) -> None:
        self.location = whole.name
        self._whole = whole
        self._sizes = sizes

    def list(self, folder: str = "") -> dict[str, Entry]:
        prefix = f"{folder}/" if folder else ""
        return {path: Entry(size) for path, size in self._sizes.items() if path.startswith(prefix)}

    def _offsets(self, paths: Sequence[str]) -> Sequence[int]:
        raise NotImplementedError

    def blob(self, path: str) -> Blob:
        if path not in self._sizes:
            raise FileNotFoundError(self.name(path))
        return self._whole.member(path, self._offsets([path])[0], self._sizes[path])

    def read(self, paths: Sequence[str]) -> dict[str, bytes]:
        """All at once, which over a network is far quicker than one by one."""
        paths = [path for path in paths if path in self._sizes]
        if not paths:
            return {}
        ranges = [
            (at, at + self._sizes[path])
            for path, at in zip(paths, self._offsets(paths), strict=True)
        ]
        return dict(zip(paths, self._whole.read(ranges), strict=True))


class ZipFiles(_Members):
    def __init__(self, whole: Blob) -> None:
        with parsing(whole) as file:
            try:
                with zipfile.ZipFile(file) as archive:
                    members = [
                        member for member in archive.infolist() if not member.filename.endswith("/")
                    ]
            except (zipfile.BadZipFile, NotImplementedError, ValueError, OSError) as error:
                raise DamagedStoreError(
                    f"{whole.name} is not a sound zip file ({error}). Copy it again."
                ) from error
        names = [member.filename for member in members]
        if any(".." in name.split("/") or name.startswith("/") for name in names):
            raise DamagedStoreError(
                f"{whole.name} names a file outside itself, which a store may not."
            )
        if any(member.compress_type != zipfile.ZIP_STORED for member in members):
            raise LayerbankError(
                f"{whole.name} is compressed, so it cannot be read in place. Unzip it and open "
                "the folder; `layerbank store copy FOLDER FILE.zip` makes a zip that can."
            )
        super().__init__(whole, {member.filename: member.file_size for member in members})
        self._headers = {member.filename: member.header_offset for member in members}

    def _offsets(self, paths: Sequence[str]) -> Sequence[int]:
        ranges = [
            (at := self._headers[path], at + _ZIP_HEADER.size + len(path.encode()))
            for path in paths
        ]
        offsets = []
        for path, (_, stop), header in zip(paths, ranges, self._whole.read(ranges), strict=True):
            name_length, extra_length = _ZIP_HEADER.unpack_from(header)
            if header[_ZIP_HEADER.size :] != path.encode() or name_length != len(path.encode()):
                raise DamagedStoreError(
                    f"{self.name(path)} has a damaged zip header. Copy the file again."
                )
            offsets.append(stop + extra_length)
        return offsets


class Hdf5Files(_Members):
    """Each record is a dataset of bytes, and each segment a group."""

    def __init__(self, whole: Blob) -> None:
        import h5py

        from layerbank.store.places.hdf5 import child, reading

        sizes = {}
        self._starts = {}
        with reading(whole) as root:
            folders = [name for name in root if name != "segments"]
            paths = [
                name for name in folders if not isinstance(child(root, name, whole), h5py.Group)
            ]
            paths += [
                f"{name}/{item}" for name in folders if name not in paths for item in root[name]
            ]
            for path in (path for path in paths if path.endswith((".json", ".parquet"))):
                record = child(root, path, whole)
                # Data that is chunked, virtual or in another file has no offset, and reads as
                # damaged.
                offset = record.id.get_offset() if isinstance(record, h5py.Dataset) else None
                self._starts[path], sizes[path] = (offset, record.nbytes) if offset else (0, 0)
        super().__init__(whole, sizes)
        self.others = [path for path in paths if path not in sizes]  # objects that are not records

    def _offsets(self, paths: Sequence[str]) -> Sequence[int]:
        return [self._starts[path] for path in paths]

    def hdf5(self, path: str) -> tuple[Blob, str]:
        return self._whole, path.removesuffix(".h5")


class Staged(Files):
    """A single file with changes on top, which gather in a folder until it is packed again."""

    def __init__(self, location: str, old: Files | None, new: Folder) -> None:
        self.location = location
        self.old = old
        self.new = new
        self.deleted: set[str] = set()

    def _is_deleted(self, path: str) -> bool:
        return path in self.deleted or "/".join(path.split("/")[:2]) in self.deleted

    def list(self, folder: str = "") -> dict[str, Entry]:
        old = self.old.list(folder) if self.old else {}
        kept = {path: entry for path, entry in old.items() if not self._is_deleted(path)}
        return kept | self.new.list(folder)

    def is_empty(self) -> bool:
        return self.old is None and self.new.is_empty()

    def _holder(self, path: str) -> Files:
        is_new = status(self.new.name(path)) or self._is_deleted(path)
        return self.new if is_new or self.old is None else self.old

    def blob(self, path: str) -> Blob:
        return self._holder(path).blob(path)

    def hdf5(self, path: str) -> tuple[Blob, str]:
        return self._holder(path).hdf5(path)

    def create(self, path: str) -> AbstractContextManager[IO[bytes]]:
        return self.new.create(path)

    def delete(self, path: str) -> None:
        self.deleted.add(path)
        self.new.delete(path)
