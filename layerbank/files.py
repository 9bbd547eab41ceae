"""Writing the user's files: whole or not at all, and with no text that passes for a formula."""

from __future__ import annotations

import os
import re
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

TEMPORARY = ".partial"
# A signed number is harmless. Text that already has apostrophes in front gets one more, so that the
# escape can always be undone.
_FORMULA = re.compile(r"(?![+-]\d+(\.\d+)?\Z)'*([\t\r]|\s*[=+\-@＝＋－＠])")


@contextmanager
def replacing(path: Path, *, within: Path | None = None) -> Iterator[Path]:
    """Yield a temporary path that takes the place of `path` if the block ends without an error.

    It lies beside `path`, or in the folder `within`, which must be on the same file system.
    """
    partial = (within or path.parent) / f".{path.name}.{secrets.token_hex(8)}{TEMPORARY}"
    try:
        with naming(path, instead_of=partial):
            yield partial
            partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


@contextmanager
def naming(path: Path, *, instead_of: Path | None = None) -> Iterator[None]:
    """Name `path` in an error of the system, which names a temporary file, or none at all.

    With `instead_of`, an error that names another file is left alone: it comes from something being
    read.
    """
    try:
        yield
    except OSError as error:
        if instead_of and error.filename and not str(error.filename).startswith(str(instead_of)):
            raise
        if error.errno is None:
            raise OSError(f"Cannot write {path}: {error}") from error
        raise OSError(error.errno, os.strerror(error.errno), str(path)) from error


def cache_folder() -> Path:
    """For what is remembered outside any store. All of it can be deleted."""
    import platformdirs

    return Path(os.environ.get("LAYERBANK_CACHE") or platformdirs.user_cache_dir("layerbank"))


def escape(cell: Any) -> Any:
    """An apostrophe before text that a spreadsheet would evaluate."""
    return f"'{cell}" if isinstance(cell, str) and _FORMULA.match(cell) else cell


def unescape(cell: str) -> str:
    return cell[1:] if cell.startswith("'") and _FORMULA.match(cell[1:]) else cell
