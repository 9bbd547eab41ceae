"""Gathers pieces into segments, and writes them on other threads while the caller computes more."""

from __future__ import annotations

import math
import time
from collections import deque
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, Self

from layerbank.errors import LayerbankError
from layerbank.store.places import Files, Location, read_backend
from layerbank.store.segments._segment import Piece, write_segment

SEGMENT_BYTES = 512 * 2**20
SEGMENT_SECONDS = 25.0
_WORKER_KEYS = 2**15  # in a segment. Small rows come so fast that they would fill memory first.


def client_backend(folder: Location) -> str:
    """The back end of the store, once it is known to be the one that the client writes to."""
    files = folder.folder()
    backend = read_backend(files)
    if backend is None or (folder.token and not files.read([folder.token])):
        found = "has another copy of the store at" if backend else "cannot see the store at"
        raise LayerbankError(
            f"This machine {found} {folder.path}. Use a shared file system, or an s3:// store."
        )
    return backend


class SegmentWriter:
    """All that was added is committed when the block ends.

    At most `threads` + 1 segments are in memory.
    """

    def __init__(
        self,
        files: Files,
        backend: str,
        model: str,
        threads: int = 1,
        share: float = 1,
        keys: float = math.inf,
    ) -> None:
        """`share` of the usual size closes a segment, and so do so many `keys`."""
        self._limit = SEGMENT_BYTES * share
        self._most_keys = keys
        self.size = 0  # bytes committed
        self._target = (files, backend, model)
        self._threads = threads
        self._pool = ThreadPoolExecutor(threads, thread_name_prefix="layerbank-writer")
        self._writing: deque[Future[int]] = deque()
        self._held: dict[tuple[Any, ...], list[Piece]] = {}
        self._held_bytes = self._held_keys = self._added_bytes = 0
        self._opened = time.monotonic()

    @classmethod
    def at(cls, folder: Location, model: str, threads: int = 1) -> Self:
        """For a worker, which is sent only a destination's `segment_folder`."""
        return cls(folder.folder(), client_backend(folder), model, threads, keys=_WORKER_KEYS)

    def add(self, *pieces: Piece) -> None:
        if self._held and self._held_bytes + sum(piece.size for piece in pieces) > self._limit:
            self._close_segments()
        for piece in pieces:
            self._held.setdefault(piece.layout, []).append(piece)
            self._held_bytes += piece.size
            self._held_keys += len(piece.keys)
            self._added_bytes += piece.size
        # So that a failed write stops the work at once.
        while self._writing and self._writing[0].done():
            self._collect()
        is_full = self._held_bytes >= self._limit or self._held_keys >= self._most_keys
        if is_full or time.monotonic() - self._opened >= SEGMENT_SECONDS:
            self._close_segments()

    def expect(self, share_left: float) -> None:
        """Write early near the end of the work, so that the last write overlaps computing."""
        coming = self._added_bytes * share_left / (1 - share_left)
        if self._held_bytes >= max(4 * coming, SEGMENT_BYTES // 8) and not self._writing:
            self._close_segments()

    def _collect(self) -> None:
        self.size += self._writing.popleft().result()

    def _write(self, groups: list[list[Piece]]) -> int:
        return sum(write_segment(*self._target, pieces).size for pieces in groups)

    def _close_segments(self) -> None:
        while len(self._writing) >= self._threads:
            self._collect()
        groups = list(self._held.values())
        self._held = {}
        self._held_bytes = self._held_keys = 0
        self._writing.append(self._pool.submit(self._write, groups))
        self._opened = time.monotonic()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        with self._pool:
            # Finished work is kept after Ctrl-C or a bad value too, unless writing is what failed.
            if not isinstance(error, OSError):
                self._close_segments()
                while self._writing:
                    self._collect()
