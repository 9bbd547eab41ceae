"""Public corpora that are tables: PIE, SemEval and VNC-Tokens."""

from __future__ import annotations

import re
from collections.abc import Mapping
from pathlib import Path

import pandas as pd

from layerbank.data.raw import Raw, stack
from layerbank.data.readers._file_types import FILE_TYPES, file_type
from layerbank.data.table import header_key
from layerbank.errors import LayerbankError
from layerbank.messages import counted, listing
from layerbank.options import Reading


def files(path: Path, pattern: str, described: str) -> list[Path]:
    """`path` itself, or the files under it whose names match, with 2 before 10."""
    if not path.is_dir():
        return [path]
    found = []
    for file in path.rglob("*"):
        if re.fullmatch(pattern, file.name, re.IGNORECASE) and file.is_file():
            is_hidden = any(part.startswith(".") for part in file.relative_to(path).parts)
            if not is_hidden:
                found.append(file)
    if not found:
        raise LayerbankError(f"{path} has no {described}. Check the path and --format.")
    return sorted(found, key=_with_padded_numbers)


def _with_padded_numbers(file: Path) -> str:
    return re.sub(r"\d+", lambda number: number[0].zfill(9), file.as_posix())


def _renamed(table: pd.DataFrame, names: Mapping[str, str]) -> pd.DataFrame:
    """Give new names to the headers in `names`, in whatever letter case the table has them."""
    by_key = {header_key(header): name for header, name in names.items()}
    return table.rename(columns=lambda header: by_key.get(header_key(header), header))


def _corpus_table(path: Path, encoding: str | None, corpus: str, names: Mapping[str, str]) -> Raw:
    """A table that must have the headers in `names`, which are renamed to its values."""
    reading = Reading(columns={"sentence": next(iter(names))}, encoding=encoding)
    raw = FILE_TYPES[file_type(path) or "csv"].read(path, reading)
    keys = set(map(header_key, raw.table.columns))
    for header in names:
        if header_key(header) not in keys:
            raise LayerbankError(
                f"{path} has no column {header!r}, so it is not in --format {corpus}."
            )
    raw.table = _renamed(raw.table, names)
    return raw


def read_pie(path: Path, reading: Reading) -> Raw:
    """PIE: idiomatic sentences with literal rewordings. Its tags are unreliable as targets."""
    file = files(path, r"data_cleaned\.csv(\.gz)?", "data_cleaned.csv")[0]
    names = {"Idiomatic_Sent": "sentence", "Literal_Sent": "paraphrase", "Idiom": "idiom"}
    raw = _corpus_table(file, reading.encoding, "pie", names)
    tags = [name for name in raw.table if header_key(name) in ("idiomaticlabel", "literallabel")]
    table = _renamed(raw.table.drop(columns=tags), {"Sense": "sense"})
    raw.table = table.assign(language="EN")
    is_unchanged = table["sentence"].str.strip() == table["paraphrase"].str.strip()
    for row in table.index[is_unchanged]:
        raw.fault(row, "the paraphrase is the sentence itself")
    if repeats := int(table.duplicated(["idiom", "sentence", "paraphrase"]).sum()):
        raw.notes.append(f"The corpus repeats {counted(repeats, 'row')}; repeats are kept.")
    return raw


_SEMEVAL_LABELS = {"0": "idiomatic", "1": "literal", "": ""}
_SEMEVAL_NAMES = {"Label": "label", "Setting": "setting", "Previous": "previous", "Next": "next"}


def read_semeval(path: Path, reading: Reading) -> Raw:
    """SemEval-2022 task 2, subtask A: noun compounds in English, Portuguese and Galician."""
    found = files(
        path, r"(train_(zero|one)_shot|dev)\.csv(\.gz)?", "train_zero_shot.csv or dev.csv"
    )
    return stack(str(path), [_semeval_file(file, reading.encoding) for file in found])


def _semeval_file(file: Path, encoding: str | None) -> Raw:
    names = {"Target": "sentence", "MWE": "idiom", "Language": "language"}
    raw = _corpus_table(file, encoding, "semeval", names)
    id_header = "ID" if "id" in map(header_key, raw.table.columns) else "DataID"
    raw.table = table = _renamed(raw.table, _SEMEVAL_NAMES | {id_header: "id"})
    stem = file.name.split(".")[0]
    if "label" not in table:
        _add_gold_labels(raw, file, stem, encoding)
    if "label" in table:
        labels = table["label"].str.strip()
        if strange := sorted(set(labels) - set(_SEMEVAL_LABELS)):
            raise LayerbankError(
                f"{file} has the labels {listing(strange)}; SemEval's are 0 and 1."
            )
        table["label"] = labels.map(_SEMEVAL_LABELS)
    split = stem.split("_")[0].lower()
    if split in ("train", "dev", "eval", "test"):
        table["split"] = split
    table["target"] = table["idiom"].str.replace("-", " ")
    return raw


def _add_gold_labels(raw: Raw, file: Path, stem: str, encoding: str | None) -> None:
    table = raw.table
    found = [other for other in file.parent.iterdir() if other.name.startswith(f"{stem}_gold.")]
    if not found or "id" not in table:
        raw.notes.append(f"{file.name} has no labels, and there is no {stem}_gold.csv beside it.")
        return
    gold_file = min(found)
    gold = _corpus_table(gold_file, encoding, "semeval", {"ID": "id", "Label": "label"}).table
    labels = dict(zip(gold["id"], gold["label"], strict=True))
    table["label"] = table["id"].map(labels).fillna("")
    for row in table.index[table["label"] == ""]:
        raw.fault(row, f"{gold_file.name} has no label for the row")


def read_vnc(path: Path, reading: Reading) -> Raw:
    """VNC-Tokens, in the copy with sentences: ten random splits of its rows, in four files."""
    found = files(path, r"(DEV|TEST)-(Train|Test)\.csv(\.gz)?", "DEV-*.csv or TEST-*.csv")
    raw = stack(str(path), [_vnc_file(file, reading.encoding) for file in found])
    if len(found) < 4:
        raw.notes.append(
            f"Read {len(found)} of the corpus's four files. Name their folder to read them all."
        )
    return raw


def _vnc_file(file: Path, encoding: str | None) -> Raw:
    names = {"sentence": "sentence", "fileName": "copy", "mwe": "idiom", "label": "label"}
    raw = _corpus_table(file, encoding, "vnc", names)
    copies = raw.table["copy"].str.strip()
    if strange := [copy for copy in copies.unique() if not re.fullmatch("[0-9]+", copy)]:
        raise LayerbankError(
            f"{file} has {listing(strange)} under fileName, where the copy's number belongs."
        )
    table = raw.table[copies == "0"].drop(columns="copy")
    stem = file.name.split(".")[0]
    idiom = table["idiom"].str.replace("_", " ")
    raw.table = table.assign(
        id=[f"{stem}-{row + 1}" for row in table.index], idiom=idiom, target=idiom, language="EN"
    )
    # DEV and TEST divide the idioms; Train and Test only divide each copy's rows.
    split = stem.split("-")[0].lower()
    if split in ("dev", "test"):
        raw.table["split"] = split
    is_labelled = table["label"].str.strip().str.upper().isin(["I", "L"])
    for row in table.index[~is_labelled]:
        raw.fault(row, "the label is neither idiomatic nor literal")
    return raw
