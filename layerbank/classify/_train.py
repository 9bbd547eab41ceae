"""`classify train`: fit one classifier on a dataset and save it."""

from __future__ import annotations

import os
from dataclasses import asdict, replace
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from layerbank import results
from layerbank._version import __version__
from layerbank.classify._classifier import Classifier, save, sentence_hashes, stacked
from layerbank.classify._search import Search, System
from layerbank.classify.features import (
    FeatureSet,
    unit_rows,
    warn_of_middle_targets,
    warn_of_pooling,
)
from layerbank.classify.options import TRAIN, Training
from layerbank.classify.problem import build_problem, keep_usable
from layerbank.classify.splits import final_split, warn_of_test_rows
from layerbank.cluster import connect
from layerbank.data.table import find_column
from layerbank.messages import spell_layers
from layerbank.options import Selection, Workers, takes
from layerbank.results.saved import Record, check_destination
from layerbank.store import as_store, bulk

if TYPE_CHECKING:
    from layerbank.store import Store


@takes(TRAIN)
def train(
    bank: Store | str | os.PathLike[str],
    *,
    out: str | os.PathLike[str],
    model: str | None = None,
    **given: Any,
) -> pd.DataFrame:
    """Save a classifier in the folder `out`, and return one row that describes it.

    A fifth of the sentences are held out, to choose its layer and its penalty or epoch, and to calibrate it.
    `features` defaults to every kind of target vector in the store, or to pooled vectors without targets.
    With `split="column:NAME"` the corpus's own split is followed, and the classifier is the one that
    `evaluate` scores with that split and this seed. With `numeric`, the default probe is the linear one.
    """
    options, selection, workers = (
        Training.among(given),
        Selection.among(given),
        Workers.among(given),
    )
    check_destination(out)
    view = as_store(bank).view(model, selection.dataset, where=selection.where, site=options.site)
    run, probe, unit = results.Run("train", [view], TRAIN, given), options.chosen, options.task.unit
    label = unit.label_column(run.table, options.label)
    column = options.split and find_column(
        run.table.columns, options.split.partition(":")[2], "--split"
    )
    features = (
        FeatureSet.parse(options.features) if options.features else options.default_sets(view)[-1]
    )
    keep_usable(run, options.task.answer, label, features.needs_targets)
    [view], layers = run.views, options.layers_of(view)
    features.require(view, layers)
    warn_of_middle_targets(view, [features])
    warn_of_pooling(view, [features])
    if not column:
        warn_of_test_rows(view.table.drop(columns=label))
    final = final_split(view.table, options.seed, column)
    examples, problem = build_problem(run, label, options.task, lambda _: [final])
    problem = options.applied_to(problem)

    with connect(workers.workers, workers.scheduler) as cluster:
        search = Search(
            replace(problem, keep_weights=True), examples, cluster, None, options.layer_search
        )
        search.choose_device([probe], options.device)
        searches = [(layer,) for layer in layers] if options.layer_search == "average" else [layers]
        fits = [search.outcome(System(probe, view, features, among)).fits[0] for among in searches]
    fold, kept = problem.splits[0][0], tuple(int(fit.choice.settings["layer"]) for fit in fits)
    trained = [fit.trained for fit in fits if fit.trained]
    dataset = bulk.dataset_info(view)
    training = {
        "dataset": view.dataset,
        "where": run.key["where"],
        "split": f"column:{column}" * bool(column),
    }
    training |= {
        name: getattr(options, name) for name in ("layer_search", "seed", "balance", "refit")
    }
    training |= {"n_train": len(fold.train), "n_dev": len(fold.dev)}
    dev_outputs = np.mean([each.dev_outputs for each in trained], axis=0)
    score = problem.score(problem.labels[fold.dev], dev_outputs)
    training[f"dev_{problem.answer.score}"] = None if pd.isna(score) else score
    record = training | {"dataset_hash": view.dataset_hash, "layerbank": __version__}
    for setting, name in (("epoch", "epochs"), ("penalty", "penalties")):
        if setting in fits[0].choice.settings:
            record[name] = [fit.choice.settings[setting] for fit in fits]
    record["factors"] = [fit.choice.factor for fit in fits]
    if (
        probe.from_vectors is unit_rows and len(features) == 1
    ):  # `direction` undoes the scaling with these
        lengths = (
            np.linalg.norm(features.read(view, layer)[0], axis=1)[fold.train] for layer in kept
        )
        record["lengths"] = [float(np.median(each)) or 1.0 for each in lengths]
    seen = view.table["sentence"].iloc[np.concatenate([final[0].train, final[0].dev])]
    record["sentence_hashes"] = " ".join(sorted(set(sentence_hashes(seen))))
    described = Record(
        probe=probe.name,
        model=asdict(view.info),
        features=features.name,
        layers=kept,
        site=view.site,
        context=dataset.context,
        conversations=dataset.conversations,
        label=label,
        classes=problem.answer.names,
        training=record,
    )
    save(Classifier(described, stacked([each.weights for each in trained])), out)
    named = {
        "model": view.model,
        "dataset": view.dataset,
        "probe": probe.name,
        "features": features.name,
    }
    return pd.DataFrame([named | {"layers": spell_layers(kept)} | training])
