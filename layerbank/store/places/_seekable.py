"""A blob as a file object, for the libraries that parse HDF5 and zip directories."""

from __future__ import annotations

import io
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from layerbank.store.places._files import Blob

# Small, because parsing must add little to the bytes that a remote read moves.
_BLOCK = 8 * 2**10


class Seekable(io.RawIOBase):
    def __init__(self, blob: Blob) -> None:
        self._blob, self._position = blob, 0
        self._start, self._block = 0, b""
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
        start, stop = self._position, min(self._position + len(buffer), self._blob.size)
        if stop <= start:
            return 0
        if start < self._start or stop > self._start + len(self._block):
            try:
                self._block = self._blob.read([(start, min(max(stop, start + _BLOCK), self._blob.size))])[0]
            except BaseException as error:
                self.failure = self.failure or error
                raise
            self._start = start
        memoryview(buffer)[: stop - start] = memoryview(self._block)[start - self._start : stop - self._start]
        self._position = stop
        return stop - start


@contextmanager
def parsing(blob: Blob) -> Iterator[Seekable]:
    """Raises a failed read as it was. Parsers report one as a malformed file, or as an absent member."""
    file = Seekable(blob)
    try:
        yield file
    finally:
        # HDF5 holds the file, and the failure's traceback holds HDF5's objects. Python cannot collect
        # that cycle, and HDF5 would crash on it at exit.
        failure, file.failure = file.failure, None
        if failure:
            raise failure
