"""Calling the user's function: checking what it returns, and telling it from another function."""

from __future__ import annotations

import hashlib
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from layerbank.errors import LayerbankError
from layerbank.store.format import FIXED_DIRECTIONS, FIXED_VECTORS, MAX_WIDTH, Fingerprint
from layerbank.store.segments import csr, stacked

Function = Callable[[np.ndarray, int], Any]  # [vector, width] and the layer, to [vector, any width]

_CALL_VALUES = 2**23  # that one call takes or returns: 32 MB
_SCALES = (0.1, 1, 10, 100)  # of the fixed vectors, since a threshold may hide all small ones
_SUBSET = 5  # vectors
_ROUNDING = 1e-2  # of an output's length. bfloat16 stays within it.


class FunctionError(LayerbankError):
    """The function failed, or returned what cannot be stored."""


def call(function: Function, vectors: np.ndarray, layer: int) -> Any:
    """Its output for a copy of `vectors`, as float32: an array, or a CSR matrix."""
    try:
        output = function(vectors.copy(), layer)
    except Exception as error:
        raise FunctionError(
            f"The function failed at layer {layer}, on vectors of shape {vectors.shape}, with "
            f"{type(error).__name__}: {error}"
        ) from error
    values = _as_numbers(output)
    if values is None:
        raise FunctionError(
            f"The function must return an array of real numbers, and at layer {layer} it returned "
            f"{type(output).__name__} {repr(output)[:60]}."
        )
    if values.ndim != 2 or values.shape[0] != len(vectors) or not 0 < values.shape[1] <= MAX_WIDTH:
        raise FunctionError(
            f"At layer {layer} the function returned the shape {values.shape} for vectors of shape "
            f"{vectors.shape}. It must return ({len(vectors)}, width), with a width from 1 to "
            f"{MAX_WIDTH:,}."
        )
    with np.errstate(over="ignore"):  # which leaves an infinity, to be refused with its row
        if isinstance(values, np.ndarray):
            return values.astype(np.float32, copy=False)
        matrix = values.tocsr().astype(np.float32)
    matrix.sum_duplicates()
    matrix.eliminate_zeros()
    return csr(matrix.data, matrix.indices.astype(np.int32), matrix.indptr, matrix.shape[1])


def _as_numbers(output: Any) -> Any:
    """From NumPy, scipy, torch or lists. None if it holds anything but real numbers."""
    from scipy.sparse import issparse

    if hasattr(output, "detach"):
        output = output.detach().to_dense().cpu()
        output = output.float() if output.is_floating_point() else output
    try:
        values = output if issparse(output) else np.asarray(output)
    except ValueError:  # lists of unequal lengths
        return None
    return values if values.dtype.kind in "biuf" else None


def _dense(values: Any) -> np.ndarray:
    """A copy, since a function may use its output's memory again."""
    return values.copy() if isinstance(values, np.ndarray) else values.toarray()


def _sparse(values: Any) -> Any:
    if not isinstance(values, np.ndarray):
        return values
    # Several times faster than scipy's own conversion.
    rows, width = values.shape
    places = np.flatnonzero(values != 0)
    indptr = np.searchsorted(places, np.arange(rows + 1) * width)
    return csr(values.ravel()[places], (places % width).astype(np.int32), indptr, width)


@dataclass(frozen=True)
class Applied:
    """A function at one layer, with the form that its output must have."""

    function: Function
    layer: int
    width: int
    sparse: bool

    def __call__(self, vectors: np.ndarray, rows: np.ndarray) -> Any:
        """[vector, width]. `rows` has each vector's row in the table, for a message."""
        step = max(_CALL_VALUES // max(self.width, vectors.shape[1]), 1)
        blocks = []
        for start in range(0, len(vectors), step):
            values = call(self.function, vectors[start : start + step], self.layer)
            if values.shape[1] != self.width:
                raise FunctionError(
                    f"The function returned {values.shape[1]:,} dimensions at layer {self.layer}, "
                    f"and {self.width:,} before. A site has one width."
                )
            blocks.append(_sparse(values) if self.sparse else _dense(values))
            if not np.isfinite(blocks[-1].data if self.sparse else blocks[-1]).all():
                first = np.isfinite(_dense(values)).all(axis=1).argmin()
                raise FunctionError(
                    f"The function returned NaN or an infinity at layer {self.layer}, for row "
                    f"{rows[start + first]} of the table, counted from 0."
                )
        return stacked(blocks) if self.sparse else np.concatenate(blocks)

    def try_on(self, vectors: np.ndarray, rows: np.ndarray) -> float:
        """Returns the share of its output that is not zero.

        Refuses a function whose output for a vector depends on the others in its block, since
        blocks are arbitrary.
        """
        output = self(vectors, rows)
        together = _dense(output[-_SUBSET:]).astype(np.float64)
        apart = _dense(self(vectors[-_SUBSET:], rows[-_SUBSET:]))
        moved = np.linalg.norm(together - apart, axis=1)
        # Most of them, since rounding can tip a threshold for one.
        if np.mean(moved > _ROUNDING * np.linalg.norm(together, axis=1)) > 0.5:
            raise FunctionError(
                f"At layer {self.layer} the function gives another output for the same vector when "
                "it comes in another block. Fit any mean, PCA or random matrix beforehand, and "
                "only apply it in the function."
            )
        return _sparse(output).nnz / (len(vectors) * self.width)


def _fixed(name: str, rows: int, width: int) -> np.ndarray:
    """Numbers from -1 to 1 that are the same on every machine and in every release."""
    stream = hashlib.shake_256(name.encode()).digest(rows * width)
    return (np.frombuffer(stream, np.uint8).reshape(rows, width) - np.float32(127.5)) / 127.5


def fingerprint(function: Function, layer: int, source_width: int) -> Fingerprint:
    """What the function gives for fixed vectors, in too few numbers to give away its weights."""
    vectors = _fixed("vectors", FIXED_VECTORS, source_width)
    vectors *= np.resize(_SCALES, (FIXED_VECTORS, 1)).astype(np.float32)
    half = FIXED_VECTORS // 2
    vectors[half:] = np.abs(vectors[half:])  # for a function of activations, such as a logarithm
    try:
        with np.errstate(all="ignore"):
            outputs = _dense(call(function, vectors, layer))
    except FunctionError as error:
        raise FunctionError(
            f"{error}\nThose were made-up vectors, by whose output a later call is recognised. The "
            "function must take any, though it may return NaN for them."
        ) from error
    directions = _fixed("directions", FIXED_DIRECTIONS, outputs.shape[1])
    lines: list[tuple[float, ...]] = []
    for output in outputs:
        exact = output.astype(np.float64)
        numbers = [np.linalg.norm(exact), *directions @ exact] if np.isfinite(exact).all() else []
        lines.append(tuple(float(f"{number:.7g}") for number in numbers))
    return tuple(lines)
