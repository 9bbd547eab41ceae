"""A table on its way from a file to a Dataset, the step from any rows to text, and the limits."""

from __future__ import annotations

import datetime
import json
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from layerbank.data.schema import INDEX_COLUMNS, KNOWN_TEXTS, SPANS_COLUMNS, WORD_SPANS
from layerbank.data.spacing import join_tokens
from layerbank.data.table import FIRST_COLUMNS, Span, find_column, header_key
from layerbank.errors import LayerbankError
from layerbank.messages import listing

# The most that layerbank reads. docs/reference/data.md states each figure.
MAX_BYTES = 2**30  # of one file, unpacked: a table is read into memory whole
MAX_LINE_BYTES = 2**27  # generous, because a JSON array is often one line
MAX_ROWS = 5_000_000  # also the lines of a text file, blank ones included
MAX_COLUMNS = 1_000
MAX_CELLS = 50_000_000  # rows times columns: empty cells cost a file nothing, but take memory
MAX_CHARACTERS = 1_000_000  # of one text or context: 100,000 tokens of ten characters
MAX_MESSAGES = 10_000  # of one conversation
MAX_TARGETS = 64  # of one row
MAX_CHOICES = 256  # of one question
MAX_MATCHES = 200  # of one target word in one text, where layerbank has to choose among them
MAX_TITLE_ROWS = 50  # above the header

SURROGATE = re.compile("[\ud800-\udfff]")
MESSAGES_HEADERS = ("messages", "conversations", "conversation")
WORDS_HEADERS = ("words", "tokens")  # beside `words`, the tokens are likely a model's

_PLACES = (*SPANS_COLUMNS.values(), *INDEX_COLUMNS.values(), WORD_SPANS)
_OUR_NAMES = (*FIRST_COLUMNS, *KNOWN_TEXTS, *_PLACES)
_NAME_BY_KEY = {header_key(name): name for name in _OUR_NAMES}
_SPACE = re.compile(r"\s*")
_CONTAINERS = (list, tuple, dict, np.ndarray)


class RowError(Exception):
    """What is wrong with one row. It becomes a BadRow, and never reaches the user as an error."""


@dataclass
class Raw:
    source: str  # how messages name the input
    table: pd.DataFrame  # text cells; the index is the row's place in the input, through selections
    faults: dict[int, str] = field(default_factory=dict)  # by index
    notes: list[str] = field(default_factory=list)
    name: str = "data"

    # What the schema is made from.
    texts: list[str] = field(default_factory=list)
    has_words: bool = False
    reordered: bool = False
    context: str = ""
    conversations: bool = False
    foils: tuple[str, ...] = ()

    # What one step of reading tells a later one.
    moved: dict[str, str] = field(default_factory=dict)  # the name that --column gave each header
    nested: set[str] = field(default_factory=set)  # the columns whose JSON was a list or an object
    selected: set[str] = field(default_factory=set)  # the names of --where that have been applied
    has_choices: bool = False  # whether `choices` and `answer` are yet to be made texts
    has_bare_na: bool = False  # whether the file cannot tell the text NA from a missing cell

    def column(self, name: str, option: str) -> str:
        """The column that `option` names, by the user's header or by ours."""
        if name not in self.table:
            for header, ours in self.moved.items():
                if header not in self.table and header_key(header) == header_key(name):
                    return find_column(self.table, ours, option)
        return find_column(self.table, name, option)

    def set_column(self, name: str, cells: Sequence[object]) -> None:
        self.table[name] = pd.Series(cells, self.table.index, dtype=str)

    def fault(self, row: int, reason: str) -> None:
        """Make a row bad, or add a reason to those that it has."""
        if row not in self.faults:
            self.faults[row] = reason
        elif reason not in self.faults[row]:
            self.faults[row] += f"; {reason}"


def known_name(header: str) -> str | None:
    """layerbank's name for a header that it recognises, in any letter case and spacing."""
    return _NAME_BY_KEY.get(header_key(header))


def set_aside(raw: Raw, column: str, reason: str) -> str:
    """Free a column's name. Returns the name, not yet in use, that its cells are kept under."""
    name = column
    while name in raw.table:
        name += "_original"
    raw.table[name] = raw.table.pop(column)
    raw.notes.append(f"The column {column!r} is kept as {name!r}, because {reason}.")
    return name


def no_sentences(
    source: str, wanted: str, headers: Sequence[str], advice: str = ""
) -> LayerbankError:
    """The error for a table without the column `wanted`, with the option that its headers need."""
    keys = set(map(header_key, headers))
    fix = "Name the column of sentences, or of lists of words, with --column sentence=HEADER."
    if wanted == "word":
        fix = "With --format words, name the column of words with --column word=HEADER."
    elif keys & {"word", "token"}:
        fix += (
            " If each row is a word, give --format words --column text=HEADER, for the text that "
            "it is in."
        )
    elif keys & {"answer", "question"}:
        fix += " For multiple choice, give --column choices=HEADER, or choices=A,B for several."
    elif keys >= {"chosen", "rejected"}:
        fix = "To compare two replies, give --column sentence=chosen --column foil=rejected."
    return LayerbankError(
        f"{source} has no column {wanted!r}; its header seems to be {listing(headers, 30)}. "
        f"{fix}{advice}"
    )


def align(text: str, words: Iterable[str]) -> list[Span] | None:
    """The words' places, if the text is made of them and white space."""
    spans = []
    end = 0
    for word in words:
        start = _SPACE.match(text, end).end()  # type: ignore[union-attr]
        if not word or not text.startswith(word, start):
            return None
        end = start + len(word)
        spans.append((start, end))
    return None if text[end:].strip() else spans


def lists_words(headers: Iterable[Any]) -> bool:
    return any(header_key(str(header)) in WORDS_HEADERS for header in headers)


def joined_lists(headers: Sequence[Any]) -> list[str | None]:
    """[column] layerbank's name for it if its lists are to be joined into text, else None."""
    kept = ("label", "lemmas") if lists_words(headers) else ()  # these may have a value a word
    names = (known_name(as_text(header)) for header in headers)
    return [None if name in kept else name for name in names]


def from_columns(source: str, headers: Sequence[Any], columns: Iterable[Sequence[Any]]) -> Raw:
    """Columns of any values as a table of text. No cell is dropped, whatever its header."""
    check_size(source, 0, len(headers))
    raw = Raw(source, pd.DataFrame())
    table: dict[str, pd.Series] = {}
    described = zip(headers, joined_lists(headers), columns, strict=True)
    for number, (header, joined, values) in enumerate(described, 1):
        name = SURROGATE.sub("\ufffd", as_text(header)).strip()
        kinds = set(map(type, values))
        texts = list(values) if kinds == {str} else [as_text(value, joined) for value in values]
        if not name and not any(texts):
            continue
        if not name or name in table:
            name = _free_name(raw, name, number, [*table, *headers])
        if any(issubclass(kind, _CONTAINERS) for kind in kinds):
            raw.nested.add(name)
        _replace_half_characters(raw, name, texts)
        table[name] = pd.Series(texts, dtype=str)
    raw.table = pd.DataFrame(table)
    return raw


def _free_name(raw: Raw, header: str, number: int, taken: Sequence[Any]) -> str:
    """A name for the column at `number`, whose header is empty or a repeat."""
    if known_name(header):
        raise LayerbankError(
            f"{raw.source} has two columns named {header!r}. Rename or remove one."
        )
    name = f"{header or 'column'}_{number}"
    while name in taken:
        name += "_"
    if header:
        raw.notes.append(f"Two columns are named {header!r}; the later one is kept as {name!r}.")
    return name


def _replace_half_characters(raw: Raw, column: str, texts: list[str]) -> None:
    """Half of a surrogate pair, as left by cutting an emoji in two, cannot be stored."""
    try:
        for start in range(0, len(texts), 4096):  # all at once would hold the column twice more
            "".join(texts[start : start + 4096]).encode()
    except UnicodeEncodeError:
        for row, text in enumerate(texts):
            if match := SURROGATE.search(text):
                texts[row] = SURROGATE.sub("\ufffd", text)
                code = f"U+{ord(match[0]):X}"
                raw.fault(row, f"`{column}` holds {code}, which is half a character; remove it")


def from_rows(source: str, headers: Sequence[str], rows: Sequence[Sequence[Any]]) -> Raw:
    columns = zip(*rows, strict=True) if rows else [()] * len(headers)
    return from_columns(source, headers, columns)


def from_records(source: str, records: Sequence[Mapping[Any, Any]]) -> Raw:
    headers = list(dict.fromkeys(key for record in records for key in record))
    check_size(source, len(records), len(headers))

    def column(header: Any) -> list[Any]:
        return [record.get(header) for record in records]

    return from_columns(source, headers, map(column, headers))


def from_frame(source: str, frame: pd.DataFrame) -> Raw:
    if any(name is not None and name not in frame.columns for name in frame.index.names):
        frame = frame.reset_index()  # a named index is data, often the id
    columns = (column.tolist() for _, column in frame.items())
    return from_columns(source, list(frame.columns), columns)


def stack(source: str, parts: Sequence[Raw]) -> Raw:
    """Several files' tables as one."""
    raw = Raw(source, pd.concat([part.table for part in parts], ignore_index=True).fillna(""))
    start = 0
    for part in parts:
        places = {row: start + place for place, row in enumerate(part.table.index)}
        raw.faults |= {places[row]: reason for row, reason in part.faults.items() if row in places}
        raw.notes += part.notes
        raw.moved |= part.moved
        raw.nested |= part.nested
        raw.selected |= part.selected
        raw.has_bare_na |= part.has_bare_na
        raw.has_choices |= part.has_choices
        raw.reordered |= part.reordered
        start += len(part.table)
    return raw


def check_size(source: str, rows: int, columns: int) -> None:
    if columns > MAX_COLUMNS:
        raise LayerbankError(
            f"{source} has {columns:,} columns, and the limit is {MAX_COLUMNS:,}. "
            "Keep those that you need."
        )
    for count, unit, limit in ((rows, "rows", MAX_ROWS), (rows * columns, "cells", MAX_CELLS)):
        if count > limit:
            raise LayerbankError(
                f"{source} has {count:,} {unit}, and the limit is {limit:,}. "
                "Split it into several datasets."
            )


def check_bytes(source: str, size: int) -> None:
    if size > MAX_BYTES:
        raise LayerbankError(
            f"{source}, unpacked, holds more than the limit of {MAX_BYTES // 2**20:,} MB. "
            "Split it into several datasets."
        )


def without_nulls(value: Any) -> Any:
    """Arrow, and so Parquet, gives each object the keys of all others in its column, as nulls."""
    if isinstance(value, dict):
        return {key: without_nulls(inner) for key, inner in value.items() if inner is not None}
    if isinstance(value, list):
        return [without_nulls(inner) for inner in value]
    return value


def as_text(value: Any, column: str | None = None) -> str:
    """A cell of a typed file as a CSV file would have it. `column` is from `joined_lists`."""
    if type(value) in (str, int):  # the commonest, quickly
        return str(value)
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, list | tuple) and column:
        return _joined(value, column)
    if isinstance(value, list | tuple | dict):
        return _as_json(value)
    if value is None or pd.isna(value) is True:
        return ""
    if isinstance(value, bytes):
        return value.decode(errors="surrogateescape")
    if isinstance(value, float) and value.is_integer():
        return str(int(value))  # spreadsheets, and pandas beside a missing value, hold 1 as 1.0
    if isinstance(value, datetime.timedelta):
        minutes, seconds = divmod(round(value.total_seconds()), 60)
        return f"{minutes // 60}:{minutes % 60:02}:{seconds:02}"
    return str(value)


def _joined(items: Sequence[Any], column: str) -> str:
    if column.endswith("spans"):
        is_one_pair = items and not isinstance(items[0], list | tuple | np.ndarray | str)
        pairs = [items] if is_one_pair else items
        return " ".join(as_text(pair, "pair").replace(" ", ":") for pair in pairs)
    if column not in KNOWN_TEXTS:
        return " ".join(map(as_text, items))
    if any(isinstance(item, _CONTAINERS) for item in items):
        return _as_json(items)  # such as messages
    return join_tokens(list(map(as_text, items)))


def _plain(value: Any) -> Any:
    return value.tolist() if isinstance(value, np.ndarray | np.generic) else as_text(value)


_as_json = json.JSONEncoder(ensure_ascii=False, default=_plain).encode
