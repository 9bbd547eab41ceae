"""`classify evaluate`: score probes and baselines on rows that they were not trained on."""

from __future__ import annotations

import logging
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from layerbank import results
from layerbank.classify._cache import Cache
from layerbank.classify._options import LAYER_SEARCHES, as_list, check_choice
from layerbank.classify._search import Outcome, Search
from layerbank.classify._significance import compare
from layerbank.classify._tables import Scorer
from layerbank.classify._tasks import Problem
from layerbank.classify.inputs._features import POOLED, FeatureSet, default_sets, warn_of_middle_targets
from layerbank.classify.inputs._folds import choose_split, make_splits
from layerbank.classify.inputs._rows import candidate_layers, encode_labels, usable_rows
from layerbank.classify.probes._lexical import check_japanese
from layerbank.cluster import choose_device, connect
from layerbank.data.table import find_column
from layerbank.errors import LayerbankError
from layerbank.spelling import spell_layers
from layerbank.store import as_store

if TYPE_CHECKING:
    from layerbank.store import Store, View

PROBES = ("mlp", "linear", "svm", "lexical-svm")
MAX_SEEDS = 100
# With these, the settings of a run name one system's rows in every table.
SYSTEM = ["model", "dataset", "probe", "features", "split", "layer_search", "layers"]
SETTINGS = ["label", "group", "where", "seeds"]

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class _System:
    view: View
    probe: str
    features: FeatureSet | None = None  # None for a baseline that reads nothing of the model
    layers: tuple[int, ...] = ()


def evaluate(
    bank: Store | str | os.PathLike[str],
    *,
    out: str | os.PathLike[str] | None = None,
    models: str | Sequence[str] | None = None,
    dataset: str | None = None,
    where: Mapping[str, str | Sequence[str]] | None = None,
    probes: str | Sequence[str] | None = None,
    features: str | Sequence[str] | None = None,
    layers: Sequence[int] | None = None,
    layer_search: str = "linear",
    seeds: int = 5,
    label: str = "label",
    group: str | None = None,
    split: str | None = None,
    device: str | None = None,
    workers: int | None = None,
    scheduler: str | None = None,
) -> pd.DataFrame:
    """Score each model, probe and feature set, beside the majority class, and return one row for each.

    The defaults are the MLP on the four feature sets of the paper's Table 2 (pooled vectors for a dataset
    without targets) with zero-shot folds (random ones without idioms). With `out`, the tables are saved
    there, along with the finished folds from which a repeated call resumes.
    """
    probes = as_list(probes or "mlp")
    for probe in probes:
        check_choice("--probe", probe, PROBES)
    check_choice("--layer-search", layer_search, LAYER_SEARCHES)
    if not 1 <= seeds <= MAX_SEEDS:
        raise LayerbankError(f"--seeds must be between 1 and {MAX_SEEDS}, not {seeds}.")
    sets = list(dict.fromkeys(map(FeatureSet.parse, as_list(features)))) if features else None
    if sets and sets != [POOLED] and not {"mlp", "linear"} & set(probes):
        raise LayerbankError(
            "--features is for the mlp and linear probes; the SVMs have their own. Leave it out."
        )

    views = as_store(bank).views(as_list(models) if models else None, dataset, where=where)
    label = find_column(views[0].table.columns, label, "--label")
    split, group = choose_split(views[0].table, split, group)
    if label == group and split in ("zero-shot", "by-group"):
        raise LayerbankError(
            f"--split {split} holds out whole values of {label!r}, so they could never be predicted. "
            "Use --split random."
        )
    systems = [system for view in views for system in _plan(view, probes, sets, layers)]
    needs_targets = "lexical-svm" in probes or any(s.features and s.features.needs_targets for s in systems)
    rows = usable_rows(views, columns=[label, group] if group else [label], needs_targets=needs_targets)
    usable = {view.model: view.take(rows) for view in views}
    systems = [_System(usable[s.view.model], s.probe, s.features, s.layers) for s in systems]
    for system in systems:
        if system.features:
            system.features.require(system.view, system.layers)
    warn_of_middle_targets(systems[0].view, [system.features for system in systems if system.features])
    table = systems[0].view.table.reset_index(drop=True)
    if "lexical-svm" in probes:
        check_japanese(table["sentence"])
    classes, labels = encode_labels(table[label])
    problem = Problem(labels, len(classes), make_splits(table, labels, split, group, seeds))
    folder = None if out is None else results.folder(out, views)
    log.info(
        "%s: %s rows in %d classes; --split %s gives %d folds for each seed.",
        *(views[0].dataset, f"{len(table):,}", len(classes), split, len(problem.splits[0])),
    )

    with connect(workers, scheduler) as cluster:
        search = Search(problem, cluster, Cache(folder / ".folds" if folder else None), layer_search)
        if "mlp" in probes:
            [search.device] = cluster.map(choose_device, [(device,)])  # as the workers see it
        outcomes = _run(search, systems)

    scorer = Scorer(problem, table, classes, group)
    settings = {"label": label, "group": group, "where": results.where_text(where), "seeds": seeds}
    keys = [_describe(system, split, layer_search) | settings for system in systems]
    summary = _stack(keys, [scorer.summary(outcome) for outcome in outcomes])
    summary = summary[[*SYSTEM[:-1], "accuracy", "std", "macro_f1", "shuffled", "n", SYSTEM[-1], *SETTINGS]]
    if folder:
        device_used = search.device if "mlp" in probes else "cpu"
        provenance = results.provenance(views, classes=classes, device=device_used, split=split, **settings)
        with results.together(folder) as run:
            run.save("classify", summary, keys=SYSTEM + SETTINGS, provenance=provenance)
            _save_details(run, scorer, search, systems, keys, outcomes)
    return summary


def _plan(
    view: View, probes: list[str], sets: list[FeatureSet] | None, layers: Sequence[int] | None
) -> list[_System]:
    candidates = candidate_layers(view, layers)
    systems = [_System(view, "majority")]
    for probe in probes:
        if probe == "lexical-svm":
            systems.append(_System(view, probe))
        else:
            chosen = [POOLED] if probe == "svm" else sets or default_sets(view)
            systems += [_System(view, probe, features, candidates) for features in chosen]
    return systems


def _run(search: Search, systems: list[_System]) -> list[Outcome]:
    baselines = {"majority": search.majority()}
    if any(system.probe == "lexical-svm" for system in systems):
        baselines["lexical-svm"] = search.lexical_svm(systems[0].view)
    probes = {"linear": search.linear, "svm": search.svm, "mlp": search.mlp}
    return [
        probes[system.probe](system.view, system.features, system.layers)
        if system.features
        else baselines[system.probe]
        for system in systems
    ]


def _describe(system: _System, split: str, layer_search: str) -> dict[str, Any]:
    if (system.probe, layer_search) == ("linear", "exhaustive"):
        layer_search = "linear"  # the two are the same search
    return {
        "model": system.view.model,
        "dataset": system.view.dataset,
        "probe": system.probe,
        "features": system.features.name if system.features else "",
        "split": split,
        "layer_search": layer_search if system.features else "",
        "layers": spell_layers(system.layers),
    }


def _stack(keys: list[dict[str, Any]], tables: list[pd.DataFrame]) -> pd.DataFrame:
    """The systems' tables end to end, each behind the columns that name it."""
    named = [
        table.assign(**key)[[*key, *table]] for key, table in zip(keys, tables, strict=True) if len(table)
    ]
    return pd.concat(named, ignore_index=True) if named else pd.DataFrame()


def _save_details(
    run: results.Run,
    scorer: Scorer,
    search: Search,
    systems: list[_System],
    keys: list[dict[str, Any]],
    outcomes: list[Outcome],
) -> None:
    # The linear probe's curves are results too where it ran only to choose another probe's layers.
    curves = {tuple(key.items()): outcome for key, outcome in zip(keys, outcomes, strict=True)}
    for system, key in zip(systems, keys, strict=True):
        if system.features and key["layer_search"] == "linear" and len(system.layers) > 1:
            linear = search.linear(system.view, system.features, system.layers)
            curves[tuple((key | {"probe": "linear"}).items())] = linear
    tables = {
        "classify_layers": _stack([dict(key) for key in curves], list(map(scorer.by_layer, curves.values()))),
        "classify_groups": _stack(keys, list(map(scorer.by_group, outcomes))) if scorer.group else [],
        "classify_folds": _stack(keys, list(map(scorer.by_fold, outcomes))),
        "classify_rows": _stack(keys, list(map(scorer.by_row, outcomes))),
    }
    for name, table in tables.items():
        if len(table):
            run.save(name, table, keys=SYSTEM + SETTINGS, parquet=name == "classify_rows")

    # A baseline that reads nothing of the model is listed for every model, but is one system.
    distinct = [i for i, system in enumerate(systems) if system.features or system.view is systems[0].view]
    correct = np.stack([scorer.correct(outcomes[i]).mean(axis=0) for i in distinct])
    tests = compare(correct, scorer.weights, scorer.clusters)
    named = pd.DataFrame([keys[index] for index in distinct])
    first = named.iloc[tests.pop("a")].reset_index(drop=True)
    second = named.iloc[tests.pop("b")].drop(columns=["dataset", "split", *SETTINGS]).reset_index(drop=True)
    pairs = first.join(second.add_suffix("_b"))
    tests = pairs.join(tests).assign(pairs=len(pairs), n=len(scorer.rows))
    run.save("classify_tests", tests, keys=list(pairs.columns))
