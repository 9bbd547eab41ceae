"""Linear CKA between layers, from the unbiased estimate of HSIC (Song et al. 2012).

For centred X and Y with n rows, whose rows have the squared lengths d and e:

    HSIC(X, Y) ∝ |X'Y|² - n / (n - 2) d·e + sum(d) sum(e) / ((n - 1) (n - 2))
    CKA(X, Y) = HSIC(X, Y) / sqrt(HSIC(X, X) HSIC(Y, Y))

|X'Y|² costs time in proportion to n. It equals <XX', YY'>, which is far cheaper for few rows.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations_with_replacement
from math import ceil, isqrt

import numpy as np

from layerbank.analyze._run import AnalysisRun
from layerbank.analyze._vectors import blocks
from layerbank.store import View, arrays

LEAST_ROWS = 4
GRAM_VALUES = 2**25  # in one tile of all layers' Gram matrices: 128 MB
# Vectors that differ by less than float16 rounds are one vector, as [CLS] is at layer 0.
_CONSTANT = 3e-4


@dataclass(frozen=True)
class Layer:
    view: View
    number: int
    pooling: str
    mean: np.ndarray  # [width]
    scale: float  # 1 over the spread, which keeps fourth powers within float32; 0 if constant

    def centred(self, block: View) -> np.ndarray:  # [row, width]
        return (arrays.vectors(block, self.number, self.pooling) - self.mean) * self.scale


def describe(view: View, layer: int, pooling: str) -> tuple[np.ndarray, float]:
    """A layer's mean and scale."""
    total = np.zeros(view.info.width)
    squares = 0.0
    for _, block in blocks(view):
        vectors = arrays.vectors(block, layer, pooling).astype(np.float64)
        total += vectors.sum(axis=0)
        squares += float(np.vdot(vectors, vectors))
    mean = total / len(view)
    mean_square = squares / len(view)
    variance = mean_square - float(mean @ mean)
    scale = variance**-0.5 if variance > _CONSTANT**2 * mean_square else 0.0
    return mean.astype(np.float32), scale


def cka(run: AnalysisRun, layers: Sequence[Layer]) -> np.ndarray:
    """[layer, layer], NaN for a constant layer."""
    n = len(run.views[0])
    widths = [len(layer.mean) for layer in layers]
    compute = _by_tiles if gram_is_cheaper(n, widths) else _by_pairs
    products, own = compute(run, layers)
    # `scale` makes the squared lengths average 1.
    totals = np.array([n if layer.scale else 0 for layer in layers], np.float64)
    hsic = products - n / (n - 2) * own + np.outer(totals, totals) / ((n - 1) * (n - 2))
    with np.errstate(divide="ignore", invalid="ignore"):
        sizes = np.sqrt(np.where(hsic.diagonal() > 0, hsic.diagonal(), np.nan))
        return np.clip(hsic / np.outer(sizes, sizes), -1, 1)


def gram_is_cheaper(rows: int, widths: Sequence[int]) -> bool:
    # Multiplications a row. Both forms fill only half of a symmetric matrix.
    return rows * (sum(widths) + len(widths) ** 2) < sum(widths) ** 2


def _by_pairs(run: AnalysisRun, layers: Sequence[Layer]) -> np.ndarray:
    """[2, layer, layer] |X'Y|², and d·e."""
    sums = np.zeros((2, len(layers), len(layers)))
    a, b = np.triu_indices(len(layers))
    tasks = list(combinations_with_replacement(layers, 2))  # in the order of a and b
    sums[:, a, b] = sums[:, b, a] = np.transpose(list(run.map(_sums_of_pair, tasks)))
    return sums


def _sums_of_pair(x: Layer, y: Layer) -> tuple[float, float]:
    product = np.zeros((len(x.mean), len(y.mean)))
    own = 0.0
    for (_, x_block), (_, y_block) in zip(blocks(x.view), blocks(y.view), strict=True):
        a = x.centred(x_block)
        b = y.centred(y_block)
        product += a.T @ b
        own += float(np.vecdot(a, a).astype(np.float64) @ np.vecdot(b, b))
    return float(np.vdot(product, product)), own


def _by_tiles(run: AnalysisRun, layers: Sequence[Layer]) -> np.ndarray:
    """[2, layer, layer] <XX', YY'>, and d·e."""
    rows = range(len(run.views[0]))
    across = ceil(len(rows) / isqrt(GRAM_VALUES // len(layers)))
    side = ceil(len(rows) / across)
    bands = [rows[start : start + side] for start in rows[::side]]
    tasks = [(layers, i, j) for i, j in combinations_with_replacement(bands, 2)]
    return sum(run.map(_sums_of_tile, tasks), np.zeros((2, len(layers), len(layers))))


def _sums_of_tile(layers: Sequence[Layer], i: range, j: range) -> np.ndarray:
    """What rows `i` against rows `j`, and the mirror image, add to the two sums."""
    grams = np.empty((len(layers), len(i), len(j)), np.float32)
    for gram, layer in zip(grams, layers, strict=True):
        a = layer.centred(layer.view.take(np.asarray(i)))
        b = a if i == j else layer.centred(layer.view.take(np.asarray(j)))
        np.matmul(a, b.T, out=gram)
    sums = np.zeros((2, len(layers), len(layers)))
    for row in range(len(i)):  # short float32 sums, added up in float64
        sums[0] += grams[:, row] @ grams[:, row].T
    if i != j:
        return 2 * sums
    lengths = grams.diagonal(axis1=1, axis2=2).astype(np.float64)  # [layer, row], squared
    sums[1] = lengths @ lengths.T
    return sums
