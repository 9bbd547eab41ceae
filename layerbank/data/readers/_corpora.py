"""Public corpora that are tables: PIE, SemEval and VNC-Tokens."""

from __future__ import annotations

import re
from collections.abc import Mapping
from pathlib import Path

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
    found = [
        file
        for file in path.rglob("*")
        if re.fullmatch(pattern, file.name, re.I) and file.is_file()
    ]
    found = [
        file for file in found if not any(part[0] == "." for part in file.relative_to(path).parts)
    ]
    if not found:
        raise LayerbankError(f"{path} has no {described}. Check the path and --format.")
    return sorted(
        found, key=lambda file: re.sub(r"\d+", lambda number: number[0].zfill(9), file.as_posix())
    )


def _corpus_table(path: Path, encoding: str | None, corpus: str, names: Mapping[str, str]) -> Raw:
    """A table that must have the headers in `names`, which are renamed to its values."""
    reading = Reading(columns={"sentence": next(iter(names))}, encoding=encoding)
    raw = FILE_TYPES[file_type(path) or "csv"].read(path, reading)
    headers = {header_key(header): header for header in raw.table.columns}
    for header in names:
        if header_key(header) not in headers:
            raise LayerbankError(
                f"{path} has no column {header!r}, so it is not in --format {corpus}."
            )
    raw.table = raw.table.rename(
        columns={headers[header_key(old)]: new for old, new in names.items()}
    )
    return raw


def read_pie(path: Path, reading: Reading) -> Raw:
    """PIE: idiomatic sentences, each with a literal rewording. Its tags are too unreliable for targets."""
    file = files(path, r"data_cleaned\.csv(\.gz)?", "data_cleaned.csv")[0]
    names = {"Idiomatic_Sent": "sentence", "Literal_Sent": "paraphrase", "Idiom": "idiom"}
    raw = _corpus_table(file, reading.encoding, "pie", names)
    table = raw.table.drop(columns=["Idiomatic_Label", "Literal_Label"], errors="ignore")
    raw.table = table = table.rename(columns={"Sense": "sense"}).assign(language="EN")
    for row in table.index[table["sentence"].str.strip() == table["paraphrase"].str.strip()]:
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
    raw = _corpus_table(
        file, encoding, "semeval", {"Target": "sentence", "MWE": "idiom", "Language": "language"}
    )
    table = raw.table.rename(
        columns=_SEMEVAL_NAMES | {"ID" if "ID" in raw.table else "DataID": "id"}
    )
    stem = file.name.split(".")[0]
    if "label" not in table:
        gold = sorted(
            other for other in file.parent.iterdir() if other.name.startswith(f"{stem}_gold.")
        )
        if gold and "id" in table:
            labels = _corpus_table(
                gold[0], encoding, "semeval", {"ID": "id", "Label": "label"}
            ).table
            table["label"] = (
                table["id"].map(dict(zip(labels["id"], labels["label"], strict=True))).fillna("")
            )
            for row in table.index[table["label"] == ""]:
                raw.fault(row, f"{gold[0].name} has no label for the row")
        else:
            raw.notes.append(
                f"{file.name} has no labels, and there is no {stem}_gold.csv beside it."
            )
    if "label" in table:
        if strange := sorted(set(table["label"].str.strip()) - set(_SEMEVAL_LABELS)):
            raise LayerbankError(
                f"{file} has the labels {listing(strange)}; SemEval's are 0 and 1."
            )
        table["label"] = table["label"].str.strip().map(_SEMEVAL_LABELS)
    if (split := stem.split("_")[0].lower()) in ("train", "dev", "eval", "test"):
        table["split"] = split
    raw.table = table.assign(target=table["idiom"].str.replace("-", " "))
    return raw


def read_vnc(path: Path, reading: Reading) -> Raw:
    """VNC-Tokens, in the copy that has the sentences: ten random splits of the same rows, in four files."""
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
    if (split := stem.split("-")[0].lower()) in ("dev", "test"):
        raw.table["split"] = split
    for row in table.index[~table["label"].str.strip().str.upper().isin(["I", "L"])]:
        raw.fault(row, "the label is neither idiomatic nor literal")
    return raw
