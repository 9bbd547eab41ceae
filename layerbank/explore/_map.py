"""The map: each row's place in a layer's first two principal components."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from layerbank.errors import LayerbankError
from layerbank.explore._query import Query
from layerbank.store import View, arrays
from layerbank.store.format import TARGET_KINDS

_MOST_ROWS = 20_000
_MOST_VALUES = 2**27  # of a sample's vectors, which a sparse autoencoder makes very wide
_WIDEST_SCATTER = 4096


@dataclass(frozen=True)
class _Plane:
    rows: np.ndarray  # [point]
    points: np.ndarray  # [point, component]
    explained: list[float]  # each component's share of the variance


def _sample_size(view: View) -> int:
    return min(_MOST_ROWS, _MOST_VALUES // view.info.width)


def _sample(view: View) -> np.ndarray:
    rows = np.flatnonzero(view.valid)
    size = _sample_size(view)
    if len(rows) <= size:
        return rows
    return np.sort(np.random.default_rng(0).choice(rows, size, replace=False))


def _vectors(view: View, layer: int, kind: str) -> np.ndarray:
    """[row, width], with NaN where a row has none. A row's targets are averaged."""
    vectors = arrays.vectors(view, layer, kind)
    if vectors.ndim == 2:
        return vectors
    with np.errstate(invalid="ignore"):
        return np.nansum(vectors, axis=1) / (~np.isnan(vectors[:, :, :1])).sum(
            axis=1, dtype=np.float32
        )


def _components(centred: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The two largest sums of squares along any axes, and those axes as [width, 2]."""
    from scipy.sparse.linalg import aslinearoperator, eigsh

    width = centred.shape[1]
    if width <= _WIDEST_SCATTER:
        scatter = (centred.T @ centred).astype(np.float64)
    else:  # the matrix would take gigabytes
        scatter = aslinearoperator(centred.T) @ aslinearoperator(centred)
    start = np.random.default_rng(0).normal(size=(width,)).astype(scatter.dtype)
    squares, axes = eigsh(scatter, 2, v0=start, tol=1e-7)
    axes *= np.sign(axes[np.abs(axes).argmax(axis=0), [0, 1]])  # the same on every machine
    return squares[::-1].clip(0), axes[:, ::-1].astype(np.float32)


def _plane(view: View, kind: str, standardised: bool, layer: int) -> _Plane:
    rows = _sample(view)
    vectors = _vectors(view.take(rows), layer, kind)
    present = ~np.isnan(vectors[:, 0])
    rows = rows[present]
    vectors = vectors[present]
    if len(rows) < 2:
        raise LayerbankError(
            f"A map needs two rows with such vectors, and this view has {len(rows)}."
        )
    vectors -= vectors[0].copy()  # first, so that equal vectors become exact zeros
    vectors -= vectors.mean(axis=0)
    if standardised:
        vectors /= np.where(vectors.any(axis=0), vectors.std(axis=0), 1)
    if vectors.shape[1] < 3:  # the solver needs more dimensions than components
        vectors = np.pad(vectors, [(0, 0), (0, 2)])
    total = np.einsum("rd,rd->r", vectors, vectors).sum(dtype=np.float64)
    if not total:
        return _Plane(rows, vectors[:, :2].copy(), [0, 0])
    squares, axes = _components(vectors)
    return _Plane(rows, vectors @ axes, (squares / total).tolist())


def points(query: Query) -> dict[str, Any]:
    view = query.view
    layer = query.number("layer")
    kind = query.text("vectors")
    if kind not in TARGET_KINDS:
        kind = arrays.choose_pooling(view, kind or None)
    plane_at = partial(query.shelf.kept, _plane, view, kind, query.standardised)
    shown = plane_at(layer)
    turn, placed = _aligned([plane_at(at) for at in _way_from_middle(view.layers, layer)])
    valid = int(view.valid.sum())
    size = _sample_size(view)
    return {
        "rows": shown.rows.astype(np.int32),
        "points": placed.astype(np.float32),
        "axes": turn.tolist(),
        "explained": shown.explained,
        "sample": {"size": size, "of": valid} if valid > size else None,
    }


def _way_from_middle(layers: Sequence[int], layer: int) -> list[int]:
    """Starting there, a layer looks the same however the reader came to it."""
    middle = layers[len(layers) // 2]
    low, high = sorted([layer, middle])
    return sorted((at for at in {layer, *layers} if low <= at <= high), reverse=layer < middle)


def _aligned(planes: Sequence[_Plane]) -> tuple[np.ndarray, np.ndarray]:
    """The last plane's rotation and points, after each is turned to fit the one before it."""
    turn = np.eye(2)
    placed = planes[0].points
    for plane in planes[1:]:
        # Orthogonal Procrustes.
        left, _, right = np.linalg.svd(plane.points.T.astype(np.float64) @ placed)
        turn = left @ right
        placed = plane.points @ turn
    return turn, placed
