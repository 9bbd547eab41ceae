"""A dataset's record, and the record of what was extracted for it."""

from __future__ import annotations

from collections.abc import Callable, Collection
from dataclasses import dataclass, field, replace
from typing import Any

import pandas as pd

from layerbank.data.schema import Schema
from layerbank.data.table import Dataset
from layerbank.store.format._earlier import current_dataset, current_extraction, fitted_schema
from layerbank.store.format._features import DTYPES, feature_named
from layerbank.store.format._joins import clings
from layerbank.store.format._records import (
    FORMAT,
    as_record,
    check,
    check_ids,
    check_range,
    digest,
    known_fields,
    parse_layers,
    parse_names,
    table_id,
)

Reasons = tuple[tuple[int, str], ...]  # rows, each with why it cannot be used


def _parse_reasons(pairs: Any, rows: int) -> Reasons:
    for row, _ in pairs:
        check_range(row, 0, rows - 1, "a skipped row")
    return tuple((row, str(reason)) for row, reason in pairs)


def has_clinging_text(table: pd.DataFrame, schema: Schema) -> bool:
    if not schema.context:
        return False
    return any(any(map(clings, table[text.context], table[text.name])) for text in schema.texts)


@dataclass(frozen=True)
class DatasetInfo:
    """A dataset's name, its newest table, and what that table's columns mean."""

    name: str
    table: str
    rows: int
    bad_rows: Reasons  # those that no model can use
    schema: Schema
    # Whether some text clings to its context, and so has a key of its own: see `_joins`.
    clinging: bool = False
    # An earlier format's schema lists every column that its table might have, until it is `fitted`.
    is_fitted: bool = field(default=True, metadata={"stored": False})

    @classmethod
    def of(cls, dataset: Dataset) -> DatasetInfo:
        table = dataset.table
        return cls(
            name=dataset.name,
            table=table_id(table),
            rows=len(table),
            bad_rows=tuple((bad.row, bad.reason) for bad in dataset.bad_rows),
            schema=dataset.schema,
            clinging=has_clinging_text(table, dataset.schema),
        )

    @property
    def path(self) -> str:
        return f"datasets/{digest(self.name)}.json"

    @classmethod
    def parse(cls, record: Any) -> DatasetInfo:
        current = current_dataset(record)
        check_ids(current["table"])
        parse_names([current["name"]])
        check_range(current["rows"], 1, 2**40, "the number of rows")
        typed = {
            "bad_rows": _parse_reasons(current["bad_rows"], current["rows"]),
            "schema": Schema.from_json(current["schema"]),
            "is_fitted": "schema" in record,
        }
        return cls(**known_fields(cls, current, **typed))

    def fitted(self, columns: Collection[str], read: Callable[[], pd.DataFrame]) -> DatasetInfo:
        """With the schema of exactly its table, which has `columns`, and which `read` gives."""
        if self.is_fitted:
            return self
        return replace(self, schema=fitted_schema(self.schema, columns, read), is_fitted=True)

    def joined(self, other: DatasetInfo | None, table: pd.DataFrame) -> DatasetInfo:
        """With what `other` says of the same `table`, so that all that is stored stays readable."""
        if other is None or other.table != self.table:
            return self
        new = self.schema
        old = other.fitted(table.columns, lambda: table).schema
        if new.context != old.context or new.conversations != old.conversations:
            return self
        schema = replace(new.joined(old), tools=new.tools or old.tools)
        return replace(self, schema=schema, clinging=self.clinging or other.clinging)

    def changes(self, stored: DatasetInfo | None, table: pd.DataFrame) -> bool:
        """Whether the `stored` record of its name must be written anew for this one."""
        if stored is None or stored.table != self.table:
            return True
        return self.joined(stored, table) != stored.fitted(table.columns, lambda: table)


@dataclass(frozen=True)
class Extraction:
    """What was asked for one table and model, and the rows that were skipped."""

    model: str
    dataset: str
    table: str
    features: tuple[str, ...]
    layers: tuple[int, ...]
    dtype: str
    skipped: Reasons
    # The dataset's text columns when it was asked. With None, the store fills them in.
    texts: tuple[str, ...] | None = None
    format: int = FORMAT
    # The id of the record as it was read, before any translation.
    read_id: str = field(default="", compare=False, metadata={"stored": False})

    @property
    def path(self) -> str:
        return f"extractions/{self.read_id or digest(as_record(self))}.json"

    @property
    def sites(self) -> set[str]:
        return {feature_named(name).site for name in self.features}

    @classmethod
    def parse(cls, record: Any) -> Extraction:
        current = current_extraction(record)
        check_ids(current["model"], current["table"])
        check(current["dtype"] in DTYPES, "unknown type")
        parse_names([current["dataset"]])
        typed = {
            "features": tuple(feature_named(name).name for name in current["features"]),
            "texts": parse_names(current["texts"]),
            "layers": parse_layers(current["layers"]),
            "skipped": _parse_reasons(current["skipped"], 2**40),
            "read_id": digest(record),
        }
        return cls(**known_fields(cls, current, **typed))

    def includes(self, other: Extraction) -> bool:
        return (
            (self.model, self.dataset, self.table) == (other.model, other.dataset, other.table)
            and set(self.features) >= set(other.features)
            and set(self.texts or ()) >= set(other.texts or ())
            and set(self.layers) >= set(other.layers)
            and DTYPES.index(self.dtype) >= DTYPES.index(other.dtype)
            and set(self.skipped) >= set(other.skipped)
        )
