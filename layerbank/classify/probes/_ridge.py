"""Ridge regression that is solved once for many penalties, and corrected exactly for the rows a fold drops.

The algebra is all NumPy's. SciPy brings a second BLAS, and the two thread pools slow each other down.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator

import numpy as np

_BLOCK_ROWS = 4096


def gram_matrix(inputs: np.ndarray) -> np.ndarray | None:
    """[row, row], if there are fewer training rows than inputs, so that the dual form is the smaller."""
    if len(inputs) > 1.25 * inputs.shape[1]:
        return None
    centred = inputs - inputs.mean(axis=0, dtype=np.float64)  # any shift gives the same fit
    return centred @ centred.T


class Ridge:
    """Along the principal axes of the training rows, where the normal equations are diagonal.

    The intercept is a last direction, at right angles to the centred ones, and has no penalty.
    In the primal form the inputs are widened a block at a time, so no copy of them is held.
    """

    def __init__(
        self, inputs: np.ndarray, gram: np.ndarray | None, rows: np.ndarray, weights: np.ndarray
    ) -> None:
        self._inputs, self._rows, self._weights = inputs, rows, weights
        self._basis: np.ndarray | None = None  # [row, direction], in the dual form
        self._mean = sum(weights[block] @ inputs[rows[block]] for block in _blocks(rows)) / weights.sum()
        if gram is None:
            scatter = np.zeros((inputs.shape[1],) * 2)
            for block in _blocks(rows):
                centred = inputs[rows[block]] - self._mean
                centred *= np.sqrt(weights[block, None])
                scatter += centred.T @ centred
            self._spread, self._axes = np.linalg.eigh(scatter)
            return
        shares, roots = weights / weights.sum(), np.sqrt(weights)[:, None]
        cross = gram.take(rows, axis=1)
        cross -= (cross @ shares)[:, None]
        cross -= shares @ cross[rows]
        spread, axes = np.linalg.eigh(roots * cross[rows] * roots.T)
        empty = np.searchsorted(spread, 1e-10)  # centring and repeated rows leave axes of mere rounding error
        self._spread, axes = spread[empty:], axes[:, empty:]
        self._axes = axes * roots / np.sqrt(self._spread)  # as mixtures of the centred training rows
        others = np.setdiff1d(np.arange(len(gram)), rows)
        self._basis = np.empty((len(gram), len(self._spread)))
        self._basis[rows] = axes / roots * np.sqrt(self._spread)
        self._basis[others] = cross[others] @ self._axes

    def moments(self, targets: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
        """[output, direction], from a function that gives some rows' targets [output, row]."""
        slopes = sums = np.zeros(())
        for block in _blocks(self._rows):
            wanted = targets(self._rows[block]) * self._weights[block]
            slopes, sums = slopes + wanted @ self._centred(self._rows[block]), sums + wanted.sum(axis=1)
        return np.column_stack([self._turned(slopes), sums])

    def solve(self, moments: np.ndarray, used: np.ndarray, penalties: np.ndarray) -> np.ndarray:
        """Weights [penalty, output, direction] for the training rows that are `used`, a mask of all rows.

        The moments must be those of the rows used. A few dropped rows are a small Woodbury correction.
        """
        diagonals = np.append(self._spread, 0) + penalties[:, None]
        diagonals[:, -1] = self._weights.sum()
        weights = moments / diagonals[:, None]
        unused = np.flatnonzero(~used[self._rows])
        rows, directions = len(unused), diagonals.shape[1]
        if not rows:
            return weights
        parts = (self._along(unused[block]) for block in _blocks(unused))
        by_rows = len(diagonals) * (rows**2 * directions + rows**3)
        by_directions = rows * directions**2 + len(diagonals) * directions**3
        if by_rows < by_directions:
            dropped = np.concatenate(list(parts))
            for weight, diagonal in zip(weights, diagonals, strict=True):
                scaled = dropped / np.sqrt(diagonal)
                residuals = np.linalg.solve(np.eye(rows) - scaled @ scaled.T, dropped @ weight.T)
                weight += residuals.T @ dropped / diagonal
            return weights
        scatter = sum(part.T @ part for part in parts)
        return np.stack([np.linalg.solve(np.diag(diagonal) - scatter, moments.T).T for diagonal in diagonals])

    def scores(self, weights: np.ndarray, rows: np.ndarray) -> np.ndarray:
        """[..., direction] to [..., row]"""
        flat = weights.reshape(-1, weights.shape[-1])
        slopes = flat[:, :-1] @ self._axes.T if self._basis is None else flat[:, :-1]
        scores = np.empty((len(flat), len(rows)))
        for block in _blocks(rows):
            np.matmul(slopes, self._centred(rows[block]).T, out=scores[:, block])
        scores += flat[:, -1:]
        return scores.reshape(*weights.shape[:-1], len(rows))

    def head(self, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """[output, direction] to the weight [output, input] and the bias on the inputs themselves."""
        weight = weights[:, :-1] @ self._axes.T
        if self._basis is not None:
            weight = weight @ (self._inputs[self._rows] - self._mean)
        return weight, weights[:, -1] - weight @ self._mean

    def _centred(self, rows: np.ndarray) -> np.ndarray:
        return self._inputs[rows] - self._mean if self._basis is None else self._basis[rows]

    def _turned(self, centred: np.ndarray) -> np.ndarray:
        return centred @ self._axes if self._basis is None else centred

    def _along(self, positions: np.ndarray) -> np.ndarray:
        """[row, direction] of some training rows, as they enter the normal equations."""
        turned = self._turned(self._centred(self._rows[positions]))
        return np.column_stack([turned, np.ones(len(turned))]) * np.sqrt(self._weights[positions, None])


def _blocks(rows: np.ndarray) -> Iterator[slice]:
    return (slice(start, start + _BLOCK_ROWS) for start in range(0, len(rows), _BLOCK_ROWS))
