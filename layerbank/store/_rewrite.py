"""Rewriting features by key. That converts, trims, merges and resumes alike."""

from __future__ import annotations

import logging
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import compress

import numpy as np

from layerbank.messages import progress
from layerbank.store import format as stored
from layerbank.store._catalog import Catalog
from layerbank.store.format import (
    COMPACT,
    DTYPES,
    Coverage,
    Manifest,
    ModelInfo,
    feature_named,
)
from layerbank.store.places import Files
from layerbank.store.segments import Piece, SegmentWriter, SparseArray, fits_float16, open_array
from layerbank.store.writing import Destination

# Two segments are in memory at once. This share of the usual size keeps a copy of any store within
# 600 MB of the smallest's, and is still above what a merge takes for small.
_SEGMENT_SHARE = 5 / 16
_SLICE_BYTES = 16 * 2**20

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Wanted:
    """What a copy keeps. By default, everything."""

    keys: dict[str, np.ndarray] | None = None  # sorted, for each kind
    features: frozenset[str] | None = None
    layers: Sequence[int] | None = None
    widest: str = DTYPES[-1]
    # For a derivation that the destination has under another id, that id.
    known_as: Mapping[str, str] = field(default_factory=dict)

    def has(self, feature: str) -> bool:
        return self.features is None or feature in self.features

    def layers_among(self, layers: Sequence[int]) -> tuple[int, ...]:
        return tuple(layer for layer in layers if self.layers is None or layer in self.layers)

    def dtype(self, manifest: Manifest, name: str) -> str:
        """The type that an array is to have in the copy."""
        feature = feature_named(name)
        if feature.dtype or manifest.arrays[name].sparse:
            return manifest.arrays[name].dtype
        return min(manifest.arrays[name].dtype, feature.dtype_for(self.widest), key=DTYPES.index)


@dataclass(frozen=True)
class Part:
    """Some keys of a segment, with some layers of some of its features."""

    manifest: Manifest
    entries: np.ndarray  # positions among the segment's keys
    need: stored.Need

    def size(self, wanted: Wanted) -> int:
        size = 0
        for name, layers in self.need.items():
            planes = math.prod(feature_named(name).planes(layers))
            rows = int(np.diff(self.manifest.offsets(name))[self.entries].sum())
            array = self.manifest.arrays[name]
            if array.sparse:
                size += math.ceil(array.least_bytes * rows / array.shape[-2])
            else:
                values = planes * rows * array.shape[-1]
                size += stored.bytes_of(values, wanted.dtype(self.manifest, name))
        return size


def is_served(places: stored.Places, segment: int) -> np.ndarray:
    """[key of the segment]: False for a repeat, which readers get from another entry or segment."""
    return (places.segments == segment) & (places.entries == np.arange(len(places.entries)))


def lacking(source: Coverage, destination: Coverage, wanted: Wanted) -> Iterator[Part]:
    """What readers of `source` would be given, and readers of `destination` would not."""
    for number, manifest in enumerate(source.manifests):
        gaps = list(_gaps(source, number, destination, wanted))
        if not gaps:
            continue
        # Keys that lack the same features and layers make one part.
        lacks = np.stack([keys for _, _, keys in gaps], axis=1)  # [key, gap]
        patterns, codes = np.unique(lacks, axis=0, return_inverse=True)
        for code, pattern in enumerate(patterns):
            need: dict[str, tuple[int, ...]] = {}
            for name, layers, _ in compress(gaps, pattern):
                need[name] = tuple(sorted([*need.get(name, ()), *layers]))
            if need:
                need |= stored.implicit(manifest.kind)
                yield Part(manifest, np.flatnonzero(codes == code), need)


def _gaps(
    source: Coverage, number: int, destination: Coverage, wanted: Wanted
) -> Iterator[tuple[str, list[int], np.ndarray]]:
    """A segment's features, each with layers that are stored alike, and [key]: True to copy it."""
    manifest = source.manifests[number]
    keys = manifest.keys
    chosen = True if wanted.keys is None else stored.contains(wanted.keys[manifest.kind], keys)
    for name in filter(wanted.has, manifest.features):
        layers = feature_named(name).layers_among(wanted.layers_among(manifest.arrays[name].layers))
        dtype = wanted.dtype(manifest, name)
        for alike, places in source.locate(keys, name, layers, DTYPES[0], manifest.length):
            for same, held in destination.locate(keys, name, alike, dtype, manifest.length):
                yield name, same, chosen & is_served(places, number) & ~held.found


def read_part(source: Catalog | Files, part: Part, wanted: Wanted) -> Piece:
    """A catalog keeps arrays open, and checks them against their model's record."""
    manifest = part.manifest
    arrays = {}
    for name, layers in part.need.items():
        if isinstance(source, Catalog):
            array = source.array(manifest, name)
        else:
            array = open_array(source, manifest, name)
        offsets = manifest.offsets(name)
        planes = manifest.planes(name, layers)
        ranges = offsets[part.entries], offsets[part.entries + 1]
        if isinstance(array, SparseArray):
            arrays[name] = array.read_sparse(planes, *ranges)
            continue
        if not isinstance(source, Catalog):
            array = replace(array, on_read=None)
        values = array.read(planes, *ranges)
        if values.dtype != stored.in_memory(wanted.dtype(manifest, name)):
            if fits_float16(values):
                values = values.astype(np.float16)
            else:
                log.warning("Some %s values stay float32, since float16 cannot hold them.", name)
        arrays[name] = values.reshape(*feature_named(name).planes(layers), *values.shape[1:])
    compact = tuple(name for name in arrays if manifest.arrays[name].dtype == COMPACT)
    piece = Piece(
        keys=manifest.keys[part.entries],
        counts=manifest.counts[part.entries],
        arrays=arrays,
        layers=part.need,
        length=manifest.length,
        compact=compact,
        rounded=compact,
        derivation=wanted.known_as.get(manifest.derivation, manifest.derivation),
    )
    return piece.asking(wanted.widest)


def rewrite(
    source: Catalog, destination: Destination, model: ModelInfo, parts: list[Part], wanted: Wanted
) -> int:
    """Write parts as few and large segments. Returns the bytes written."""
    if not parts:
        return 0
    destination.begin()
    sizes = [part.size(Wanted()) for part in parts]  # as they are read
    writer = SegmentWriter(destination.files, destination.backend, model.id, share=_SEGMENT_SHARE)
    with progress(f"Copying {model.label}", sum(sizes) / 1e6, "MB") as advance, writer:
        for part, size in zip(parts, sizes, strict=True):
            slices = min(len(part.entries), math.ceil(size / _SLICE_BYTES))
            for entries in np.array_split(part.entries, slices):
                writer.add(read_part(source, replace(part, entries=entries), wanted))
                advance(size / slices / 1e6)
    return writer.size
