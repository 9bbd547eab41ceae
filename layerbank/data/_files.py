"""Users' files, by type, as tables of text."""

from __future__ import annotations

import gzip
import io
import json
import re
import zlib
from pathlib import Path
from typing import Any

from layerbank.data._delimited import has_header, read_delimited
from layerbank.data._grid import find_header, from_grid, no_header
from layerbank.data._limits import MAX_BYTES
from layerbank.data._raw import Raw, as_text, from_columns, from_records
from layerbank.data._table import listing
from layerbank.errors import LayerbankError

FILE_TYPES = {
    "csv": (".csv",),
    "tsv": (".tsv", ".tab"),
    "jsonl": (".jsonl", ".ndjson", ".json"),
    "parquet": (".parquet", ".pq"),
    "excel": (".xlsx", ".xlsm", ".xls", ".xlsb", ".ods"),
    "txt": (".txt", ".text"),
}


def plain_name(path: Path) -> Path:
    return Path(path.stem if path.suffix.lower() == ".gz" else path.name)


def file_type(path: Path) -> str | None:
    suffix = plain_name(path).suffix.lower()
    return next((kind for kind, suffixes in FILE_TYPES.items() if suffix in suffixes), None)


def read_file(path: Path, kind: str | None = None, *, wanted: str, encoding: str | None = None) -> Raw:
    """The file's table. `wanted` is a column that it must have, by which its header is known."""
    source, kind = str(path), kind or file_type(path)
    if path.is_dir():
        raise LayerbankError(f"{path} is a folder. Name a file in it, or the corpus with --format.")
    if kind is None:
        raise LayerbankError(
            f"The name of {path} does not tell its type. Give --format {', '.join(FILE_TYPES)}, "
            "or a corpus from `layerbank data list`."
        )
    if kind == "parquet":
        return _parquet(source, read_bytes(path))
    if kind == "excel":
        return _excel(source, read_bytes(path), wanted)
    text = read_text(path, encoding)
    if kind == "jsonl":
        return from_records(source, json_records(source, text))
    # Excel saves "Unicode text" as a tab-separated table named .txt.
    if kind == "txt" and not has_header(text, wanted, "\t"):
        return from_columns(source, ["sentence"], [[line for line in split_lines(text) if line.strip()]])
    return read_delimited(source, text, wanted, "," if kind == "csv" else "\t")


def read_bytes(path: Path) -> bytes:
    too_large = LayerbankError(
        f"{path} holds more than the limit of {MAX_BYTES // 2**20:,} MB. Split it into several datasets."
    )
    if path.stat().st_size > MAX_BYTES:
        raise too_large
    data = path.read_bytes()
    if not data.startswith(b"\x1f\x8b"):
        return data
    try:
        data = gzip.GzipFile(fileobj=io.BytesIO(data)).read(MAX_BYTES + 1)
    except (OSError, EOFError, zlib.error) as error:
        raise LayerbankError(f"{path} is a damaged gzip file ({error}). Copy it again.") from error
    if len(data) > MAX_BYTES:
        raise too_large
    return data


def read_text(path: Path, encoding: str | None) -> str:
    return decode(str(path), read_bytes(path), encoding)


def decode(source: str, data: bytes, encoding: str | None) -> str:
    if data.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0")):
        raise LayerbankError(f"{source} is a workbook or an archive. Give --format excel, or unpack it.")
    encoding = encoding or json.detect_encoding(data)  # UTF-8, UTF-16 or UTF-32
    try:
        return data.decode(encoding).removeprefix("\ufeff")
    except LookupError:
        raise LayerbankError(f"--encoding {encoding}: no such encoding. Try cp1252 or utf-16.") from None
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise LayerbankError(
            f"{source}, line {line}: the text is not {encoding}. Name its encoding, such as "
            "--encoding cp1252 (Western Windows) or cp932 (Japanese Windows), or save it as UTF-8."
        ) from None


def split_lines(text: str) -> list[str]:
    # Not str.splitlines, which also breaks at characters that corpora have inside sentences.
    return text.replace("\r\n", "\n").replace("\r", "\n").removesuffix("\n").split("\n")


def json_records(source: str, text: str) -> list[dict[str, Any]]:
    """The objects of a JSON Lines file, also if they are spread over lines or gathered in an array."""

    def no_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        record = dict(pairs)
        if len(record) < len(pairs):
            keys = [key for key, _ in pairs]
            raise ValueError(f"the key {next(k for k in keys if keys.count(k) > 1)!r} is there twice")
        return record

    decoder, gap = json.JSONDecoder(object_pairs_hook=no_repeats), re.compile(r"[\s\ufeff]*")
    records: list[dict[str, Any]] = []
    end = 0
    while (start := gap.match(text, end).end()) < len(text):  # type: ignore[union-attr]
        try:
            value, end = decoder.raw_decode(text, start)
            for item in value if isinstance(value, list) and not records else [value]:
                if not isinstance(item, dict):
                    raise ValueError("this is not an object")
                records.append(item)
        except (ValueError, RecursionError) as error:
            line = text.count("\n", 0, start) + 1
            raise LayerbankError(
                f'{source}, line {line}: {error}. Write one object a line, as in {{"sentence": "..."}}.'
            ) from None
    return records


def _parquet(source: str, data: bytes) -> Raw:
    import pyarrow as pa
    import pyarrow.parquet as pq

    try:
        table = pq.ParquetFile(pa.BufferReader(data)).read()
    except (pa.ArrowException, OSError) as error:
        raise LayerbankError(f"{source} cannot be read as Parquet: {error}") from error
    kept = [i for i, name in enumerate(table.column_names) if not name.startswith("__index_level_")]
    return from_columns(source, [table.column_names[i] for i in kept], (table[i].to_pylist() for i in kept))


def _excel(source: str, data: bytes, wanted: str) -> Raw:
    from python_calamine import CalamineError, CalamineWorkbook

    try:
        book = CalamineWorkbook.from_filelike(io.BytesIO(data))
        sheets = {
            name: book.get_sheet_by_name(name).to_python(skip_empty_area=False) for name in book.sheet_names
        }
    except CalamineError as error:
        raise LayerbankError(
            f"{source} cannot be read as a workbook ({error}). If it is text, give --format csv."
        ) from error
    grids = {name: [[as_text(cell) for cell in row] for row in rows] for name, rows in sheets.items()}
    found = {name: at for name, grid in grids.items() if (at := find_header(grid, wanted))}
    if not found:
        raise no_header(source, wanted, next((grid for grid in grids.values() if grid), []))
    name = max(found, key=lambda name: found[name][0] > 1)  # the first; a lone cell may be part of a legend
    position = found.pop(name)[1]
    rows = list(enumerate(grids[name], 1))
    raw = from_grid(source, rows[position:], "row")
    if found:
        raw.notes.append(
            f"Read the sheet {name!r} only. Save {listing(found)} as a file of its own to read it."
        )
    return raw
