"""Parquet files."""

from __future__ import annotations

from pathlib import Path

from layerbank.data._raw import Raw, as_text, check_bytes, check_size, from_columns, known_name
from layerbank.data.readers._reader import Reader
from layerbank.data.readers._text import read_bytes
from layerbank.errors import LayerbankError
from layerbank.options import Reading


def read(path: Path, reading: Reading) -> Raw:
    import pyarrow as pa
    import pyarrow.parquet as pq

    source, data = str(path), read_bytes(path)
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


READER = Reader("parquet", (".parquet", ".pq"), "Apache Parquet", read)
