"""The HDF5 back end: a segment is one HDF5 file, or one group of a single-file store.

h5py writes, and finds each chunk. The chunks themselves are read as byte ranges, which needs no
lock, works the same over a network, and follows no link out of the file.
"""

from __future__ import annotations

import io
import zlib
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cache, partial
from typing import IO, Any

import h5py
import numpy as np
from numcodecs.fletcher32 import Fletcher32

from layerbank.store.format import (
    ATTENTION,
    PAD_STATES,
    ArrayInfo,
    Manifest,
    damaged,
    feature_named,
)
from layerbank.store.places import Blob, Files, Hdf5Files, Staged
from layerbank.store.places.hdf5 import child, creating, reading
from layerbank.store.segments._chunks import ChunkedArray

_FLETCHER = Fletcher32()
# Every HDF5 library has these filters.
_COMPRESSION = {"shuffle": True, "compression": "gzip", "compression_opts": 1}


def _is_intact(chunk: np.ndarray) -> bool:
    try:
        _FLETCHER.decode(chunk)
    except RuntimeError:
        return False
    return True


def _is_blank(values: np.ndarray) -> bool:
    """Whether a chunk could be a hole that Fletcher-32 misses: it takes 0x0000 for 0xFFFF.

    Zeros pass if they fill the chunk. Ones also pass in place of any zeros, and then make a NaN.
    """
    bits = values.view(f"u{values.itemsize}")
    highest = bits.max()
    ones = 256**values.itemsize - 1
    return highest == 0 or (highest == ones and (values.dtype.kind == "f" or bits.min() == ones))


def _expand(data: np.ndarray, size: int) -> np.ndarray:
    stream = zlib.decompressobj()
    try:
        shuffled = stream.decompress(data.data, size + 1)
    except zlib.error as error:
        raise ValueError(error) from error
    if len(shuffled) != size or not stream.eof:
        raise ValueError("another size")
    return np.stack(list(np.frombuffer(shuffled, np.uint8).reshape(2, -1)), axis=1).reshape(-1)


def write(
    files: Files, segment: str, arrays: Mapping[str, tuple[ArrayInfo, list[np.ndarray]]]
) -> dict[str, dict[str, Any]]:
    """Write each array from its blocks of rows, and return the manifest's list of files."""
    blank = []
    with files.create(segment) as file:
        with creating(file) as root:
            for feature, (info, blocks) in arrays.items():
                blank += _write_array(root, feature, info, blocks)
        return {segment: {"size": file.seek(0, io.SEEK_END), "blank_chunks": blank}}


def _write_array(
    root: h5py.File, feature: str, info: ArrayInfo, blocks: Sequence[np.ndarray]
) -> list[str]:
    """Returns the chunks that look like holes, and are not."""
    compression = _COMPRESSION if info.compact else {}
    dataset = root.create_dataset(
        feature,
        info.in_file(info.shape),
        info.stored_dtype,
        chunks=info.in_file(info.chunk_shape),
        fletcher32=True,
        **compression,
    )
    blank = []
    for number, plane in enumerate(np.ndindex(info.shape[:-2])):
        values = np.concatenate([block[plane] for block in blocks], dtype=info.stored_dtype)
        dataset[plane] = values.reshape(info.in_file(values.shape))
        if info.compact:  # deflate's own checksum shows a hole
            continue
        chunks = np.split(values, range(info.chunk_rows, len(values), info.chunk_rows))
        numbered = enumerate(chunks, start=number * info.chunks_per_plane)
        blank += [f"{feature}/{at}" for at, chunk in numbered if _is_blank(chunk)]
    return blank


def _checked_dataset(root: h5py.File, path: str, info: ArrayInfo, blob: Blob) -> h5py.Dataset:
    dataset = child(root, path, blob)
    if not (_is_as_described(dataset, info) and info.least_bytes <= blob.size):
        raise damaged(blob.name, f"holds another array at {path} than its manifest describes")
    return dataset


def _is_as_described(dataset: Any, info: ArrayInfo) -> bool:
    if not isinstance(dataset, h5py.Dataset) or dataset.chunks != info.in_file(info.chunk_shape):
        return False
    settings = dataset.id.get_create_plist()
    filters = [settings.get_filter(number)[0] for number in range(settings.get_nfilters())]
    compression = [h5py.h5z.FILTER_SHUFFLE, h5py.h5z.FILTER_DEFLATE] if info.compact else []
    return (
        dataset.shape == info.in_file(info.shape)
        and dataset.dtype == info.stored_dtype
        and filters == [*compression, h5py.h5z.FILTER_FLETCHER32]
        and settings.get_external_count() == 0
    )


def open_array(files: Files, manifest: Manifest, feature: str) -> ChunkedArray:
    info = manifest.arrays[feature]
    blob, group = files.hdf5(manifest.segment_path)
    chunks: list[Any] = []
    with reading(blob) as root:
        _checked_dataset(root, f"{group}/{feature}", info, blob).id.chunk_iter(chunks.append)
    whole = (
        not chunk.filter_mask if info.compact else chunk.size == info.chunk_bytes
        for chunk in chunks
    )
    if len(chunks) != info.chunks or not all(whole):
        raise damaged(blob.name, f"lacks a chunk of {group}/{feature}")
    chunks.sort(key=lambda chunk: chunk.chunk_offset)
    array = ChunkedArray(info, blob, np.array([chunk.byte_offset for chunk in chunks]), _is_intact)
    if info.compact:
        return replace(array, sizes=np.array([chunk.size for chunk in chunks]), expand=_expand)
    listed = manifest.files.get(manifest.segment_path, {}).get("blank_chunks")
    layer_has_zeros = cache(partial(_has_zero_vectors, files, manifest))

    def is_hole(number: int, values: np.ndarray) -> bool:
        if not _is_blank(values):
            return False
        if isinstance(listed, list):
            return f"{feature}/{number}" not in listed
        # Releases 1.0 and 1.1 list none, so their zeros are accepted only where a model can give
        # them.
        if values.any() or manifest.derivation or feature_named(feature).dtype:
            return True
        if feature == ATTENTION.name:
            return _has_diagonal_cell(manifest, number % info.chunks_per_plane)
        return not layer_has_zeros(info.layers[number * len(info.layers) // info.chunks])

    return replace(array, is_hole=is_hole)


def _has_diagonal_cell(manifest: Manifest, chunk: int) -> bool:
    """Whether a chunk of attention holds a token's weight on itself, which no mask hides."""
    height = manifest.arrays[ATTENTION.name].chunk_rows
    starts = manifest.offsets(ATTENTION.name)
    cells = np.arange(chunk * height, min((chunk + 1) * height, starts[-1]))
    texts = np.searchsorted(starts, cells, "right") - 1
    return bool(((cells - starts[texts]) % (manifest.counts[texts] + 1) == 0).any())


def _has_zero_vectors(files: Files, manifest: Manifest, layer: int) -> bool:
    """Whether the segment shows that the model gives vectors of zeros at a layer.

    It does if one lies in a chunk that its checksum vouches for, or if the layer is zero in every
    array.
    """
    zero = []  # [row] of each plane
    for feature, info in manifest.arrays.items():
        if layer in info.layers and not feature_named(feature).dtype and feature != ATTENTION.name:
            planes = np.arange(info.planes).reshape(len(info.layers), -1)[info.layers.index(layer)]
            array = replace(open_array(files, manifest, feature), is_hole=None)
            for plane in array.read(planes.tolist(), np.r_[0], np.r_[info.shape[-2]]):
                rows = ~plane.any(axis=1)
                chunks = np.split(rows, range(info.chunk_rows, len(rows), info.chunk_rows))
                if any(chunk.any() and not chunk.all() for chunk in chunks):
                    return True
                zero.append(rows)
    # One plane is no evidence, but the padding token's embedding is often zero.
    enough = len(zero) > 1 or (layer == 0 and PAD_STATES.name in manifest.arrays)
    return enough and all(rows.all() for rows in zero)


def verify_metadata(files: Files, manifest: Manifest) -> None:
    """Nothing is left to check: HDF5 checks its own structures as each array is opened."""


def pack(
    files: Staged, records: Sequence[str], segments: Mapping[str, Manifest | None], file: IO[bytes]
) -> None:
    """Write records and segments as one file. A damaged manifest is None here."""
    with creating(file) as root:
        # All are declared before any is filled, so that a remote reader finds their headers
        # side by side.
        for path in records:
            root.create_dataset(path, (files.blob(path).size,), np.uint8)
        for path in records:
            root[path][:] = np.frombuffer(files.read([path])[path], np.uint8)
        for segment, manifest in segments.items():
            _pack_segment(files, segment, manifest, root.create_group(f"segments/{segment}"))
        # What the user has added to the file stays.
        if isinstance(files.old, Hdf5Files) and files.old.others:
            blob, _ = files.old.hdf5("")
            with reading(blob) as source:
                for path in files.old.others:
                    root.copy(child(source, path, blob), path)


def _pack_segment(files: Staged, segment: str, manifest: Manifest | None, into: h5py.Group) -> None:
    blob, group = files.hdf5(f"segments/{segment}.h5")
    with reading(blob) as source:
        for name in child(source, group, blob) if manifest is None else manifest.arrays:
            path = f"{group}/{name}"
            if manifest is None:
                dataset = child(source, path, blob)
            else:
                dataset = _checked_dataset(source, path, manifest.arrays[name], blob)
            into.copy(dataset, name, without_attrs=True)
