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
from layerbank.urls import without_password_of, without_secrets

T = TypeVar("T")

FIRST_PAUSE = (
    0.25  # seconds before a failed request is made again; each later pause is twice as long
)
_LONGEST_PAUSE = 300.0  # that a server may ask for
_ATTEMPTS = 3  # few, because fsspec's file systems also try again themselves


def replaced(name: str) -> LayerbankError:
    return LayerbankError(f"{name} was replaced or removed while it was being read. Open it again.")


def _retry_after(error: BaseException) -> float:
    """The seconds that an HTTP server asked us to wait, given as a number or as a date."""
    value = getattr(getattr(error, "response", None), "headers", {}).get("Retry-After", "0")
    try:
        return (
            int(value)
            if value.isdigit()
            else parsedate_to_datetime(value).timestamp() - time.time()
        )
    except ValueError:
        return 0


def _may_pass(error: BaseException) -> bool:
    """Each library has its own kinds of passing failure, so this names the lasting ones."""
    status = getattr(getattr(error, "response", None), "status_code", 500)
    lasting = isinstance(error, FileNotFoundError | PermissionError | LayerbankError)
    refused = (status < 500 and status not in (408, 429)) or _retry_after(error) > _LONGEST_PAUSE
    return isinstance(error, Exception) and not lasting and not refused


def failed(location: str, error: Exception) -> LayerbankError:
    cause = str(error).partition("\n")[0]
    wait = _retry_after(error)
    cause = without_password_of(location, cause)
    advice = f". The server asks to wait {wait:,.0f} seconds." if wait > 0 else ""
    return LayerbankError(
        f"A request to {location} failed: {type(error).__name__}: {cause}{advice}"
    )


def ask(location: str, request: Callable[[], T], attempts: int) -> T:
    """Make a request, and again after a pause if its failure may pass."""
    import tenacity

    def pause(state: Any) -> float:
        return max(
            tenacity.wait_exponential(FIRST_PAUSE)(state), _retry_after(state.outcome.exception())
        )

    retrying = tenacity.Retrying(
        retry=tenacity.retry_if_exception(_may_pass),
        wait=pause,
        stop=tenacity.stop_after_attempt(attempts),
        reraise=True,
    )
    try:
        return retrying(request)
    except (FileNotFoundError, LayerbankError):
        raise
    except Exception as error:
        # A traceback would print the library's own message, with any secret that it quotes.
        has_secret = "***" in without_secrets(location)
        raise failed(location, error) from (None if has_secret else error)


class Remote(Files):
    def __init__(self, url: str) -> None:
        self._url = url
        self.location = without_secrets(url)
        try:
            _, self._root = self._connect()
        except ImportError as error:
            remedy = "Install it with: pip install s3fs" if url.startswith("s3") else str(error)
            raise LayerbankError(f"The package that opens {url} is missing. {remedy}") from error
        except ValueError as error:
            cause = without_password_of(url, str(error))
            raise LayerbankError(f"{url} is not a URL that fsspec knows: {cause}.") from None

    @property
    def _fs(self) -> Any:
        """Asked for each time, since a parent's file system fails after a fork."""
        return self._connect()[0]

    def _connect(self) -> tuple[Any, str]:
        import fsspec

        # Other machines write here too, so listings are never cached.
        return fsspec.url_to_fs(self._url, use_listings_cache=False)

    def _path(self, path: str) -> str:
        return f"{self._root}/{path}".rstrip("/")

    def _ask(self, request: Callable[[], T]) -> T:
        return ask(self._url, request, _ATTEMPTS)

    def list(self, folder: str = "") -> dict[str, Entry]:
        from fsspec import AbstractFileSystem

        # fsspec's own search passes over a folder that it fails to list. S3's does not, and has no
        # option.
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
                entries[name.removeprefix(self._root).lstrip("/")] = Entry(
                    details["size"], modified
                )
        return entries

    def _version(self, path: str) -> tuple[Any, ...]:
        """The file's size, then whatever else the server changes when the file is replaced."""
        details = self._ask(partial(self._fs.info, self._path(path)))
        if details["type"] != "file":
            raise FileNotFoundError(self.name(path))
        return tuple(details.get(field) for field in ("size", "ETag", "Last-Modified"))

    def blob(self, path: str) -> Blob:
        name = self.name(path).rstrip("/")
        version = self._version(path)
        if version[0] is None:
            raise LayerbankError(f"The server of {name} does not give its size. Download the file.")

        def request(ranges: Ranges) -> list[bytes]:
            starts = [start for start, _ in ranges]
            stops = [stop for _, stop in ranges]
            parts = self._fs.cat_ranges(
                [self._path(path)] * len(ranges), starts, stops, on_error="return"
            )
            for part, (start, stop) in zip(parts, ranges, strict=True):
                if isinstance(part, BaseException):
                    raise part
                if len(part) < stop - start:  # the file's size says that these bytes exist
                    raise ConnectionError("the answer was cut short")
                if len(part) > stop - start:
                    raise LayerbankError(
                        f"The server of {name} serves no byte ranges. Download the file."
                    )
            return parts

        def fetch(ranges: Ranges) -> list[bytes]:
            return self._ask(partial(request, ranges))

        def fetch_unchanged(ranges: Ranges) -> list[bytes]:
            """In a single file that was replaced, the same offsets hold other, intact chunks."""
            with suppress(FileNotFoundError):
                parts = fetch(ranges)
                if self._version(path) == version:
                    return parts
            raise replaced(name)

        return Blob(name, version[0], fetch if path else fetch_unchanged, remote=True)

    def read(self, paths: Sequence[str]) -> dict[str, bytes]:
        def request() -> dict[str, bytes]:
            nothing = [None] * len(paths)
            parts = self._fs.cat_ranges(
                [self._path(p) for p in paths], nothing, nothing, on_error="return"
            )
            for part in parts:
                if isinstance(part, BaseException) and not isinstance(part, FileNotFoundError):
                    raise part
            return {
                path: part
                for path, part in zip(paths, parts, strict=True)
                if isinstance(part, bytes)
            }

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
                raise LayerbankError(
                    f"Cannot write to {self.location}. Create its bucket first."
                ) from error

    def delete(self, path: str) -> None:
        for name in self.list(path):
            with suppress(FileNotFoundError):
                self._ask(partial(self._fs.rm_file, self._path(name)))
