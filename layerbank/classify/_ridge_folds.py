"""The linear probe's short cut: what `harness.fit_fold` gives, for all folds at once.

A split's folds share their training rows but for the few that each drops. So one decomposition
serves them all, with an exact correction for each.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse

from layerbank.classify import harness
from layerbank.classify.folds import UNUSED, Fold, Split
from layerbank.classify.harness import Choice, Fit, Trained
from layerbank.classify.inputs import Vectors, column_moments
from layerbank.classify.probes.probe import Probe, blocks
from layerbank.classify.probes.ridge import LINEAR, Solver, gram_matrix, penalties
from layerbank.classify.probes.sparse_ridge import SPARSE_LINEAR
from layerbank.classify.problem import Problem
from layerbank.results import fingerprint
from layerbank.results.ridge import map_of_fits

DENSE_VALUES = 2**25  # 128 MB. Sparse inputs up to this size are made dense, for the short cut.
_SMALL_VALUES = 2**23
_BLOCK_VALUES = 2**24  # float64 scores held at once
_ROUNDING = 1e-7  # of float32, in rows of length 1
_FEW_FOLDS = 10
_LABELLINGS = 2  # the true labels, and shuffled ones


def fit_ridge_folds(inputs: Vectors, problem: Problem) -> list[Fit]:
    """A Fit for each of `problem.folds`, with its `shuffled`. `inputs` is [row, input]."""
    if sparse.issparse(inputs):
        active = _active_inputs(inputs)
        if inputs.shape[0] * active.shape[1] <= DENSE_VALUES:
            fits = fit_ridge_folds((inputs @ active).toarray(), problem)
            return [_for_unchanged(fit, active) for fit in fits]
    if problem.answer.names or problem.penalty is not None:
        return _fit(inputs, problem)
    scaling = sparse.diags_array(1 / _scales(inputs, problem), dtype=inputs.dtype)
    scaled = inputs @ scaling if sparse.issparse(inputs) else inputs * scaling.diagonal()
    return [_for_unchanged(fit, scaling) for fit in _fit(scaled, problem)]


def _fit(inputs: Vectors, problem: Problem) -> list[Fit]:
    if sparse.issparse(inputs):
        return _fit_apart(SPARSE_LINEAR, inputs, problem)
    if problem.balance:  # the weights follow a fold's own labels, so the folds share nothing
        return _fit_apart(LINEAR, inputs, problem)
    return _fit_together(inputs, problem)


def _active_inputs(inputs: sparse.csr_array) -> sparse.csc_array:
    """[input, active input], which picks those that are not zero in every row."""
    is_active = np.zeros(inputs.shape[1], bool)
    is_active[inputs.indices] = True
    is_active[0] = True  # so that a layer of zeros still has one
    return sparse.eye_array(len(is_active), dtype=inputs.dtype, format="csc")[:, is_active]


def _scales(inputs: Vectors, problem: Problem) -> np.ndarray:
    """[input]: divisors that give each input the same variance, and all together 1.

    Noisy numbers need a strong penalty, under which a few huge inputs would drown the rest. The
    folds can share a decomposition only if they share these, so they come from the vectors of all
    rows that any fold trains on. No label has a part in them.
    """
    is_used = np.any([split.roles != UNUSED for split in problem.splits], axis=0)
    if sparse.issparse(inputs):
        deviations = np.sqrt(column_moments(inputs, is_used)[1])
    else:
        deviations = inputs[is_used].std(axis=0, dtype=np.float64)
    varies = deviations > _ROUNDING
    return np.where(varies, deviations * np.sqrt(varies.sum()), 1)


def _for_unchanged(fit: Fit, change: sparse.sparray) -> Fit:
    """With weights for the inputs themselves, from a fit on `inputs @ change`."""
    if fit.trained is None:
        return fit
    weight, bias = fit.trained.weights["output"]
    return replace(fit, trained=replace(fit.trained, weights={"output": (weight @ change.T, bias)}))


def _fit_together(inputs: np.ndarray, problem: Problem) -> list[Fit]:
    layer = _Layer(inputs, problem)
    with map_of_fits(small=len(inputs) * min(inputs.shape) <= _SMALL_VALUES) as each:
        return [fit for fits in each(layer.fit, problem.splits) for fit in fits]


def _fit_apart(probe: Probe, inputs: Vectors, problem: Problem) -> list[Fit]:
    done: dict[str, Fit] = {}  # a corpus's own split is the same for every seed
    fits = []
    for position, number in problem.folds:
        seed = problem.splits[position].seed
        fold = problem.splits[position][number]
        key = fingerprint(fold.train, fold.dev, fold.test)
        if key not in done:
            done[key] = harness.fit_fold(probe, inputs, problem, fold, seed)
        fit = done[key]
        if not problem.is_control:
            shuffled = replace(problem, labels=harness.shuffled_labels(problem, seed, fold, number))
            fit = _with_shuffled(fit, harness.fit_fold(probe, inputs, shuffled, fold, seed))
        fits.append(fit)
    return fits


def _chosen_penalties(choices: list[tuple[Choice, np.ndarray]]) -> np.ndarray:
    return np.unique([choice.settings["penalty"] for choice, _ in choices])


def _with_shuffled(fit: Fit, shuffled: Fit) -> Fit:
    return replace(fit, shuffled=shuffled.outputs.astype(np.float32))


class _Layer:
    """One layer's inputs, and the decompositions that all splits share."""

    def __init__(self, inputs: np.ndarray, problem: Problem) -> None:
        self._inputs = inputs
        self._problem = problem
        self._gram = gram_matrix(inputs)
        # A corpus's own training rows are the same for every seed, and so are those of a refit.
        self._first = self._shared([split.train for split in problem.splits])
        self._refit = None
        if problem.refit:
            self._refit = self._shared([problem.final_rows(each.whole) for each in problem.splits])

    def fit(self, split: Split) -> list[Fit]:
        problem = self._problem
        whole = split.whole
        first = final = self._first or self._solver(whole.train)
        if problem.refit:
            final = self._refit or self._solver(problem.final_rows(whole))
        grid = np.array(harness.settings_to_try(problem, penalties(self._inputs, whole.train)))
        fits = []
        for block in blocks(len(split), self._folds_at_once(len(whole.dev), len(grid))):
            batch = _Batch.of(problem, split, range(len(split))[block])
            fits += batch.fit(first, final, grid)
        return fits

    def _solver(self, rows: np.ndarray) -> Solver:
        solver = Solver(self._inputs, self._gram, rows, np.ones(len(rows)))
        if len(self._problem.splits[0]) > _FEW_FOLDS:
            solver.hold_coordinates()
        return solver

    def _shared(self, rows_by_split: list[np.ndarray]) -> Solver | None:
        first, *others = rows_by_split
        if all(np.array_equal(first, other) for other in others):
            return self._solver(first)
        return None

    def _folds_at_once(self, dev_rows: int, settings: int) -> int:
        """Wide inputs are slow to read, so many folds share a pass over them.

        With narrow ones the scores matter more, and few folds keep those in the cache.
        """
        width = self._inputs.shape[1]
        values = max(dev_rows, width) * settings * _LABELLINGS * self._problem.answer.size
        return int(np.clip(_BLOCK_VALUES // values, 1, max(width // 4, 16)))


@dataclass(frozen=True)
class _Batch:
    """Folds that go through the large products together, since one alone would wait on memory."""

    problem: Problem
    folds: list[Fold]
    labels: np.ndarray  # [fold, labelling, row]

    @classmethod
    def of(cls, problem: Problem, split: Split, numbers: Sequence[int]) -> _Batch:
        folds = [split[number] for number in numbers]
        labels = [
            (problem.labels, harness.shuffled_labels(problem, split.seed, fold, number))
            for fold, number in zip(folds, numbers, strict=True)
        ]
        return cls(problem, folds, np.array(labels))

    def fit(self, first: Solver, final: Solver, grid: np.ndarray) -> list[Fit]:
        train = [fold.train for fold in self.folds]
        coefficients = self._solve(first, train, [grid] * len(train))
        choices = self._choose(first, coefficients, grid)
        tried = [grid] * len(train)
        if self.problem.refit:
            tried = list(map(_chosen_penalties, choices))
            rows = [self.problem.final_rows(fold) for fold in self.folds]
            coefficients = self._solve(final, rows, tried)
        fits = []
        for index, fold in enumerate(self.folds):
            both = []
            for labelling, (choice, dev_outputs) in enumerate(choices[index]):
                position = tried[index].tolist().index(choice.settings["penalty"])
                chosen = coefficients[index][labelling, position]
                both.append(self._scored(final, chosen, fold, choice, dev_outputs))
            fits.append(_with_shuffled(*both))
        return fits

    def _solve(
        self, solver: Solver, rows: list[np.ndarray], grids: list[np.ndarray]
    ) -> list[np.ndarray]:
        """[fold][labelling, penalty, class, direction], from each fold's rows and penalties."""
        answer = self.problem.answer
        used = self._masks(rows)

        def targets(block: np.ndarray) -> np.ndarray:
            wanted = answer.targets(
                self.labels.take(block, axis=2)
            )  # [fold, labelling, class, row]
            wanted = wanted * used.take(block, axis=1)[:, None, None]
            return wanted.reshape(-1, len(block))

        moments = np.split(solver.moments(targets), len(rows))
        solutions = map(solver.solve, moments, used, grids)
        return [
            solution.reshape(len(solution), _LABELLINGS, answer.size, -1).swapaxes(0, 1)
            for solution in solutions
        ]

    def _choose(
        self, solver: Solver, coefficients: list[np.ndarray], grid: np.ndarray
    ) -> list[list[tuple[Choice, np.ndarray]]]:
        """[fold][labelling], as `harness.choose` gives it."""
        is_dev = self._masks([fold.dev for fold in self.folds])
        dev = np.flatnonzero(is_dev.any(axis=0))
        scores = solver.scores(
            np.stack(coefficients), dev
        )  # [fold, labelling, penalty, class, row]
        choices = []
        for index, fold in enumerate(self.folds):
            own = scores[index].compress(is_dev[index, dev], axis=-1).swapaxes(-1, -2)
            both = []
            for by_penalty, labels in zip(own, self.labels[index], strict=True):
                trials = zip(grid.tolist(), by_penalty, strict=True)
                both.append(harness.choose(self.problem, LINEAR.grid, trials, labels[fold.dev]))
            choices.append(both)
        return choices

    def _scored(
        self,
        solver: Solver,
        coefficients: np.ndarray,
        fold: Fold,
        choice: Choice,
        dev_outputs: np.ndarray,
    ) -> Fit:
        calibrated = coefficients * choice.factor
        outputs = self.problem.answer.outputs(solver.scores(calibrated, fold.test).T)
        if not self.problem.keep_weights:
            return Fit(outputs, choice)
        trained = Trained({"output": solver.dense(calibrated)}, dev_outputs)
        return Fit(outputs, choice, trained=trained)

    def _masks(self, rows: list[np.ndarray]) -> np.ndarray:
        """bool [fold, row]"""
        masks = np.zeros((len(rows), self.labels.shape[2]), bool)
        for mask, chosen in zip(masks, rows, strict=True):
            mask[chosen] = True
        return masks
