"""What a workbook shows for a word that it took for a number: 50% is held as 0.5."""

from __future__ import annotations

import io
import re
import warnings
import zipfile
from collections.abc import Collection

from layerbank.data.raw import as_text

Cell = tuple[int, int]  # its row and column, both from 1

_GENERAL = ("General", "@")
_CELL_STYLES = re.compile(rb"cellXfs.*cellXfs", re.DOTALL)
_FORMATTED = re.compile(rb"""numFmtId=["'][1-9]""")
_CURRENCY = re.compile(r"\[\$([^-\]]*)[^\]]*\]")  # [$€-407]
_LAYOUT = re.compile(r'[_*].|["\\]')  # padding, and the quoting of literal text
_SIMPLE = re.compile(
    r"(?P<before>[$€£¥₹]?\s?)(?P<commas>#,##)?(?P<digits>0+)(?:\.(?P<decimals>0+))?"
    r"(?P<after>\s?[%$€£¥₹]?)\s*"
)


def number_formats(workbook: bytes, sheet: str, cells: Collection[Cell]) -> dict[Cell, str]:
    """The formats of these cells. Only .xlsx files tell, and calamine does not read them."""
    if not workbook.startswith(b"PK"):
        return {}
    with zipfile.ZipFile(io.BytesIO(workbook)) as archive:
        names = archive.namelist()
        if "xl/workbook.xml" not in names:
            return {}
        styles = archive.read("xl/styles.xml") if "xl/styles.xml" in names else b""
    formats = dict.fromkeys(cells, "General")
    cell_styles = _CELL_STYLES.search(styles)
    if not (cell_styles and _FORMATTED.search(cell_styles[0])):
        return formats  # openpyxl is ten times slower, so it reads only what it must

    import openpyxl

    with warnings.catch_warnings(action="ignore"):  # of the features that it could not save again
        book = openpyxl.load_workbook(io.BytesIO(workbook), read_only=True)
        last_row = max(row for row, _ in cells)
        last_column = max(column for _, column in cells)
        rows = book[sheet].iter_rows(1, last_row, 1, last_column)
        for number, row in enumerate(rows, 1):
            for column, cell in enumerate(row, 1):
                if (number, column) in formats:
                    formats[number, column] = cell.number_format
    return formats


def as_shown(value: object, number_format: str | None) -> str | None:
    """The number as the sheet shows it. None for a date, a truth value or an unusual format."""
    if isinstance(value, bool) or not isinstance(value, int | float) or number_format is None:
        return None
    if number_format in _GENERAL:
        return as_text(value)
    positive = number_format.split(";")[0]
    parts = _SIMPLE.fullmatch(_LAYOUT.sub("", _CURRENCY.sub(r"\1", positive)))
    if not parts or value < 0:
        return None
    number = 100 * value if "%" in parts["after"] else value
    commas = "," if parts["commas"] else ""
    decimals = len(parts["decimals"] or "")
    whole, point, fraction = f"{number:{commas}.{decimals}f}".partition(".")
    digits = whole.zfill(len(parts["digits"])) + point + fraction
    return (parts["before"] + digits + parts["after"]).strip()
