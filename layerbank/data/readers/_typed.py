"""JSON Lines and Parquet, whose cells have types."""

from __future__ import annotations

import json
import re
from collections import Counter
from contextlib import suppress
from pathlib import Path
from typing import Any

from layerbank.data.raw import (
    MAX_CELLS,
    Raw,
    as_text,
    check_bytes,
    check_size,
    from_columns,
    from_records,
    joined_lists,
    lists_words,
    without_nulls,
)
from layerbank.data.readers._text import read_bytes, read_text
from layerbank.errors import LayerbankError
from layerbank.options import Reading


def read_jsonl(path: Path, reading: Reading) -> Raw:
    return from_records(str(path), json_records(str(path), read_text(path, reading.encoding)))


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
                f'{source}, line {line}: {error}. Write one object per line, as in {{"sentence": "..."}}.'
            ) from None
    return records


def read_parquet(path: Path, reading: Reading) -> Raw:
    import pyarrow as pa
    import pyarrow.parquet as pq

    source, data = str(path), read_bytes(path)
    try:
        file = pq.ParquetFile(pa.BufferReader(data))
        names, metadata = file.schema_arrow.names, file.metadata
        check_size(source, metadata.num_rows, len(names))
        check_bytes(
            source, sum(metadata.row_group(i).total_byte_size for i in range(file.num_row_groups))
        )
        columns: dict[int, list[str]] = {
            i: [] for i, name in enumerate(names) if not name.startswith("__index_level_")
        }
        known, size = joined_lists(names), 0
        classes = _class_names(file.schema_arrow.metadata) if lists_words(names) else {}
        if lists_words(names):
            _check_values(source, metadata)
        # A few rows at a time: the file holds a repeated value once, so its size does not tell the table's.
        for batch in file.iter_batches(128, use_threads=False):
            for i, column in columns.items():
                cells = batch[i].to_pylist()
                if "struct<" in str(batch[i].type):
                    cells = without_nulls(cells)
                if tags := classes.get(names[i]):
                    cells = [_named(cell, tags) for cell in cells]
                texts = [cell if type(cell) is str else as_text(cell, known[i]) for cell in cells]
                size += sum(map(len, texts))
                check_bytes(source, size)
                column += texts
    except (pa.ArrowException, OSError) as error:
        raise LayerbankError(f"{source} cannot be read as Parquet: {error}") from error
    raw = from_columns(source, [names[i] for i in columns], columns.values())
    raw.nested = {field.name for field in file.schema_arrow if pa.types.is_nested(field.type)}
    return raw


def _check_values(source: str, metadata: Any) -> None:
    """A list is unpacked whole, and a few bytes can hold millions of equal tags."""
    groups = map(metadata.row_group, range(metadata.num_row_groups))
    values = sum(group.column(i).num_values for group in groups for i in range(group.num_columns))
    if values > MAX_CELLS:
        raise LayerbankError(
            f"{source} has {values:,} words, tags and other values, and the limit is {MAX_CELLS:,}. "
            "Split it into several datasets."
        )


def _class_names(metadata: dict[bytes, bytes] | None) -> dict[str, dict[int, str]]:
    """For each list of Hugging Face's ClassLabel, the name of each number. -1 and -100 stand for no label."""
    classes = {}
    with suppress(
        LookupError, ValueError, TypeError, AttributeError
    ):  # other programs write no such record
        for column, kind in json.loads((metadata or {})[b"huggingface"])["info"][
            "features"
        ].items():
            inner = kind[0] if isinstance(kind, list) else kind.get("feature")
            if isinstance(inner, dict) and inner.get("_type") == "ClassLabel":
                classes[column] = dict(enumerate(inner["names"])) | {-1: "", -100: ""}
    return classes


def _named(cell: Any, names: dict[int, str]) -> Any:
    if not isinstance(cell, list):
        return cell
    return [names.get(value, value) if type(value) is int else value for value in cell]
