"""What all probes of a run share: the rows that they can use, their labels and their splits."""

from __future__ import annotations

import logging
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from layerbank.classify.features import has_targets
from layerbank.classify.folds import Fold, Split
from layerbank.classify.metrics import mark_spans
from layerbank.classify.task import Answer, Task
from layerbank.errors import LayerbankError
from layerbank.messages import listing
from layerbank.results.pairs import SECOND
from layerbank.store import View, arrays

if TYPE_CHECKING:
    from layerbank.results import Run

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Problem:
    """Here and in the probes, a "row" is what gets a label: a row of the views, or a word."""

    labels: np.ndarray  # [row]
    answer: Answer
    splits: Sequence[Split] = ()  # [seed]
    device: str = "cpu"
    keep_weights: bool = False
    balance: bool = False
    refit: bool = False
    penalty: float | None = None  # of the linear probe, unless the development rows choose it
    control: np.ndarray | None = None  # [row]: the labels of the control task
    is_control: bool = False  # its `labels` are those, and so it needs no shuffled ones

    @property
    def folds(self) -> list[tuple[int, int]]:
        """Every (position of the split, fold), in the order in which fits are listed."""
        return [
            (position, fold)
            for position, split in enumerate(self.splits)
            for fold in range(len(split))
        ]

    def final_rows(self, fold: Fold) -> np.ndarray:
        """The rows that the probe which is scored has been fitted on."""
        return fold.seen if self.refit else fold.train

    def weights(self, labels: np.ndarray) -> np.ndarray:
        """The weight of each training row, from its label. They average 1."""
        if not self.balance:
            return np.ones(len(labels))
        counts = np.bincount(labels)
        return len(labels) / (np.count_nonzero(counts) * counts[labels])

    def score(self, labels: np.ndarray, outputs: np.ndarray) -> float:
        """The accuracy of outputs [row, class] or, for numbers, r2."""
        return float(self.answer.row_scores(labels, self.answer.decide(outputs)).mean())


def check_column(view: View) -> None:
    """A row's label, group and targets belong to its first text."""
    first = arrays.schema(view).text_names[0]
    if view.column != first:
        raise LayerbankError(
            f"Probes read the column {first!r}, and this view is of {view.column!r}. "
            f"Give view.with_column({first!r})."
        )


def keep_usable(
    run: Run, answer: Answer, label: str, texts: Collection[str], with_targets: Collection[str]
) -> None:
    """Keep the rows that have a label and these texts, and a target in those `with_targets`."""
    check_column(run.views[0])
    keep_texts(run, texts)
    run.keep(answer.filled(run.table[label]), f"without a value in {label!r}")
    pooled = "pair:mean" if SECOND in with_targets else "pooled"
    keep_targets(run, with_targets, f"Use --features {pooled}.")


def keep_texts(run: Run, texts: Collection[str]) -> None:
    if SECOND in texts:
        run.keep(run.table[SECOND] != "", f"with an empty `{SECOND}`")
    for text in sorted(texts):
        run.keep_extracted(text)


def keep_targets(run: Run, texts: Collection[str], advice: str) -> None:
    for text in texts:
        run.keep(has_targets(run.views[0].with_column(text)), "without a target", advice)


def build_problem(
    run: Run, label: str, task: Task, split: Callable[[np.ndarray | None], list[Split]]
) -> tuple[pd.DataFrame, Problem]:
    """A line for each row or word, and the problem of predicting their labels.

    `split` divides the run's rows, given their classes if they have any.
    """
    view = run.views[0]
    examples = task.unit.examples(view)
    cells = task.unit.cells(view, label, task.answer, run.warn)
    labelled = task.answer.filled(cells)
    answer, found = task.answer.encode(cells[labelled])
    labels = np.zeros(len(cells), found.dtype)
    labels[labelled] = found
    rows = task.unit.rows(examples)
    if rows is None:
        return examples, Problem(labels, answer, split(labels if answer.names else None))

    if lacking := np.count_nonzero(~labelled):
        log.info("%s of %s words have no %s.", f"{lacking:,}", f"{len(cells):,}", label)
    _warn_of_broken_scheme(run, answer.names)
    splits = [each.of_words(rows, labelled) for each in split(None)]
    return examples, Problem(labels, answer, splits)


def control_labels(words: pd.Series, problem: Problem) -> np.ndarray:
    """[word]: Hewitt and Liang's control task. Each form keeps a random training word's label."""
    forms, distinct = pd.factorize(words, sort=True)
    seen = problem.labels[problem.splits[0].train]
    return np.random.default_rng(0).choice(seen, len(distinct))[forms]


def _warn_of_broken_scheme(run: Run, tags: Sequence[str]) -> None:
    if any(tag.startswith("B-") for tag in tags) and not mark_spans(tags):
        others = listing([tag for tag in tags if not mark_spans(["B", tag])], 3)
        run.warn(
            f"There is no span_f1, as {others} is not in the scheme BIO, BIOES, BILOU or BMES."
        )
