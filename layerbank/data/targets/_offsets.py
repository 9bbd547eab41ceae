"""Character offsets, as users and corpora write them."""

from __future__ import annotations

import re
from collections.abc import Iterable

from layerbank.data.raw import Raw, RowError
from layerbank.data.schema import SPANS_COLUMNS
from layerbank.data.table import Span, column_cells
from layerbank.data.targets.words import fold, splits_word
from layerbank.errors import LayerbankError
from layerbank.messages import quoted

# A spreadsheet takes 30:35 for a time, and saves it as 30:35:00.
_SPAN = re.compile(r"(\d{1,9})[-–:](\d{1,9})(?::00)?")
_PAIR = re.compile(r"\[(\d+), ?(\d+)\]")  # from a list of pairs in a typed file
_BETWEEN_SPANS = re.compile(r"[\s,;]+")
_ROWS_EXAMINED = 200
_NEARLY_ALL = 0.9  # a few mistyped offsets must not hide how the others are counted
# Other ways to count: what to add to a span's start and end, and how a message names the way.
_COUNTINGS = {
    (0, 1): "end at the target's last character",
    (-1, 0): "count from 1, and end at the target's last character",
    (-1, -1): "count from 1",
}


def count_spans(cell: str) -> int:
    """How many spans a cell has, without parsing it."""
    return cell.count(":") - cell.count(":00") + cell.count("-") + cell.count("–")


def check_spans(cell: str, text: str) -> tuple[Span, ...]:
    """The spans in a filled cell, which must lie in the text."""
    plain = _PAIR.sub(r"\1:\2", cell).strip("[] ") if cell[0] == "[" else cell
    spans = []
    for part in _BETWEEN_SPANS.split(plain):
        match = _SPAN.fullmatch(part)
        if not match:
            raise RowError(f"the spans {quoted(cell)} are not character offsets as in 4:8 13:20")
        start = int(match[1])
        end = int(match[2])
        if end > len(text):
            raise RowError(
                f"the span {part} lies outside the text, which has {len(text)} characters"
            )
        if not text[start:end].strip():
            raise RowError(f"the span {part} covers no word")
        spans.append((start, end))
    return tuple(spans)


def check_counting(raw: Raw) -> None:
    """Refuse offsets that mostly cut words, if counting another way makes them whole words."""
    table = raw.table.head(_ROWS_EXAMINED)
    for column, spans_column in SPANS_COLUMNS.items():
        columns = [column_cells(table, name) for name in (column, spans_column, "target")]
        cause = _miscounting(zip(*columns, strict=True))
        if cause:
            raise LayerbankError(
                f"In {raw.source}, the offsets in `{spans_column}` seem to {cause}. They must "
                "count from 0, and end after the target. If parts of words are meant, spell them "
                "in `target` too."
            )


def _miscounting(rows: Iterable[tuple[str, str, str]]) -> str:
    """How the offsets are counted, or "" if rightly. Each row has a text, spans and `target`."""
    given = []
    for text, cell, target in rows:
        for match in _SPAN.finditer(_PAIR.sub(r"\1:\2", cell)):
            start, end = map(int, match.groups())
            if text[start:end] not in target.split():  # else a part of a word is meant
                given.append((text, start, end, fold(target).split()))

    def shifted(to_start: int, to_end: int) -> list[tuple[str, list[str]]]:
        """The spans that become whole words, each as its word and its row's targets."""
        return [
            (fold(text[start + to_start : end + to_end]), targets)
            for text, start, end, targets in given
            if _is_whole(text, start + to_start, end + to_end)
        ]

    if 2 * len(shifted(0, 0)) >= len(given):
        return ""
    for shifts, cause in _COUNTINGS.items():
        words = shifted(*shifts)
        are_targets = all(word in targets for word, targets in words)
        if len(words) >= _NEARLY_ALL * len(given) and (are_targets or len(given) >= 3):
            return cause
    return ""


def _is_whole(text: str, start: int, end: int) -> bool:
    word = text[start:end]
    if not word or end > len(text) or word != word.strip():
        return False
    return not (splits_word(text, start) or splits_word(text, end))
