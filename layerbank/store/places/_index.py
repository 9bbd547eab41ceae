"""The index: where a reader should look for a key, and a listing for servers that give none.

It is made from the other records and decides nothing. Values are always found through a manifest,
and no command that changes a store consults it.
"""

from __future__ import annotations

from base64 import b64decode, b64encode
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from layerbank.errors import DamagedStoreError
from layerbank.store.format import (
    INDEX,
    Manifest,
    check,
    decode,
    encode,
    is_record,
)
from layerbank.store.places._files import Entry, Files

# In the reverse of the order of writing, so that what a record refers to is seen too.
_LISTED = (
    "datasets",
    "extractions",
    "tables",
    "manifests",
    "derivations",
    "pins",
    "models",
    "vocabularies",
)
_COPIED = ("datasets", "extractions", "derivations", "pins", "models")
_AT_ONCE = 256  # manifests held as text


def _prefixes(keys: np.ndarray) -> np.ndarray:
    return np.frombuffer(keys.tobytes(), "<u4")[::4]


@dataclass(frozen=True)
class Index:
    paths: Mapping[str, str | None]  # with the text of the small records
    keys: Mapping[str, bytes]  # by the path of a manifest: the first four bytes of each of its keys

    def list(self, folder: str = "") -> dict[str, Entry]:
        return {path: Entry(0) for path in self.paths if path.startswith(folder)}

    def read(self, paths: Sequence[str]) -> dict[str, bytes]:
        return {path: text.encode() for path in paths if (text := self.paths.get(path)) is not None}

    @cached_property
    def _joined(self) -> tuple[np.ndarray, np.ndarray, Sequence[str]]:
        ends = np.cumsum([len(packed) // 4 for packed in self.keys.values()])
        return np.frombuffer(b"".join(self.keys.values()), "<u4"), ends, tuple(self.keys)

    def candidates(self, key: np.ndarray) -> set[str]:
        """The manifests that may hold a key."""
        prefixes, ends, paths = self._joined
        found = np.flatnonzero(prefixes == _prefixes(key)[0])
        return {paths[number] for number in np.searchsorted(ends, found, "right")}

    def record(self) -> dict[str, Any]:
        return {
            "paths": self.paths,
            "keys": {path: b64encode(packed).decode() for path, packed in self.keys.items()},
        }

    @classmethod
    def parse(cls, record: Any) -> Index:
        paths = record["paths"]
        keys = {path: b64decode(packed) for path, packed in record["keys"].items()}
        check(all(isinstance(text, str | None) for text in paths.values()), "a record is not text")
        check(all(len(packed) % 4 == 0 for packed in keys.values()), "a key is cut short")
        return cls({path: text for path, text in paths.items() if is_record(path)}, keys)


def read_index(files: Files) -> Index | None:
    """None if there is none. Raises if it is damaged."""
    data = files.read([INDEX]).get(INDEX)
    return None if data is None else decode(files.name(INDEX), data, Index.parse)


def sound_index(files: Files) -> Index | None:
    """None if there is none, or if it is damaged."""
    try:
        return read_index(files)
    except DamagedStoreError:
        return None


def build_index(files: Files, old: Index | None) -> Index:
    """Manifests never change, so those that `old` covers are not read again."""
    paths = [path for folder in _LISTED for path in sorted(files.list(folder)) if is_record(path)]
    copied = files.read([path for path in paths if path.startswith(_COPIED)])
    keys = dict(old.keys) if old else {}
    new = [path for path in paths if path.startswith("manifests/") and path not in keys]
    for start in range(0, len(new), _AT_ONCE):
        for path, data in files.read(new[start : start + _AT_ONCE]).items():
            with suppress(DamagedStoreError):  # readers then read it for themselves
                keys[path] = _prefixes(decode(path, data, Manifest.parse).keys).tobytes()
    return Index(
        {path: copied[path].decode(errors="replace") if path in copied else None for path in paths},
        {path: keys[path] for path in paths if path in keys},
    )


def update_index(files: Files) -> None:
    """Looks again after writing, since it may have replaced the index of a later writer."""
    old = sound_index(files)
    for _ in range(5):
        new = build_index(files, old)
        if new == old:
            return
        files.write(INDEX, encode(new.record()))
        old = new
