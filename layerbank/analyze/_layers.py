"""How alike any two layers are, within and across models: linear CKA of their pooled vectors.

For centred X and Y, CKA is HSIC(X, Y) / sqrt(HSIC(X, X) HSIC(Y, Y)), and HSIC has two equal forms:
|X'Y|², whose cost is linear in the rows, and <XX', YY'>, which is quadratic but far cheaper for few rows.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import combinations_with_replacement
from math import isqrt
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from layerbank.analyze.shared._job import (
    Analysis,
    Job,
    Location,
    NotApplicableError,
    Settings,
    check_pooling,
    run,
)
from layerbank.analyze.shared._tables import Part
from layerbank.analyze.shared._vectors import blocks
from layerbank.options import Where

if TYPE_CHECKING:
    from layerbank.store import Store, View

GRAM_VALUES = 2**25  # in one tile of all layers' Gram matrices: 128 MB
# Vectors that differ by less than float16 rounds are one vector, as [CLS] is at layer 0.
_CONSTANT = 3e-4


@dataclass(frozen=True)
class Layer:
    view: View
    number: int
    pooling: str
    mean: np.ndarray  # [width]
    scale: float  # 1 over the spread, which keeps fourth powers within float32; 0 for a constant layer

    def centred(self, block: View) -> np.ndarray:  # [row, width]
        return (block.pooled(self.number, self.pooling) - self.mean) * self.scale


def describe(view: View, layer: int, pooling: str) -> tuple[np.ndarray, float]:
    """A layer's mean and scale."""
    total, squares = np.zeros(view.info.width), 0.0
    for _, block in blocks(view):
        vectors = block.pooled(layer, pooling).astype(np.float64)
        total += vectors.sum(axis=0)
        squares += float(np.vdot(vectors, vectors))
    mean, square = total / len(view), squares / len(view)
    variance = square - float(mean @ mean)
    return mean.astype(np.float32), variance**-0.5 if variance > _CONSTANT**2 * square else 0.0


def hsic_of_pair(x: Layer, y: Layer) -> float:
    """|X'Y|², summed over blocks of rows."""
    product = np.zeros((len(x.mean), len(y.mean)))
    for (_, a), (_, b) in zip(blocks(x.view), blocks(y.view), strict=True):
        product += x.centred(a).T @ y.centred(b)
    return float(np.vdot(product, product))


def hsic_of_tile(layers: Sequence[Layer], i: range, j: range) -> np.ndarray:
    """[layer, layer] What rows `i` against rows `j`, and its mirror image, add to <XX', YY'>."""
    grams = np.empty((len(layers), len(i), len(j)), np.float32)
    for gram, layer in zip(grams, layers, strict=True):
        a = layer.centred(layer.view.take(np.asarray(i)))
        b = a if i == j else layer.centred(layer.view.take(np.asarray(j)))
        np.matmul(a, b.T, out=gram)
    hsic = np.zeros((len(layers), len(layers)))
    for row in range(len(i)):  # short float32 sums, added up in float64
        hsic += grams[:, row] @ grams[:, row].T
    return hsic if i == j else 2 * hsic


def gram_is_cheaper(rows: int, widths: Sequence[int]) -> bool:
    # Multiplications a row, with the Gram form's doubled for its smaller, slower products.
    return 2 * rows * (sum(widths) + len(widths) ** 2) < sum(widths) ** 2


def cka(job: Job, layers: Sequence[Layer]) -> np.ndarray:
    """[layer, layer], NaN for a constant layer."""
    rows, hsic = range(len(job.views[0])), np.zeros((len(layers), len(layers)))
    if gram_is_cheaper(len(rows), [len(layer.mean) for layer in layers]):
        side = isqrt(GRAM_VALUES // len(layers))
        tiles = combinations_with_replacement([rows[start : start + side] for start in rows[::side]], 2)
        hsic += sum(job.run(hsic_of_tile, [(layers, *tile) for tile in tiles]))
    else:
        a, b = np.triu_indices(len(layers))
        tasks = list(combinations_with_replacement(layers, 2))  # in the order of a and b
        hsic[a, b] = hsic[b, a] = list(job.run(hsic_of_pair, tasks))
    with np.errstate(invalid="ignore"):
        return np.clip(hsic / np.sqrt(np.outer(hsic.diagonal(), hsic.diagonal())), 0, 1)


def _pooling(settings: Settings) -> str:
    return "mean" if settings.pooling == "concat" else settings.pooling  # concat exists only for pairs


def check(view: View, settings: Settings) -> None:
    check_pooling(view, _pooling(settings))


def compute(job: Job) -> Iterator[Part]:
    job.keep_texts("sentence")
    if job.table["sentence"].nunique() < 3:
        raise NotApplicableError("`layers` needs at least three different sentences: CKA of two is always 1.")
    pooling = _pooling(job.settings)
    described = job.each_layer(describe, lambda view: (pooling,))
    layers = [Layer(view, number, pooling, *description) for view, number, description in described]
    others = {"model_b": [x.view.model for x in layers], "layer_b": [x.number for x in layers]}
    for layer, values in zip(layers, cka(job, layers), strict=True):
        labels = job.labels(layer.view, layer.number, pooling=pooling)
        yield Part("layers", labels, {**others, "n": len(layer.view), "cka": values})


ANALYSIS = Analysis("layers", check, compute)


def layers(
    bank: Store | Location,
    *,
    out: Location | None = None,
    models: Sequence[str] | None = None,
    dataset: str | None = None,
    where: Where | None = None,
    pooling: str = "mean",
    workers: int | None = None,
    scheduler: str | None = None,
) -> pd.DataFrame:
    """Linear CKA between every two layers of the chosen models. `concat` stands for `mean` here."""
    return run(ANALYSIS, bank, out, models, dataset, Settings(pooling, where), workers, scheduler)
