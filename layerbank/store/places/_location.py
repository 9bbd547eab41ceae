"""What a STORE argument names: a folder, a single file or a URL."""

from __future__ import annotations

import os
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from urllib.parse import urlsplit

from layerbank.errors import LayerbankError
from layerbank.files import cache_folder
from layerbank.store.format._records import digest
from layerbank.store.places._files import Files, Folder, is_folder, status
from layerbank.store.places._http import HUB, on_the_web
from layerbank.store.places._remote import Remote
from layerbank.store.places._single import BACKEND_OF_SUFFIX, Hdf5Files, ZipFiles, open_local, open_remote


def _backend_of(path: str) -> str | None:
    return BACKEND_OF_SUFFIX.get(PurePosixPath(path).suffix.lower())


@dataclass(frozen=True)
class Location:
    path: str  # absolute, or a URL

    @classmethod
    def parse(cls, store: str | os.PathLike[str]) -> Location:
        text = os.fspath(store).removeprefix("file://")
        if not text:
            raise LayerbankError("The store's path is empty.")
        if "://" in text:
            return cls(text.rstrip("/"))
        given = Path(os.path.expanduser(text))
        real = os.path.realpath(given)
        # In the Hugging Face cache a single file is a link, and only the link has the ending.
        if _backend_of(str(given)) and not _backend_of(real) and not is_folder(real):
            return cls(os.path.join(os.path.realpath(given.parent), given.name))
        return cls(real)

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
        return cache_folder() / "staging" / digest(self.path) if self.remote else Path(f"{self.path}.staging")

    def folder(self, *, follow: bool = False) -> Files:
        if web := on_the_web(self.path):
            return web
        if not self.remote and status(self.path) and not is_folder(self.path):
            raise LayerbankError(
                f"{self.path} is not a store. A store is a folder, a .h5 file or a .zip file."
            )
        return Remote(self.path) if self.remote else Folder(self.path, follow=follow)

    def packed(self) -> Files | None:
        """The single file's content, or None if the file is not there."""
        try:
            blob = open_remote(self.path) if self.remote else open_local(self.path)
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
