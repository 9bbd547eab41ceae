"""`classify evaluate`: score probes and baselines on rows that they were not trained on."""

from __future__ import annotations

import logging
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from layerbank import results
from layerbank.classify._cache import Cache
from layerbank.classify._search import Outcome, Search
from layerbank.classify._significance import compare
from layerbank.classify._tables import Scorer
from layerbank.classify.inputs._features import FeatureSet, default_sets, warn_of_middle_targets
from layerbank.classify.inputs._folds import choose_split, make_splits
from layerbank.classify.inputs._problem import Problem
from layerbank.classify.inputs._rows import candidate_layers, encode_labels, usable_rows
from layerbank.classify.options import Evaluating
from layerbank.classify.probes import LINEAR
from layerbank.classify.probes._probe import Probe
from layerbank.cluster import connect
from layerbank.data.table import find_column
from layerbank.errors import LayerbankError
from layerbank.options import Selection
from layerbank.spelling import spell_layers
from layerbank.store import as_store

if TYPE_CHECKING:
    from layerbank.store import Store, View

# With these, the settings of a run name one system's rows in every table.
SYSTEM = ["model", "dataset", "probe", "features", "split", "layer_search", "layers"]
SETTINGS = ["label", "group", "where", "seeds"]

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class _System:
    view: View
    probe: Probe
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
    layer_search: str = Evaluating.layer_search,
    seeds: int = Evaluating.seeds,
    label: str = Evaluating.label,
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
    options, selection = Evaluating.among(locals()), Selection.among(locals())
    views = as_store(bank).views(selection.models, dataset, where=where)
    label = find_column(views[0].table.columns, label, "--label")
    split, group = choose_split(views[0].table, split, group)
    if label == group and split in ("zero-shot", "by-group"):
        raise LayerbankError(
            f"--split {split} holds out whole values of {label!r}, so they could never be predicted. "
            "Use --split random."
        )
    systems = [system for view in views for system in _plan(view, options)]
    needs_targets = any((system.features or system.probe).needs_targets for system in systems)
    rows = usable_rows(views, columns=[label, group] if group else [label], needs_targets=needs_targets)
    usable = {view.model: view.take(rows) for view in views}
    systems = [replace(system, view=usable[system.view.model]) for system in systems]
    for system in systems:
        if system.features:
            system.features.require(system.view, system.layers)
    warn_of_middle_targets(systems[0].view, [system.features for system in systems if system.features])
    table = systems[0].view.table.reset_index(drop=True)
    classes, labels = encode_labels(table[label])
    problem = Problem(labels, len(classes), make_splits(table, labels, split, group, seeds))
    folder = None if out is None else results.folder(out, views)
    log.info(
        "%s: %s rows in %d classes; --split %s gives %d folds for each seed.",
        *(views[0].dataset, f"{len(table):,}", len(classes), split, len(problem.splits[0])),
    )

    with connect(workers, scheduler) as cluster:
        search = Search(problem, cluster, Cache(folder / ".folds" if folder else None), layer_search)
        search.choose_device(options.chosen, device)
        shared = {probe: search.on_table(probe, table) for probe in options.chosen if not probe.from_vectors}
        outcomes = [
            search.on_vectors(own.probe, own.view, own.features, own.layers)
            if own.features
            else shared[own.probe]
            for own in systems
        ]

    scorer = Scorer(problem, table, classes, group)
    settings = {"label": label, "group": group, "where": results.where_text(where), "seeds": seeds}
    keys = [_describe(system, split, layer_search) | settings for system in systems]
    summary = _stack(keys, [scorer.summary(outcome) for outcome in outcomes])
    summary = summary[[*SYSTEM[:-1], "accuracy", "std", "macro_f1", "shuffled", "n", SYSTEM[-1], *SETTINGS]]
    if folder:
        provenance = results.provenance(
            views, classes=classes, device=search.problem.device, split=split, **settings
        )
        with results.together(folder) as run:
            run.save("classify", summary, keys=SYSTEM + SETTINGS, provenance=provenance)
            _save_details(run, scorer, search, systems, keys, outcomes)
    return summary


def _plan(view: View, options: Evaluating) -> list[_System]:
    candidates, systems = candidate_layers(view, options.layers), []
    for probe in options.chosen:
        if probe.from_vectors:
            sets = [probe.features] if probe.features else options.sets or default_sets(view)
            systems += [_System(view, probe, features, candidates) for features in sets]
        else:
            systems.append(_System(view, probe))
    return systems


def _describe(system: _System, split: str, layer_search: str) -> dict[str, Any]:
    if system.probe.all_folds and layer_search == "exhaustive":
        layer_search = "linear"  # the two are the same search
    return {
        "model": system.view.model,
        "dataset": system.view.dataset,
        "probe": system.probe.name,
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
            linear = search.on_vectors(LINEAR, system.view, system.features, system.layers)
            curves[tuple((key | {"probe": LINEAR.name}).items())] = linear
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
