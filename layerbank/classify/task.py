"""A probe's task: whether it predicts classes or numbers, and whether for rows or for words."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from scipy.special import softmax

from layerbank.classify.features import holds_pairs, target_spans
from layerbank.classify.metrics import macro_f1, mark_spans, span_f1
from layerbank.data.numbers import as_numbers, is_missing
from layerbank.data.table import find_column
from layerbank.errors import LayerbankError
from layerbank.messages import listing
from layerbank.results import stats
from layerbank.results.classes import refuse_missing_as_class, word_tags
from layerbank.results.pairs import SECOND
from layerbank.store import arrays

if TYPE_CHECKING:
    from layerbank.store import View

MAX_CLASSES = 1000

Warn = Callable[[str], None]


@dataclass(frozen=True)
class Classes:
    """In arrays, a label is a position among `names`. Outputs are probabilities [row, class]."""

    names: tuple[str, ...] = ()  # sorted; none until `encode` has seen the labels
    flag = ""
    score = "accuracy"  # its column in the results
    group_score = "accuracy"  # the same in classify_groups
    least = 0.0  # the lowest score
    title = "Accuracy"  # in the report
    finding = "Classifying {}: the highest accuracy"

    @property
    def size(self) -> int:
        return len(self.names)

    def filled(self, cells: pd.Series) -> np.ndarray:
        return (cells != "").to_numpy()

    def encode(self, cells: pd.Series) -> tuple[Classes, np.ndarray]:
        labels, found = pd.factorize(cells, sort=True)
        names = tuple(str(name) for name in found)
        _refuse_continuous(names, str(cells.name))
        refuse_missing_as_class(cells)
        if len(names) < 2:
            held = f"only {names[0]!r}" if names else "no labels"
            raise LayerbankError(
                f"Column {cells.name!r} has {held}, and a classifier needs two classes. "
                "Choose more rows, or give --label another column."
            )
        if len(names) > min(MAX_CLASSES, len(cells) / 2):
            raise LayerbankError(
                f"Column {cells.name!r} has {len(names):,} different values in {len(cells):,} "
                f"rows. The limit is {MAX_CLASSES:,} classes and one for every two rows: merge "
                "some, or change --label."
            )
        return Classes(names), labels

    def read(self, cells: pd.Series) -> tuple[np.ndarray, np.ndarray]:
        """The labels of new cells, and which of them are known."""
        labels = pd.Index(self.names).get_indexer(cells)
        return labels, labels >= 0

    def targets(self, labels: np.ndarray) -> np.ndarray:
        """What a regression is fitted to: [..., row] to [..., class, row]."""
        return labels[..., None, :] == np.arange(self.size)[:, None]

    def sums(self, labels: np.ndarray, groups: np.ndarray, count: int) -> np.ndarray:
        """[group, class]: the sum of each group's `targets`."""
        cells = groups * self.size + labels
        return np.bincount(cells, minlength=count * self.size).reshape(count, -1)

    def outputs(self, scores: np.ndarray) -> np.ndarray:
        return softmax(scores.astype(np.float64), axis=1)

    def decide(self, outputs: np.ndarray) -> np.ndarray:
        return outputs.argmax(axis=1).astype(np.int16)

    def row_scores(self, labels: np.ndarray, predicted: np.ndarray) -> np.ndarray:
        """Each row's part in the `score`, which is their mean."""
        return predicted == labels

    def by_group(
        self, labels: np.ndarray, predicted: np.ndarray, groups: np.ndarray
    ) -> pd.DataFrame:
        """[group, seed]: the `group_score` of predictions [seed, row]."""
        return pd.DataFrame((predicted == labels).T).groupby(groups).mean()

    def other_scores(
        self, labels: np.ndarray, predicted: np.ndarray, rows: np.ndarray | None
    ) -> dict[str, float]:
        """The scores besides `score`. For words, `rows` says which row each is in."""
        scores = {"macro_f1": macro_f1(labels, predicted)}
        if rows is not None and mark_spans(self.names):
            scores["span_f1"] = span_f1(labels, predicted, self.names, rows)
        return scores

    def row_columns(
        self, labels: np.ndarray, outputs: np.ndarray, correct: np.ndarray
    ) -> dict[str, Any]:
        """The columns of classify_rows."""
        names = np.array(self.names, dtype=object)
        return {
            "actual": names[labels],
            "predicted": names[outputs.argmax(axis=1)],
            "confidence": outputs.max(axis=1),
            "correct": correct,
        }

    def predictions(self, outputs: np.ndarray) -> pd.DataFrame:
        """The columns of `predict`. A row without outputs has NaN."""
        table = pd.DataFrame(outputs, columns=[f"p_{name}" for name in self.names])
        predicted = np.array(self.names, dtype=object)[outputs.argmax(axis=1)]
        table.insert(0, "predicted", np.where(np.isnan(outputs[:, 0]), "", predicted))
        return table


@dataclass(frozen=True)
class Numbers:
    """The methods of `Classes`, for labels that are numbers. Outputs are [row, 1]."""

    names = ()
    size = 1
    flag = "--numeric"
    score = "r2"
    group_score = "rmse"  # a group's own r2 would measure how little its labels vary
    least = -np.inf
    title = "R²"
    finding = "Predicting {}: the highest R²"

    def filled(self, cells: pd.Series) -> np.ndarray:
        return ~is_missing(cells)

    def encode(self, cells: pd.Series) -> tuple[Numbers, np.ndarray]:
        numbers, known = self.read(cells)
        if not known.all():
            raise LayerbankError(
                f"--numeric needs numbers such as 3 or 0.25, and column {cells.name!r} has "
                f"{listing(cells[~known].unique(), 3)}. Correct them, or leave out --numeric."
            )
        if len(np.unique(numbers)) < 2:
            raise LayerbankError(
                f"Column {cells.name!r} does not vary, so there is nothing to predict. "
                "Choose more rows, or give --label another column."
            )
        return self, numbers

    def read(self, cells: pd.Series) -> tuple[np.ndarray, np.ndarray]:
        numbers = as_numbers(cells)
        return numbers, np.isfinite(numbers)

    def targets(self, labels: np.ndarray) -> np.ndarray:
        return labels[..., None, :]

    def sums(self, labels: np.ndarray, groups: np.ndarray, count: int) -> np.ndarray:
        return np.bincount(groups, labels, count)[:, None]

    def outputs(self, scores: np.ndarray) -> np.ndarray:
        return scores

    def decide(self, outputs: np.ndarray) -> np.ndarray:
        return outputs[:, 0]

    def row_scores(self, labels: np.ndarray, predicted: np.ndarray) -> np.ndarray:
        variance = labels.var() if np.ptp(labels) else np.nan
        return 1 - np.square(predicted - labels) / variance

    def by_group(
        self, labels: np.ndarray, predicted: np.ndarray, groups: np.ndarray
    ) -> pd.DataFrame:
        return pd.DataFrame(np.square(predicted - labels).T).groupby(groups).mean() ** 0.5

    def other_scores(
        self, labels: np.ndarray, predicted: np.ndarray, rows: np.ndarray | None
    ) -> dict[str, float]:
        return {
            "pearson": stats.pearson(labels, predicted),
            "spearman": stats.spearman(labels, predicted),
        }

    def row_columns(
        self, labels: np.ndarray, outputs: np.ndarray, correct: np.ndarray
    ) -> dict[str, Any]:
        """Under names of their own, since the file may hold classes too."""
        return {"actual_value": labels, "predicted_value": outputs[:, 0]}

    def predictions(self, outputs: np.ndarray) -> pd.DataFrame:
        return pd.DataFrame(outputs, columns=["predicted"])


@dataclass(frozen=True)
class Rows:
    """Each row has a label."""

    flag = ""
    name = "row"
    marked = "Targets"  # what an example's `spans` hold

    def label_column(self, view: View, name: str) -> str:
        label = find_column(view.table.columns, name, "--label")
        if label in arrays.schema(view).word_columns:
            raise LayerbankError(f"Column {label!r} has a value for each word. Add --per-word.")
        return label

    def examples(self, view: View) -> pd.DataFrame:
        """A line for each thing that gets a label."""
        table = view.table[["id", "sentence"]].assign(spans=target_spans(view))
        if holds_pairs(view):
            table[SECOND] = view.table[SECOND]
            table[f"{SECOND}_spans"] = target_spans(view.with_column(SECOND))
        return table

    def rows(self, examples: pd.DataFrame) -> np.ndarray | None:
        """[example]: the row that it is a part of, or None if examples are whole rows."""
        return None

    def cells(self, view: View, label: str, answer: Answer, warn: Warn) -> pd.Series:
        """[example]: its label as the table has it."""
        return view.table[label]


@dataclass(frozen=True)
class Words:
    """The methods of `Rows`, for a label on each word."""

    flag = "--per-word"
    name = "word"
    marked = "Words"

    def label_column(self, view: View, name: str) -> str:
        columns = arrays.schema(view).word_columns
        if not columns:
            raise LayerbankError(
                "--per-word needs a label for each word, and this dataset has none. Extract a "
                "CoNLL file, or a table with a list of words and a list of tags in each row."
            )
        named = [column for column in columns if column.casefold() == name.casefold()]
        if not named:
            raise LayerbankError(
                f"With --per-word, --label must name a word column, not {name!r}. "
                f"This dataset has {listing(columns)}."
            )
        return find_column(named, name, "--label")

    def examples(self, view: View) -> pd.DataFrame:
        words = arrays.words(view)
        table = view.table.filter(["id", "sentence"]).iloc[words.rows].reset_index(drop=True)
        table["row"] = words.rows
        table["position"] = words.positions
        spans = list(map(slice, words.starts.tolist(), words.stops.tolist()))
        table["spans"] = [f"{span.start}:{span.stop}" for span in spans]
        table["word"] = [text[span] for text, span in zip(table["sentence"], spans, strict=True)]
        if "form" in arrays.schema(view).word_columns:  # "a" and "el" both have the span of "al"
            shared = table.duplicated(["row", "spans"], keep=False)
            forms = arrays.word_cells(view, "form")
            table["word"] = table["word"].mask(shared & (forms != ""), forms)
        return table

    def rows(self, examples: pd.DataFrame) -> np.ndarray | None:
        return examples["row"].to_numpy()

    def cells(self, view: View, label: str, answer: Answer, warn: Warn) -> pd.Series:
        cells = arrays.word_cells(view, label)
        return cells if isinstance(answer, Numbers) else word_tags(cells, warn)


Answer = Classes | Numbers


@dataclass(frozen=True)
class Task:
    answer: Answer
    unit: Rows | Words

    @classmethod
    def of(cls, numeric: bool, per_word: bool, classes: Sequence[str] = ()) -> Task:
        answer = Numbers() if numeric else Classes(tuple(classes))
        return cls(answer, Words() if per_word else Rows())

    @property
    def has_control(self) -> bool:
        """Whether a probe is trained on a control task too. It is defined for tags alone."""
        return isinstance(self.unit, Words) and isinstance(self.answer, Classes)


def _refuse_continuous(names: Sequence[str], column: str) -> None:
    numbers = np.asarray(pd.to_numeric(names, errors="coerce"), dtype=float)
    is_number = np.isfinite(numbers)
    is_fraction = is_number & (numbers != np.round(numbers))
    if is_fraction.any() and is_number.mean() > 0.5:
        example = names[int(is_fraction.argmax())]
        raise LayerbankError(
            f"Column {column!r} holds continuous values, such as {example}. "
            "Add --numeric, bin them into classes, or give --label another column."
        )
