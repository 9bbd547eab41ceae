"""The baselines of a pair, which predict from one number: how alike its two texts are."""

from __future__ import annotations

from typing import Self

import numpy as np
import pandas as pd

from layerbank.classify.inputs import Pair, Parts
from layerbank.classify.probes.probe import Estimator, LinearModel, Probe, Setup
from layerbank.classify.task import Classes, Numbers
from layerbank.results import tf_idf
from layerbank.results.pairs import PAIR_TEXTS

_DECIMALS = 6  # cosines of float32 vectors that agree so far are equal


class Threshold(LinearModel):
    """The cut that gets the most training rows right, with one class on either side of it."""

    def fit(self, inputs: np.ndarray, labels: np.ndarray, sample_weight: np.ndarray) -> Self:
        values, places = np.unique(inputs[:, 0], return_inverse=True)
        counts = np.zeros((len(values), labels.max() + 1))
        np.add.at(counts, (places, labels), sample_weight)
        above = counts[::-1].cumsum(axis=0)[::-1]  # [cut, class], for a cut below each value
        below = above[0] - above
        cut = np.argmax(below.max(axis=1) + above.max(axis=1))
        high = above[cut].argmax()

        weight = np.zeros((counts.shape[1], 1))
        bias = np.full(counts.shape[1], -1.0)
        bias[high] = 0
        if cut and (low := below[cut].argmax()) != high:  # or else a constant does as well
            threshold = values[cut - 1 : cut + 1].mean()
            weight[[low, high], 0] = -1, 1
            bias[[low, high]] = threshold, -threshold
        self.output = weight, bias
        return self


class Line(LinearModel):
    """Least squares, for a label that is a number."""

    def fit(self, inputs: np.ndarray, labels: np.ndarray, sample_weight: np.ndarray) -> Self:
        values = inputs[:, 0]
        slope = np.polyfit(values, labels, 1)[0] if np.ptp(values) else 0.0
        self.output = np.array([[slope]]), np.array([labels.mean() - slope * values.mean()])
        return self


def _make(setup: Setup) -> Estimator:
    return Line() if setup.numeric else Threshold()


def _cosines(parts: Parts) -> np.ndarray:
    """[row, 1]"""
    [pair] = parts
    assert isinstance(pair, Pair)
    return pair.cosines().round(_DECIMALS)[:, None]


def _overlaps(examples: pd.DataFrame) -> np.ndarray:
    """[row, 1]"""
    return tf_idf.cosines(examples, PAIR_TEXTS).T.astype(np.float64).round(_DECIMALS)


_ANSWERS = (Classes, Numbers)
COSINE = Probe("cosine", _make, from_vectors=_cosines, answers=_ANSWERS, cheap=True, baseline=True)
OVERLAP = Probe("overlap", _make, from_table=_overlaps, answers=_ANSWERS, baseline=True)
