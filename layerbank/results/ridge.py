"""What the linear probe and encoding models share: ridge along the training rows' principal axes.

There its equations are diagonal, so one eigendecomposition serves every penalty. The algebra is
all NumPy's: SciPy brings a second BLAS, and the two thread pools slow each other down.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np
from threadpoolctl import ThreadpoolController

__all__: list[str] = []

Map = Callable[..., Iterator[Any]]

# In rows of length 1, centring and repeated rows leave axes of mere rounding error below this.
LEAST_EIGENVALUE = 1e-10


class DualAxes(NamedTuple):
    """Principal axes as mixtures of the centred training rows."""

    eigenvalues: np.ndarray  # [direction]
    mixtures: np.ndarray  # [training row, direction]
    coordinates: np.ndarray  # [row, direction], also of the rows that are held out


def prefers_dual(rows: int, width: int) -> bool:
    """Whether products of rows are less work than products of dimensions."""
    return rows <= 1.25 * width


def dual_axes(gram: np.ndarray, rows: np.ndarray, weights: np.ndarray) -> DualAxes:
    """The axes of the training `rows`, from all rows' products [row, row] about any origin."""
    shares = weights / weights.sum()
    roots = np.sqrt(weights)[:, None]
    products = gram.take(rows, axis=1)  # [row, training row]
    products -= (products @ shares)[:, None]
    products -= shares @ products[rows]
    eigenvalues, vectors = np.linalg.eigh(roots * products[rows] * roots.T)
    real = eigenvalues >= LEAST_EIGENVALUE
    vectors = vectors[:, real]
    lengths = np.sqrt(eigenvalues[real])
    mixtures = vectors * roots / lengths
    others = np.setdiff1d(np.arange(len(gram)), rows)
    coordinates = np.empty((len(gram), len(lengths)))
    coordinates[rows] = vectors / roots * lengths
    coordinates[others] = products[others] @ mixtures
    return DualAxes(eigenvalues[real], mixtures, coordinates)


@contextmanager
def map_of_fits(*, small: bool) -> Iterator[Map]:
    """Yield a `map`, which runs small fits side by side on the threads that BLAS would have used.

    BLAS's own threads gain little on many small calls, and lose tenfold on a busy machine.
    """
    if not small:
        yield map
        return
    blas = ThreadpoolController().select(user_api="blas")
    threads = min((library["num_threads"] for library in blas.info()), default=1)
    with blas.limit(limits=1), ThreadPoolExecutor(threads) as pool:
        yield pool.map
