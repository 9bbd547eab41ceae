"""`classify train`: fit one classifier on a dataset and save it."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from dataclasses import asdict, replace
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from layerbank._version import __version__
from layerbank.classify._cache import Cache
from layerbank.classify._classifier import Classifier, save
from layerbank.classify._search import Search
from layerbank.classify.inputs._features import FeatureSet, default_sets, warn_of_middle_targets
from layerbank.classify.inputs._folds import final_split, warn_of_test_rows
from layerbank.classify.inputs._problem import Problem
from layerbank.classify.inputs._rows import candidate_layers, encode_labels, usable_rows
from layerbank.classify.inputs._sentences import sentence_hashes
from layerbank.classify.options import Training
from layerbank.classify.probes import PROBES
from layerbank.cluster import connect
from layerbank.data.table import find_column
from layerbank.results import where_text
from layerbank.saved import check_destination
from layerbank.spelling import spell_layers
from layerbank.store import as_store

if TYPE_CHECKING:
    from layerbank.store import Store


def train(
    bank: Store | str | os.PathLike[str],
    *,
    out: str | os.PathLike[str],
    model: str | None = None,
    dataset: str | None = None,
    where: Mapping[str, str | Sequence[str]] | None = None,
    probe: str = Training.probe,
    features: str | None = None,
    layers: Sequence[int] | None = None,
    layer_search: str = Training.layer_search,
    seed: int = Training.seed,
    label: str = Training.label,
    split: str | None = None,
    device: str | None = None,
    workers: int | None = None,
    scheduler: str | None = None,
) -> pd.DataFrame:
    """Save a classifier in the folder `out`, and return one row that describes it.

    A fifth of the rows chooses its layer and its penalty or epoch, and calibrates its probabilities.
    `features` defaults to every kind of target vector in the store, or to pooled vectors without targets.
    With `split="column:NAME"` the corpus's own split is followed, and the classifier is the one that
    `evaluate` scores with that split and this seed.
    """
    kind = PROBES[Training.among(locals()).probe]
    check_destination(out)
    view = as_store(bank).view(model, dataset, where=where)
    label = find_column(view.table.columns, label, "--label")
    column = split and find_column(view.table.columns, split.removeprefix("column:"), "--split")
    chosen = FeatureSet.parse(features) if features else default_sets(view)[-1]
    view = view.take(usable_rows([view], columns=[label], needs_targets=chosen.needs_targets))
    candidates = candidate_layers(view, layers)
    chosen.require(view, candidates)
    classes, labels = encode_labels(view.table[label])
    warn_of_middle_targets(view, [chosen])
    if not column:
        warn_of_test_rows(view.table.drop(columns=label))
    final = final_split(view.table, seed, column)

    with connect(workers, scheduler) as cluster:
        problem = Problem(labels, len(classes), [final], keep_weights=True)
        search = Search(problem, cluster, Cache(None), layer_search)
        search.choose_device([kind], device)
        searches = [[layer] for layer in candidates] if layer_search == "average" else [list(candidates)]
        fits = [search.on_vectors(kind, view, chosen, among).fits[0] for among in searches]
    fold, kept = final[0], tuple(int(fit.layer) for fit in fits)
    heads = [fit.weights for fit in fits]
    weights = {name: np.stack([head[name] for head in heads], dtype=np.float32) for name in heads[0]}
    classifier = Classifier(kind, asdict(view.info), chosen, kept, label, tuple(classes), {}, weights)

    predicted = classifier.probabilities(view.take(fold.dev)).argmax(axis=1)
    training = {
        "dataset": view.dataset,
        "where": where_text(where),
        "split": f"column:{column}" if column else "",
        "layer_search": layer_search,
        "seed": seed,
    }
    training |= {"n_train": len(fold.train), "n_dev": len(fold.dev)}
    training["dev_accuracy"] = float(np.mean(predicted == labels[fold.dev]))
    record = training | {"dataset_hash": view.dataset_hash, "layerbank": __version__}
    if not np.isnan(fits[0].epoch):
        record["epochs"] = [int(fit.epoch) for fit in fits]
    if not np.isnan(fits[0].penalty):
        record["penalties"] = [fit.penalty for fit in fits]
    seen = view.table["sentence"].iloc[np.concatenate([fold.train, fold.dev])]
    record["sentence_hashes"] = " ".join(sorted(set(sentence_hashes(seen))))
    save(replace(classifier, training=record), out)
    named = {"model": view.model, "dataset": view.dataset, "probe": probe, "features": chosen.name}
    return pd.DataFrame([named | {"layers": spell_layers(kept)} | training])
