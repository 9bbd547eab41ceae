"""CSV and its relatives. The separator is the one that splits the header.

The csv module splits the cells. pandas and pyarrow refuse or drop rows of the wrong length, and do
not say which line a row came from.
"""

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
from typing import NamedTuple

from layerbank.data.raw import MAX_BYTES, MAX_TITLE_ROWS, Raw, RowError, from_columns, known_name
from layerbank.data.readers._grid import (
    Rows,
    find_header,
    from_grid,
    no_header,
    sought_headers,
    under_header,
)
from layerbank.data.readers._r_tables import name_row_names, quoted_rows, r_separator
from layerbank.data.readers._text import read_text, split_lines
from layerbank.errors import LayerbankError
from layerbank.options import Reading

_SEPARATORS = ",\t;|"
_NO_SEPARATOR = "\x1f"  # with one column, a comma is text: not every program quotes it there
_FIELD_LIMIT = threading.Lock()
_HEAD = 1_000_000  # the characters in which the header and the separator are sought
_LINE_BREAK = re.compile(r"[\r\n]")
_QUOTED_WORD = re.compile(r'(?m)(?:^|\t)"[^"\t\n,]+"(?:\t|$)')  # no program puts such quotes
# What most lines of a .txt file may look like, other than sentences, and what to give for it.
_NOT_SENTENCES = {
    r"^[^\t ]+\t[^ ]+$": "have a word and its tags. Give --format conll, conllu or words",
    r"\s(O|[BI](-\S{1,50})?)$": "end in a tag. If each is a word with tags, give --format conll",
    r"\t": "have a tab. If these are columns, name them with --header A,B,C",
}

Heads = dict[str, list[list[str]]]  # the first rows, as each separator splits them


class _Layout(NamedTuple):
    separator: str
    skipped: int  # lines above the header
    names: Sequence[str]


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
    if reading.header or _has_header(text, reading):
        return _table(str(path), text, reading, "\t")
    lines = [line for line in split_lines(text) if line.strip()]
    if reading.format is None:
        _check_sentences(path, lines)
    return from_columns(str(path), ["sentence"], [lines])


def _has_header(text: str, reading: Reading) -> bool:
    of_r = r_separator(text[:_HEAD])
    head = _head(text, of_r or "\t")
    headers = (find_header(head, name) for name in sought_headers(reading))
    return any(header and (header.weight > 1 or of_r) for header in headers)


def _check_sentences(path: Path, lines: list[str]) -> None:
    first = [line.strip() for line in lines[:100] if not line.startswith("#")]
    for pattern, advice in _NOT_SENTENCES.items():
        matching = sum(re.search(pattern, line) is not None for line in first)
        if 2 * matching > len(first):
            raise LayerbankError(
                f"Most lines of {path} {advice}; or --format txt, if the lines are sentences."
            )


def _table(source: str, text: str, reading: Reading, usual: str) -> Raw:
    layout = _find_layout(source, text, reading, usual)
    names = (*layout.names, *(reading.columns or {}))
    has_offsets = any((known_name(name) or "").endswith("spans") for name in names)
    if not has_offsets:  # which may have counted both characters
        text = text.replace("\r\n", "\n")
    title_lines = islice(_lines(text[:_HEAD]), layout.skipped)
    text = text[sum(map(len, title_lines)) :]

    rows = quoted_rows(text, layout.separator, layout.skipped + 1)
    is_quoted = rows is not None
    notes: list[str] = []
    if rows is None:
        rows, notes = _split(source, text, layout, has_words=reading.format == "words")
    if reading.header:
        rows = under_header(source, reading.header, rows, sought_headers(reading))
    elif is_quoted or layout.separator == "\t":
        ends_in_separator = text.rstrip("\r\n").endswith(layout.separator)
        rows = name_row_names(rows, quoted=is_quoted and not ends_in_separator)
    raw = from_grid(source, rows, "line")
    raw.notes += notes
    raw.has_bare_na = not is_quoted
    return raw


def _find_layout(source: str, text: str, reading: Reading, usual: str) -> _Layout:
    of_r = r_separator(text[:_HEAD])
    separators = dict.fromkeys(of_r + usual + _SEPARATORS)  # the likeliest first
    heads = {separator: _head(text, separator) for separator in separators}
    if reading.header:
        return _Layout(_separator_for(len(reading.header), heads, text), 0, reading.header)
    sought = sought_headers(reading)
    for wanted in sought:
        found = {separator: find_header(head, wanted) for separator, head in heads.items()}
        headers = {separator: header for separator, header in found.items() if header}
        if not headers:
            continue
        separator = max(headers, key=lambda separator: headers[separator].weight)
        skipped = headers[separator].position
        names = heads[separator][skipped]
        if len(names) == 1 and separator != of_r:
            separator = _NO_SEPARATOR
        return _Layout(separator, skipped, names)
    raise no_header(source, sought[0], max(heads.values(), key=_usual_width))


def _separator_for(width: int, heads: Heads, text: str) -> str:
    """With no header to split: a tab if the lines have one, else what gives most this width."""
    if _usual_width(heads["\t"]) > 1:
        return "\t"
    if width == 1:
        # Sentences have a space after a comma. Without one, --header has left out some columns.
        for separator, head in heads.items():
            if _usual_width(head) > 1 and f"{separator} " not in text[:1_000]:
                return separator
        return _NO_SEPARATOR

    def fit(separator: str) -> tuple[int, float]:
        head = heads[separator]
        return sum(len(row) == width for row in head), _usual_width(head)

    return max(heads, key=fit)


def _split(source: str, text: str, layout: _Layout, *, has_words: bool) -> tuple[Rows, list[str]]:
    """The rows, and a note if their quote marks were text.

    Many TSV files and tables of words have no quoting, and a quote mark that opens a cell is text.
    """
    separator = layout.separator
    may_be_unquoted = has_words or separator in ("\t", _NO_SEPARATOR)
    try:
        rows = list(_csv_rows(text, layout))
        if not (_has_stray_quotes(rows, text, separator, has_words) and _is_regular(text, layout)):
            return rows, []
    except RowError as error:
        if not (may_be_unquoted and _is_regular(text, layout)):
            raise LayerbankError(f"{source}, {error}") from None
    lines = enumerate(_lines(text), layout.skipped + 1)
    rows = [(number, line.rstrip("\r\n").split(separator)) for number, line in lines]
    note = "The file does not use quote marks to enclose cells, so all of them were read as text."
    return rows, [note]


def _has_stray_quotes(rows: Rows, text: str, separator: str, has_words: bool) -> bool:
    """Whether quote marks joined several lines into a cell, or stand around a plain word."""
    is_tsv = separator == "\t"
    if not (has_words or is_tsv) or '"' not in text:
        return False
    if any(_LINE_BREAK.search("".join(row)) for _, row in rows):
        return True
    return has_words and is_tsv and text[0] != '"' and _QUOTED_WORD.search(text) is not None


def _is_regular(text: str, layout: _Layout) -> bool:
    """Whether every line has as many cells as the header, if quote marks are text."""
    filled = filter(str.strip, _lines(text))
    return all(line.count(layout.separator) == len(layout.names) - 1 for line in filled)


def _csv_rows(text: str, layout: _Layout) -> Iterator[tuple[int, Sequence[str]]]:
    separator = layout.separator
    # Typed by hand as "a, b, c": the space belongs to the separator.
    first = next(_lines(text[:_HEAD]), "")
    is_spaced = len(layout.names) > 1 and first.count(separator + " ") >= first.count(separator) > 0
    reader = csv.reader(_lines(text), delimiter=separator, skipinitialspace=is_spaced, strict=True)
    first_line = number = layout.skipped + 1
    try:
        for row in reader:
            if "".join(row).strip() and row != ["```"]:  # a table from Markdown ends in a fence
                yield number, tuple(row)  # the garbage collector visits a tuple only once
            number = first_line + reader.line_num
    except csv.Error:
        raise RowError(
            f"line {number}: a quote mark opens a cell but does not close it. Put quotes around "
            'the whole cell, and write those inside it as "".'
        ) from None


def _lines(text: str) -> Iterator[str]:
    """With their endings. A StringIO would take four bytes for each character."""
    encoded = io.BytesIO(text.encode(errors="surrogatepass"))
    return io.TextIOWrapper(encoded, "utf-8", "surrogatepass", newline="")


def _head(text: str, separator: str) -> list[list[str]]:
    # Line by line, so that a stray quote mark in a title cannot swallow the header.
    lines = islice(_lines(text[:_HEAD]), MAX_TITLE_ROWS + 1)
    readers = (csv.reader([line], delimiter=separator, skipinitialspace=True) for line in lines)
    return [next(reader, []) for reader in readers]


def _usual_width(rows: list[list[str]]) -> float:
    """Unmoved by a title, or by a sentence with many commas."""
    return statistics.median([len(row) for row in rows if row] or [0])
