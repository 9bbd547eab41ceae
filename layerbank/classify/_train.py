"""`classify train`: fit one classifier on a dataset and save it."""

from __future__ import annotations

import logging
from dataclasses import asdict, replace
from typing import Any

import numpy as np
import pandas as pd

from layerbank import results
from layerbank._version import __version__
from layerbank.classify import options
from layerbank.classify._classifier import Classifier, remembered, save, stacked
from layerbank.classify._derived import derivations
from layerbank.classify._search import Search, System
from layerbank.classify.features import FeatureSet
from layerbank.classify.folds import Fold, Split
from layerbank.classify.grouping import Grouping
from layerbank.classify.harness import Fit
from layerbank.classify.inputs import lengths, unit_rows
from layerbank.classify.probes import PROBES
from layerbank.classify.problem import Problem, build_problem, keep_usable
from layerbank.classify.settings import EVERY_ROW, Training
from layerbank.classify.splits import OWN_SPLIT, Splitter, default_split, parts, split_column
from layerbank.cluster import connect
from layerbank.messages import counted, spell_layers
from layerbank.options import checks_arguments, common, options_of
from layerbank.results.groups import group_column
from layerbank.results.saved import Record, check_destination
from layerbank.store import StoreLike, arrays, open_view

log = logging.getLogger(__name__)


@checks_arguments
def train(
    store: StoreLike,
    *,
    out: common.Path,
    model: common.Path | None = None,
    dataset: common.Dataset = None,
    where: common.Where = None,
    probe: options.SavedProbe = "linear",
    features: options.Features = None,
    split: options.TrainingSplit = None,
    seed: options.Seed = 0,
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
    """Save a classifier in the folder `out`, and return one row that describes it.

    A fifth of the groups choose its settings and calibrate it, and then join the training rows.
    `features` defaults to `pair` if the rows have two texts, else to every kind of target vector in
    the store, or else to pooled vectors.
    Where the corpus's own split is followed, the classifier is the one that `evaluate` scores with
    that split and this seed. Rows that the column `split` marks test need `split="all"`.
    """
    arguments = dict(locals())
    settings = Training.among(arguments)
    check_destination(out)
    view = open_view(store, arguments["model"], dataset, where=arguments["where"], site=site)
    run = results.Run("train", [view], options_of(train), arguments)
    system, rows = _prepare(run, settings)
    examples, problem = build_problem(run, run.key["label"], settings.task, lambda _: [rows])
    problem = replace(settings.applied_to(problem), keep_weights=True)

    with connect(workers, scheduler) as cluster:
        search = Search(problem, examples, cluster, None, run.warn)
        search.choose_device([PROBES[probe]], device)
        fits = _fit_layers(search, system)

    summary: dict[str, Any] = {"dataset": view.dataset, "layer_search": system.layer_search}
    summary |= {name: run.key[name] for name in ("where", "split", "balance", "refit")}
    summary["seed"] = int(seed)
    summary |= _sizes_and_score(problem, fits)
    training = summary | _choices(system, problem.splits[0][0], fits)
    training["sentence_hashes"] = remembered(system.view, system.features, rows[0].seen)
    record = _record(system, run.key["label"], problem, fits, training)
    save(Classifier(record, stacked([fit.trained.weights for fit in fits if fit.trained])), out)
    named = {
        "model": view.model,
        "dataset": view.dataset,
        "probe": probe,
        "features": record.features,
        "layers": spell_layers(record.layers),
    }
    return pd.DataFrame([named | summary])


def _prepare(run: results.Run, settings: Training) -> tuple[System, Split]:
    """Narrow the run to the rows that the probe may use, and divide those."""
    label = settings.task.unit.label_column(run.views[0], settings.label)
    asked = settings.features or settings.default_sets(run.views[0])[-1]
    features = FeatureSet.parse(asked, run.views[0])
    keep_usable(run, settings.task.answer, label, features.texts, features.texts_with_targets)
    run.warn_of_left_out()
    column = _choose_rows(run, settings, label)
    run.key |= {"label": label, "split": f"column:{column}" if column else ""}

    [view] = run.views
    probe = PROBES[settings.probe]
    features = FeatureSet.parse(asked, view)  # for the rows that are left
    system = System(
        probe, view, features, settings.layers_of(view), settings.layer_search_of(probe)
    )
    features.require(view, system.averaged_layers or system.layers)
    schema = replace(run.schema, group="") if label == run.schema.group else run.schema
    splitter = Splitter(run.table, Grouping.of(run.table, schema, settings.group), run.warn)
    return system, splitter.final(settings.seed, column)


def _choose_rows(run: results.Run, settings: Training, label: str) -> str:
    """The column whose split is followed, or "". Without one, test rows leave the run."""
    if settings.split == EVERY_ROW:
        return ""
    if settings.split:
        return split_column(run.table, settings.split)
    group = group_column(run.table, run.schema, settings.group) if settings.group else ""
    if default_split(run.table, run.schema, group, label) == OWN_SPLIT:
        log.info("Following the column 'split'. To train on every row, give --split all.")
        return "split"
    if "split" in run.table and label != "split":
        is_test = parts(run.table["split"]) == "test"
        if is_test.any() and not is_test.all():
            rows = counted(int(is_test.sum()), "row")
            log.info("Holding out %s marked test. To train on every row, give --split all.", rows)
            run.keep(~is_test, "marked test")
    _warn_of_other_splits(run, label)
    return ""


def _warn_of_other_splits(run: results.Run, label: str) -> None:
    """Any column that is mostly train, dev and test may be a split."""
    for column in run.table.columns.difference(["sentence", "split", label]):
        cells = run.table[column]
        marks = parts(cells[cells != ""])
        tests = np.count_nonzero(marks == "test")
        if 0 < tests < len(marks) and np.mean(marks != "") > 0.5:
            run.warn(
                f"{tests:,} rows marked test in column {column!r} go into training. To hold them "
                f"out, use --split column:{column}, or choose the other rows with --where."
            )


def _fit_layers(search: Search, system: System) -> list[Fit]:
    """A Fit for each layer that the classifier will read."""
    if not system.averaged_layers:
        return search.outcome(system).fits
    by_layer = dict(search.every_layer(replace(system, layers=system.averaged_layers)))
    return [by_layer[layer][0] for layer in system.averaged_layers]


def _sizes_and_score(problem: Problem, fits: list[Fit]) -> dict[str, Any]:
    fold = problem.splits[0][0]
    outputs = np.mean([fit.trained.dev_outputs for fit in fits if fit.trained], axis=0)
    score = problem.score(problem.labels[fold.dev], outputs)
    return {
        "n_train": len(fold.train),
        "n_dev": len(fold.dev),
        f"dev_{problem.answer.score}": None if np.isnan(score) else score,
    }


def _layers_of(fits: list[Fit]) -> tuple[int, ...]:
    return tuple(int(fit.choice.settings["layer"]) for fit in fits)


def _record(
    system: System, label: str, problem: Problem, fits: list[Fit], training: dict[str, Any]
) -> Record:
    dataset = arrays.dataset_info(system.view)
    return Record(
        probe=system.probe.name,
        model=asdict(system.view.info),
        features=system.features.name,
        layers=_layers_of(fits),
        site=system.view.site,
        derivations=derivations(system.view, _layers_of(fits)),
        context=dataset.schema.context,
        conversations=dataset.schema.conversations,
        label=label,
        classes=problem.answer.names,
        training=training,
    )


def _choices(system: System, fold: Fold, fits: list[Fit]) -> dict[str, Any]:
    """Where the classifier came from, and what was chosen at each of its layers."""
    view = system.view
    features = system.features
    record: dict[str, Any] = {"dataset_hash": view.dataset_hash, "layerbank": __version__}
    for setting, name in (("epoch", "epochs"), ("penalty", "penalties")):
        if setting in fits[0].choice.settings:
            record[name] = [fit.choice.settings[setting] for fit in fits]
    record["factors"] = [fit.choice.factor for fit in fits]
    if getattr(system.probe, "from_vectors", None) is unit_rows and features.is_one_vector:
        record["lengths"] = []  # with which `direction` undoes the scaling
        for layer in _layers_of(fits):
            [vectors] = features.read(view, layer)
            record["lengths"].append(float(np.median(lengths(vectors)[fold.train])) or 1.0)
    return record
