"""Reading rows of a stored array. Both back ends hold raw chunks that end in a four-byte checksum."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from layerbank.store.format._manifest import ArrayInfo
from layerbank.store.format._records import damaged
from layerbank.store.places._files import Blob

_MAX_REQUEST = 64 * 2**20
_MAX_GAP = 8 * 2**10  # HDF5 puts pages of its index between chunks


@dataclass(frozen=True)
class ChunkedArray:
    info: ArrayInfo
    blob: Blob
    offsets: range | np.ndarray  # of each chunk in the blob, plane by plane
    is_intact: Callable[[np.ndarray], bool]  # takes a chunk's bytes, checksum included

    def _chunks(self, numbers: list[int]) -> Iterator[np.ndarray]:
        """Yield the checked chunks, each [row, width], with one request for those that lie together."""
        size = self.info.chunk_bytes
        runs: list[list[int]] = []
        for number in numbers:
            offset = int(self.offsets[number])
            if runs and 0 <= offset - runs[-1][-1] - size <= _MAX_GAP and offset - runs[-1][0] < _MAX_REQUEST:
                runs[-1].append(offset)
            else:
                runs.append([offset])
        parts = self.blob.read([(run[0], run[-1] + size) for run in runs])
        for run, part in zip(runs, parts, strict=True):
            for offset in run:
                chunk = np.frombuffer(part, np.uint8, size, offset - run[0])
                if not self.is_intact(chunk):
                    raise damaged(self.blob.name, "has a chunk that fails its checksum")
                yield chunk[:-4].view(self.info.stored_dtype).reshape(self.info.chunk_rows, -1)

    def read(self, planes: Sequence[int], starts: np.ndarray, stops: np.ndarray) -> np.ndarray:
        """[plane, row, width] in the stored type: the given ranges of rows, laid end to end.

        Ranges must be in increasing order and must not overlap.
        """
        height, per_plane = self.info.chunk_rows, self.info.chunks_per_plane
        breaks = np.flatnonzero(starts[1:] != stops[:-1])
        joined = zip(starts[np.r_[0, breaks + 1]].tolist(), stops[np.r_[breaks, -1]].tolist(), strict=True)
        # For each chunk that is needed, the slices to copy from it.
        copies: dict[int, list[tuple[slice, slice]]] = {}
        done = 0
        for start, stop in joined:
            for number in range(start // height, (stop - 1) // height + 1):
                first, last = max(start - number * height, 0), min(stop - number * height, height)
                copies.setdefault(number, []).append((slice(done, done + last - first), slice(first, last)))
                done += last - first
        chunks = self._chunks([plane * per_plane + number for plane in planes for number in copies])
        rows = np.empty((len(planes), done, self.info.shape[-1]), self.info.dtype)
        for plane_rows in rows:
            for slices, chunk in zip(copies.values(), chunks, strict=False):
                for into, source in slices:
                    plane_rows[into] = chunk[source]
        return rows

    def verify(self) -> None:
        per_plane = self.info.chunks_per_plane
        for start in range(0, self.info.chunks, per_plane):
            for _ in self._chunks(list(range(start, start + per_plane))):
                pass
