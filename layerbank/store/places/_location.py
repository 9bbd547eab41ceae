"""What a STORE argument names (a folder, a single file or a URL), and the marker of a store."""

from __future__ import annotations

import os
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Any, NamedTuple
from urllib.parse import urlsplit

from layerbank.errors import DamagedStoreError, LayerbankError
from layerbank.files import cache_folder
from layerbank.store.format import BACKENDS, FORMAT, MARKER, check, decode, digest, encode
from layerbank.store.places._files import Files, Folder, is_folder, status
from layerbank.store.places._http import HUB, Http, Hub
from layerbank.store.places._remote import Remote
from layerbank.store.places._single import Hdf5Files, ZipFiles, open_local
from layerbank.urls import has_unescaped_password, without_secrets

_BACKEND_OF_SUFFIX = {".zip": "zarr", ".h5": "hdf5", ".hdf5": "hdf5"}


def _backend_of(path: str) -> str | None:
    return _BACKEND_OF_SUFFIX.get(PurePosixPath(path).suffix.lower())


@dataclass(frozen=True, repr=False)
class Location:
    path: str  # absolute, or a URL
    token: str = (
        ""  # a file by which a worker tells the client's store from a copy at the same path
    )

    @classmethod
    def parse(cls, store: str | os.PathLike[str]) -> Location:
        if not isinstance(store, str | os.PathLike):
            raise LayerbankError(
                f"A store is a path, a URL, an open Store or a View, not {type(store).__name__}."
            )
        text = os.fspath(store).removeprefix("file://")
        if not text:
            raise LayerbankError("The store's path is empty.")
        if "://" in text:
            if has_unescaped_password(text):
                raise LayerbankError(
                    f"The password in {text} must be escaped: write %20 for a space, %2F for /, "
                    "%3F for ? and %23 for #."
                )
            return cls(text.rstrip("/"))
        given = Path(os.path.expanduser(text))
        real = os.path.realpath(given)
        # In the Hugging Face cache a single file is a link, and only the link has the ending.
        if _backend_of(str(given)) and not _backend_of(real) and not is_folder(real):
            return cls(os.path.join(os.path.realpath(given.parent), given.name))
        return cls(real)

    @property
    def name(self) -> str:
        """The path as it may be shown: without a URL's password."""
        return without_secrets(self.path)

    def __repr__(self) -> str:
        return f"Location({self.name!r})"

    @property
    def remote(self) -> bool:
        return "://" in self.path

    @property
    def over_http(self) -> bool:
        return self.path.startswith(("http://", "https://"))

    @property
    def read_only(self) -> bool:
        """The Hub makes a commit of each file, which suits only a single one."""
        return self.over_http or bool(HUB.fullmatch(self.path) and not self.packed_backend)

    @property
    def packed_backend(self) -> str | None:
        """The back end of a single file, or None for a folder."""
        if not self.remote and is_folder(self.path):
            return None
        return _backend_of(urlsplit(self.path).path if self.over_http else self.path)

    @property
    def staging(self) -> Path:
        """The folder where a single file's new content gathers."""
        return (
            cache_folder() / "staging" / digest(self.path)
            if self.remote
            else Path(f"{self.path}.staging")
        )

    def folder(self, *, follow: bool = False) -> Files:
        """The files below the path. With `follow`, links to files can be read."""
        if self.remote:
            return self._server()
        if status(self.path) and not is_folder(self.path):
            raise LayerbankError(
                f"{self.path} is not a store. A store is a folder, a .h5 file or a .zip file."
            )
        return Folder(self.path, follow=follow)

    def _server(self) -> Files:
        if on_hub := HUB.fullmatch(self.path):
            return Hub(self.path, *on_hub.groups())
        return Http(self.path) if self.over_http else Remote(self.path)

    def packed(self) -> Files | None:
        """The single file's content, or None if the file is not there."""
        try:
            blob = self._server().blob("") if self.remote else open_local(self.path)
        except FileNotFoundError:
            return None
        return ZipFiles(blob) if self.packed_backend == "zarr" else Hdf5Files(blob)

    def files(self) -> Files:
        """For reading."""
        if self.packed_backend is None:
            return self.folder(follow=True)
        packed = self.packed()
        if packed is None and not is_folder(self.staging):
            raise LayerbankError(f"There is no store at {self.path}.")
        # A first extraction that was stopped left its committed work in the staging folder.
        return packed or Folder(self.staging)


class Marker(NamedTuple):
    """The content of the file that makes a place a store."""

    format: int
    backend: str


def read_marker(files: Files) -> Marker | None:
    data = files.read([MARKER]).get(MARKER)
    if data is None:
        return None

    def parse(record: Any) -> Marker:
        if record["format"] > FORMAT:
            raise LayerbankError(
                f"{files.location} has store format {record['format']}, and this release reads up "
                f"to {FORMAT}. Upgrade layerbank."
            )
        check(record["backend"] in BACKENDS, "unknown back end")
        return Marker(record["format"], record["backend"])

    try:
        return decode(files.name(MARKER), data, parse)
    except DamagedStoreError as error:
        raise DamagedStoreError(
            f"{files.name(MARKER)} is damaged, or this is not a store. That file holds only the "
            "format's version and the back end. To mend it, copy it from another store, "
            "then run `layerbank store verify --repair`."
        ) from error


def no_store(files: Files) -> LayerbankError:
    return LayerbankError(f"There is no store at {files.location}: it has no {MARKER}.")


def write_marker(files: Files, marker: Marker) -> None:
    files.write(MARKER, encode(marker._asdict()))


def read_backend(files: Files) -> str | None:
    """The back end that the store's marker names, or None if there is no marker."""
    marker = read_marker(files)
    return marker.backend if marker else None
