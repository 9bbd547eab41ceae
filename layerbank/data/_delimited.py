"""CSV and its relatives. The separator is the one that splits the header."""

from __future__ import annotations

import csv
import io
import statistics
from collections.abc import Iterator
from itertools import islice

from layerbank.data._grid import find_header, from_grid, no_header
from layerbank.data._limits import MAX_TITLE_ROWS
from layerbank.data._raw import Raw, known_name
from layerbank.errors import LayerbankError

_SEPARATORS = ",\t;|"


def has_header(text: str, wanted: str, separator: str) -> bool:
    """Whether the text begins with a header of several columns."""
    found = find_header(_head(text, separator), wanted)
    return found is not None and found[0] > 1


def read_delimited(source: str, text: str, wanted: str, usual: str) -> Raw:
    heads = {separator: _head(text, separator) for separator in dict.fromkeys(usual + _SEPARATORS)}
    found = {separator: at for separator, head in heads.items() if (at := find_header(head, wanted))}
    if not found:
        raise no_header(source, wanted, max(heads.values(), key=_usual_width))
    separator = max(found, key=lambda separator: found[separator][0])
    skipped = found[separator][1]
    header = heads[separator][skipped]
    if not any((known_name(cell) or "").endswith("spans") for cell in header):
        text = text.replace("\r\n", "\n")  # also inside cells, unless offsets were counted in them
    lines = list(islice(io.StringIO(text, newline=""), skipped, None))
    # Typed by hand as "a, b, c": the space belongs to the separator.
    spaced = len(header) > 1 and lines[0].count(separator + " ") >= len(header) - 1
    if len(header) == 1:
        separator = "\x1f"  # with one column, a comma is text: not every program quotes it there
    try:
        rows = list(_rows(lines, skipped, separator, spaced))
    except _QuoteError as error:
        if separator not in "\t\x1f" or not _is_regular(lines, separator, len(header)):
            raise LayerbankError(f"{source}, {error}") from None
        rows = None
    # Many TSV files have no quoting, and a quote mark that opens a sentence is text.
    if rows is None or (
        separator == "\t" and len(rows) < len(lines) and _is_regular(lines, separator, len(header))
    ):
        rows = [(n, line.rstrip("\r\n").split(separator)) for n, line in enumerate(lines, skipped + 1)]
        raw = from_grid(source, rows, "line")
        raw.notes.append("The file's quote marks do not enclose cells, so all of them were read as text.")
        return raw
    return from_grid(source, rows, "line")


class _QuoteError(Exception):
    pass


def _head(text: str, separator: str) -> list[list[str]]:
    # Line by line, so that a stray quote mark in a title cannot swallow the header.
    lines = islice(io.StringIO(text[:1_000_000], newline=""), MAX_TITLE_ROWS + 1)
    limit = csv.field_size_limit()
    return [
        next(csv.reader([line[:limit]], delimiter=separator, skipinitialspace=True), []) for line in lines
    ]


def _usual_width(rows: list[list[str]]) -> float:
    """Unmoved by a title, or by a sentence with many commas."""
    return statistics.median([len(row) for row in rows if row] or [0])


def _is_regular(lines: list[str], separator: str, width: int) -> bool:
    return all(line.count(separator) == width - 1 for line in lines if line.strip())


def _rows(lines: list[str], skipped: int, separator: str, spaced: bool) -> Iterator[tuple[int, list[str]]]:
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=spaced, strict=True)
    number = skipped + 1
    try:
        for row in reader:
            yield number, row
            number = skipped + reader.line_num + 1
    except csv.Error as error:
        cause = "a quote mark opens a cell but does not close it"
        if "field limit" in str(error):
            cause = f"a cell is longer than the limit of {csv.field_size_limit():,} characters, or {cause}"
        raise _QuoteError(
            f'line {number}: {cause}. Put quotes around the whole cell, and write those inside it as "".'
        ) from None
