"""Segments: immutable arrays for some keys of one model. A manifest, written last, commits one."""

from __future__ import annotations

import importlib
import logging
import math
import secrets
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import IO, Any
from weakref import WeakKeyDictionary

import numpy as np

from layerbank.errors import LayerbankError
from layerbank.files import TEMPORARY
from layerbank.store.format import (
    COMPACT,
    ArrayInfo,
    Manifest,
    damaged,
    encode,
    even_height,
    feature_named,
    segment_id,
)
from layerbank.store.places import Files, Ranges, Staged
from layerbank.store.segments._chunks import ChunkedArray
from layerbank.store.segments._narrow import compacted
from layerbank.store.segments._sparse import SparseArray, joined, parts_of

_SPARSE_CHUNK_ENTRIES = 8192

log = logging.getLogger(__name__)
_noted: WeakKeyDictionary[Files, set[str]] = WeakKeyDictionary()


@dataclass(frozen=True)
class Piece:
    """Features of some keys of one kind, on their way into a segment."""

    keys: np.ndarray
    counts: np.ndarray  # tokens, targets or pad positions of each key
    arrays: Mapping[str, Any]  # [*planes, row, width], or a CSR matrix [plane * row, width]
    layers: Mapping[str, tuple[int, ...]]
    length: int = 0  # the padded length, for pad states
    compact: tuple[str, ...] = ()  # the arrays to store as compact, all of them float16
    # Those that were compact before. A second rounding would add to the error.
    rounded: tuple[str, ...] = ()
    derivation: str = ""

    def asking(self, dtype: str) -> Piece:
        """The same piece, marked with what the writer is to round if `dtype` is compact."""
        compact = tuple(
            name
            for name, array in self.arrays.items()
            if array.dtype == np.float16
            and (name in self.compact or feature_named(name).dtype_for(dtype) == COMPACT)
        )
        return replace(self, compact=compact)

    def dtype(self, feature: str) -> str:
        return COMPACT if feature in self.compact else self.arrays[feature].dtype.name

    @property
    def size(self) -> int:
        return sum(map(_bytes_in, self.arrays.values()))

    @property
    def layout(self) -> tuple[Any, ...]:
        """Pieces with the same layout can share a segment."""
        arrays = ((name, self.layers[name], self.dtype(name)) for name in self.arrays)
        return self.length, self.derivation, *arrays


def _bytes_in(array: Any) -> int:
    parts = [array] if isinstance(array, np.ndarray) else parts_of(array).values()
    return sum(part.nbytes for part in parts)


def _backend(name: str) -> Any:
    """`_zarr` or `_hdf5`. Each has `write`, `open_array`, `verify_metadata` and `pack`."""
    return importlib.import_module(f"layerbank.store.segments._{name}")


def _describe(
    feature: str, pieces: Sequence[Piece]
) -> tuple[ArrayInfo, dict[str, list[np.ndarray]]]:
    """A feature's array in the new segment, and the blocks of rows to write at each path."""
    if not isinstance(pieces[0].arrays[feature], np.ndarray):
        return _describe_sparse(feature, pieces)
    blocks = []
    for piece in pieces:
        needs_rounding = feature in piece.compact and feature not in piece.rounded
        blocks.append(compacted(piece.arrays[feature]) if needs_rounding else piece.arrays[feature])
    *planes, _, width = blocks[0].shape
    rows = sum(block.shape[-2] for block in blocks)
    info = ArrayInfo(
        layers=pieces[0].layers[feature],
        dtype=pieces[0].dtype(feature),
        shape=(*planes, rows, width),
        chunk_rows=even_height(rows, feature_named(feature).chunk_rows),
    )
    return info, {feature: blocks}


def _describe_sparse(
    feature: str, pieces: Sequence[Piece]
) -> tuple[ArrayInfo, dict[str, list[np.ndarray]]]:
    layers = pieces[0].layers[feature]
    planes = feature_named(feature).planes(layers)
    matrix = joined([piece.arrays[feature] for piece in pieces], math.prod(planes))
    rows, width = map(int, matrix.shape)
    shape = *planes, rows // math.prod(planes), width
    info = ArrayInfo(layers, "float32", shape, _SPARSE_CHUNK_ENTRIES, int(matrix.nnz))
    return info, {f"{feature}/{name}": [part] for name, part in parts_of(matrix).items()}


def write_segment(
    files: Files,
    backend: str,
    model: str,
    pieces: Sequence[Piece],
    replaces: Manifest | None = None,
) -> Manifest:
    arrays = {feature: _describe(feature, pieces) for feature in pieces[0].arrays}
    # Readers prefer the lowest id. With the time first, a later duplicate changes no value, and
    # nor does a segment that takes another's place and time.
    moment = replaces.id[:16] if replaces else f"{time.time_ns():016x}"
    manifest = Manifest(
        id=moment + secrets.token_hex(8),
        model=model,
        kind=feature_named(next(iter(arrays))).kind,
        backend=backend,
        length=pieces[0].length,
        keys=np.concatenate([piece.keys for piece in pieces]),
        counts=np.concatenate([piece.counts for piece in pieces]),
        arrays={feature: info for feature, (info, _) in arrays.items()},
        files={},
        derivation=pieces[0].derivation,
    )
    plain = {}
    for _, by_path in arrays.values():
        for path, blocks in by_path.items():
            plain[path] = manifest.as_written.arrays[path], blocks
    try:
        manifest = replace(
            manifest, files=_backend(backend).write(files, manifest.segment_path, plain)
        )
    except BaseException:
        with suppress(OSError, LayerbankError):
            files.delete(manifest.segment_path)
        raise
    files.write(manifest.path, encode(manifest.record()))
    return manifest


@contextmanager
def _explaining_absence(files: Files, manifest: Manifest) -> Iterator[None]:
    """A missing file is damage, unless its manifest has gone too: that goes first in a deletion."""
    try:
        yield
    except FileNotFoundError as error:
        if not files.read([manifest.path]):
            raise LayerbankError(
                f"Segments of {files.location} were merged or removed after it was opened. Open "
                "it again, or run the command again."
            ) from error
        raise damaged(error.filename or str(error), "is missing") from error


def _note_compact(files: Files, feature: str) -> None:
    """Every job and export passes here, so none can read rounded values without saying so."""
    noted = _noted.setdefault(files, set())
    if feature not in noted:
        noted.add(feature)
        log.warning(
            "Reading compact %s values from %s. Rounding moved each vector by up to 2%%, so "
            "results differ from those of a float16 store.",
            feature,
            files.location,
        )


def open_array(files: Files, manifest: Manifest, feature: str) -> ChunkedArray | SparseArray:
    info = manifest.arrays[feature]
    if info.sparse:
        parts = {name: _open_plain(files, manifest, f"{feature}/{name}") for name in info.parts}
        return SparseArray(info, **parts)
    return _open_plain(files, manifest, manifest.written_name(feature))


def _open_plain(files: Files, manifest: Manifest, path: str) -> ChunkedArray:
    with _explaining_absence(files, manifest):
        array = _backend(manifest.backend).open_array(files, manifest.as_written, path)

    def fetch(ranges: Ranges) -> list[bytes]:
        with _explaining_absence(files, manifest):
            return array.blob.read(ranges)

    note = partial(_note_compact, files, path) if array.info.compact else None
    return replace(array, blob=replace(array.blob, fetch=fetch), on_read=note)


def verify_segment(files: Files, manifest: Manifest) -> None:
    for feature in manifest.arrays:
        open_array(files, manifest, feature).verify()
    with _explaining_absence(files, manifest):
        _backend(manifest.backend).verify_metadata(files, manifest.as_written)


def pack(files: Staged, manifests: Sequence[Manifest], backend: str, file: IO[bytes]) -> None:
    """Write the records and the committed segments into one file.

    A segment whose manifest is damaged is not among `manifests`. It is kept for `verify` to judge.
    """
    paths = sorted(path for path in files.list() if not path.endswith(TEMPORARY))
    records = [path for path in paths if not path.startswith("segments/")]
    committed = {segment_id(path) for path in records if path.startswith("manifests/")} - {""}
    sound = {manifest.id: manifest.as_written for manifest in manifests}
    segments = {name: sound.get(name) for name in sorted(committed)}
    _backend(backend).pack(files, records, segments, file)
