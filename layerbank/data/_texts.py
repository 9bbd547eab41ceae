"""What a model is to read: cells of plain text, lists of words, and conversations."""

from __future__ import annotations

from collections.abc import Collection

import pandas as pd

from layerbank.data._conversations import read_conversations
from layerbank.data.raw import MAX_CHARACTERS, SURROGATE, Raw, set_aside
from layerbank.data.spacing import join_tokens
from layerbank.data.table import CONTEXT, as_list
from layerbank.data.targets import read_marks
from layerbank.errors import LayerbankError

# As JSON, Python or NumPy prints a list or an object: ["a", "b"], ['a' 'b'], {"a": 1}.
_PRINTED = r"""(?s)(\[[\[{\s]*["'].*["'\]}]\s*\]|\{\s*["'].*\})\s*"""
_JSON = r'\[(([-\d"\[{]|null|true|false|NaN).*)?\]|\{(".*)?\}'
_NO_TEXT = "holds a list or an object that is neither words nor messages with `role` and `content`"
_PRINTED_LIST = "is a printed list; save the table as JSON Lines or Parquet, which keep lists"


def read_texts(raw: Raw, optional: Collection[str], marks: str | None) -> None:
    """Make `raw.texts` and the context plain text. A fault in an `optional` column makes no row bad."""
    if raw.context == "sentence":
        raise LayerbankError(
            "--context names the sentence. Give the text that follows with --column sentence=HEADER."
        )
    raw.conversations = read_conversations(raw)
    if raw.conversations and marks:
        raise LayerbankError(f"--marks is for plain texts, and {raw.source} holds conversations.")
    for name in () if raw.conversations else dict.fromkeys(filter(None, (*raw.texts, raw.context))):
        _check_text(raw, name, name in optional)
    if marks is not None:
        read_marks(raw, marks)
    if raw.context not in ("", CONTEXT):
        if CONTEXT in raw.table:
            set_aside(raw, CONTEXT, "--context takes that name")
        raw.table[CONTEXT] = raw.table[raw.context]


def _bracketed(column: pd.Series, pattern: str) -> pd.Series:
    """The cells that match. Only those that open with a bracket are tried, since a pattern is slow."""
    cells = column[column.str.startswith(("[", "{"))]
    return cells[cells.str.fullmatch(pattern)]


def _check_text(raw: Raw, name: str, optional: bool) -> None:
    faults = _join_words(raw, name)
    lengths = raw.table[name].str.len()
    for row, length in lengths[lengths > MAX_CHARACTERS].items():
        faults[row] = f"has {length:,} characters, and the limit is {MAX_CHARACTERS:,}"
    faults = {row: reason for row, reason in faults.items() if row not in raw.faults}
    if faults and optional:
        raw.texts.remove(name)
        raw.notes.append(
            f"`{name}` is not extracted, because a cell {faults[min(faults)]}. "
            f"To extract it and skip such rows, pass --text {name} --on-bad-row skip."
        )
    else:
        for row, reason in faults.items():
            raw.fault(row, f"`{name}` {reason}")


def _join_words(raw: Raw, name: str) -> dict[int, str]:
    """Join each list of words. Returns what is wrong with the rows that have another list, or an object."""
    column, typed = raw.table[name], name in raw.nested
    odd = _bracketed(column, _JSON if typed else _PRINTED)
    if typed or 2 * odd.str.startswith("[").sum() > (column != "").sum():
        joined = {
            row: SURROGATE.sub("\ufffd", join_tokens(words))
            for row, cell in odd.items()
            if (words := as_list(cell)) is not None and set(map(type, words)) <= {str}
        }
        raw.table[name] = pd.Series(joined, dtype=str).reindex(column.index).fillna(column)
        return dict.fromkeys(
            odd.index.difference(list(joined)), _NO_TEXT if typed else _PRINTED_LIST
        )
    return {}
