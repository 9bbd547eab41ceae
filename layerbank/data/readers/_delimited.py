"""CSV and its relatives. The separator is the one that splits the header."""

from __future__ import annotations

import csv
import io
import re
import statistics
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import islice
from pathlib import Path

from layerbank.data.raw import MAX_BYTES, MAX_TITLE_ROWS, Raw, RowError, from_columns, known_name
from layerbank.data.readers._grid import (
    Rows,
    find_header,
    from_grid,
    no_header,
    sought_headers,
    under_header,
)
from layerbank.data.readers._text import read_text, split_lines
from layerbank.errors import LayerbankError
from layerbank.options import Reading

_SEPARATORS = ",\t;|"
_FIELD_LIMIT = threading.Lock()
_HEAD = 1_000_000  # the characters in which the header and the separator are sought
_LINE_BREAK = re.compile(r"[\r\n]")
_QUOTED_WORD = re.compile(
    r'(?m)(?:^|\t)"[^"\t\n,]+"(?:\t|$)'
)  # no program would have put these quotes
_NO_SEPARATOR = "\x1f"  # with one column, a comma is text: not every program quotes it there
# R's header, and its first row's name. Unless told otherwise, R separates cells with a space.
_R_START = re.compile(r'"[^"\n]*"(?:([ \t,;|])"[^"\n]*")*\r?\n(?:"[^"\n]*"([ \t,;|])(?=\S))?')


def _lines(text: str) -> Iterator[str]:
    """With their endings. A StringIO would take four bytes for each character."""
    return io.TextIOWrapper(
        io.BytesIO(text.encode(errors="surrogatepass")), "utf-8", "surrogatepass", ""
    )


@contextmanager
def _long_cells() -> Iterator[None]:
    """The csv module's limit on a cell is one setting for the whole process, so it is put back."""
    with _FIELD_LIMIT:
        limit = csv.field_size_limit(MAX_BYTES)
        try:
            yield
        finally:
            csv.field_size_limit(limit)


@_long_cells()
def read_csv(path: Path, reading: Reading, usual: str = ",") -> Raw:
    return _table(str(path), read_text(path, reading.encoding), reading, usual)


@_long_cells()
def read_txt(path: Path, reading: Reading) -> Raw:
    """A sentence a line, unless the file has a header: Excel's "Unicode text", or R's."""
    text = read_text(path, reading.encoding)
    of_r = _r_separator(text)
    headers = (find_header(_head(text, of_r or "\t"), name) for name in sought_headers(reading))
    if reading.header or any(found and (found[0] > 1 or of_r) for found in headers):
        return _table(str(path), text, reading, "\t")
    lines = [line for line in split_lines(text) if line.strip()]
    raw = from_columns(str(path), ["sentence"], [lines])
    first = [line.strip() for line in lines[:100] if not line.startswith("#")]

    def mostly(pattern: str) -> bool:
        return 2 * sum(re.search(pattern, line) is not None for line in first) > len(first)

    if reading.format is None and mostly(r"^[^\t ]+\t[^ ]+$"):
        raise LayerbankError(
            f"{path} seems to have a word and its tags on each line. Give --format conll, conllu or words; "
            "or --format txt, if the lines are sentences."
        )
    if reading.format is None and mostly(r"\s(O|[BI](-\S{1,50})?)$"):
        raise LayerbankError(
            f"Most lines of {path} end in a tag. If each is a word with its tags, give --format conll; "
            "or --format txt, if the lines are sentences."
        )
    if reading.format is None and mostly("\t"):
        raise LayerbankError(
            f"Most lines of {path} have a tab. If these are columns, name them with --header A,B,C; "
            "or give --format txt, if the lines are sentences."
        )
    return raw


def _table(source: str, text: str, reading: Reading, usual: str) -> Raw:
    sought, header = sought_headers(reading), reading.header
    of_r = _r_separator(text)
    heads = {s: _head(text, s) for s in dict.fromkeys((of_r or "") + usual + _SEPARATORS)}
    if header:
        separator, skipped, names = _separator_for(len(header), heads, text), 0, header
    else:
        for wanted in sought:
            if found := {
                separator: at
                for separator, head in heads.items()
                if (at := find_header(head, wanted))
            }:
                break
        else:
            raise no_header(source, sought[0], max(heads.values(), key=_usual_width))
        separator = max(found, key=lambda separator: found[separator][0])
        skipped = found[separator][1]
        names = heads[separator][skipped]
        if len(names) == 1 and separator != of_r:
            separator = _NO_SEPARATOR
    if not any((known_name(cell) or "").endswith("spans") for cell in names):
        text = text.replace("\r\n", "\n")  # also inside cells, unless offsets were counted in them
    text = text[sum(map(len, islice(_lines(text[:_HEAD]), skipped))) :]
    quoted = _quoted_rows(text, separator, skipped + 1)
    words = reading.format == "words"
    rows, notes = (
        (quoted, []) if quoted else _split(source, text, skipped, separator, len(names), words)
    )
    if header:
        rows = under_header(source, header, rows, sought)
    elif quoted or separator == "\t":
        trailing = text.rstrip("\r\n").endswith(separator)
        rows = _name_row_names(rows, quoted=bool(quoted) and not trailing)
    raw = from_grid(source, rows, "line")
    raw.notes += notes
    raw.has_bare_na = not quoted
    return raw


def _r_separator(text: str) -> str | None:
    match = _R_START.match(text[:_HEAD])
    return match and (match[1] or match[2])


def _separator_for(width: int, heads: dict[str, list[list[str]]], text: str) -> str:
    """With no header to split: a tab if the lines have one, else what gives the most lines this width."""
    if _usual_width(heads["\t"]) > 1:
        return "\t"
    if width == 1:
        # Sentences have a space after a comma. Without one, these are columns that --header left out.
        dividing = (s for s in heads if _usual_width(heads[s]) > 1 and f"{s} " not in text[:1_000])
        return next(dividing, _NO_SEPARATOR)
    return max(
        heads, key=lambda s: (sum(len(row) == width for row in heads[s]), _usual_width(heads[s]))
    )


def _split(
    source: str, text: str, skipped: int, separator: str, width: int, words: bool
) -> tuple[Rows, list[str]]:
    """The rows, and a note if their quote marks were text."""
    # Typed by hand as "a, b, c": the space belongs to the separator.
    first = next(_lines(text[:_HEAD]), "")
    spaced = width > 1 and first.count(separator + " ") >= first.count(separator) > 0
    try:
        rows = list(_rows(text, skipped, separator, spaced))
        # Many TSV files and tables of words have no quoting, and a quote mark that opens a cell is text.
        joined = (words or separator == "\t") and any(
            _LINE_BREAK.search("".join(row)) for _, row in rows
        )
        needless = words and separator == "\t" and first[0] != '"' and _QUOTED_WORD.search(text)
        if not ((joined or needless) and _is_regular(text, separator, width)):
            return rows, []
    except RowError as error:
        if not (
            (words or separator in ("\t", _NO_SEPARATOR)) and _is_regular(text, separator, width)
        ):
            raise LayerbankError(f"{source}, {error}") from None
    rows = [
        (n, line.rstrip("\r\n").split(separator))
        for n, line in enumerate(_lines(text), skipped + 1)
    ]
    return rows, [
        "The file does not use quote marks to enclose cells, so all of them were read as text."
    ]


def _head(text: str, separator: str) -> list[list[str]]:
    # Line by line, so that a stray quote mark in a title cannot swallow the header.
    lines = islice(_lines(text[:_HEAD]), MAX_TITLE_ROWS + 1)
    return [
        next(csv.reader([line], delimiter=separator, skipinitialspace=True), []) for line in lines
    ]


def _usual_width(rows: list[list[str]]) -> float:
    """Unmoved by a title, or by a sentence with many commas."""
    return statistics.median([len(row) for row in rows if row] or [0])


def _is_regular(text: str, separator: str, width: int) -> bool:
    return all(line.count(separator) == width - 1 for line in _lines(text) if line.strip())


def _rows(
    text: str, skipped: int, separator: str, spaced: bool
) -> Iterator[tuple[int, Sequence[str]]]:
    reader = csv.reader(_lines(text), delimiter=separator, skipinitialspace=spaced, strict=True)
    number = skipped + 1
    try:
        for row in reader:
            if "".join(row).strip() and row != [
                "```"
            ]:  # a table copied from Markdown ends in a fence
                yield (
                    number,
                    tuple(row),
                )  # which the garbage collector visits once, and a list each time
            number = skipped + reader.line_num + 1
    except csv.Error:
        raise RowError(
            f"line {number}: a quote mark opens a cell but does not close it. Put quotes around the whole "
            'cell, and write those inside it as "".'
        ) from None


# What stands between a cell's quotes, for each way to write a quote mark there.
_QUOTED = {'""': r'[^"]*+(?:""[^"]*+)*+', '\\"': r'[^"]*+(?:(?<=\\)"[^"]*+)*'}
_NOT_TEXT = re.compile(r"NA|TRUE|FALSE|NaN|-?Inf|[-+.,:\deE ]*")


def _quoted_rows(text: str, separator: str, first_line: int) -> Rows | None:
    """A table as R's `write.table` and `write.csv` save it. None unless all text is quoted.

    The csv module does not say which cells were quoted, and only that tells a missing cell from the text NA.
    R also puts a backslash before a quote mark, but not before a backslash.
    """
    if not text.startswith('"'):
        return None
    readings = (_r_rows(text, separator, first_line, quote) for quote in _QUOTED)
    return next((rows for rows in readings if rows), None)


def _r_rows(text: str, separator: str, line: int, quote: str) -> Rows | None:
    cell = re.compile(
        rf'(?:"({_QUOTED[quote]})"|([^"{separator}\r\n]*+))([{separator}]|[\r\n]+|\Z)'
    )
    rows: Rows = []
    row: list[str] = []
    start = end = 0
    while row or end < len(text):
        match = cell.match(text, end)
        if not match:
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


def _name_row_names(rows: Rows, *, quoted: bool) -> Rows:
    """`write.table` begins each row with its name, and gives that column no header."""
    (line, header), body = rows[0], [row for _, row in rows[1:] if any(row)]
    if not body or any(len(row) != len(header) + 1 for row in body):
        return rows
    names = {row[0] for row in body}
    # Other programs end each row with a separator.
    if len(names) == len(body) and (
        quoted or (all(map(str.isdigit, names)) and any(r[-1] for r in body))
    ):
        return [(line, ["", *header]), *rows[1:]]
    return rows
