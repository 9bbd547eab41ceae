"""The record of a probe. Options, validation, search, training and prediction are derived from it."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from layerbank.classify.inputs._features import FeatureSet
from layerbank.classify.inputs._folds import Fold
from layerbank.classify.inputs._problem import Problem
from layerbank.classify.probes._fit import Fit

if TYPE_CHECKING:
    from layerbank.store import View

Cell = tuple[int, int, int]  # layer, position of the split, fold
Fitter = Callable[[Mapping[int, Any], Problem, Sequence[Cell]], list[Fit]]


@dataclass(frozen=True)
class Probe:
    name: str
    fit: Fitter  # from the inputs at each layer, a Fit for each cell
    # It makes its inputs either from a feature set's [vector][row, width], or from the table alone.
    from_vectors: Callable[[Sequence[np.ndarray]], np.ndarray] | None = None
    from_table: Callable[[pd.DataFrame], Any] | None = None
    features: Sequence[FeatureSet] = ()  # the only sets that it reads, with its default first
    needs_targets: bool = False
    # Whether it predicts classes and numbers, and whether for rows and for words.
    classes: bool = True
    numbers: bool = False
    rows: bool = True
    words: bool = True
    # Its dense layers in `Fit.weights`, in order, with ReLU between. With none it cannot be saved.
    saved: tuple[str, ...] = ()
    version: int = 1  # of the classifier format that first had it
    # Given the problem, the cells, the workers and a layer's bytes: the cells to train together on a device.
    on_device: Callable[[Problem, list[Cell], int, int], list[list[Cell]]] | None = None
    all_folds: bool = False  # it solves a layer's folds at once, and is cheap enough to run at every layer
    seeded: bool = True  # False if seeds with the same folds give the same fits
    baseline: str = ""  # its name in a sentence, if it is scored without being asked for
    title: str = "{name}, {features}"  # in the report

    def suits(self, numeric: bool, per_word: bool) -> bool:
        return (self.numbers if numeric else self.classes) and (self.words if per_word else self.rows)

    def reads(self, features: FeatureSet) -> bool:
        return bool(self.from_vectors) and (not self.features or features in self.features)

    def inputs(self, view: View, features: FeatureSet, layer: int) -> np.ndarray:
        """[row, input]"""
        assert self.from_vectors
        return self.from_vectors(features.read(view, layer))


def each_fold(fit: Callable[[Any, Problem, Fold], Fit]) -> Fitter:
    """`Probe.fit`, from a function that fits one fold."""
    return partial(_fit_each, fit)


def _fit_each(
    fit: Callable[..., Fit], inputs: Mapping[int, Any], problem: Problem, cells: Sequence[Cell]
) -> list[Fit]:
    return [fit(inputs[layer], problem, problem.splits[seed][fold]) for layer, seed, fold in cells]
