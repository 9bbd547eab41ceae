"""Which segment holds a feature of a key, for one model. Built from manifests alone."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from layerbank.store.format._features import DTYPES, TOKENS, feature_named
from layerbank.store.format._manifest import Manifest

# Features, each with layers.
Need = Mapping[str, tuple[int, ...]]


@dataclass(frozen=True, eq=False)
class _Index:
    """The keys of segments with the same features, layers and types. A store has few such sets."""

    manifests: list[Manifest]
    numbers: list[int]

    @cached_property
    def _sorted(self) -> tuple[np.ndarray, np.ndarray]:
        keys = np.concatenate([manifest.keys for manifest in self.manifests])
        sizes = [len(manifest.keys) for manifest in self.manifests]
        entries = np.concatenate([np.arange(size) for size in sizes])
        counts = np.concatenate([manifest.counts for manifest in self.manifests])
        places = np.stack([np.repeat(self.numbers, sizes), entries, counts]).astype(np.int32)
        order = np.argsort(keys, kind="stable")  # stable, so that the lowest segment id comes first
        return keys[order], places[:, order]

    def find(self, keys: np.ndarray) -> np.ndarray:
        known, places = self._sorted
        positions = np.minimum(np.searchsorted(known, keys), len(known) - 1)
        return np.where(known[positions] == keys, places[:, positions], -1)

    def rank(self, feature: str, layer: int, dtype: str, length: int) -> int | None:
        """Lower for a wider type, or None if these segments cannot serve the request."""
        array = self.manifests[0].arrays.get(feature)
        if array is None or layer not in array.layers or self.manifests[0].length < length:
            return None
        if feature_named(feature).dtype:
            return 0
        return (
            -DTYPES.index(array.dtype) if DTYPES.index(array.dtype) >= DTYPES.index(dtype) else None
        )


@dataclass(frozen=True)
class Places:
    """Where each of some keys is stored; -1 throughout for one that is not."""

    manifests: list[Manifest]
    segments: np.ndarray  # positions in `manifests`
    entries: np.ndarray  # positions among the segment's keys
    counts: np.ndarray

    @property
    def found(self) -> np.ndarray:
        return self.segments >= 0

    @property
    def order(self) -> np.ndarray:
        """The positions of the keys, in the order in which they are stored."""
        return np.lexsort((self.entries, self.segments))

    def by_segment(self) -> Iterator[tuple[Manifest, np.ndarray]]:
        """Yield each segment with the positions of its keys, in storage order."""
        order = self.order
        for positions in np.split(order, np.flatnonzero(np.diff(self.segments[order])) + 1):
            if len(positions) and self.segments[positions[0]] >= 0:
                yield self.manifests[self.segments[positions[0]]], positions


class Coverage:
    def __init__(self, manifests: Iterable[Manifest]) -> None:
        self.manifests = sorted(manifests, key=lambda manifest: manifest.id)
        indexes: dict[object, _Index] = {}
        for number, manifest in enumerate(self.manifests):
            index = indexes.setdefault(manifest.layout, _Index([], []))
            index.manifests.append(manifest)
            index.numbers.append(number)
        self._indexes = list(indexes.values())

    @cached_property
    def site_widths(self) -> dict[str, int]:
        """Of each stored site besides `hidden`."""
        return {
            feature_named(name).site: array.shape[-1]
            for manifest in reversed(self.manifests)
            for name, array in manifest.arrays.items()
            if feature_named(name).site != "hidden"
        }

    def _sources(
        self, feature: str, layer: int, dtype: str, length: int
    ) -> tuple[tuple[int, _Index], ...]:
        length = length if feature_named(feature).kind == "pad" else 0
        ranked = ((index.rank(feature, layer, dtype, length), index) for index in self._indexes)
        return tuple((rank, index) for rank, index in ranked if rank is not None)

    def locate(
        self,
        keys: np.ndarray,
        feature: str,
        layers: Iterable[int],
        dtype: str = DTYPES[0],
        length: int = 0,
    ) -> list[tuple[list[int], Places]]:
        """Groups of layers that are stored alike, each with the places of `keys`.

        Among duplicates the wider type wins, then the lowest segment id.
        """
        groups: dict[tuple[tuple[int, _Index], ...], list[int]] = {}
        for layer in layers:
            groups.setdefault(self._sources(feature, layer, dtype, length), []).append(layer)
        located = []
        for sources, alike in groups.items():
            best = np.full((3, len(keys)), -1, np.int32)
            best_rank = np.ones(len(keys), np.int8)
            for rank, index in sources:
                found = index.find(keys)
                better = (found[0] >= 0) & (
                    (rank < best_rank) | ((rank == best_rank) & (found[0] < best[0]))
                )
                best[:, better] = found[:, better]
                best_rank[better] = rank
            located.append((alike, Places(self.manifests, *best)))
        return located

    def token_counts(self, keys: np.ndarray) -> np.ndarray:
        """The length of each text, or -1 where it is not stored."""
        return self.locate(keys, TOKENS.name, [0])[0][1].counts

    def missing(
        self, keys: np.ndarray, wanted: Need, dtype: str = DTYPES[0], length: int = 0
    ) -> tuple[list[Need], np.ndarray]:
        """The distinct needs among `keys`, the first of them empty, and each key's number."""
        needs: list[Need] = [{}]
        codes = np.zeros(len(keys), np.int64)
        for feature, layers in wanted.items():
            for alike, places in self.locate(keys, feature, layers, dtype, length):
                old, new = np.unique(codes[~places.found], return_inverse=True)
                codes[~places.found] = len(needs) + new
                needs += [
                    {**needs[code], feature: tuple(sorted([*needs[code].get(feature, ()), *alike]))}
                    for code in old
                ]
        used, codes = np.unique(np.r_[0, codes], return_inverse=True)
        return [needs[code] for code in used], codes[1:]
