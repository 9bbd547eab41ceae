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

_GAP = re.compile(r"[\s\ufeff]*")


def read_jsonl(path: Path, reading: Reading) -> Raw:
    source = str(path)
    return from_records(source, json_records(source, read_text(path, reading.encoding)))


def json_records(source: str, text: str) -> list[dict[str, Any]]:
    """The objects of a JSON Lines file, also if they are spread over lines or in an array.

    pyarrow refuses a column of mixed types, and pandas turns ids and dates into numbers.
    """
    decoder = json.JSONDecoder(object_pairs_hook=_without_repeats)
    records: list[dict[str, Any]] = []
    end = 0
    while (start := _GAP.match(text, end).end()) < len(text):  # type: ignore[union-attr]
        try:
            value, end = decoder.raw_decode(text, start)
            is_array = isinstance(value, list) and not records
            for item in value if is_array else [value]:
                if not isinstance(item, dict):
                    raise ValueError("this is not an object")
                records.append(item)
        except (ValueError, RecursionError) as error:
            line = text.count("\n", 0, start) + 1
            raise LayerbankError(
                f"{source}, line {line}: {error}. "
                'Write one object per line, as in {"sentence": "..."}.'
            ) from None
    return records


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    record = dict(pairs)
    if len(record) < len(pairs):
        ((key, _),) = Counter(key for key, _ in pairs).most_common(1)
        raise ValueError(f"the key {key!r} is there twice")
    return record


def read_parquet(path: Path, reading: Reading) -> Raw:
    import pyarrow as pa
    import pyarrow.parquet as pq

    source = str(path)
    content = read_bytes(path)
    try:
        file = pq.ParquetFile(pa.BufferReader(content))
        _check_unpacked(source, file)
        columns = _text_columns(source, file)
    except (pa.ArrowException, OSError) as error:
        raise LayerbankError(f"{source} cannot be read as Parquet: {error}") from error
    names = file.schema_arrow.names
    raw = from_columns(source, [names[place] for place in columns], columns.values())
    raw.nested = {field.name for field in file.schema_arrow if pa.types.is_nested(field.type)}
    return raw


def _text_columns(source: str, file: Any) -> dict[int, list[str]]:
    """The cells of each column as text, by the column's place. pandas's own index is left out."""
    schema = file.schema_arrow
    names = schema.names
    joined = joined_lists(names)
    has_objects = ["struct<" in str(kind) for kind in schema.types]
    classes = _class_names(schema.metadata) if lists_words(names) else {}
    columns: dict[int, list[str]] = {
        place: [] for place, name in enumerate(names) if not name.startswith("__index_level_")
    }
    size = 0
    # A few rows at a time: the file holds a repeated value once, so the table may be far larger.
    for batch in file.iter_batches(128, use_threads=False):
        for place, column in columns.items():
            cells = batch[place].to_pylist()
            if has_objects[place]:
                cells = without_nulls(cells)
            if tags := classes.get(names[place]):
                cells = [_named(cell, tags) for cell in cells]
            texts = [cell if type(cell) is str else as_text(cell, joined[place]) for cell in cells]
            size += sum(map(len, texts))
            check_bytes(source, size)
            column += texts
    return columns


def _check_unpacked(source: str, file: Any) -> None:
    names = file.schema_arrow.names
    groups = list(map(file.metadata.row_group, range(file.num_row_groups)))
    check_size(source, file.metadata.num_rows, len(names))
    check_bytes(source, sum(group.total_byte_size for group in groups))
    if not lists_words(names):
        return
    # A list is unpacked whole, and a few bytes can hold millions of equal tags.
    values = 0
    for group in groups:
        values += sum(group.column(place).num_values for place in range(group.num_columns))
    if values > MAX_CELLS:
        raise LayerbankError(
            f"{source} has {values:,} words, tags and other values, and the limit is "
            f"{MAX_CELLS:,}. Split it into several datasets."
        )


def _class_names(metadata: dict[bytes, bytes] | None) -> dict[str, dict[int, str]]:
    """For each list of Hugging Face's ClassLabel, the name of each number."""
    no_label = {-1: "", -100: ""}
    classes = {}
    with suppress(LookupError, ValueError, TypeError, AttributeError):  # not from Hugging Face
        features = json.loads((metadata or {})[b"huggingface"])["info"]["features"]
        for column, kind in features.items():
            inner = kind[0] if isinstance(kind, list) else kind.get("feature")
            if isinstance(inner, dict) and inner.get("_type") == "ClassLabel":
                classes[column] = dict(enumerate(inner["names"])) | no_label
    return classes


def _named(cell: Any, names: dict[int, str]) -> Any:
    if not isinstance(cell, list):
        return cell
    return [names.get(value, value) if type(value) is int else value for value in cell]
