"""A section on the checkpoints of a training: every step as a map, and two steps in full.

Findings, tables and intervals are those of the last step, with the first step's findings beside
them. Both are fixed in advance, so their tests need no correction for the number of steps.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from layerbank.figures import Plot, Section, Table
from layerbank.report._step_plots import step_plot
from layerbank.results.checkpoints import LEAST_STEPS, Choice, Training, every_line

_TERMS = {"step": "How far a model was in its training, in updates, when a checkpoint was saved."}


def over_steps(
    build: Callable[[Choice], dict[str, Section]], trainings: Sequence[Training]
) -> dict[str, Section]:
    """The sections that `build` makes, with checkpoints shown by step in place of one by one."""
    whole = build(every_line)
    if not trainings:
        return whole
    last = build(_Checkpoints(trainings, end=-1, others=True))
    first = build(_Checkpoints(trainings, end=0, others=False))
    for name in first:
        section = last[name]
        last[name] = replace(
            section,
            intro=f"{section.intro} Of a training's checkpoints, the tables show the last step.",
            items=_items(section, whole[name], trainings),
            findings=_findings(section.findings, first[name].findings),
            terms={**section.terms, **_TERMS},
        )
    return last


def _findings(last: Sequence[str], first: Sequence[str]) -> list[str]:
    """A finding names its run before a colon. Runs without checkpoints have none in `first`."""
    runs = {sentence.partition(": ")[0] for sentence in first}
    labelled = [
        f"Last step. {sentence}" if sentence.partition(": ")[0] in runs else sentence
        for sentence in last
    ]
    return labelled + [f"First step. {sentence}" for sentence in first]


def _items(last: Section, whole: Section, trainings: Sequence[Training]) -> list[Plot | Table]:
    """Each figure by step, and then as it is for any model, of the last step."""
    plots = {item.name: item for item in whole.items if isinstance(item, Plot)}
    items: list[Plot | Table] = []
    for item in last.items:
        if isinstance(item, Table):
            items.append(item)
            continue
        plain = replace(item, caption=f"At the last step. {item.caption}")
        if by_step := step_plot(plots[item.name], trainings):
            items += [by_step, replace(plain, name=f"{item.name}_last_step")]
        else:
            items.append(plain)
    return items


@dataclass(frozen=True)
class _Checkpoints:
    """A choice of each run's lines: those of one end of each training, and of other models."""

    trainings: Sequence[Training]
    end: int  # 0 or -1
    others: bool

    def __call__(self, table: pd.DataFrame, runs: Sequence[str]) -> pd.DataFrame:
        keep = np.zeros(len(table), bool)
        columns = table.filter(["model", "model_b"])
        for rows in table.groupby(list(runs), dropna=False).indices.values():
            lines = columns.iloc[rows]
            keep[rows] = lines.isin(self._models(set(lines["model"]))).all(axis=1)
        return table[keep].reset_index(drop=True)

    def _models(self, models: set[str]) -> set[str]:
        chosen = set(models) if self.others else set()
        for training in self.trainings:
            present = [label for label in training.steps if label in models]
            if len(present) >= LEAST_STEPS:
                chosen = chosen.difference(present) | {present[self.end]}
        return chosen
