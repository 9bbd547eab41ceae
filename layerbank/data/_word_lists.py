"""A corpus's own words, and the lists that have a value for each of them."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence

import pandas as pd

from layerbank.data.raw import (
    SURROGATE,
    WORDS_HEADERS,
    Raw,
    RowError,
    align,
    as_text,
    lists_words,
    set_aside,
)
from layerbank.data.spacing import join_tokens
from layerbank.data.table import Span, as_list, format_spans, format_words, header_key
from layerbank.data.targets import check_spans
from layerbank.messages import counted

Lists = list[list[str] | None]  # [row][word]; None for a cell that is no list
_TAGS = re.compile(r"tags?$|^[ux]?pos$|^ner$")


def read_words(raw: Raw) -> None:
    """Fill `word_spans` and the word columns, and make the sentences of a table that has only words."""
    table = raw.table
    lists = {name: rows for name, column in table.items() if (rows := _lists(column))}
    named = [name for key in WORDS_HEADERS for name in lists if header_key(name) == key]
    if any(lists.get("sentence", ())):
        _from_words(raw, "sentence", lists)
    elif "sentence" not in table and named:
        _from_words(raw, named[0], lists)
    elif "sentence" in table:
        _beside_sentences(raw, named[0] if named else None, lists)
        if "lemmas" in lists and lists_words(table.columns):
            table["lemmas"] = _cells(
                table["lemmas"], (values and " ".join(values) for values in lists["lemmas"])
            )
            table.loc[table["lemmas"] == "[]", "lemmas"] = ""


def _lists(column: pd.Series) -> Lists | None:
    """The column's cells, if most of the filled ones are flat lists."""
    if 2 * column.str.startswith("[").sum() < max((column != "").sum(), 1):
        return None
    lists = [_values(cell) for cell in column.tolist()]
    return (
        lists if 2 * sum(values is not None for values in lists) >= (column != "").sum() else None
    )


def _values(cell: str) -> list[str] | None:
    values = as_list(cell)
    if values is None or not {list, dict}.isdisjoint(map(type, values)):
        return None
    texts = [value if type(value) is str else as_text(value) for value in values]
    return [SURROGATE.sub("\ufffd", text) for text in texts] if "\\u" in cell else texts


def _cells(old: pd.Series, new: Iterable[object]) -> pd.Series:
    """The new cells, and the old where there is none."""
    return pd.Series(
        [made or cell for cell, made in zip(old.tolist(), new, strict=True)], old.index, dtype=str
    )


def _from_words(raw: Raw, name: str, lists: dict[str, Lists]) -> None:
    table, rows = raw.table, lists.pop(name)
    sentences, spans = [], []
    for key, cell, words in zip(table.index, table.pop(name).tolist(), rows, strict=True):
        sentences.append(cell if words is None else join_tokens(words))
        spans.append(align(sentences[-1], map(str.strip, words or ())))
        if spans[-1] is None and key not in raw.faults:
            raw.fault(
                key,
                f"`{name}` " + ("is not a list of words" if words is None else "has an empty word"),
            )
    for key, reason in _word_columns(
        raw, lists, [len(found or ()) for found in spans], strict=True
    ):
        raw.fault(key, reason)
    if (
        "lemmas" in lists and "lemma" not in table
    ):  # `lemmas` would be taken for those of an expression
        table["lemma"] = table.pop("lemmas")
    if "spans" in table and not table["spans"].str.match(r"\[*\d+[-:,]").any():
        set_aside(raw, "spans", "it holds no offsets")
    cells = [
        "" if key in raw.faults else format_spans(row or ())
        for key, row in zip(table.index, spans, strict=True)
    ]
    table["sentence"] = pd.Series(sentences, table.index, dtype=str)
    table["word_spans"] = pd.Series(cells, table.index, dtype=str)
    raw.has_words = True
    raw.nested.discard("sentence")


def _beside_sentences(raw: Raw, name: str | None, lists: dict[str, Lists]) -> None:
    """layerbank 1.0 read such a table as plain sentences. So a mismatch is a note, never a bad row."""
    table, source = raw.table, "word_spans" if "word_spans" in raw.table else name
    if source is None:
        return
    spans: list[Sequence[Span]] = []
    for row, (key, text, cell) in enumerate(
        zip(table.index, table["sentence"], table[source], strict=True)
    ):
        try:
            if key in raw.faults or not cell or not text.strip():
                spans.append(())
            elif source == "word_spans":
                spans.append(check_spans(cell, text))
            elif found := align(text, map(str.strip, lists[source][row] or ())):
                spans.append(found)
            else:
                raise RowError(
                    f"the words do not match `sentence` (to build the sentences from them, give "
                    f"--column sentence={source})"
                )
        except RowError as error:
            raw.notes.append(
                f"`{source}` is not used as the corpus's words: in row {key + 1}, {error}."
            )
            return
    if any(spans):
        table["word_spans"] = pd.Series(map(format_spans, spans), table.index, dtype=str)
        raw.has_words = True
        others = {
            column: rows for column, rows in lists.items() if column not in ("lemmas", "word_spans")
        }
        _word_columns(raw, others, list(map(len, spans)), strict=False)


def _word_columns(
    raw: Raw, lists: dict[str, Lists], counts: list[int], *, strict: bool
) -> list[tuple[int, str]]:
    """Spell each word column's values as strings. Returns the rows that have too many or too few."""
    table, faults = raw.table, []
    for name, rows in lists.items():
        cells = zip(table.index, table[name].tolist(), rows, counts, strict=True)
        lengths = [
            (key, values and len(values), count)
            for key, cell, values, count in cells
            if cell and count
        ]
        wrong = [
            (key, f"`{name}` has {counted(length or 0, 'value')} for {counted(count, 'word')}")
            for key, length, count in lengths
            if length != count
        ]
        # A list of another kind, such as a sentence's topics, fits the words only by chance.
        if not wrong or (
            strict and (2 * len(wrong) <= len(lengths) or _TAGS.search(header_key(name)))
        ):
            table[name] = _cells(table[name], (values and format_words(values) for values in rows))
            faults += wrong
        else:
            raw.notes.append(
                f"`{name}` is not used as a word column: in row {wrong[0][0] + 1}, {wrong[0][1]}."
            )
    return faults
