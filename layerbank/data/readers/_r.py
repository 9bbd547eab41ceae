"""Tables as R's `write.table` and `write.csv` save them, with all text in quotes.

The csv module cannot read these: it does not say which cells were quoted, and only that tells a missing
cell from the text NA. R also puts a backslash before a quote mark, but not before a backslash.
"""

from __future__ import annotations

import csv
import re

from layerbank.data.readers._grid import Rows

# What stands between a cell's quotes, for each way to write a quote mark there.
_QUOTED = {'""': r'[^"]*+(?:""[^"]*+)*+', '\\"': r'[^"]*+(?:(?<=\\)"[^"]*+)*'}
_NOT_TEXT = re.compile(r"NA|TRUE|FALSE|NaN|-?Inf|[-+.,:\deE ]*")


def quoted_rows(text: str, separator: str, first_line: int) -> Rows | None:
    """The rows, with a bare NA as an empty cell. None unless all text is quoted."""
    if not text.startswith('"'):
        return None
    readings = (_rows(text, separator, first_line, quote) for quote in _QUOTED)
    return next((rows for rows in readings if rows), None)


def _rows(text: str, separator: str, line: int, quote: str) -> Rows | None:
    cell = re.compile(rf'(?:"({_QUOTED[quote]})"|([^"{separator}\r\n]*+))([{separator}]|[\r\n]+|\Z)')
    rows: Rows = []
    row: list[str] = []
    start = end = 0
    while row or end < len(text):
        match = cell.match(text, end)
        if not match or match.end() - end > csv.field_size_limit() + len(match[3]):
            return None
        quoted, bare, after = match.groups()
        if quoted is None and not _NOT_TEXT.fullmatch(bare):
            return None
        row.append(("" if bare == "NA" else bare) if quoted is None else quoted.replace(quote, '"'))
        end = match.end()
        if after != separator:
            rows.append((line, row))
            line += text.count("\n", start, end)
            row, start = [], end
    return rows


def name_row_names(rows: Rows, *, quoted: bool) -> Rows:
    """`write.table` begins each row with its name, and gives that column no header."""
    (line, header), body = rows[0], [row for _, row in rows[1:] if any(row)]
    if not body or any(len(row) != len(header) + 1 for row in body):
        return rows
    names = {row[0] for row in body}
    # Other programs end each row with a separator.
    if len(names) == len(body) and (quoted or (all(map(str.isdigit, names)) and any(r[-1] for r in body))):
        return [(line, ["", *header]), *rows[1:]]
    return rows
