"""Targets that are marked in the text, as in "beat around the [bush]"."""

from __future__ import annotations

import re

from layerbank.data.raw import Raw, RowError
from layerbank.data.schema import SPANS_COLUMNS
from layerbank.data.table import Span, column_cells, format_spans
from layerbank.errors import LayerbankError


def read_marks(raw: Raw, marks: str) -> None:
    """Take the marks out of every text, and keep their places as spans."""
    pair = marks.split() if len(marks.split()) == 2 else list(marks)
    if len(pair) != 2 or not all(mark.strip() for mark in pair):
        raise LayerbankError(
            f"--marks {marks!r}: give two characters, as in '[]', or two strings, as in '<t> </t>'."
        )
    opening, closing = pair
    if raw.has_words:
        raise LayerbankError(
            f"--marks is for plain sentences, and {raw.source} has its own words. Leave it out."
        )
    if not raw.table["sentence"].str.contains(opening, regex=False).any():
        raise LayerbankError(f"--marks {marks!r}: no sentence of {raw.source} has {opening!r}.")
    for column in raw.texts:
        _unmark_column(raw, column, opening, closing)


def _unmark_column(raw: Raw, column: str, opening: str, closing: str) -> None:
    texts = column_cells(raw.table, column)
    spans = column_cells(raw.table, SPANS_COLUMNS.get(column, ""))
    for place, row in enumerate(raw.table.index):
        try:
            texts[place], marked = _unmark(texts[place], opening, closing)
            if marked and spans[place]:
                raise RowError("it has both marks and spans; keep one of them")
            spans[place] = format_spans(marked) or spans[place]
        except RowError as error:
            raw.fault(row, f"in `{column}`, {error}")
    raw.set_column(column, texts)
    if column in SPANS_COLUMNS:
        raw.set_column(SPANS_COLUMNS[column], spans)


def _unmark(text: str, opening: str, closing: str) -> tuple[str, list[Span]]:
    parts = re.split(f"({re.escape(opening)}|{re.escape(closing)})", text)
    marks = parts[1::2]
    pieces = parts[::2]  # outside the marks and inside them, by turns
    if marks != [opening, closing] * (len(marks) // 2):
        raise RowError(f"the marks {opening} and {closing} do not pair up")
    spans = []
    start = 0
    for number, piece in enumerate(pieces):
        if number % 2:
            if not piece.strip():
                raise RowError("a pair of marks encloses nothing")
            indent = len(piece) - len(piece.lstrip())
            spans.append((start + indent, start + len(piece.rstrip())))
        start += len(piece)
    return "".join(pieces), spans
