"""A table on its way from a file to a Dataset, the step from any rows to text cells, and the limits."""

from __future__ import annotations

import datetime
import json
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from layerbank.data.spacing import join_tokens
from layerbank.data.table import KNOWN_COLUMNS, TEXT_COLUMNS, Span, find_column, header_key
from layerbank.errors import LayerbankError
from layerbank.messages import listing

# The most that layerbank reads. docs/data.md states each figure.
MAX_BYTES = 2**30  # of one file, unpacked: a table is read into memory whole
MAX_LINE_BYTES = 2**27  # generous, because a JSON array is often one line
MAX_ROWS = 5_000_000  # also the lines of a text file, blank ones included
MAX_COLUMNS = 1_000
MAX_CELLS = 50_000_000  # rows times columns: empty cells cost a file nothing, but take memory
MAX_CHARACTERS = 1_000_000  # of one text or context: 100,000 tokens of ten characters
MAX_MESSAGES = 10_000  # of one conversation
MAX_TARGETS = 64  # of one row
MAX_MATCHES = 200  # of one target word in one text, where layerbank has to choose among them
MAX_TITLE_ROWS = 50  # above the header


_KNOWN = {header_key(column): column for column in KNOWN_COLUMNS}
SURROGATE = re.compile("[\ud800-\udfff]")
MESSAGES_HEADERS = ("messages", "conversations", "conversation")
WORDS_HEADERS = ("words", "tokens")  # beside `words`, the tokens are likely a model's


_SPACE = re.compile(r"\s*")
_CONTAINERS = (list, tuple, dict, np.ndarray)


class RowError(Exception):
    """What is wrong with one row. It becomes a BadRow, and never reaches the user as an exception."""


@dataclass
class Raw:
    source: str  # how messages name the input
    table: (
        pd.DataFrame
    )  # text cells; the index is the row's place in the input, and survives selection
    faults: dict[int, str] = field(default_factory=dict)  # by index
    notes: list[str] = field(default_factory=list)
    texts: list[str] = field(default_factory=list)  # this and the next four as in Dataset
    has_words: bool = False
    context: str = ""
    conversations: bool = False
    name: str = "data"
    moved: dict[str, str] = field(
        default_factory=dict
    )  # the new name of each header that --column gave
    has_bare_na: bool = (
        False  # whether the file gives no way to tell the text NA from a missing cell
    )
    selected: set[str] = field(default_factory=set)  # the names of --where that are applied already
    nested: set[str] = field(
        default_factory=set
    )  # the columns in which JSON stands for a list or an object

    def column(self, name: str, option: str) -> str:
        """The column that `option` names, by the user's header or by ours."""
        aliases = {
            header_key(header): ours
            for header, ours in self.moved.items()
            if header not in self.table
        }
        return find_column(
            self.table, name if name in self.table else aliases.get(header_key(name), name), option
        )

    def fault(self, row: int, reason: str) -> None:
        if reason not in self.faults.setdefault(row, reason):
            self.faults[row] += f"; {reason}"


def known_name(header: str) -> str | None:
    return _KNOWN.get(header_key(header))


def set_aside(raw: Raw, column: str, reason: str) -> None:
    """Free a column's name, and keep its cells under one that is not in use."""
    name = column
    while name in raw.table:
        name += "_original"
    raw.table[name] = raw.table.pop(column)
    raw.notes.append(f"The column {column!r} is kept as {name!r}, because {reason}.")


def no_sentences(
    source: str, wanted: str, headers: Sequence[str], advice: str = ""
) -> LayerbankError:
    """The error for a table without the column `wanted`, with the option that its headers call for."""
    keys = set(map(header_key, headers))
    fix = "Name the column of sentences, or of lists of words, with --column sentence=HEADER."
    if wanted == "word":
        fix = "With --format words, name the column of words with --column word=HEADER."
    elif keys & {"word", "token"}:
        fix += " If each row is a word, give --format words --column text=HEADER, for the text that it is in."
    elif keys >= {"chosen", "rejected"}:
        fix = "To compare two replies, give --column sentence=chosen --column foil=rejected."
    return LayerbankError(
        f"{source} has no column {wanted!r}; its header seems to be {listing(headers, 30)}. {fix}{advice}"
    )


def align(text: str, words: Iterable[str]) -> list[Span] | None:
    """The words' places, if the text is made of them and white space."""
    spans, end = [], 0
    for word in words:
        start = _SPACE.match(text, end).end()  # type: ignore[union-attr]
        if not word or not text.startswith(word, start):
            return None
        spans.append((start, end := start + len(word)))
    return None if text[end:].strip() else spans


def lists_words(headers: Iterable[Any]) -> bool:
    return any(header_key(str(header)) in WORDS_HEADERS for header in headers)


def joined_lists(headers: Sequence[Any]) -> list[str | None]:
    """For each column whose lists become words with spaces between them, layerbank's name."""
    kept = (
        ("label", "lemmas") if lists_words(headers) else ()
    )  # these may have a value for each word
    names = (known_name(as_text(header)) for header in headers)
    return [None if name in kept else name for name in names]


def from_columns(source: str, headers: Sequence[Any], columns: Iterable[Sequence[Any]]) -> Raw:
    """Columns of any values as a table of text. No cell is dropped, whatever its header."""
    check_size(source, 0, len(headers))
    raw = Raw(source, pd.DataFrame())
    table: dict[str, pd.Series] = {}
    for number, (header, joined, values) in enumerate(
        zip(headers, joined_lists(headers), columns, strict=True), 1
    ):
        name = SURROGATE.sub("\ufffd", as_text(header)).strip()
        known = known_name(name)
        texts = [value if type(value) is str else as_text(value, joined) for value in values]
        if not name and not any(texts):
            continue
        if not name or name in table:
            stem, name = name, f"{name or 'column'}_{number}"
            while name in table or name in headers:
                name += "_"
            if stem and known:
                raise LayerbankError(
                    f"{source} has two columns named {stem!r}. Rename or remove one."
                )
            if stem:
                raw.notes.append(
                    f"Two columns are named {stem!r}; the later one is kept as {name!r}."
                )
        if any(issubclass(kind, _CONTAINERS) for kind in set(map(type, values))):
            raw.nested.add(name)
        table[name] = pd.Series(_whole_characters(texts, name, raw), dtype=str)
    raw.table = pd.DataFrame(table)
    return raw


def from_rows(source: str, headers: Sequence[str], rows: Sequence[Sequence[Any]]) -> Raw:
    return from_columns(source, headers, zip(*rows, strict=True) if rows else [()] * len(headers))


def from_records(source: str, records: Sequence[Mapping[Any, Any]]) -> Raw:
    headers = list(dict.fromkeys(key for record in records for key in record))
    check_size(source, len(records), len(headers))
    return from_columns(
        source, headers, ([record.get(key) for record in records] for key in headers)
    )


def from_frame(source: str, frame: pd.DataFrame) -> Raw:
    if any(name is not None and name not in frame.columns for name in frame.index.names):
        frame = frame.reset_index()  # a named index is data, often the id
    return from_columns(
        source, list(frame.columns), (column.tolist() for _, column in frame.items())
    )


def stack(source: str, parts: Sequence[Raw]) -> Raw:
    """Several files' tables as one."""
    raw = Raw(source, pd.concat([part.table for part in parts], ignore_index=True).fillna(""))
    start = 0
    for part in parts:
        places = {row: start + place for place, row in enumerate(part.table.index)}
        raw.faults |= {places[row]: reason for row, reason in part.faults.items() if row in places}
        raw.notes += part.notes
        raw.nested |= part.nested
        raw.has_bare_na |= part.has_bare_na
        raw.selected |= part.selected
        raw.moved |= part.moved
        start += len(part.table)
    return raw


def check_size(source: str, rows: int, columns: int) -> None:
    if columns > MAX_COLUMNS:
        raise LayerbankError(
            f"{source} has {columns:,} columns, and the limit is {MAX_COLUMNS:,}. Keep those that you need."
        )
    for count, unit, limit in ((rows, "rows", MAX_ROWS), (rows * columns, "cells", MAX_CELLS)):
        if count > limit:
            raise LayerbankError(
                f"{source} has {count:,} {unit}, and the limit is {limit:,}. Split it into several datasets."
            )


def check_bytes(source: str, size: int) -> None:
    if size > MAX_BYTES:
        raise LayerbankError(
            f"{source}, unpacked, holds more than the limit of {MAX_BYTES // 2**20:,} MB. "
            "Split it into several datasets."
        )


def _whole_characters(texts: list[str], column: str, raw: Raw) -> list[str]:
    """Half of a surrogate pair, as left by cutting an emoji in two, can be neither tokenized nor stored."""
    try:
        for start in range(
            0, len(texts), 4096
        ):  # not all at once, which would hold the column twice more
            "".join(texts[start : start + 4096]).encode()
    except UnicodeEncodeError:
        for row, text in enumerate(texts):
            if match := SURROGATE.search(text):
                texts[row] = SURROGATE.sub("\ufffd", text)
                raw.fault(
                    row,
                    f"`{column}` holds U+{ord(match[0]):X}, which is half a character; remove it",
                )
    return texts


def without_nulls(value: Any) -> Any:
    """Arrow, and so Parquet, gives each object the keys of all others in its column, as nulls."""
    if isinstance(value, dict):
        return {key: without_nulls(inner) for key, inner in value.items() if inner is not None}
    if isinstance(value, list):
        return [without_nulls(inner) for inner in value]
    return value


def _plain(value: Any) -> Any:
    return value.tolist() if isinstance(value, np.ndarray | np.generic) else as_text(value)


def as_text(value: Any, column: str | None = None) -> str:
    """A cell of a typed file as a CSV file would have it."""
    if type(value) is str:
        return value
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, list | tuple) and column:
        if column.endswith("spans"):
            pairs = (
                [value]
                if value and not isinstance(value[0], list | tuple | np.ndarray | str)
                else value
            )
            return " ".join(as_text(pair, "pair").replace(" ", ":") for pair in pairs)
        if column not in TEXT_COLUMNS:
            return " ".join(map(as_text, value))
        if not any(isinstance(item, _CONTAINERS) for item in value):
            return join_tokens(list(map(as_text, value)))
    if isinstance(value, list | tuple | dict):
        return json.dumps(value, ensure_ascii=False, default=_plain)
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
