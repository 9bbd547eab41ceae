"""The files of a store on a static web server or in a Hugging Face dataset repository, for reading."""

from __future__ import annotations

import asyncio
import logging
import re
import tempfile
import weakref
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Sequence
from contextlib import asynccontextmanager
from functools import cached_property, partial
from pathlib import Path
from shutil import rmtree
from typing import Any, TypeVar
from urllib.parse import quote, unquote

from layerbank.errors import LayerbankError
from layerbank.store.format._records import INDEX
from layerbank.store.places._files import Blob, Entry, Files, Folder, Ranges
from layerbank.store.places._index import Index, sound_index
from layerbank.store.places._remote import ask, replaced

T = TypeVar("T")

HUB = re.compile(r"hf://datasets/([^/@]+/[^/@]+)(?:@(refs/(?:pr|convert)/[^/]+|[^/]+))?(/.*)?")
_HEAD = 64 * 2**10  # fetched with a file's size, since a small file or a header ends within it
_FEW = 2  # ranges that are simply asked for one by one
_MOST = 100  # ranges in one request; Apache allows 200
_GAP = 2**20  # bytes that are fetched for nothing, to save a request
_AT_ONCE = 16

log = logging.getLogger(__name__)


def _span(content_range: str) -> tuple[int, int]:
    """The start and the file's size, from "bytes 0-9/100"."""
    found = re.fullmatch(r"bytes (\d+)-\d+/(\d+)", content_range)
    if not found:
        raise ConnectionError(f"the answer has the range {content_range!r}")
    return int(found[1]), int(found[2])


def _merged(ranges: Ranges, gap: int) -> list[tuple[int, int]]:
    merged: list[tuple[int, int]] = []
    for start, stop in sorted(ranges):
        if merged and start - merged[-1][1] <= gap:
            merged[-1] = merged[-1][0], max(stop, merged[-1][1])
        else:
            merged.append((start, stop))
    return merged


def _cut(parts: Sequence[tuple[int, bytes]], ranges: Ranges) -> list[bytes]:
    """`parts` are the bytes that came, each after its offset."""

    def cut(start: int, stop: int) -> bytes:
        for at, content in parts:
            if at <= start and stop <= at + len(content):
                return content[start - at : stop - at]
        raise ConnectionError("the answer was cut short")

    return [cut(start, stop) if start < stop else b"" for start, stop in ranges]


class Http(Files):
    """fsspec's own calls hide the status and the headers, so this uses only its session."""

    static = True

    def __init__(self, url: str, headers: dict[str, str] | None = None) -> None:
        from fsspec.implementations.http import HTTPFileSystem

        self.location, self._headers = url, headers or {}
        self._root, mark, query = url.partition("?")
        self._query = mark + query
        # Without this, aiohttp ignores HTTPS_PROXY, HTTP_PROXY and NO_PROXY.
        self._fs = HTTPFileSystem(client_kwargs={"trust_env": True})
        self._takes_many_ranges = True  # until it shows otherwise
        self._blobs: dict[str, Blob] = {}
        self._index_bytes: dict[str, bytes] = {}  # fetched once, for the catalog and for listing

    def _run(self, work: Callable[[], Awaitable[T]]) -> T:
        from fsspec.asyn import sync

        return ask(self.location, partial(sync, self._fs.loop, work))

    @asynccontextmanager
    async def _get(self, path: str, ranges: Ranges = ()) -> AsyncIterator[Any]:
        from aiohttp import ClientTimeout

        url, headers = f"{self._root.rstrip('/')}/{path}".rstrip("/") + self._query, dict(self._headers)
        if ranges:
            spelt = ",".join(f"{start}-{stop - 1}" for start, stop in ranges)
            headers |= {"Range": f"bytes={spelt}", "Accept-Encoding": "identity"}
        session, patience = await self._fs.set_session(), ClientTimeout(sock_connect=60, sock_read=120)
        async with session.get(url, headers=headers, timeout=patience) as response:
            if response.status == 404:
                raise FileNotFoundError(self.name(path))
            # What a server says to several ranges, or to a range of an empty file, is the caller's to judge.
            if len(ranges) < 2 and response.status != 416:
                response.raise_for_status()
            yield response

    async def _each(self, work: Callable[[Any], Awaitable[T]], items: Iterable[Any]) -> list[T]:
        turn = asyncio.Semaphore(_AT_ONCE)

        async def one(item: Any) -> T:
            async with turn:
                return await work(item)

        tasks = [asyncio.ensure_future(one(item)) for item in items]
        try:
            return await asyncio.gather(*tasks)
        finally:
            for task in tasks:
                task.cancel()

    def read(self, paths: Sequence[str]) -> dict[str, bytes]:
        found = dict(self._index_bytes)  # kept over a second attempt

        async def whole(path: str) -> None:
            try:
                async with self._get(path) as response:
                    found[path] = await response.read()
            except FileNotFoundError:
                pass

        self._run(lambda: self._each(whole, [path for path in paths if path not in found]))
        self._index_bytes = {INDEX: found[INDEX]} if INDEX in found else {}
        return {path: found[path] for path in paths if path in found}

    @cached_property
    def _index(self) -> Index:
        if index := sound_index(self):
            return index
        raise LayerbankError(
            f"{self.name(INDEX)} is missing or damaged, and a web server cannot list a store without it. "
            "Its publisher can make it with `layerbank store copy FOLDER FOLDER`."
        )

    def list(self, folder: str = "") -> dict[str, Entry]:
        return self._index.list(folder)

    @cached_property
    def _downloads(self) -> Folder:
        log.warning(
            "The server of %s does not serve byte ranges, so each file that is read is first downloaded "
            "whole, into the temporary folder.",
            self.location,
        )
        folder = tempfile.mkdtemp(prefix="layerbank-")
        weakref.finalize(self, rmtree, folder, ignore_errors=True)
        return Folder(folder)

    def blob(self, path: str) -> Blob:
        if path not in self._blobs:
            self._blobs[path] = self._run(partial(self._open, path))
        return self._blobs[path]

    async def _open(self, path: str) -> Blob:
        name = self.name(path).rstrip("/")
        async with self._get(path, [(0, _HEAD)]) as response:
            if response.status == 416:
                return Blob(name, 0, lambda ranges: [b""] * len(ranges))
            if response.status != 206:
                handle, local = tempfile.mkstemp(dir=self._downloads.location)
                with open(handle, "wb") as file:
                    async for part in response.content.iter_any():
                        file.write(part)
                copy = self._downloads.blob(Path(local).name)
                # Through `self`, so that the folder lasts as long as the blob.
                return Blob(
                    name, copy.size, lambda ranges: self._downloads.blob(Path(local).name).read(ranges)
                )
            (_, size), head = _span(response.headers.get("Content-Range", "")), await response.read()
            version = _version(path, response)

        recent = (0, b"")

        async def fetch(ranges: Ranges) -> Sequence[bytes]:
            nonlocal recent
            held = [(0, head), recent]
            new = [
                (a, b)
                for a, b in ranges
                if a < b and not any(at <= a and b <= at + len(own) for at, own in held)
            ]
            # Whoever parses a single file's directories goes on to read what lies next to them.
            ahead = not path and len(new) == 1 and new[0][1] - new[0][0] <= _HEAD
            if ahead:
                stop = min(new[0][0] + _HEAD, size)
                new = [(max(stop - _HEAD, 0), stop)]
            parts = await self._ranges(path, _merged(new, 0), size, version)
            recent = parts[0] if ahead else recent
            return _cut([*held, *parts], ranges)

        return Blob(name, size, lambda ranges: [*self._run(partial(fetch, ranges))], remote=True)

    async def _ranges(
        self, path: str, ranges: Ranges, size: int, version: object
    ) -> Sequence[tuple[int, bytes]]:
        """A row lies in one place for each layer, so several ranges share a request where they can."""

        async def request(own: Ranges) -> Sequence[tuple[int, bytes]]:
            async with self._get(path, own) as response:
                multipart = response.status == 206 and response.content_type == "multipart/byteranges"
                if len(own) > 1 and not multipart:
                    self._takes_many_ranges = False
                    return []
                if _version(path, response) != version:
                    raise replaced(self.location)
                return [part async for part in _parts(response, multipart, size)]

        if len(ranges) > _FEW and self._takes_many_ranges:
            lots = [ranges[start : start + _MOST] for start in range(0, len(ranges), _MOST)]
            if all(answers := await self._each(request, lots)):
                return [part for answer in answers for part in answer]
        singly = _merged(ranges, _GAP) if len(ranges) > _FEW else ranges
        return [part for answer in await self._each(request, [[span] for span in singly]) for part in answer]


async def _parts(response: Any, multipart: bool, size: int) -> AsyncIterator[tuple[int, bytes]]:
    from aiohttp import MultipartReader

    part: Any

    def start(headers: Any) -> int:
        offset, total = _span(headers.get("Content-Range", ""))
        if total != size:
            raise replaced(str(response.url))
        return offset

    if multipart:
        async for part in MultipartReader(response.headers, response.content):
            yield start(part.headers), bytes(await part.read())
    else:
        yield start(response.headers), await response.read()


def _version(path: str, response: Any) -> object:
    """Of a single-file store: in a replaced one, the same offsets could hold other, intact chunks."""
    if path:
        return None
    return response.headers.get("ETag"), response.headers.get("Last-Modified")


class Hub(Http):
    """Read through the Hub's download addresses. fsspec's `hf://` caches listings and reads far ahead."""

    def __init__(self, url: str, repository: str, revision: str | None, folder: str | None) -> None:
        from huggingface_hub import constants
        from huggingface_hub.utils import get_token_to_send

        self._repository, self._revision, self._folder = repository, unquote(revision or "main"), folder or ""
        address = f"datasets/{repository}/resolve/{quote(self._revision, safe='')}{quote(self._folder)}"
        token = get_token_to_send(None)  # which aiohttp drops when it is redirected to another host
        super().__init__(
            f"{constants.ENDPOINT}/{address}", {"Authorization": f"Bearer {token}"} if token else {}
        )
        self.location = url

    def list(self, folder: str = "") -> dict[str, Entry]:
        from huggingface_hub import HfApi
        from huggingface_hub.errors import EntryNotFoundError

        def request() -> dict[str, Entry]:
            below, root = f"{self._folder}/{folder}".strip("/"), f"{self._folder}/".lstrip("/")
            tree = HfApi().list_repo_tree(
                self._repository, below or None, recursive=True, revision=self._revision, repo_type="dataset"
            )
            try:
                return {one.path.removeprefix(root): Entry(one.size) for one in tree if hasattr(one, "size")}
            except EntryNotFoundError:
                return {}

        return ask(self.location, request)


def on_the_web(url: str) -> Http | None:
    if found := HUB.fullmatch(url):
        return Hub(url, *found.groups())
    return Http(url) if url.startswith(("http://", "https://")) else None
