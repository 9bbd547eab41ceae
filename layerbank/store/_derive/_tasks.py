"""What a derived site still lacks, in tasks that each write one segment."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from layerbank.errors import MissingFeatureError
from layerbank.store import _vectors
from layerbank.store import format as stored
from layerbank.store._catalog import Catalog
from layerbank.store._derive._function import Applied, Function, FunctionError
from layerbank.store._reader import FeatureReader
from layerbank.store._spans import Groups, rows_of
from layerbank.store._view import View, reader_of
from layerbank.store.format import (
    CONTENT,
    CONTEXTUAL,
    HIDDEN,
    MASKED,
    POOLED,
    TOKENS,
    Derivation,
    Feature,
    Manifest,
)
from layerbank.store.places import Location
from layerbank.store.segments import Piece, client_backend, stacked, write_segment

_TASK_BYTES = 128 * 2**20  # of its input, and of its output
_TASK_VECTORS = 2**15  # so that a kill loses seconds of a large autoencoder's work


@dataclass(frozen=True)
class Task:
    view: View  # at the source site. Its rows have distinct keys.
    derivation: Derivation
    features: tuple[Feature, ...]  # of one kind, as they are named at the site `hidden`
    vectors: int  # that the function is given


def features_of(views: Sequence[View], derivations: Sequence[Derivation]) -> list[Feature]:
    """Those that the site stores. `views` are of the text columns."""
    first = derivations[0]
    if first.unit == "token" and first.sparse:
        return [HIDDEN]  # its means would take as much room again, and are quick to compute
    features = [POOLED, CONTENT] if views[0].info.causal else [POOLED]
    with_targets = [view for view in views if reader_of(view).column.target_counts.any()]
    if first.unit == "token":
        return [HIDDEN, *features, CONTEXTUAL] if with_targets else [HIDDEN, *features]
    if with_targets:
        features += [CONTEXTUAL, MASKED]

    def is_stored(feature: Feature) -> bool:
        try:
            for view in views if feature.kind == "text" else with_targets:
                view.require(feature.name, [one.layer for one in derivations])
        except MissingFeatureError:
            return False
        return True

    return [one for one in features if one in (POOLED, CONTEXTUAL) or is_stored(one)]


def plan(
    catalog: Catalog,
    views: Sequence[View],
    derivation: Derivation,
    features: Sequence[Feature],
    vector_bytes: float,
    workers: int,
) -> Iterator[Task]:
    """Raises if the source lacks a row. `vector_bytes` is the stored size of an output."""
    coverage = stored.Coverage(one for one in catalog.manifests if one.derivation == derivation.id)
    most = min(_TASK_BYTES / max(vector_bytes, 4 * views[0].info.width), _TASK_VECTORS)
    for kind in dict.fromkeys(feature.kind for feature in features):
        of_kind = tuple(feature for feature in features if feature.kind == kind)
        wanted = {feature.at(derivation.site).name: (derivation.layer,) for feature in of_kind}
        for view, keys in _distinct(views, kind):
            _, needs = coverage.missing(keys, wanted)
            if needs.any():
                yield from _split(view.take(needs > 0), derivation, of_kind, most, workers)


def _distinct(views: Sequence[View], kind: str) -> Iterator[tuple[View, np.ndarray]]:
    """Each column's rows with a key that no earlier row or column has, and those keys."""
    seen = np.empty(0, stored.KEY)
    for view in views:
        column = reader_of(view).column
        rows = np.flatnonzero(view.valid & column.has(kind)[view.rows])
        keys, firsts = np.unique(column.keys(kind, view.rows[rows]), return_index=True)
        is_new = ~stored.contains(seen, keys)
        seen = np.union1d(seen, keys)
        yield view.take(rows[firsts[is_new]]), keys[is_new]


def _split(
    view: View, derivation: Derivation, features: tuple[Feature, ...], most: float, workers: int
) -> Iterator[Task]:
    """Tasks of about `most` vectors, whose rows lie together in the store."""
    reader = reader_of(view)
    for feature in [HIDDEN] if derivation.unit == "token" else features:
        view.require(feature.name, [derivation.layer])
    if derivation.unit == "token":
        sizes = np.diff(view.offsets)
    elif features[0].kind == "text":
        sizes = np.full(len(view), sum(len(feature.poolings) for feature in features))
    else:
        sizes = reader.column.target_counts[view.rows] * len(features)
    order = reader.places(TOKENS, 0, np.arange(len(view))).order
    before = np.cumsum(sizes[order]) - sizes[order]
    lots = before // min(most, sizes.sum() / workers)
    for rows in np.split(order, np.flatnonzero(np.diff(lots)) + 1):
        yield Task(view.take(rows), derivation, features, int(sizes[rows].sum()))


def run(task: Task, function: Function, folder: Location) -> Manifest | FunctionError:
    """A function's failure is returned, so that the tasks under way can end before the clean-up."""
    backend = client_backend(folder)
    try:
        piece = _piece(task, function)
    except FunctionError as error:
        return error
    return write_segment(folder.folder(), backend, task.derivation.model, [piece])


def _piece(task: Task, function: Function) -> Piece:
    reader = reader_of(task.view)
    derivation = task.derivation
    applied = Applied(function, derivation.layer, derivation.width, derivation.sparse)
    compute = _from_tokens if derivation.unit == "token" else _from_texts
    computed = compute(reader, applied, task.features)
    arrays = {}
    for feature in task.features:
        planes = [computed[unit] for unit in _units(feature)]  # each [row, width]
        shape = *feature.planes((derivation.layer,)), -1, derivation.width
        name = feature.at(derivation.site).name
        arrays[name] = stacked(planes) if derivation.sparse else np.stack(planes).reshape(shape)
    kind = task.features[0].kind
    layers = dict.fromkeys(arrays, (derivation.layer,)) | stored.implicit(kind)
    if kind == "text":
        arrays[TOKENS.name] = _vectors.per_token(reader, TOKENS)
        counts = np.diff(reader.offsets)
    else:
        counts = reader.column.target_counts[reader.rows]
    keys = reader.column.keys(kind, reader.rows)
    return Piece(keys, counts, arrays, layers, derivation=derivation.id)


def _units(feature: Feature) -> tuple[str, ...]:
    """What each of its planes stands for."""
    return feature.poolings or ("token" if feature is HIDDEN else feature.name,)


def _from_tokens(
    reader: FeatureReader, applied: Applied, features: Sequence[Feature]
) -> Mapping[str, Any]:
    """By unit: the function of each token, and the means of that."""
    vectors = _vectors.vectors(reader, applied.layer, "token")
    rows = reader.rows[rows_of(reader.offsets)]
    if features[0] is CONTEXTUAL:  # only the targets' tokens are needed
        targets = _vectors.tokens_of_unit(reader, CONTEXTUAL.name)
        outputs = applied(vectors[targets.members], rows[targets.members])
        renumbered = Groups(targets.count, targets.owners, np.arange(len(outputs)))
        return {CONTEXTUAL.name: renumbered.means(outputs)}
    outputs = applied(vectors, rows)
    computed = {"token": outputs}
    for feature in features:
        for pooling in feature.poolings:
            computed[pooling] = _vectors.tokens_of_unit(reader, pooling).means(outputs)
    return computed


def _from_texts(
    reader: FeatureReader, applied: Applied, features: Sequence[Feature]
) -> Mapping[str, Any]:
    """By unit: the function of each pooled or target vector."""
    computed = {}
    for feature in features:
        for unit in _units(feature):
            vectors = _vectors.vectors(reader, applied.layer, unit)
            vectors = vectors.reshape(len(reader), -1, reader.info.width)  # [row, target, width]
            rows, targets = np.nonzero(~np.isnan(vectors[:, :, 0]))
            computed[unit] = applied(vectors[rows, targets], reader.rows[rows])
    return computed
