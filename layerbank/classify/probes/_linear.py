"""The linear probe: ridge regression on one-hot labels, solved once and corrected exactly for each fold.

The algebra is all NumPy's. SciPy brings a second BLAS, and the two thread pools slow each other down.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial

import numpy as np
from threadpoolctl import threadpool_limits

from layerbank.classify.inputs._features import unit_rows
from layerbank.classify.inputs._folds import Fold, Split
from layerbank.classify.inputs._problem import Problem
from layerbank.classify.probes._fit import Fit, calibrated, sharpness
from layerbank.classify.probes._probe import Cell, Probe

# For rows of length 1. The small ones serve models whose vectors all point much the same way, like GPT-2's.
PENALTIES = 10.0 ** np.array([-4, -3, -2, -1, -0.5, 0, 0.5, 1, 2])
_SMALL_VALUES = 2**23
_BLOCK_ROWS = 4096
_BLOCK_VALUES = 2**25  # float64 scores held at once


def _fit(inputs: Mapping[int, np.ndarray], problem: Problem, _: Sequence[Cell]) -> list[Fit]:
    [own] = inputs.values()
    fits = fit_linear(own, problem)
    if not problem.keep_weights:
        return fits
    weights = linear_weights(own, problem.labels, problem.classes, problem.splits[0][0], fits[0].penalty)
    return [replace(fits[0], weights=weights)]


LINEAR = Probe("linear", _fit, from_vectors=unit_rows, saved=("output",), all_folds=True)


def fit_linear(inputs: np.ndarray, problem: Problem) -> list[Fit]:
    """A Fit for every fold of every split, in order. `inputs` is [row, input]."""
    labels, classes, splits, gram = problem.labels, problem.classes, problem.splits, None
    if len(inputs) <= 1.25 * inputs.shape[1]:  # fewer training rows than inputs: the dual form is smaller
        centred = inputs - inputs.mean(axis=0, dtype=np.float64)  # any shift gives the same fit
        gram = centred @ centred.T
    fit_split = partial(_fit_split, inputs, gram, labels, classes)
    if len(inputs) * min(inputs.shape) > _SMALL_VALUES:
        return [fit for split in splits for fit in fit_split(split)]
    # BLAS's threads gain little on thousands of small calls, and lose tenfold when the machine is busy.
    # So the threads that it would have used take a seed each.
    with (
        threadpool_limits(1, user_api="blas") as limits,
        ThreadPoolExecutor(limits.get_original_num_threads()["blas"] or 1) as pool,
    ):
        return [fit for fits in pool.map(fit_split, splits) for fit in fits]


def linear_weights(
    inputs: np.ndarray, labels: np.ndarray, classes: int, fold: Fold, penalty: float
) -> dict[str, np.ndarray]:
    """One fold's weights on the inputs themselves, with the calibration multiplied in."""
    from sklearn.linear_model import Ridge

    ridge = Ridge(alpha=penalty).fit(inputs[fold.train].astype(float), np.eye(classes)[labels[fold.train]])
    factor = sharpness(ridge.predict(inputs[fold.dev].astype(float)), labels[fold.dev])
    return {"output.weight": ridge.coef_ * factor, "output.bias": ridge.intercept_ * factor}


def _fit_split(
    inputs: np.ndarray, gram: np.ndarray | None, labels: np.ndarray, classes: int, split: Split
) -> list[Fit]:
    basis, spread = _primal(inputs, split.train) if gram is None else _dual(gram, split.train)
    # The intercept is one more direction, at right angles to the centred ones, and has no penalty.
    basis[:, -1] = 1
    diagonals = spread + PENALTIES[:, None]  # [penalty, direction]
    diagonals[:, -1] = len(split.train)
    step = max(_BLOCK_VALUES // (len(inputs) * len(PENALTIES) * 2 * classes), 1)
    blocks = [range(len(split))[start : start + step] for start in range(0, len(split), step)]
    return [fit for block in blocks for fit in _fit_folds(basis, diagonals, labels, classes, split, block)]


def _dual(gram: np.ndarray, train: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Every row along the training rows' principal axes [row, direction], and the axes' sums of squares.

    Both end with a spare direction.
    """
    cross = gram.take(train, axis=1)
    cross -= cross.mean(axis=1, keepdims=True)
    cross -= cross[train].mean(axis=0)
    spread, axes = np.linalg.eigh(cross[train])
    empty = np.searchsorted(spread, 1e-10)  # centring and repeated rows leave axes of mere rounding error
    spread, axes = spread[empty:], axes[:, empty:]
    others = np.setdiff1d(np.arange(len(gram)), train)
    basis = np.empty((len(gram), len(spread) + 1))
    basis[train, :-1] = axes * np.sqrt(spread)
    basis[others, :-1] = cross[others] @ axes / np.sqrt(spread)
    return basis, np.append(spread, 0)


def _primal(inputs: np.ndarray, train: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The same as `_dual`, in time and memory that grow in proportion to the rows."""
    blocks = np.array_split(train, -(-len(train) // _BLOCK_ROWS))
    mean = sum(inputs[rows].sum(axis=0, dtype=np.float64) for rows in blocks) / len(train)
    scatter = np.zeros((inputs.shape[1],) * 2)
    for rows in blocks:
        centred = inputs[rows] - mean
        scatter += centred.T @ centred
    spread, axes = np.linalg.eigh(scatter)
    basis = np.empty((len(inputs), len(spread) + 1))
    for start in range(0, len(inputs), _BLOCK_ROWS):
        basis[start : start + _BLOCK_ROWS, :-1] = (inputs[start : start + _BLOCK_ROWS] - mean) @ axes
    return basis, np.append(spread, 0)


def _fit_folds(
    basis: np.ndarray, diagonals: np.ndarray, labels: np.ndarray, classes: int, split: Split, which: range
) -> list[Fit]:
    """Folds go through the two large products together, since one fold alone would wait on memory."""
    folds = [split[index] for index in which]
    wanted = np.zeros((len(folds), 2, classes, len(basis)))  # [fold, true or shuffled, class, row]
    dev_labels = []  # [fold][true or shuffled, development row]
    for slot, (index, fold) in enumerate(zip(which, folds, strict=True)):
        shuffle = np.random.default_rng([split.seed, index]).permutation
        wanted[slot, 0, labels[fold.train], fold.train] = 1
        wanted[slot, 1, shuffle(labels[fold.train]), fold.train] = 1
        dev_labels.append(np.stack([labels[fold.dev], shuffle(labels[fold.dev])]))
    moments = (wanted.reshape(-1, len(basis)) @ basis).reshape(len(folds), 2 * classes, -1)
    weights = np.stack(  # [fold, penalty, true or shuffled and class, direction]
        [
            _solve_without(basis[np.intersect1d(split.train, split.dropped[index])], diagonals, moment)
            for index, moment in zip(which, moments, strict=True)
        ]
    )
    dev = np.unique(np.concatenate([fold.dev for fold in folds]))
    all_scores = basis[dev] @ weights.reshape(-1, basis.shape[1]).T
    all_scores = all_scores.reshape(len(dev), len(folds), len(PENALTIES), 2, classes)

    fits = []
    for slot, (fold, truth) in enumerate(zip(folds, dev_labels, strict=True)):
        scores = all_scores[np.searchsorted(dev, fold.dev), slot]  # [row, penalty, true or shuffled, class]
        errors = np.square(scores - np.eye(classes)[truth.T][:, None]).sum(axis=3)
        best, best_shuffled = _choose_penalty(errors[:, :, 0]), _choose_penalty(errors[:, :, 1])
        test = basis[fold.test]
        factor = sharpness(scores[:, best, 0], truth[0])
        factor_shuffled = sharpness(scores[:, best_shuffled, 1], truth[1])
        fits.append(
            Fit(
                calibrated(test @ weights[slot, best, :classes].T, factor),
                dev_accuracy=float(np.mean(scores[:, best, 0].argmax(axis=1) == truth[0])),
                dev_loss=float(errors[:, best, 0].mean()),
                penalty=float(PENALTIES[best]),
                shuffled=calibrated(test @ weights[slot, best_shuffled, classes:].T, factor_shuffled),
            )
        )
    return fits


def _choose_penalty(errors: np.ndarray) -> int:
    """The strongest within one standard error of the best. `errors` is [development row, penalty].

    Development rows share their idioms with the training rows, so the least error rewards remembering them.
    """
    means = errors.mean(axis=0)
    margin = errors[:, means.argmin()].std() / np.sqrt(len(errors))
    return int(np.flatnonzero(means <= means.min() + margin)[-1])


def _solve_without(dropped: np.ndarray, diagonals: np.ndarray, moments: np.ndarray) -> np.ndarray:
    """Weights [penalty, output, direction] from the normal equations less `dropped` [row, direction].

    With every training row their matrix is diagonal, so a few dropped rows are a small Woodbury correction.
    """
    rows, directions = dropped.shape
    weights = moments / diagonals[:, None]
    if not rows:
        return weights
    by_rows = len(diagonals) * (rows**2 * directions + rows**3)
    by_directions = rows * directions**2 + len(diagonals) * directions**3
    if by_rows < by_directions:
        for weight, diagonal in zip(weights, diagonals, strict=True):
            scaled = dropped / np.sqrt(diagonal)
            residuals = np.linalg.solve(np.eye(rows) - scaled @ scaled.T, dropped @ weight.T)
            weight += residuals.T @ dropped / diagonal
        return weights
    scatter = dropped.T @ dropped
    return np.stack([np.linalg.solve(np.diag(diagonal) - scatter, moments.T).T for diagonal in diagonals])
