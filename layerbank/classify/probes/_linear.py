"""The linear probe: ridge regression on one-hot labels or on numbers, with shuffled labels as its control."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
from threadpoolctl import ThreadpoolController

from layerbank.classify._scores import macro_f1
from layerbank.classify.inputs._features import unit_rows
from layerbank.classify.inputs._folds import Fold, Split
from layerbank.classify.inputs._problem import Problem
from layerbank.classify.probes._fit import Fit, calibrated, judged, sharpness
from layerbank.classify.probes._probe import Cell, Probe
from layerbank.classify.probes._ridge import Ridge, gram_matrix

# For rows of length 1. The small ones serve models whose vectors all point much the same way, like GPT-2's.
PENALTIES = 10.0 ** np.array([-4, -3, -2, -1, -0.5, 0, 0.5, 1, 2])
_SMALL_VALUES = 2**23
_BLOCK_VALUES = 2**24  # float64 scores held at once


def _fit(inputs: Mapping[int, np.ndarray], problem: Problem, _: Sequence[Cell]) -> list[Fit]:
    return [fit for own in inputs.values() for fit in fit_linear(own, problem)]


LINEAR = Probe("linear", _fit, from_vectors=unit_rows, saved=("output",), all_folds=True, numbers=True)


def fit_linear(inputs: np.ndarray, problem: Problem) -> list[Fit]:
    """A Fit for every fold of every split, in order. `inputs` is [row, input]."""
    gram, splits = gram_matrix(inputs), problem.splits

    def ridges(fold: Fold, labels: np.ndarray) -> list[Ridge]:
        """The one that chooses the penalty, and the one that is refitted, if any."""
        stages = [fold.train, problem.final_rows(fold)][: 1 + problem.refit]
        return [Ridge(inputs, gram, rows, problem.weights(labels[rows])) for rows in stages]

    def fit_balanced(split: Split) -> list[Fit]:
        """Weights follow a fold's own labels, so folds share nothing."""
        fits = []
        for index in range(len(split)):
            fold = split[index]
            both = _labellings(problem, fold, split.seed, index)
            fits += [_fit_folds(ridges(fold, own), problem, [fold], own[None, None])[0] for own in both]
        return _with_shuffled(fits)

    def fit_split(split: Split) -> list[Fit]:
        if problem.balance:
            return fit_balanced(split)
        whole, fits = split.whole, []
        own = shared or ridges(whole, problem.labels)
        values = max(len(whole.dev), inputs.shape[1]) * len(_penalties(problem)) * 2 * problem.classes
        # Wide inputs are slow to read, so many folds share a pass. With narrow ones the scores matter more,
        # and few folds keep them in the cache.
        step = int(np.clip(_BLOCK_VALUES // values, 1, max(inputs.shape[1] // 4, 16)))
        for start in range(0, len(split), step):
            folds = {index: split[index] for index in range(len(split))[start : start + step]}
            labels = np.stack(
                [_labellings(problem, fold, split.seed, index) for index, fold in folds.items()]
            )
            fits += _fit_folds(own, problem, list(folds.values()), labels)
        return _with_shuffled(fits)

    # With a corpus's own development rows, seeds differ only in how they shuffle.
    alike = not problem.balance and all(np.array_equal(split.roles, splits[0].roles) for split in splits)
    shared = ridges(splits[0].whole, problem.labels) if alike else None
    if len(inputs) * min(inputs.shape) > _SMALL_VALUES:
        return [fit for split in splits for fit in fit_split(split)]
    # BLAS's threads gain little on thousands of small calls, and lose tenfold when the machine is busy.
    # So the threads that it would have used take a seed each.
    blas = ThreadpoolController().select(user_api="blas")
    threads = min((library["num_threads"] for library in blas.info()), default=1)
    with blas.limit(limits=1), ThreadPoolExecutor(threads) as pool:
        return [fit for fits in pool.map(fit_split, splits) for fit in fits]


def _penalties(problem: Problem) -> np.ndarray:
    return PENALTIES if problem.penalty is None else np.array([problem.penalty], float)


def _labellings(problem: Problem, fold: Fold, seed: int, index: int) -> np.ndarray:
    """[true or shuffled, row]"""
    labels = np.tile(problem.labels, (2, 1))
    shuffle = np.random.default_rng([seed, index]).permutation
    for rows in (fold.train, fold.dev):
        labels[1, rows] = shuffle(problem.labels[rows])
    return labels


def _with_shuffled(fits: list[Fit]) -> list[Fit]:
    """From fits to true and to shuffled labels in turn."""
    pairs = zip(fits[::2], fits[1::2], strict=True)
    return [replace(fit, shuffled=other.probabilities.astype(np.float32)) for fit, other in pairs]


def _fit_folds(ridges: list[Ridge], problem: Problem, folds: list[Fold], labels: np.ndarray) -> list[Fit]:
    """A Fit for each fold and labelling in `labels` [fold, labelling, row].

    Folds go through the large products together, since one fold alone would wait on memory.
    """
    penalties = _penalties(problem)
    weights = _solve(ridges[0], problem, labels, [fold.train for fold in folds], [penalties] * len(folds))
    within = _masks([fold.dev for fold in folds], labels.shape[2])
    dev = np.flatnonzero(within.any(axis=0))
    scores = ridges[0].scores(weights, dev)  # [fold, labelling, penalty, class, development row]
    cells = list(np.ndindex(labels.shape[:2]))
    choices = [_choose(problem, scores[cell], labels[cell][dev], within[cell[0]][dev]) for cell in cells]
    del scores
    chosen = np.reshape([np.searchsorted(penalties, fit.penalty) for fit in choices], labels.shape[:2])
    if problem.refit:
        rows = [problem.final_rows(fold) for fold in folds]
        weights = _solve(ridges[1], problem, labels, rows, list(penalties[chosen]))
        chosen[:] = np.arange(labels.shape[1])
    fits = []
    for cell, fit in zip(cells, choices, strict=True):
        own = weights[*cell, chosen[cell]] * fit.factor
        test = ridges[-1].scores(own, folds[cell[0]].test).T
        head = ridges[-1].head(own) if problem.keep_weights else ()
        named = dict(zip(("output.weight", "output.bias"), head, strict=False))
        fits.append(
            replace(fit, probabilities=test if problem.numeric else calibrated(test, 1), weights=named)
        )
    return fits


def _masks(rows: list[np.ndarray], size: int) -> np.ndarray:
    """bool [fold, row]"""
    masks = np.zeros((len(rows), size), bool)
    for mask, own in zip(masks, rows, strict=True):
        mask[own] = True
    return masks


def _solve(
    ridge: Ridge, problem: Problem, labels: np.ndarray, rows: list[np.ndarray], penalties: list[np.ndarray]
) -> np.ndarray:
    """Weights [fold, labelling, penalty, class, direction], from each fold's rows and penalties."""
    used = _masks(rows, labels.shape[2])

    def targets(block: np.ndarray) -> np.ndarray:
        own = problem.targets(labels.take(block, axis=2)) * used.take(block, axis=1)[:, None, None]
        return own.reshape(-1, len(block))

    moments = np.split(ridge.moments(targets), len(rows))
    weights = np.stack([ridge.solve(*each) for each in zip(moments, used, penalties, strict=True)])
    return weights.reshape(*weights.shape[:2], labels.shape[1], problem.classes, -1).swapaxes(1, 2)


def _choose(problem: Problem, scores: np.ndarray, labels: np.ndarray, within: np.ndarray) -> Fit:
    """The penalty, from scores [penalty, class, row], of which the fold's development rows are `within`.

    It is the strongest within one standard error of the best. Development rows share their idioms with the
    training rows, so the least error rewards remembering them.
    """
    wanted, truth = problem.targets(labels).astype(float), labels[within]
    errors = np.stack([np.einsum("cr,cr->r", miss := own - wanted, miss) for own in scores])
    errors = errors.compress(within, axis=1)
    means = errors.mean(axis=1)
    if problem.balance:
        merits = np.array([macro_f1(truth, own.argmax(axis=0)[within]) for own in scores])
        good = merits == merits.max()
    else:
        good = means <= means.min() + errors[means.argmin()].std() / np.sqrt(len(truth))
    best = np.flatnonzero(good)[-1]
    dev = scores[best].compress(within, axis=1).T
    factor = 1.0 if problem.numeric else sharpness(dev, truth)
    return replace(
        judged(problem, dev, truth, float(means[best])),
        penalty=float(_penalties(problem)[best]),
        factor=factor,
    )
