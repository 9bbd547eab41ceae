"""Multiple choice. The right choice becomes `sentence`, the others its foils, and the question
their context. So a sentence and its foil are the case of two choices, for all that follows.
"""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Any

import pandas as pd

from layerbank.data._answers import Question, find_answers
from layerbank.data._printed import parse_printed
from layerbank.data.raw import (
    MAX_CHOICES,
    SURROGATE,
    Raw,
    RowError,
    as_text,
    check_size,
    set_aside,
)
from layerbank.data.schema import ANSWER, CHOICES, foil_columns
from layerbank.data.table import find_column, header_key
from layerbank.data.targets.words import is_unspaced
from layerbank.errors import LayerbankError
from layerbank.messages import listing

_QUESTION = "question"
_ROWS_EXAMINED = 200
_NO_LIST = 'is not a list of texts, as in ["yes", "no"]'


def has_choices(raw: Raw, columns: Mapping[str, str]) -> bool:
    """Whether the table is one of multiple choice. Raises if it only lacks the answers."""
    keys = set(map(header_key, raw.table.columns))
    if CHOICES not in keys:
        return False
    if "sentence" in raw.table and CHOICES not in columns:  # the two may be columns of its own
        cells = raw.table[find_column(raw.table, CHOICES, f"`{CHOICES}`")]
        return ANSWER in keys and bool(cells.str.match(r"\s*[\[{]").any())
    if ANSWER not in keys:
        raise LayerbankError(
            f"{raw.source} has `choices` but no `answer`. Name the column that tells the right "
            f"choice with --column answer=HEADER: the columns are {listing(raw.table, 30)}."
        )
    return True


def join_choices(raw: Raw, named: str) -> None:
    """Make the column that --column choices=a,b names: in each row, the choices by header."""
    headers = [find_column(raw.table, part, "--column") for part in named.split(",")]
    if len(set(headers)) < len(headers):
        raise LayerbankError(f"--column choices={named} names a column twice.")
    cells = []
    for choices in raw.table[headers].to_numpy().tolist():
        while raw.has_bare_na and choices[-1] == "NA" and len(choices) > 2:
            choices.pop()  # R's spelling of the choices that a row lacks
        cells.append(as_text(dict(zip(headers, choices, strict=False))))
    raw.set_column(named, cells)


def read_choices(raw: Raw, *, stands_alone: bool) -> None:
    """`stands_alone` is the user's word that the choices follow no question."""
    for name in (CHOICES, ANSWER):
        raw.table = raw.table.rename(columns={find_column(raw.table, name, f"`{name}`"): name})
    questions = _questions(raw)
    answers = find_answers(raw, questions)
    if not answers:
        row, reason = min(raw.faults.items())
        raise LayerbankError(f"No row of {raw.source} can be used. In row {row + 1}, {reason}.")
    ordered = {row: _right_first(questions[row].choices, place) for row, place in answers.items()}
    foils = foil_columns(max(map(len, ordered.values())) - 1)
    check_size(raw.source, len(raw.table), len({*raw.table.columns, "sentence", *foils}))
    names = ("sentence", *foils)
    cells = [dict(zip(names, ordered.get(row, ()), strict=False)) for row in raw.table.index]
    texts = pd.DataFrame(cells, raw.table.index, names, dtype=str).fillna("")

    _free_names(raw, texts)
    if not (raw.context or stands_alone):
        raw.context = _question_column(raw)
    if raw.context:
        _check_context(raw)
    raw.table = pd.concat([raw.table, texts], axis=1)
    raw.texts = list(dict.fromkeys([*texts.columns, *raw.texts]))
    raw.foils = foils
    raw.nested -= set(texts.columns)
    raw.has_words = False


def _questions(raw: Raw) -> dict[int, Question]:
    questions = {}
    for row, cell, answer in raw.table[[CHOICES, ANSWER]].itertuples():
        if row in raw.faults:
            continue
        try:
            questions[row] = Question(*_parse_choices(cell), answer)
        except RowError as error:
            raw.fault(row, f"`choices` {error}")
    return questions


def _parse_choices(cell: str) -> tuple[list[str], list[str]]:
    """A row's choices, and their labels if it has any."""
    values, labels = _with_labels(parse_printed(cell))
    if not all(isinstance(value, str | int | float | None) for value in values):
        raise RowError(_NO_LIST)
    choices = [text if text.strip() else "" for text in map(as_text, values)]
    count = sum(map(bool, choices))
    if not 2 <= count <= MAX_CHOICES:
        raise RowError(f"must have from 2 to {MAX_CHOICES} texts, and has {count:,}")
    if any(map(SURROGATE.search, choices)):
        raise RowError("holds half a character")
    return choices, list(map(as_text, labels))


def _with_labels(parsed: Any) -> tuple[list[Any], list[Any]]:
    match parsed:
        case {"text": list(texts), "label": list(labels)} if len(texts) == len(labels):  # as in ARC
            return texts, labels
        # Beside numbers, the keys are more likely the choices, and the values their scores.
        case dict() if all(isinstance(value, str | None) for value in parsed.values()):
            return list(parsed.values()), list(parsed)
        case [{"text": _, "label": _}, *_] if all(isinstance(item, dict) for item in parsed):
            return [item.get("text") for item in parsed], [item.get("label") for item in parsed]
        case list():
            return parsed, []
    raise RowError(_NO_LIST)


def _right_first(choices: list[str], answer: int) -> list[str]:
    wrong = filter(None, choices[:answer] + choices[answer + 1 :])
    return [choices[answer], *wrong]


def _free_names(raw: Raw, texts: pd.DataFrame) -> None:
    """Make way for the choices' columns. A table that layerbank wrote has these very columns."""
    for name in texts.columns.intersection(raw.table.columns):
        is_same = (raw.table[name] == texts[name]) | (texts["sentence"] == "")
        if name == raw.context:
            raw.context = set_aside(raw, name, "the choices take that name")
        elif is_same.all():
            del raw.table[name]
        elif name != "sentence":
            set_aside(raw, name, "the choices take that name")
        else:
            raise LayerbankError(
                f"{raw.source} has `choices` and `answer`, and also `sentence`. If that is the "
                "question, give --context sentence. To leave the choices aside, give "
                "--column other_choices=choices."
            )


def _question_column(raw: Raw) -> str:
    """The context of a table for which --context names none. Its lack would go unnoticed."""
    table = raw.table.head(_ROWS_EXAMINED)
    if _QUESTION in map(header_key, table.columns):
        return find_column(table, _QUESTION, f"`{_QUESTION}`")
    sources = {header_key(part) for named in raw.moved for part in named.split(",")}
    others = [name for name in table if header_key(name) not in {CHOICES, ANSWER, *sources}]
    prose = [name for name in others if table[name].map(_is_prose).mean() > 0.5]
    if prose:
        raise LayerbankError(
            f"{raw.source} has no column `question`, and has texts in {listing(prose)}. Name the "
            "one that the choices follow with --context. If they follow none, give --context ''."
        )
    return ""


def _check_context(raw: Raw) -> None:
    for row in raw.table.index[raw.table[raw.context].str.strip() == ""]:
        raw.fault(row, f"`{raw.context}` is empty, so the choices have no question")
    # A table may have a passage and a question, and --context names only one column.
    headers = [name for name in raw.table if header_key(name) == _QUESTION]
    if not headers:
        return
    rows = raw.table[[headers[0], raw.context]].head(_ROWS_EXAMINED).to_numpy()
    if not any(question.strip() in context for question, context in rows):
        raw.notes.append(
            f"The choices follow `{raw.context}`, and the model does not see `{headers[0]}`. "
            "For both, join them in one column."
        )


def _is_prose(cell: str) -> bool:
    return is_unspaced(cell) or re.search(r"\w\W*\s\W*\w|[?:]$", cell) is not None
