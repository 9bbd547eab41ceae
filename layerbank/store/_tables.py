"""A dataset's table in a store: JSON if it is small, and else Parquet, of which a part can be read."""

from __future__ import annotations

import hashlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import IO, Any

import numpy as np
import pandas as pd

from layerbank.errors import LayerbankError
from layerbank.store.format._records import (
    DatasetInfo,
    check,
    damaged,
    decode,
    encode,
    table_paths,
    table_record,
)
from layerbank.store.places._files import Blob, Files
from layerbank.store.places._marker import raise_marker
from layerbank.store.places._seekable import parsing

JSON_ROWS = 20_000  # at most
GROUP_ROWS = 8192
_METADATA = b"layerbank"


def write_table(files: Files, name: str, table: pd.DataFrame) -> None:
    as_json, as_parquet = table_paths(name)
    if len(table) <= JSON_ROWS:
        files.write(as_json, encode(table_record(table)))
        return
    raise_marker(files, 2)
    with files.create(as_parquet) as file:
        _write_parquet(file, name, table)


def _checksum(group: Any) -> str:
    """Of the cells as they were decoded, since Parquet's own checksums leave out its headers and footer."""
    found = hashlib.sha256()
    for column in group.columns:
        cells = column.combine_chunks()
        _, offsets, text = cells.buffers()
        ends = np.frombuffer(offsets, np.int64, len(cells) + 1, 8 * cells.offset)
        found.update(np.diff(ends).astype("<i8"))
        found.update(memoryview(text or b"")[ends[0] : ends[-1]])
    return found.hexdigest()


def _write_parquet(file: IO[bytes], name: str, table: pd.DataFrame) -> None:
    import pyarrow as pa
    import pyarrow.parquet as pq

    schema, sums = pa.schema([(column, pa.large_string()) for column in table.columns]), []
    plain = {"compression": "none", "use_dictionary": False, "write_statistics": False}
    with pq.ParquetWriter(file, schema, **plain) as writer:
        for start in range(0, len(table), GROUP_ROWS):
            group = pa.table(table_record(table.iloc[start : start + GROUP_ROWS]), schema)
            writer.write_table(group)
            sums.append(_checksum(group))
        record = {"id": name, "columns": schema.names, "rows": len(table), "group_rows": GROUP_ROWS}
        writer.add_key_value_metadata({_METADATA: encode(record | {"groups": sums})})


class JsonTable:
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


class ParquetTable:
    def __init__(self, blob: Blob, dataset: DatasetInfo) -> None:
        import pyarrow.parquet as pq

        def parse(record: Any) -> None:
            self.columns, self.group_rows, self._sums = (
                record["columns"],
                record["group_rows"],
                record["groups"],
            )
            check((record["id"], record["rows"]) == (dataset.table, dataset.rows), "it is another table")
            check({"id", "sentence"} <= set(self.columns), "a column is missing")
            check(4 * dataset.rows <= blob.size, "it has more rows than bytes")
            check(len(range(0, dataset.rows, self.group_rows)) == len(self._sums), "rows are missing")

        self._blob, self._rows = blob, dataset.rows
        with self._parsing(blob) as file:
            self._footer = pq.read_metadata(file)
            decode(blob.name, self._footer.metadata[_METADATA], parse)

    @staticmethod
    @contextmanager
    def _parsing(blob: Blob) -> Iterator[Any]:
        import pyarrow as pa

        with parsing(blob) as file:
            try:
                yield file
            except (LayerbankError, MemoryError):  # a lack of memory is no sign of damage
                raise
            except (pa.ArrowException, OSError, ValueError, KeyError, TypeError, IndexError) as error:
                raise damaged(blob.name, f"is not a sound table ({error})") from error

    def _group(self, number: int) -> Any:
        import pyarrow as pa
        import pyarrow.parquet as pq

        with self._parsing(self._blob):
            chunks = list(map(self._footer.row_group(number).column, range(len(self.columns))))
            # So that a small file cannot unfold into a huge table.
            plain = all(
                c.compression == "UNCOMPRESSED" and {*c.encodings} <= {"PLAIN", "RLE"} for c in chunks
            )
            check(plain, "it is compressed")
            first, last = (
                chunks[0].data_page_offset,
                chunks[-1].data_page_offset + chunks[-1].total_compressed_size,
            )
        # One request for all the columns.
        (data,) = self._blob.read([(first, last)])
        held = replace(
            self._blob, fetch=lambda ranges: [data[a - first : b - first] for a, b in ranges], size=last
        )
        with self._parsing(held) as file:
            reader = pq.ParquetFile(file, metadata=self._footer, pre_buffer=False)
            group = reader.read_row_group(number, use_threads=False)
            check(group.column_names == self.columns, "it has other columns")
            group = group.cast(pa.schema([(name, pa.large_string()) for name in self.columns]))
            group.validate(full=True)
            rows = min(self.group_rows, self._rows - number * self.group_rows)
            check(len(group) == rows and not any(c.null_count for c in group.columns), "cells are missing")
            check(_checksum(group) == self._sums[number], "it fails its checksum")
        return group

    def read(self, group: int | None = None) -> pd.DataFrame:
        """One group of rows, or all."""
        import pyarrow as pa

        numbers = range(len(self._sums)) if group is None else [group]
        return pa.concat_tables(map(self._group, numbers)).to_pandas(use_threads=False)


def open_table(files: Files, dataset: DatasetInfo) -> JsonTable | ParquetTable:
    """Either form may be there, since release 1 wrote tables of any size as JSON."""
    as_json, as_parquet = table_paths(dataset.table)
    paths = (as_json, as_parquet) if dataset.rows <= JSON_ROWS else (as_parquet, as_json)
    for path in paths:
        if path == as_json:
            if (data := files.read([path]).get(path)) is not None:
                return JsonTable(files.name(path), data, dataset)
            continue
        try:
            blob = files.blob(path)
        except FileNotFoundError:
            continue
        return ParquetTable(blob, dataset)
    raise damaged(files.name(paths[0]), "is missing")
