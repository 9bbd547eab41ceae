"""A large table as a Parquet file, with a checksum for each group of rows.

Parquet's own checksums leave out its headers and footer, and a damaged footer can make pyarrow
abort. So ours lie just before the footer, where other readers do not look.
"""

from __future__ import annotations

import hashlib
import os
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import pairwise
from typing import IO, Any

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from layerbank.store.format import DatasetInfo, check, damaged, decode, encode, table_record
from layerbank.store.places import Blob, Ranges, Seekable

_TAIL = 256 * 2**10  # read at once, since the checksums and the footer nearly always fit in it
_TRAILER = 8  # a Parquet file ends with four bytes of its footer's length, and then PAR1


def _sha256(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


def _length(data: bytes) -> int:
    return int.from_bytes(data[:4], "little")


def write_parquet(file: IO[bytes], table_id: str, table: pd.DataFrame, group_rows: int) -> None:
    schema = pa.schema([(column, pa.large_string()) for column in table.columns])
    plain = {"compression": "none", "use_dictionary": False, "write_statistics": False}
    collected: list[Any] = []
    with pq.ParquetWriter(file, schema, metadata_collector=collected, **plain) as writer:
        for start in range(0, len(table), group_rows):
            rows = table.iloc[start : start + group_rows]
            writer.write_table(pa.table(table_record(rows), schema))

    file.seek(-_TRAILER, os.SEEK_END)
    footer_start = file.seek(-_TRAILER - _length(file.read(4)), os.SEEK_END)
    footer = file.read()
    (written,) = collected
    later_groups = map(written.row_group, range(1, written.num_row_groups))
    starts = [group.column(0).data_page_offset for group in later_groups]
    file.seek(0)
    groups = []
    for start, stop in pairwise([0, *starts, footer_start]):
        groups.append([start, stop, _sha256(file.read(stop - start))])
    record = encode(
        {
            "id": table_id,
            "columns": schema.names,
            "rows": len(table),
            "group_rows": group_rows,
            "groups": groups,
            "footer": _sha256(footer),
        }
    )
    file.write(record + len(record).to_bytes(4, "little") + footer)


def _ending(blob: Blob) -> tuple[bytes, bytes]:
    """The record of checksums, and Parquet's footer."""
    (tail,) = blob.read([(max(blob.size - _TAIL, 0), blob.size)])

    def last(count: int) -> bytes:
        if count <= len(tail):
            return tail[-count:]
        return blob.read([(blob.size - count, blob.size)])[0]

    footer_size = _TRAILER + _length(last(_TRAILER))
    record_size = _length(last(footer_size + 4))
    ending = last(record_size + 4 + footer_size)
    return ending[:record_size], ending[-footer_size:]


class ParquetTable:
    def __init__(self, blob: Blob, dataset: DatasetInfo) -> None:
        self._blob = blob
        self._rows = dataset.rows
        data, footer = _ending(blob)
        decode(blob.name, data, lambda record: self._take(record, dataset, footer))
        with self._parsing():
            self._footer = pq.read_metadata(pa.BufferReader(footer))

    def _take(self, record: Any, dataset: DatasetInfo, footer: bytes) -> None:
        self.columns = list(record["columns"])
        self.group_rows = record["group_rows"]
        self._groups = [(int(start), int(stop), sha256) for start, stop, sha256 in record["groups"]]
        groups = len(range(0, dataset.rows, self.group_rows))
        is_ours = record["id"] == dataset.table and record["rows"] == dataset.rows
        check(is_ours, "it is another table")
        check(record["footer"] == _sha256(footer), "its footer fails its checksum")
        check({"id", "sentence"} <= set(self.columns), "a column is missing")
        check(4 * dataset.rows <= self._blob.size, "it has more rows than bytes")
        check(groups == len(self._groups), "rows are missing")
        check(all(one[1] <= other[0] for one, other in pairwise(self._groups)), "groups overlap")

    @contextmanager
    def _parsing(self) -> Iterator[None]:
        """Around work on bytes in memory, where an OSError is pyarrow's and not the disk's."""
        try:
            yield
        except MemoryError:  # which is no sign of damage
            raise
        except (pa.ArrowException, OSError, ValueError, IndexError) as error:
            raise damaged(self._blob.name, f"is not a sound table ({error})") from error

    def _group(self, number: int) -> Any:
        start, stop, checksum = self._groups[number]
        (data,) = self._blob.read([(start, stop)])

        def fetch(ranges: Ranges) -> list[bytes]:
            return [data[first - start : last - start] for first, last in ranges]

        with self._parsing():
            check(_sha256(data) == checksum, "a group of rows fails its checksum")
            for chunk in map(self._footer.row_group(number).column, range(len(self.columns))):
                # So that a small file cannot unfold into a huge table.
                is_plain = {*chunk.encodings} <= {"PLAIN", "RLE"}
                check(is_plain and chunk.compression == "UNCOMPRESSED", "it is compressed")
            file = Seekable(Blob(self._blob.name, stop, fetch))
            reader = pq.ParquetFile(file, metadata=self._footer, pre_buffer=False)
            group = reader.read_row_group(number, use_threads=False)
            check(group.column_names == self.columns, "it has other columns")
            check(set(group.schema.types) == {pa.large_string()}, "a column is not text")
            group.validate(full=True)
            rows = min(self.group_rows, self._rows - number * self.group_rows)
            has_nulls = any(column.null_count for column in group.columns)
            check(len(group) == rows and not has_nulls, "cells are missing")
        return group

    def read(self, group: int | None = None) -> pd.DataFrame:
        """One group of rows, or all."""
        numbers = range(len(self._groups)) if group is None else [group]
        return pa.concat_tables(map(self._group, numbers)).to_pandas(use_threads=False)
