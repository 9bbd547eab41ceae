"""The work that goes to the cluster. Each task reads its own vectors from the store."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from layerbank.classify.inputs._features import FeatureSet, unit_rows
from layerbank.classify.inputs._folds import Split
from layerbank.classify.probes._baselines import fit_svm
from layerbank.classify.probes._fit import Fit
from layerbank.classify.probes._linear import fit_linear

if TYPE_CHECKING:
    from layerbank.store import View

Cell = tuple[int, int, int]  # layer, position of the split, fold


@dataclass(frozen=True)
class Problem:
    """What all probes of a run share. Rows are those of the views, all usable."""

    labels: np.ndarray  # [row], positions among the classes
    classes: int
    splits: Sequence[Split]  # [seed]

    @property
    def folds(self) -> list[tuple[int, int]]:
        """Every (position of the split, fold), in the order in which fits are listed."""
        return [(seed, fold) for seed, split in enumerate(self.splits) for fold in range(len(split))]


def linear_task(problem: Problem, view: View, features: FeatureSet, layers: Sequence[int]) -> list[Fit]:
    """Every fold of every seed, at one layer."""
    [layer] = layers
    fits = fit_linear(unit_rows(features.read(view, layer)), problem.labels, problem.classes, problem.splits)
    return [replace(fit, layer=layer) for fit in fits]


def svm_task(problem: Problem, view: View, features: FeatureSet, cells: Sequence[Cell]) -> list[Fit]:
    inputs = {layer: unit_rows(features.read(view, layer)) for layer in {cell[0] for cell in cells}}
    return [
        replace(
            fit_svm(inputs[layer], problem.labels, problem.classes, problem.splits[seed][fold]), layer=layer
        )
        for layer, seed, fold in cells
    ]


def lexical_task(problem: Problem, inputs: Any, cells: Sequence[Cell]) -> list[Fit]:
    return [fit_svm(inputs, problem.labels, problem.classes, problem.splits[s][fold]) for _, s, fold in cells]


def mlp_task(
    problem: Problem, view: View, features: FeatureSet, device: str, keep_weights: bool, cells: Sequence[Cell]
) -> list[Fit]:
    from layerbank.classify.probes._mlp import Run, fit_mlps

    layers = sorted({cell[0] for cell in cells})
    read = [np.concatenate(features.read(view, layer), axis=1)[None] for layer in layers]
    sources = read.pop() if len(read) == 1 else np.concatenate(read)  # [layer, row, input]
    runs = [
        Run(layers.index(layer), problem.splits[seed][fold], problem.splits[seed].seed, fold)
        for layer, seed, fold in cells
    ]
    fits = fit_mlps(sources, problem.labels, problem.classes, runs, device=device, keep_weights=keep_weights)
    return [replace(fit, layer=cell[0]) for fit, cell in zip(fits, cells, strict=True)]
