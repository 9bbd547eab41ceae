"""Merging a store's small segments, and dropping what it holds twice."""

from __future__ import annotations

from collections import defaultdict

from layerbank.store._erase import delete_segments
from layerbank.store._rewrite import Wanted, is_served, lacking, rewrite
from layerbank.store.format import DTYPES, Coverage, Manifest
from layerbank.store.segments import SEGMENT_BYTES
from layerbank.store.writing import Destination


def merge_segments(store: Destination) -> list[tuple[str, int]]:
    """Returns each model's label with the bytes written.

    Only what this run has itself written anew is deleted. To delete a repeat on the strength of
    another copy would be cheaper, but a second merge could be deleting that copy at that moment.
    """
    catalog = store.catalog()
    written = []
    for model in catalog.models.values():
        manifests = catalog.coverage(model.id).manifests
        old = _worth_rewriting(Coverage(one for one in manifests if one.features))
        parts = list(lacking(Coverage(old), Coverage([]), Wanted()))
        store.check_room(sum(part.size(Wanted()) for part in parts))
        written.append((model.label, rewrite(catalog, store, model, parts, Wanted())))
        if old:
            delete_segments(store, old)
    store.finish()
    return written


def _worth_rewriting(coverage: Coverage) -> list[Manifest]:
    """Small segments that can be merged, and all that hold a feature which is stored twice."""
    small = defaultdict(list)  # by layout
    chosen: set[int] = set()
    for number, manifest in enumerate(coverage.manifests):
        if manifest.size < SEGMENT_BYTES // 8:
            small[manifest.layout].append(number)
        for feature in manifest.features:
            layers = manifest.arrays[feature].layers
            located = coverage.locate(manifest.keys, feature, layers, DTYPES[0], manifest.length)
            for _, places in located:
                repeated = ~is_served(places, number)
                if repeated.any():
                    chosen |= {number, *places.segments[repeated].tolist()}
    chosen.update(*(alike for alike in small.values() if len(alike) > 1))
    return [coverage.manifests[number] for number in chosen]
