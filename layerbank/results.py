"""Result files in an OUT folder: tables that collect several runs, and where each run came from."""

from __future__ import annotations

import json
import os
import platform
import re
import uuid
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import asdict
from importlib import metadata
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
from filelock import FileLock

from layerbank.data._catalog import BUNDLED, is_bundled
from layerbank.data._table import Where, as_values
from layerbank.errors import LayerbankError

if TYPE_CHECKING:
    from layerbank.store import View

__all__: list[str] = []

# What a spreadsheet would evaluate; a signed number is harmless. Text that already has apostrophes
# in front gets one more, so that `load` can always undo the escape.
_FORMULA = re.compile(r"(?![+-]\d+(\.\d+)?\Z)'*([\t\r]|\s*[=+\-@])")


def save(
    out: str | os.PathLike[str],
    name: str,
    table: pd.DataFrame,
    *,
    keys: Sequence[str],
    provenance: Mapping[str, Any] | None = None,
    parquet: bool = False,
) -> None:
    """Merge `table` into OUT/<name>.csv (or .parquet), replacing the rows that have the same `keys`."""
    keys = list(keys)
    path = folder(out) / f"{name}.{'parquet' if parquet else 'csv'}"
    with _lock(path):
        merged = _merge(_read(path), table, keys, path) if path.exists() else table
        if provenance is not None or not parquet:
            record = _record(path)
            if not parquet:
                record["text_columns"] = _text_columns(merged)
            if provenance is not None:
                fresh = json.loads(table[keys].drop_duplicates().to_json(orient="records"))
                kept = [run for run in record["runs"] if run["key"] not in fresh]
                record["runs"] = kept + [{"key": key, **provenance} for key in fresh]
            with replacing(path.with_suffix(".json")) as partial:
                partial.write_text(json.dumps(record, indent=1, ensure_ascii=False) + "\n", encoding="utf-8")
        if parquet:
            with replacing(path) as partial:
                merged.to_parquet(partial, index=False)
        else:
            write_csv(merged, path)


@contextmanager
def stream(
    out: str | os.PathLike[str], name: str, *, keys: Sequence[str]
) -> Iterator[Callable[[pa.Table], None]]:
    """`save` for a Parquet table too large to hold: call the yielded function with each piece.

    All rows of one piece have the same keys. The file changes only if the block ends without an error.
    """
    path = folder(out) / f"{name}.parquet"
    fresh: set[tuple[Any, ...]] = set()
    writer: pq.ParquetWriter | None = None

    def write(piece: pa.Table) -> None:
        nonlocal writer
        if writer is None:
            # Trying a dictionary on measured values costs more than all the rest of the writing.
            repeated = [field.name for field in piece.schema if not pa.types.is_floating(field.type)]
            writer = closing.enter_context(pq.ParquetWriter(partial, piece.schema, use_dictionary=repeated))
        fresh.add(tuple(piece[key][0].as_py() for key in keys))
        writer.write_table(piece)

    with ExitStack() as locked, replacing(path) as partial, ExitStack() as closing:
        yield write
        if writer is None:
            raise ValueError(f"Nothing was written to {path}.")
        locked.enter_context(_lock(path))
        if path.exists():
            with _readable(path), pq.ParquetFile(path) as old:
                if not old.schema_arrow.equals(writer.schema):
                    raise _foreign(path)
                for batch in old.iter_batches():
                    replaced = pd.MultiIndex.from_frame(batch.select(keys).to_pandas()).isin(fresh)
                    if not replaced.all():
                        writer.write_batch(batch.filter(~replaced))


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
    safe = table.copy()
    for column in _text_columns(table):
        safe[column] = table[column].map(_escape)
    with replacing(Path(path)) as partial:
        # With CRLF as the line end, the csv module quotes a lone CR in a cell, which could start a new row.
        safe.rename(columns=_escape).to_csv(partial, index=False, encoding="utf-8", lineterminator="\r\n")


def provenance(views: Sequence[View], **settings: Any) -> dict[str, Any]:
    """What a reader needs to repeat a run: the models, the dataset's hash, versions and settings."""
    versions = {"python": platform.python_version()}
    for package in ("layerbank", "numpy", "scipy", "pandas"):
        with suppress(metadata.PackageNotFoundError):
            versions[package] = metadata.version(package)
    dataset = {"name": views[0].dataset, "hash": views[0].dataset_hash}
    if is_bundled(views[0].dataset, views[0].table["sentence"]):
        dataset["bundled"] = BUNDLED[views[0].dataset]
    return {
        "models": [asdict(view.info) for view in views],
        "dataset": dataset,
        "settings": settings,
        "versions": versions,
    }


def where_text(where: Where | None) -> str:
    """A row selection as the `where` column spells it, the same in whatever order it was given."""
    return "; ".join(
        f"{column}={','.join(sorted(as_values(values)))}" for column, values in sorted((where or {}).items())
    )


def folder(out: str | os.PathLike[str]) -> Path:
    """Make the OUT folder. Jobs call this first, so that a bad path costs no computation."""
    if "://" in str(out):
        raise LayerbankError(f"Results go to a local folder, not to {out}. Give another --out.")
    try:
        Path(out).mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise LayerbankError(
            f"Cannot make the folder {out} ({error.strerror}). Give another --out."
        ) from None
    return Path(out)


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a temporary path that takes the place of `path` if the block ends without an error."""
    partial = path.with_name(f".{path.name}.{uuid.uuid4().hex}.partial")
    try:
        yield partial
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def _lock(path: Path) -> FileLock:
    # Jobs of one study may finish together, and each reads a table before it writes it back.
    return FileLock(path.with_name(".lock"))


def _merge(old: pd.DataFrame, new: pd.DataFrame, keys: list[str], path: Path) -> pd.DataFrame:
    if not set(keys) <= set(old.columns):
        raise _foreign(path)
    both = pd.concat([old, new], ignore_index=True)
    text = _text_columns(both)
    both[text] = both[text].fillna("")
    # Runs are numbered by first appearance, so a repeated run keeps its place in the table.
    run = both.groupby(keys, sort=False, dropna=False).ngroup()
    keep = (both.index >= len(old)) | ~run.isin(run.iloc[len(old) :])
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
        )
    for column in text.intersection(table.columns):
        table[column] = table[column].fillna("").map(_unescape)
    return table


def _record(path: Path) -> dict[str, Any]:
    path = path.with_suffix(".json")
    if not path.exists():
        return {"text_columns": [], "runs": []}
    with _readable(path):
        record = json.loads(path.read_text(encoding="utf-8"))
    if not isinstance(record, dict) or not {"text_columns", "runs"} <= record.keys():
        raise _foreign(path)
    return record


@contextmanager
def _readable(path: Path) -> Iterator[None]:
    try:
        yield
    except ValueError as error:  # the base of pandas', pyarrow's and json's parse errors
        raise _foreign(path) from error


def _foreign(path: Path) -> LayerbankError:
    return LayerbankError(
        f"{path} is not a result file as layerbank writes it. Move it away, or give another --out."
    )


def _text_columns(table: pd.DataFrame) -> list[str]:
    return [
        column
        for column in table.columns
        if not pd.api.types.is_numeric_dtype(table[column])
        and any(isinstance(cell, str) for cell in table[column])
    ]


def _escape(cell: Any) -> Any:
    return f"'{cell}" if isinstance(cell, str) and _FORMULA.match(cell) else cell


def _unescape(cell: str) -> str:
    return cell[1:] if cell.startswith("'") and _FORMULA.match(cell[1:]) else cell
