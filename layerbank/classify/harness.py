"""What is done for every probe: choose its setting, calibrate it, refit it and score the test rows.

Only the development rows choose and calibrate. The labels of test rows are never read here.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from scipy.sparse import issparse

from layerbank.classify import metrics
from layerbank.classify.folds import Fold
from layerbank.classify.probes.probe import Dense, Grid, Probe, Setup
from layerbank.classify.problem import Problem


def _no_rows() -> np.ndarray:
    return np.empty((0, 1))


@dataclass(frozen=True)
class Choice:
    """What a fold's development rows chose, and how it did on them."""

    settings: dict[str, float] = field(default_factory=dict)  # such as the layer and the penalty
    score: float = np.nan  # accuracy or r2
    rank: tuple[float, ...] = ()  # of two layers, the one with the greater is chosen
    factor: float = 1.0  # on the scores, which calibrates them


@dataclass(frozen=True)
class Trained:
    """What `classify train` needs besides. The weights include the calibration."""

    weights: dict[str, Dense]
    dev_outputs: np.ndarray  # [development row, class], from before any refit


@dataclass(frozen=True)
class Fit:
    """One probe on one fold at one layer."""

    outputs: np.ndarray  # [test row, class]: probabilities, or the number as one class
    choice: Choice = field(default_factory=Choice)
    shuffled: np.ndarray = field(default_factory=_no_rows)  # outputs after training on such labels
    control: np.ndarray = field(default_factory=_no_rows)  # outputs on the control task
    converged: bool = True
    trained: Trained | None = None


@dataclass(frozen=True)
class _Trial:
    setting: float
    scores: np.ndarray  # [development row, class]
    score: float  # greater is better
    loss: float  # decides between equal scores


def fit_fold(probe: Probe, inputs: Any, problem: Problem, fold: Fold, seed: int) -> Fit:
    """`inputs` is [row, input], dense or sparse."""
    setup = Setup(seed, problem.device, not problem.answer.names, sparse=issparse(inputs))
    model = _Model(probe, replace(setup, searching=True), inputs, problem, fold.train)
    choice, dev_outputs = choose(
        problem, probe.grid, model.trials(fold.dev), problem.labels[fold.dev]
    )
    if problem.refit or probe.grid:
        del model  # and its copy of the rows
        model = _Model(probe, setup, inputs, problem, problem.final_rows(fold))
        model.fit(choice.settings)
    if hasattr(model.estimator, "scale"):
        choice = replace(choice, settings=choice.settings | {"scale": model.estimator.scale})
    outputs = problem.answer.outputs(model.scores(fold.test) * choice.factor)
    trained = Trained(model.weights(choice.factor), dev_outputs) if problem.keep_weights else None
    converged = getattr(model.estimator, "converged", True)
    return Fit(outputs, choice, converged=converged, trained=trained)


def choose(
    problem: Problem,
    grid: Grid | None,
    trials: Iterable[tuple[float, np.ndarray]],
    labels: np.ndarray,
) -> tuple[Choice, np.ndarray]:
    """The best of some settings, each with its scores [development row, class], and its outputs."""
    best = _best_trial(problem, grid, trials, labels)
    settings = {grid.parameter: best.setting} if grid else {}
    if problem.answer.names:
        factor = metrics.temperature_factor(best.scores, labels)
        loss = metrics.cross_entropy(best.scores * factor, labels)
    else:
        factor = 1.0
        loss = metrics.squared_error(best.scores, labels[:, None])
    rank = (np.nan_to_num(_score_on_dev(problem, best.scores, labels)), -loss)
    choice = Choice(settings, problem.score(labels, best.scores), rank, factor)
    return choice, problem.answer.outputs(best.scores * factor)


def settings_to_try(problem: Problem, values: Sequence[float]) -> Sequence[float]:
    return values if problem.penalty is None else [problem.penalty]


def shuffled_labels(problem: Problem, seed: int, fold: Fold, number: int) -> np.ndarray:
    """[row]: the labels, shuffled among the training rows and among the development rows."""
    generator = np.random.default_rng([seed, number])
    labels = problem.labels.copy()
    for rows in (fold.train, fold.dev):
        labels[rows] = generator.permutation(labels[rows])
    return labels


def _best_trial(
    problem: Problem,
    grid: Grid | None,
    trials: Iterable[tuple[float, np.ndarray]],
    labels: np.ndarray,
) -> _Trial:
    """By score and then by loss. A tie goes to the first, which is the simplest model."""
    by_error = (grid is not None and grid.by_error) or not problem.answer.names
    targets = problem.answer.targets(labels).T
    best = None
    least_loss = np.inf
    without_gain = 0
    for setting, scores in trials:
        if by_error:
            score = _score_on_dev(problem, scores, labels) if problem.balance else 0.0
            trial = _Trial(setting, scores, score, metrics.squared_error(scores, targets))
        else:
            score = _score_on_dev(problem, scores, labels)
            trial = _Trial(setting, scores, score, metrics.cross_entropy(scores, labels))
        if best is None or (trial.score, -trial.loss) > (best.score, -best.loss):
            best = trial
        is_gain = trial is best or trial.loss < least_loss
        without_gain = 0 if is_gain else without_gain + 1
        least_loss = min(least_loss, trial.loss)
        if grid and without_gain == grid.patience:
            break
    assert best is not None
    return best


def _score_on_dev(problem: Problem, scores: np.ndarray, labels: np.ndarray) -> float:
    if problem.balance:
        return metrics.macro_f1(labels, scores.argmax(axis=1))
    return problem.score(labels, scores)


class _Model:
    """An estimator with its training rows. It sees only the classes that these have."""

    def __init__(
        self, probe: Probe, setup: Setup, inputs: Any, problem: Problem, rows: np.ndarray
    ) -> None:
        self.estimator: Any = probe.make(setup)
        self._probe = probe
        self._inputs = inputs
        self._problem = problem
        self._train = inputs[rows]
        self._labels = problem.labels[rows]
        self._present = np.zeros(1, int)
        if problem.answer.names:
            self._present, self._labels = np.unique(self._labels, return_inverse=True)

    def fit(self, settings: dict[str, float]) -> None:
        for parameter, value in settings.items():
            setattr(self.estimator, parameter, value)
        self.estimator.fit(self._train, self._labels, self._problem.weights(self._labels))

    def trials(self, dev: np.ndarray) -> Iterator[tuple[float, np.ndarray]]:
        """Each setting in turn, with the scores of the development rows."""
        grid = self._probe.grid
        if grid is None:
            self.fit({})
            yield np.nan, self.scores(dev)
            return
        for value in settings_to_try(self._problem, grid.values(self._train)):
            self.fit({grid.parameter: value})
            yield value, self.scores(dev)

    def scores(self, rows: np.ndarray) -> np.ndarray:
        """[row, class]"""
        if not len(rows):
            return np.empty((0, self._problem.answer.size))
        scores = self.estimator.decision_function(self._inputs[rows])
        return self._for_all_classes(np.asarray(scores, np.float64).T, margin=1).T

    def weights(self, factor: float) -> dict[str, Dense]:
        layers = {name: getattr(self.estimator, name) for name in self._probe.saved}
        weight, bias = layers["output"]
        weight = self._for_all_classes(weight, margin=0)
        bias = self._for_all_classes(bias, margin=1)
        return layers | {"output": (weight * factor, bias * factor)}

    def _for_all_classes(self, values: np.ndarray, margin: float) -> np.ndarray:
        """[class seen, ...] to [class, ...]. An unseen one is below the mean, so never wins."""
        whole = np.empty((self._problem.answer.size, *values.shape[1:]))
        whole[:] = values.mean(axis=0) - margin
        whole[self._present] = values
        return whole
