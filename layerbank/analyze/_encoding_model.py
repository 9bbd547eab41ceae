"""Held-out correlations of ridge and of a baseline with many responses. Arrays in, arrays out.

The fits are in float64 as far as the eigenvectors, and the responses go through them in float32.
No prediction has an intercept or the responses' own scale, since neither changes a correlation.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import repeat

import numpy as np

from layerbank.results.ridge import LEAST_EIGENVALUE, Map, dual_axes, map_of_fits, prefers_dual

PENALTIES = 10.0 ** np.arange(-2, 9)
BLOCK_VALUES = 2**23  # of the vectors or the responses, at a time
_BLOCK_RESPONSES = 1024
_SMALL_VALUES = 2**22  # of vectors whose folds are fitted side by side
_ROUNDING = 1e-6  # a spread below this share of the values' size

Read = Callable[[slice], np.ndarray]  # gives [unit, response] for some of the responses


def correlations(
    vectors: np.ndarray, covariates: np.ndarray, folds: Sequence[slice], read: Read, responses: int
) -> np.ndarray:
    """[predictor, fold, response] Pearson's r on each fold, after training on the others.

    The predictors are the vectors [unit, width], the covariates [unit, covariate], and both. r is
    NaN where the response is constant, within the fold or without it, and 0 where the prediction
    is. `folds` must cover the units, in order.
    """
    vectors = _standardized(vectors)
    form = _Dual(vectors) if prefers_dual(*vectors.shape) else _Primal(vectors)
    parts = _slices(responses, min(BLOCK_VALUES // len(vectors), _BLOCK_RESPONSES))
    found = np.empty((3, len(folds), responses), np.float32)
    with map_of_fits(small=vectors.size <= _SMALL_VALUES) as each:
        fits: Iterable[_Fit] = each(partial(_Fit.of, form, covariates), folds)
        if len(parts) > 1:  # else one large fit is held at a time
            fits = list(fits)
        for part in parts:
            block = _Responses(read(part), folds)
            sources = form.sources(block.values, folds, each)
            scores = each(_Fit.correlations, fits, sources, block.summaries())
            found[:, :, part] = np.stack(list(scores), axis=1)
    return found


def _slices(size: int, step: int) -> list[slice]:
    step = max(step, 1)
    return [slice(start, start + step) for start in range(0, size, step)]


def _standardized(vectors: np.ndarray) -> np.ndarray:
    """float32, without constant dimensions. It only guards precision: each fold scales anew."""
    varies = np.ptp(vectors, axis=0) > _ROUNDING * np.abs(vectors[0])
    vectors = vectors.compress(varies, axis=1).astype(np.float32, copy=False)
    vectors -= vectors.mean(axis=0, dtype=np.float64).astype(np.float32)
    vectors /= np.sqrt(np.einsum("ij,ij->j", vectors, vectors) / len(vectors))
    return vectors


def _inverse_deviations(variances: np.ndarray) -> np.ndarray:
    """For values whose variance over all units is 1. A constant one gets 0, and so drops out."""
    return np.where(variances > _ROUNDING**2, variances, np.inf) ** -0.5


def _centred(values: np.ndarray) -> np.ndarray:
    """[unit, column] in float32. A column that varies by rounding alone becomes exactly 0."""
    varies = np.ptp(values, axis=0) > _ROUNDING * np.abs(values[0])
    return ((values - values.mean(axis=0)) * varies).astype(np.float32)


@dataclass(frozen=True)
class _Axes:
    """The singular value decomposition U S Vᵀ of a fold's standardised training vectors."""

    eigenvalues: np.ndarray  # [direction] S²
    rotation: np.ndarray  # [direction, source] It turns the source of responses Y into UᵀY.
    held: np.ndarray  # [held-out unit, direction] their coordinates, times S


class _Primal:
    """For more units than dimensions. XᵀX and XᵀY are taken once, less each fold's share."""

    def __init__(self, vectors: np.ndarray) -> None:
        # With a last column of ones, the products have the sums that centring needs.
        self._design = np.column_stack([vectors, np.ones(len(vectors), np.float32)])
        self._scatter = _scatter(self._design)

    def axes(self, fold: slice) -> _Axes:
        scatter = self._scatter - _scatter(self._design[fold])
        units = scatter[-1, -1]
        means = scatter[-1, :-1] / units
        scatter = scatter[:-1, :-1] - units * np.outer(means, means)
        scales = _inverse_deviations(np.diag(scatter) / units)
        eigenvalues, directions = np.linalg.eigh(scatter * np.outer(scales, scales))
        real = eigenvalues >= LEAST_EIGENVALUE * len(scales)
        lengths = np.sqrt(eigenvalues[real])
        weights = directions[:, real].T * scales  # [direction, width]
        rotation = np.column_stack([weights, -weights @ means]) / lengths[:, None]
        held = self._design[fold, :-1] @ weights.T * lengths
        return _Axes(eigenvalues[real], rotation.astype(np.float32), _centred(held))

    def source(self, values: np.ndarray) -> np.ndarray:
        """XᵀY, for `values` [unit, column] that are 0 in the fold."""
        return self._design.T @ values

    def sources(self, values: np.ndarray, folds: Sequence[slice], each: Map) -> list[np.ndarray]:
        """[fold] XᵀY of its training units."""
        shares = list(each(lambda fold: self._design[fold].T @ values[fold], folds))
        total = shares[0].copy()
        for share in shares[1:]:
            total += share
        return list(each(lambda share: np.subtract(total, share, out=share), shares))


def _scatter(design: np.ndarray) -> np.ndarray:
    width = design.shape[1]
    scatter = np.zeros((width, width))
    for part in _slices(len(design), BLOCK_VALUES // width):
        block = design[part].astype(np.float64)
        scatter += block.T @ block
    return scatter


class _Dual:
    """For about as many dimensions as units, or more. The source of responses is themselves."""

    def __init__(self, vectors: np.ndarray) -> None:
        self._vectors = vectors

    def axes(self, fold: slice) -> _Axes:
        units, width = self._vectors.shape
        training = np.delete(np.arange(units), fold)
        gram = np.zeros((units, units))
        for part in _slices(width, BLOCK_VALUES // units):
            block = self._vectors[:, part].astype(np.float64)
            block -= block[training].mean(axis=0)
            block *= _inverse_deviations(block[training].var(axis=0)) / np.sqrt(width)
            gram += block @ block.T
        # These are for rows of length 1, whose eigenvalues are `width` times too small.
        eigenvalues, mixtures, coordinates = dual_axes(gram, training, np.ones(len(training)))
        lengths = np.sqrt(eigenvalues)
        rotation = np.zeros((len(lengths), units), np.float32)
        rotation[:, training] = (mixtures * lengths).T
        return _Axes(eigenvalues * width, rotation, _centred(coordinates[fold] * lengths * width))

    def source(self, values: np.ndarray) -> np.ndarray:
        return values

    def sources(
        self, values: np.ndarray, folds: Sequence[slice], each: Map
    ) -> Iterable[np.ndarray]:
        return repeat(values)


@dataclass(frozen=True)
class _Summary:
    """What one fold needs of some responses, besides their source."""

    values: np.ndarray  # [unit, response]
    squares: np.ndarray  # [response] the training units' sum of squares about their mean
    varies: np.ndarray  # [response] both among the training units and among those held out


class _Responses:
    """Some responses, centred and scaled so that float32 holds their squares."""

    def __init__(self, values: np.ndarray, folds: Sequence[slice]) -> None:
        values = values.astype(np.promote_types(values.dtype, np.float32), copy=False)
        self._folds = folds
        self._lows = np.array([values[fold].min(axis=0) for fold in folds])  # [fold, response]
        self._highs = np.array([values[fold].max(axis=0) for fold in folds])
        ranges = self._highs.max(axis=0) - self._lows.min(axis=0)
        centred = values - values.mean(axis=0, dtype=np.float64).astype(values.dtype)
        centred /= np.where(ranges > 0, ranges, 1)
        self.values = centred.astype(np.float32, copy=False)

    def summaries(self) -> Iterator[_Summary]:
        parts = [self.values[fold] for fold in self._folds]
        sums = np.array([part.sum(axis=0) for part in parts], np.float64)  # [fold, response]
        squares = np.array([_products(part, part) for part in parts], np.float64)
        for number, part in enumerate(parts):
            others = np.arange(len(parts)) != number
            units = len(self.values) - len(part)
            about_mean = squares[others].sum(axis=0) - sums[others].sum(axis=0) ** 2 / units
            varies = self._highs[others].max(axis=0) > self._lows[others].min(axis=0)
            varies &= self._highs[number] > self._lows[number]
            yield _Summary(self.values, about_mean, varies)


@dataclass(frozen=True)
class _Fit:
    """All of a fold's two regressions that does not depend on the responses."""

    fold: slice
    axes: _Axes
    basis: np.ndarray  # [unit, column] Q: the training units' covariates, made orthonormal
    held_basis: np.ndarray  # [held-out unit, column] their covariates in the same terms
    rotated_basis: np.ndarray  # [direction, column] UᵀQ

    @classmethod
    def of(cls, form: _Primal | _Dual, covariates: np.ndarray, fold: slice) -> _Fit:
        axes = form.axes(fold)
        whitened = _whitened(covariates, fold)
        basis = whitened.astype(np.float32)
        basis[fold] = 0
        return cls(fold, axes, basis, _centred(whitened[fold]), axes.rotation @ form.source(basis))

    def correlations(self, source: np.ndarray, responses: _Summary) -> np.ndarray:
        """[predictor, response]"""
        rotated = self.axes.rotation @ source  # [direction, response]
        alone = self._ridge(rotated, responses.squares)

        coefficients = self.basis.T @ responses.values  # [column, response]
        baseline = self.held_basis @ coefficients
        rotated -= self.rotated_basis @ coefficients  # now of the baseline's residuals
        explained = _products(coefficients, coefficients)
        both = baseline + self._ridge(rotated, responses.squares - explained)

        measured = responses.values[self.fold]
        measured = measured - measured.mean(axis=0)
        found = [_pearson(predicted, measured) for predicted in (alone, baseline, both)]
        return np.where(responses.varies, found, np.nan)

    def _ridge(self, rotated: np.ndarray, squares: np.ndarray) -> np.ndarray:
        """[held-out unit, response] The prediction, with each response's own best penalty.

        Generalised cross-validation minimises the residual sum of squares over the square of the
        residual degrees of freedom.
        """
        eigenvalues = self.axes.eigenvalues
        unfitted = PENALTIES[:, None] / (eigenvalues + PENALTIES[:, None])  # [penalty, direction]
        energies = np.square(rotated)
        residuals = (unfitted**2).astype(np.float32) @ energies  # [penalty, response]
        training_units = len(self.basis) - len(self.held_basis)
        unreached = training_units - 1 - len(eigenvalues)  # directions that no fit can follow
        if unreached:
            residuals += np.maximum(squares - energies.sum(axis=0), 0)
        freedom = unreached + unfitted.sum(axis=1, keepdims=True)
        penalties = PENALTIES[np.argmin(residuals / freedom**2, axis=0)].astype(np.float32)
        divisors = np.add(eigenvalues[:, None].astype(np.float32), penalties, out=energies)
        return self.axes.held @ np.divide(rotated, divisors, out=divisors)


def _whitened(covariates: np.ndarray, fold: slice) -> np.ndarray:
    """[unit, column] Mixtures of the covariates that are orthonormal over the training units."""
    training = np.delete(covariates, fold, axis=0)
    means = training.mean(axis=0)
    deviations = np.where(np.ptp(training, axis=0) > 0, training.std(axis=0), np.inf)
    _, lengths, directions = np.linalg.svd((training - means) / deviations, full_matrices=False)
    real = lengths > _ROUNDING * lengths.max()  # which allows covariates that repeat
    return (covariates - means) / deviations @ directions[real].T / lengths[real]


def _pearson(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """[column] for centred columns. It is 0 if either is constant."""
    lengths = np.sqrt(_products(a, a)) * np.sqrt(_products(b, b))
    return _products(a, b) / np.where(lengths > 0, lengths, np.inf)


def _products(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    return np.einsum("ij,ij->j", a, b)
