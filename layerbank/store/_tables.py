"""A dataset's table in a store: JSON if it is small, and else Parquet, which is read in parts."""

from __future__ import annotations

from contextlib import suppress
from functools import cached_property, lru_cache
from typing import TYPE_CHECKING, Any

import pandas as pd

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
from layerbank.store.places import Files

if TYPE_CHECKING:
    from layerbank.store._parquet import ParquetTable

JSON_ROWS = 20_000  # at most
GROUP_ROWS = 8192


def write_table(files: Files, table_id: str, table: pd.DataFrame) -> None:
    as_json, as_parquet = table_paths(table_id)
    if len(table) <= JSON_ROWS:
        files.write(as_json, encode(table_record(table)))
        return
    from layerbank.store._parquet import write_parquet

    with files.create(as_parquet) as file:
        write_parquet(file, table_id, table, GROUP_ROWS)


class _JsonTable:
    def __init__(self, name: str, data: bytes, dataset: DatasetInfo) -> None:
        def parse(record: Any) -> pd.DataFrame:
            check({"id", "sentence"} <= set(record), "a column is missing")
            for cells in record.values():
                is_text = set(map(type, cells)) == {str}
                check(is_text and len(cells) == dataset.rows, "a column is not text")
            # Column by column, so that each one's Python strings are freed as it is converted.
            columns = {name: pd.Series(record.pop(name)) for name in list(record)}
            return pd.DataFrame(columns, copy=False)

        self._table = decode(name, data, parse, dataset.table)
        self.columns = list(self._table)
        self.group_rows = dataset.rows

    def read(self, group: int | None = None) -> pd.DataFrame:
        return self._table


def _open_json(files: Files, dataset: DatasetInfo) -> _JsonTable | None:
    path, _ = table_paths(dataset.table)
    data = files.read([path]).get(path)
    return None if data is None else _JsonTable(files.name(path), data, dataset)


def _open_parquet(files: Files, dataset: DatasetInfo) -> ParquetTable | None:
    from layerbank.store._parquet import ParquetTable

    _, path = table_paths(dataset.table)
    with suppress(FileNotFoundError):
        return ParquetTable(files.blob(path), dataset)
    return None


def _open(files: Files, dataset: DatasetInfo) -> _JsonTable | ParquetTable:
    # Release 1.0 wrote tables of any size as JSON, so both forms are tried, the likelier first.
    table: _JsonTable | ParquetTable | None
    if dataset.rows <= JSON_ROWS:
        table = _open_json(files, dataset) or _open_parquet(files, dataset)
    else:
        table = _open_parquet(files, dataset) or _open_json(files, dataset)
    if table is None:
        raise _absent(files, dataset)
    return table


def _absent(files: Files, dataset: DatasetInfo) -> LayerbankError:
    """A missing table is damage, unless the dataset's record no longer names it."""
    record = files.read([dataset.path]).get(dataset.path, b"")
    if dataset.table.encode() not in record:
        return LayerbankError(
            f"Dataset {dataset.name!r} was changed or removed after {files.location} was opened. "
            "Open it again."
        )
    as_json, as_parquet = table_paths(dataset.table)
    path = as_json if dataset.rows <= JSON_ROWS else as_parquet
    return damaged(files.name(path), "is missing")


class StoredTable:
    """A stored table, of which no more is read than is asked for."""

    def __init__(self, files: Files, dataset: DatasetInfo) -> None:
        self._files = files
        self._dataset = dataset
        self._file = _open(files, dataset)
        self._group = lru_cache(64)(lambda number: text_columns(self._read(number), dataset))
        self.names: list[str] = self._file.columns
        if not set(self.names) >= dataset.schema.input_columns and dataset.is_fitted:
            raise damaged(files.name(dataset.path), "names a column that its table lacks")
        self.text_names = [name for name in dataset.schema.text_names if name in self.names]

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
    def info(self) -> DatasetInfo:
        """The dataset's record, with the schema of exactly this table."""
        return self._dataset.fitted(self.names, lambda: self.frame)

    @property
    def in_memory(self) -> bool:
        return "frame" in vars(self)

    def cell(self, column: str, row: int) -> tuple[Column, int]:
        """A part of the column that has the row, and the row's position in that part."""
        if self.in_memory:
            return self.columns[column], row
        group, position = divmod(row, self._file.group_rows)
        return self._group(group)[column], position
