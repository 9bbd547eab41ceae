"""Putting a run into OUT: whole or not at all, also while other jobs write there."""

from __future__ import annotations

import logging
import os
import shutil
import uuid
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, nullcontext, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
from filelock import FileLock, SoftFileLock, Timeout

from layerbank.errors import LayerbankError
from layerbank.files import naming
from layerbank.results._sources import check_sources, origin
from layerbank.results._tables import ForeignFileError, copy_other_runs, stage
from layerbank.results.checkpoints import Steps, with_steps

if TYPE_CHECKING:
    from layerbank.store import View

_LOCK, _PENDING = ".lock", ".pending"
_PATIENCE = 120  # seconds to wait for a lock that, unlike flock, outlives a killed job

log = logging.getLogger(__name__)


class Draft:
    """The tables of one run, on their way into OUT. The columns `keys` name its lines."""

    def __init__(
        self, out: Path, staged: Path, closing: ExitStack, keys: Sequence[str], steps: Steps
    ) -> None:
        self._out = out
        self._staged = staged
        self._closing = closing
        self._keys = keys
        self._steps = steps
        self._tables: dict[str, tuple[pd.DataFrame, list[str], Mapping[str, Any] | None]] = {}
        self._streams: dict[str, tuple[pq.ParquetWriter, set[tuple[Any, ...]]]] = {}

    def save(
        self,
        name: str,
        table: pd.DataFrame,
        *,
        keys: Sequence[str] = (),
        provenance: Mapping[str, Any] | None = None,
        parquet: bool = False,
    ) -> None:
        """Merge `table` into OUT/<name>.csv (or .parquet). `keys` are added to the run's."""
        self._tables[f"{name}.{'parquet' if parquet else 'csv'}"] = (
            with_steps(table, self._steps),
            list(dict.fromkeys([*self._keys, *keys])),
            provenance,
        )

    def append(self, name: str, piece: pa.Table) -> None:
        """`save` for a Parquet table too large to hold. A piece's rows have the same keys."""
        file = f"{name}.parquet"
        # Also without a step, since all runs in the file have the same columns.
        step = pa.scalar(self._steps.get(piece["model"][0].as_py()), pa.int64())
        place = piece.column_names.index("model") + 1
        piece = piece.add_column(place, "step", pa.repeat(step, len(piece)))
        with naming(self._out / file):
            if file not in self._streams:
                # Trying a dictionary on measured values costs more than the rest of the writing.
                repeated = [
                    field.name for field in piece.schema if not pa.types.is_floating(field.type)
                ]
                writer = pq.ParquetWriter(
                    self._staged / file, piece.schema, use_dictionary=repeated
                )
                self._closing.callback(_abandon, writer)
                self._streams[file] = writer, set()
            writer, fresh = self._streams[file]
            fresh.add(tuple(piece[key][0].as_py() for key in self._keys))
            writer.write_table(piece)

    def _stage(self) -> None:
        """Write every file as it is to be, with the lines of other runs that it keeps."""
        check_sources(self._out, [record for _, _, record in self._tables.values() if record])
        for file, (table, keys, record) in self._tables.items():
            with naming(self._out / file):
                stage(self._out / file, self._staged / file, table, keys, record)
        for file, (writer, fresh) in self._streams.items():
            with naming(self._out / file):
                copy_other_runs(self._out / file, writer, list(self._keys), fresh)
                writer.close()


@contextmanager
def together(out: str | os.PathLike[str], keys: Sequence[str], steps: Steps) -> Iterator[Draft]:
    """Yield a place for tables. All enter OUT if the block ends without an error, or else none.

    They are written into a hidden folder, and renaming that to `.pending` is the one step that
    counts. If the moves from there are cut short, the next job or report finishes them.
    """
    out = folder(out)
    staged = out / f".{uuid.uuid4().hex}.partial"
    with ExitStack() as closing:
        with naming(out):
            staged.mkdir()
        closing.callback(shutil.rmtree, staged, ignore_errors=True)
        run = Draft(out, staged, closing, keys, steps)
        yield run
        with _locked(out):
            run._stage()
            with naming(out):
                staged.rename(out / _PENDING)
            _move_pending(out)


@contextmanager
def settled(out: str | os.PathLike[str]) -> Iterator[None]:
    """Within the block, OUT holds whole runs only, and no job changes it."""
    written = any(Path(out, name).exists() for name in (_LOCK, _PENDING))
    with _locked(Path(out)) if written else nullcontext():
        yield


def folder(out: str | os.PathLike[str], views: Sequence[View] = ()) -> Path:
    """Make an OUT that can take results of `views`. Call it first, so a refusal is quick."""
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
            check_sources(Path(out), [origin(views)])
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
                log.warning(
                    "Waited %s seconds for the lock %s, and will go on without it. A killed job "
                    "can leave this file behind: delete it if no other job is running.",
                    *(_PATIENCE, marker),
                )
        if (out / _PENDING).exists():
            log.warning(
                "A run was cut short while its tables moved into %s. Moving the rest now.", out
            )
            _move_pending(out)
        yield


def _move_pending(out: Path) -> None:
    pending = out / _PENDING
    if pending.is_symlink():
        raise ForeignFileError.at(pending)
    for file in sorted(pending.iterdir()):
        with naming(out / file.name):
            file.replace(out / file.name)
    pending.rmdir()


def _abandon(writer: pq.ParquetWriter) -> None:
    with suppress(
        OSError
    ):  # on a full disk this fails too, and would hide the error that names the path
        writer.close()
    writer.is_open = False
