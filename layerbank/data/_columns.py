"""From the user's headers and labels to layerbank's."""

from __future__ import annotations

import json
import unicodedata
from collections.abc import Mapping

import pandas as pd

from layerbank.data.raw import MESSAGES_HEADERS, Raw, known_name, set_aside
from layerbank.data.table import (
    LATER_TEXTS,
    SPANS_COLUMNS,
    USAGES,
    find_column,
    header_key,
    usage_labels,
    whole_number,
)
from layerbank.errors import LayerbankError
from layerbank.messages import counted, listing

# In a CSV file that layerbank wrote: the columns of this row whose text got an apostrophe in front, lest a
# spreadsheet run it as a formula. Without this list, an apostrophe of the user's own could not be told apart.
ESCAPED = "layerbank_escaped"
_NAMES = ("idiom", "target", "lemmas", "label", "split", "language")


def unescape(raw: Raw) -> None:
    if ESCAPED not in raw.table:
        return
    escaped = raw.table.pop(ESCAPED)
    for row, names in escaped[escaped != ""].items():
        for name in (name for name in raw.table.columns if json.dumps(name) in names):
            raw.table.loc[row, name] = raw.table.loc[row, name].removeprefix("'")


def rename(raw: Raw, columns: Mapping[str, str], *, located: bool) -> None:
    """Give the table layerbank's column names.

    `located` says that the table's spans are known to belong to its texts and targets as they are named now.
    """
    table = raw.table
    taken = {
        name: find_column(table.columns, header, "--column") for name, header in columns.items()
    }
    free = {header_key(header): header for header in table.columns if header not in taken.values()}
    if (
        "sentence" not in (*taken, *free)
        and "sentence1" in free
        and ("sentence2" in free or "sentence_2" in taken)
    ):
        taken = {"sentence": free["sentence1"], "sentence_2": free.get("sentence2", "")} | taken
    messages = next((free[key] for key in MESSAGES_HEADERS if key in free), None)
    if "sentence" not in (*taken, *free) and messages and table[messages].str.startswith("[").any():
        taken["sentence"] = messages
    renamed = {name: table[header] for name, header in taken.items()}
    origin: dict[str, str] = {}
    for header in (header for header in table.columns if header not in taken.values()):
        name = known_name(header) or header
        if name in origin:
            raise LayerbankError(
                f"{raw.source} has both {origin[name]!r} and {header!r}. "
                f"Say which is `{name}` with --column {name}=HEADER."
            )
        if name in taken:
            while name in renamed or name in table.columns:
                name += "_original"
            raw.notes.append(f"The file's own column {header!r} is kept as {name!r}.")
        origin[name], renamed[name] = header, table[header]
    for name in LATER_TEXTS:
        if name not in renamed and (header := free.get(header_key(name), "")) in renamed:
            raw.notes.append(
                f"To extract the column {header!r} as `{name}`, give --column '{name}={header}'."
            )
    if any(
        name != header and {name, header} & {"sentence", "word_spans"}
        for name, header in taken.items()
    ):
        raw.has_words = False  # the offsets no longer go with the sentences
    raw.table = pd.DataFrame(renamed)
    raw.nested = {name for name, header in (origin | taken).items() if header in raw.nested}
    changed = {name for name, header in taken.items() if header_key(header) != header_key(name)}
    for text, spans in SPANS_COLUMNS.items():
        replaced = changed & {
            "target",
            *([text] if header_key(text) in map(header_key, table) else []),
        }
        if replaced and spans not in taken and spans in renamed and (renamed[spans] != "").any():
            _outdate(raw, spans, min(replaced), located=located)
    raw.moved = {header: name for name, header in taken.items()}


def _outdate(raw: Raw, spans: str, replaced: str, *, located: bool) -> None:
    """Offsets of another text, or of other targets, would pick the wrong words without any error."""
    if located:
        set_aside(raw, spans, f"--column changes `{replaced}`")
    else:
        raise LayerbankError(
            f"--column changes `{replaced}`, so the offsets in `{spans}` may no longer apply. If they "
            f"do, give --column {spans}={spans}. If not, give --column old_{spans}={spans}."
        )


def tidy_cells(raw: Raw) -> None:
    """Set aside the differences between cells that nobody meant."""
    if raw.has_bare_na:
        _empty_na(raw)
    table, texts = raw.table, {*raw.texts, raw.context}
    for name in list(table.columns):
        if name in texts:
            table[name] = table[name].mask(table[name].str.strip() == "", "")
        if name in _NAMES:
            table[name] = _one_spelling(raw, name, table[name])
        elif known_name(name) and name not in texts:
            table[name] = table[name].str.strip()
        if name in ("label", "split") or not (known_name(name) or name in texts):
            table[name] = _one_number(raw, name, table[name])


def _one_spelling(raw: Raw, column: str, values: pd.Series) -> pd.Series:
    """Rows are grouped by these cells, so a difference that nobody can see must not split a group."""
    spelt = {
        value: " ".join(unicodedata.normalize("NFC", value).split())
        for value in values.unique().tolist()
    }
    if column in ("idiom", "label", "split"):
        spelt = _one_case(raw, column, spelt)
    return values.map(spelt).astype(str)


def _one_case(raw: Raw, column: str, spelt: dict[str, str]) -> dict[str, str]:
    """Values that differ only in letter case get the first one's spelling."""
    first: dict[str, str] = {}
    merged = {}
    for cell, value in spelt.items():
        # A single letter's case may be its meaning, and a list holds a value for each word.
        is_name = len(value) > 1 and not value.startswith("[")
        merged[cell] = first.setdefault(value.casefold(), value) if is_name else value
    for cell, value in spelt.items():
        if merged[cell] != value and value.casefold() not in USAGES:
            both = listing([merged[cell], value])
            raw.notes.append(f"`{column}` has {both}, which are read as the same value.")
            break
    return merged


def _empty_na(raw: Raw) -> None:
    """R writes NA for a missing cell. It must not reach the model as a paraphrase or a context."""
    table = raw.table
    names = [*raw.texts, raw.context, *SPANS_COLUMNS.values(), "idiom", "lemmas", "split"]
    for name in dict.fromkeys(names):
        if name in table and name != "sentence" and (is_na := table[name] == "NA").any():
            table[name] = table[name].mask(is_na, "")
            raw.notes.append(
                f"In `{name}`, NA is read as an empty cell ({counted(is_na.sum(), 'row')})."
            )


def _one_number(raw: Raw, column: str, values: pd.Series) -> pd.Series:
    """Files that were joined or edited have 1 beside 1.0, which must not be two classes or groups."""
    distinct = values.drop_duplicates()
    decimals = distinct[distinct.str.endswith("0")].tolist()
    whole = {value: whole_number(value) for value in decimals if whole_number(value) != value}
    spelt = distinct.map(lambda value: whole.get(value, value)) if whole else distinct
    if not whole or spelt.is_unique:
        return values
    number = spelt[spelt.duplicated()].iloc[0]
    raw.notes.append(
        f"`{column}` has {listing(distinct[spelt == number])}, which are read as the same number."
    )
    return values.map(dict(zip(distinct, spelt, strict=True))).astype(str)


def require(raw: Raw, option: str, *columns: str) -> pd.DataFrame:
    """The table, if it has the columns that `option` needs."""
    for column in columns:
        if column not in raw.table:
            raise LayerbankError(
                f"{option} needs a column `{column}`, and {raw.source} has none. "
                f"Name it with --column {column}=HEADER."
            )
    return raw.table


def spell_labels(labels: pd.Series, idiomatic: str | None) -> pd.Series:
    """Understood labels as "idiomatic" and "literal"; the others as they are."""
    if idiomatic is not None:
        usage = usage_labels(labels, idiomatic)
        return usage.where(usage != "", labels)
    spelt = {label: USAGES.get(label.casefold(), label) for label in labels.unique().tolist()}
    usages = set(spelt.values()) - {""}
    if not (usages <= {"idiomatic", "literal"} or usages >= {"idiomatic", "literal"}):
        # Among B, I and O, or S, M and L, a letter has nothing to do with idioms.
        spelt |= {label: label for label in spelt if len(label) == 1}
    return labels.map(spelt).astype(str)
