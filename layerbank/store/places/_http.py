"""The files of a store on a static web server or in a Hugging Face dataset repository, for reading.

httpx2 follows redirects and handles proxies and credentials, and huggingface_hub does so for the
Hub. obstore would not do: it hangs after a fork, and refuses a whole file as the answer to a range.
"""

from __future__ import annotations

import logging
import netrc
import os
import re
import shutil
import tempfile
import threading
import weakref
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager, suppress
from functools import cached_property
from typing import Any, TypeVar
from urllib.parse import quote, unquote, urlsplit

from layerbank.errors import LayerbankError
from layerbank.store.format import INDEX
from layerbank.store.places import _remote
from layerbank.store.places._files import Blob, Entry, Files, Ranges, read_ranges
from layerbank.store.places._index import Index, sound_index
from layerbank.store.places._remote import ask, failed, replaced
from layerbank.urls import without_secrets

T = TypeVar("T")

HUB = re.compile(r"hf://datasets/([^/@]+/[^/@]+)(?:@(refs/(?:pr|convert)/[^/]+|[^/]+))?(/.*)?")
_CONTENT_RANGE = re.compile(r"bytes (\d+)-\d+/(?:(\d+)|\*)")
_HEAD = 64 * 2**10  # fetched with a file's size, since a small file or a header ends within it
_GAP = 2**20  # bytes that are fetched for nothing, to save a request
_AT_ONCE = 16  # requests
_ATTEMPTS = 6
_TIMEOUT = 120  # seconds without a byte

log = logging.getLogger(__name__)


def _side_by_side(request: Callable[[Any], T], items: Sequence[Any]) -> list[T]:
    if len(items) < 2:
        return list(map(request, items))
    with ThreadPoolExecutor(_AT_ONCE) as pool:
        return list(pool.map(request, items))


class Http(Files):
    static = True

    def __init__(self, url: str) -> None:
        self.location = without_secrets(url)
        # The credentials are kept out of the address, which httpx2 logs and quotes in its errors.
        parts = urlsplit(url)
        self._url = parts._replace(netloc=parts.netloc.rpartition("@")[2]).geturl()
        self._credentials = unquote(parts.username or ""), unquote(parts.password or "")
        self._clients: dict[
            int, Any
        ] = {}  # by process, since a fork must not share its parent's connections
        self._blobs: dict[str, Blob] = {}
        self._index_bytes: dict[str, bytes] = {}  # fetched once, for the catalog and for listing

    def _stream(self, url: str, headers: dict[str, str]) -> AbstractContextManager[Any]:
        import httpx2

        if os.getpid() not in self._clients:
            client = httpx2.Client(follow_redirects=True, timeout=_TIMEOUT)
            if any(self._credentials):
                client.auth = self._credentials
            else:
                with suppress(OSError, netrc.NetrcParseError):
                    client.auth = httpx2.NetRCAuth(os.environ.get("NETRC"))
            weakref.finalize(self, client.close)
            self._clients[os.getpid()] = client
        return self._clients[os.getpid()].stream("GET", url, headers=headers)

    def get(self, path: str, headers: dict[str, str], consume: Callable[[Any], T]) -> T:
        """What `consume` makes of the response. If the body breaks off, it is asked for again."""
        root, mark, query = self._url.partition("?")

        def request() -> T:
            with self._stream(
                f"{root.rstrip('/')}/{path}".rstrip("/") + mark + query, headers
            ) as response:
                if response.status_code == 404:
                    raise FileNotFoundError(self.name(path))
                if response.status_code != 416:  # which is the answer to any range of an empty file
                    response.raise_for_status()
                return consume(response)

        return ask(self.location, request, _ATTEMPTS)

    def read(self, paths: Sequence[str]) -> dict[str, bytes]:
        found = dict(self._index_bytes)

        def fetch(path: str) -> None:
            with suppress(FileNotFoundError):
                found[path] = self.get(path, {}, lambda response: response.read())

        _side_by_side(fetch, [path for path in paths if path not in found])
        self._index_bytes = {INDEX: found[INDEX]} if INDEX in found else {}
        return {path: found[path] for path in paths if path in found}

    @cached_property
    def _index(self) -> Index:
        if index := sound_index(self):
            return index
        raise LayerbankError(
            f"{self.name(INDEX)} is missing or damaged, and a web server cannot list a store "
            "without it. Its publisher can make it with `layerbank store copy FOLDER FOLDER`."
        )

    def list(self, folder: str = "") -> dict[str, Entry]:
        return self._index.list(folder)

    def blob(self, path: str) -> Blob:
        if path not in self._blobs:
            file = _WebFile(self, path)
            self._blobs[path] = Blob(file.name, file.size, file.fetch, remote=file.copy is None)
        return self._blobs[path]

    @cached_property
    def downloads(self) -> str:
        """A folder that lasts as long as this object does in the process that made it."""
        log.warning(
            "The server of %s does not serve byte ranges, so a file that is read is first "
            "downloaded whole, into the temporary folder.",
            self.location,
        )
        folder = tempfile.mkdtemp(prefix="layerbank-")
        maker = os.getpid()
        weakref.finalize(
            self, lambda: shutil.rmtree(folder, True) if os.getpid() == maker else None
        )
        return folder


class _WebFile:
    """One file, read in ranges. If the server ever sends all of it, that copy is read instead."""

    def __init__(self, server: Http, path: str) -> None:
        self._server = server
        self._path = path
        self.name = server.name(path).rstrip("/")
        self.size = -1  # until the server says
        self.copy: str | None = None
        self._version: object = None
        self._downloading = threading.Lock()
        # The bytes that are in hand, each after its offset.
        self._head = self._recent = (0, self._request(0, _HEAD))
        if self.size < 0:
            server.get(path, {"Accept-Encoding": "identity"}, self._measure)

    def _measure(self, response: Any) -> None:
        if "Content-Length" in response.headers:
            self.size = int(response.headers["Content-Length"])
        else:
            self._download(response)

    def _download(self, response: Any) -> None:
        with self._downloading:
            if self.copy is None:
                with tempfile.NamedTemporaryFile(dir=self._server.downloads, delete=False) as file:
                    file.writelines(response.iter_bytes())
                self._expect_size(os.path.getsize(file.name))
                self.copy = file.name

    def _expect_size(self, size: int) -> None:
        if self.size not in (-1, size):
            raise replaced(self.name)
        self.size = size

    def _request(self, start: int, stop: int) -> bytes:
        """The bytes from `start` on. There may be fewer than were asked for."""

        def consume(response: Any) -> bytes:
            version = response.headers.get("ETag"), response.headers.get("Last-Modified")
            self._version = self._version or version
            # A single-file store can be replaced, and the same offsets then hold other, intact
            # chunks.
            if not self._path and version != self._version:
                raise replaced(self.name)
            if response.status_code == 416:
                self._expect_size(0)
                return b""
            if response.status_code != 206:
                self._download(response)
                return read_ranges(str(self.copy), [(start, stop)])[0]
            sent = _CONTENT_RANGE.fullmatch(response.headers.get("Content-Range", ""))
            content = response.read()
            if not sent or not 0 <= start - int(sent[1]) < len(content):
                raise ConnectionError("the answer lacks the range that was asked for")
            if sent[2]:
                self._expect_size(int(sent[2]))
            return content[start - int(sent[1]) : stop - int(sent[1])]

        headers = {"Range": f"bytes={start}-{stop - 1}", "Accept-Encoding": "identity"}
        return self._server.get(self._path, headers, consume)

    def _span(self, span: tuple[int, int]) -> tuple[int, bytes]:
        (start, stop) = span
        content = b""
        while (at := start + len(content)) < stop:
            content += (
                read_ranges(self.copy, [(at, stop)])[0] if self.copy else self._request(at, stop)
            )
        return start, content

    def fetch(self, ranges: Ranges) -> list[bytes]:
        if self.copy:
            return read_ranges(self.copy, ranges)
        held = [self._head, self._recent]
        wanted = sorted(span for span in ranges if _cut(held, *span) is None)
        try:
            if not self._path and len(wanted) == 1 and wanted[0][1] - wanted[0][0] <= _HEAD:
                # Whoever parses a single file's directories goes on to read what lies next to them.
                stop = min(wanted[0][0] + _HEAD, self.size)
                self._recent = recent = self._span((max(stop - _HEAD, 0), stop))
                held.append(recent)
            else:
                held += _side_by_side(self._span, _merged(wanted, _GAP if len(wanted) > 2 else 0))
        except FileNotFoundError as error:
            raise error if self._path else replaced(self.name) from None
        return [_cut(held, *span) or b"" for span in ranges]


def _merged(ranges: Ranges, gap: int) -> list[tuple[int, int]]:
    merged: list[tuple[int, int]] = []
    for start, stop in ranges:
        if merged and start - merged[-1][1] <= gap:
            merged[-1] = merged[-1][0], max(stop, merged[-1][1])
        else:
            merged.append((start, stop))
    return merged


def _cut(held: Sequence[tuple[int, bytes]], start: int, stop: int) -> bytes | None:
    """A range out of the runs of bytes that are in hand, or None if none of them has it."""
    for at, content in held:
        if start == stop or at <= start < stop <= at + len(content):
            return content[start - at : stop - at]
    return None


class Hub(Http):
    """Read through the Hub's download addresses.

    fsspec's `hf://` would not do: it caches listings, and reads far ahead.
    """

    def __init__(self, url: str, repository: str, revision: str | None, folder: str | None) -> None:
        from huggingface_hub import constants

        self._repository = repository
        self._revision = unquote(revision or "main")
        self._folder = folder or ""
        revision = quote(self._revision, safe="")
        address = f"datasets/{repository}/resolve/{revision}{quote(self._folder)}"
        super().__init__(f"{constants.ENDPOINT}/{address}")
        self.location = without_secrets(url)

    @contextmanager
    def _stream(self, url: str, headers: dict[str, str]) -> Iterator[Any]:
        from huggingface_hub.errors import HfHubHTTPError, OfflineModeIsEnabled
        from huggingface_hub.utils import build_hf_headers, http_stream_backoff

        # A failed connection is left to `get`, since this call would close the client of the other
        # threads.
        options = {
            "base_wait_time": _remote.FIRST_PAUSE,
            "retry_on_exceptions": (),
            "timeout": _TIMEOUT,
        }
        try:
            with http_stream_backoff(
                "GET", url, headers=build_hf_headers() | headers, **options
            ) as response:
                yield response
        except (
            HfHubHTTPError,
            OfflineModeIsEnabled,
        ) as error:  # it has tried again, and waited, already
            raise failed(self.location, error) from error

    def list(self, folder: str = "") -> dict[str, Entry]:
        from huggingface_hub import HfApi
        from huggingface_hub.errors import EntryNotFoundError

        def request() -> dict[str, Entry]:
            below = f"{self._folder}/{folder}".strip("/")
            root = f"{self._folder}/".lstrip("/")
            tree = HfApi().list_repo_tree(
                self._repository,
                below or None,
                recursive=True,
                revision=self._revision,
                repo_type="dataset",
            )
            with suppress(EntryNotFoundError):
                return {
                    one.path.removeprefix(root): Entry(one.size)
                    for one in tree
                    if hasattr(one, "size")
                }
            return {}

        return ask(self.location, request, attempts=2)
