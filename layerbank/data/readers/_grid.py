"""Rows of cells as people lay them out, in a CSV file or on a sheet: a title, a header, gaps."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from itertools import islice
from operator import itemgetter

from layerbank.data.raw import (
    MAX_TITLE_ROWS,
    MESSAGES_HEADERS,
    Raw,
    check_size,
    from_columns,
    known_name,
    no_sentences,
)
from layerbank.data.table import header_key
from layerbank.errors import LayerbankError
from layerbank.messages import counted, listing
from layerbank.options import Reading

Rows = list[tuple[int, Sequence[str]]]  # each with the number of its line, or its row on a sheet
HEADER_ADVICE = " If the file has no header, name its columns with --header A,B,C."


def sought_headers(reading: Reading) -> tuple[str, ...]:
    """The columns by which a table's header is known. A later one counts only where no earlier is found."""
    usual = ("word",) if reading.format == "words" else ("sentence", "sentence1", *MESSAGES_HEADERS)
    named = (reading.columns or {}).get(usual[0])
    return usual if named is None else (named,)


def find_header(rows: Iterable[Sequence[str]], wanted: str) -> tuple[int, int] | None:
    """Of the first rows with a cell named `wanted`, the likeliest header: its weight and its position."""
    best, above = None, 0
    for position, row in enumerate(islice(rows, MAX_TITLE_ROWS + 1)):
        filled = [cell for cell in row if cell.strip()]
        if header_key(wanted) in map(header_key, filled):
            known = sum(known_name(cell) is not None for cell in filled)
            weight = len(filled) + known if len(filled) > 1 else 1
            # Right under a row as full as itself, it is more likely data that has the word in a cell.
            is_data = known < 2 and above >= len(filled) > 1
            if not is_data and (best is None or weight > best[0]):
                best = weight, position
        elif filled and best is not None and best[0] == 1:
            break  # a lone cell is a title only if the header follows it
        above = len(filled)
    return best


def no_header(source: str, wanted: str, rows: Iterable[Sequence[str]]) -> LayerbankError:
    widest = max(([cell for cell in row if cell.strip()] for row in islice(rows, 10)), key=len, default=[])
    if not widest:
        return LayerbankError(f"{source} is empty.")
    advice = " For a public corpus, or one sentence per line, give --format."
    return no_sentences(source, wanted, widest, advice + HEADER_ADVICE)


def under_header(source: str, header: Sequence[str], rows: Rows, sought: Sequence[str]) -> Rows:
    """The rows of a file that has no header, under the one that the user gave."""
    rows = [(number, row) for number, row in rows if any(map(str.strip, row))]
    first = [header_key(cell) for cell in rows[0][1]] if rows else []
    if first == list(map(header_key, header)):
        rows = rows[1:]
    elif any(header_key(name) in first for name in sought):
        raise LayerbankError(
            f"{source} has a header already: {listing(rows[0][1])}. "
            "Leave --header out, and rename columns with --column NAME=HEADER."
        )
    if rows and not any(len(row) >= len(header) and not any(row[len(header) :]) for _, row in rows):
        raise LayerbankError(
            f"--header names {counted(len(header), 'column')}, but the first row of {source} has "
            f"{len(rows[0][1]):,}: {listing(rows[0][1])}. Give a name for each."
        )
    return [(0, list(header)), *rows]


def from_grid(source: str, rows: Rows, unit: str) -> Raw:
    """The table under the first row."""
    start, header = rows[0][0], tuple(rows[0][1])
    width = len(header)
    check_size(source, len(rows) - 1, width)
    body: list[Sequence[str]] = []
    short, repeated = [], 0
    surplus: dict[int, tuple[int, Sequence[str]]] = {}
    for number, row in rows[1:]:
        if not any(map(str.strip, row)):
            continue
        if tuple(row) == header and width > 1:
            repeated += 1
            continue
        if len(row) < width:
            if any(header[len(row) :]):
                short.append(str(number))
            row = [*row, *[""] * (width - len(row))]
        elif len(row) > width:
            if any(map(str.strip, row[width:])):
                surplus[len(body)] = number, row[width:]
            row = row[:width]
        body.append(row)
    columns: list[Sequence[str]] = [list(map(itemgetter(n), body)) for n in range(width)]
    if surplus:
        header = (*header, "extra_cells")
        columns.append([" | ".join(surplus[row][1]) if row in surplus else "" for row in range(len(body))])
    raw = from_columns(source, header, columns)
    for row_number, (number, cells) in surplus.items():
        raw.fault(
            row_number,
            f"{unit} {number} has {width + len(cells)} cells and the header has {width}; "
            "put quotes around a cell that holds the separator",
        )
    if start > 1:
        raw.notes.append(f"The header is on {unit} {start}, and everything above it was left out.")
    if short:
        raw.notes.append(
            f"{counted(len(short), 'row')} had fewer cells than the header, so the missing cells were "
            f"left empty ({unit} {', '.join(short[:5])}). A cell with a line break needs quotes around it."
        )
    if repeated:
        raw.notes.append(f"Left out {counted(repeated, 'row')} that repeated the header.")
    return raw
