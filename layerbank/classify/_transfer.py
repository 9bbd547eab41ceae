"""`--split transfer`: a probe trained on each value of the group, and scored on every value."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from layerbank.classify._search import Search, System
from layerbank.classify.baselines import best_constant
from layerbank.classify.harness import Fit
from layerbank.classify.significance import Sample
from layerbank.classify.task import Rows, Words
from layerbank.results import stats

Line = dict[str, Any]


def transfer(
    search: Search, unit: Rows | Words, systems: Sequence[System]
) -> list[tuple[System, pd.DataFrame]]:
    """Each system with its table. The first, the majority or mean, is a column of the others."""
    constant = systems[0].probe
    systems = [system for system in systems if system.probe is not constant]
    lines: list[list[Line]] = [[] for _ in systems]
    splits = search.problem.splits
    for train in dict.fromkeys(split.names[0] for split in splits):
        within = search.on([split for split in splits if split.names[0] == train])
        source = _Source(within, unit, train, constant.name)
        for system, own in zip(systems, lines, strict=True):
            own += source.lines(system, _baselines_of(system, systems))
    tables = [pd.DataFrame(own) for own in lines]
    _correct_together(tables)
    return list(zip(systems, tables, strict=True))


def _baselines_of(probe: System, systems: Sequence[System]) -> list[System]:
    """Another model's cosine is none."""
    baselines = [system for system in systems if system.is_baseline]
    return [each for each in baselines if not each.features or each.view is probe.view]


def _correct_together(tables: list[pd.DataFrame]) -> None:
    """Holm's correction, over every test of the run."""
    corrected = stats.holm(np.concatenate([table["p_baselines"] for table in tables]))
    probes = sum(table["p_baselines"].notna().any() for table in tables)
    start = 0
    for table in tables:
        table["p_baselines"] = corrected[start : start + len(table)]
        table["probes_in_run"] = probes
        start += len(table)


@dataclass(frozen=True)
class _Source:
    """The probes that are trained on one value. Each seed has two folds: within it, and across."""

    search: Search
    unit: Rows | Words
    train: str
    constant: str  # the name of that baseline

    def lines(self, system: System, baselines: list[System]) -> list[Line]:
        """One for each layer and test value. Only the chosen layer is tested."""
        lines: dict[float, list[Line]] = {}
        best: tuple[tuple[float, ...], float, list[Fit]] | None = None
        for layer, fits in self._layers(system):
            lines[layer] = [self._line(layer, *cell, fits) for cell in self._cells()]
            # By each seed's first fold, which has seen no row that is scored.
            rank = (*np.mean([fit.choice.rank for fit in fits[::2]], axis=0), -layer)
            if best is None or rank > best[0]:
                best = rank, layer, fits
        assert best is not None
        _, chosen, fits = best
        for line, (_, places) in zip(lines[chosen], self._cells(), strict=True):
            line["chosen"] = True
            if not system.is_baseline:
                line["p_baselines"] = self._p_against_baselines(places, fits, baselines)
        return [line for layer in sorted(lines) for line in lines[layer]]

    def _layers(self, system: System) -> Iterator[tuple[float, list[Fit]]]:
        if system.features:
            yield from self.search.every_layer(system)
        else:
            yield np.nan, self.search.outcome(system).fits

    @property
    def _tested(self) -> np.ndarray:
        return np.concatenate(self.search.problem.splits[0].tests)

    def _cells(self) -> list[tuple[str, np.ndarray]]:
        """Each test value, with its positions among the tested rows."""
        table = self.search.examples.iloc[self._tested]
        return [
            (str(test), at) for test, at in sorted(table.groupby("group_value").indices.items())
        ]

    def _outputs(self, places: np.ndarray, fits: list[Fit]) -> list[np.ndarray]:
        """[seed][row, class]"""
        pairs = zip(fits[::2], fits[1::2], strict=True)
        return [np.concatenate([own.outputs, others.outputs])[places] for own, others in pairs]

    def _constant_outputs(self, places: np.ndarray) -> np.ndarray:
        weights = np.full(len(places), 1 / len(places))
        constant = best_constant(self.search.problem, self._tested[places], weights)
        return constant.repeat(len(places), axis=0)

    def _line(self, layer: float, test: str, places: np.ndarray, fits: list[Fit]) -> Line:
        problem = self.search.problem
        rows = self._tested[places]
        seeds = [self._scores(rows, outputs) for outputs in self._outputs(places, fits)]
        means = np.mean([list(scores.values()) for scores in seeds], axis=0)
        return {
            "train": self.train,
            "test": test,
            "layer": layer,
            "chosen": False,
            **dict(zip(seeds[0], means.tolist(), strict=True)),
            "n": len(rows),
            self.constant: problem.score(problem.labels[rows], self._constant_outputs(places)),
            "p_baselines": np.nan,
        }

    def _scores(self, rows: np.ndarray, outputs: np.ndarray) -> dict[str, float]:
        problem = self.search.problem
        answer = problem.answer
        labels = problem.labels[rows]
        sentences = self.unit.rows(self.search.examples.iloc[rows])
        scores = {answer.score: problem.score(labels, outputs)}
        scores |= answer.other_scores(labels, answer.decide(outputs), sentences)
        if answer.size == 2:  # by the log odds, since probabilities near 1 are rounded into ties
            logs = np.log(np.maximum(outputs, np.finfo(float).tiny))
            scores["auc"] = stats.auc(logs[:, 1] - logs[:, 0], labels == 1)
        return scores

    def _p_against_baselines(
        self, places: np.ndarray, fits: list[Fit], baselines: list[System]
    ) -> float:
        """The greatest p of the probe's gains over each baseline, over the test value's groups."""
        answer = self.search.problem.answer
        rows = self._tested[places]
        labels = self.search.problem.labels[rows]

        def correct(seeds: list[np.ndarray]) -> np.ndarray:
            predicted = np.stack([answer.decide(outputs) for outputs in seeds])
            return answer.row_scores(labels, predicted).mean(axis=0)

        sample = Sample(pd.factorize(self.search.examples["group"].iloc[rows])[0])
        own = correct(self._outputs(places, fits))
        outputs = [[self._constant_outputs(places)]]
        outputs += [self._outputs(places, self.search.outcome(each).fits) for each in baselines]
        return max(sample.p_of_gain(own - correct(seeds)) for seeds in outputs)
