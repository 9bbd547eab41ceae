"""`classify predict`: label a dataset in a store with a saved classifier."""

from __future__ import annotations

import logging
import os
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from layerbank import results
from layerbank.classify._classifier import (
    Classifier,
    load,
    output_file,
    sentence_hashes,
    trained_on,
)
from layerbank.classify.features import has_targets, warn_of_middle_targets
from layerbank.classify.metrics import mark_spans, span_f1
from layerbank.classify.task import Words
from layerbank.data.table import is_word_column
from layerbank.errors import LayerbankError
from layerbank.messages import listing
from layerbank.store import as_store, bulk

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

    A classifier that was trained on words gives a line for each word.
    Where there are labels, the table's `attrs["score"]` holds `n` with `accuracy`, `macro_f1` and, for
    BIO tags, `span_f1`; or for numbers with `r2`, `pearson` and `spearman`.
    """
    saved = load(classifier)
    path = None if out is None else output_file(out, "predictions.csv")
    bank = as_store(bank)
    view = _view_of_model(saved, bank.views([model] if model else None, dataset, where=where))
    view = bank.view(view.model, view.dataset, where=where, site=saved.record.site)
    info = bulk.dataset_info(view)
    if (bool(info.context), info.conversations) != (
        bool(saved.record.context),
        saved.record.conversations,
    ):
        log.warning(
            "%s and the classifier's training data differ in whether their texts have a context, so the "
            "predictions may be poor. Extract it with --for CLASSIFIER.",
            view.dataset,
        )
    run = results.Run("predict", [view], {}, {})
    run.keep_extracted()
    if saved.features.needs_targets:
        advice = "Extract them with their targets marked, or train a classifier on pooled vectors."
        run.keep(has_targets(run.views[0]), "without a target", advice)
    run.warn_of_left_out()
    [usable] = run.views
    saved.features.require(usable, saved.record.layers)
    warn_of_middle_targets(view, [saved.features])
    width = saved.features.width(view)
    if width != saved.inputs:
        raise LayerbankError(
            f"{classifier} has weights for {saved.inputs} inputs, but the vectors that it reads have {width} "
            "values. Train it again."
        )

    answer, unit = saved.task.answer, saved.task.unit
    if unit == Words():  # only the words of usable rows have a line
        labelled, examples = usable, unit.examples(usable)
        table, lines = (
            examples.filter(["id", "sentence", "position", "word"]),
            np.arange(len(examples)),
        )
    else:
        labelled, examples = view, unit.examples(view)
        table = examples.filter(["id", "sentence", "idiom"])
        lines = np.flatnonzero(
            view.valid & (has_targets(view) | (not saved.features.needs_targets))
        )
    if saved.record.label in labelled.table and is_word_column(
        labelled.table, saved.record.label
    ) == (unit == Words()):
        table["actual"] = unit.cells(labelled, saved.record.label, answer)
    outputs = np.full((len(table), answer.size), np.nan)
    outputs[lines] = saved.outputs(usable)
    table = table.join(answer.predictions(outputs))
    if "actual" in table and len(known := _known(saved, table.iloc[lines])):
        table.attrs["score"] = _score(saved, table, known, unit.rows(examples), outputs)
        scored = table.iloc[known].drop_duplicates("id")["sentence"]
        trained = trained_on(saved, bank, view)
        if seen := sum(each in trained for each in sentence_hashes(scored)):
            log.warning(
                "%s of the %s scored rows have a sentence that the classifier was trained on, which inflates "
                "the score. Choose held-out rows with --where or --dataset.",
                *(f"{seen:,}", f"{len(scored):,}"),
            )
    if path:
        results.write_csv(table, path)
    return table


def _view_of_model(saved: Classifier, views: Sequence[View]) -> View:
    for view in views:
        if view.info.id == saved.record.model["id"]:
            return view
    others = ", ".join(f"{view.model} (id {view.info.id[:12]})" for view in views)
    name = saved.record.model["name"] + (
        f"@{saved.record.model['revision']}" if saved.record.model["revision"] else ""
    )
    raise LayerbankError(
        f"The classifier reads the vectors of {saved.record.model['label']} (id {saved.record.model['id'][:12]}), "
        f"not those of {others}. "
        f"Extract {views[0].dataset} with {name}, with the same weights and settings as for training; "
        "`layerbank extract --for CLASSIFIER` chooses them for you."
    )


def _known(saved: Classifier, table: pd.DataFrame) -> np.ndarray:
    """The index of the lines that have a label which the classifier could predict."""
    actual = table["actual"][saved.task.answer.filled(table["actual"])]
    _, known = saved.task.answer.read(actual)
    if not known.all():
        log.warning(
            "Rows labelled %s are not scored, as the classifier knows only %s.",
            listing(sorted(set(actual[~known])), 5),
            listing(saved.record.classes, 5) or "numbers",
        )
    return actual.index[known].to_numpy()


def _score(
    saved: Classifier,
    table: pd.DataFrame,
    known: np.ndarray,
    rows: np.ndarray | None,
    outputs: np.ndarray,
) -> dict[str, float]:
    answer = saved.task.answer
    labels, predicted = answer.read(table["actual"].iloc[known])[0], answer.decide(outputs[known])
    score = {"n": len(known), answer.score: float(answer.merits(labels, predicted).mean())}
    score |= answer.further(labels, predicted, None)
    if rows is not None and saved.record.classes:
        # A span of a kind that the classifier never saw counts as missed.
        words = table[table["actual"] != ""]
        if mark_spans(tags := sorted({*words["actual"], *saved.record.classes})):
            labels, predicted = (
                pd.Index(tags).get_indexer(words[name]) for name in ("actual", "predicted")
            )
            score["span_f1"] = span_f1(labels, predicted, tags, rows[words.index])
    return score
