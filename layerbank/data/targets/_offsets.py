"""Character offsets, as users and corpora write them."""

from __future__ import annotations

import re

from layerbank.data.raw import Raw, RowError
from layerbank.data.table import Span, column_cells
from layerbank.data.targets.words import splits_word
from layerbank.errors import LayerbankError
from layerbank.messages import quoted

# A spreadsheet takes 30:35 for a time, and saves it as 30:35:00.
_SPAN = re.compile(r"(\d{1,9})[-–:](\d{1,9})(?::00)?")
_PAIR = re.compile(r"\[(\d+), ?(\d+)\]")  # from a list of pairs in a typed file
_BETWEEN_SPANS = re.compile(r"[\s,;]+")
_ROWS_EXAMINED = 200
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
    """Refuse offsets that mostly cut words, if counting another way makes them all whole words."""
    table = raw.table.head(_ROWS_EXAMINED)
    columns = [column_cells(table, name) for name in ("sentence", "spans", "target")]
    given = []
    for text, cell, target in zip(*columns, strict=True):
        for match in _SPAN.finditer(_PAIR.sub(r"\1:\2", cell)):
            start, end = map(int, match.groups())
            if text[start:end] not in target.split():  # else a part of a word is meant
                given.append((text, start, end))

    def whole_words(to_start: int, to_end: int) -> int:
        return sum(_is_whole(text, start + to_start, end + to_end) for text, start, end in given)

    if len(given) < 3 or 2 * whole_words(0, 0) >= len(given):
        return
    for shifts, cause in _COUNTINGS.items():
        if whole_words(*shifts) == len(given):
            raise LayerbankError(
                f"In {raw.source}, the offsets in `spans` seem to {cause}. They must count from 0, "
                "and end after the target. If parts of words are meant, spell them in `target` too."
            )


def _is_whole(text: str, start: int, end: int) -> bool:
    word = text[start:end]
    if not word or end > len(text) or word != word.strip():
        return False
    return not (splits_word(text, start) or splits_word(text, end))
