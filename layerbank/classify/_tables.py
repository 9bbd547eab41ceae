"""The result tables of one system, from its fits."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from layerbank.classify._search import Outcome
from layerbank.classify.problem import Problem
from layerbank.classify.significance import Sample
from layerbank.classify.task import Answer, Rows, Words
from layerbank.results.pairs import SECOND

# With the dataset and the run's key, these columns name a system's lines in every table.
SYSTEM = ["model", "probe", "features", "layer_search", "layers"]
_SETTINGS = ("layer", "penalty", "epoch", "scale")


@dataclass(frozen=True)
class Scorer:
    """Turns a system's fits into tables. "Row" here means a scored row or word."""

    problem: Problem
    unit: Rows | Words
    examples: pd.DataFrame  # with `group`, and `group_value`, which is empty for unnamed groups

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
    def sample(self) -> Sample:
        return Sample.of(self.table, self.answer)

    def correct(self, outcome: Outcome) -> np.ndarray:
        """[row]: the share of seeds that were right or, for a number, its part in r2."""
        return self._correct(self._predicted(outcome))

    def summary(self, outcome: Outcome) -> pd.DataFrame:
        shuffled = [self.answer.decide(fit.shuffled) for fit in outcome.fits]
        control = [self.answer.decide(fit.control) for fit in outcome.fits]
        line = self._line(self._predicted(outcome), shuffled, control)
        return pd.DataFrame([line]).assign(n=len(self.rows))

    def by_layer(self, outcome: Outcome) -> pd.DataFrame:
        """The spread is no confidence interval: folds share training rows, so groups covary."""
        name = self.answer.score
        lines = []
        for layer, point in outcome.curve.items():
            predicted = self._gather(point.predicted)
            line = {"layer": layer} | self._line(predicted, point.shuffled, point.control)
            spread = self.sample.spread(self._correct(predicted))
            line["spread_low"] = np.maximum(line[name] - spread, self.answer.least)
            line["spread_high"] = np.minimum(line[name] + spread, 1)
            line[f"dev_{name}"] = point.dev_score
            line["n"] = len(self.rows)
            lines.append(line)
        return pd.DataFrame(lines)

    def by_group(self, outcome: Outcome) -> pd.DataFrame:
        predicted = self._predicted(outcome)
        groups = self.table["group_value"]
        scores = self.answer.by_group(self.labels, predicted, groups.to_numpy())  # [group, seed]
        table = pd.DataFrame({self.answer.group_score: scores.mean(axis=1)})
        table["std"] = _std(scores.to_numpy().T, predicted)
        table["n"] = groups.value_counts()
        return table.reset_index(names="group_value")

    def by_class(self, outcome: Outcome) -> pd.DataFrame:
        """Means over the seeds, for the classes that were present or predicted."""
        counts = self._confusions(outcome)
        hits = counts.diagonal(axis1=1, axis2=2)  # [seed, class]
        true = counts.sum(axis=2)
        found = counts.sum(axis=1)
        table = pd.DataFrame({"class": self.answer.names})
        for name, whole in {"precision": found, "recall": true, "f1": (true + found) / 2}.items():
            table[name] = np.mean(hits / np.maximum(whole, 0.5), axis=0)
        table["n"] = true[0]
        return table[(true + found).any(axis=0)]

    def confusion(self, outcome: Outcome) -> pd.DataFrame:
        counts = self._confusions(outcome).mean(axis=0)
        names = np.array(self.answer.names, dtype=object)
        actual, predicted = counts.nonzero()
        table = pd.DataFrame({"actual": names[actual], "predicted": names[predicted]})
        return table.assign(count=counts[actual, predicted])

    def by_fold(self, outcome: Outcome) -> pd.DataFrame:
        score = self.answer.score
        lines = []
        for (position, number), fit in zip(self.problem.folds, outcome.fits, strict=True):
            split = self.problem.splits[position]
            fold = split[number]
            settings = {name: float(fit.choice.settings.get(name, np.nan)) for name in _SETTINGS}
            line = {
                "seed": split.seed,
                "fold": split.names[number],
                "n_train": len(fold.train),
                "n_dev": len(fold.dev),
                "n": len(fold.test),
                "n_left_out": len(split.dropped[number]) - len(fold.test),
                **settings,
                f"dev_{score}": fit.choice.score,
                score: self.problem.score(self.problem.labels[fold.test], fit.outputs),
            }
            lines.append(line)
        return pd.DataFrame(lines)

    def by_row(self, outcome: Outcome) -> pd.DataFrame:
        outputs = np.zeros((len(self.rows), self.answer.size))
        for places, fit in zip(self._places, outcome.fits, strict=True):
            outputs[places] += fit.outputs
        outputs /= len(self.problem.splits)
        of_some = self.table.filter([SECOND, f"{SECOND}_spans", "position", "word"]).columns
        columns = ["id", "sentence", "spans", *of_some, "group_value"]
        table = self.table.reindex(columns=columns, fill_value="")
        return table.assign(**self.answer.row_columns(self.labels, outputs, self.correct(outcome)))

    def _line(
        self, predicted: np.ndarray, shuffled: Sequence[np.ndarray], control: Sequence[np.ndarray]
    ) -> dict[str, float]:
        """The scores of predictions [seed, row] and of their controls, as means over the seeds."""
        scores = self._scores(predicted, self.labels)
        line = {self.answer.score: scores.mean(), "std": float(_std(scores, predicted))}
        rows = self.unit.rows(self.table)
        others = [self.answer.other_scores(self.labels, seed, rows) for seed in predicted]
        line |= dict(pd.DataFrame(others).mean())
        line["shuffled"] = self._control_score(shuffled, self.labels)
        if self.problem.control is not None:
            line["control"] = self._control_score(control, self.problem.control[self.rows])
            line["selectivity"] = scores.mean() - line["control"]
        return line

    def _control_score(self, by_fold: Sequence[np.ndarray], labels: np.ndarray) -> float:
        """NaN for a system that has no such control."""
        if not len(by_fold[0]):
            return np.nan
        return self._scores(self._gather(by_fold), labels).mean()

    def _scores(self, predicted: np.ndarray, labels: np.ndarray) -> np.ndarray:
        """[seed, row] to [seed]"""
        return np.array(list(map(self.sample.mean, self.answer.row_scores(labels, predicted))))

    def _correct(self, predicted: np.ndarray) -> np.ndarray:
        return self.answer.row_scores(self.labels, predicted).mean(axis=0)

    def _confusions(self, outcome: Outcome) -> np.ndarray:
        """[seed, actual, predicted]"""
        seeds = self._predicted(outcome)
        return np.stack([self.answer.sums(seed, self.labels, self.answer.size) for seed in seeds])

    def _predicted(self, outcome: Outcome) -> np.ndarray:
        return self._gather([self.answer.decide(fit.outputs) for fit in outcome.fits])

    @cached_property
    def _places(self) -> list[np.ndarray]:
        """[fold][test row]: its position among `rows`."""
        tests = [test for split in self.problem.splits for test in split.tests]
        return [np.searchsorted(self.rows, test) for test in tests]

    def _gather(self, by_fold: Sequence[np.ndarray]) -> np.ndarray:
        """[fold][test row] to [seed, row]"""
        whole = np.empty((len(self.problem.splits), len(self.rows)), by_fold[0].dtype)
        seeds = [position for position, _ in self.problem.folds]
        for seed, places, values in zip(seeds, self._places, by_fold, strict=True):
            whole[seed, places] = values
        return whole


def _std(values: np.ndarray, predicted: np.ndarray) -> np.ndarray:
    """Over the first axis, the seeds. Seeds that all predict the same are one result."""
    if (predicted == predicted[0]).all():
        return np.full(values.shape[1:], np.nan)
    return values.std(axis=0, ddof=1)
