"""`classify evaluate`: score probes and baselines on rows that they were not trained on."""

from __future__ import annotations

import logging
import os
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from layerbank import results
from layerbank.classify._search import Outcome, Search, System, mean_of
from layerbank.classify._significance import compare
from layerbank.classify._tables import Scorer
from layerbank.classify._transfer import transfer
from layerbank.classify.baselines import baselines_for
from layerbank.classify.features import POOLED, warn_of_middle_targets, warn_of_pooling
from layerbank.classify.options import EVALUATE, Evaluating, reads
from layerbank.classify.probes import LINEAR, SVM
from layerbank.classify.problem import build_problem, control_labels, keep_usable
from layerbank.classify.splits import choose_split, make_splits
from layerbank.cluster import connect
from layerbank.errors import LayerbankError
from layerbank.messages import counted, listing, spell_layers
from layerbank.options import Selection, Workers, takes
from layerbank.store import as_store

if TYPE_CHECKING:
    from layerbank.store import Store, View

# With the dataset and the run's key, these columns name a system's lines in every table.
SYSTEM = ["model", "probe", "features", "layer_search", "layers"]
_ENSEMBLE = "ensemble"

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class _Scored:
    key: dict[str, Any]  # the columns that name it
    outcome: Outcome


@takes(EVALUATE)
def evaluate(
    bank: Store | str | os.PathLike[str], *, out: str | os.PathLike[str] | None = None, **given: Any
) -> pd.DataFrame:
    """Score each model, probe and feature set, beside the baselines, and return one row for each.

    By default an MLP is trained on the targets' contextual vectors, alone and with their static and masked
    ones, and tested on one unseen idiom at a time. A dataset without targets uses pooled vectors, and one
    without idioms uses random folds. With `out`, the tables are saved there. So are the finished folds,
    from which a repeated call resumes.

    `probes` takes names and scikit-learn estimators.
    With `per_word` each word gets a label, and the default split is the corpus's own, or else random.
    With `numeric` the label is a number, and the default probe is the linear one.
    With `split="transfer"` there is a row for each training value of `group`, test value and layer.
    """
    options, selection, workers = (
        Evaluating.among(given),
        Selection.among(given),
        Workers.among(given),
    )
    bank = as_store(bank)
    views = bank.views(
        selection.models, selection.dataset, where=selection.where, site=options.site
    )
    if options.ensemble and (len(views) < 2 or _ENSEMBLE in (view.model for view in views)):
        raise LayerbankError(
            f"--ensemble needs two or more models, none labelled {_ENSEMBLE!r}. "
            f"This run has {listing(view.model for view in views)}."
        )
    run, unit = results.Run("classify", views, EVALUATE, given), options.task.unit
    label = unit.label_column(run.table, options.label)
    split, group = choose_split(run.table, options.split, options.group, label, options.task)
    run.key |= {"label": label, "split": split, "group": group}
    if group:
        run.keep(run.table[group] != "", f"without a value in {group!r}")
    systems = _plan(run, options, label)
    examples, problem = build_problem(
        run,
        label,
        options.task,
        lambda labels: make_splits(run.table, labels, split, group, options.seeds),
    )
    problem = options.applied_to(problem)
    rows, groups = (
        unit.rows(examples),
        run.table[group].to_numpy() if group else np.full(len(run.table), ""),
    )
    examples = examples.assign(group_value=groups if rows is None else groups[rows])
    if unit.has_control and split != "transfer":
        problem = replace(problem, control=control_labels(examples["word"], problem))
    folder = None if out is None else results.folder(out, views)
    size, folds = counted(len(examples), unit.name), counted(len(problem.splits[0]), "fold")
    size += f" in {problem.answer.size} classes" * bool(problem.answer.names)
    log.info("%s: %s; --split %s gives %s for each seed.", views[0].dataset, size, split, folds)

    with connect(workers.workers, workers.scheduler) as cluster:
        search = Search(
            problem, examples, cluster, folder and folder / ".folds", options.layer_search
        )
        search.choose_device(options.chosen, options.device)
        record = run.provenance(
            classes=problem.answer.names, device=search.problem.device, **run.key
        )
        if split == "transfer":
            tables = transfer(search, unit, systems)
            table = _named(
                [(_describe(system, run, "exhaustive"), lines) for system, lines in tables]
            )
            if folder:
                with run.saving(folder) as draft:
                    draft.save("classify_transfer", table, keys=SYSTEM, provenance=record)
            return table
        scored = [
            _Scored(_describe(each, run, options.layer_search), search.outcome(each))
            for each in systems
        ]

    curves = _curves(search, systems, scored)
    scored += _ensembles(scored, len(views)) if options.ensemble else []
    scorer = Scorer(problem, unit, examples)
    summary = _stack(scored, scorer.summary)
    last = ["layers", *(column for column in run.key if column != "split")]
    summary = summary[[*summary.columns.drop(last), *last]]
    if folder:
        kinds = {"folds": scorer.by_fold, "rows": scorer.by_row}
        kinds |= {"groups": scorer.by_group} if group else {}
        kinds |= (
            {"classes": scorer.by_class, "confusion": scorer.confusion}
            if problem.answer.names
            else {}
        )
        details = {name: _stack(scored, tabulate) for name, tabulate in kinds.items()}
        with run.saving(folder) as draft:
            draft.save("classify", summary, keys=SYSTEM, provenance=record)
            for name, table in (details | {"layers": _stack(curves, scorer.by_layer)}).items():
                if len(table):
                    draft.save(f"classify_{name}", table, keys=SYSTEM, parquet=name == "rows")
            tests = _tests(scorer, scored)
            draft.save(
                "classify_tests", tests, keys=[*SYSTEM, *(f"{column}_b" for column in SYSTEM)]
            )
    return summary


def _plan(run: results.Run, options: Evaluating, label: str) -> list[System]:
    """Every system. The run is narrowed to the rows that all of them can use."""
    planned = [system for view in run.views for system in _systems(view, options)]
    needs_targets = any(system.needs_targets for system in planned)
    keep_usable(run, options.task.answer, label, needs_targets)
    systems = [system for view in run.views for system in _systems(view, options)]
    for system in systems:
        system.features.require(system.view, system.layers)
    for view in run.views:
        warn_of_pooling(view, [system.features for system in systems if system.view is view])
    warn_of_middle_targets(run.views[0], [system.features for system in systems])
    return systems


def _systems(view: View, options: Evaluating) -> list[System]:
    systems = [System(baseline, view) for baseline in baselines_for(options.task)]
    for probe in options.chosen:
        if not probe.from_table:
            sets = [each for each in options.sets if reads(probe, each)]
            sets = sets or ([POOLED] if probe is SVM else options.default_sets(view))
            systems += [System(probe, view, features, options.layers_of(view)) for features in sets]
        else:
            systems.append(System(probe, view))
    return systems


def _describe(system: System, run: results.Run, layer_search: str) -> dict[str, Any]:
    if system.is_cheap and layer_search == "exhaustive":
        layer_search = "linear"  # the two are the same search
    return {
        "model": system.view.model,
        "dataset": system.view.dataset,
        "probe": system.probe.name,
        "features": system.features.name,
        **run.key,
        "layer_search": layer_search if system.features else "",
        "layers": spell_layers(system.layers),
    }


def _ensembles(scored: list[_Scored], models: int) -> list[_Scored]:
    """One for each probe and feature set that all the models have."""
    alike = defaultdict(list)
    for system in scored:
        if system.key["features"]:
            alike[system.key["probe"], system.key["features"]].append(system)
    made = []
    for members in alike.values():
        if len(members) == models:
            # With the models' names, or an ensemble of other models would replace this one in the tables.
            layers = "; ".join(
                sorted(f"{member.key['model']} {member.key['layers']}" for member in members)
            )
            key = members[0].key | {"model": _ENSEMBLE, "layers": layers}
            made.append(_Scored(key, mean_of([member.outcome for member in members])))
    return made


def _stack(scored: Sequence[_Scored], tabulate: Callable[[Outcome], pd.DataFrame]) -> pd.DataFrame:
    return _named([(system.key, tabulate(system.outcome)) for system in scored])


def _named(tables: Sequence[tuple[dict[str, Any], pd.DataFrame]]) -> pd.DataFrame:
    """The systems' tables end to end, each behind the columns that name it."""
    named = [table.assign(**key)[[*key, *table]] for key, table in tables if len(table)]
    return pd.concat(named, ignore_index=True) if named else pd.DataFrame()


def _curves(search: Search, systems: list[System], scored: list[_Scored]) -> list[_Scored]:
    """The linear probe's curves are results too where it ran only to choose another probe's layers."""
    curves = {tuple(each.key.items()): each.outcome for each in scored}
    for system, each in zip(systems, scored, strict=True):
        if system.features and not each.outcome.curve:
            key = each.key | {"probe": LINEAR.name}
            curves[tuple(key.items())] = search.outcome(replace(system, probe=LINEAR))
    return [_Scored(dict(key), outcome) for key, outcome in curves.items()]


def _tests(scorer: Scorer, scored: list[_Scored]) -> pd.DataFrame:
    # A system that reads nothing of the model is listed for each, but is one.
    scored = [
        each
        for each in scored
        if each.key["features"] or each.key["model"] == scored[0].key["model"]
    ]
    correct = np.stack([scorer.correct(system.outcome) for system in scored])
    tests = compare(correct, scorer.weights, scorer.clusters)
    named = pd.DataFrame([system.key for system in scored])
    first, second = (named.iloc[tests.pop(side)].reset_index(drop=True) for side in "ab")
    return (
        first.join(second[SYSTEM].add_suffix("_b"))
        .join(tests)
        .assign(pairs=len(tests), n=len(scorer.rows))
    )
