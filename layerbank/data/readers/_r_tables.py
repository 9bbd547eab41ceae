"""Tables as R's `write.table` and `write.csv` save them.

They have their own parser, because neither the csv module nor pandas says which cells were quoted,
and only that tells a missing cell from the text NA. R also puts a backslash before a quote mark,
but not before a backslash.
"""

from __future__ import annotations

import re

from layerbank.data.readers._grid import Rows

# R's header, and its first row's name. Unless told otherwise, R separates cells with a space.
_START = re.compile(r'"[^"\n]*"(?:([ \t,;|])"[^"\n]*")*\r?\n(?:"[^"\n]*"([ \t,;|])(?=\S))?')
# What stands between a cell's quotes, for each way to write a quote mark there.
_QUOTED = {'""': r'[^"]*+(?:""[^"]*+)*+', '\\"': r'[^"]*+(?:(?<=\\)"[^"]*+)*'}
_NOT_TEXT = re.compile(r"NA|TRUE|FALSE|NaN|-?Inf|[-+.,:\deE ]*")


def r_separator(head: str) -> str:
    """The separator, if the text begins as R's tables do, else ""."""
    match = _START.match(head)
    return (match[1] or match[2] or "") if match else ""


def quoted_rows(text: str, separator: str, first_line: int) -> Rows | None:
    """None unless all text is quoted."""
    if not text.startswith('"'):
        return None
    for quote in _QUOTED:
        if rows := _parse(text, separator, first_line, quote):
            return rows
    return None


def _parse(text: str, separator: str, line: int, quote: str) -> Rows | None:
    content = rf'"({_QUOTED[quote]})"|([^"{separator}\r\n]*+)'
    cell = re.compile(rf"(?:{content})([{separator}]|[\r\n]+|\Z)")
    rows: Rows = []
    row: list[str] = []
    start = end = 0
    while row or end < len(text):
        match = cell.match(text, end)
        if not match:
            return None
        quoted, bare, after = match.groups()
        if quoted is not None:
            row.append(quoted.replace(quote, '"'))
        elif _NOT_TEXT.fullmatch(bare):
            row.append("" if bare == "NA" else bare)
        else:
            return None
        end = match.end()
        if after != separator:
            rows.append((line, row))
            line += text.count("\n", start, end)
            row = []
            start = end
    return rows


def name_row_names(rows: Rows, *, quoted: bool) -> Rows:
    """`write.table` begins each row with its name, and gives that column no header."""
    line, header = rows[0]
    body = [row for _, row in rows[1:] if any(row)]
    if not body or any(len(row) != len(header) + 1 for row in body):
        return rows
    names = {row[0] for row in body}
    # Other programs end each row with a separator, which also gives it one more cell.
    is_numbered = all(map(str.isdigit, names)) and any(row[-1] for row in body)
    if len(names) == len(body) and (quoted or is_numbered):
        return [(line, ["", *header]), *rows[1:]]
    return rows
