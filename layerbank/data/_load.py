"""From any input to a table of text, with a row for each sentence and layerbank's column names."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeAlias

import pandas as pd

from layerbank.data._choices import has_choices
from layerbank.data._headers import rename
from layerbank.data._several import join_files
from layerbank.data._word_lists import read_words
from layerbank.data._word_rows import ROLES, gather_words
from layerbank.data._write import unescape_cells
from layerbank.data.bundled import BUNDLED, bundled_path
from layerbank.data.raw import Raw, from_frame, from_records, known_name, no_sentences
from layerbank.data.readers import CORPORA, read_path
from layerbank.data.schema import ANSWER, CHOICES, CONTEXT
from layerbank.data.table import Dataset
from layerbank.errors import LayerbankError
from layerbank.messages import listing
from layerbank.options import Reading

Data: TypeAlias = (
    str
    | os.PathLike[str]
    | Iterable[os.PathLike[str]]
    | pd.DataFrame
    | Iterable[str]
    | Iterable[Mapping[str, Any]]
    | Dataset
)


def load(data: Data, reading: Reading) -> Raw:
    if not isinstance(data, Iterable) or isinstance(data, str | bytes | Mapping | pd.DataFrame):
        return _load_one(data, reading)
    items: list[Any] = list(data)
    paths = [Path(os.path.expanduser(item)) for item in items if isinstance(item, os.PathLike)]
    if not paths:
        return _load_one(items, reading)
    if len(paths) < len(items):
        raise LayerbankError("The list holds paths and other things. Give every file as a Path.")
    if len(paths) == 1:
        return _load_one(paths[0], reading)
    return join_files(paths, lambda path: _load_one(path, reading))


def from_dataset(dataset: Dataset) -> Raw:
    return Raw(
        f"The dataset {dataset.name!r}",
        dataset.table.reset_index(drop=True),
        faults={bad.row: bad.reason for bad in dataset.bad_rows},
        notes=list(dataset.notes),
        name=dataset.name,
        has_words=dataset.has_words,
        reordered=dataset.schema.reordered,
        foils=dataset.schema.foils,
    )


def _load_one(data: Data, reading: Reading) -> Raw:
    raw = _as_text_cells(data, reading)
    if raw.table.empty:
        raise LayerbankError(f"{raw.source} has no rows.")
    unescape_cells(raw)
    headers = list(raw.table.columns)
    columns = reading.columns or {}
    is_dataset = isinstance(data, Dataset)
    if reading.format == "words":
        gather_words(raw, reading)
        columns = {name: header for name, header in columns.items() if name not in ROLES}
    rename(raw, columns, is_dataset=is_dataset, is_corpus=reading.format in CORPORA)
    is_asked_for = bool({CHOICES, ANSWER} & set(columns))
    if is_asked_for and raw.foils:  # a dataset's texts were made from its earlier answers
        raw.table = raw.table.drop(columns=["sentence", *raw.foils])
    if (is_asked_for or not (is_dataset or raw.has_words)) and has_choices(raw, columns):
        raw.has_choices = True
        return raw
    is_marked = reading.marks and "sentence" in raw.table  # taking marks out would move the words
    if not (raw.has_words or is_dataset or is_marked):
        read_words(raw)
    if "sentence" not in raw.table:
        raise no_sentences(raw.source, "sentence", headers)
    if not (raw.has_words or is_dataset or "sentence" in columns):
        _check_not_numbered(raw, headers)
    if "foil" in raw.table and not (is_dataset or "foil" in columns):
        _check_not_flag(raw)
    return raw


def _check_not_numbered(raw: Raw, headers: Sequence[str]) -> None:
    """Many tables give a sentence's number under that header, and its text under another."""
    first = raw.table.head(100)
    if first["sentence"].str.fullmatch(r"\s*\d+([.,]0)?\s*").mean() <= 0.9:
        return
    others = [name for name in first.columns if not known_name(name)]
    if any(first[name].str.contains(r"[^-\d\s.,]").any() for name in others):
        raise LayerbankError(
            f"In {raw.source}, `sentence` holds numbers. Name the column of texts, even if it is "
            f"this one, with --column sentence=HEADER: the columns are {listing(headers, 30)}. "
            "If each row is a word, give --format words."
        )


def _check_not_flag(raw: Raw) -> None:
    """In many experiments, `foil` only says whether the item is one."""
    values = set(raw.table["foil"].head(100).str.strip().str.casefold()) - {""}
    if values and values <= {"0", "1", "true", "false"}:
        raise LayerbankError(
            f"In {raw.source}, `foil` holds {listing(sorted(values))}, where texts belong. "
            "Rename it with --column other_foil=foil, or confirm it with --column foil=foil."
        )


def _as_text_cells(data: Data, reading: Reading) -> Raw:
    if isinstance(data, str | os.PathLike):
        return _from_path(data, reading)
    if reading.header:
        raise LayerbankError("--header is only for a file that has no header. Leave it out.")
    if reading.format not in (None, "words"):
        raise LayerbankError(
            f"--format {reading.format} is for files. Give a path, or leave it out."
        )
    if isinstance(data, Dataset):
        return _as_given(data)
    if isinstance(data, pd.DataFrame):
        return from_frame("The DataFrame", data)
    if isinstance(data, list):
        return _from_list(data)
    raise LayerbankError(
        f"Cannot read a {type(data).__name__}. "
        "Give a path, a DataFrame, or a list of strings or dicts."
    )


def _from_path(name: str | os.PathLike[str], reading: Reading) -> Raw:
    path = Path(os.path.expanduser(name))
    # A folder that is named like a bundled set is likely the user's results.
    if isinstance(name, str) and name in BUNDLED and not path.is_file() and not reading.format:
        return read_path(bundled_path(name), replace(reading, encoding=None))
    if not os.fspath(name) or not os.path.exists(path):
        raise LayerbankError(
            f"There is no file {os.fspath(name)!r}. "
            f"Give a path, or a bundled set: {', '.join(BUNDLED)}."
        )
    return read_path(path, reading)


def _as_given(dataset: Dataset) -> Raw:
    """Undo what reading added, so that it follows any change of columns."""
    raw = from_dataset(dataset)
    schema = dataset.schema
    if schema.context not in ("", CONTEXT):
        del raw.table[CONTEXT]
    if schema.conversations:
        for text in schema.texts:
            raw.table[text.name] = raw.table.pop(text.context)
        raw.nested = set(schema.text_names)
    return raw


def _from_list(items: list[Any]) -> Raw:
    if items and all(map(_names_a_file, items)):
        raise LayerbankError(
            "These strings are the names of files. To read the files, give each as a Path. To read "
            'the names as sentences, give each as {"sentence": ...}.'
        )
    records = [item if isinstance(item, Mapping) else {"sentence": item} for item in items]
    return from_records("The list", records)


def _names_a_file(item: object) -> bool:
    return isinstance(item, str) and "." in item and os.path.isfile(os.path.expanduser(item))
