"""A single-file store while it is being changed."""

from __future__ import annotations

from contextlib import AbstractContextManager
from typing import IO

from layerbank.store.places._files import Blob, Entry, Files, Folder, status


class Staged(Files):
    """A single file with changes on top, which gather in a folder until the file is packed again."""

    def __init__(self, location: str, old: Files | None, new: Folder) -> None:
        self.location, self.old, self.new = location, old, new
        self.deleted: set[str] = set()

    def _is_deleted(self, path: str) -> bool:
        return path in self.deleted or "/".join(path.split("/")[:2]) in self.deleted

    def list(self, folder: str = "") -> dict[str, Entry]:
        old = self.old.list(folder) if self.old else {}
        return {path: entry for path, entry in old.items() if not self._is_deleted(path)} | self.new.list(
            folder
        )

    def _holder(self, path: str) -> Files:
        is_new = status(self.new.name(path)) or self._is_deleted(path)
        return self.new if is_new or self.old is None else self.old

    def blob(self, path: str) -> Blob:
        return self._holder(path).blob(path)

    def hdf5(self, path: str) -> tuple[Blob, str]:
        return self._holder(path).hdf5(path)

    def create(self, path: str) -> AbstractContextManager[IO[bytes]]:
        return self.new.create(path)

    def delete(self, path: str) -> None:
        self.deleted.add(path)
        self.new.delete(path)
