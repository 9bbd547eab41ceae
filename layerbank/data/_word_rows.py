"""`--format words`: from a table with a row for each word to one with a row for each text."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from layerbank.data._whole_texts import holds_whole_texts, locate_words, whole_text, words_between
from layerbank.data._word_order import Order, WordTable, order_words, tidy_names
from layerbank.data.raw import Raw, RowError, known_name, set_aside
from layerbank.data.schema import WORD_SPANS
from layerbank.data.spacing import join_words, needs_space
from layerbank.data.table import Span, find_column, format_spans, format_words, header_key, select
from layerbank.data.targets.words import fold
from layerbank.errors import LayerbankError
from layerbank.messages import listing
from layerbank.options import Reading, Where

# What --column can name in such a table, besides the usual columns.
ROLES = ("word", "text", "position", "sentence")
_REQUIRED = {"word": "the words", "text": "which text a word is in"}
_ROWS_EXAMINED = 200  # for whether a column holds the whole texts


@dataclass(frozen=True)
class _Text:
    sentence: str
    spans: list[Span]
    without_row: Sequence[int] = ()  # which of `spans` are words that the table has no row for


def gather_words(raw: Raw, reading: Reading) -> None:
    """Make each text a row, and the other columns word columns."""
    columns = reading.columns or {}
    (word,) = _headers(raw, columns, "word")
    text = _headers(raw, columns, "text")
    position = _headers(raw, columns, "position")
    of_texts = _headers_of_texts(raw, reading)
    _select_words(raw, reading.where or {}, later=[*text, *of_texts])
    words = WordTable(raw.source, raw.table, word, text, position)
    order = order_words(words, is_selection=bool(raw.selected))
    table = raw.table.iloc[order.rows]
    _move_faults(raw, table.index, order)
    whole = _whole_text_header(words, columns)
    texts = _build_texts(raw, words, order, whole)

    first_words = table.iloc[[stretch.start for stretch in order.texts]]
    names = {header: tidy_names(first_words[header]).tolist() for header in text if header != whole}
    is_named_by_id = list(map(known_name, names)) == ["id"]
    gathered = {} if is_named_by_id else dict(names)
    for header in table.columns.drop([word, whole, *text], errors="ignore"):
        if header in of_texts:
            gathered[header] = _one_for_each_text(raw, table[header], order)
        else:
            gathered[header] = _word_column(table[header].tolist(), order, texts)
    raw.table = pd.DataFrame(gathered, range(len(texts)), dtype=str)
    _free_our_names(raw)
    raw.set_column("sentence", [each.sentence for each in texts])
    raw.set_column(WORD_SPANS, [format_spans(each.spans) for each in texts])
    if names:
        raw.set_column("id", ["/".join(parts) for parts in zip(*names.values(), strict=True)])
    raw.has_words = True
    raw.reordered = bool((np.diff(order.rows) < 0).any())
    raw.nested = set()


def _headers_of_texts(raw: Raw, reading: Reading) -> list[str]:
    """The columns that describe a whole text, and so become no word columns."""
    columns = reading.columns or {}
    names = filter(None, ("split", "language", reading.context))
    keys = {header_key(columns.get(name, name)) for name in names}
    return [header for header in raw.table.columns if header_key(header) in keys]


def _headers(raw: Raw, columns: Mapping[str, str], role: str) -> list[str]:
    """The columns with this role. `text` and `position` may have several, as in item,condition."""
    headers = raw.table.columns
    keys = set(map(header_key, headers))
    if role in columns:
        named = columns[role]
        is_one = role == "word" or header_key(named) in keys
        names = [named] if is_one else named.split(",")
        return list(dict.fromkeys(find_column(headers, name, "--column") for name in names))
    if role in keys:
        return [find_column(headers, role, "--column")]
    if role in _REQUIRED:
        raise LayerbankError(
            f"{raw.source} has no column {role!r}; it has {listing(headers, 30)}. "
            f"Name the one that gives {_REQUIRED[role]} with --column {role}=HEADER."
        )
    return []


def _select_words(raw: Raw, where: Where, later: Sequence[str]) -> None:
    """Apply `where` to a column such as the condition, before the rows are gathered."""
    keys = set(map(header_key, raw.table.columns)) - set(map(header_key, later)) - {"id"}
    conditions = {name: values for name, values in where.items() if header_key(name) in keys}
    if conditions:
        raw.table = raw.table.iloc[select(raw.table, conditions)]
        raw.selected = set(conditions)


def _move_faults(raw: Raw, index: pd.Index, order: Order) -> None:
    """A word's fault becomes its text's."""
    faults = raw.faults
    raw.faults = {}
    starts = [stretch.start for stretch in order.texts]
    for place, reason in zip(index.get_indexer(list(faults)), faults.values(), strict=True):
        if place >= 0:
            raw.faults.setdefault(int(np.searchsorted(starts, place, "right")) - 1, reason)


def _whole_text_header(words: WordTable, columns: Mapping[str, str]) -> str:
    """The column that gives each word's whole sentence or text, or ""."""
    table = words.table
    if "sentence" in columns:
        return find_column(table.columns, columns["sentence"], "--column")
    sample = table.iloc[:: len(table) // _ROWS_EXAMINED + 1]
    named = [header for header in table.columns if header_key(header) in ("sentence", "text")]
    for header in (*named, *words.text):
        if holds_whole_texts(sample[header].tolist(), sample[words.word].tolist()):
            return header
    return ""


def _build_texts(raw: Raw, words: WordTable, order: Order, whole: str) -> list[_Text]:
    """Each text as the table gives it, or else as its words make it."""
    cells = words.table[words.word].iloc[order.rows].str.strip().tolist()
    given = words.table[whole].iloc[order.rows].tolist() if whole else []
    texts = []
    for row, stretch in enumerate(order.texts):
        listed = cells[stretch]
        try:
            if "" in listed:
                raise RowError(f"word {listed.index('') + 1} is empty")
            if "".join(given[stretch]).strip():
                places = order.places[stretch].tolist() if len(words.position) == 1 else []
                texts.append(_located(whole_text(given[stretch], listed), listed, places))
                continue
            if row in order.gaps:
                gap = f"there is a gap at {order.gaps[row]}"
                raw.fault(row, f"{gap}, and a missing word changes every later value")
            texts.append(_Text(*join_words(listed, needs_space)))
        except RowError as error:
            raw.fault(row, str(error))
            texts.append(_Text(" ".join(listed), []))
    return texts


def _located(sentence: str, words: list[str], places: list[int]) -> _Text:
    """A word between two of the table's becomes a word too, so that each keeps its neighbours."""
    spans = locate_words(sentence, words, places)
    between = set(words_between(sentence, spans))
    spans = sorted({*spans, *between})
    return _Text(sentence, spans, [place for place, span in enumerate(spans) if span in between])


def _word_column(cells: list[str], order: Order, texts: list[_Text]) -> list[str]:
    lists = []
    for stretch, text in zip(order.texts, texts, strict=True):
        values = cells[stretch]
        for place in text.without_row:
            values.insert(place, "")
        lists.append(format_words(values))
    return lists


def _one_for_each_text(raw: Raw, column: pd.Series, order: Order) -> list[str]:
    cells = column.tolist()
    tidy = {cell: fold(cell).strip() for cell in set(cells)}
    if any(len(set(map(tidy.get, cells[stretch]))) > 1 for stretch in order.texts):
        raise LayerbankError(
            f"In {raw.source}, `{column.name}` must be the same for all words of a text."
        )
    return [cells[stretch.start] for stretch in order.texts]


def _free_our_names(raw: Raw) -> None:
    """Such as `sentence`, for the number of a word's sentence."""
    for header in list(raw.table.columns):
        ours = known_name(header)
        if ours and ours not in ("label", "split", "language"):
            set_aside(raw, header, f"`{ours}` has another meaning here")
