"""`classify evaluate`: score probes and baselines on rows that they were not trained on."""

from __future__ import annotations

import logging
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from layerbank import results
from layerbank.classify import options
from layerbank.classify._search import Outcome, Search, System, mean_of
from layerbank.classify._tables import SYSTEM, Scorer
from layerbank.classify._transfer import transfer
from layerbank.classify.baselines import baselines_for
from layerbank.classify.features import FeatureSet, holds_pairs
from layerbank.classify.grouping import Grouping
from layerbank.classify.probes import LINEAR
from layerbank.classify.probes.likeness import COSINE, OVERLAP
from layerbank.classify.problem import Problem, build_problem, control_labels, keep_usable
from layerbank.classify.settings import Evaluating
from layerbank.classify.significance import compare, p_against_baselines
from layerbank.classify.splits import Splitter, choose_split
from layerbank.cluster import connect
from layerbank.data.schema import Schema
from layerbank.errors import LayerbankError
from layerbank.messages import counted, listing, spell_layers
from layerbank.options import checks_arguments, common, options_of
from layerbank.store import StoreLike, open_views

if TYPE_CHECKING:
    from layerbank.store import View

_ENSEMBLE = "ensemble"

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class _Scored:
    key: dict[str, Any]  # the columns that name it
    system: System  # for an ensemble, that of its first model
    outcome: Outcome

    @property
    def model(self) -> str:
        """Empty for a system that reads nothing of a model."""
        return self.key["model"] if self.system.features else ""


@checks_arguments
def evaluate(
    store: StoreLike,
    *,
    out: common.Path | None = None,
    models: common.Models = None,
    dataset: common.Dataset = None,
    where: common.Where = None,
    probes: options.Probes = None,
    features: options.FeatureSets = None,
    split: options.TestSplit = None,
    seeds: options.Seeds = None,
    ensemble: options.Ensemble = False,
    site: common.Site = None,
    label: options.Label = "label",
    group: options.Group = None,
    layers: options.Layers = None,
    layer_search: options.LayerSearch = None,
    per_word: options.PerWord = False,
    numeric: options.Numeric = False,
    balance: options.Balance = False,
    refit: options.Refit = True,
    penalty: options.Penalty = None,
    device: options.Device = None,
    workers: common.Workers = None,
    scheduler: common.Scheduler = None,
) -> pd.DataFrame:
    """Score each model, probe and feature set beside the baselines, and return a row for each.

    By default a linear probe is trained on the targets' contextual vectors, alone and with their
    static and masked ones, or on pooled vectors if there are no targets. Rows with two texts are
    read as a `pair`, beside the baselines `cosine` and `overlap`. The probe is tested on one unseen
    idiom at a time, or else on the corpus's own test rows, or else on random folds. With `out`, the
    tables are saved there. So are the finished folds, from which a repeated call resumes.

    `probes` takes names and scikit-learn estimators. With `per_word` each word gets a label, and
    with `numeric` the label is a number. With `split="transfer"` there is a row for each training
    value of `group`, test value and layer.
    """
    arguments = dict(locals())
    settings = Evaluating.among(arguments)
    views = open_views(store, arguments["models"], dataset, where=arguments["where"], site=site)
    if ensemble:
        _check_ensemble(views)
    run = results.Run("classify", views, options_of(evaluate), arguments)
    examples, problem, systems = _prepare(run, settings)
    folder = None if out is None else results.folder(out, views)
    _log_size(run, settings, examples, problem)

    with connect(workers, scheduler) as cluster:
        search = Search(problem, examples, cluster, folder and folder / ".folds", run.warn)
        search.choose_device(settings.probes, device)
        if run.key["split"] == "transfer":
            return run.with_steps(_evaluate_transfer(run, settings, search, systems, folder))
        return run.with_steps(_evaluate_held_out(run, settings, search, systems, folder))


def _prepare(run: results.Run, settings: Evaluating) -> tuple[pd.DataFrame, Problem, list[System]]:
    """Narrow the run to the rows that every system can use, and divide those."""
    task = settings.task
    label = task.unit.label_column(run.views[0], settings.label)
    planned = [system for view in run.views for system in _probes(view, settings)]
    texts = {text for system in planned for text in system.features.texts}
    with_targets = {text for system in planned for text in system.texts_with_targets}
    keep_usable(run, task.answer, label, texts, with_targets)
    split, group = choose_split(run.table, run.schema, settings.split, settings.group, label)
    run.key |= {"label": label, "split": split, "group": group, "site": run.views[0].site}
    if group:
        run.keep(run.table[group] != "", f"without a value in {group!r}")
    run.warn_of_left_out()

    grouping = _grouping(run.table, run.schema, split, group, label)
    splitter = Splitter(run.table, grouping, run.warn)
    seeds = run.key["seeds"] = settings.seeds or splitter.default_seeds(split)
    divide = partial(splitter.splits, split, group, seeds=seeds)
    examples, problem = build_problem(run, label, task, divide)
    problem = settings.applied_to(problem)
    if task.has_control and split != "transfer":
        problem = replace(problem, control=control_labels(examples["word"], problem))

    names = np.full(len(run.table), "")
    if group:
        names = run.table[group].to_numpy() if split == "transfer" else grouping.names(run.table)
    rows = examples["row"] if settings.per_word else examples.index
    examples = examples.assign(group=grouping.groups[rows], group_value=names[rows])

    baselines = baselines_for(problem, examples, grouping.column, label)
    systems = []
    for view in run.views:
        probes = _probes(view, settings)
        systems += [System(baseline, view) for baseline in baselines]
        systems += _pair_baselines(view, probes, settings)
        systems += probes
    for system in systems:
        system.features.require(system.view, system.layers)
    return examples, problem, systems


def _grouping(table: pd.DataFrame, schema: Schema, split: str, group: str, label: str) -> Grouping:
    """The schema's groups are none where they are the label, or the values of a transfer."""
    is_transfer = split == "transfer"
    if group and not is_transfer:
        return Grouping.of(table, schema, group)
    if schema.group in (label, group):
        schema = replace(schema, group="")
    return Grouping.of(table, schema, strict=not is_transfer)


def _probes(view: View, settings: Evaluating) -> list[System]:
    systems: dict[str, System] = {}
    for probe in settings.probes:
        if probe.from_table:
            if holds_pairs(view):
                raise LayerbankError(
                    f"--probe {probe.name} reads one text, and these rows have two. Use svm."
                )
            systems[probe.name] = System(probe, view)
            continue
        layers = settings.layers_of(view)
        layer_search = settings.layer_search_of(probe)
        for text in settings.sets_for(probe, view):
            features = FeatureSet.parse(text, view)
            system = System(probe, view, features, layers, layer_search, asked=text)
            systems.setdefault(system.name, system)
    return list(systems.values())


def _pair_baselines(view: View, probes: list[System], settings: Evaluating) -> list[System]:
    """Word overlap, and the cosine of each pair of vectors that a probe reads."""
    cosines: dict[FeatureSet, System] = {}
    for system in probes:
        for pair in system.features.pairs:
            cosine = System(COSINE, view, pair, settings.layers_of(view), asked=system.asked)
            cosines.setdefault(pair, cosine)
    return [System(OVERLAP, view), *cosines.values()] if cosines else []


def _evaluate_transfer(
    run: results.Run,
    settings: Evaluating,
    search: Search,
    systems: list[System],
    folder: Path | None,
) -> pd.DataFrame:
    tables = []
    for system, lines in transfer(search, settings.task.unit, systems):
        layer_search = "linear" if system.is_cheap else "exhaustive"
        tables.append((_key(replace(system, layer_search=layer_search), run), lines))
    table = _named(tables)
    if folder:
        record = _provenance(run, search)
        with run.saving(folder) as draft:
            draft.save("classify_transfer", table, keys=SYSTEM, provenance=record)
    return table


def _evaluate_held_out(
    run: results.Run,
    settings: Evaluating,
    search: Search,
    systems: list[System],
    folder: Path | None,
) -> pd.DataFrame:
    scored = [_Scored(_key(system, run), system, search.outcome(system)) for system in systems]
    curves = _curves(search, scored)
    if settings.ensemble:
        scored += _ensembles(scored, len(run.views))
    scorer = Scorer(search.problem, settings.task.unit, search.examples)
    tests, p_baselines = _tests(scorer, scored)
    summary = _stack(scored, scorer.summary)
    summary.insert(summary.columns.get_loc("n"), "p_baselines", p_baselines)
    summary["probes_in_run"] = np.count_nonzero(~np.isnan(p_baselines))
    last = ["layers", *(column for column in run.key if column != "split")]
    summary = summary[[*summary.columns.drop(last), *last]]
    if not folder:
        return summary

    details = {"folds": _stack(scored, scorer.by_fold), "rows": _stack(scored, scorer.by_row)}
    details["layers"] = _stack(curves, scorer.by_layer)
    if run.key["group"]:
        details["groups"] = _stack(scored, scorer.by_group)
    if not settings.numeric:
        details["classes"] = _stack(scored, scorer.by_class)
        details["confusion"] = _stack(scored, scorer.confusion)
    record = _provenance(run, search)
    with run.saving(folder) as draft:
        draft.save("classify", summary, keys=SYSTEM, provenance=record)
        for name, table in details.items():
            if len(table):
                draft.save(f"classify_{name}", table, keys=SYSTEM, parquet=name == "rows")
        draft.save("classify_tests", tests, keys=[*SYSTEM, *(f"{column}_b" for column in SYSTEM)])
    return summary


def _check_ensemble(views: Sequence[View]) -> None:
    models = [view.model for view in views]
    if len(models) < 2 or _ENSEMBLE in models:
        raise LayerbankError(
            f"--ensemble needs two or more models, none labelled {_ENSEMBLE!r}. "
            f"This run has {listing(models)}."
        )


def _log_size(
    run: results.Run, settings: Evaluating, examples: pd.DataFrame, problem: Problem
) -> None:
    size = counted(len(examples), settings.task.unit.name)
    if problem.answer.names:
        size += f" in {problem.answer.size} classes"
    folds = counted(len(problem.splits[0]), "fold")
    dataset = run.views[0].dataset
    log.info("%s: %s; --split %s gives %s for each seed.", dataset, size, run.key["split"], folds)


def _provenance(run: results.Run, search: Search) -> dict[str, Any]:
    problem = search.problem
    return run.provenance(classes=problem.answer.names, device=problem.device, **run.key)


def _key(system: System, run: results.Run) -> dict[str, Any]:
    return {
        "model": system.view.model,
        "dataset": system.view.dataset,
        "probe": system.probe.name,
        "features": system.features.name,
        **run.key,
        "layer_search": system.layer_search if system.features else "",
        "layers": spell_layers(system.layers),
    }


def _ensembles(scored: list[_Scored], models: int) -> list[_Scored]:
    """One for each probe and feature set that all the models have."""
    alike = defaultdict(list)
    for each in scored:
        if each.system.features:  # as asked for, since `pooled` may differ between models
            alike[each.system.probe.name, each.system.asked].append(each)
    ensembles = []
    for members in alike.values():
        if len(members) < models:
            continue
        # With the models' names, or an ensemble of other models would replace this one's lines.
        layers = sorted(f"{member.key['model']} {member.key['layers']}" for member in members)
        features = sorted({member.key["features"] for member in members})
        key = members[0].key | {
            "model": _ENSEMBLE,
            "features": "; ".join(features),
            "layers": "; ".join(layers),
        }
        outcome = mean_of([member.outcome for member in members])
        ensembles.append(_Scored(key, members[0].system, outcome))
    return ensembles


def _curves(search: Search, scored: list[_Scored]) -> list[_Scored]:
    """The linear probe's curves are results too where it ran only to choose another's layers."""
    curves = [each for each in scored if each.outcome.curve]
    for each in scored:
        if not each.system.features or each.outcome.curve:
            continue
        linear = replace(each.system, probe=LINEAR)
        if not any(_have_one_curve(linear, other.system) for other in curves):
            key = each.key | {"probe": LINEAR.name}
            curves.append(_Scored(key, linear, search.outcome(linear)))
    return curves


def _have_one_curve(one: System, other: System) -> bool:
    return one.name == other.name and one.view.model == other.view.model


def _tests(scorer: Scorer, scored: list[_Scored]) -> tuple[pd.DataFrame, np.ndarray]:
    """classify_tests, and for each of `scored` its p against the baselines, or NaN if it is one."""
    # A system that reads nothing of the model is listed for each model, but is one.
    first_model = scored[0].key["model"]
    positions = [
        position
        for position, each in enumerate(scored)
        if each.system.features or each.key["model"] == first_model
    ]
    positions.sort(key=lambda position: not scored[position].system.is_baseline)
    distinct = [scored[position] for position in positions]
    baselines = sum(each.system.is_baseline for each in distinct)
    correct = np.stack([scorer.correct(each.outcome) for each in distinct])
    tests = compare(correct, scorer.sample, baselines, folds=len(scorer.problem.splits[0]))
    p_baselines = np.full(len(scored), np.nan)
    models = [each.model for each in distinct]
    p_baselines[positions[baselines:]] = p_against_baselines(tests, baselines, models)

    keys = pd.DataFrame([each.key for each in distinct])
    first = keys.iloc[tests.pop("a")].reset_index(drop=True)
    second = keys.iloc[tests.pop("b")].reset_index(drop=True)
    table = pd.concat([first, second[SYSTEM].add_suffix("_b"), tests], axis=1)
    groups = scorer.sample.groups.max() + 1
    return table.assign(pairs=len(tests), n=len(scorer.rows), groups=groups), p_baselines


def _stack(scored: Sequence[_Scored], tabulate: Callable[[Outcome], pd.DataFrame]) -> pd.DataFrame:
    return _named((each.key, tabulate(each.outcome)) for each in scored)


def _named(tables: Iterable[tuple[dict[str, Any], pd.DataFrame]]) -> pd.DataFrame:
    """The systems' tables end to end, each behind the columns that name it."""
    named = [table.assign(**key)[[*key, *table]] for key, table in tables if len(table)]
    return pd.concat(named, ignore_index=True) if named else pd.DataFrame()
