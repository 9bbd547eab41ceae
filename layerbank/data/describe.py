"""What `layerbank data` prints."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable

import numpy as np

from layerbank.data.bundled import BUNDLED
from layerbank.data.readers import CORPORA, FILE_TYPES
from layerbank.data.table import (
    CONTEXT,
    KNOWN_COLUMNS,
    SPANS_COLUMNS,
    BadRow,
    Dataset,
    messages_column,
    parse_spans,
    word_columns,
)
from layerbank.data.targets import cells
from layerbank.messages import counted

_EXAMPLES = 5
_MOST_BAD_ROWS = 200
_AROUND = 45  # characters shown on either side of the targets


def describe_catalog() -> str:
    sections = {
        "Bundled sets, given as DATA": BUNDLED,
        "Public corpora, read with --format": {
            name: kind.description for name, kind in CORPORA.items()
        },
        "File types, chosen by extension or with --format; each may be gzipped": {
            name: f"{kind.description}: {kind.endings}" for name, kind in FILE_TYPES.items()
        },
        "Tables of any file type, read with --format": {
            "words": "A row for each word, as in reading times"
        },
    }
    return "\n\n".join(
        "\n".join([f"{title}:", *(f"  {name:<13}{text}" for name, text in entries.items())])
        for title, entries in sections.items()
    )


def describe(dataset: Dataset) -> str:
    table = dataset.table
    per_word = word_columns(table) if dataset.has_words else []
    targeted = {
        text: spans
        for text, spans in SPANS_COLUMNS.items()
        if text in dataset.texts and spans in table
    }
    understood = {*KNOWN_COLUMNS, *dataset.texts, *targeted.values(), *per_word}
    understood |= {"word_spans"} if dataset.has_words else set()
    understood |= {dataset.context, CONTEXT} if dataset.context else set()
    understood |= set(map(messages_column, dataset.texts)) if dataset.conversations else set()
    lines = [
        f"Dataset {dataset.name}: {counted(len(table), 'row')}, "
        f"{counted(len(set(table['sentence']) - {''}), 'distinct sentence')}",
        "Columns understood: "
        + ", ".join(column for column in table.columns if column in understood),
    ]
    if others := [column for column in table.columns if column not in understood]:
        lines.append("Other columns, kept: " + ", ".join(others))
    if dataset.context:
        lines.append(
            f"Context: {dataset.context}, in {counted((table[CONTEXT] != '').sum(), 'row')}"
        )
    if dataset.conversations:
        lines.append(
            "Conversations: each text is the last message, and the earlier ones are its context"
        )
    if dataset.has_words:
        count = table["word_spans"].str.count(":").sum()
        lines.append(f"Words: {count:,}; word columns: {', '.join(per_word) or 'none'}")
    for column, title in (
        ("label", "Labels"),
        ("split", "Splits"),
        ("language", "Languages"),
        ("file", "Files"),
    ):
        if column in table and column not in per_word:
            counts = Counter(cells(table, column))
            shown = ", ".join(
                f"{value or '(none)'} {count:,}" for value, count in counts.most_common(10)
            )
            lines.append(
                f"{title}: {shown}"
                + (f", ... ({len(counts):,} in all)" if len(counts) > 10 else "")
            )
    if "idiom" in table:
        lines.append(f"Idioms: {len(set(table['idiom']) - {''}):,}")
    located = [
        f"{sum(map(bool, cells(table, spans))):,} of {sum(map(bool, cells(table, text))):,} in {text}"
        for text, spans in targeted.items()
    ]
    lines.append("Targets located: " + (", ".join(located) or "none given"))
    for row in table.iloc[np.unique(np.linspace(0, len(table) - 1, _EXAMPLES).astype(int))].to_dict(
        "records"
    ):
        extras = "; ".join(
            f"{name}: {row[name]}"
            for name in ("label", "lemmas")
            if row.get(name) and name not in per_word
        )
        text = _bracketed(row["sentence"], row.get("spans", ""))
        lines.append(f"  id {row['id']}: {text}" + (f"  ({extras})" if extras else ""))
    lines += [f"Note: {note}" for note in dataset.notes]
    return _printable(lines)


def describe_tokens(model: str, lengths: np.ndarray, limit: int | None) -> str:
    if not len(lengths):
        return f"Tokens for {model}: none"
    return (
        f"Tokens for {model}: {int(lengths.sum()):,} in {counted(len(lengths), 'usable text')}; "
        f"median {np.median(lengths):g}, longest {int(lengths.max()):,}"
        + (f", limit {limit:,}" if limit else "")
    )


def describe_bad_rows(bad_rows: Iterable[BadRow]) -> str:
    rows = sorted(dict.fromkeys(bad_rows), key=lambda bad: bad.row)
    lines = [f"Bad rows: {len({bad.row for bad in rows}):,}"]
    lines += [f"  id {bad.id}: {bad.reason}" for bad in rows[:_MOST_BAD_ROWS]]
    if len(rows) > _MOST_BAD_ROWS:
        lines.append(f"  and {len(rows) - _MOST_BAD_ROWS:,} more")
    return _printable(lines)


def _bracketed(sentence: str, cell: str) -> str:
    spans = sorted(parse_spans(cell))
    first = max(spans[0][0] - _AROUND, 0) if spans else 0
    last = max((end for _, end in spans), default=_AROUND) + _AROUND
    text, done = "..." if first else "", first
    for start, end in spans:
        text, done = f"{text}{sentence[done:start]}[{sentence[start:end]}]", max(done, end)
    return text + sentence[done:last] + ("..." if last < len(sentence) else "")


def _printable(lines: list[str]) -> str:
    """A corpus's control characters must not reach the terminal."""
    escapes = {code: repr(chr(code))[1:-1] for code in (*range(32), *range(127, 160))}
    return "\n".join(line.translate(escapes) for line in lines)
