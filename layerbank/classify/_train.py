"""`classify train`: fit one classifier on a dataset and save it."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from layerbank._version import __version__
from layerbank.classify._cache import Cache
from layerbank.classify._classifier import PROBES, Classifier, check_destination, save
from layerbank.classify._options import LAYER_SEARCHES, check_choice
from layerbank.classify._search import Search
from layerbank.classify._tasks import Problem
from layerbank.classify.inputs._features import FeatureSet, default_sets, unit_rows, warn_of_middle_targets
from layerbank.classify.inputs._folds import final_split, warn_of_test_rows
from layerbank.classify.inputs._rows import candidate_layers, encode_labels, usable_rows
from layerbank.classify.inputs._sentences import sentence_hashes
from layerbank.classify.probes._linear import linear_weights
from layerbank.cluster import choose_device, connect
from layerbank.data.table import find_column
from layerbank.errors import LayerbankError
from layerbank.results import where_text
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
    probe: str = "mlp",
    features: str | None = None,
    layers: Sequence[int] | None = None,
    layer_search: str = "linear",
    seed: int = 0,
    label: str = "label",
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
    check_choice("--probe", probe, PROBES)
    check_choice("--layer-search", layer_search, LAYER_SEARCHES)
    if seed < 0:
        raise LayerbankError(f"--seed must be 0 or more, not {seed}.")
    if split is not None and not split.startswith("column:"):
        raise LayerbankError(f"A saved classifier takes only --split column:NAME, not {split!r}.")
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
        search = Search(
            Problem(labels, len(classes), [final]), cluster, Cache(None), layer_search, keep_weights=True
        )
        if probe == "mlp":
            [search.device] = cluster.map(choose_device, [(device,)])  # as the workers see it
        run = search.mlp if probe == "mlp" else search.linear
        searches = [[layer] for layer in candidates] if layer_search == "average" else [list(candidates)]
        fits = [run(view, chosen, among).fits[0] for among in searches]
    fold, kept = final[0], tuple(int(fit.layer) for fit in fits)
    heads = [
        fit.weights
        or linear_weights(unit_rows(chosen.read(view, layer)), labels, len(classes), fold, fit.penalty)
        for fit, layer in zip(fits, kept, strict=True)
    ]
    weights = {name: np.stack([head[name] for head in heads], dtype=np.float32) for name in heads[0]}
    identity = {key: getattr(view.info, key) for key in ("id", "label", "name", "revision")}
    classifier = Classifier(probe, identity, chosen, kept, label, tuple(classes), {}, weights)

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
    if probe == "mlp":
        record["epochs"] = [int(fit.epoch) for fit in fits]
    else:
        record["penalties"] = [fit.penalty for fit in fits]
    seen = view.table["sentence"].iloc[np.concatenate([fold.train, fold.dev])]
    record["sentence_hashes"] = " ".join(sorted(set(sentence_hashes(seen))))
    save(replace(classifier, training=record), out)
    named = {"model": view.model, "dataset": view.dataset, "probe": probe, "features": chosen.name}
    return pd.DataFrame([named | {"layers": spell_layers(kept)} | training])
