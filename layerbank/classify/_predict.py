"""`classify predict`: label a dataset in a store with a saved classifier."""

from __future__ import annotations

import logging
import os
from collections.abc import Sequence
from typing import cast

import numpy as np
import pandas as pd

from layerbank import results
from layerbank.classify._classifier import Classifier, load, output_file, was_trained_on
from layerbank.classify._derived import at_trained_site
from layerbank.classify.features import holds_pairs
from layerbank.classify.metrics import mark_spans, span_f1
from layerbank.classify.problem import check_column, keep_targets, keep_texts
from layerbank.classify.task import Words
from layerbank.errors import LayerbankError
from layerbank.messages import listing
from layerbank.options import Where, checks_arguments, common
from layerbank.results.pairs import FIRST, SECOND
from layerbank.store import StoreLike, View, arrays, open_views

log = logging.getLogger(__name__)


@checks_arguments
def predict(
    classifier: common.Path,
    store: StoreLike,
    *,
    out: common.Path | None = None,
    model: common.Path | None = None,
    dataset: common.Dataset = None,
    where: common.Where = None,
) -> pd.DataFrame:
    """Return each row's predicted class and probabilities, and write them to the CSV file `out`.

    A classifier that was trained on words gives a line for each word. Where there are labels, the
    table's `attrs["score"]` holds `n` with `accuracy`, `macro_f1`, the baseline `majority` and, for
    BIO tags, `span_f1`; or for numbers with `r2`, `pearson` and `spearman`.
    """
    saved = load(classifier)
    path = None if out is None else output_file(out, "predictions.csv")
    models = [os.fspath(model)] if model else None
    views = open_views(store, models, dataset, where=cast(Where | None, where))  # now parsed
    view = at_trained_site(saved.record, _view_of_model(saved, views))
    check_column(view)
    _warn_of_other_context(saved, view)
    usable, is_usable = _usable_rows(saved, view)
    width = saved.features.width(view)
    if width != saved.inputs:
        raise LayerbankError(
            f"{classifier} has weights for {saved.inputs} inputs, but the vectors that it reads "
            f"have {width} values. Train it again."
        )

    answer = saved.task.answer
    unit = saved.task.unit
    label = saved.record.label
    per_word = isinstance(unit, Words)
    listed = usable if per_word else view  # an unusable row has a line, and its words have none
    examples = unit.examples(listed)
    schema = arrays.schema(view)
    table = examples.filter(["id", *saved.features.texts, "position", "word"])
    if schema.group and not per_word:
        table[schema.group] = view.table[schema.group]
    lines = np.arange(len(table)) if per_word else np.flatnonzero(is_usable)
    if label in listed.table and (label in schema.word_columns) == per_word:
        table["actual"] = unit.cells(listed, label, answer, log.warning)
    outputs = np.full((len(table), answer.size), np.nan)
    outputs[lines] = saved.outputs(usable)
    table = table.join(answer.predictions(outputs))

    scored = _with_known_labels(saved, table.iloc[lines]) if "actual" in table else lines[:0]
    if len(scored):
        rows = unit.rows(examples)
        table.attrs["score"] = _score(saved, table["actual"].iloc[scored], outputs[scored])
        if rows is not None and saved.record.classes:
            table.attrs["score"] |= _span_score(saved, table, rows)
        _warn_of_trained_rows(
            saved, listed.take(scored if rows is None else np.unique(rows[scored]))
        )
    if path:
        results.write_csv(table, path)
    return table


def _view_of_model(saved: Classifier, views: Sequence[View]) -> View:
    model = saved.record.model
    for view in views:
        if model["id"] in (view.info.id, view.info.formerly):
            return view
    others = "; ".join(map(_described, views))
    name = f"{model['name']}@{model['revision']}" if model["revision"] else model["name"]
    raise LayerbankError(
        f"The classifier reads the vectors of {model['label']} (id {model['id'][:12]}), not those "
        f"of {others}. Extract {views[0].dataset} with {name}, with the same weights, start token "
        "and other settings as for training; `layerbank extract --for CLASSIFIER` chooses them."
    )


def _described(view: View) -> str:
    details = filter(None, [f"id {view.info.id[:12]}", view.info.convention])
    return f"{view.model} ({', '.join(details)})"


def _usable_rows(saved: Classifier, view: View) -> tuple[View, np.ndarray]:
    """The rows that have the classifier's vectors, as a view and as a mask."""
    features = saved.features
    if features.pairs and not holds_pairs(view):
        raise LayerbankError(
            f"The classifier compares two texts, and the rows of {view.dataset} have one. Extract "
            f"a table with the columns `{FIRST}` and `{SECOND}`."
        )
    run = results.Run("predict", [view], {}, {})
    keep_texts(run, features.texts)
    advice = "Extract them with their targets marked, or train a classifier on pooled vectors."
    keep_targets(run, features.texts_with_targets, advice)
    run.warn_of_left_out()
    [usable] = run.views
    features.require(usable, saved.record.layers)
    return usable, np.isin(view.rows, usable.rows)


def _warn_of_other_context(saved: Classifier, view: View) -> None:
    trained = saved.record
    given = arrays.schema(view)
    if bool(given.context) != bool(trained.context) or given.conversations != trained.conversations:
        log.warning(
            "%s and the classifier's training data differ in whether their texts have a context, "
            "so the predictions may be poor. Extract it with --for CLASSIFIER.",
            view.dataset,
        )


def _warn_of_trained_rows(saved: Classifier, scored: View) -> None:
    if seen := np.count_nonzero(was_trained_on(saved, scored)):
        log.warning(
            "%s of the %s scored rows have a sentence that the classifier was trained on, which "
            "inflates the score. Choose held-out rows with --where or --dataset.",
            *(f"{seen:,}", f"{len(scored):,}"),
        )


def _with_known_labels(saved: Classifier, table: pd.DataFrame) -> np.ndarray:
    """The index of the lines that have a label which the classifier could predict."""
    answer = saved.task.answer
    actual = table["actual"][answer.filled(table["actual"])]
    _, known = answer.read(actual)
    if not known.all():
        log.warning(
            "Rows labelled %s are not scored, as the classifier knows only %s.",
            listing(sorted(set(actual[~known])), 5),
            listing(saved.record.classes, 5) or "numbers",
        )
    return actual.index[known].to_numpy()


def _score(saved: Classifier, actual: pd.Series, outputs: np.ndarray) -> dict[str, float]:
    answer = saved.task.answer
    labels, _ = answer.read(actual)
    predicted = answer.decide(outputs)
    score = {"n": len(labels), answer.score: float(answer.row_scores(labels, predicted).mean())}
    score |= answer.other_scores(labels, predicted, None)
    if answer.names:
        score["majority"] = float(np.bincount(labels).max() / len(labels))
    return score


def _span_score(saved: Classifier, table: pd.DataFrame, rows: np.ndarray) -> dict[str, float]:
    """A span of a kind that the classifier never saw counts as missed."""
    words = table[table["actual"] != ""]
    tags = sorted({*words["actual"], *saved.record.classes})
    if not mark_spans(tags):
        return {}
    labels = pd.Index(tags).get_indexer(words["actual"])
    predicted = pd.Index(tags).get_indexer(words["predicted"])
    return {"span_f1": span_f1(labels, predicted, tags, rows[words.index])}
