"""Workbooks. The table is on the first sheet that has its header."""

from __future__ import annotations

import io
import re
import zipfile
import zlib
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from layerbank.data.raw import (
    MAX_CELLS,
    MAX_TITLE_ROWS,
    Raw,
    as_text,
    check_bytes,
    check_size,
)
from layerbank.data.readers._grid import (
    Header,
    Rows,
    find_header,
    from_grid,
    no_header,
    sought_headers,
    under_header,
)
from layerbank.data.readers._number_formats import as_shown, number_formats
from layerbank.data.readers._text import read_bytes
from layerbank.data.schema import ANSWER, CHOICES, KNOWN_TEXTS
from layerbank.data.table import header_key
from layerbank.errors import LayerbankError
from layerbank.messages import counted, listing, quoted
from layerbank.options import Reading

_GAP = 1_000  # empty rows, after which a row is unlikely to belong to the table
_STRING = re.compile(rb"<(?:\w+:)?si[\s/>]")
_FILLED = re.compile(rb"""c\s[^<>]*?\br=["']([A-Z]{1,3})(\d{1,9})["'][^<>]*+(?<!/)>\s*+<(?!/)""")
_SHARED = re.compile(rb"""t=["']s["'][^<>]*+>\s*+<(?:\w+:)?v>(\d{1,9})""")

Values = dict[int, list[Any]]  # a sheet's cells with their types, by the number of their row


def read_excel(path: Path, reading: Reading) -> Raw:
    from python_calamine import CalamineError, CalamineWorkbook

    source = str(path)
    workbook = read_bytes(path)
    try:
        _check_unpacked(source, workbook)
        book = CalamineWorkbook.from_filelike(io.BytesIO(workbook))
        values = {name: _values(book.get_sheet_by_name(name)) for name in book.sheet_names}
    except (CalamineError, zipfile.BadZipFile, zlib.error, EOFError, RuntimeError) as error:
        raise LayerbankError(
            f"{source} cannot be read as a workbook ({error}). If it is text, give --format csv."
        ) from error
    sheets = {name: _as_texts(cells) for name, cells in values.items() if cells}
    headers = _find_headers(source, sheets, reading)
    # The first sheet, but a header of one cell may be part of a legend.
    name = max(headers, key=lambda name: headers[name].weight > 1)
    rows = sheets[name][headers.pop(name).position :]
    if reading.header:
        rows = under_header(source, reading.header, rows, sought_headers(reading))
    faults = _restore_words(rows, values[name], workbook, name, reading)
    raw = _table(source, rows, faults)
    if headers:
        raw.notes.append(
            f"Read the sheet {name!r} only. To read {listing(headers)}, save it as a separate file."
        )
    return raw


def _values(sheet: Any) -> Values:
    """A sheet's rows up to their last filled cell, and no empty row below where a header can be."""
    rows: Values = {}
    if not sheet.start:
        return rows
    margin = [""] * sheet.start[1]
    for number, cells in enumerate(sheet.iter_rows(), 1):
        if cells.count("") < len(cells):
            while cells[-1] == "":
                cells.pop()
            rows[number] = margin + cells
        elif number <= MAX_TITLE_ROWS:
            rows[number] = []
    return rows


def _as_texts(values: Values) -> Rows:
    return [(number, list(map(as_text, cells))) for number, cells in values.items()]


def _find_headers(source: str, sheets: dict[str, Rows], reading: Reading) -> dict[str, Header]:
    """The header of each sheet that has one."""
    if reading.header and sheets:
        return dict.fromkeys(sheets, Header(weight=1, position=0))
    sought = sought_headers(reading)
    tops = {name: _top(rows) for name, rows in sheets.items()}
    for wanted in sought:
        found = {name: find_header(top, wanted) for name, top in tops.items()}
        if headers := {name: header for name, header in found.items() if header}:
            return headers
    raise no_header(source, sought[0], next(iter(tops.values()), []))


def _top(rows: Rows) -> list[Sequence[str]]:
    return [cells for _, cells in rows[: MAX_TITLE_ROWS + 1]]


def _text_columns(header: Sequence[str], reading: Reading) -> list[int]:
    """The positions of the columns that the model will read, or whose words are sought in those."""
    usual = ["word"] if reading.format == "words" else [*KNOWN_TEXTS, "sentence1", "target"]
    names = filter(None, (*usual, *(reading.texts or ()), reading.context))
    columns = reading.columns or {}
    keys = {header_key(columns.get(name, name)) for name in names}
    if CHOICES in columns:  # an answer may be a choice's text
        keys |= set(map(header_key, [*columns[CHOICES].split(","), columns.get(ANSWER, ANSWER)]))
    return [column for column, cell in enumerate(header) if header_key(cell) in keys]


def _restore_words(
    rows: Rows, values: Values, workbook: bytes, sheet: str, reading: Reading
) -> dict[int, str]:
    """Spell a text that is held as a number as the sheet shows it. Returns the rows' faults."""
    header = rows[0][1]
    converted = {}
    for column in _text_columns(header, reading):
        for number, _ in rows[1:]:
            cells = values[number]
            if column < len(cells) and not isinstance(cells[column], str):
                converted[number, column + 1] = cells[column]
    if not converted:
        return {}
    formats = number_formats(workbook, sheet, converted)
    texts: dict[int, Any] = dict(rows)
    faults = {}
    for (number, column), value in converted.items():
        shown = as_shown(value, formats.get((number, column)))
        if shown is None:
            faults[number] = (
                f"in row {number}, the workbook holds `{header[column - 1]}` as the value "
                f"{quoted(as_text(value))}, not as it was typed; "
                "format the cell as text and type it again"
            )
        else:
            texts[number][column - 1] = shown
    return faults


def _table(source: str, rows: Rows, faults: dict[int, str]) -> Raw:
    named = len(rows[0][1])
    stray = [str(number) for number, row in rows if row and not any(row[:named])]
    rows = [(number, row) for number, row in rows if any(row[:named])]
    width = max(len(row) for _, row in rows)
    check_size(source, len(rows), width)
    last = rows[-1][0]
    if len(rows) > 1 and last - rows[-2][0] > _GAP:
        faults[last] = f"row {last} lies far below the others; delete it, or move it up"
    padded: Rows = [(number, [*row, *[""] * (width - len(row))]) for number, row in rows]
    raw = from_grid(source, padded, "row", faults)
    if stray:
        raw.notes.append(
            f"Left out {counted(len(stray), 'row')} with cells only to the right of the table "
            f"(row {', '.join(stray[:5])})."
        )
    return raw


def _check_unpacked(source: str, workbook: bytes) -> None:
    """Measure an .xlsx file first: calamine ends the process if a sheet does not fit in memory.

    It holds a sheet as a full rectangle, with a copy of a shared string in each cell that uses it.
    """
    if not workbook.startswith(b"PK"):
        return
    with zipfile.ZipFile(io.BytesIO(workbook)) as archive:
        parts = [
            part for part in archive.infolist() if part.filename.lower().endswith((".xml", ".bin"))
        ]
        check_bytes(source, sum(part.file_size for part in parts))
        lengths: list[int] = []  # [shared string]
        for part in parts:
            if part.filename.lower().endswith("sharedstrings.xml"):
                lengths = list(map(len, _STRING.split(archive.read(part))[1:]))
        size = 0
        for part in parts:
            if "worksheets/" in part.filename.lower():
                xml = archive.read(part)
                used = (int(match[1]) for match in _SHARED.finditer(xml))
                size += sum(lengths[index] for index in used if index < len(lengths))
                check_bytes(source, size)
                _check_extent(source, xml)


def _check_extent(source: str, xml: bytes) -> None:
    columns = set()
    height = 0
    for match in _FILLED.finditer(xml):
        columns.add(match[1])
        height = max(height, int(match[2]))
    last = max(columns, key=lambda letters: (len(letters), letters), default=b"")
    width = 0
    for letter in last:
        width = 26 * width + letter - ord("A") + 1
    if width * height > MAX_CELLS:
        raise LayerbankError(
            f"{source} has a sheet that reaches to column {last.decode()} and row {height}, "
            f"and the limit is {MAX_CELLS:,} cells. Delete any stray cell there, "
            "or copy the table to a new workbook."
        )
