"""The files of a store behind an fsspec URL, such as s3://bucket/features.zarr."""

from __future__ import annotations

import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from email.utils import parsedate_to_datetime
from functools import partial
from pathlib import Path
from typing import IO, Any, TypeVar

from layerbank.errors import LayerbankError
from layerbank.store.places._files import Blob, Entry, Files, Ranges

T = TypeVar("T")

_PAUSES = (0.2, 1.0)  # seconds before the second and third attempt at a request
_LONGEST_PAUSE = 300.0


def _retry_after(error: BaseException) -> float:
    """The seconds that an HTTP server asked us to wait, given as a number or as a date."""
    value = (getattr(error, "headers", None) or {}).get("Retry-After", "0")
    try:
        return int(value) if value.isdigit() else parsedate_to_datetime(value).timestamp() - time.time()
    except ValueError:
        return 0


def replaced(name: str) -> LayerbankError:
    return LayerbankError(f"{name} was replaced while it was being read. Open it again.")


def ask(location: str, request: Callable[[], T]) -> T:
    """Make a request, again if it fails."""
    pauses = iter(_PAUSES)
    while True:
        try:
            return request()
        except (FileNotFoundError, LayerbankError):
            raise
        except Exception as error:  # each file system has its own kinds of passing failure
            pause, asked = next(pauses, None), _retry_after(error)
            refused = isinstance(error, PermissionError) or getattr(error, "status", None) in (401, 403)
            if pause is None or refused or asked > _LONGEST_PAUSE:
                advice = f". The server asks to wait {asked:,.0f} seconds." if asked > 0 else ""
                raise LayerbankError(
                    f"A request to {location} failed: {type(error).__name__}: {error}{advice}"
                ) from error
            time.sleep(max(pause, asked))


class Remote(Files):
    def __init__(self, url: str) -> None:
        import fsspec

        self.location = url.rstrip("/")
        try:
            # Other machines write here too, so listings are never cached.
            self._fs, self._root = fsspec.url_to_fs(self.location, use_listings_cache=False)
        except ImportError as error:
            remedy = "Install it with: pip install s3fs" if url.startswith("s3") else str(error)
            raise LayerbankError(f"The package that opens {url} is missing. {remedy}") from error
        except ValueError as error:
            raise LayerbankError(f"{url} is not a URL that fsspec knows: {error}.") from error

    def _path(self, path: str) -> str:
        return f"{self._root}/{path}".rstrip("/")

    def _ask(self, request: Callable[[], T]) -> T:
        return ask(self.location, request)

    def list(self, folder: str = "") -> dict[str, Entry]:
        from fsspec import AbstractFileSystem

        # fsspec's own search passes over a folder that it fails to list. S3's does not, and has no option.
        walks = getattr(self._fs.find, "__func__", None) is AbstractFileSystem.find
        options = {"on_error": "raise"} if walks else {}
        try:
            found = self._ask(partial(self._fs.find, self._path(folder), detail=True, **options))
        except FileNotFoundError:
            return {}
        entries = {}
        for name, details in found.items():
            stamp = details.get("LastModified")
            # Without a time from the server, a file counts as new, and so never as abandoned.
            modified = stamp.timestamp() if stamp else time.time()
            if details["type"] == "file" and not name.endswith("/"):
                entries[name.removeprefix(self._root).lstrip("/")] = Entry(details["size"], modified)
        return entries

    def version(self, path: str) -> tuple[Any, ...]:
        """The file's size, then whatever else the server changes when the file is replaced."""
        details = self._ask(partial(self._fs.info, self._path(path)))
        if details["type"] != "file":
            raise FileNotFoundError(self.name(path))
        return tuple(details.get(field) for field in ("size", "ETag", "Last-Modified"))

    def blob(self, path: str) -> Blob:
        full, name = self._path(path), self.name(path).rstrip("/")

        def request(ranges: Ranges) -> list[bytes]:
            starts, stops = ([span[side] for span in ranges] for side in (0, 1))
            parts = self._fs.cat_ranges([full] * len(ranges), starts, stops, on_error="return")
            for part, (start, stop) in zip(parts, ranges, strict=True):
                if isinstance(part, BaseException):
                    raise part
                if len(part) < stop - start:  # the file's size says that these bytes exist
                    raise ConnectionError("the answer was cut short")
            return parts

        def fetch(ranges: Ranges) -> list[bytes]:
            parts = self._ask(partial(request, ranges))
            if any(len(part) > stop - start for part, (start, stop) in zip(parts, ranges, strict=True)):
                raise LayerbankError(f"The server of {name} does not serve byte ranges. Download the file.")
            return parts

        size = self.version(path)[0]
        if size is None:
            raise LayerbankError(f"The server of {name} does not give its size. Download the file.")
        return Blob(name, size, fetch, remote=True)

    def read(self, paths: Sequence[str]) -> dict[str, bytes]:
        def request() -> dict[str, bytes]:
            nothing = [None] * len(paths)
            parts = self._fs.cat_ranges([self._path(p) for p in paths], nothing, nothing, on_error="return")
            for part in parts:
                if isinstance(part, BaseException) and not isinstance(part, FileNotFoundError):
                    raise part
            return {path: part for path, part in zip(paths, parts, strict=True) if isinstance(part, bytes)}

        return self._ask(request) if paths else {}

    @contextmanager
    def create(self, path: str) -> Iterator[IO[bytes]]:
        # Written locally first: HDF5 needs to seek, and a failed upload can then be tried again.
        with tempfile.TemporaryDirectory(prefix="layerbank-") as folder:
            local = Path(folder, "upload")
            with local.open("w+b") as file:
                yield file
            try:
                self._ask(partial(self._fs.put_file, str(local), self._path(path)))
            except FileNotFoundError as error:
                raise LayerbankError(f"Cannot write to {self.location}. Create its bucket first.") from error

    def delete(self, path: str) -> None:
        for name in self.list(path):
            with suppress(FileNotFoundError):
                self._ask(partial(self._fs.rm_file, self._path(name)))
