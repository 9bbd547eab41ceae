"""One result table and the JSON record beside it: reading them, and merging a run into them."""

from __future__ import annotations

import json
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from layerbank.errors import LayerbankError
from layerbank.files import escape, replacing, unescape


def load(out: str | os.PathLike[str], name: str) -> pd.DataFrame | None:
    """Read the result table `name` from an OUT folder, with text exactly as it was; None if absent."""
    for suffix in ("csv", "parquet"):
        path = Path(out) / f"{name}.{suffix}"
        if path.exists():
            return _read(path)
    return None


def runs(out: str | os.PathLike[str], name: str) -> list[dict[str, Any]]:
    """The provenance saved with a table: one entry for each combination of keys, which is under "key"."""
    return list(_record(Path(out) / f"{name}.json")["runs"])


def write_csv(table: pd.DataFrame, path: str | os.PathLike[str]) -> None:
    """Write a CSV file in one step, with an apostrophe before any text that looks like a formula."""
    with replacing(Path(path)) as partial:
        _write_csv(table, partial)


def stage(
    path: Path,
    staged: Path,
    table: pd.DataFrame,
    keys: list[str],
    provenance: Mapping[str, Any] | None,
    added: Mapping[str, Any],
) -> None:
    parquet = path.suffix == ".parquet"
    added = {key: value for key, value in added.items() if key in keys}
    merged = _merge(_read(path), table, keys, added, path) if path.exists() else table
    if provenance is not None or not parquet:
        record = _record(path)
        if not path.exists():
            record["runs"] = []  # they describe a table that was deleted
        if not parquet:
            record["text_columns"] = _text_columns(merged)
        if provenance is not None:
            fresh = json.loads(table[keys].drop_duplicates().to_json(orient="records"))
            kept = [run for run in record["runs"] if added | run["key"] not in fresh]
            record["runs"] = kept + [{"key": key, **provenance} for key in fresh]
        text = json.dumps(record, indent=1, ensure_ascii=False) + "\n"
        staged.with_suffix(".json").write_text(text, encoding="utf-8")
    if parquet:
        merged.to_parquet(staged, index=False)
    else:
        _write_csv(merged, staged)


def copy_other_runs(
    path: Path,
    writer: pq.ParquetWriter,
    keys: list[str],
    fresh: set[tuple[Any, ...]],
    added: Mapping[str, Any],
) -> None:
    if path.exists():
        with _readable(path), pq.ParquetFile(path) as old:
            lacking = [key for key in keys if key in added and key not in old.schema_arrow.names]
            if list(old.schema_arrow) != [field for field in writer.schema if field.name not in lacking]:
                raise foreign(path)
            for batch in old.iter_batches():
                for key in lacking:
                    batch = batch.add_column(
                        writer.schema.names.index(key), key, pa.repeat(added[key], len(batch))
                    )
                replaced = pd.MultiIndex.from_frame(batch.select(keys).to_pandas()).isin(fresh)
                if not replaced.all():
                    writer.write_batch(batch.filter(~replaced))


def foreign(path: Path) -> LayerbankError:
    return LayerbankError(
        f"{path} is not a result file as layerbank writes it. Move it away, or give another --out."
    )


def _write_csv(table: pd.DataFrame, path: Path) -> None:
    safe = table.copy()
    for column in _text_columns(table):
        safe[column] = table[column].map(escape)
    # With CRLF as the line end, the csv module quotes a lone CR in a cell, which could start a new row.
    safe.rename(columns=escape).to_csv(path, index=False, encoding="utf-8", lineterminator="\r\n")


def _merge(
    old: pd.DataFrame, new: pd.DataFrame, keys: list[str], added: Mapping[str, Any], path: Path
) -> pd.DataFrame:
    old = old.assign(**{key: value for key, value in added.items() if key not in old})
    if not set(keys) <= set(old.columns):
        raise foreign(path)
    both = pd.concat([old, new], ignore_index=True)[list(dict.fromkeys([*new.columns, *old.columns]))]
    text = _text_columns(both)
    both[text] = both[text].fillna("")
    # Runs are numbered by first appearance, so a repeated run keeps its place in the table.
    run = both.groupby(keys, sort=False, dropna=False).ngroup()
    keep = (both.index >= len(old)) | ~run.isin(run.iloc[len(old) :])
    if not keep[: len(old)].any():
        return new  # without the columns that only the replaced lines had
    return both.loc[run[keep].sort_values(kind="stable").index].reset_index(drop=True)


def _read(path: Path) -> pd.DataFrame:
    with _readable(path):
        if path.suffix == ".parquet":
            return pd.read_parquet(path)
        # CSV has no types, and a dataset called 007 or an idiom called NA must stay text.
        text = {"model", "dataset", "where", *_record(path)["text_columns"]}
        table = pd.read_csv(
            path,
            dtype=dict.fromkeys(text, str),
            keep_default_na=False,
            na_values=[""],
        ).rename(columns=unescape)
    for column in text.intersection(table.columns):
        table[column] = table[column].fillna("").map(unescape)
    return table


def _record(path: Path) -> dict[str, Any]:
    path = path.with_suffix(".json")
    if not path.exists():
        return {"text_columns": [], "runs": []}
    with _readable(path):
        record = json.loads(path.read_text(encoding="utf-8"))
    if not isinstance(record, dict) or not {"text_columns", "runs"} <= record.keys():
        raise foreign(path)
    return record


@contextmanager
def _readable(path: Path) -> Iterator[None]:
    try:
        yield
    except ValueError as error:  # the base of pandas', pyarrow's and json's parse errors
        raise foreign(path) from error


def _text_columns(table: pd.DataFrame) -> list[str]:
    return [
        column
        for column in table.columns
        if not pd.api.types.is_numeric_dtype(table[column])
        and any(isinstance(cell, str) for cell in table[column])
    ]
