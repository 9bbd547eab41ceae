"""Scores, and the result tables of one system."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from layerbank.classify._search import Outcome
from layerbank.classify._tasks import Problem


def macro_f1(labels: np.ndarray, predicted: np.ndarray) -> float:
    """The mean F1 of the classes that occur among either."""
    size = max(labels.max(), predicted.max()) + 1
    hits = np.bincount(labels[labels == predicted], minlength=size)
    both = np.bincount(labels, minlength=size) + np.bincount(predicted, minlength=size)
    return float(np.mean(2 * hits[both > 0] / both[both > 0]))


def _std(values: np.ndarray) -> np.ndarray:
    """Over the first axis, the seeds. One seed has no spread to show."""
    return values.std(axis=0, ddof=1) if len(values) > 1 else np.full(values.shape[1:], np.nan)


@dataclass(frozen=True)
class Scorer:
    """Turns a system's fits into tables. "Row" here means a scored row."""

    problem: Problem
    table: pd.DataFrame
    classes: list[str]
    group: str  # "" for plain accuracy

    @cached_property
    def rows(self) -> np.ndarray:
        return self.problem.splits[0].tested  # the same for every seed

    @cached_property
    def labels(self) -> np.ndarray:
        return self.problem.labels[self.rows]

    @cached_property
    def groups(self) -> np.ndarray:
        return self.table[self.group].to_numpy()[self.rows] if self.group else np.full(len(self.rows), "")

    @cached_property
    def weights(self) -> np.ndarray:
        """[row]: each group counts the same, and they sum to 1."""
        codes = pd.factorize(self.groups)[0]
        sizes = np.bincount(codes)
        return 1 / (sizes[codes] * len(sizes))

    def correct(self, outcome: Outcome) -> np.ndarray:
        """bool [seed, row]"""
        return self._predicted(outcome) == self.labels

    def summary(self, outcome: Outcome) -> pd.DataFrame:
        predicted = self._predicted(outcome)
        accuracies = (predicted == self.labels) @ self.weights
        row = {
            "accuracy": accuracies.mean(),
            "std": float(_std(accuracies)),
            "macro_f1": np.mean([macro_f1(self.labels, each) for each in predicted]),
            "shuffled": self._shuffled([fit.shuffled.argmax(axis=1) for fit in outcome.fits]),
            "n": len(self.rows),
        }
        return pd.DataFrame([row])

    def by_group(self, outcome: Outcome) -> pd.DataFrame:
        grouped = pd.DataFrame(self.correct(outcome).T).groupby(self.groups)
        means, sizes = grouped.mean(), grouped.size().to_numpy()  # [group, seed], [group]
        accuracies = means.to_numpy().T
        return pd.DataFrame(
            {
                "group_value": means.index,
                "accuracy": accuracies.mean(axis=0),
                "std": _std(accuracies),
                "n": sizes,
            }
        )

    def by_layer(self, outcome: Outcome) -> pd.DataFrame:
        rows = []
        for layer, point in outcome.curve.items():
            accuracies = (self._gather(point.predicted) == self.labels) @ self.weights
            rows.append(
                {
                    "layer": layer,
                    "accuracy": accuracies.mean(),
                    "std": float(_std(accuracies)),
                    "shuffled": self._shuffled(point.shuffled),
                    "dev_accuracy": point.dev_accuracy,
                    "n": len(self.rows),
                }
            )
        return pd.DataFrame(rows)

    def by_fold(self, outcome: Outcome) -> pd.DataFrame:
        rows = []
        for (seed, index), fit in zip(self.problem.folds, outcome.fits, strict=True):
            split = self.problem.splits[seed]
            fold = split[index]
            rows.append(
                {"seed": split.seed, "fold": split.names[index]}
                | {"n_train": len(fold.train), "n_dev": len(fold.dev), "n": len(fold.test)}
                | {"n_left_out": len(split.dropped[index]) - len(fold.test)}
                | {name: float(getattr(fit, name)) for name in ("layer", "penalty", "epoch", "scale")}
                | {"dev_accuracy": fit.dev_accuracy}
                | {"accuracy": np.mean(fit.probabilities.argmax(axis=1) == self.problem.labels[fold.test])}
            )
        return pd.DataFrame(rows)

    def by_row(self, outcome: Outcome) -> pd.DataFrame:
        probabilities = self._gather([fit.probabilities for fit in outcome.fits]).mean(axis=0)  # [row, class]
        names = np.array(self.classes, dtype=object)
        return pd.DataFrame(
            {
                "id": self.table["id"].to_numpy()[self.rows],
                "sentence": self.table["sentence"].to_numpy()[self.rows],
                "group_value": self.groups,
                "actual": names[self.labels],
                "predicted": names[probabilities.argmax(axis=1)],
                "confidence": probabilities.max(axis=1),
                "correct": self.correct(outcome).mean(axis=0),
            }
        )

    def _predicted(self, outcome: Outcome) -> np.ndarray:
        return self._gather([fit.probabilities.argmax(axis=1) for fit in outcome.fits])

    def _shuffled(self, predicted: Sequence[np.ndarray]) -> float:
        if not len(predicted[0]):  # only the linear probe has this control
            return np.nan
        return float(np.mean((self._gather(predicted) == self.labels) @ self.weights))

    def _gather(self, by_fold: Sequence[np.ndarray]) -> np.ndarray:
        """[fold][test row, ...] to [seed, row, ...]."""
        shape = (len(self.problem.splits), len(self.rows), *by_fold[0].shape[1:])
        whole = np.empty(shape, by_fold[0].dtype)
        for (seed, fold), values in zip(self.problem.folds, by_fold, strict=True):
            whole[seed, np.searchsorted(self.rows, self.problem.splits[seed].tests[fold])] = values
        return whole
