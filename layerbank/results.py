"""Result files in an OUT folder: tables that collect several runs, and where each run came from."""

from __future__ import annotations

import json
import logging
import os
import platform
import shutil
import uuid
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, nullcontext, suppress
from dataclasses import asdict
from importlib import metadata
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
from filelock import FileLock, SoftFileLock, Timeout

from layerbank.data.bundled import BUNDLED, is_bundled
from layerbank.data.table import as_values
from layerbank.errors import LayerbankError
from layerbank.files import escape, naming, replacing, unescape
from layerbank.options import Where

if TYPE_CHECKING:
    from layerbank.store import View

__all__: list[str] = []

_LOCK, _PENDING = ".lock", ".pending"
_PATIENCE = 120  # seconds to wait for a lock that, unlike flock, outlives a killed job

log = logging.getLogger(__name__)


class Run:
    """The tables of one run, which `together` puts into OUT."""

    def __init__(self, out: Path, staged: Path, closing: ExitStack) -> None:
        self._out, self._staged, self._closing = out, staged, closing
        self._tables: dict[str, tuple[pd.DataFrame, list[str], Mapping[str, Any] | None]] = {}
        self._streams: dict[str, tuple[pq.ParquetWriter, list[str], set[tuple[Any, ...]]]] = {}

    def save(
        self,
        name: str,
        table: pd.DataFrame,
        *,
        keys: Sequence[str],
        provenance: Mapping[str, Any] | None = None,
        parquet: bool = False,
    ) -> None:
        """Merge `table` into OUT/<name>.csv (or .parquet), replacing the rows that have the same `keys`."""
        self._tables[f"{name}.{'parquet' if parquet else 'csv'}"] = table, list(keys), provenance

    def append(self, name: str, piece: pa.Table, *, keys: Sequence[str]) -> None:
        """`save` for a Parquet table too large to hold. All rows of one piece have the same keys."""
        file = f"{name}.parquet"
        with naming(self._out / file):
            if file not in self._streams:
                # Trying a dictionary on measured values costs more than all the rest of the writing.
                repeated = [field.name for field in piece.schema if not pa.types.is_floating(field.type)]
                writer = pq.ParquetWriter(self._staged / file, piece.schema, use_dictionary=repeated)
                self._closing.callback(_abandon, writer)
                self._streams[file] = writer, list(keys), set()
            writer, _, fresh = self._streams[file]
            fresh.add(tuple(piece[key][0].as_py() for key in keys))
            writer.write_table(piece)

    def _stage(self) -> None:
        """Write every file as it is to be, with the lines of other runs that it keeps."""
        _check_sources(self._out, [record for _, _, record in self._tables.values() if record])
        for file, (table, keys, record) in self._tables.items():
            with naming(self._out / file):
                _stage_table(self._out / file, self._staged / file, table, keys, record)
        for file, (writer, keys, fresh) in self._streams.items():
            with naming(self._out / file):
                _copy_other_runs(self._out / file, writer, keys, fresh)
                writer.close()


@contextmanager
def together(out: str | os.PathLike[str]) -> Iterator[Run]:
    """Yield a run whose tables all enter OUT if the block ends without an error, and otherwise none.

    They are written into a hidden folder, and renaming that to `.pending` is the one step that counts.
    If the moves from there are cut short, the next job or report finishes them.
    """
    out = folder(out)
    staged = out / f".{uuid.uuid4().hex}.partial"
    with ExitStack() as closing:
        with naming(out):
            staged.mkdir()
        closing.callback(shutil.rmtree, staged, ignore_errors=True)
        run = Run(out, staged, closing)
        yield run
        with _locked(out):
            run._stage()
            with naming(out):
                staged.rename(out / _PENDING)
            _move_pending(out)


def save(out: str | os.PathLike[str], name: str, table: pd.DataFrame, **options: Any) -> None:
    """`Run.save`, for a run of one table."""
    with together(out) as run:
        run.save(name, table, **options)


@contextmanager
def settled(out: str | os.PathLike[str]) -> Iterator[None]:
    """Within the block, OUT holds whole runs only, and no job changes it."""
    written = any(Path(out, name).exists() for name in (_LOCK, _PENDING))
    with _locked(Path(out)) if written else nullcontext():
        yield


def mixtures(out: str | os.PathLike[str]) -> list[str]:
    """The names that stand for two things in OUT, which releases without the check allowed."""
    return [
        f"the {kind} {name!r}" for (kind, name), ids in _sources(_saved_runs(out)).items() if len(ids) > 1
    ]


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


def provenance(views: Sequence[View], **settings: Any) -> dict[str, Any]:
    """What a reader needs to repeat a run: the models, the dataset's hash, versions and settings."""
    versions = {"python": platform.python_version()}
    for package in ("layerbank", "numpy", "scipy", "pandas"):
        with suppress(metadata.PackageNotFoundError):
            versions[package] = metadata.version(package)
    record = _origin(views)
    if is_bundled(views[0].dataset, views[0].table["sentence"]):
        record["dataset"]["bundled"] = BUNDLED[views[0].dataset]
    return {**record, "settings": settings, "versions": versions}


def where_text(where: Where | None) -> str:
    """A row selection as the `where` column spells it, the same in whatever order it was given."""
    return "; ".join(
        f"{column}={','.join(sorted(as_values(values)))}" for column, values in sorted((where or {}).items())
    )


def folder(out: str | os.PathLike[str], views: Sequence[View] = ()) -> Path:
    """Make an OUT that can take results of `views`. Jobs call this first, so a refusal costs no work."""
    if "://" in str(out):
        raise LayerbankError(f"Results go to a local folder, not to {out}. Give another --out.")
    try:
        Path(out).mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise LayerbankError(
            f"Cannot make the folder {out} ({error.strerror}). Give another --out."
        ) from None
    if views:
        with settled(out):
            _check_sources(Path(out), [_origin(views)])
    return Path(out)


@contextmanager
def _locked(out: Path) -> Iterator[None]:
    # Jobs of one study may finish together, and each reads a table before it writes it back.
    with ExitStack() as held:
        try:
            held.enter_context(FileLock(out / _LOCK))
        except (OSError, NotImplementedError):  # some cluster file systems have no flock
            marker = out / f"{_LOCK}.held"
            try:
                held.enter_context(SoftFileLock(marker, timeout=_PATIENCE))
            except Timeout:
                log.warning("Going on without the lock %s. Delete it if no other job is running.", marker)
        if (out / _PENDING).exists():
            log.warning("A run was cut short while its tables moved into %s. Moving the rest now.", out)
            _move_pending(out)
        yield


def _move_pending(out: Path) -> None:
    pending = out / _PENDING
    if pending.is_symlink():
        raise _foreign(pending)
    for file in sorted(pending.iterdir()):
        with naming(out / file.name):
            file.replace(out / file.name)
    pending.rmdir()


def _stage_table(
    path: Path, staged: Path, table: pd.DataFrame, keys: list[str], provenance: Mapping[str, Any] | None
) -> None:
    parquet = path.suffix == ".parquet"
    merged = _merge(_read(path), table, keys, path) if path.exists() else table
    if provenance is not None or not parquet:
        record = _record(path)
        if not path.exists():
            record["runs"] = []  # they describe a table that was deleted
        if not parquet:
            record["text_columns"] = _text_columns(merged)
        if provenance is not None:
            fresh = json.loads(table[keys].drop_duplicates().to_json(orient="records"))
            kept = [run for run in record["runs"] if run["key"] not in fresh]
            record["runs"] = kept + [{"key": key, **provenance} for key in fresh]
        text = json.dumps(record, indent=1, ensure_ascii=False) + "\n"
        staged.with_suffix(".json").write_text(text, encoding="utf-8")
    if parquet:
        merged.to_parquet(staged, index=False)
    else:
        _write_csv(merged, staged)


def _copy_other_runs(
    path: Path, writer: pq.ParquetWriter, keys: list[str], fresh: set[tuple[Any, ...]]
) -> None:
    if path.exists():
        with _readable(path), pq.ParquetFile(path) as old:
            if not old.schema_arrow.equals(writer.schema):
                raise _foreign(path)
            for batch in old.iter_batches():
                replaced = pd.MultiIndex.from_frame(batch.select(keys).to_pandas()).isin(fresh)
                if not replaced.all():
                    writer.write_batch(batch.filter(~replaced))


def _abandon(writer: pq.ParquetWriter) -> None:
    with suppress(OSError):  # on a full disk this fails too, and would hide the error that names the path
        writer.close()
    writer.is_open = False


def _write_csv(table: pd.DataFrame, path: Path) -> None:
    safe = table.copy()
    for column in _text_columns(table):
        safe[column] = table[column].map(escape)
    # With CRLF as the line end, the csv module quotes a lone CR in a cell, which could start a new row.
    safe.rename(columns=escape).to_csv(path, index=False, encoding="utf-8", lineterminator="\r\n")


def _origin(views: Sequence[View]) -> dict[str, Any]:
    return {
        "models": [asdict(view.info) for view in views],
        "dataset": {"name": views[0].dataset, "hash": views[0].dataset_hash},
    }


def _saved_runs(out: str | os.PathLike[str]) -> Iterator[dict[str, Any]]:
    files = [path.name for path in Path(out).iterdir()]
    tables = [name for name in files if name.endswith((".csv", ".parquet"))]
    for name in (name.removesuffix(".json") for name in files if name.endswith(".json")):
        if any(table.startswith((f"{name}.", f"{name}_")) for table in tables):
            with suppress(LayerbankError):  # the user's own file
                yield from runs(out, name)


def _sources(records: Iterable[Mapping[str, Any]]) -> dict[tuple[str, str], set[str]]:
    """The hashes or ids that each name of a dataset or model stands for in these runs."""
    sources = defaultdict(set)
    for record in records:
        if dataset := record.get("dataset"):
            sources["dataset", dataset["name"]].add(dataset["hash"])
        key = record.get("key", {})
        for model in record.get("models", ()):
            if "model" not in key or model["label"] in (key["model"], key.get("model_b")):
                sources["model", model["label"]].add(model["id"])
    return sources


def _check_sources(out: Path, records: Sequence[Mapping[str, Any]]) -> None:
    """Lines name their model and dataset, so within one OUT each name must mean one thing."""
    saved = _sources(_saved_runs(out)) if records else {}
    for (kind, name), ids in _sources(records).items():
        if saved.get((kind, name), ids) != ids:
            other = {
                "dataset": f"another version of the dataset {name!r}, which has been edited since",
                "model": f"another model labelled {name!r}, with other weights or settings",
            }
            raise LayerbankError(
                f"{out} holds results of {other[kind]}. Their lines could not be told from this run's. "
                "Give another --out, or move the earlier results away."
            )


def _merge(old: pd.DataFrame, new: pd.DataFrame, keys: list[str], path: Path) -> pd.DataFrame:
    if not set(keys) <= set(old.columns):
        raise _foreign(path)
    both = pd.concat([old, new], ignore_index=True)[list(dict.fromkeys([*new.columns, *old.columns]))]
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
        table[column] = table[column].fillna("").map(unescape)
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
