"""What every place offers (listing, byte ranges, atomic writes), and a local folder that does."""

from __future__ import annotations

import errno
import io
import os
import shutil
import stat
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import IO, Any

from layerbank.errors import DamagedStoreError
from layerbank.files import TEMPORARY, replacing
from layerbank.store.format import damaged

Ranges = Sequence[tuple[int, int]]

_RELEASE_BYTES = 16 * 2**20
# Small, so that parsing adds little to the bytes that a remote read moves.
_PARSED_BLOCK = 8 * 2**10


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
        try:
            parts = self.fetch(ranges)
        except OSError as error:
            if error.errno and not error.filename:  # a failed read does not say of which file
                error.filename = self.name
            raise
        if list(map(len, parts)) != [stop - start for start, stop in ranges]:
            raise damaged(self.name, "is cut short")
        return parts

    def member(self, name: str, offset: int, size: int) -> Blob:
        def fetch(ranges: Ranges) -> list[bytes]:
            return self.read([(offset + start, offset + stop) for start, stop in ranges])

        if offset + size > self.size:
            raise damaged(self.name, "is cut short")
        return Blob(f"{self.name}/{name}", size, fetch, self.remote)


class Seekable(io.RawIOBase):
    """A blob as a file object, for the libraries that parse HDF5, zip and Parquet files."""

    def __init__(self, blob: Blob) -> None:
        self._blob = blob
        self._position = 0
        self._start = 0
        self._block = b""
        self.failure: BaseException | None = None

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        position = offset + (0, self._position, self._blob.size)[whence]
        if position < 0:
            raise OSError("seek before the start of the file")
        self._position = position
        return position

    def readinto(self, buffer: Any) -> int:
        start = self._position
        stop = min(self._position + len(buffer), self._blob.size)
        if stop <= start:
            return 0
        if start < self._start or stop > self._start + len(self._block):
            end = min(max(stop, start + _PARSED_BLOCK), self._blob.size)
            try:
                self._block = self._blob.read([(start, end)])[0]
            except BaseException as error:
                self.failure = self.failure or error
                raise
            self._start = start
        memoryview(buffer)[: stop - start] = memoryview(self._block)[
            start - self._start : stop - self._start
        ]
        self._position = stop
        return stop - start


@contextmanager
def parsing(blob: Blob) -> Iterator[Seekable]:
    """Raises a failed read as it was. Parsers take one for a malformed file or absent member."""
    file = Seekable(blob)
    try:
        yield file
    finally:
        # HDF5 holds the file, and the failure's traceback holds HDF5's objects. Python cannot
        # collect that cycle, and HDF5 would crash on it at exit.
        failure = file.failure
        file.failure = None
        if failure:
            raise failure


@dataclass(frozen=True)
class Entry:
    size: int
    modified: float = 0.0


class LinkError(DamagedStoreError):
    """A link that is not followed. Its target may be sound, so it is no reason to delete."""


def status(path: str | Path, *, follow: bool = True) -> os.stat_result | None:
    """None only if nothing is there. `os.path.exists` and its kin take any error for absence."""
    try:
        return os.stat(path, follow_symlinks=follow)
    except (FileNotFoundError, NotADirectoryError):
        return None


def is_folder(path: str | Path) -> bool:
    found = status(path)
    return found is not None and stat.S_ISDIR(found.st_mode)


def is_link(path: str | Path) -> bool:
    found = status(path, follow=False)
    return found is not None and stat.S_ISLNK(found.st_mode)


def refused_link(path: str) -> LinkError:
    return LinkError(
        f"{path} is a symbolic link. Only links to files are followed, and only for reading. To "
        "change a store of links, make a plain one with `layerbank store copy`, or `cp -rL` if "
        "you trust them."
    )


class Files:
    """The files of one store, by relative paths that are built from validated ids and use `/`.

    A file counts as absent only when the system says so. Every other failure is raised, since
    callers delete on the strength of what they do not find.
    """

    location: str
    static = False  # on a web server, where readers take the index for a listing

    def list(self, folder: str = "") -> dict[str, Entry]:
        """Every file below `folder`, by its path from the root."""
        raise NotImplementedError

    def blob(self, path: str) -> Blob:
        """Raises FileNotFoundError if there is no such file."""
        raise NotImplementedError

    def create(self, path: str) -> AbstractContextManager[IO[bytes]]:
        """A seekable file that appears at `path`, whole and durable, if the block ends well."""
        raise NotImplementedError

    def delete(self, path: str) -> None:
        """Remove a file, or a folder with all that is in it."""
        raise NotImplementedError

    def hdf5(self, path: str) -> tuple[Blob, str]:
        """The HDF5 file that holds the segment at `path`, and the segment's group in it."""
        return self.blob(path), ""

    def read(self, paths: Sequence[str]) -> dict[str, bytes]:
        """Whole files, less any that is not there: another process may just have removed it."""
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


def read_ranges(path: str, ranges: Ranges) -> list[bytes]:
    parts = []
    with open(path, "rb") as file:
        for start, stop in ranges:
            file.seek(start)
            parts.append(file.read(stop - start))
    return parts


class _Streamed(io.FileIO):
    """Sends a large file to disk while it is being written, and frees the pages that have arrived.

    The same few pages then serve the whole store. Fresh ones are slow to get on a virtual machine,
    and would push everything else out of the cache.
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
    def __init__(self, root: str | Path, *, follow: bool = False) -> None:
        """`follow` is for readers: in the Hugging Face cache, each file is a link."""
        self.location = os.path.realpath(root)
        self._follow = follow

    def resolve(self, path: str, *, follow: bool = False) -> str:
        """The full path, which has no link on the way. With `follow` it may end in one."""
        full = self.location
        parts = Path(path).parts
        for depth, part in enumerate(parts, 1):
            full = os.path.join(full, part)
            if not (follow and depth == len(parts)) and is_link(full):
                raise refused_link(full)
        return full

    def list(self, folder: str = "") -> dict[str, Entry]:
        found = {}
        pending = [self.resolve(folder)]
        while pending:
            parent = pending.pop()
            prefix = "".join(f"{part}/" for part in Path(parent).relative_to(self.location).parts)
            with suppress(FileNotFoundError):
                for name in os.listdir(parent):
                    info = status(os.path.join(parent, name), follow=False)
                    if info and stat.S_ISDIR(info.st_mode):
                        pending.append(os.path.join(parent, name))
                    elif info:
                        found[prefix + name] = Entry(info.st_size, info.st_mtime)
        return found

    def is_empty(self) -> bool:
        names = os.listdir(self.location) if status(self.location) else []
        return all(name.endswith(TEMPORARY) or name == ".DS_Store" for name in names)

    def blob(self, path: str) -> Blob:
        full = self.resolve(path, follow=self._follow)
        found = status(full)
        if found is None or not stat.S_ISREG(found.st_mode):
            if is_link(full):
                raise LinkError(
                    f"{full} is a symbolic link to no file. Restore that, or download it again."
                )
            raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), full)
        return Blob(full, found.st_size, partial(read_ranges, full))

    def create(self, path: str) -> AbstractContextManager[IO[bytes]]:
        return durable_file(Path(self.resolve(path)))

    def delete(self, path: str) -> None:
        full = self.resolve(path)
        with suppress(FileNotFoundError):
            (shutil.rmtree if is_folder(full) else os.remove)(full)


@contextmanager
def durable_file(path: Path, within: Path | None = None) -> Iterator[IO[bytes]]:
    """A file that appears at `path` once it is whole and on the disk. It is written in `within`."""
    new_folders = [parent for parent in path.parents if not status(parent)]
    path.parent.mkdir(parents=True, exist_ok=True)
    with replacing(path, within=within) as draft, io.BufferedRandom(_Streamed(draft, "x+")) as file:
        yield file
        file.flush()
        os.fsync(file.fileno())
    for made in (path, *new_folders):
        _sync_folder(made.parent)


def _sync_folder(folder: Path) -> None:
    if os.name == "posix":
        handle = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(handle)
        finally:
            os.close(handle)
