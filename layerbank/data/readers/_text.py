"""Users' files, by type, as tables of text."""

from __future__ import annotations

import gzip
import io
import json
import re
import zlib
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from layerbank.data._limits import MAX_LINE_BYTES, MAX_ROWS
from layerbank.data._raw import Raw, as_text, check_bytes, check_size, from_columns, from_records, known_name
from layerbank.data.readers._delimited import has_header, read_delimited
from layerbank.data.readers._excel import read_excel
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


def read_file(
    path: Path,
    kind: str | None = None,
    *,
    wanted: str,
    encoding: str | None = None,
    header: Sequence[str] | None = None,
) -> Raw:
    """The file's table. `wanted` is a column that it must have, by which its header is known."""
    source, kind = str(path), kind or file_type(path)
    if path.is_dir():
        raise LayerbankError(f"{path} is a folder. Name a file in it, or the corpus with --format.")
    if kind is None:
        raise LayerbankError(
            f"The name of {path} does not tell its type. Give --format {', '.join(FILE_TYPES)}, "
            "or a corpus from `layerbank data list`."
        )
    if header and kind in ("parquet", "jsonl"):
        raise LayerbankError(f"{path} names its own columns. Rename them with --column, not --header.")
    if kind == "parquet":
        return _parquet(source, read_bytes(path))
    if kind == "excel":
        return read_excel(source, read_bytes(path), wanted, header)
    text = read_text(path, encoding)
    if kind == "jsonl":
        return from_records(source, json_records(source, text))
    if kind == "txt" and not header and not has_header(text, wanted):
        lines = [line for line in split_lines(text) if line.strip()]
        raw = from_columns(source, ["sentence"], [lines])
        if all("\t" in line for line in lines):
            raw.notes.append("Every line has a tab. If these are columns, name them with --header A,B,C.")
        return raw
    return read_delimited(source, text, wanted, "," if kind == "csv" else "\t", header)


def read_bytes(path: Path, *, is_text: bool = False) -> bytes:
    """The file, unpacked. It is read in pieces, so as to stop as soon as it passes a limit."""
    check_bytes(str(path), path.stat().st_size)
    data, line_start = io.BytesIO(), 0
    with path.open("rb") as file:
        stream = gzip.GzipFile(fileobj=file) if file.peek(2).startswith(b"\x1f\x8b") else file
        try:
            while piece := stream.read(2**20):
                if (last := max(piece.rfind(b"\n"), piece.rfind(b"\r"))) >= 0:
                    line_start = data.tell() + last + 1
                data.write(piece)
                check_bytes(str(path), data.tell())
                if is_text and data.tell() - line_start > MAX_LINE_BYTES:
                    raise LayerbankError(
                        f"{path} has a line longer than the limit of {MAX_LINE_BYTES // 2**20} MB. "
                        "Write one row a line."
                    )
        except (gzip.BadGzipFile, EOFError, zlib.error) as error:
            raise LayerbankError(f"{path} is a damaged gzip file ({error}). Copy it again.") from error
    return data.getvalue()


def read_text(path: Path, encoding: str | None) -> str:
    return decode(str(path), read_bytes(path, is_text=True), encoding)


def _check_lines(source: str, data: bytes) -> None:
    """On the bytes, because decoding and splitting multiply the memory that they take."""
    if (lines := max(data.count(b"\n"), data.count(b"\r"))) > MAX_ROWS:
        raise LayerbankError(
            f"{source} has {lines:,} lines, and the limit is {MAX_ROWS:,}. "
            "Remove blank lines, or split it into several datasets."
        )


def decode(source: str, data: bytes, encoding: str | None) -> str:
    if data.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0")):
        raise LayerbankError(f"{source} is a workbook or an archive. Give --format excel, or unpack it.")
    _check_lines(source, data)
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
            ((key, _),) = Counter(key for key, _ in pairs).most_common(1)
            raise ValueError(f"the key {key!r} is there twice")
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
        file = pq.ParquetFile(pa.BufferReader(data))
        names, metadata = file.schema_arrow.names, file.metadata
        check_size(source, metadata.num_rows, len(names))
        check_bytes(source, sum(metadata.row_group(i).total_byte_size for i in range(file.num_row_groups)))
        columns: dict[int, list[str]] = {
            i: [] for i, name in enumerate(names) if not name.startswith("__index_level_")
        }
        known, size = [known_name(name) for name in names], 0
        # A few rows at a time: the file holds a repeated value once, so its size does not tell the table's.
        for batch in file.iter_batches(128, use_threads=False):
            for i, column in columns.items():
                texts = [
                    cell if type(cell) is str else as_text(cell, known[i]) for cell in batch[i].to_pylist()
                ]
                size += sum(map(len, texts))
                check_bytes(source, size)
                column += texts
    except (pa.ArrowException, OSError) as error:
        raise LayerbankError(f"{source} cannot be read as Parquet: {error}") from error
    return from_columns(source, [names[i] for i in columns], columns.values())
