"""Several files as one dataset."""

from __future__ import annotations

import os
import re
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from itertools import takewhile
from pathlib import Path

from layerbank.data.raw import Raw, check_bytes, check_size, set_aside, stack
from layerbank.data.readers import plain_name
from layerbank.data.schema import WORD_SPANS
from layerbank.data.table import header_key
from layerbank.errors import LayerbankError
from layerbank.messages import listing

_SPLITS = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("dev", "devel", "development", "val", "valid", "validation"), "dev"),
    **dict.fromkeys(("test", "testing"), "test"),
}


def join_files(paths: Sequence[Path], read: Callable[[Path], Raw]) -> Raw:
    """The files' tables in order, with the column `file`, and `split` where their names tell it."""
    source = f"The dataset of {len(paths):,} files"
    if len({path.resolve() for path in paths}) < len(paths):
        raise LayerbankError(
            f"One of the files {listing(map(str, paths))} is given twice. Name each once."
        )
    check_bytes(source, sum(path.stat().st_size for path in paths if os.path.isfile(path)))
    parts = {}
    headers: dict[str, str] = {}  # the first spelling of each
    rows = characters = 0
    for label, path in zip(_labels(paths), paths, strict=True):
        part = read(path)
        _spell_alike(part, headers)
        rows += len(part.table)
        characters += sum(int(column.str.len().sum()) for _, column in part.table.items())
        check_size(source, rows, len(headers))
        check_bytes(source, characters)
        _mark_file(part, label)
        parts[label] = part
    raw = stack(source, list(parts.values()))
    raw.name = _shared_name(paths)
    with_spans = [part.has_words for part in parts.values() if WORD_SPANS in part.table]
    raw.has_words = bool(with_spans) and all(with_spans)
    _note_lacking_columns(raw, parts)
    return raw


def _spell_alike(part: Raw, headers: dict[str, str]) -> None:
    """`RT` in one file and `rt` in the next are one column."""
    names: dict[str, str] = {}
    for header in part.table.columns:
        first = headers.setdefault(header_key(header), header)
        if first not in part.table and first not in names.values():
            names[header] = first
    part.table = part.table.rename(columns=names)
    part.nested = {names.get(header, header) for header in part.nested}


def _mark_file(part: Raw, label: str) -> None:
    if "file" in part.table:
        set_aside(part, "file", "`file` holds the names of the files")
    part.table["file"] = label
    split = _split(label)
    if split and "split" not in part.table:
        part.table["split"] = split
    part.notes = [f"{label}: {note}" for note in part.notes]
    part.faults = {row: f"{reason} ({label})" for row, reason in part.faults.items()}


def _note_lacking_columns(raw: Raw, parts: Mapping[str, Raw]) -> None:
    lacking = defaultdict(list)  # the columns that the same files lack
    for column in raw.table.columns:
        labels = tuple(label for label, part in parts.items() if column not in part.table)
        if labels:
            lacking[labels].append(column)
    for labels, columns in lacking.items():
        raw.notes.append(
            f"There is no column {listing(columns)} in {listing(labels, 3)}, "
            "so those cells are empty."
        )


def _shared_name(paths: Sequence[Path]) -> str:
    """The words that all the files' names begin with, or else the name of their folder."""
    words = [re.findall(r"[^\W_]+|[\W_]", plain_name(path).stem) for path in paths]
    alike = takewhile(lambda parts: len(set(parts)) == 1, zip(*words, strict=False))
    start = "".join(parts[0] for parts in alike)
    name = re.sub(r"[\W_]+$", "", start)
    if name and not _split(name):
        return name
    return _folder(paths).name or "data"


def _folder(paths: Sequence[Path]) -> Path:
    return Path(os.path.commonpath([Path(os.path.abspath(path)).parent for path in paths]))


def _labels(paths: Sequence[Path]) -> list[str]:
    """The files' names, with the folders that tell them apart if the names do not."""
    if len({path.name for path in paths}) == len(paths):
        return [path.name for path in paths]
    folder = _folder(paths)
    return [Path(os.path.abspath(path)).relative_to(folder).as_posix() for path in paths]


def _split(label: str) -> str | None:
    said = {_SPLITS[word] for word in re.findall("[a-z]+", label.lower()) if word in _SPLITS}
    return said.pop() if len(said) == 1 else None
