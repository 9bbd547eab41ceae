"""Rows of cells as people lay them out, in a CSV file or on a sheet: a title, a header, gaps."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from itertools import islice
from operator import itemgetter
from typing import NamedTuple

from layerbank.data.raw import (
    MAX_TITLE_ROWS,
    MESSAGES_HEADERS,
    Raw,
    check_size,
    from_columns,
    known_name,
    no_sentences,
)
from layerbank.data.schema import CHOICES
from layerbank.data.table import header_key
from layerbank.errors import LayerbankError
from layerbank.messages import counted, listing
from layerbank.options import Reading

Rows = list[tuple[int, Sequence[str]]]  # each with the number of its line, or its row on a sheet
HEADER_ADVICE = " If the file has no header, name its columns with --header A,B,C."


class Header(NamedTuple):
    """A row that may be the header."""

    weight: int  # the more, the likelier; 1 for a lone cell
    position: int


def sought_headers(reading: Reading) -> tuple[str, ...]:
    """The columns by which a header is known. A later one counts only where no earlier is found."""
    usual = ("word",) if reading.format == "words" else ("sentence", "sentence1", *MESSAGES_HEADERS)
    columns = reading.columns or {}
    if usual[0] in columns:
        return (columns[usual[0]],)
    if CHOICES in columns:
        return (columns[CHOICES], columns[CHOICES].split(",")[0])
    return usual if reading.format == "words" else (*usual, CHOICES)


def find_header(rows: Iterable[Sequence[str]], wanted: str) -> Header | None:
    """Of the first rows with a cell named `wanted`, the likeliest header."""
    best = None
    above = 0  # the filled cells of the row above
    for position, row in enumerate(islice(rows, MAX_TITLE_ROWS + 1)):
        filled = _filled(row)
        if header_key(wanted) in map(header_key, filled):
            known = sum(known_name(cell) is not None for cell in filled)
            weight = len(filled) + known if len(filled) > 1 else 1
            # Right under a row as full as itself, it is more likely data that has the word.
            is_data = known < 2 and above >= len(filled) > 1
            if not is_data and (best is None or weight > best.weight):
                best = Header(weight, position)
        elif filled and best is not None and best.weight == 1:
            break  # a lone cell is a title only if the header follows it
        above = len(filled)
    return best


def no_header(source: str, wanted: str, rows: Iterable[Sequence[str]]) -> LayerbankError:
    widest = max(map(_filled, islice(rows, 10)), key=len, default=[])
    if not widest:
        return LayerbankError(f"{source} is empty.")
    advice = " For a public corpus, or one sentence per line, give --format."
    return no_sentences(source, wanted, widest, advice + HEADER_ADVICE)


def under_header(source: str, header: Sequence[str], rows: Rows, sought: Sequence[str]) -> Rows:
    """The rows of a file that has no header, under the one that the user gave."""
    rows = [(number, row) for number, row in rows if any(map(str.strip, row))]
    first = list(map(header_key, rows[0][1])) if rows else []
    if first == list(map(header_key, header)):
        rows = rows[1:]
    elif any(header_key(name) in first for name in sought):
        raise LayerbankError(
            f"{source} has a header already: {listing(rows[0][1])}. "
            "Leave --header out, and rename columns with --column NAME=HEADER."
        )
    width = len(header)
    if rows and not any(len(row) >= width and not any(row[width:]) for _, row in rows):
        raise LayerbankError(
            f"--header names {counted(width, 'column')}, but the first row of {source} has "
            f"{len(rows[0][1]):,}: {listing(rows[0][1])}. Give a name for each."
        )
    return [(0, list(header)), *rows]


def from_grid(source: str, rows: Rows, unit: str, faults: Mapping[int, str] | None = None) -> Raw:
    """The table under the first row. `unit` is "line" or "row", and `faults` are by its number."""
    start = rows[0][0]
    header = tuple(rows[0][1])
    width = len(header)
    check_size(source, len(rows) - 1, width)
    body: list[Sequence[str]] = []
    numbers = []  # [row of the body]
    short = []
    surplus = {}  # by row of the body
    repeated = 0
    for number, row in rows[1:]:
        if not "".join(row).strip():
            continue
        if row[0] == header[0] and tuple(row) == header and width > 1:
            repeated += 1
            continue
        if len(row) < width:
            if any(header[len(row) :]):
                short.append(str(number))
            row = [*row, *[""] * (width - len(row))]
        elif len(row) > width and _filled(row[width:]):
            surplus[len(body)] = row[width:]
        body.append(row)
        numbers.append(number)

    columns = [list(map(itemgetter(column), body)) for column in range(width)]
    if surplus:
        header = (*header, "extra_cells")
        columns.append([" | ".join(surplus.get(place, ())) for place in range(len(body))])
    raw = from_columns(source, header, columns)
    for place, cells in surplus.items():
        raw.fault(
            place,
            f"{unit} {numbers[place]} has {width + len(cells)} cells and the header has {width}; "
            "put quotes around a cell that holds the separator",
        )
    if faults:
        for place, number in enumerate(numbers):
            if number in faults:
                raw.fault(place, faults[number])
    if start > 1:
        raw.notes.append(f"The header is on {unit} {start}, and everything above it was left out.")
    if short:
        raw.notes.append(
            f"{counted(len(short), 'row')} had fewer cells than the header, so the missing cells "
            f"were left empty ({unit} {', '.join(short[:5])}). "
            "A cell with a line break needs quotes around it."
        )
    if repeated:
        raw.notes.append(f"Left out {counted(repeated, 'row')} that repeated the header.")
    return raw


def _filled(row: Sequence[str]) -> list[str]:
    return [cell for cell in row if cell.strip()]
