"""Which of a row's choices its `answer` names: by position from 0, by letter, label or text."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass

from layerbank.data.raw import Raw
from layerbank.data.table import whole_number
from layerbank.data.targets.words import fold
from layerbank.errors import LayerbankError
from layerbank.messages import counted, quoted

_POSITION = "a position from 0"
_LETTER = "a letter"
_LABEL = "a choice's label"
_TEXT = "a choice's text"
_FROM_1 = "a position from 1"  # only ever refused
# A few mistyped answers must not decide between two ways to read all the others.
_NEARLY_AS_MANY = 0.9


@dataclass(frozen=True)
class Question:
    """A row of multiple choice, as the table has it."""

    choices: list[str]  # "" where a row has fewer than the table has places
    labels: list[str]  # the table's own name for each choice, or none
    answer: str

    def readings(self) -> dict[str, int]:
        """The position that the answer names, for each way to read it that names a choice."""
        key = _key(self.answer)
        found = {_LABEL: _place(self.answer, self.labels), _TEXT: _place(self.answer, self.choices)}
        if re.fullmatch(r"\d{1,9}", key):
            found |= {_POSITION: int(key), _FROM_1: int(key) - 1}
        elif letter := re.fullmatch(r"\(?([a-z])[.)]?", key):
            found[_LETTER] = ord(letter[1]) - ord("a")
        filled = {place for place, choice in enumerate(self.choices) if choice}
        return {way: place for way, place in found.items() if place in filled}


def find_answers(raw: Raw, questions: Mapping[int, Question]) -> dict[int, int]:
    """By row, the position of the right choice. The rows for which there is none become bad.

    An answer such as 2 can be read in several ways, so the way that fits most rows decides.
    """
    readings = {row: question.readings() for row, question in questions.items()}
    fitting = Counter(way for found in readings.values() for way in found)
    from_1 = fitting.pop(_FROM_1, 0)
    most = max(fitting.values(), default=0)
    if from_1 > most:
        raise LayerbankError(
            f"In {raw.source}, the numbers in `answer` seem to count from 1. They must count from "
            "0: subtract 1 from each, or write them as letters."
        )
    usual = {way for way, count in fitting.items() if count >= _NEARLY_AS_MANY * most}
    answers = {}
    for row, question in questions.items():
        found = {way: place for way, place in readings[row].items() if way in usual}
        if len(_named(question, found)) > 1:
            raise _ambiguous(raw, row, question, found)
        # Among letters or texts, a stray number may be a mistyped text, or count from 1.
        found = found or {
            way: place for way, place in readings[row].items() if way not in (_POSITION, _FROM_1)
        }
        if len(_named(question, found)) == 1:
            answers[row] = min(found.values())
        else:
            raw.fault(row, _unmatched(question, usual))
    return answers


def _key(cell: str) -> str:
    return whole_number(" ".join(fold(cell).split()))


def _place(answer: str, names: list[str]) -> int:
    """Of the name that is spelt like the answer, else of the only one that looks like it, or -1."""
    if answer in names:
        return names.index(answer)
    for spell in (str.strip, _key):
        wanted = spell(answer)
        alike = {name for name in names if spell(name) == wanted}
        if len(alike) == 1:
            return names.index(alike.pop())
    return -1


def _named(question: Question, found: Mapping[str, int]) -> set[str]:
    return {question.choices[place] for place in found.values()}


def _ambiguous(raw: Raw, row: int, question: Question, found: Mapping[str, int]) -> LayerbankError:
    meanings = [f"{quoted(question.choices[place])} as {way}" for way, place in found.items()]
    clearer = "positions from 0" if _LETTER in found else "letters, with A for the first choice"
    return LayerbankError(
        f"In {raw.source}, `answer` can be read in two ways: in row {row + 1}, "
        f"{quoted(question.answer)} means {', and '.join(meanings)}. "
        f"Write the answers as {clearer}."
    )


def _unmatched(question: Question, usual: set[str]) -> str:
    if not question.answer.strip():
        return "`answer` is empty"
    choices = counted(sum(map(bool, question.choices)), "choice")
    ways = " or ".join(sorted(usual) or (_POSITION, _LETTER, _TEXT))
    return f"the answer {quoted(question.answer)} names none of the {choices}, as {ways}"
