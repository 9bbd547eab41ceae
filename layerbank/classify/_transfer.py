"""`--split transfer`: a probe trained on each value of the group, scored on every value at every layer."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pandas as pd

from layerbank.classify._search import Search, System
from layerbank.classify.harness import Fit
from layerbank.classify.task import Rows, Words
from layerbank.results import stats


def transfer(
    search: Search, unit: Rows | Words, systems: Sequence[System]
) -> list[tuple[System, pd.DataFrame]]:
    """Each system with its table. The first, the majority or the mean, is a column of the others instead."""
    splits, score = search.problem.splits, search.problem.answer.score
    lines: list[list[dict[str, Any]]] = [[] for _ in systems]
    for train in dict.fromkeys(split.names[0] for split in splits):
        within = search.on([split for split in splits if split.names[0] == train])
        for system, found in zip(systems, lines, strict=True):
            layers = (
                within.every_layer(system)
                if system.features
                else [(0, within.outcome(system).fits)]
            )
            cells, ranks = {}, {}
            for layer, fits in layers:
                cells[layer] = list(_scores(within, unit, fits))
                # By each seed's first fold, which has seen no row that is scored.
                ranks[layer] = (*np.mean([fit.choice.rank for fit in fits[::2]], axis=0), -layer)
            best = max(ranks, key=ranks.__getitem__)
            for layer in sorted(cells):
                named = {"layer": layer if system.features else np.nan, "chosen": layer == best}
                found += [
                    {"train": train, "test": test} | named | line for test, line in cells[layer]
                ]
    simplest = systems[0].probe
    baseline = pd.DataFrame(lines[0])[["train", "test", score]].rename(
        columns={score: simplest.name}
    )
    pairs = [pair for pair in zip(systems, lines, strict=True) if pair[0].probe != simplest]
    return [(system, pd.DataFrame(found).merge(baseline, how="left")) for system, found in pairs]


def _scores(
    search: Search, unit: Rows | Words, fits: list[Fit]
) -> Iterator[tuple[str, dict[str, float]]]:
    """Each value of the group, with its scores as means over the seeds."""
    answer, tested = search.problem.answer, np.concatenate(search.problem.splits[0].tests)
    table = search.examples.iloc[tested]
    seeds = [
        np.concatenate([within.outputs, others.outputs])
        for within, others in zip(fits[::2], fits[1::2], strict=True)
    ]
    for test, places in sorted(table.groupby("group_value").indices.items()):
        labels, rows, lines = (
            search.problem.labels[tested[places]],
            unit.rows(table.iloc[places]),
            [],
        )
        for outputs in (seed[places] for seed in seeds):
            line = {answer.score: search.problem.score(labels, outputs)}
            line |= answer.further(labels, answer.decide(outputs), rows)
            if (
                answer.size == 2
            ):  # by the log odds, since probabilities near 1 would be rounded into ties
                logs = np.log(np.maximum(outputs, np.finfo(float).tiny))
                line["auc"] = stats.auc(logs[:, 1] - logs[:, 0], labels == 1)
            lines.append(line)
        means = {name: float(np.mean([line[name] for line in lines])) for name in lines[0]}
        yield str(test), means | {"n": len(places)}
