"""Cosines, and reading vectors in blocks so that memory does not grow with the corpus."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

import numpy as np

if TYPE_CHECKING:
    from layerbank.store import View

BLOCK_ROWS = 2048
WIDEST_GAP = 2  # between two cosines


def blocks(view: View, rows: int | None = None) -> Iterator[tuple[slice, View]]:
    """Consecutive parts of a view, each with its place in the whole.

    Texts of one length are stored in table order, so consecutive rows are few runs on disk.
    """
    size = rows or BLOCK_ROWS
    for start in range(0, len(view), size):
        place = slice(start, min(start + size, len(view)))
        yield place, view if size >= len(view) else view.take(np.arange(place.start, place.stop))


def unit(vectors: np.ndarray) -> np.ndarray:
    """Scale the last axis to length 1. A zero vector has no direction, and becomes NaN."""
    with np.errstate(divide="ignore", invalid="ignore"):
        return vectors * (np.vecdot(vectors, vectors) ** -0.5)[..., None]


def cosine(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    with np.errstate(invalid="ignore"):
        return bounded(np.vecdot(a, b) / (np.sqrt(np.vecdot(a, a)) * np.sqrt(np.vecdot(b, b))))


def bounded(cosines: np.ndarray) -> np.ndarray:
    """Rounding can carry the cosine of two equal vectors past 1."""
    return np.clip(cosines, -1, 1)
