"""The result tables of one system, from its fits."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from layerbank import results
from layerbank.classify._search import Outcome
from layerbank.classify.problem import Problem
from layerbank.classify.task import Answer, Rows, Words
from layerbank.results import stats


def _std(values: np.ndarray, predicted: np.ndarray) -> np.ndarray:
    """Over the first axis, the seeds. Seeds that all predict the same are one result, with no spread."""
    alike = (predicted == predicted[0]).all()
    return np.full(values.shape[1:], np.nan) if alike else values.std(axis=0, ddof=1)


@dataclass(frozen=True)
class Scorer:
    """Turns a system's fits into tables. "Row" here means a scored row or word."""

    problem: Problem
    unit: Rows | Words
    examples: pd.DataFrame  # with a `group_value`, which is empty without groups

    @property
    def answer(self) -> Answer:
        return self.problem.answer

    @cached_property
    def rows(self) -> np.ndarray:
        return self.problem.splits[0].tested  # the same for every seed

    @cached_property
    def table(self) -> pd.DataFrame:
        return self.examples.iloc[self.rows].reset_index(drop=True)

    @cached_property
    def labels(self) -> np.ndarray:
        return self.problem.labels[self.rows]

    @cached_property
    def weights(self) -> np.ndarray:
        """[row]: each group counts the same, and they sum to 1."""
        sizes = np.bincount(self._groups)
        return 1 / (sizes[self._groups] * len(sizes))

    @cached_property
    def clusters(self) -> np.ndarray:
        return results.clusters(self.table)

    @cached_property
    def _groups(self) -> np.ndarray:
        """[row]. A score that groups do not have themselves, such as r2, is taken over all rows at once."""
        by_group = self.answer.score == self.answer.group_score
        return pd.factorize(self.table["group_value"])[0] * by_group

    def correct(self, outcome: Outcome) -> np.ndarray:
        """[row]: the share of seeds that were right or, for a number, its part in r2."""
        return self.answer.merits(self.labels, self._predicted(outcome)).mean(axis=0)

    def summary(self, outcome: Outcome) -> pd.DataFrame:
        shuffled = [self.answer.decide(fit.shuffled) for fit in outcome.fits]
        control = [self.answer.decide(fit.control) for fit in outcome.fits]
        return pd.DataFrame(
            [self._line(self._predicted(outcome), shuffled, control) | {"n": len(self.rows)}]
        )

    def by_layer(self, outcome: Outcome) -> pd.DataFrame:
        lines, name = [], self.answer.score
        for layer, point in outcome.curve.items():
            predicted = self._gather(point.predicted)
            line, margin = (
                self._line(predicted, point.shuffled, point.control),
                self._margin(predicted),
            )
            low, high = np.clip([line[name] - margin, line[name] + margin], self.answer.least, 1)
            more = {
                "ci_low": low,
                "ci_high": high,
                f"dev_{name}": point.dev_score,
                "n": len(self.rows),
            }
            lines.append({"layer": layer} | line | more)
        return pd.DataFrame(lines)

    def by_group(self, outcome: Outcome) -> pd.DataFrame:
        predicted, groups = self._predicted(outcome), self.table["group_value"]
        scores = self.answer.by_group(self.labels, predicted, groups.to_numpy())  # [group, seed]
        table = pd.DataFrame({self.answer.group_score: scores.mean(axis=1)})
        table = table.assign(std=_std(scores.to_numpy().T, predicted), n=groups.value_counts())
        return table.reset_index(names="group_value")

    def by_class(self, outcome: Outcome) -> pd.DataFrame:
        """Means over the seeds, for the classes that were present or predicted."""
        counts = self._confusions(outcome)
        hits, true, found = (
            counts.diagonal(axis1=1, axis2=2),
            counts.sum(axis=2),
            counts.sum(axis=1),
        )
        wholes = {"precision": found, "recall": true, "f1": (true + found) / 2}
        scores = {
            name: (hits / np.maximum(whole, 0.5)).mean(axis=0) for name, whole in wholes.items()
        }
        return pd.DataFrame({"class": self.answer.names, **scores, "n": true[0]})[
            (true + found).any(axis=0)
        ]

    def confusion(self, outcome: Outcome) -> pd.DataFrame:
        counts = self._confusions(outcome).mean(axis=0)
        names, (actual, predicted) = np.array(self.answer.names, dtype=object), counts.nonzero()
        return pd.DataFrame(
            {
                "actual": names[actual],
                "predicted": names[predicted],
                "count": counts[actual, predicted],
            }
        )

    def by_fold(self, outcome: Outcome) -> pd.DataFrame:
        lines = []
        for (seed, index), fit in zip(self.problem.folds, outcome.fits, strict=True):
            split = self.problem.splits[seed]
            fold = split[index]
            lines.append(
                {"seed": split.seed, "fold": split.names[index]}
                | {"n_train": len(fold.train), "n_dev": len(fold.dev), "n": len(fold.test)}
                | {"n_left_out": len(split.dropped[index]) - len(fold.test)}
                | {
                    name: float(fit.choice.settings.get(name, np.nan))
                    for name in ("layer", "penalty", "epoch", "scale")
                }
                | {f"dev_{self.answer.score}": fit.choice.score}
                | {
                    self.answer.score: self.problem.score(
                        self.problem.labels[fold.test], fit.outputs
                    )
                }
            )
        return pd.DataFrame(lines)

    def by_row(self, outcome: Outcome) -> pd.DataFrame:
        outputs = np.zeros((len(self.rows), self.answer.size))
        for places, fit in zip(self._places, outcome.fits, strict=True):
            outputs[places] += fit.outputs
        outputs /= len(self.problem.splits)
        columns = [
            "id",
            "sentence",
            "spans",
            *self.table.filter(["position", "word"]),
            "group_value",
        ]
        table = self.table.reindex(columns=columns, fill_value="")
        return table.assign(**self.answer.lines(self.labels, outputs, self.correct(outcome)))

    def _line(
        self, predicted: np.ndarray, shuffled: Sequence[np.ndarray], control: Sequence[np.ndarray]
    ) -> dict[str, float]:
        """The scores of predictions [seed, row] and of their controls, as means over the seeds."""

        def score(by_fold: Sequence[np.ndarray], labels: np.ndarray) -> float:
            """NaN for a system that has no such control."""
            return self._scores(self._gather(by_fold), labels).mean() if len(by_fold[0]) else np.nan

        scores, rows = self._scores(predicted, self.labels), self.unit.rows(self.table)
        line = {self.answer.score: scores.mean(), "std": float(_std(scores, predicted))}
        line |= dict(
            pd.DataFrame(self.answer.further(self.labels, seed, rows) for seed in predicted).mean()
        )
        line["shuffled"] = score(shuffled, self.labels)
        if self.problem.control is not None:
            line["control"] = score(control, self.problem.control[self.rows])
            line["selectivity"] = scores.mean() - line["control"]
        return line

    def _scores(self, predicted: np.ndarray, labels: np.ndarray) -> np.ndarray:
        """[seed, row] to [seed]. A product with `weights` is the same, but its rounding can pass 1."""
        hits = np.stack(
            [np.bincount(self._groups, seed) for seed in self.answer.merits(labels, predicted)]
        )
        return (hits / np.bincount(self._groups)).mean(axis=1)

    def _margin(self, predicted: np.ndarray) -> float:
        """Half the score's 95% interval, from cluster-robust errors."""
        correct = self.answer.merits(self.labels, predicted).mean(axis=0)
        residuals = np.bincount(self.clusters, (correct - correct @ self.weights) * self.weights)
        return float(stats.margin(residuals * len(residuals)))

    def _confusions(self, outcome: Outcome) -> np.ndarray:
        """[seed, actual, predicted]"""
        size = self.answer.size
        return np.stack(
            [self.answer.sums(seed, self.labels, size) for seed in self._predicted(outcome)]
        )

    def _predicted(self, outcome: Outcome) -> np.ndarray:
        return self._gather([self.answer.decide(fit.outputs) for fit in outcome.fits])

    @cached_property
    def _places(self) -> list[np.ndarray]:
        """[fold][test row]: its position among `rows`."""
        return [
            np.searchsorted(self.rows, test)
            for split in self.problem.splits
            for test in split.tests
        ]

    def _gather(self, by_fold: Sequence[np.ndarray]) -> np.ndarray:
        """[fold][test row] to [seed, row]"""
        whole = np.empty((len(self.problem.splits), len(self.rows)), by_fold[0].dtype)
        for (seed, _), places, values in zip(
            self.problem.folds, self._places, by_fold, strict=True
        ):
            whole[seed, places] = values
        return whole
