"""What a model is to read: cells of plain text, lists of words, and conversations."""

from __future__ import annotations

import pandas as pd

from layerbank.data._conversations import read_conversations
from layerbank.data.raw import MAX_CHARACTERS, SURROGATE, Raw, set_aside
from layerbank.data.schema import CONTEXT, as_list
from layerbank.data.spacing import join_tokens
from layerbank.data.targets import read_marks
from layerbank.errors import LayerbankError

# As JSON, Python or NumPy prints a list or an object: ["a", "b"], ['a' 'b'], {"a": 1}.
_PRINTED = r"""(?s)(\[[\[{\s]*["'].*["'\]}]\s*\]|\{\s*["'].*\})\s*"""
_JSON = r'\[(([-\d"\[{]|null|true|false|NaN).*)?\]|\{(".*)?\}'
_NO_TEXT = "holds a list or an object that is neither words nor messages with `role` and `content`"
_PRINTED_LIST = "is a printed list; save the table as JSON Lines or Parquet, which keep lists"


def read_texts(raw: Raw, marks: str | None) -> None:
    """Make `raw.texts` and the context plain text."""
    if raw.context == "sentence":
        raise LayerbankError(
            "--context names the sentence. "
            "Give the text that follows with --column sentence=HEADER."
        )
    raw.conversations = read_conversations(raw)
    if raw.conversations:
        if marks:
            raise LayerbankError(
                f"--marks is for plain texts, and {raw.source} holds conversations."
            )
        return
    choices = ("sentence", *raw.foils) if raw.foils else ()
    for name in dict.fromkeys(filter(None, (*raw.texts, raw.context))):
        if name not in choices:  # which have come out of a list, and are texts however they look
            _join_lists(raw, name)
        _check_lengths(raw, name)
    if marks is not None:
        read_marks(raw, marks)
    if raw.context not in ("", CONTEXT):
        if CONTEXT in raw.table:
            set_aside(raw, CONTEXT, "--context takes that name")
        raw.table[CONTEXT] = raw.table[raw.context]


def _join_lists(raw: Raw, name: str) -> None:
    """Join each list of words. Another list, or an object, makes a bad row."""
    column = raw.table[name]
    is_typed = name in raw.nested
    bracketed = column[column.str.startswith(("[", "{"))]  # the patterns are slow
    structured = bracketed[bracketed.str.fullmatch(_JSON if is_typed else _PRINTED)]
    is_mostly_lists = 2 * structured.str.startswith("[").sum() > (column != "").sum()
    if not (is_typed or is_mostly_lists):
        return  # texts that happen to have brackets
    joined = {}
    for row, cell in structured.items():
        words = as_list(cell)
        if words is not None and set(map(type, words)) <= {str}:
            joined[row] = SURROGATE.sub("\ufffd", join_tokens(words))
        elif row not in raw.faults:
            raw.fault(row, f"`{name}` {_NO_TEXT if is_typed else _PRINTED_LIST}")
    raw.table[name] = pd.Series(joined, dtype=str).reindex(column.index).fillna(column)


def _check_lengths(raw: Raw, name: str) -> None:
    lengths = raw.table[name].str.len()
    for row, length in lengths[lengths > MAX_CHARACTERS].items():
        raw.fault(row, f"`{name}` has {length:,} characters, and the limit is {MAX_CHARACTERS:,}")
