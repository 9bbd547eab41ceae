"""One result table and the JSON record beside it: reading them, and merging a run into them."""

from __future__ import annotations

import json
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow.parquet as pq

from layerbank.errors import LayerbankError
from layerbank.files import escape, replacing, unescape

# Raised when the meaning of a column changes, so that a folder never mixes two meanings.
_FORMAT = 2


class ForeignFileError(LayerbankError):
    """A file in OUT has the name of a result, but is the user's own."""

    @classmethod
    def at(cls, path: Path) -> ForeignFileError:
        return cls(
            f"{path} is not a result file as layerbank writes it. "
            "Move it away, or give another --out."
        )


def load(out: str | os.PathLike[str], name: str) -> pd.DataFrame | None:
    """The result table `name` of an OUT folder, with text exactly as it was; None if absent."""
    for suffix in ("csv", "parquet"):
        path = Path(out) / f"{name}.{suffix}"
        if path.exists() and not _is_users_own(path):
            return _read(path)
    return None


def runs(out: str | os.PathLike[str], name: str) -> list[dict[str, Any]]:
    """The provenance saved with a table: an entry for each run, whose key is under "key"."""
    return list(_record(Path(out) / f"{name}.json")["runs"])


def write_csv(table: pd.DataFrame, path: str | os.PathLike[str]) -> None:
    """Write a CSV file in one step, with an apostrophe before text that looks like a formula."""
    with replacing(Path(path)) as partial:
        _write_csv(table, partial)


def stage(
    path: Path,
    staged: Path,
    table: pd.DataFrame,
    keys: list[str],
    provenance: Mapping[str, Any] | None,
) -> None:
    """Write to `staged` the table at `path` with a run merged into it, and its record."""
    is_parquet = path.suffix == ".parquet"
    merged = _merge(path, table, keys) if path.exists() else table
    if provenance is not None or not is_parquet:
        record = _record(path)
        if not path.exists():
            record["runs"] = []  # they describe a table that was deleted
        if not is_parquet:
            record["text_columns"] = _text_columns(merged)
        if provenance is not None:
            fresh = json.loads(table[keys].drop_duplicates().to_json(orient="records"))
            kept = [run for run in record["runs"] if run["key"] not in fresh]
            record["runs"] = kept + [_of_key(key, provenance) for key in fresh]
        text = json.dumps(record, indent=1, ensure_ascii=False) + "\n"
        staged.with_suffix(".json").write_text(text, encoding="utf-8")
    if is_parquet:
        merged.to_parquet(staged, index=False)
    else:
        _write_csv(merged, staged)


def _of_key(key: Mapping[str, Any], provenance: Mapping[str, Any]) -> dict[str, Any]:
    """With only the models that the key names, or thirty of them would each list all thirty."""
    record = {"key": key, **provenance}
    labels = key.get("model"), key.get("model_b")
    if named := [model for model in record.get("models", ()) if model["label"] in labels]:
        record["models"] = named
    return record


def copy_other_runs(
    path: Path, writer: pq.ParquetWriter, keys: list[str], fresh: set[tuple[Any, ...]]
) -> None:
    """Pass on the lines at `path` whose `keys` are not among `fresh`."""
    if not path.exists():
        return
    with _readable(path), pq.ParquetFile(path) as old:
        if list(old.schema_arrow) != list(writer.schema):
            raise ForeignFileError.at(path)
        for batch in old.iter_batches():
            replaced = pd.MultiIndex.from_frame(batch.select(keys).to_pandas()).isin(fresh)
            if not replaced.all():
                writer.write_batch(batch.filter(~replaced))


def _is_users_own(path: Path) -> bool:
    """Every CSV table of ours has a record beside it. An export of the same name has none."""
    return path.suffix == ".csv" and not path.with_suffix(".json").exists()


def _write_csv(table: pd.DataFrame, path: Path) -> None:
    safe = table.copy()
    for column in _text_columns(table):
        safe[column] = table[column].map(escape)
    # With CRLF as the line end, a lone CR in a cell is quoted, and so cannot start a new row.
    safe.rename(columns=escape).to_csv(path, index=False, encoding="utf-8", lineterminator="\r\n")


def _merge(path: Path, new: pd.DataFrame, keys: list[str]) -> pd.DataFrame:
    old = _read(path)
    if _is_users_own(path) or not set(keys) <= set(old.columns):
        raise ForeignFileError.at(path)
    columns = list(dict.fromkeys([*new.columns, *old.columns]))
    both = pd.concat([old, new], ignore_index=True)[columns]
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
            dtype=dict.fromkeys(("step", "step_b"), "Int64") | dict.fromkeys(text, str),
            keep_default_na=False,
            na_values=[""],
        ).rename(columns=unescape)
    for column in text.intersection(table.columns):
        table[column] = table[column].fillna("").map(unescape)
    return table


def _record(path: Path) -> dict[str, Any]:
    path = path.with_suffix(".json")
    if not path.exists():
        return {"format": _FORMAT, "text_columns": [], "runs": []}
    with _readable(path):
        record = json.loads(path.read_text(encoding="utf-8"))
    if not isinstance(record, dict) or not {"text_columns", "runs"} <= record.keys():
        raise ForeignFileError.at(path)
    if record.get("format") != _FORMAT:
        release = "a later" if "format" in record else "an earlier"
        raise LayerbankError(
            f"{path.parent} holds results of {release} release, whose statistics differ. "
            "It is left as it is. Run the commands again with another --out."
        )
    return record


@contextmanager
def _readable(path: Path) -> Iterator[None]:
    try:
        yield
    except ValueError as error:  # the base of pandas', pyarrow's and json's parse errors
        raise ForeignFileError.at(path) from error


def _text_columns(table: pd.DataFrame) -> list[str]:
    return [name for name in table.columns if _has_text(table[name])]


def _has_text(column: pd.Series) -> bool:
    if pd.api.types.is_numeric_dtype(column):
        return False
    return any(isinstance(cell, str) for cell in column)
