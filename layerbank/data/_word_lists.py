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
from layerbank.data.schema import WORD_SPANS, as_list
from layerbank.data.spacing import join_tokens
from layerbank.data.table import Span, format_spans, format_words, header_key
from layerbank.data.targets import check_spans
from layerbank.messages import counted

Lists = list[list[str] | None]  # [row][word]; None for a cell that is no list
Spans = list[Sequence[Span]]  # [row][word]

_TAGS = re.compile(r"tags?$|^[ux]?pos$|^ner$")


def read_words(raw: Raw) -> None:
    """Fill `word_spans` and the word columns. A table that has only words gets its sentences."""
    table = raw.table
    lists = {name: rows for name, column in table.items() if (rows := _lists(column))}
    words = _words_column(lists)
    if any(lists.get("sentence", ())):
        _from_words(raw, "sentence", lists)
    elif "sentence" in table:
        _beside_sentences(raw, words, lists)
    elif words:
        _from_words(raw, words, lists)


def _words_column(lists: dict[str, Lists]) -> str:
    by_key = {header_key(name): name for name in lists}
    return next((by_key[key] for key in WORDS_HEADERS if key in by_key), "")


def _lists(column: pd.Series) -> Lists | None:
    """The column's cells, if most of the filled ones are flat lists."""
    filled = (column != "").sum()
    if 2 * column.str.startswith("[").sum() < max(filled, 1):
        return None
    lists = list(map(_values, column.tolist()))
    flat = len(lists) - lists.count(None)
    return lists if 2 * flat >= filled else None


def _values(cell: str) -> list[str] | None:
    values = as_list(cell)
    kinds = set(map(type, values or ()))
    if values is None or kinds & {list, dict}:
        return None
    texts = values if kinds == {str} else list(map(as_text, values))
    if "\\u" in cell:
        return [SURROGATE.sub("\ufffd", text) for text in texts]
    return texts


def _replace_cells(raw: Raw, name: str, new: Iterable[object]) -> None:
    """A row keeps its old cell where it has no new one."""
    old = raw.table[name].tolist()
    raw.set_column(name, [made or cell for cell, made in zip(old, new, strict=True)])


def _from_words(raw: Raw, name: str, lists: dict[str, Lists]) -> None:
    table = raw.table
    sentences = []
    spans: Spans = []
    rows = zip(table.index, table.pop(name).tolist(), lists.pop(name), strict=True)
    for row, cell, words in rows:
        sentence = cell if words is None else join_tokens(words)
        found = align(sentence, map(str.strip, words or ()))
        if found is None and row not in raw.faults:
            problem = "is not a list of words" if words is None else "has an empty word"
            raw.fault(row, f"`{name}` {problem}")
        sentences.append(sentence)
        spans.append(found or ())
    _read_word_columns(raw, lists, spans)
    if "lemmas" in lists and "lemma" not in table:  # `lemmas` are those of an expression
        table["lemma"] = table.pop("lemmas")
    if "spans" in table and not table["spans"].str.match(r"\[*\d+[-:,]").any():
        set_aside(raw, "spans", "it holds no offsets")
    raw.set_column("sentence", sentences)
    raw.nested.discard("sentence")
    _set_words(raw, spans)


def _beside_sentences(raw: Raw, words: str, lists: dict[str, Lists]) -> None:
    """Take the words from `word_spans`, or else find those of `words` in the sentences."""
    table = raw.table
    lemmas = lists.pop("lemmas", None)
    if lemmas and lists_words(table.columns):
        _replace_cells(raw, "lemmas", (values and " ".join(values) for values in lemmas))
        table.loc[table["lemmas"] == "[]", "lemmas"] = ""
    source = WORD_SPANS if WORD_SPANS in table else words
    if not source:
        return
    spans, faults = _find_words(raw, source, lists)
    if source == words and len(faults) > sum(map(bool, spans)):  # such as a model's tokens
        raw.notes.append(
            f"`{words}` is not used as the corpus's words, since they do not match `sentence`. "
            f"To build the sentences from them, give --column sentence={words}."
        )
        return
    for row, reason in faults.items():
        raw.fault(row, f"in `{source}`, {reason}")
    if faults or any(spans):
        lists.pop(WORD_SPANS, None)
        _read_word_columns(raw, lists, spans)
        _set_words(raw, spans)


def _find_words(raw: Raw, source: str, lists: dict[str, Lists]) -> tuple[Spans, dict[int, str]]:
    table = raw.table
    spans: Spans = [()] * len(table)
    faults = {}
    rows = zip(table.index, table["sentence"].tolist(), table[source].tolist(), strict=True)
    for place, (row, sentence, cell) in enumerate(rows):
        if row in raw.faults or not cell.strip() or not sentence.strip():
            continue
        try:
            if source == WORD_SPANS:
                spans[place] = check_spans(cell.strip(), sentence)
            elif found := align(sentence, map(str.strip, lists[source][place] or ())):
                spans[place] = found
            else:
                raise RowError("the words do not match `sentence`")
        except RowError as error:
            faults[row] = str(error)
    return spans, faults


def _set_words(raw: Raw, spans: Spans) -> None:
    rows = zip(raw.table.index, spans, strict=True)
    cells = ["" if row in raw.faults else format_spans(words) for row, words in rows]
    raw.set_column(WORD_SPANS, cells)
    raw.has_words = True


def _read_word_columns(raw: Raw, lists: dict[str, Lists], spans: Spans) -> None:
    """Spell each word column's values as strings. A row with too many or too few is bad."""
    table = raw.table
    for name, rows in lists.items():
        filled = 0
        misfits = {}
        cells = zip(table.index, table[name].tolist(), rows, spans, strict=True)
        for row, cell, values, words in cells:
            if not (cell and words):
                continue
            filled += 1
            count = len(values or ())
            if count != len(words):
                numbers = f"{counted(count, 'value')} for {counted(len(words), 'word')}"
                misfits[row] = f"`{name}` has {numbers}"
        # A list of another kind, such as a sentence's topics, fits the words only by chance.
        if 2 * len(misfits) > filled and not _TAGS.search(header_key(name)):
            row, reason = next(iter(misfits.items()))
            raw.notes.append(f"`{name}` is not used as a word column: in row {row + 1}, {reason}.")
            continue
        _replace_cells(raw, name, (values and format_words(values) for values in rows))
        for row, reason in misfits.items():
            raw.fault(row, reason)
