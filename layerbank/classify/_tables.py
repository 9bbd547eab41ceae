"""Scores, and the result tables of one system."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from layerbank import stats
from layerbank.classify._search import Outcome
from layerbank.classify.inputs._problem import Problem
from layerbank.classify.inputs._sentences import sentence_codes


def macro_f1(labels: np.ndarray, predicted: np.ndarray) -> float:
    """The mean F1 of the classes that occur among either."""
    from sklearn.metrics import f1_score

    return float(f1_score(labels, predicted, average="macro"))


def _std(values: np.ndarray, predicted: np.ndarray) -> np.ndarray:
    """Over the first axis, the seeds. Seeds that all predict the same are one result, with no spread."""
    alike = (predicted == predicted[0]).all()
    return np.full(values.shape[1:], np.nan) if alike else values.std(axis=0, ddof=1)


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
        sizes = np.bincount(self._group_codes)
        return 1 / (sizes[self._group_codes] * len(sizes))

    @cached_property
    def clusters(self) -> np.ndarray:
        """[row]: one number for the rows of an idiom or, without idioms to compare, of a sentence."""
        scored = self.table.iloc[self.rows]
        codes = sentence_codes(scored["sentence"])
        if "idiom" in scored and scored["idiom"].nunique() > 1:
            codes = np.where(scored["idiom"] != "", -1 - pd.factorize(scored["idiom"])[0], codes)
        return pd.factorize(codes)[0]

    @cached_property
    def _group_codes(self) -> np.ndarray:
        return pd.factorize(self.groups)[0]

    def correct(self, outcome: Outcome) -> np.ndarray:
        """bool [seed, row]"""
        return self._predicted(outcome) == self.labels

    def summary(self, outcome: Outcome) -> pd.DataFrame:
        predicted = self._predicted(outcome)
        accuracies = self._accuracies(predicted)
        row = {
            "accuracy": accuracies.mean(),
            "std": float(_std(accuracies, predicted)),
            "macro_f1": np.mean([macro_f1(self.labels, each) for each in predicted]),
            "shuffled": self._shuffled([fit.shuffled.argmax(axis=1) for fit in outcome.fits]),
            "n": len(self.rows),
        }
        return pd.DataFrame([row])

    def by_group(self, outcome: Outcome) -> pd.DataFrame:
        predicted = self._predicted(outcome)
        grouped = pd.DataFrame((predicted == self.labels).T).groupby(self.groups)
        means, sizes = grouped.mean(), grouped.size().to_numpy()  # [group, seed], [group]
        accuracies = means.to_numpy().T
        return pd.DataFrame(
            {
                "group_value": means.index,
                "accuracy": accuracies.mean(axis=0),
                "std": _std(accuracies, predicted),
                "n": sizes,
            }
        )

    def by_layer(self, outcome: Outcome) -> pd.DataFrame:
        rows = []
        for layer, point in outcome.curve.items():
            predicted = self._gather(point.predicted)
            accuracies = self._accuracies(predicted)
            margin = self._margin(predicted)
            rows.append(
                {
                    "layer": layer,
                    "accuracy": accuracies.mean(),
                    "std": float(_std(accuracies, predicted)),
                    "ci_low": np.clip(accuracies.mean() - margin, 0, 1),
                    "ci_high": np.clip(accuracies.mean() + margin, 0, 1),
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
                "spans": self.table["spans"].to_numpy()[self.rows] if "spans" in self.table else "",
                "group_value": self.groups,
                "actual": names[self.labels],
                "predicted": names[probabilities.argmax(axis=1)],
                "confidence": probabilities.max(axis=1),
                "correct": self.correct(outcome).mean(axis=0),
            }
        )

    def _predicted(self, outcome: Outcome) -> np.ndarray:
        return self._gather([fit.probabilities.argmax(axis=1) for fit in outcome.fits])

    def _accuracies(self, predicted: np.ndarray) -> np.ndarray:
        """[seed, row] to [seed]. A product with `weights` is the same, but its rounding can pass 1."""
        hits = np.stack([np.bincount(self._group_codes, own == self.labels) for own in predicted])
        return (hits / np.bincount(self._group_codes)).mean(axis=1)

    def _margin(self, predicted: np.ndarray) -> float:
        """Half the accuracy's 95% interval, from cluster-robust errors."""
        correct = (predicted == self.labels).mean(axis=0)
        residuals = np.bincount(self.clusters, (correct - correct @ self.weights) * self.weights)
        return float(stats.margin(residuals * len(residuals)))

    def _shuffled(self, predicted: Sequence[np.ndarray]) -> float:
        if not len(predicted[0]):  # only the linear probe has this control
            return np.nan
        return float(self._accuracies(self._gather(predicted)).mean())

    def _gather(self, by_fold: Sequence[np.ndarray]) -> np.ndarray:
        """[fold][test row, ...] to [seed, row, ...]."""
        shape = (len(self.problem.splits), len(self.rows), *by_fold[0].shape[1:])
        whole = np.empty(shape, by_fold[0].dtype)
        for (seed, fold), values in zip(self.problem.folds, by_fold, strict=True):
            whole[seed, np.searchsorted(self.rows, self.problem.splits[seed].tests[fold])] = values
        return whole
