"""Reading rows of a stored array. Both back ends hold chunks that end in a four-byte checksum."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from layerbank.store.format import ArrayInfo, damaged, in_memory
from layerbank.store.places import Blob

_MAX_REQUEST = 64 * 2**20
# A local file is read in parts that stay in the CPU's cache, and whose memory the next part reuses.
_MAX_LOCAL_READ = 2**20
_MAX_GAP = 8 * 2**10  # HDF5 puts pages of its index between chunks

Columns = slice | np.ndarray
ALL_COLUMNS = slice(None)


@dataclass(frozen=True)
class ChunkedArray:
    info: ArrayInfo
    blob: Blob
    offsets: range | np.ndarray  # of each chunk in the blob, plane by plane
    is_intact: Callable[[np.ndarray], bool]  # takes a chunk's bytes, checksum included
    # Whether a chunk that passes its checksum was overwritten all the same, from its number and
    # values.
    is_hole: Callable[[int, np.ndarray], bool] | None = None
    # A compact array has each chunk's size, and a function that decompresses a chunk to a given
    # number of bytes. That never makes more, and raises ValueError if the chunk holds another
    # number.
    sizes: np.ndarray | None = None
    expand: Callable[[np.ndarray, int], np.ndarray] | None = None
    on_read: Callable[[], object] | None = None

    def _values(
        self, number: int, chunk: np.ndarray, shape: tuple[int, ...], dtype: np.dtype
    ) -> np.ndarray:
        """[row, width], from a chunk's stored bytes."""
        if not self.is_intact(chunk):
            raise damaged(self.blob.name, "has a chunk that fails its checksum")
        try:
            raw = self.expand(chunk[:-4], self.info.chunk_bytes - 4) if self.expand else chunk[:-4]
        except ValueError as error:
            raise damaged(
                self.blob.name, "has a chunk that does not expand to its shape"
            ) from error
        values = np.ndarray(shape, dtype, raw)
        if self.is_hole and self.is_hole(number, values):
            raise damaged(
                self.blob.name, "has a hole of zeros or ones, such as a broken download leaves"
            )
        return values

    def _runs(self, numbers: list[int]) -> list[list[tuple[int, int]]]:
        """The chunks' byte ranges, in runs that lie close enough together for one request."""
        size = self.info.chunk_bytes
        most = _MAX_REQUEST if self.blob.remote else _MAX_LOCAL_READ
        runs: list[list[tuple[int, int]]] = []
        run_start = run_stop = 0
        for number in numbers:
            start = int(self.offsets[number])
            stop = start + (size if self.sizes is None else int(self.sizes[number]))
            if not 4 < stop - start <= 2 * size + 64:  # compression can add a little
                raise damaged(self.blob.name, "has a chunk of an impossible size")
            if not (runs and 0 <= start - run_stop <= _MAX_GAP and start - run_start < most):
                runs.append([])
                run_start = start
            runs[-1].append((start, stop))
            run_stop = stop
        return runs

    def _stored_chunks(self, numbers: list[int]) -> Iterator[np.ndarray]:
        """Yield each chunk's bytes. Remote ones are all asked for at once."""
        runs = self._runs(numbers)
        ranges = [(run[0][0], run[-1][1]) for run in runs]
        if self.blob.remote:
            parts = iter(self.blob.read(ranges))
        else:
            parts = (self.blob.read([one])[0] for one in ranges)
        for run, (offset, _), part in zip(runs, ranges, parts, strict=True):
            for start, stop in run:
                yield np.frombuffer(part, np.uint8, stop - start, start - offset)

    def _chunks(self, numbers: list[int]) -> Iterator[np.ndarray]:
        """Yield the checked chunks, each [row, width]."""
        dtype = self.info.stored_dtype
        shape = self.info.chunk_shape[-2:]
        for number, chunk in zip(numbers, self._stored_chunks(numbers), strict=True):
            yield self._values(number, chunk, shape, dtype)

    def read(
        self,
        planes: Sequence[int],
        starts: np.ndarray,
        stops: np.ndarray,
        columns: Columns = ALL_COLUMNS,
    ) -> np.ndarray:
        """[plane, row, width] in the stored type: the given ranges of rows, laid end to end.

        Ranges must be in increasing order and must not overlap.
        """
        if self.on_read:
            self.on_read()
        height = self.info.chunk_rows
        per_plane = self.info.chunks_per_plane
        breaks = np.flatnonzero(starts[1:] != stops[:-1])
        joined = zip(
            starts[np.r_[0, breaks + 1]].tolist(), stops[np.r_[breaks, -1]].tolist(), strict=True
        )
        # For each chunk that is needed, the slices to copy from it.
        copies: dict[int, list[tuple[slice, slice]]] = {}
        done = 0
        for start, stop in joined:
            for number in range(start // height, (stop - 1) // height + 1):
                first = max(start - number * height, 0)
                last = min(stop - number * height, height)
                copies.setdefault(number, []).append(
                    (slice(done, done + last - first), slice(first, last))
                )
                done += last - first
        chunks = self._chunks([plane * per_plane + number for plane in planes for number in copies])
        width = self.info.shape[-1] if isinstance(columns, slice) else len(columns)
        rows = np.empty((len(planes), done, width), in_memory(self.info.dtype))
        for plane_rows in rows:
            for slices, chunk in zip(copies.values(), chunks, strict=False):
                for into, source in slices:
                    plane_rows[into] = chunk[source, columns]
        return rows

    def verify(self) -> None:
        """Check every chunk, a plane at a time."""
        per_plane = self.info.chunks_per_plane
        for start in range(0, self.info.chunks, per_plane):
            for _ in self._chunks(list(range(start, start + per_plane))):
                pass
