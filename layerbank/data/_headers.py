"""From the user's headers to layerbank's."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from itertools import zip_longest

import pandas as pd

from layerbank.data._choices import join_choices
from layerbank.data.numbers import is_missing
from layerbank.data.raw import MESSAGES_HEADERS, Raw, known_name, set_aside
from layerbank.data.schema import CHOICES, INDEX_COLUMNS, SPANS_COLUMNS, WORD_SPANS
from layerbank.data.table import find_column, header_key, split_numbers
from layerbank.errors import LayerbankError


def rename(raw: Raw, columns: Mapping[str, str], *, is_dataset: bool, is_corpus: bool) -> None:
    """Give the table layerbank's column names. A dataset has them already, but for `columns`."""
    for name, header in columns.items():
        _join_columns(raw, name, header)
    table = raw.table
    taken = {name: find_column(table, header, "--column") for name, header in columns.items()}
    taken = _implied_texts(table, taken) | taken
    origins = taken | _other_names(raw, taken, recognise=not is_dataset)
    raw.table = pd.DataFrame({name: table[header] for name, header in origins.items()})
    raw.nested = {name for name, header in origins.items() if header in raw.nested}
    raw.moved = {header: name for name, header in taken.items()}

    # Offsets of another text, or of other targets, would pick the wrong words without any error.
    are_ours = is_dataset or is_corpus or raw.has_words
    for offsets, replaced in _outdated_offsets(raw, table.columns, taken):
        if not are_ours:
            raise LayerbankError(
                f"--column changes `{replaced}`, so the offsets in `{offsets}` may not apply. "
                f"If they do, give --column {offsets}={offsets}. "
                f"If not, give --column old_{offsets}={offsets}."
            )
        set_aside(raw, offsets, f"--column changes `{replaced}`")
    for name, header in taken.items():
        if name != header and {name, header} & {"sentence", WORD_SPANS}:
            raw.has_words = False


def _join_columns(raw: Raw, name: str, header: str) -> None:
    """Make a column that --column spells with several headers, as in spans=start:end."""
    table = raw.table
    if header_key(header) in map(header_key, table.columns):
        return
    if name == CHOICES and "," in header:
        join_choices(raw, header)
    elif name in SPANS_COLUMNS.values() and ":" in header:
        edges = [table[find_column(table, part, "--column")] for part in header.split(":", 1)]
        starts, ends = (cells.mask(is_missing(cells), "").tolist() for cells in edges)
        raw.set_column(header, list(map(_paired, starts, ends)))


def _paired(starts: str, ends: str) -> str:
    """An offset without its partner stays, so that the row is refused with the others' faults."""
    pairs = zip_longest(split_numbers(starts), split_numbers(ends), fillvalue="")
    return " ".join(f"{start}:{end}" for start, end in pairs)


def _implied_texts(table: pd.DataFrame, taken: Mapping[str, str]) -> dict[str, str]:
    """The columns that stand for the texts in a table of pairs or of conversations."""
    free = {header_key(header): header for header in table if header not in taken.values()}
    if "sentence" in taken or "sentence" in free:
        return {}
    if "sentence1" in free and ("sentence2" in free or "sentence_2" in taken):
        return {"sentence": free["sentence1"], "sentence_2": free.get("sentence2", "")}
    for key in MESSAGES_HEADERS:
        if key in free and table[free[key]].str.match(r"\s*\[").any():
            return {"sentence": free[key]}
    return {}


def _other_names(raw: Raw, taken: Mapping[str, str], *, recognise: bool) -> dict[str, str]:
    """The header for each name, among the columns that --column has not taken."""
    origins: dict[str, str] = {}
    for header in raw.table.columns:
        if header in taken.values():
            continue
        name = (recognise and known_name(header)) or header
        if name in origins:
            raise LayerbankError(
                f"{raw.source} has both {origins[name]!r} and {header!r}. "
                f"Say which is `{name}` with --column {name}=HEADER."
            )
        if name in taken:
            while name in taken or name in origins or name in raw.table:
                name += "_original"
            raw.notes.append(f"The file's own column {header!r} is kept as {name!r}.")
        origins[name] = header
    return origins


def _outdated_offsets(
    raw: Raw, headers: pd.Index, taken: Mapping[str, str]
) -> Iterator[tuple[str, str]]:
    """Each column of offsets whose text or targets --column has replaced, with what it replaced."""
    changed = {name for name, header in taken.items() if header_key(header) != header_key(name)}
    keys = set(map(header_key, headers))
    places = (*SPANS_COLUMNS.items(), *INDEX_COLUMNS.items(), ("sentence", WORD_SPANS))
    for text, offsets in places:
        if offsets in taken or offsets not in raw.table or (raw.table[offsets] == "").all():
            continue
        if text in changed and header_key(text) in keys:
            yield offsets, text
        elif offsets in SPANS_COLUMNS.values():  # which would overrule the other two
            sources = changed & {"target", INDEX_COLUMNS.get(text, "")}
            if sources:
                yield offsets, min(sources)
