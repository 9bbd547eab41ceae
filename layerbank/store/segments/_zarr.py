"""The Zarr back end: a segment is a Zarr v3 group, with one shard for each array.

zarr writes the metadata. Shards are written and read here, as the specification lays them out: that
writes several times faster (benchmarks/writes.py), makes a layer one request, and never reads a
lost shard as zeros.
"""

from __future__ import annotations

import hashlib
import shutil
import struct
import zipfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import IO, Any

import google_crc32c
import numpy as np

from layerbank.files import TEMPORARY
from layerbank.store.format import (
    ArrayInfo,
    Manifest,
    damaged,
    feature_named,
    in_memory,
    segment_id,
)
from layerbank.store.places import Files, Seekable, Staged
from layerbank.store.segments._chunks import ChunkedArray

_GROUP = b'{"zarr_format": 3, "node_type": "group", "attributes": {}}'
_ROWS = {"text": "token", "target": "target", "pad": "position"}
_COLUMNS = {
    "tokens": "field",
    "attention": "head",
    "static": "static_width",
    "attribution": "part",
    **dict.fromkeys(["surprisal", "corrected", "old_corrected", "lens"], "bits"),
    **dict.fromkeys(["guesses", "guess_probabilities"], "rank"),
}


def _crc(data: np.ndarray) -> bytes:
    return google_crc32c.value(data).to_bytes(4, "little")


def _is_intact(chunk: np.ndarray) -> bool:
    return _crc(chunk[:-4]) == chunk[-4:].tobytes()


def _shard_path(segment: str, feature: str, info: ArrayInfo) -> str:
    return f"{segment}/{feature}/c{'.0' * len(info.in_file(info.shape))}"


def _compress(chunk: np.ndarray) -> np.ndarray:
    from numcodecs import blosc

    return np.frombuffer(blosc.compress(chunk, b"zstd", 1, blosc.SHUFFLE, chunk.nbytes), np.uint8)


def _expand(data: np.ndarray, size: int) -> np.ndarray:
    from numcodecs import blosc

    # Blosc trusts its header for how much to read, and how much to write.
    if len(data) < 16 or struct.unpack_from("<4xI4xI", data.data) != (size, len(data)):
        raise ValueError("another size")
    try:
        return blosc.decompress(data, np.empty(size, np.uint8))
    except RuntimeError as error:
        raise ValueError(error) from error


def _index(sizes: Sequence[int]) -> bytes:
    offsets = np.cumsum(sizes) - sizes
    index = np.stack([offsets, sizes], axis=1).astype("<u8")  # [chunk, (offset, size)]
    return index.tobytes() + _crc(index.reshape(-1).view(np.uint8))


def _groups(segment: str, arrays: Iterable[str]) -> list[str]:
    """The metadata files of the segment, and of the group that holds each sparse array's parts."""
    inner = sorted({path.partition("/")[0] for path in arrays if "/" in path})
    return [f"{segment}/zarr.json", *(f"{segment}/{name}/zarr.json" for name in inner)]


def _dimensions(path: str) -> list[str]:
    """Each array names its own layers, since to xarray a name is one axis in the whole group."""
    if "/" in path:
        return ["bound" if path.endswith("/indptr") else "entry"]
    feature = feature_named(path)
    planes = [f"{feature.name}_layer", "pooling"][: len(feature.planes((0,)))]
    if feature.poolings:
        rows = "text"
    elif feature.rows is np.square:
        rows = "cell"
    else:
        rows = _ROWS[feature.kind]
    width = "width" if feature.site == "hidden" else f"{feature.site}_width"
    return [*planes, rows, _COLUMNS.get(feature.name, width)]


def _metadata(path: str, info: ArrayInfo) -> bytes:
    import zarr

    written: dict[str, Any] = {}
    blosc = zarr.codecs.BloscCodec(cname="zstd", clevel=1, shuffle="shuffle", typesize=2)
    compression = [blosc] if info.compact else []
    shard = *info.shape[:-2], info.chunks_per_plane * info.chunk_rows, info.shape[-1]
    is_layered = "/" not in path and feature_named(path).layered
    zarr.create_array(
        written,
        shape=info.in_file(info.shape),
        dtype=in_memory(info.dtype),
        chunks=info.in_file(info.chunk_shape),
        shards=info.in_file(shard),
        serializer=zarr.codecs.BytesCodec(endian="little"),
        compressors=[*compression, zarr.codecs.Crc32cCodec()],
        chunk_key_encoding={"name": "default", "separator": "."},
        dimension_names=_dimensions(path),
        attributes={"layers": list(info.layers)} if is_layered else {},
        zarr_format=3,
    )
    return written["zarr.json"].to_bytes()


def _chunks(info: ArrayInfo, blocks: Iterable[np.ndarray]) -> Iterator[np.ndarray]:
    """Cut one plane's blocks of rows into chunks.

    Only a chunk that spans blocks, or ends them, is copied.
    """
    height = info.chunk_rows
    spare = np.empty((height, info.shape[-1]), info.stored_dtype)
    filled = 0
    for block in blocks:
        block = np.ascontiguousarray(block, info.stored_dtype)
        while len(block):
            part = block[: height - filled]
            block = block[height - filled :]
            if len(part) == height:
                yield part
                continue
            spare[filled : filled + len(part)] = part
            filled = (filled + len(part)) % height
            if not filled:
                yield spare
    if filled:
        spare[filled:] = 0
        yield spare


def write(
    files: Files, segment: str, arrays: Mapping[str, tuple[ArrayInfo, list[np.ndarray]]]
) -> dict[str, dict[str, Any]]:
    """Write each array from its blocks of rows, and return the manifest's list of files."""
    listed: dict[str, dict[str, Any]] = {}
    metadata = dict.fromkeys(_groups(segment, arrays), _GROUP)
    for feature, (info, _) in arrays.items():
        metadata[f"{segment}/{feature}/zarr.json"] = _metadata(feature, info)
    for path, data in metadata.items():
        files.write(path, data)
        listed[path] = {"size": len(data), "sha256": hashlib.sha256(data).hexdigest()}
    for feature, (info, blocks) in arrays.items():
        path = _shard_path(segment, feature, info)
        with files.create(path) as file:
            _write_shard(file, info, blocks)
            listed[path] = {"size": file.tell()}
    return listed


def _write_shard(file: IO[bytes], info: ArrayInfo, blocks: Sequence[np.ndarray]) -> None:
    sizes = []
    for plane in np.ndindex(info.shape[:-2]):
        for chunk in _chunks(info, (block[plane] for block in blocks)):
            raw = _compress(chunk) if info.compact else chunk.reshape(-1).view(np.uint8)
            file.write(raw.data)
            file.write(_crc(raw))
            sizes.append(len(raw) + 4)
    # Readers refuse a shard that is too small for its shape, as one of equal values can be.
    file.write(bytes(max(info.least_bytes - sum(sizes), 0)))
    file.write(_index(sizes))


def open_array(files: Files, manifest: Manifest, feature: str) -> ChunkedArray:
    info = manifest.arrays[feature]
    path = _shard_path(manifest.segment_path, feature, info)
    blob = files.blob(path)
    size = info.chunks * (info.chunk_bytes + 16) + 4
    if info.compact:
        size = manifest.files.get(path, {}).get("size", 0)
    if blob.size != size:
        raise damaged(blob.name, f"has {blob.size:,} bytes, not {size:,}")
    if info.compact:
        index = np.frombuffer(blob.read([(size - 16 * info.chunks - 4, size)])[0], np.uint8)
        if size < info.least_bytes or not _is_intact(index):
            raise damaged(blob.name, "has a damaged index")
        offsets, sizes = index[:-4].view("<u8").reshape(-1, 2).T
        return ChunkedArray(info, blob, offsets, _is_intact, sizes=sizes, expand=_expand)
    return ChunkedArray(
        info, blob, range(0, info.chunks * info.chunk_bytes, info.chunk_bytes), _is_intact
    )


def verify_metadata(files: Files, manifest: Manifest) -> None:
    """Check what only other Zarr readers use: the metadata files and each shard's index."""
    segment = manifest.segment_path
    paths = [
        *_groups(segment, manifest.arrays),
        *(f"{segment}/{feature}/zarr.json" for feature in manifest.arrays),
    ]
    found = files.read(paths)
    for path in paths:
        if path not in found:
            raise FileNotFoundError(files.name(path))
        if hashlib.sha256(found[path]).hexdigest() != manifest.files.get(path, {}).get("sha256"):
            raise damaged(files.name(path), "fails its checksum")
    for feature, info in manifest.arrays.items():
        if info.compact:  # its index is checked whenever it is opened
            continue
        blob = files.blob(_shard_path(segment, feature, info))
        (index,) = blob.read([(info.chunks * info.chunk_bytes, blob.size)])
        if index != _index([info.chunk_bytes] * info.chunks):
            raise damaged(blob.name, "has a damaged index")


def pack(
    files: Staged, records: Sequence[str], segments: Mapping[str, Manifest | None], file: IO[bytes]
) -> None:
    """Write records and segments as one uncompressed zip."""
    arrays = [path for path in sorted(files.list("segments")) if segment_id(path) in segments]
    with zipfile.ZipFile(file, "w") as archive:
        for path in (path for path in [*records, *arrays] if not path.endswith(TEMPORARY)):
            with archive.open(path, "w", force_zip64=True) as member:
                shutil.copyfileobj(Seekable(files.blob(path)), member, 2**24)
