"""The probe `means` (Marks and Tegmark 2023): the nearest class mean, on the vectors as stored."""

from __future__ import annotations

from typing import Self

import numpy as np

from layerbank.classify.probes.probe import LinearModel, Probe


class NearestMean(LinearModel):
    def fit(self, inputs: np.ndarray, labels: np.ndarray, sample_weight: np.ndarray) -> Self:
        """The weights are the same within a class, so they do not move its mean."""
        members = [labels == label for label in range(labels.max() + 1)]
        means = np.stack([inputs[rows].mean(axis=0, dtype=np.float64) for rows in members])
        centre = means.mean(axis=0)  # taking it off changes no decision, and keeps the scores small
        weight = means - centre
        bias = -np.sum(weight * (means + centre), axis=1) / 2
        self.output = weight, bias
        return self


MEANS = Probe("means", lambda setup: NearestMean(), saved=("output",), cheap=True)
