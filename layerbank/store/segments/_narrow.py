"""Narrowing values: float32 to float16, and float16 to `compact` (docs/reference/compact.md)."""

from __future__ import annotations

from functools import cache

import numpy as np

# Below this, float16 has too few digits left for a layer's values.
SMALLEST_PEAK = 1e-3
_LARGEST = float(np.finfo(np.float16).max)
_FEWEST_BITS = 4
_ALL_BITS = 10  # of the mantissa
_TOLERANCE = 1.9e-2  # which leaves room under 2e-2 for float16's own rounding
_STEP = 2**16  # values at a time, so that the work stays in the cache


def fits_float16(values: np.ndarray) -> bool:
    """Whether no plane of [*planes, row, width] would overflow, or lose its digits to underflow."""
    peaks = np.maximum(values.max(axis=(-2, -1)), -values.min(axis=(-2, -1)))
    return bool(((peaks >= SMALLEST_PEAK) & (peaks <= _LARGEST)).all())


@cache
def _tables(bits: int) -> tuple[np.ndarray, np.ndarray]:
    """Two tables, indexed by the bits of a float16.

    They give the nearest value with `bits` of mantissa, and by how much its squared error exceeds
    the tolerance.
    """
    codes = np.arange(2**16, dtype=np.uint16)
    dropped = _ALL_BITS - bits
    # Ties go to the even neighbour, since one value in 64 is a tie, and rounding those up would
    # bias norms.
    nearest = (codes + (2 ** (dropped - 1) - 1) + (codes >> dropped & 1)) >> dropped << dropped
    exact = codes.view(np.float16)
    rounded = nearest.view(np.float16)
    rounded = np.where(np.isfinite(rounded) & np.isfinite(exact), rounded, exact)
    with np.errstate(invalid="ignore"):
        wide = exact.astype(np.float32)
        return rounded, np.square(rounded - wide) - np.square(_TOLERANCE * wide)


def _round(rows: np.ndarray, bits: int = _FEWEST_BITS) -> np.ndarray:
    if bits == _ALL_BITS or not len(rows):
        return rows
    nearest, excess = _tables(bits)
    codes = rows.view(np.uint16).astype(np.intp)
    rounded = nearest.take(codes)
    too_far = excess.take(codes).sum(axis=1) > 0
    rounded[too_far] = _round(rows[too_far], bits + 1)
    return rounded


def compacted(values: np.ndarray) -> np.ndarray:
    """Float16 values, with each row rounded to the fewest bits that keep it within the tolerance.

    Four bits can move one value by 3%, and a few huge values make up most of the norm in many
    models. A row's result depends on that row alone, so batches and segments have no say in it.
    """
    rows = values.reshape(-1, values.shape[-1])
    rounded = np.empty_like(rows)
    height = max(_STEP // rows.shape[1], 1)
    for start in range(0, len(rows), height):
        rounded[start : start + height] = _round(rows[start : start + height])
    return rounded.reshape(values.shape)
