"""Copying between stores. Rewriting features by key converts, trims, merges and resumes alike."""

from __future__ import annotations

import logging
import math
import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import compress

import numpy as np
import pandas as pd

from layerbank.errors import LayerbankError
from layerbank.messages import progress, spell_bytes
from layerbank.store import format as stored
from layerbank.store._catalog import Catalog
from layerbank.store._naming import choose_models
from layerbank.store.format import COMPACT, DTYPES, FEATURES, Coverage, DatasetInfo, Manifest, ModelInfo
from layerbank.store.places import Location
from layerbank.store.segments import SEGMENT_BYTES, Piece, SegmentWriter, fits_float16
from layerbank.store.writing import Destination, writing

# Two segments are in memory at once. This size keeps a copy of any store within 600 MB of the smallest's,
# and is still above what a compaction takes for small.
_SEGMENT_SHARE = 5 / 16
_SLICE_BYTES = 16 * 2**20

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class _Wanted:
    """What a copy keeps. By default, everything."""

    keys: dict[str, np.ndarray] | None = None  # sorted, for each kind
    features: frozenset[str] = frozenset(FEATURES)
    layers: Sequence[int] | None = None
    widest: str = DTYPES[-1]

    def layers_among(self, layers: Sequence[int]) -> tuple[int, ...]:
        return tuple(layer for layer in layers if self.layers is None or layer in self.layers)

    def dtype(self, manifest: Manifest, name: str) -> str:
        """The type that an array is to have in the copy."""
        feature = FEATURES[name]
        return feature.dtype or min(
            manifest.arrays[name].dtype, feature.dtype_for(self.widest), key=DTYPES.index
        )


@dataclass(frozen=True)
class _Part:
    """Some keys of a segment, with some layers of some of its features."""

    manifest: Manifest
    entries: np.ndarray
    need: stored.Need

    def size(self, wanted: _Wanted) -> int:
        size = 0
        for name, layers in self.need.items():
            rows = int(np.diff(self.manifest.offsets(name))[self.entries].sum())
            values = math.prod(FEATURES[name].planes(layers)) * rows * self.manifest.arrays[name].shape[-1]
            size += stored.bytes_of(values, wanted.dtype(self.manifest, name))
        return size


def copy(
    source: str | os.PathLike[str],
    destination: str | os.PathLike[str],
    *,
    models: Sequence[str] | None = None,
    datasets: Sequence[str] | None = None,
    layers: Sequence[int] | None = None,
    attention: bool = True,
    tokens: bool = True,
    backend: str | None = None,
    replace: bool = False,
    dtype: str | None = None,
) -> pd.DataFrame:
    """Copy whatever `source` has and `destination` lacks, in few and large segments.

    Copying a store onto itself merges its small segments and drops duplicates. `replace` overwrites a
    different dataset of the same name in the destination. `dtype`, float16 or compact, converts more
    precise values to that type; by default each keeps its own. Features of texts that are in none of the
    copied datasets are left out.
    Returns a row for each model, with the `bytes` written.
    """
    widest = DTYPES[-1] if dtype is None else dtype
    if widest not in DTYPES:
        raise LayerbankError(f"There is no type {dtype!r}. Choose from: {', '.join(DTYPES)}.")
    location = Location.parse(source)
    old = Catalog(location.files())
    with writing(destination, backend) as new:
        if new.location == location:
            if models or datasets or dtype or layers is not None or not (attention and tokens):
                raise LayerbankError(
                    "Copying a store onto itself only merges its segments. To keep less or to change the "
                    "type, copy to a new store."
                )
            return _compact(new)
        names = [datasets] if isinstance(datasets, str) else datasets
        chosen = [old.choose_dataset(name) for name in names or old.datasets]
        off = {option for option, on in {"attention": attention, "tokens": tokens}.items() if not on}
        features = frozenset(name for name, feature in FEATURES.items() if off.isdisjoint(feature.options))
        wanted = _Wanted(None, features, layers, widest)
        infos = choose_models(old, models)
        if names and not models:
            infos = list(dict.fromkeys(info for one in chosen for info in choose_models(old, None, one.name)))
        asked = {
            one.name: [done for info in infos for done in _asked(old, info, one, wanted)] for one in chosen
        }
        if models and not names:
            chosen = [dataset for dataset in chosen if asked[dataset.name]]
        present = new.catalog()
        _check_conflicts(present, infos, chosen, replace)
        wanted = _Wanted(old.keys(chosen), features, layers, widest)
        old.warn_of_unknown("The copy will lack it.", set(old.models) - {info.id for info in infos})
        parts = {
            info: list(_lacking(old.coverage(info.id), present.coverage(info.id), wanted)) for info in infos
        }
        size = sum(part.size(wanted) for info in infos for part in parts[info])
        log.info("About %s to write.", spell_bytes(size))
        new.check_room(size)
        rows = []
        for info in infos:
            present = new.catalog()
            known = present.models.get(info.id)
            if known is None or stored.vocabulary_path(known.id) not in present.files.list("vocabularies"):
                known = new.add_model(present, info, old.vocabulary(info))
            rows.append((known.label, _rewrite(old, new, known, parts[info], wanted)))
        for pin in old.pins.values():
            if pin.name not in present.pins and any(info.revision == pin.revision for info in infos):
                new.put(pin)
        for dataset in chosen:
            new.add_dataset(present, dataset, old.table(dataset), asked[dataset.name])
        new.finish()
    if chosen:
        listed = ", ".join(dataset.name for dataset in chosen)
        log.info("The copy holds the text of: %s. Check each licence before you share it.", listed)
    return pd.DataFrame(rows, columns=["model", "bytes"])


def _asked(
    old: Catalog, info: ModelInfo, dataset: DatasetInfo, wanted: _Wanted
) -> Iterator[stored.Extraction]:
    """The records of what was extracted, cut down to what is copied."""
    records = [done for done in old.asked(info.id, dataset.table) if done.dataset == dataset.name]
    absent = set(wanted.layers or ()) - {layer for done in records for layer in done.layers}
    if records and absent:
        raise LayerbankError(f"--layers: {dataset.name!r} has no layer {min(absent)} for {info.label}.")
    for done in records:
        features = tuple(name for name in done.features if name in wanted.features)
        dtype = min(done.dtype, wanted.widest, key=DTYPES.index)
        if layers := wanted.layers_among(done.layers):
            yield replace(done, features=features, layers=layers, dtype=dtype, read_id="")


def _check_conflicts(
    present: Catalog, models: Sequence[ModelInfo], datasets: Sequence[DatasetInfo], replace: bool
) -> None:
    for info in models:
        if info.id in present.models:
            stored.check_same_weights(present.models[info.id], info)
    for dataset in datasets:
        if not replace and present.datasets.get(dataset.name, dataset).table != dataset.table:
            raise LayerbankError(
                f"{present.files.location} has a different dataset named {dataset.name!r}. "
                "Pass --replace to overwrite it, or choose other datasets with --dataset."
            )


def _is_served(places: stored.Places, segment: int) -> np.ndarray:
    """[key of the segment]: False for a repeat, which readers get from another entry or segment."""
    return (places.segments == segment) & (places.entries == np.arange(len(places.entries)))


def _lacking(source: Coverage, destination: Coverage, wanted: _Wanted) -> Iterator[_Part]:
    """What readers of `source` would be given, and readers of `destination` would not."""
    for number, manifest in enumerate(source.manifests):
        keys, length = manifest.keys, manifest.length
        chosen = True if wanted.keys is None else stored.contains(wanted.keys[manifest.kind], keys)
        groups, lacks = [], []  # a feature with layers that are stored alike, and [key] for each
        for name in (name for name in manifest.features if name in wanted.features):
            layers = FEATURES[name].layers_among(wanted.layers_among(manifest.arrays[name].layers))
            for alike, places in source.locate(keys, name, layers, DTYPES[0], length):
                for same, held in destination.locate(keys, name, alike, wanted.dtype(manifest, name), length):
                    groups.append((name, same))
                    lacks.append(chosen & _is_served(places, number) & ~held.found)
        if not lacks:
            continue
        patterns, codes = np.unique(np.stack(lacks, axis=1), axis=0, return_inverse=True)
        for code, pattern in enumerate(patterns):
            need: dict[str, tuple[int, ...]] = {}
            for name, same in compress(groups, pattern):
                need[name] = tuple(sorted([*need.get(name, ()), *same]))
            if need:
                yield _Part(manifest, np.flatnonzero(codes == code), need | stored.implicit(manifest.kind))


def _read(catalog: Catalog, part: _Part, wanted: _Wanted) -> Piece:
    manifest, entries, arrays = part.manifest, part.entries, {}
    for name, layers in part.need.items():
        offsets, planes = manifest.offsets(name), manifest.planes(name, layers)
        values = catalog.array(manifest, name).read(planes, offsets[entries], offsets[entries + 1])
        if values.dtype != stored.in_memory(wanted.dtype(manifest, name)):
            if fits_float16(values):
                values = values.astype(np.float16)
            else:
                log.warning("Some %s values stay float32, since float16 cannot hold them.", name)
        arrays[name] = values.reshape(*FEATURES[name].planes(layers), *values.shape[1:])
    compact = tuple(name for name in arrays if manifest.arrays[name].dtype == COMPACT)
    piece = Piece(manifest.keys[entries], manifest.counts[entries], arrays, part.need, manifest.length)
    return replace(piece, compact=compact, rounded=compact).asking(wanted.widest)


def _rewrite(old: Catalog, new: Destination, model: ModelInfo, parts: list[_Part], wanted: _Wanted) -> int:
    """Returns the bytes written."""
    if not parts:
        return 0
    new.begin()
    sizes = [part.size(_Wanted()) for part in parts]  # as they are read
    with (
        progress(f"Copying {model.label}", sum(sizes) / 1e6, "MB") as advance,
        SegmentWriter(new.files, new.backend, model.id, share=_SEGMENT_SHARE) as writer,
    ):
        for part, size in zip(parts, sizes, strict=True):
            slices = np.array_split(part.entries, min(len(part.entries), math.ceil(size / _SLICE_BYTES)))
            for entries in slices:
                writer.add(_read(old, replace(part, entries=entries), wanted))
                advance(size / len(slices) / 1e6)
    return writer.size


def _worth_rewriting(coverage: Coverage) -> list[Manifest]:
    """Small segments that can be merged, and all that hold a feature which is stored twice."""
    small: dict[object, list[int]] = {}
    chosen: set[int] = set()
    for number, manifest in enumerate(coverage.manifests):
        if manifest.size < SEGMENT_BYTES // 8:
            small.setdefault(manifest.layout, []).append(number)
        for feature in manifest.features:
            layers = manifest.arrays[feature].layers
            for _, places in coverage.locate(manifest.keys, feature, layers, DTYPES[0], manifest.length):
                if (repeated := ~_is_served(places, number)).any():
                    chosen |= {number, *places.segments[repeated].tolist()}
    chosen.update(*(group for group in small.values() if len(group) > 1))
    return [coverage.manifests[number] for number in chosen]


def _compact(store: Destination) -> pd.DataFrame:
    """Deletes only what this run has itself written anew.

    To delete a repeat on the strength of another copy would be cheaper, but a second compaction could be
    deleting that copy at the same moment.
    """
    catalog, rows = store.catalog(), []
    for info in catalog.models.values():
        manifests = catalog.coverage(info.id).manifests
        old = _worth_rewriting(Coverage(m for m in manifests if not m.unknown and m.features))
        parts = list(_lacking(Coverage(old), Coverage([]), _Wanted()))
        store.check_room(sum(part.size(_Wanted()) for part in parts))
        rows.append((info.label, _rewrite(catalog, store, info, parts, _Wanted())))
        if old:
            store.delete(*(path for manifest in old for path in (manifest.path, manifest.segment_path)))
    store.finish()
    return pd.DataFrame(rows, columns=["model", "bytes"])
