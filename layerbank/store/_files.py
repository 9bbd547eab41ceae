"""Files under one root, and their form on a local disk: list, read byte ranges, write atomically."""

from __future__ import annotations

import io
import os
import secrets
import shutil
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

from layerbank.errors import DamagedStoreError

Ranges = Sequence[tuple[int, int]]

TEMPORARY = ".partial"
_RELEASE_BYTES = 16 * 2**20


@dataclass(frozen=True)
class Blob:
    """A run of bytes that is read in ranges: a file, or a member of a single-file store."""

    name: str  # for messages
    size: int
    fetch: Callable[[Ranges], list[bytes]]
    remote: bool = False

    def read(self, ranges: Ranges) -> list[bytes]:
        if any(not 0 <= start <= stop <= self.size for start, stop in ranges):
            raise damaged(self.name, "is cut short")
        parts = self.fetch(ranges)
        if any(len(part) != stop - start for part, (start, stop) in zip(parts, ranges, strict=True)):
            raise damaged(self.name, "is cut short")
        return parts

    def member(self, name: str, offset: int, size: int) -> Blob:
        def fetch(ranges: Ranges) -> list[bytes]:
            return self.read([(offset + start, offset + stop) for start, stop in ranges])

        if offset + size > self.size:
            raise damaged(self.name, "is cut short")
        return Blob(f"{self.name}/{name}", size, fetch, self.remote)


@dataclass(frozen=True)
class Entry:
    size: int
    modified: float = 0.0


def damaged(name: str, problem: str) -> DamagedStoreError:
    return DamagedStoreError(
        f"{name} {problem}. `layerbank store verify --repair` drops what is damaged, "
        "and the next `layerbank extract` computes only that."
    )


class Files:
    """Paths are relative and use `/`. They are built from validated ids, never taken from a store's text."""

    location: str

    def list(self, folder: str = "") -> dict[str, Entry]:
        """Every file below `folder`, by its path from the root."""
        raise NotImplementedError

    def blob(self, path: str) -> Blob:
        """Raises FileNotFoundError if there is no such file."""
        raise NotImplementedError

    def create(self, path: str) -> AbstractContextManager[IO[bytes]]:
        """A seekable file that appears at `path`, whole and durable, when the block ends without error."""
        raise NotImplementedError

    def delete(self, path: str) -> None:
        """Remove a file, or a folder with all that is in it."""
        raise NotImplementedError

    def hdf5(self, path: str) -> tuple[Blob, str]:
        """The HDF5 file that holds the segment at `path`, and the segment's group in it."""
        return self.blob(path), ""

    def read(self, paths: Sequence[str]) -> dict[str, bytes]:
        """Whole files. One that is not there is left out, since another process may just have removed it."""
        found = {}
        for path in paths:
            with suppress(FileNotFoundError):
                blob = self.blob(path)
                found[path] = blob.read([(0, blob.size)])[0]
        return found

    def write(self, path: str, data: bytes) -> None:
        with self.create(path) as file:
            file.write(data)

    def name(self, path: str) -> str:
        return f"{self.location}/{path}"

    def is_empty(self) -> bool:
        return all(path.endswith(TEMPORARY) for path in self.list())


def read_ranges(file: IO[bytes], ranges: Ranges) -> list[bytes]:
    parts = []
    for start, stop in ranges:
        file.seek(start)
        parts.append(file.read(stop - start))
    return parts


class _Streamed(io.FileIO):
    """Sends a large file to disk while it is being written, and frees the pages that have arrived.

    The same few pages then serve the whole store. Fresh ones are slow to get on a virtual machine, and
    would push everything else out of the cache.
    """

    _unreleased = 0

    def write(self, data: Any, /) -> int:
        count = super().write(data)
        self._unreleased += count
        if self._unreleased >= _RELEASE_BYTES and hasattr(os, "posix_fadvise"):
            self._unreleased = 0
            os.posix_fadvise(self.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
        return count


class Folder(Files):
    def __init__(self, root: str | Path) -> None:
        self.location = os.path.realpath(root)

    def _path(self, path: str) -> str:
        full = os.path.normpath(os.path.join(self.location, path))
        if os.path.realpath(full) != full:
            raise DamagedStoreError(
                f"{full} is, or lies behind, a symbolic link. A store holds only its own files; "
                "if you trust the link, make a plain copy with `cp -rL`."
            )
        return full

    def list(self, folder: str = "") -> dict[str, Entry]:
        found = {}
        for parent, _, names in os.walk(self._path(folder)):
            prefix = Path(parent).relative_to(self.location)
            for name in names:
                with suppress(FileNotFoundError):
                    status = os.lstat(os.path.join(parent, name))
                    found[(prefix / name).as_posix()] = Entry(status.st_size, status.st_mtime)
        return found

    def is_empty(self) -> bool:
        names = os.listdir(self.location) if os.path.exists(self.location) else []
        return all(name.endswith(TEMPORARY) or name == ".DS_Store" for name in names)

    def blob(self, path: str) -> Blob:
        full = self._path(path)
        if not os.path.isfile(full):
            raise FileNotFoundError(full)

        def fetch(ranges: Ranges) -> list[bytes]:
            with open(full, "rb") as file:
                return read_ranges(file, ranges)

        return Blob(full, os.path.getsize(full), fetch)

    @contextmanager
    def create(self, path: str) -> Iterator[IO[bytes]]:
        target = Path(self._path(path))
        new_folders = [parent for parent in target.parents if not parent.exists()]
        target.parent.mkdir(parents=True, exist_ok=True)
        temporary = target.with_name(f"{target.name}.{secrets.token_hex(4)}{TEMPORARY}")
        try:
            with io.BufferedRandom(_Streamed(temporary, "x+")) as file:
                yield file
                file.flush()
                os.fsync(file.fileno())
            temporary.replace(target)
        finally:
            temporary.unlink(missing_ok=True)
        for made in (target, *new_folders):
            sync_folder(made.parent)

    def delete(self, path: str) -> None:
        full = self._path(path)
        with suppress(FileNotFoundError):
            (shutil.rmtree if os.path.isdir(full) else os.remove)(full)


def sync_folder(folder: Path) -> None:
    if os.name == "posix":
        handle = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(handle)
        finally:
            os.close(handle)
