"""`classify predict`: label a dataset in a store with a saved classifier."""

from __future__ import annotations

import logging
import os
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from layerbank import results
from layerbank.classify._classifier import Classifier, load
from layerbank.classify._tables import macro_f1
from layerbank.classify.inputs._features import warn_of_middle_targets
from layerbank.classify.inputs._rows import usable_rows
from layerbank.classify.inputs._sentences import sentence_hashes
from layerbank.errors import LayerbankError
from layerbank.store import as_store

if TYPE_CHECKING:
    from layerbank.store import Store, View

log = logging.getLogger(__name__)


def predict(
    classifier: str | os.PathLike[str],
    bank: Store | str | os.PathLike[str],
    *,
    out: str | os.PathLike[str] | None = None,
    model: str | None = None,
    dataset: str | None = None,
    where: Mapping[str, str | Sequence[str]] | None = None,
) -> pd.DataFrame:
    """Return each row's predicted class and its probabilities, and write them to the CSV file `out`.

    Where rows have labels, the table's `attrs["score"]` holds `n`, `accuracy` and `macro_f1`.
    """
    saved = load(classifier)
    if out is not None:
        if "://" in str(out) or Path(out).is_dir():
            raise LayerbankError(f"--out must be a local file, such as predictions.csv, not {out}.")
        results.folder(Path(out).parent)
    bank = as_store(bank)
    view = _own_view(saved, bank.views([model] if model else None, dataset, where=where))
    advice = "Extract them with their targets marked, or train a classifier on pooled vectors."
    rows = usable_rows([view], columns=[], needs_targets=saved.features.needs_targets, without_targets=advice)
    saved.features.require(view.take(rows), saved.layers)
    warn_of_middle_targets(view, [saved.features])
    width = saved.features.width(view)
    if width != saved.inputs:
        raise LayerbankError(
            f"{classifier} takes {saved.inputs} values, not the {width} of its features. Train it again."
        )

    probabilities = np.full((len(view), len(saved.classes)), np.nan)
    probabilities[rows] = saved.probabilities(view.take(rows))
    predicted = np.full(len(view), "", dtype=object)
    predicted[rows] = np.array(saved.classes, dtype=object)[probabilities[rows].argmax(axis=1)]
    source = view.table.reset_index(drop=True)
    table = source[[column for column in ("id", "sentence", "idiom") if column in source]].copy()
    if saved.label in source:
        table["actual"] = source[saved.label]
    table["predicted"] = predicted
    table = table.join(pd.DataFrame(probabilities, columns=[f"p_{name}" for name in saved.classes]))
    if "actual" in table and (score := _score(saved, table.iloc[rows])):
        table.attrs["score"] = score
        scored = table.iloc[rows].loc[lambda own: own["actual"].isin(saved.classes), "sentence"]
        trained = _trained_on(saved, bank, view)
        if seen := sum(each in trained for each in sentence_hashes(scored)):
            log.warning(
                "%s of the %s scored rows have a sentence that the classifier was trained on, which inflates "
                "the score. Choose held-out rows with --where or --dataset.",
                *(f"{seen:,}", f"{len(scored):,}"),
            )
    if out is not None:
        results.write_csv(table, out)
    return table


def _own_view(saved: Classifier, views: Sequence[View]) -> View:
    for view in views:
        if view.info.id == saved.model["id"]:
            return view
    others = ", ".join(f"{view.model} (id {view.info.id[:12]})" for view in views)
    name = saved.model["name"] + (f"@{saved.model['revision']}" if saved.model["revision"] else "")
    raise LayerbankError(
        f"The classifier reads the vectors of {saved.model['label']} (id {saved.model['id'][:12]}), "
        f"not those of {others}. "
        f"Extract {views[0].dataset} with {name}, with the same weights and settings as for training."
    )


def _trained_on(saved: Classifier, bank: Store, view: View) -> set[str]:
    """Hashes of the training and development sentences, as far as they can be known."""
    if "sentence_hashes" in saved.training:
        return set(str(saved.training["sentence_hashes"]).split())
    # Release 1 recorded only the dataset and the --where that it trained on.
    if view.dataset_hash == saved.training.get("dataset_hash"):
        conditions = [
            part.partition("=") for part in str(saved.training.get("where", "")).split("; ") if part
        ]
        where = {column: values.split(",") for column, _, values in conditions}
        with suppress(LayerbankError):  # the text is ambiguous if a value has a comma
            return set(sentence_hashes(bank.view(view.model, view.dataset, where=where).table["sentence"]))
    return set()


def _score(saved: Classifier, table: pd.DataFrame) -> dict[str, float] | None:
    labelled = table[table["actual"] != ""]
    unknown = sorted(set(labelled["actual"]) - set(saved.classes))
    if unknown:
        log.warning(
            "Rows labelled %s are not scored, as the classifier knows only %s.",
            *(", ".join(map(repr, names[:5])) for names in (unknown, saved.classes)),
        )
    scored = labelled[labelled["actual"].isin(saved.classes)]
    if scored.empty:
        return None
    actual, predicted = (
        pd.Index(saved.classes).get_indexer(scored[name]) for name in ("actual", "predicted")
    )
    accuracy = float(np.mean(actual == predicted))
    return {"n": len(scored), "accuracy": accuracy, "macro_f1": macro_f1(actual, predicted)}
