"""The probe `means` (Marks and Tegmark 2023): the nearest class mean, on the vectors as stored."""

from __future__ import annotations

from typing import Self

import numpy as np

from layerbank.classify.inputs import Vectors, column_moments
from layerbank.classify.probes.probe import LinearModel, Probe


class NearestMean(LinearModel):
    def fit(self, inputs: Vectors, labels: np.ndarray, sample_weight: np.ndarray) -> Self:
        """The weights are the same within a class, so they do not move its mean."""
        means = np.stack([_mean(inputs[labels == label]) for label in range(labels.max() + 1)])
        centre = means.mean(axis=0)  # taking it off changes no decision, and keeps the scores small
        weight = means - centre
        bias = -np.sum(weight * (means + centre), axis=1) / 2
        self.output = weight, bias
        return self


def _mean(inputs: Vectors) -> np.ndarray:
    if isinstance(inputs, np.ndarray):
        return inputs.mean(axis=0, dtype=np.float64)
    return column_moments(inputs)[0]  # scipy's own mean sums in float32


MEANS = Probe("means", lambda setup: NearestMean(), saved=("output",), cheap=True)
