"""A store's JSON records: where each lives, its checksum, and what it holds (docs/format.md)."""

from __future__ import annotations

import hashlib
import json
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, fields, replace
from typing import Any, TypeVar

import pandas as pd

from layerbank.data.table import TEXT_COLUMNS, Dataset
from layerbank.errors import DamagedStoreError
from layerbank.store.format._earlier import current_extraction
from layerbank.store.format._features import DTYPES, FEATURES
from layerbank.store.format._joins import clings

T = TypeVar("T")

FORMAT = 4  # the one that is written, and the newest that can be read
MARKER = "layerbank.json"
INDEX = "index.json"
BACKENDS = {"zarr": ".zarr", "hdf5": ".h5"}
FOLDERS = (
    "models",
    "vocabularies",
    "pins",
    "datasets",
    "tables",
    "extractions",
    "manifests",
    "segments",
)
MAX_TOKENS = 2**17
MAX_WIDTH = 2**17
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
    return json.dumps(record, ensure_ascii=False, separators=(",", ":")).encode()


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


def _reasons(pairs: Any, rows: int) -> tuple[tuple[int, str], ...]:
    for row, _ in pairs:
        check_range(row, 0, rows - 1, "a skipped row")
    return tuple((row, str(reason)) for row, reason in pairs)


def _names(values: Any) -> tuple[str, ...]:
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
        _names([record.get("base", "")])
        return cls(**known_fields(cls, record))


@dataclass(frozen=True)
class DatasetInfo:
    """A dataset's name, and its newest table."""

    name: str
    table: str
    rows: int
    bad_rows: tuple[tuple[int, str], ...]  # row and reason, for those that no model can use
    # The text columns besides TEXT_COLUMNS, and whether `word_spans` holds the corpus's words. A
    # column's name cannot say so, since in format 1 those names were the user's own.
    texts: tuple[str, ...] = ()
    has_words: bool = False
    context: str = ""  # these two as in `Dataset`
    conversations: bool = False
    tools: str = ""  # the column that goes to the chat template as `tools`
    # Whether some text clings to its context, and so has a key of its own: see `_joins`. Formats 1
    # to 3 put a space before such a text.
    clinging: bool = False

    def __post_init__(self) -> None:
        object.__setattr__(
            self, "texts", tuple(name for name in self.texts if name not in TEXT_COLUMNS)
        )

    @classmethod
    def of(cls, dataset: Dataset) -> DatasetInfo:
        table = dataset.table
        schema = dataset.schema
        clinging = bool(schema.context) and any(
            any(map(clings, table[text.context], table[text.name])) for text in schema.texts
        )
        return cls(
            dataset.name,
            table_id(table),
            len(table),
            tuple((bad.row, bad.reason) for bad in dataset.bad_rows),
            texts=schema.text_names,
            has_words=schema.has_words,
            context=schema.context,
            conversations=schema.conversations,
            tools=schema.tools,
            clinging=clinging,
        )

    @property
    def path(self) -> str:
        return f"datasets/{digest(self.name)}.json"

    @classmethod
    def parse(cls, record: Any) -> DatasetInfo:
        check_ids(record["table"])
        _names([record["name"], record.get("context", ""), record.get("tools", "")])
        check_range(record["rows"], 1, 2**40, "the number of rows")
        bad_rows = _reasons(record["bad_rows"], record["rows"])
        return cls(
            **known_fields(cls, record, bad_rows=bad_rows, texts=_names(record.get("texts", [])))
        )

    def joined(self, other: DatasetInfo | None) -> DatasetInfo:
        """With what `other` says of the same table, so that all that is stored stays readable."""
        if other is None or other.table != self.table:
            return self
        texts = tuple(dict.fromkeys((*other.texts, *self.texts)))
        return replace(
            self,
            texts=texts,
            has_words=self.has_words or other.has_words,
            tools=self.tools or other.tools,
            clinging=self.clinging or other.clinging,
        )


def table_record(table: pd.DataFrame) -> dict[str, list[str]]:
    return {name: table[name].tolist() for name in table.columns}


def table_id(table: pd.DataFrame) -> str:
    """`digest(table_record(table))`, without holding the whole table as strings or as JSON."""
    found = hashlib.sha256(b"{")
    step = 8192
    for number, (name, cells) in enumerate(table.items()):
        found.update(b"," * bool(number) + _body(name) + b":[")
        for start in range(0, len(cells), step):
            found.update(
                b"," * bool(start) + _body(cells.iloc[start : start + step].tolist())[1:-1]
            )
        found.update(b"]")
    found.update(b"}")
    return found.hexdigest()[:32]


def table_paths(table: str) -> tuple[str, str]:
    """A table is at one of these."""
    return f"tables/{table}.json", f"tables/{table}.parquet"


@dataclass(frozen=True)
class Extraction:
    """What was asked for one table and model, and the rows that were skipped."""

    model: str
    dataset: str
    table: str
    features: tuple[str, ...]
    layers: tuple[int, ...]
    dtype: str
    skipped: tuple[tuple[int, str], ...]  # row and reason
    # The dataset's `texts` when it was asked. With None, the store fills them in as it writes the
    # record.
    texts: tuple[str, ...] | None = None
    format: int = FORMAT
    # The id of the record as it was read, before any translation.
    read_id: str = field(default="", compare=False, metadata={"stored": False})

    @property
    def path(self) -> str:
        return f"extractions/{self.read_id or digest(as_record(self))}.json"

    @classmethod
    def parse(cls, record: Any) -> Extraction:
        read_id = digest(record)
        record = current_extraction(record)
        check_ids(record["model"], record["table"])
        check(record["dtype"] in DTYPES, "unknown type")
        check(set(record["features"]) <= FEATURES.keys(), "unknown feature")
        check(isinstance(record["dataset"], str), "the dataset's name is not text")
        typed = {
            "features": _names(record["features"]),
            "texts": _names(record["texts"] or []),
            "layers": parse_layers(record["layers"]),
            "skipped": _reasons(record["skipped"], 2**40),
            "read_id": read_id,
        }
        return cls(**known_fields(cls, record, **typed))

    def includes(self, other: Extraction) -> bool:
        return (
            (self.model, self.dataset, self.table) == (other.model, other.dataset, other.table)
            and set(self.features) >= set(other.features)
            and set(self.texts or ()) >= set(other.texts or ())
            and set(self.layers) >= set(other.layers)
            and DTYPES.index(self.dtype) >= DTYPES.index(other.dtype)
            and set(self.skipped) >= set(other.skipped)
        )


def as_record(value: Any) -> dict[str, Any]:
    return {name: getattr(value, name) for name in _stored_fields(value)}
