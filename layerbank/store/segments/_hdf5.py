"""The HDF5 back end: a segment is one HDF5 file, or one group of a single-file store.

h5py writes, and finds each chunk. The chunks themselves are read as byte ranges, which needs no lock,
works the same over a network, and follows no link out of the file.
"""

from __future__ import annotations

import gc
import io
import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, nullcontext
from typing import IO, Any

import h5py
import numpy as np
from numcodecs.fletcher32 import Fletcher32

from layerbank.store.format._manifest import ArrayInfo, Manifest
from layerbank.store.format._records import damaged
from layerbank.store.places._files import Blob, Files
from layerbank.store.places._seekable import parsing
from layerbank.store.segments._chunks import ChunkedArray

# From 1.10 on, a file's own structures carry checksums. Naming it keeps files readable by older tools.
_VERSION = ("v110", "v110")
_FLETCHER = Fletcher32()
_COLLECTOR = threading.RLock()


def _is_intact(chunk: np.ndarray) -> bool:
    try:
        _FLETCHER.decode(chunk)
    except RuntimeError:
        return False
    return True


class _Patient(io.RawIOBase):
    """Keeps a failed write from HDF5, which cannot close a file after one and may crash the process."""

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
    patient = _Patient(file)
    try:
        with h5py.File(patient, "w", libver=_VERSION) as root:
            yield root
    finally:
        if patient.error:
            raise patient.error


@contextmanager
def _collector_paused() -> Iterator[None]:
    """h5py holds its lock while fsspec's thread fetches bytes for it.

    If garbage collection ran on that thread and met an h5py object, it would wait for the lock for ever.
    """
    with _COLLECTOR:
        enabled = gc.isenabled()
        gc.disable()
        try:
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


def write(
    files: Files, segment: str, arrays: Mapping[str, tuple[ArrayInfo, list[np.ndarray]]]
) -> dict[str, dict[str, Any]]:
    """Write each array from its blocks of rows, and return the manifest's list of files."""
    with files.create(segment) as file:
        with creating(file) as root:
            for feature, (info, blocks) in arrays.items():
                dataset = root.create_dataset(
                    feature, info.shape, info.stored_dtype, chunks=info.chunk_shape, fletcher32=True
                )
                for plane in np.ndindex(info.shape[:-2]):
                    dataset[plane] = np.concatenate([block[plane] for block in blocks])
        return {segment: {"size": file.seek(0, io.SEEK_END)}}


def checked_dataset(root: h5py.File, path: str, info: ArrayInfo, blob: Blob) -> h5py.Dataset:
    dataset = child(root, path, blob)
    if isinstance(dataset, h5py.Dataset) and dataset.chunks == info.chunk_shape:
        settings = dataset.id.get_create_plist()
        filters = [settings.get_filter(number)[0] for number in range(settings.get_nfilters())]
        found = (dataset.shape, dataset.dtype, filters, settings.get_external_count())
        fits = info.chunks * info.chunk_bytes <= blob.size
        if fits and found == (info.shape, info.stored_dtype, [h5py.h5z.FILTER_FLETCHER32], 0):
            return dataset
    raise damaged(blob.name, f"holds another array at {path} than its manifest describes")


def open_array(files: Files, manifest: Manifest, feature: str) -> ChunkedArray:
    info = manifest.arrays[feature]
    blob, group = files.hdf5(manifest.segment_path)
    chunks: list[Any] = []
    with reading(blob) as root:
        checked_dataset(root, f"{group}/{feature}", info, blob).id.chunk_iter(chunks.append)
    if len(chunks) != info.chunks or any(chunk.size != info.chunk_bytes for chunk in chunks):
        raise damaged(blob.name, f"lacks a chunk of {group}/{feature}")
    offsets = np.array([chunk.byte_offset for chunk in sorted(chunks, key=lambda chunk: chunk.chunk_offset)])
    return ChunkedArray(info, blob, offsets, _is_intact)


def verify_metadata(files: Files, manifest: Manifest) -> None:
    """Nothing is left to check: HDF5 checks its own structures as each array is opened."""
