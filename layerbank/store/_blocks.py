"""Bulk reads of one model's features by key, in storage order, for views, copies and exports."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from layerbank.store._catalog import Catalog
from layerbank.store.format._coverage import Coverage, Places
from layerbank.store.format._features import FEATURES
from layerbank.store.format._manifest import Manifest

_SUBNORMAL = np.ones(1, np.int32).view(np.float32)
_RESCALE = np.float32(2.0**112)


@dataclass(frozen=True)
class Block:
    """What one segment holds of some keys."""

    values: np.ndarray  # [plane, row, width], in the stored type
    positions: np.ndarray  # which of the keys asked for; a key asked for twice is read once
    starts: np.ndarray  # the first row of each in `values`
    sizes: np.ndarray


def planes_of(
    manifest: Manifest, feature: str, layers: Sequence[int], pooling: str | None = None
) -> list[int]:
    """By default with every pooling that the feature has."""
    poolings = FEATURES[feature].poolings
    each = len(poolings) or 1
    inner = [poolings.index(pooling)] if pooling else range(each)
    return [
        manifest.arrays[feature].layers.index(layer) * each + plane for layer in layers for plane in inner
    ]


def read_blocks(
    catalog: Catalog,
    coverage: Coverage,
    feature: str,
    layers: Sequence[int],
    places: Places,
    pooling: str | None = None,
) -> Iterator[Block]:
    for segment, positions in places.by_segment():
        manifest = coverage.manifests[segment]
        entries, back = np.unique(places.entries[positions], return_inverse=True)
        offsets = manifest.offsets(feature)
        starts, stops = offsets[entries], offsets[entries + 1]
        planes = planes_of(manifest, feature, layers, pooling)
        sizes = stops - starts
        values = catalog.array(manifest, feature).read(planes, starts, stops)
        yield Block(values, positions, (np.cumsum(sizes) - sizes)[back], sizes[back])


def runs(starts: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """The integers of each run `start, start + 1, ...`, laid end to end."""
    return np.repeat(starts - (np.cumsum(sizes) - sizes), sizes) + np.arange(sizes.sum())


def widen(values: np.ndarray) -> np.ndarray:
    """Stored float16 values as float32."""
    if values.dtype != np.float16:
        return values
    # The short cut below passes through subnormal numbers, which any library can make a thread read as zero.
    if not (_SUBNORMAL * _RESCALE)[0]:
        return values.astype(np.float32)
    # NumPy converts one value at a time. Moving the bits and rescaling the exponent is exact for all
    # finite values, which are the only ones stored, and several times faster.
    wide = np.left_shift(values.view(np.int16), 13, dtype=np.int32)
    wide &= np.int32(-0x70002000)  # keeps the sign, and clears its copies
    floats = wide.view(np.float32)
    floats *= _RESCALE
    return floats
