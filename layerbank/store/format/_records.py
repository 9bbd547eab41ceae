"""A store's JSON records: where each lives, its checksum, and what it holds."""

from __future__ import annotations

import hashlib
import json
import re
from collections.abc import Callable, Mapping
from dataclasses import asdict, dataclass, fields
from typing import Any, TypeVar

import pandas as pd

from layerbank.errors import DamagedStoreError

T = TypeVar("T")

FORMAT = 4  # the one that is written, and the newest that can be read
MARKER = "layerbank.json"
INDEX = "index.json"
BACKENDS = {"zarr": ".zarr", "hdf5": ".h5"}
MAX_TOKENS = 2**17
MAX_WIDTH = 2**24  # a sparse autoencoder can have millions of dimensions
MAX_DEPTH = 4096

_OPENING, _MIDDLE = b'{"sha256":"', b'","record":'
_BODY_START = len(_OPENING) + 64 + len(_MIDDLE)
ID = re.compile(r"[0-9a-f]{32}")
_RECORD = re.compile(rf"[a-z]+/{ID.pattern}\.json|tables/{ID.pattern}\.parquet")


def damaged(name: str, problem: str) -> DamagedStoreError:
    return DamagedStoreError(
        f"{name} {problem}. `layerbank store verify --repair` drops what is damaged, "
        "and the next `layerbank extract` computes only that."
    )


def segment_id(path: str) -> str:
    """The id in the path of a manifest, or of any file of a segment; empty if there is none."""
    name = path.partition("/")[2].partition("/")[0].partition(".")[0]
    return name if ID.fullmatch(name) else ""


def is_record(path: str) -> bool:
    """Other files, such as a writer's temporary ones or a file manager's, are passed over."""
    return bool(_RECORD.fullmatch(path))


def _body(record: Any) -> bytes:
    return json.dumps(record, ensure_ascii=False, separators=(",", ":"), default=asdict).encode()


def digest(record: Any) -> str:
    """The id of whatever is named by its content."""
    return hashlib.sha256(_body(record)).hexdigest()[:32]


def _header(body: bytes | memoryview) -> bytes:
    return _OPENING + hashlib.sha256(body).hexdigest().encode() + _MIDDLE


def encode(record: Any) -> bytes:
    body = _body(record)
    return b"".join([_header(body), body, b"}"])


def decode(name: str, data: bytes, parse: Callable[[Any], T], digest: str = "") -> T:
    """`digest` is the id of a record that is named by its content."""
    intact = data.startswith(_header(memoryview(data)[_BODY_START:-1])) and data.endswith(b"}")
    if not intact or not data.startswith(_OPENING + digest.encode()):
        raise damaged(name, "fails its checksum")
    try:
        return parse(json.loads(data)["record"])
    except (
        ValueError,
        TypeError,
        KeyError,
        AttributeError,
        OverflowError,
        RecursionError,
    ) as error:
        raise damaged(name, f"is not a valid record ({error})") from error


def check(condition: object, problem: str) -> None:
    if not condition:
        raise ValueError(problem)


def check_ids(*values: str) -> None:
    for value in values:
        check(ID.fullmatch(value), f"{value[:60]!r} is not an id")


def check_range(value: Any, low: int, high: int, what: str) -> None:
    check(type(value) is int and low <= value <= high, f"{what} is not between {low} and {high}")


def parse_layers(values: Any) -> tuple[int, ...]:
    for value in values:
        check_range(value, 0, MAX_DEPTH, "a layer")
    check(list(values) == sorted(set(values)), "layers are out of order")
    return tuple(values)


def parse_names(values: Any) -> tuple[str, ...]:
    check(
        isinstance(values, list) and all(isinstance(name, str) for name in values),
        "a name is not text",
    )
    return tuple(values)


def _stored_fields(kind: Any) -> list[str]:
    return [one.name for one in fields(kind) if one.metadata.get("stored", True)]


def known_fields(kind: Any, record: Mapping[str, Any], **typed: Any) -> dict[str, Any]:
    """A field with a default may be absent."""
    return {name: record[name] for name in _stored_fields(kind) if name in record} | typed


def model_path(model: str) -> str:
    return f"models/{model}.json"


def vocabulary_path(model: str) -> str:
    return f"vocabularies/{model}.json"


@dataclass(frozen=True)
class Pin:
    """The commit that a hub name, as the user spelt it, first resolved to."""

    name: str
    revision: str
    base: str = ""  # for an adapter, its base model as the adapter spells it

    @property
    def path(self) -> str:
        return f"pins/{digest(self.name)}.json"

    @classmethod
    def parse(cls, record: Any) -> Pin:
        check(re.fullmatch(r"[0-9a-f]{40}", record["revision"]), "the revision is not a commit")
        parse_names([record.get("base", "")])
        return cls(**known_fields(cls, record))


def table_record(table: pd.DataFrame) -> dict[str, list[str]]:
    return {name: table[name].tolist() for name in table.columns}


def table_id(table: pd.DataFrame) -> str:
    """`digest(table_record(table))`, without holding the whole table as strings or as JSON."""
    found = hashlib.sha256(b"{")
    step = 8192
    for number, (name, cells) in enumerate(table.items()):
        if number:
            found.update(b",")
        found.update(_body(name) + b":[")
        for start in range(0, len(cells), step):
            if start:
                found.update(b",")
            found.update(_body(cells.iloc[start : start + step].tolist())[1:-1])
        found.update(b"]")
    found.update(b"}")
    return found.hexdigest()[:32]


def table_paths(table: str) -> tuple[str, str]:
    """A table is at one of these."""
    return f"tables/{table}.json", f"tables/{table}.parquet"


def as_record(value: Any) -> dict[str, Any]:
    return {name: getattr(value, name) for name in _stored_fields(value)}
