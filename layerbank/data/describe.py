"""What `layerbank data` prints."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping

import numpy as np
import pandas as pd

from layerbank.data.bundled import BUNDLED
from layerbank.data.readers import CORPORA, FILE_TYPES
from layerbank.data.schema import ANSWER, CHOICES, INDEX_COLUMNS, WORD_SPANS, Schema
from layerbank.data.table import FIRST_COLUMNS, BadRow, Dataset, parse_spans
from layerbank.messages import counted

_EXAMPLES = 5
_MOST_VALUES = 10
_MOST_BAD_ROWS = 200
_AROUND = 45  # characters shown on either side of the targets
_COUNTED = {"label": "Labels", "split": "Splits", "language": "Languages", "file": "Files"}
_CONTROL_CHARACTERS = {code: repr(chr(code))[1:-1] for code in (*range(32), *range(127, 160))}


def describe_catalog() -> str:
    corpora = {name: kind.description for name, kind in CORPORA.items()}
    file_types = {name: f"{kind.description}: {kind.endings}" for name, kind in FILE_TYPES.items()}
    layouts = {"words": "A row for each word, as in reading times"}
    sections = [
        _section("Bundled sets, given as DATA", BUNDLED),
        _section("Public corpora, read with --format", corpora),
        _section(
            "File types, chosen by extension or with --format; each may be gzipped", file_types
        ),
        _section("Tables of any file type, read with --format", layouts),
    ]
    return "\n\n".join(sections)


def _section(title: str, entries: Mapping[str, str]) -> str:
    lines = [f"  {name:<13}{text}" for name, text in entries.items()]
    return "\n".join([f"{title}:", *lines])


def describe(dataset: Dataset) -> str:
    table = dataset.table
    schema = dataset.schema
    sentences = counted(len(set(table["sentence"]) - {""}), "distinct sentence")
    lines = [
        f"Dataset {dataset.name}: {counted(len(table), 'row')}, {sentences}",
        *_columns(table, schema),
        *_inputs(table, schema),
        *_classes(table, schema),
        _targets(table, schema),
        *_examples(table, schema),
        *(f"Note: {note}" for note in dataset.notes),
    ]
    return _printable(lines)


def _columns(table: pd.DataFrame, schema: Schema) -> Iterator[str]:
    understood = {*FIRST_COLUMNS, *schema.input_columns, *schema.word_columns, schema.context}
    understood |= set(INDEX_COLUMNS.values())
    if schema.foils:
        understood |= {CHOICES, ANSWER}
    yield "Columns understood: " + ", ".join(name for name in table if name in understood)
    others = [name for name in table if name not in understood]
    if others:
        yield "Other columns, kept: " + ", ".join(others)


def _inputs(table: pd.DataFrame, schema: Schema) -> Iterator[str]:
    if schema.context:
        rows = _filled(table, schema.text("sentence").context)
        yield f"Context: {schema.context}, in {counted(rows, 'row')}"
    if schema.foils:
        counts = (table[list(schema.choices)] != "").sum(axis=1)
        sizes = " or ".join(map(str, sorted(set(counts) - {0})))
        yield f"Choices: {sizes} a row; the right one is `sentence`, and the others are its foils"
    if schema.conversations:
        yield "Conversations: each text is the last message, and the earlier ones are its context"
    if schema.tools:
        yield f"Tools for the chat template: in {counted(_filled(table, schema.tools), 'row')}"
    if schema.has_words:
        count = table[WORD_SPANS].str.count(":").sum()
        yield f"Words: {count:,}; word columns: {', '.join(schema.word_columns) or 'none'}"


def _classes(table: pd.DataFrame, schema: Schema) -> Iterator[str]:
    for name, title in _COUNTED.items():
        if name not in table or name in schema.word_columns:
            continue
        counts = Counter(table[name].tolist())
        commonest = counts.most_common(_MOST_VALUES)
        shown = [f"{value or '(none)'} {count:,}" for value, count in commonest]
        if len(counts) > _MOST_VALUES:
            shown.append(f"... ({len(counts):,} in all)")
        yield f"{title}: {', '.join(shown)}"
    if "idiom" in table:
        yield f"Idioms: {len(set(table['idiom']) - {''}):,}"


def _targets(table: pd.DataFrame, schema: Schema) -> str:
    located = [
        f"{_filled(table, text.spans):,} of {_filled(table, text.name):,} in {text.name}"
        for text in schema.texts
        if text.spans
    ]
    return "Targets located: " + (", ".join(located) or "none given")


def _examples(table: pd.DataFrame, schema: Schema) -> Iterator[str]:
    spread = np.unique(np.linspace(0, len(table) - 1, _EXAMPLES).astype(int))
    names = [name for name in ("label", "lemmas") if name not in schema.word_columns]
    for row in table.iloc[spread].to_dict("records"):
        line = f"  id {row['id']}: {_bracketed(row['sentence'], row.get('spans', ''))}"
        extras = "; ".join(f"{name}: {row[name]}" for name in names if row.get(name))
        yield f"{line}  ({extras})" if extras else line


def _filled(table: pd.DataFrame, column: str) -> int:
    return int((table[column] != "").sum())


def describe_tokens(model: str, lengths: np.ndarray, limit: int | None) -> str:
    if not len(lengths):
        return f"Tokens for {model}: none"
    line = (
        f"Tokens for {model}: {int(lengths.sum()):,} in {counted(len(lengths), 'usable text')}; "
        f"median {np.median(lengths):g}, longest {int(lengths.max()):,}"
    )
    return f"{line}, limit {limit:,}" if limit else line


def describe_bad_rows(bad_rows: Iterable[BadRow]) -> str:
    rows = sorted(dict.fromkeys(bad_rows), key=lambda bad: bad.row)
    lines = [f"Bad rows: {len({bad.row for bad in rows}):,}"]
    lines += [f"  id {bad.id}: {bad.reason}" for bad in rows[:_MOST_BAD_ROWS]]
    if len(rows) > _MOST_BAD_ROWS:
        lines.append(f"  and {len(rows) - _MOST_BAD_ROWS:,} more")
    return _printable(lines)


def _bracketed(sentence: str, cell: str) -> str:
    """The part of the sentence around its targets, which stand in brackets."""
    spans = sorted(parse_spans(cell))
    first = max(spans[0][0] - _AROUND, 0) if spans else 0
    last = max((end for _, end in spans), default=_AROUND) + _AROUND
    text = "..." if first else ""
    done = first
    for start, end in spans:
        text += f"{sentence[done:start]}[{sentence[start:end]}]"
        done = max(done, end)
    text += sentence[done:last]
    return text + "..." if last < len(sentence) else text


def _printable(lines: list[str]) -> str:
    """A corpus's control characters must not reach the terminal."""
    return "\n".join(line.translate(_CONTROL_CHARACTERS) for line in lines)
