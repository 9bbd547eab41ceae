"""A dataset's table in a store: JSON if it is small, and else Parquet, of which a part can be read."""

from __future__ import annotations

import hashlib
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cached_property, lru_cache
from itertools import pairwise
from typing import IO, Any

import pandas as pd

from layerbank.data.schema import TEXT_COLUMNS, Schema
from layerbank.errors import LayerbankError
from layerbank.store.format import (
    Column,
    DatasetInfo,
    check,
    damaged,
    decode,
    encode,
    table_paths,
    table_record,
    text_columns,
)
from layerbank.store.places import Blob, Files, Seekable, raise_marker

JSON_ROWS = 20_000  # at most
GROUP_ROWS = 8192
_TAIL = 256 * 2**10  # read at once, since the checksums and the footer nearly always fit in it


def same_texts(one: DatasetInfo, other: DatasetInfo) -> bool:
    """Whether two versions of a dataset have the same table, and the model reads it alike."""
    return (
        one.table == other.table and one.context == other.context and one.conversations == other.conversations
    )


def write_table(files: Files, name: str, table: pd.DataFrame) -> None:
    as_json, as_parquet = table_paths(name)
    if len(table) <= JSON_ROWS:
        files.write(as_json, encode(table_record(table)))
        return
    raise_marker(files, 2)
    with files.create(as_parquet) as file:
        _write_parquet(file, name, table)


def _sha256(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


def _write_parquet(file: IO[bytes], name: str, table: pd.DataFrame) -> None:
    """With a record of checksums before the footer, where other readers do not look.

    Parquet's own checksums leave out its headers and footer, and a damaged footer can make pyarrow abort.
    """
    import pyarrow as pa
    import pyarrow.parquet as pq

    schema = pa.schema([(column, pa.large_string()) for column in table.columns])
    plain = {"compression": "none", "use_dictionary": False, "write_statistics": False}
    collected: list[Any] = []
    with pq.ParquetWriter(file, schema, metadata_collector=collected, **plain) as writer:
        for start in range(0, len(table), GROUP_ROWS):
            writer.write_table(pa.table(table_record(table.iloc[start : start + GROUP_ROWS]), schema))
    (written,), groups = collected, []
    file.seek(-8, os.SEEK_END)
    end = file.seek(-8 - int.from_bytes(file.read(4), "little"), os.SEEK_END)
    footer = file.read()
    starts = [written.row_group(n).column(0).data_page_offset for n in range(1, written.num_row_groups)]
    file.seek(0)
    for start, stop in pairwise([0, *starts, end]):
        groups.append([start, stop, _sha256(file.read(stop - start))])
    described = {"id": name, "columns": schema.names, "rows": len(table), "group_rows": GROUP_ROWS}
    record = encode(described | {"groups": groups, "footer": _sha256(footer)})
    file.write(record + len(record).to_bytes(4, "little") + footer)


def _ending(blob: Blob) -> tuple[bytes, bytes]:
    """The record of checksums, and Parquet's footer."""
    (tail,) = blob.read([(max(blob.size - _TAIL, 0), blob.size)])

    def last(count: int) -> bytes:
        return tail[-count:] if count <= len(tail) else blob.read([(blob.size - count, blob.size)])[0]

    footer = 8 + int.from_bytes(last(8)[:4], "little")
    record = int.from_bytes(last(footer + 4)[:4], "little")
    ending = last(record + 4 + footer)
    return ending[:record], ending[-footer:]


class _JsonFile:
    def __init__(self, name: str, data: bytes, dataset: DatasetInfo) -> None:
        def parse(record: Any) -> pd.DataFrame:
            check({"id", "sentence"} <= set(record), "a column is missing")
            for cells in record.values():
                check(len(cells) == dataset.rows and set(map(type, cells)) == {str}, "a column is not text")
            # Column by column, so that each one's Python strings are freed as it is converted.
            return pd.DataFrame({name: pd.Series(record.pop(name)) for name in list(record)}, copy=False)

        self._table = decode(name, data, parse, dataset.table)
        self.columns, self.group_rows = list(self._table), dataset.rows

    def read(self, group: int | None = None) -> pd.DataFrame:
        return self._table


class _ParquetFile:
    def __init__(self, blob: Blob, dataset: DatasetInfo) -> None:
        import pyarrow as pa
        import pyarrow.parquet as pq

        def parse(record: Any) -> None:
            self.columns, self.group_rows = list(record["columns"]), record["group_rows"]
            self._groups = [(int(start), int(stop), sha256) for start, stop, sha256 in record["groups"]]
            check((record["id"], record["rows"]) == (dataset.table, dataset.rows), "it is another table")
            check(record["footer"] == _sha256(footer), "its footer fails its checksum")
            check({"id", "sentence"} <= set(self.columns), "a column is missing")
            check(4 * dataset.rows <= blob.size, "it has more rows than bytes")
            check(len(range(0, dataset.rows, self.group_rows)) == len(self._groups), "rows are missing")
            check(all(one[1] <= other[0] for one, other in pairwise(self._groups)), "groups overlap")

        self._blob, self._rows = blob, dataset.rows
        data, footer = _ending(blob)
        decode(blob.name, data, parse)
        with self._parsing():
            self._footer = pq.read_metadata(pa.BufferReader(footer))

    @contextmanager
    def _parsing(self) -> Iterator[None]:
        """Around work on bytes in memory, where an OSError is pyarrow's and not the disk's."""
        import pyarrow as pa

        try:
            yield
        except MemoryError:  # which is no sign of damage
            raise
        except (pa.ArrowException, OSError, ValueError, IndexError) as error:
            raise damaged(self._blob.name, f"is not a sound table ({error})") from error

    def _group(self, number: int) -> Any:
        import pyarrow as pa
        import pyarrow.parquet as pq

        start, stop, checksum = self._groups[number]
        (data,) = self._blob.read([(start, stop)])
        held = Blob(self._blob.name, stop, lambda ranges: [data[a - start : b - start] for a, b in ranges])
        with self._parsing():
            check(_sha256(data) == checksum, "a group of rows fails its checksum")
            for chunk in map(self._footer.row_group(number).column, range(len(self.columns))):
                # So that a small file cannot unfold into a huge table.
                plain = chunk.compression == "UNCOMPRESSED" and {*chunk.encodings} <= {"PLAIN", "RLE"}
                check(plain, "it is compressed")
            reader = pq.ParquetFile(Seekable(held), metadata=self._footer, pre_buffer=False)
            group = reader.read_row_group(number, use_threads=False)
            check(group.column_names == self.columns, "it has other columns")
            check(set(group.schema.types) == {pa.large_string()}, "a column is not text")
            group.validate(full=True)
            rows = min(self.group_rows, self._rows - number * self.group_rows)
            check(len(group) == rows and not any(c.null_count for c in group.columns), "cells are missing")
        return group

    def read(self, group: int | None = None) -> pd.DataFrame:
        """One group of rows, or all."""
        import pyarrow as pa

        numbers = range(len(self._groups)) if group is None else [group]
        return pa.concat_tables(map(self._group, numbers)).to_pandas(use_threads=False)


def _open(files: Files, dataset: DatasetInfo) -> _JsonFile | _ParquetFile:
    as_json, as_parquet = table_paths(dataset.table)
    # Release 1.0 wrote tables of any size as JSON, so both forms are tried, the likelier first.
    for path in (as_json, as_parquet) if dataset.rows <= JSON_ROWS else (as_parquet, as_json):
        if path == as_parquet:
            with suppress(FileNotFoundError):
                return _ParquetFile(files.blob(path), dataset)
        elif (data := files.read([path]).get(path)) is not None:
            return _JsonFile(files.name(path), data, dataset)
    raise _absent(files, dataset)


def _absent(files: Files, dataset: DatasetInfo) -> LayerbankError:
    record = files.read([dataset.path]).get(dataset.path, b"")
    if dataset.table.encode() not in record:
        return LayerbankError(
            f"Dataset {dataset.name!r} was changed or removed after {files.location} was opened. "
            "Open it again."
        )
    return damaged(files.name(table_paths(dataset.table)[dataset.rows > JSON_ROWS]), "is missing")


class StoredTable:
    """A stored table, of which no more is read than is asked for."""

    def __init__(self, files: Files, dataset: DatasetInfo) -> None:
        self._files, self._dataset, self._file = files, dataset, _open(files, dataset)
        self.names: list[str] = self._file.columns
        self.text_names = [name for name in (*TEXT_COLUMNS, *dataset.texts) if name in self.names]
        self._group = lru_cache(64)(lambda number: text_columns(self._read(number), dataset))

    def _read(self, group: int | None) -> pd.DataFrame:
        try:
            return self._file.read(group)
        except FileNotFoundError as error:
            raise _absent(self._files, self._dataset) from error

    @cached_property
    def frame(self) -> pd.DataFrame:
        return self._read(None)

    @cached_property
    def columns(self) -> dict[str, Column]:
        return text_columns(self.frame, self._dataset)

    @cached_property
    def schema(self) -> Schema:
        return Schema.of_old_record(vars(self._dataset), self.names, lambda: self.frame)

    @property
    def in_memory(self) -> bool:
        return "frame" in vars(self)

    def cell(self, column: str, row: int) -> tuple[Column, int]:
        """A part of the column that has the row, and the row's position in that part."""
        if self.in_memory:
            return self.columns[column], row
        group, position = divmod(row, self._file.group_rows)
        return self._group(group)[column], position
