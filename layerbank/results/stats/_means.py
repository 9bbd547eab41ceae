"""Means, and differences between them. NaN marks a missing observation."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from layerbank.results.stats._jackknife import (
    Comparison,
    critical_t,
    degrees_of_freedom,
    error_terms,
    group_sums,
    standard_error,
    t_test,
    unless_rounding,
)


@dataclass(frozen=True)
class _Sample:
    n: np.ndarray
    mean: np.ndarray
    squares: np.ndarray  # the sum of squared distances from the mean
    sizes: np.ndarray  # [group, ...]
    terms: np.ndarray  # [group, ...] as from `error_terms`

    @classmethod
    def of(cls, values: ArrayLike, groups: np.ndarray | None, least: int = 1) -> _Sample:
        values = np.asarray(values, np.float64)
        if groups is None:
            groups = np.arange(len(values))
        sizes = group_sums(~np.isnan(values), groups, least)
        n = sizes.sum(axis=0)
        centre = mean(values)
        residuals = np.where(np.isnan(values), 0, values - centre)
        with np.errstate(divide="ignore", invalid="ignore"):
            changes = group_sums(residuals, groups, least) / (n - sizes)
        return cls(n, centre, np.sum(residuals**2, axis=0), sizes, error_terms(changes, sizes))

    @property
    def freedom(self) -> np.ndarray:
        return degrees_of_freedom(self.sizes)


def mean(values: ArrayLike) -> np.ndarray:
    values = np.asarray(values, np.float64)
    with np.errstate(divide="ignore", invalid="ignore"):
        return np.nansum(values, axis=0) / np.sum(~np.isnan(values), axis=0)


def margin(values: ArrayLike, groups: np.ndarray | None = None) -> np.ndarray:
    """Half the width of the 95% interval of the mean."""
    sample = _Sample.of(values, groups)
    return critical_t(sample.freedom) * standard_error(sample.terms)


def clustered(values: ArrayLike, groups: np.ndarray) -> Comparison:
    """The test of a mean against 0."""
    return paired(values, np.zeros(np.shape(values)), groups)


def paired(a: ArrayLike, b: ArrayLike, groups: np.ndarray | None = None) -> Comparison:
    """The paired t-test. The effect is the mean difference over the differences' deviation."""
    differences = _Sample.of(np.subtract(a, b, dtype=np.float64), groups)
    magnitude = _magnitude(a, b)
    deviation = _deviation(differences.squares, differences.n - 1, magnitude)
    error = _error(differences.terms, differences.n, magnitude)
    return t_test(differences.mean, error, differences.freedom, deviation)


def across_folds(a: ArrayLike, b: ArrayLike) -> Comparison:
    """The paired test of two scores on the folds of a cross-validation.

    Each fold is in the others' training data, so their scores agree more than independent ones
    would. With k folds the variance of the mean is therefore s² (1/k + 1/(k - 1)), and not s²/k
    (Nadeau and Bengio 2003).
    """
    differences = np.subtract(a, b, dtype=np.float64)
    folds = np.sum(~np.isnan(differences), axis=0)
    folds = np.where(folds > 1, folds, np.nan)
    difference = mean(differences)
    squares = np.nansum((differences - difference) ** 2, axis=0)
    deviation = _deviation(squares, folds - 1, _magnitude(a, b))
    factor = 1 / folds + 1 / (folds - 1)
    test = t_test(difference, deviation * np.sqrt(factor), folds - 1, deviation)
    # Scores that agree but for rounding have no test, yet an interval says just that.
    reach = critical_t(folds - 1) * np.sqrt(squares / (folds - 1) * factor)
    return test._replace(ci_low=difference - reach, ci_high=difference + reach)


def welch(
    a: ArrayLike, b: ArrayLike, groups: tuple[np.ndarray, np.ndarray] | None = None
) -> Comparison:
    """Welch's t-test of two samples. The effect uses their pooled deviation.

    `groups` has those of `a` and those of `b`. A group may have observations in both.
    """
    a = np.asarray(a, np.float64)
    b = np.asarray(b, np.float64)
    if groups is None:
        groups = np.arange(len(a)), len(a) + np.arange(len(b))
    count = np.concatenate(groups).max(initial=0) + 1
    x = _Sample.of(a, groups[0], count)
    y = _Sample.of(b, groups[1], count)
    magnitude = _magnitude(a, b)
    deviation = _deviation(x.squares + y.squares, x.n + y.n - 2, magnitude)
    error = _error(x.terms - y.terms, x.n + y.n, magnitude)
    # Groups that are in both samples must not count twice.
    freedom = np.minimum(_satterthwaite(x, y), degrees_of_freedom(x.sizes + y.sizes))
    return t_test(x.mean - y.mean, error, freedom, deviation)


def adjusted(a: ArrayLike, b: ArrayLike, covariates: np.ndarray, groups: np.ndarray) -> Comparison:
    """The intercept when `a - b` is regressed on `covariates` [observation, covariate].

    The effect is the intercept over the deviation of the residuals.
    """
    differences = np.subtract(a, b, dtype=np.float64)
    n = len(differences)
    design = np.column_stack([np.ones(n), covariates])
    rank = np.linalg.matrix_rank(design)
    # A covariate that is always 2, say, leaves no way to tell what the difference would be at 0.
    if rank in (n, np.linalg.matrix_rank(covariates)):
        nothing = np.full(differences.shape[1:], np.nan)
        return t_test(nothing, nothing, nothing)
    inverse = np.linalg.pinv(design, rtol=n * np.finfo(float).eps)  # the cut-off of matrix_rank
    coefficients = inverse @ differences
    residuals = differences - design @ coefficients
    weights = _weights_without_own_group(design, groups)
    changes = group_sums((residuals.T * weights).T, groups)
    influence = group_sums(inverse[0] ** 2, groups)  # stands for the groups' sizes
    magnitude = _magnitude(a, b)
    deviation = _deviation(np.sum(residuals**2, axis=0), n - rank, magnitude)
    error = _error(error_terms(changes, influence), n, magnitude)
    return t_test(coefficients[0], error, degrees_of_freedom(influence), deviation)


def _weights_without_own_group(design: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """[observation] What each residual adds to the intercept's change without its group."""
    grams = group_sums(design[:, :, None] * design[:, None, :], groups)  # [group, column, column]
    inverses = np.linalg.pinv(grams.sum(axis=0) - grams, rtol=1e-13, hermitian=True)
    return np.vecdot(inverses[groups, 0], design)


def _satterthwaite(x: _Sample, y: _Sample) -> np.ndarray:
    """The degrees of freedom of the sum of two means' variances."""
    u = standard_error(x.terms) ** 2
    v = standard_error(y.terms) ** 2
    with np.errstate(divide="ignore", invalid="ignore"):
        return (u + v) ** 2 / (u**2 / x.freedom + v**2 / y.freedom)


def _magnitude(a: ArrayLike, b: ArrayLike) -> np.ndarray:
    return np.maximum(mean(np.abs(a)), mean(np.abs(b)))


def _deviation(squares: np.ndarray, freedom: ArrayLike, magnitude: np.ndarray) -> np.ndarray:
    with np.errstate(divide="ignore", invalid="ignore"):
        return unless_rounding(np.sqrt(squares / freedom), magnitude)


def _error(terms: np.ndarray, n: ArrayLike, magnitude: np.ndarray) -> np.ndarray:
    # An error is a deviation over the root of n, and so is its share of rounding.
    return unless_rounding(standard_error(terms), magnitude / np.sqrt(np.maximum(n, 1)))
