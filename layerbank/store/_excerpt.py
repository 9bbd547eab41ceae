"""A stored dataset with only some of its rows and columns, as a copy is to have it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd

from layerbank.data.schema import Schema
from layerbank.data.table import header_key
from layerbank.errors import LayerbankError
from layerbank.store import format as stored
from layerbank.store._catalog import Catalog
from layerbank.store.format import Column, DatasetInfo, Extraction

Reasons = tuple[tuple[int, str], ...]  # rows, each with why it cannot be used

_WITHHELD = "it was skipped in the store that this was copied from"


@dataclass(frozen=True, eq=False)
class Excerpt:
    catalog: Catalog
    source: DatasetInfo
    rows: np.ndarray | None = None  # positions in the source's table; by default all
    dropped: frozenset[str] = frozenset()  # columns

    @property
    def is_whole(self) -> bool:
        return self.rows is None and not self.dropped

    @cached_property
    def table(self) -> pd.DataFrame:
        table = self.catalog.table(self.source)
        if self.rows is not None:
            table = table.iloc[self.rows].reset_index(drop=True)
        return table.drop(columns=list(self.dropped))

    @cached_property
    def info(self) -> DatasetInfo:
        whole = self.catalog.stored_table(self.source).info
        if self.is_whole:
            return whole
        return replace(
            whole,
            table=stored.table_id(self.table),
            rows=len(self.table),
            bad_rows=self._reasons(whole.bad_rows),
            schema=_without(whole.schema, self.dropped),
        )

    @cached_property
    def columns(self) -> dict[str, Column]:
        if self.is_whole:
            return self.catalog.stored_table(self.source).columns
        return stored.text_columns(self.table, self.info)

    def extraction(self, done: Extraction) -> Extraction:
        """The record of what was extracted for the source, as it applies to the excerpt."""
        texts = tuple(name for name in done.texts or () if name not in self.dropped)
        return replace(
            done, table=self.info.table, skipped=self._reasons(done.skipped), texts=texts
        )

    def _reasons(self, reasons: Reasons) -> Reasons:
        if self.rows is not None:
            by_row = dict(reasons)
            numbered = enumerate(self.rows.tolist())
            reasons = tuple((new, by_row[old]) for new, old in numbered if old in by_row)
        if self.dropped:  # a reason can quote a cell
            reasons = tuple((row, _WITHHELD) for row, _ in reasons)
        return reasons


def columns_to_drop(catalog: Catalog, dataset: DatasetInfo, names: Sequence[str]) -> frozenset[str]:
    """Those of `names` that the dataset has, in any letter case, with the columns tied to them."""
    if not names:
        return frozenset()
    table = catalog.stored_table(dataset)
    dropped = set[str]()
    for name in names:
        alike = [column for column in table.names if header_key(column) == header_key(name)]
        dropped.update([name] if name in alike else alike)
    if needed := dropped & _needed_columns(table.info.schema):
        raise LayerbankError(
            f"--drop-column: the features of {dataset.name!r} are found by its column "
            f"{min(needed)!r}, so a copy cannot do without it."
        )
    for text in table.info.schema.texts:
        if text.name in dropped:
            dropped |= {text.spans, text.context if table.info.schema.conversations else ""}
    return frozenset(dropped - {""})


def _needed_columns(schema: Schema) -> set[str]:
    contexts = {text.context for text in schema.texts}
    return {"id", schema.texts[0].name, schema.context, schema.tools, *contexts}


def _without(schema: Schema, dropped: frozenset[str]) -> Schema:
    def kept(name: str) -> str:
        return "" if name in dropped else name

    texts = tuple(
        replace(text, spans=kept(text.spans), words=kept(text.words))
        for text in schema.texts
        if kept(text.name)
    )
    has_words = any(text.words for text in texts)
    return replace(
        schema,
        texts=texts,
        word_columns=tuple(filter(kept, schema.word_columns)) if has_words else (),
        group=kept(schema.group),
        group_is_text=schema.group_is_text and schema.group not in dropped,
    )
