"""Opening an HDF5 file on any bytes, local or remote, so that a failure is an ordinary error."""

from __future__ import annotations

import gc
import io
import threading
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from typing import IO, Any

import h5py

from layerbank.store.format import damaged
from layerbank.store.places._files import Blob, parsing

# From 1.10 on, a file's own structures carry checksums. Naming it keeps files readable by older
# tools.
_VERSION = ("v110", "v110")
_COLLECTOR = threading.RLock()


class _DeferringErrors(io.RawIOBase):
    """Hides a failed write from HDF5, which cannot close a file after one, and may crash."""

    def __init__(self, file: IO[bytes]) -> None:
        self.file = file
        self.error: OSError | None = None

    def _call(self, method: str, *arguments: Any) -> Any:
        try:
            return 0 if self.error else getattr(self.file, method)(*arguments)
        except OSError as error:
            self.error = error
            return 0

    def write(self, data: Any) -> int:
        self._call("write", data)
        return len(data)

    def readinto(self, buffer: Any) -> int:
        return self._call("readinto", buffer)

    def seek(self, offset: int, whence: int = 0) -> int:
        return self._call("seek", offset, whence)

    def truncate(self, size: int | None = None) -> int:
        return self._call("truncate", size)


@contextmanager
def creating(file: IO[bytes]) -> Iterator[h5py.File]:
    target = _DeferringErrors(file)
    try:
        with h5py.File(target, "w", libver=_VERSION) as root:
            yield root
    finally:
        error = target.error
        target.error = None  # breaks the cycle that `parsing` describes
        if error:
            raise error


@contextmanager
def _collector_paused() -> Iterator[None]:
    """h5py holds its lock while fsspec's thread fetches bytes for it.

    If garbage collection ran on that thread and met an h5py object, it would wait for the lock for
    ever. Threads take turns, or one would take another's pause for the user's own setting.
    """
    with _COLLECTOR:
        enabled = gc.isenabled()
        try:
            gc.disable()
            yield
        finally:
            if enabled:
                gc.enable()


@contextmanager
def reading(blob: Blob) -> Iterator[h5py.File]:
    with _collector_paused() if blob.remote else nullcontext(), parsing(blob) as file:
        try:
            with h5py.File(file, "r") as root:
                yield root
        except (OSError, KeyError, ValueError, RuntimeError, TypeError, OverflowError) as error:
            raise damaged(blob.name, f"is not a sound HDF5 file ({error})") from error


def child(group: h5py.Group, path: str, blob: Blob) -> Any:
    """The object at `path`, reached only through hard links, since others can lead to any file."""
    for name in filter(None, path.split("/")):
        link = group.get(name, getlink=True) if isinstance(group, h5py.Group) else None
        if link is None:
            raise damaged(blob.name, f"lacks {path}")
        if not isinstance(link, h5py.HardLink):
            raise damaged(blob.name, f"has a link at {path}, which a store may not")
        group = group[name]
    return group
