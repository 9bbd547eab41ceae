"""Read any corpus into the one dataset table."""

from __future__ import annotations

import os
from collections import Counter
from dataclasses import replace

import pandas as pd

from layerbank.data._cells import tidy_cells
from layerbank.data._choices import read_choices
from layerbank.data._load import Data, from_dataset, load
from layerbank.data._selection import select_rows, thin_idioms
from layerbank.data._texts import read_texts
from layerbank.data._word_rows import ROLES
from layerbank.data.raw import Raw, known_name
from layerbank.data.readers import CORPORA
from layerbank.data.schema import ANSWER, CHOICES, KNOWN_TEXTS, Schema, word_columns
from layerbank.data.table import BadRow, Dataset, header_key, in_order
from layerbank.data.targets import (
    check_counting,
    fill_lemmas,
    guess_language,
    place_targets,
    read_positions,
)
from layerbank.errors import LayerbankError
from layerbank.messages import counted, listing
from layerbank.options import Reading, checks_arguments
from layerbank.options import reading as options


@checks_arguments
def read(
    data: Data,
    *,
    name: str | None = None,
    format: options.Format = None,
    header: options.Header = None,
    columns: options.Columns = None,
    marks: options.Marks = None,
    where: options.Where = None,
    encoding: options.Encoding = None,
    idiomatic: options.Idiomatic = None,
    min_per_label: options.MinPerLabel = None,
    sample_per_idiom: options.SamplePerIdiom = None,
    seed: options.Seed = 0,
    texts: options.Texts = None,
    context: options.Context = None,
) -> Dataset:
    """Read a corpus and locate its targets. A bad row raises nothing: it is listed in `bad_rows`.

    Args:
        data: A path, a list of `Path` objects, a bundled set's name, a DataFrame, a list of
            sentences, an iterable of dicts, or a Dataset.
        name: The dataset's name. By default the file's stem, or "data".
        format: A file type or a public corpus, as `layerbank data list` shows them, or "words".
        header: The names of the columns, for a file that has no header.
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
    return read_with(data, Reading.among(locals()), name)


def read_with(data: Data, reading: Reading, name: str | None = None) -> Dataset:
    """`read`, for the packages that hold its options as a group."""
    if isinstance(data, Dataset) and not _changes_columns(reading):
        dataset = _narrow(data, reading)
    else:
        columns = {_our_name(new): header for new, header in (reading.columns or {}).items()}
        dataset = _read(data, replace(reading, columns=columns))
    return dataset if name is None else replace(dataset, name=name)


def _changes_columns(reading: Reading) -> bool:
    return any((reading.columns, reading.texts, reading.context, reading.marks, reading.header))


def _our_name(name: str) -> str:
    """The NAME of --column NAME=HEADER, in whatever letter case it was typed."""
    key = header_key(name)
    return key if key in (*ROLES, CHOICES, ANSWER) else known_name(name) or name


def _narrow(dataset: Dataset, reading: Reading) -> Dataset:
    """Choose among a dataset's rows. Nothing is read again, so a stored table keeps its meaning."""
    choices = (reading.idiomatic, reading.min_per_label, reading.sample_per_idiom)
    if not reading.where and all(choice is None for choice in choices):
        return dataset
    raw = from_dataset(dataset)
    _number(raw)
    select_rows(raw, reading)
    thin_idioms(raw, reading)
    return _finish(raw, dataset.schema)


def _read(data: Data, reading: Reading) -> Dataset:
    try:
        raw = load(data, reading)
    except MemoryError:
        source = os.fspath(data) if isinstance(data, str | os.PathLike) else "The data"
        raise LayerbankError(
            f"{source} does not fit in memory. Split it into several datasets."
        ) from None
    is_corpus = reading.format in CORPORA
    _find_texts(raw, data, reading)
    tidy_cells(raw)
    if raw.has_choices:  # before --where, since all rows show how the answers are written
        read_choices(raw, stands_alone=reading.context == "")
    _number(raw)
    select_rows(raw, reading)
    if not (is_corpus or isinstance(data, Dataset)):
        check_counting(raw)
    read_texts(raw, reading.marks)
    guess_language(raw)
    if is_corpus:  # what a corpus cannot use goes first, so that it has no part in counts and draws
        _check_rows(raw)
        _drop_faulty(raw)
        thin_idioms(raw, reading)
    else:
        thin_idioms(raw, reading)
        _check_rows(raw)
    fill_lemmas(raw)
    raw.table = in_order(raw.table)
    return _finish(raw, _schema(raw))


def _find_texts(raw: Raw, data: Data, reading: Reading) -> None:
    """Settle which columns the model reads."""
    context = reading.context
    texts = list(KNOWN_TEXTS)
    if isinstance(data, Dataset):  # in an old store's table, `foil` may be the user's own column
        context = context or data.context
        texts = [name for name in texts if name in data.texts or name in (reading.columns or {})]
        texts += data.texts
    texts += [raw.column(text, "--text") for text in reading.texts or ()]
    raw.texts = [name for name in dict.fromkeys(texts) if name in raw.table]
    raw.context = raw.column(context, "--context") if context else ""


def _number(raw: Raw) -> None:
    """Rows are numbered before any is left out, so that ids lead back to the input."""
    numbers = pd.Series(raw.table.index + 1, raw.table.index).astype(str)
    ids = raw.table.get("id")
    raw.table["id"] = numbers if ids is None else ids.where(ids != "", numbers)


def _check_rows(raw: Raw) -> None:
    read_positions(raw)
    place_targets(raw)
    for row in raw.table.index[raw.table["sentence"] == ""]:
        raw.faults.setdefault(row, "`sentence` is empty")


def _drop_faulty(raw: Raw) -> None:
    faulty = raw.table.index.intersection(list(raw.faults))
    if faulty.empty:
        return
    reasons: Counter[str] = Counter()
    for row in faulty:
        is_unlocated = raw.faults[row].startswith("in `sentence`, ")
        reasons["the expression was not found" if is_unlocated else raw.faults[row]] += 1
    summary = "; ".join(f"{reason} ({count:,})" for reason, count in reasons.most_common(6))
    if len(faulty) == len(raw.table):
        raise LayerbankError(f"No row of {raw.source} can be used: {summary}. Check --format.")
    raw.notes.append(f"Left out {len(faulty):,} of {counted(len(raw.table), 'row')}: {summary}.")
    raw.table = raw.table.drop(faulty)


def _schema(raw: Raw) -> Schema:
    return Schema.of(
        raw.table.columns,
        raw.texts,
        has_words=raw.has_words,
        word_columns=word_columns(raw.table) if raw.has_words else (),
        reordered=raw.reordered,
        context=raw.context,
        conversations=raw.conversations,
        has_tools=raw.conversations,
        foils=raw.foils,
    )


def _finish(raw: Raw, schema: Schema) -> Dataset:
    ids = raw.table["id"]
    repeated = ids[ids.duplicated()].unique()
    if len(repeated):
        raw.notes.append(
            f"Several rows share an id ({listing(repeated, 5)}). All are kept, but results cannot "
            "be matched to them by id alone."
        )
    faulty = ids.index.isin(list(raw.faults)).nonzero()[0].tolist()
    return Dataset(
        name=raw.name,
        table=raw.table.reset_index(drop=True),
        bad_rows=tuple(BadRow(row, ids.iat[row], raw.faults[ids.index[row]]) for row in faulty),
        notes=tuple(dict.fromkeys(raw.notes)),
        schema=schema,
    )
