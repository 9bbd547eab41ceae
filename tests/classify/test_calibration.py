"""Every test and finding of `classify`, on draws with no effect and on draws with a planted one.

The vectors are made up, and all the rest is what `evaluate` runs. Groups differ up to tenfold in
size. Each has vectors of its own and labels of its own, so a probe can learn groups but, without a
planted effect, nothing that holds for a new one. `pytest -s` prints the measured rates.
"""

from dataclasses import dataclass, replace
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest

from layerbank.classify._search import Search, System
from layerbank.classify._tables import Scorer
from layerbank.classify._transfer import transfer
from layerbank.classify.baselines import TITLES, baselines_for
from layerbank.classify.features import FeatureSet
from layerbank.classify.findings import held_out_finding, transfer_findings
from layerbank.classify.grouping import Grouping
from layerbank.classify.inputs import Pair
from layerbank.classify.probes import PROBES
from layerbank.classify.probes.likeness import COSINE, OVERLAP
from layerbank.classify.problem import Problem
from layerbank.classify.significance import compare, p_against_baselines
from layerbank.classify.splits import Splitter
from layerbank.classify.task import Task
from layerbank.cluster import Cluster
from tests.classify.problems import schema_of
from tests.stores import WORDS

pytestmark = pytest.mark.slow

NULL_DRAWS, PLANTED_DRAWS = 200, 20
WIDTH, LAYERS, WORDS_A_TEXT = 12, (0, 1), 5


class Arrays(FeatureSet):
    def read(self, view, layer):
        vectors = view.vectors[layer].copy()
        return [Pair(*np.split(vectors, 2, axis=1)) if self.pairs else vectors]


@dataclass(frozen=True)
class Design:
    split: str
    group: str = ""  # as --group; without it the groups are rows that share a sentence
    groups: tuple[int, int] = (12, 26)
    numeric: bool = False
    per_word: bool = False
    pair: bool = False  # the two halves of a vector are its two texts
    probe: str = "linear"
    layer_search: str = "linear"

    @property
    def task(self):
        return Task.of(self.numeric, self.per_word, "ab")


def draw_table(design, generator):
    count = generator.integers(design.groups[0], design.groups[1] + 1)
    items = np.repeat(np.arange(count), generator.integers(2, 21, count))
    table = pd.DataFrame({"item": items.astype(str), "number": items})
    table["sentence"] = table.index.astype(str) if design.group == "item" else table["item"]
    table["source"] = np.array(["x", "y"])[items % 2]
    table["part"] = np.array(["train", "test"])[items % 2]
    return table


def draw_labels(design, items, effect, generator):
    """Without an effect a group has one class, or a mean of its own."""
    labels = generator.normal(size=items.max() + 1)[items]
    if design.numeric or effect:
        labels += generator.normal(size=len(items)) * (2 if effect else 0.5)
    return labels if design.numeric else (labels > 0).astype(int)


def draw_model(design, name, items, labels, effect, generator):
    """The effect is in the last layer."""
    shape = len(LAYERS), items.max() + 1, WIDTH
    vectors = generator.normal(size=shape)[:, items]
    vectors += generator.normal(size=vectors.shape) / 2
    signal = effect * (labels - labels.mean()) / (labels.std() or 1)
    if not design.pair:
        vectors[-1, :, :2] += signal[:, None]
    elif effect:  # in two products, which cancel in the cosine
        vectors[-1, :, :2] = effect, -effect
        vectors[-1, :, WIDTH // 2 : WIDTH // 2 + 2] = signal[:, None]
    return SimpleNamespace(model=name, vectors=vectors.astype(np.float32))


def draw_run(design, effect, seed):
    """The search, the baselines, and one probe for each of two models. The first has the effect."""
    generator = np.random.default_rng(seed)
    table = draw_table(design, generator)
    is_transfer = design.split == "transfer"
    grouping = Grouping.of(table, schema_of(table), None if is_transfer else design.group or None)
    rows = np.arange(len(table)).repeat(WORDS_A_TEXT if design.per_word else 1)
    items = table["number"].to_numpy()[rows]
    labels = draw_labels(design, items, effect, generator)
    classes = None if design.numeric or design.per_word else labels
    splits = Splitter(table, grouping, print).splits(design.split, design.group, classes, 1)
    names = table[design.group].to_numpy()[rows] if design.group else ""
    examples = pd.DataFrame({"group": grouping.groups[rows], "group_value": names})
    if design.per_word:
        splits = [split.of_words(rows, np.ones(len(rows), bool)) for split in splits]
        examples = examples.assign(row=rows, word=generator.zipf(1.5, len(rows)))
    problem = Problem(labels, design.task.answer, splits, refit=True)
    models = [
        draw_model(design, "first", items, labels, effect, generator),
        draw_model(design, "second", items, labels, 0, generator),
    ]
    baselines = baselines_for(problem, examples, grouping.column, "label")
    systems = [System(baseline, models[0]) for baseline in baselines]
    features = Arrays((("pair" if design.pair else "made", "up"),))
    if design.pair:
        texts = generator.choice(WORDS, (2, items.max() + 1, 6))[:, items]
        examples["sentence"], examples["sentence_2"] = (list(map(" ".join, own)) for own in texts)
        systems.append(System(OVERLAP, models[0]))
        systems += [System(COSINE, model, features, LAYERS) for model in models]
    probe = System(PROBES[design.probe], models[0], features, LAYERS)
    systems += [replace(probe, view=model, layer_search=design.layer_search) for model in models]
    return Search(problem, examples, Cluster(), None, print), systems


def claims_of_held_out(design, effect, seed):
    search, systems = draw_run(design, effect, seed)
    baselines = len(systems) - 2
    scorer = Scorer(search.problem, design.task.unit, search.examples)
    correct = np.stack([scorer.correct(search.outcome(system)) for system in systems])
    tests = compare(correct, scorer.sample, baselines, len(search.problem.splits[0]))
    models = [system.view.model if system.features else "" for system in systems]
    summary = pd.DataFrame(
        {
            "model": [system.view.model for system in systems],
            "system": [system.probe.name for system in systems],
            "features": [system.features.name for system in systems],
            "score": list(map(scorer.sample.mean, correct)),
            "p_baselines": p_against_baselines(tests, baselines, models),
        },
        index=range(len(systems)),
    )
    summary["baseline"] = summary["system"].map(TITLES).fillna("")
    summary = summary.assign(task=design.task, refit=True, n=len(correct.T), probes_in_run=2)
    summary = summary.assign(balance=False, site="hidden")
    first = tests[(tests["a"] < baselines) & (tests["b"] == baselines)]
    claims = {
        "finding": "It beats" in held_out_finding("study", summary, []),
        "against baselines, uncorrected": (first["p_clustered"] < 0.05).all(),
        "between probes": tests["significant"].iloc[-1],
        "between probes, uncorrected": tests["p_clustered"].iloc[-1] < 0.05,
    }
    if design.pair and not effect:  # the planted effect is hidden from both
        for position, name in enumerate(["overlap", "cosine"], baselines - 3):
            [p] = tests.query(f"a == 0 and b == {position}")["p_clustered"]
            claims[f"{name} against the constant, uncorrected"] = p < 0.05
    return claims


def claims_of_transfer(design, effect, seed):
    search, systems = draw_run(design, effect, seed)
    tables = [
        table.assign(model=system.view.model, system=system.probe.name, constant=0.5)
        for system, table in transfer(search, design.task.unit, systems)
        if not system.is_baseline
    ]
    lines = pd.concat(tables, ignore_index=True).query("chosen")
    [finding] = transfer_findings("study", lines.assign(score=lines[design.task.answer.score]))
    return {
        "finding": "baselines in 0 of" not in finding,
        "any p_baselines": (lines["p_baselines"] < 0.05).any(),
    }


DESIGNS = {
    "classes, by-group": Design("by-group", "item"),
    "classes, by-group, mean of layers": Design(
        "by-group", "item", (10, 14), layer_search="average"
    ),
    "classes, by-group, 6 to 9 groups": Design("by-group", "item", (6, 9), probe="means"),
    "classes, random, groups shared": Design("random", "item"),
    "classes, random, repeated sentences": Design("random"),
    "classes, the corpus's split": Design("column:part", groups=(30, 50)),
    "numbers, by-group": Design("by-group", "item", (10, 14), numeric=True),
    "numbers, random, groups shared": Design("random", "item", numeric=True),
    "pairs, random": Design("random", groups=(30, 50), pair=True),
    "pairs with numbers, the corpus's split": Design(
        "column:part", groups=(60, 80), numeric=True, pair=True
    ),
    "words, random": Design("random", per_word=True),
    "transfer of classes": Design("transfer", "source", (30, 50)),
    "transfer of numbers": Design("transfer", "source", (30, 50), numeric=True),
}


@pytest.mark.parametrize("name", DESIGNS)
def test_claims_are_rare_without_an_effect_and_usual_with_one(name):
    design = DESIGNS[name]
    claims = claims_of_transfer if design.split == "transfer" else claims_of_held_out
    null = pd.DataFrame(claims(design, 0, seed) for seed in range(NULL_DRAWS)).mean()
    planted = pd.DataFrame(claims(design, 3, seed) for seed in range(PLANTED_DRAWS)).mean()
    found = planted.reindex(null.index)
    for claim in null.index:
        print(f"\n| {name} | {claim} | {null[claim]:.1%} | {found[claim]:.0%} |", end="")
    if design.numeric and design.split == "column:part":
        # Each probe is fitted once, and two that fit noise truly differ in their error on new rows.
        # The test holds for those two fits, and this rate is about 15%.
        null = null.drop("between probes, uncorrected")
    assert null.max() <= 0.09
    assert planted.min() >= 0.8
