"""Read any corpus into the one dataset table."""

from __future__ import annotations

import hashlib
import logging
import os
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeAlias

import pandas as pd

from layerbank.data._columns import (
    rename,
    require,
    spell_labels,
    tidy_cells,
    unescape,
)
from layerbank.data._several import join_files
from layerbank.data._texts import read_texts
from layerbank.data._word_lists import read_words
from layerbank.data._word_rows import ROLES, gather_words
from layerbank.data.bundled import BUNDLED, bundled_path
from layerbank.data.raw import Raw, from_frame, from_records, known_name, no_sentences
from layerbank.data.readers import CORPORA, read_path
from layerbank.data.schema import Schema, word_columns
from layerbank.data.table import (
    CONTEXT,
    LATER_TEXTS,
    TEXT_COLUMNS,
    BadRow,
    Dataset,
    as_values,
    header_key,
    in_order,
    messages_column,
    select,
)
from layerbank.data.targets import (
    check_counting,
    fill_lemmas,
    guess_language,
    note_languages,
    place_targets,
)
from layerbank.errors import LayerbankError
from layerbank.messages import counted, listing
from layerbank.options import Reading, Where, takes

log = logging.getLogger(__name__)

Data: TypeAlias = (
    str
    | os.PathLike[str]
    | Iterable[os.PathLike[str]]
    | pd.DataFrame
    | Iterable[str]
    | Iterable[Mapping[str, Any]]
    | Dataset
)


@takes(Reading)
def read(data: Data, *, name: str | None = None, **given: Any) -> Dataset:
    """Read a corpus and locate its targets. A bad row raises nothing: it is listed in `bad_rows`.

    Args:
        data: A path, a list of `Path` objects, a bundled set's name, a DataFrame, a list of sentences,
            an iterable of dicts, or a Dataset.
        name: The dataset's name. By default the file's stem, or "data".
        format: A file type or a public corpus, as `layerbank data list` shows them, or "words".
        header: The names of the columns, for a CSV, TSV, text, Excel or conll file that has no header.
        columns: Your header for each of layerbank's names, as in {"sentence": "Text"}.
        marks: The opening and closing mark around targets in the text, such as "[]".
        where: Keep the rows with one of these values, as in {"language": ["EN"]}.
        encoding: The encoding of a text file that is not UTF-8, UTF-16 or UTF-32.
        idiomatic: Which label means idiomatic, for labels such as 0 and 1.
        min_per_label: Keep the idioms with more than this many rows of each label.
        sample_per_idiom: Keep a random sample of at most this many rows of each idiom.
        seed: The seed of that sample.
        texts: Further columns of text, for `extract` to run the model on.
        context: A column that the model reads before each of the row's texts.
    """
    return read_with(data, Reading.among(given), name)


def read_with(data: Data, reading: Reading, name: str | None = None) -> Dataset:
    """`read`, for the packages that hold its options as a group."""
    if (
        isinstance(data, Dataset)
        and replace(reading, format=None, encoding=None, seed=0) == Reading()
    ):
        return data if name is None else replace(data, name=name)
    columns = {_our_name(new): header for new, header in (reading.columns or {}).items()}
    is_corpus = reading.format in CORPORA
    try:
        raw = _gather(data, replace(reading, columns=columns))
    except MemoryError:
        source = os.fspath(data) if isinstance(data, str | os.PathLike) else "The data"
        raise LayerbankError(
            f"{source} does not fit in memory. Split it into several datasets."
        ) from None
    context = reading.context or (data.context if isinstance(data, Dataset) else "")
    raw.context = context and raw.column(context, "--context")
    named = [raw.column(text, "--text") for text in reading.texts or ()]
    later: Sequence[str] = LATER_TEXTS
    if isinstance(data, Dataset):  # it knows which of its columns are texts
        later = (*data.texts, *(text for text in LATER_TEXTS if text in columns))
    raw.texts = [
        text for text in dict.fromkeys((*TEXT_COLUMNS, *later, *named)) if text in raw.table
    ]
    tidy_cells(raw)
    _number(raw)
    _select(raw, reading.where or {}, reading.idiomatic)
    if not (is_corpus or isinstance(data, Dataset)):
        check_counting(raw)
    read_texts(raw, set(LATER_TEXTS) - {*named, raw.context}, reading.marks)
    guess_language(raw)
    if is_corpus:  # what a corpus cannot use goes first, so that it has no part in counts and draws
        _check_rows(raw)
        _drop_faulty(raw)
    if reading.min_per_label is not None:
        _keep_frequent(raw, reading.min_per_label)
    if reading.sample_per_idiom is not None:
        _sample(raw, reading.sample_per_idiom, reading.seed)
    if not is_corpus:
        _check_rows(raw)
    note_languages(raw)
    fill_lemmas(raw)
    return _finish(raw, raw.name if name is None else name)


def _our_name(name: str) -> str:
    """The NAME of --column NAME=HEADER, in whatever letter case it was typed."""
    return known_name(name) or (header_key(name) if header_key(name) in ROLES else name)


def _gather(data: Any, reading: Reading) -> Raw:
    """The input as one table."""
    if isinstance(data, Iterable) and not isinstance(data, str | bytes | Mapping | pd.DataFrame):
        data = list(data)
        if paths := [
            Path(os.path.expanduser(item)) for item in data if isinstance(item, os.PathLike)
        ]:
            if len(paths) < len(data):
                raise LayerbankError(
                    "The list holds paths and other things. Give every file as a Path."
                )
            if len(paths) > 1:
                return join_files(paths, lambda path: _shape(path, reading))
            data = paths[0]
    return _shape(data, reading)


def _shape(data: Data, reading: Reading) -> Raw:
    """One input with a row for each sentence, under layerbank's column names."""
    raw = _load(data, reading)
    if raw.table.empty:
        raise LayerbankError(f"{raw.source} has no rows.")
    unescape(raw)
    headers, columns = list(raw.table.columns), reading.columns or {}
    if reading.format == "words":
        gather_words(raw, reading)
        columns = {name: header for name, header in columns.items() if name not in ROLES}
    rename(raw, columns, located=isinstance(data, Dataset) or reading.format in CORPORA)
    # Marks would move the words of a sentence that is there.
    if not (
        raw.has_words or isinstance(data, Dataset) or (reading.marks and "sentence" in raw.table)
    ):
        read_words(raw)
    if "sentence" not in raw.table:
        raise no_sentences(raw.source, "sentence", headers)
    if not (isinstance(data, Dataset) or "sentence" in (reading.columns or {}) or raw.has_words):
        _check_not_numbered(raw, headers)
    return raw


def _check_not_numbered(raw: Raw, headers: Sequence[str]) -> None:
    """Many tables give a sentence's number under that header, and its text or its words under another."""
    first = raw.table.head(100)
    if first["sentence"].str.fullmatch(r"\s*\d+([.,]0)?\s*").mean() <= 0.9:
        return
    others = (name for name in first.columns if not known_name(name))
    if any(first[name].str.contains(r"[^-\d\s.,]").any() for name in others):
        raise LayerbankError(
            f"In {raw.source}, `sentence` holds numbers. Name the column of texts, even if it is this "
            f"one, with --column sentence=HEADER: the columns are {listing(headers, 30)}. If each "
            "row is a word, give --format words."
        )


def _load(data: Data, reading: Reading) -> Raw:
    """The input's cells as text."""
    if isinstance(data, str | os.PathLike):
        path = Path(os.path.expanduser(data))
        # A folder of that name is likely the user's results.
        if (
            isinstance(data, str)
            and data in BUNDLED
            and not path.is_file()
            and reading.format is None
        ):
            return read_path(bundled_path(data), replace(reading, encoding=None))
        if not os.fspath(data) or not os.path.exists(path):
            raise LayerbankError(
                f"There is no file {os.fspath(data)!r}. Give a path, or a bundled set: {', '.join(BUNDLED)}."
            )
        return read_path(path, reading)
    if reading.header:
        raise LayerbankError("--header is only for a file that has no header. Leave it out.")
    if reading.format not in (None, "words"):
        raise LayerbankError(
            f"--format {reading.format} is for files. Give a path, or leave it out."
        )
    if isinstance(data, Dataset):
        # Undo what reading added, so that it follows any change of columns.
        table = (
            data.table.drop(columns=CONTEXT)
            if data.context not in ("", CONTEXT)
            else data.table.copy()
        )
        for text in data.texts if data.conversations else ():
            table[text] = table.pop(messages_column(text))
        raw = from_frame(f"The dataset {data.name!r}", table)
        raw.faults, raw.notes = {bad.row: bad.reason for bad in data.bad_rows}, list(data.notes)
        raw.name, raw.has_words = data.name, data.has_words
        raw.nested = set(data.texts if data.conversations else ())
        return raw
    if isinstance(data, pd.DataFrame):
        return from_frame("The DataFrame", data)
    if isinstance(data, Mapping | bytes) or not isinstance(data, Iterable):
        raise LayerbankError(
            f"Cannot read a {type(data).__name__}. Give a path, a DataFrame, or a list of strings or dicts."
        )
    records = [item if isinstance(item, Mapping) else {"sentence": item} for item in data]
    if records and all(map(_names_a_file, data)):
        raise LayerbankError(
            "These strings are the names of files. To read the files, give each as a Path. To read "
            'the names as sentences, give each as {"sentence": ...}.'
        )
    return from_records("The list", records)


def _names_a_file(item: object) -> bool:
    return isinstance(item, str) and os.path.isfile(os.path.expanduser(item)) and "." in item


def _number(raw: Raw) -> None:
    """Rows are numbered before any is left out, so that ids lead back to the input."""
    numbers = pd.Series(raw.table.index + 1, raw.table.index).astype(str)
    ids = raw.table.get("id")
    raw.table["id"] = numbers if ids is None else ids.where(ids != "", numbers)


def _select(raw: Raw, where: Where, idiomatic: str | None) -> None:
    """Apply `where` and spell the labels. Both the user's names and ours may be used for either."""
    table = raw.table
    if idiomatic is not None:
        require(raw, "--idiomatic", "label")
    conditions: dict[str, list[str]] = {}
    for name, values in where.items():
        if name in raw.selected:
            continue
        column = raw.column(name, "--where")
        if column in conditions:
            raise LayerbankError(
                f"--where names the column {column!r} twice. Write it once, as COLUMN=A,B."
            )
        conditions[column] = as_values(values)
    if "label" in table:
        # Labels that are left out first need no meaning, so `idiomatic` can pick from more than two.
        if idiomatic is not None and str(idiomatic) in conditions.get("label", ()):
            table = table.iloc[select(table, {"label": conditions.pop("label")})]
        spelt = spell_labels(table["label"], idiomatic)
        if "label" in conditions:
            spelling = dict(zip(table["label"].tolist(), spelt.tolist(), strict=True))
            conditions["label"] = [spelling.get(value, value) for value in conditions["label"]]
        table = table.assign(label=spelt)
    raw.table = table.iloc[select(table, conditions)].copy() if conditions else table


def _check_rows(raw: Raw) -> None:
    table = raw.table
    place_targets(raw)
    for row in table.index[table["sentence"] == ""]:
        raw.faults.setdefault(row, "`sentence` is empty")


def _drop_faulty(raw: Raw) -> None:
    faulty = raw.table.index.intersection(list(raw.faults))
    if faulty.empty:
        return
    unlocated = "in `sentence`, "
    reasons = Counter(
        "the expression was not found" if raw.faults[row].startswith(unlocated) else raw.faults[row]
        for row in faulty
    )
    summary = "; ".join(f"{reason} ({count:,})" for reason, count in reasons.most_common(6))
    if len(faulty) == len(raw.table):
        raise LayerbankError(f"No row of {raw.source} can be used: {summary}. Check --format.")
    raw.notes.append(f"Left out {len(faulty):,} of {counted(len(raw.table), 'row')}: {summary}.")
    raw.table = raw.table.drop(faulty)


def _finish(raw: Raw, name: str) -> Dataset:
    table, ids = raw.table, raw.table["id"]
    if len(repeated := ids[ids.duplicated()].unique()):
        raw.notes.append(
            f"Several rows share an id ({listing(repeated, 5)}). All are kept, but results cannot be "
            "matched to them by id alone."
        )
    faulty = table.index.isin(list(raw.faults)).nonzero()[0].tolist()
    return Dataset(
        name=name,
        table=in_order(table).reset_index(drop=True),
        bad_rows=tuple(BadRow(row, ids.iat[row], raw.faults[ids.index[row]]) for row in faulty),
        notes=tuple(dict.fromkeys(raw.notes)),
        schema=Schema.of(
            table.columns,
            raw.texts,
            has_words=raw.has_words,
            word_columns=word_columns(in_order(table)) if raw.has_words else (),
            context=raw.context,
            conversations=raw.conversations,
            has_tools=raw.conversations,
        ),
    )


def _keep_frequent(raw: Raw, min_per_label: int) -> None:
    """Keep the idioms with more than `min_per_label` rows of each label."""
    table = require(raw, "--min-per-label", "idiom", "label")
    labelled = table[(table["label"] != "") & (table["idiom"] != "")]
    counts = pd.crosstab(labelled["idiom"], labelled["label"])  # [idiom, label]
    if {"idiomatic", "literal"} <= set(counts.columns):
        counts = counts[
            ["idiomatic", "literal"]
        ]  # a rare third label, such as "unsure", has no say
    fewest = counts.min(axis=1)
    kept = fewest.index[fewest > min_per_label]
    if kept.empty:
        raise LayerbankError(
            f"--min-per-label {min_per_label}: no idiom has more than that many rows of each label. "
            f"The best has {max(fewest, default=0)} of its rarest label, so give a lower number."
        )
    raw.table = table[table["idiom"].isin(kept)].copy()
    raw.notes.append(
        f"Kept the {len(kept):,} of {counted(table['idiom'].nunique(), 'idiom')} with more than "
        f"{counted(min_per_label, 'row')} of each label: {counted(len(raw.table), 'row')}."
    )


def _sample(raw: Raw, size: int, seed: int) -> None:
    """Keep at most `size` rows of each idiom, in their order.

    A row's lot is a hash of its place in the input, so the draw is the same under any NumPy, and a larger
    sample contains a smaller one, whose features are already in the store.
    """
    table = require(raw, "--sample-per-idiom", "idiom")
    lots = [hashlib.sha256(f"{seed} {row}".encode()).hexdigest() for row in table.index]
    drawn = table[["idiom"]].assign(lot=lots).sort_values("lot").groupby("idiom").head(size)
    raw.table = table.loc[drawn.index.sort_values()]
    raw.notes.append(
        f"Sampled at most {counted(size, 'row')} of each idiom with seed {seed}: "
        f"{len(raw.table):,} of {counted(len(table), 'row')}."
    )
