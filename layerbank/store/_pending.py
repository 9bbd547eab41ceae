"""Records of work that is under way, or was stopped. Readers ignore them."""

from __future__ import annotations

from base64 import b64decode, b64encode
from collections.abc import Iterable
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np

from layerbank.store import format as stored
from layerbank.store.places import Files

FOLDER = "pending"


@dataclass(frozen=True, eq=False)
class Claim:
    """A dataset that is being written. Until it is committed, only this shows its keys' use."""

    dataset: str
    table: str
    keys: np.ndarray

    @property
    def path(self) -> str:
        return f"{FOLDER}/{stored.digest(self.dataset)}.json"

    def write(self, files: Files) -> None:
        keys = b64encode(self.keys.tobytes()).decode()
        record = {"dataset": self.dataset, "table": self.table, "keys": keys}
        files.write(self.path, stored.encode(record))


@dataclass(frozen=True)
class Removal:
    """A removal that has begun. By this, a later run knows what a killed one left behind."""

    datasets: tuple[str, ...] = ()
    models: tuple[str, ...] = ()  # as the user named them
    model_ids: tuple[str, ...] = ()
    segments: tuple[str, ...] = ()  # the ids of those that it deletes

    @property
    def path(self) -> str:
        return f"{FOLDER}/{stored.digest([self.datasets, self.models])}.json"

    def write(self, files: Files) -> None:
        files.write(self.path, stored.encode(asdict(self)))


def record_paths(files: Files) -> list[str]:
    return sorted(filter(stored.is_record, files.list(FOLDER)))


def read_pending(files: Files, paths: Iterable[str]) -> list[Claim | Removal]:
    found = files.read(list(paths))
    return [stored.decode(files.name(path), data, _parse) for path, data in found.items()]


def read_claims(files: Files) -> list[Claim]:
    return [one for one in read_pending(files, record_paths(files)) if isinstance(one, Claim)]


def read_removals(files: Files) -> list[Removal]:
    return [one for one in read_pending(files, record_paths(files)) if isinstance(one, Removal)]


def _parse(record: Any) -> Claim | Removal:
    if "keys" in record:
        stored.check(stored.ID.fullmatch(record["table"]), "the table is not an id")
        keys = np.frombuffer(b64decode(record["keys"]), stored.KEY)
        return Claim(str(record["dataset"]), record["table"], keys)
    removal = Removal(**{name: tuple(map(str, values)) for name, values in record.items()})
    ids = (*removal.model_ids, *removal.segments)
    stored.check(all(map(stored.ID.fullmatch, ids)), "a model or a segment is not an id")
    return removal


def keys_of(columns: Iterable[stored.Column]) -> np.ndarray:
    """The keys of all texts and targets in some columns, unsorted. Pad states have their text's."""
    keys = [np.empty(0, stored.KEY)]
    for column in columns:
        for kind in ("text", "target"):
            keys.append(column.keys(kind, np.flatnonzero(column.has(kind))))
    return np.concatenate(keys)
