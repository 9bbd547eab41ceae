"""The map: each row's place in a layer's first two principal components, and its colour."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd

from layerbank.errors import LayerbankError
from layerbank.explore._query import Query
from layerbank.store import View, arrays
from layerbank.store.format import TARGET_KINDS

_MOST_ROWS = 20_000
_COLOURS = 7
_STYLES = _COLOURS * 7  # each colour in each shape


@dataclass(frozen=True)
class _Plane:
    rows: np.ndarray  # [point]
    points: np.ndarray  # [point, component]
    explained: list[float]  # each component's share of the variance


def _sample(view: View) -> np.ndarray:
    rows = np.flatnonzero(view.valid)
    if len(rows) <= _MOST_ROWS:
        return rows
    return np.sort(np.random.default_rng(0).choice(rows, _MOST_ROWS, replace=False))


def _vectors(view: View, layer: int, kind: str) -> np.ndarray:
    """[row, width], with NaN where a row has none. A row's targets are averaged."""
    vectors = arrays.vectors(view, layer, kind)
    if vectors.ndim == 2:
        return vectors
    with np.errstate(invalid="ignore"):
        return np.nansum(vectors, axis=1) / (~np.isnan(vectors[:, :, :1])).sum(
            axis=1, dtype=np.float32
        )


def _plane(view: View, kind: str, standardised: bool, layer: int) -> _Plane:
    from scipy.sparse.linalg import eigsh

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
    scatter = (vectors.T @ vectors).astype(np.float64)
    if not scatter.any():
        return _Plane(rows, vectors[:, :2].copy(), [0, 0])
    variances, axes = eigsh(
        scatter, 2, v0=np.random.default_rng(0).normal(size=len(scatter)), tol=1e-9
    )
    axes *= np.sign(axes[np.abs(axes).argmax(axis=0), [0, 1]])  # the same on every machine
    explained = variances[::-1].clip(0) / np.trace(scatter)
    return _Plane(rows, vectors @ axes[:, ::-1].astype(np.float32), explained.tolist())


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
    return {
        "rows": shown.rows.astype(np.int32),
        "points": placed.astype(np.float32),
        "axes": turn.tolist(),
        "explained": shown.explained,
        "sample": {"size": _MOST_ROWS, "of": valid} if valid > _MOST_ROWS else None,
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


def colours(query: Query) -> dict[str, Any]:
    """The classes of a column, and each row's code among them.

    The code is past the last class for any other value, and -1 for a row that does not match.
    A value's class depends on the whole column alone, so that no filter changes its colour.
    """
    matching = query.matching
    column = query.text("colour")
    cells = query.cells(column) if column else pd.Series("", index=range(len(matching)))
    filled = cells[cells != ""]
    counts = filled.value_counts().sort_index()
    values = counts.sort_values(ascending=False, kind="stable").index.tolist()
    numbers = pd.to_numeric(cells, errors="coerce").to_numpy(float)
    ordered = len(values) > _COLOURS and bool(np.isfinite(numbers[filled.index]).all())
    unnamed = 0
    if ordered:
        edges = np.linspace(np.nanmin(numbers), np.nanmax(numbers), _COLOURS + 1)
        names = [f"{low:.4g} to {high:.4g}" for low, high in pairwise(edges)]
        codes = np.where(np.isnan(numbers), -1, np.digitize(numbers, edges[1:-1]))
    else:
        present = set(cells[matching]) - {""}
        names = _styled_values(values, present)
        codes = pd.Index(names, dtype=cells.dtype).get_indexer(cells)
        unnamed = len(present - set(names))
    codes = np.where(codes < 0, len(names), codes)
    codes = np.where(matching, codes, -1).astype(np.int8)
    return {"names": names, "ordered": ordered, "codes": codes, "unnamed": unnamed}


def _styled_values(values: list[str], present: set[str]) -> list[str]:
    """The value that gets each style. `values` has the most frequent first.

    Past the last style they start again, and the first value that is `present` takes each.
    """
    values = sorted(values[:_STYLES]) + values[_STYLES:]
    styled = []
    for style in range(min(len(values), _STYLES)):
        rivals = values[style::_STYLES]
        styled.append(next((value for value in rivals if value in present), rivals[0]))
    return styled
