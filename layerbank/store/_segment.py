"""Segments: immutable arrays for some keys of one model, made visible by a manifest that is written last."""

from __future__ import annotations

import importlib
import secrets
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from layerbank.errors import LayerbankError
from layerbank.store._chunks import ChunkedArray
from layerbank.store._files import Files, damaged
from layerbank.store._format import KINDS, encode
from layerbank.store._manifest import ArrayInfo, Manifest

# A sentence's read touches one or two chunks a layer, and a layer's chunks lie together.
_CHUNK_ROWS = {"tokens": 4096, "attention": 4096}
_VECTOR_CHUNK_ROWS = 64


@dataclass(frozen=True)
class Piece:
    """Features of some keys of one kind, on their way into a segment."""

    keys: np.ndarray
    counts: np.ndarray  # tokens, targets or pad positions of each key
    arrays: Mapping[str, np.ndarray]  # [*planes, row, width]
    layers: Mapping[str, tuple[int, ...]]
    length: int = 0  # the padded length, for pad states
    wait: Callable[[], object] | None = None  # returns once the arrays have arrived from the device

    @property
    def size(self) -> int:
        return sum(array.nbytes for array in self.arrays.values())

    @property
    def layout(self) -> tuple[Any, ...]:
        """Pieces with the same layout can share a segment."""
        return self.length, *((name, self.layers[name], array.dtype) for name, array in self.arrays.items())


def _backend(name: str) -> Any:
    return importlib.import_module(f"layerbank.store._{name}")


def _describe(feature: str, pieces: Sequence[Piece]) -> tuple[ArrayInfo, list[np.ndarray]]:
    blocks = [piece.arrays[feature] for piece in pieces]
    rows = sum(block.shape[-2] for block in blocks)
    # Chunks of even height, since the last is stored at full size too.
    chunks = -(-rows // _CHUNK_ROWS.get(feature, _VECTOR_CHUNK_ROWS))
    shape = (*blocks[0].shape[:-2], rows, blocks[0].shape[-1])
    return ArrayInfo(pieces[0].layers[feature], blocks[0].dtype.name, shape, -(-rows // chunks)), blocks


def write_segment(files: Files, backend: str, model: str, pieces: Sequence[Piece]) -> Manifest:
    for piece in pieces:
        if piece.wait:
            piece.wait()
    arrays = {feature: _describe(feature, pieces) for feature in pieces[0].arrays}
    manifest = Manifest(
        # Readers prefer the lowest id. With the time first, a later duplicate changes no value.
        id=f"{time.time_ns():016x}{secrets.token_hex(8)}",
        model=model,
        kind=KINDS[next(iter(arrays))],
        backend=backend,
        length=pieces[0].length,
        keys=np.concatenate([piece.keys for piece in pieces]),
        counts=np.concatenate([piece.counts for piece in pieces]),
        arrays={feature: info for feature, (info, _) in arrays.items()},
        files={},
    )
    try:
        manifest = replace(manifest, files=_backend(backend).write(files, manifest.segment_path, arrays))
    except BaseException:
        with suppress(OSError, LayerbankError):
            files.delete(manifest.segment_path)
        raise
    files.write(manifest.path, encode(manifest.record()))
    return manifest


def delete_segment(files: Files, manifest: Manifest) -> None:
    files.delete(manifest.path)
    files.delete(manifest.segment_path)


def open_array(files: Files, manifest: Manifest, feature: str) -> ChunkedArray:
    try:
        return _backend(manifest.backend).open_array(files, manifest, feature)
    except FileNotFoundError as error:
        raise damaged(str(error), "is missing") from error


def verify_segment(files: Files, manifest: Manifest) -> None:
    for feature in manifest.arrays:
        open_array(files, manifest, feature).verify()
    _backend(manifest.backend).verify_metadata(files, manifest)
