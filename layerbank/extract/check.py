"""Finding every row that a model cannot take, before its weights are loaded."""

from __future__ import annotations

import logging
from dataclasses import dataclass, replace
from itertools import product
from typing import TYPE_CHECKING, Any

import numpy as np

from layerbank.data.table import BadRow, Dataset, parse_spans
from layerbank.errors import LayerbankError
from layerbank.extract._items import Item, Items, portions, token_counts
from layerbank.extract.models.identity import identify, load_tokenizer, outline
from layerbank.extract.models.source import resolve
from layerbank.messages import counted
from layerbank.options import Loading
from layerbank.store.format import (
    KEY,
    Column,
    DatasetInfo,
    contains,
    distinct_cells,
    overlapping,
    text_columns,
)

if TYPE_CHECKING:
    from layerbank.extract.models.tokenizer import Tokenizer

_TEXTS_AT_ONCE = 1024

log = logging.getLogger(__name__)


class Survey:
    """Token counts and faults of the texts seen so far."""

    def __init__(self, tokenizer: Tokenizer, label: str) -> None:
        self.tokenizer, self._label = tokenizer, label
        # The texts' keys in order, each with its `token_counts`, which are 0 for a fault.
        self._keys = np.empty(0, KEY)
        self._counts = np.empty((0, 3), np.int32)
        self._spelt: list[bytes] = []  # the keys of the texts in which a special token is split
        self._leading: list[bytes] = []  # those of the targets that are in first position
        self._faults: dict[str, dict[bytes, str]] = {"text": {}, "target": {}}  # by kind and key

    def add(self, items: Items) -> None:
        counts = [self._counts]
        for some in portions(items, _TEXTS_AT_ONCE):
            counts.append(
                np.array(list(map(self._examine, some, self.tokenizer.encode(some))), np.int32)
            )
        self._keys, first = np.unique(np.r_[self._keys, items.keys], return_index=True)
        self._counts = np.concatenate(counts)[first]

    def _examine(self, item: Item, table: np.ndarray | str) -> tuple[int, int, int]:
        if isinstance(table, str):
            self._faults["text"][item.key] = table
            return 0, 0, 0
        if self.tokenizer.spells_special(item.text):
            self._spelt.append(item.key)
        for key, cell in item.targets:
            spans = parse_spans(cell)
            for (start, stop), tokens in zip(spans, overlapping(table, spans), strict=True):
                if not len(tokens):
                    self._faults["target"][key] = (
                        f"has a target, {item.text[start:stop]!r}, that yields no token"
                    )
                elif tokens[0] == 0:
                    self._leading.append(key)
        return token_counts(table)

    def has(self, keys: np.ndarray) -> np.ndarray:
        return contains(self._keys, keys)

    def counts(self, keys: np.ndarray) -> np.ndarray:
        """The `token_counts` of texts that were added."""
        return self._counts[np.searchsorted(self._keys, keys)].astype(np.int64)

    @property
    def lengths(self) -> np.ndarray:
        """Of each distinct text that the model can take."""
        return self._counts[self._counts[:, 0] > 0, 0].astype(np.int64)

    def remark(self, columns: dict[str, Column], kept: np.ndarray) -> None:
        """Tell of the rows that can be used, but likely not as the user means."""
        label = self._label
        spelt = np.zeros_like(kept)
        leading = np.zeros_like(kept)
        for found, noted, kind in (
            (spelt, self._spelt, "text"),
            (leading, self._leading, "target"),
        ):
            keys = np.sort(np.array(noted, KEY))
            for column in columns.values() if noted else ():
                found |= contains(keys, column.keys(kind, np.arange(len(kept))))
        if count := int((spelt & kept).sum()):
            log.info(
                "%s: special tokens are read as ordinary text in %s. To keep them as special "
                "tokens, pass --special-tokens.",
                label,
                counted(count, "row"),
            )
        if (count := int((leading & kept).sum())) and self.tokenizer.causal:
            log.warning(
                "%s: a target is in first position in %s. Without a start token, a causal model "
                "gives nearly the same vector to every word there.",
                label,
                counted(count, "row"),
            )

    def skipped(self, columns: dict[str, Column]) -> dict[int, str]:
        """The reason for each row of a table that has a fault."""
        reasons: dict[int, str] = {}
        label = self._label
        for column, (kind, faults) in product(columns.values(), self._faults.items()):
            rows = np.flatnonzero(column.has(kind)) if faults else np.empty(0, np.int64)
            keys = column.keys(kind, rows)
            for number in np.flatnonzero(np.isin(keys, np.array(list(faults), KEY))):
                reasons.setdefault(
                    int(rows[number]), f"for {label}, `{column.name}` {faults[keys[number]]}"
                )
        return reasons


@dataclass(frozen=True)
class TokenReport:
    lengths: np.ndarray  # of each distinct text that the model can take
    limit: int
    bad_rows: tuple[BadRow, ...]


def loading_for(dataset: Dataset, options: Loading) -> Loading:
    """The options as the dataset needs them."""
    if options.pair and not dataset.schema.context:
        raise LayerbankError("--pair needs the first segment. Name its column with --context.")
    return replace(options, chat=True) if dataset.schema.conversations else options


def without_prompt(columns: dict[str, Column], options: Loading) -> dict[int, str]:
    """The bad rows that lack a context, which a template would take for the user's message."""
    column = columns["sentence"]
    rows = (
        np.flatnonzero(column.contexts == "")
        if options.chat and column.dataset.schema.context
        else ()
    )
    return dict.fromkeys(
        map(int, rows), "the context is empty, and --chat needs it as the user's message"
    )


def check_tokens(dataset: Dataset, model: str, **loading: Any) -> TokenReport:
    """`loading` holds options of the group `Loading`."""
    options = loading_for(dataset, Loading(**loading))
    source, tokenizer = identify(resolve(model, {}, options), {})
    tokenizer = tokenizer or load_tokenizer(source)
    survey = Survey(tokenizer, outline(tokenizer).label)
    columns = text_columns(dataset.table, DatasetInfo.of(dataset))
    kept = ~np.isin(np.arange(len(dataset.table)), [bad.row for bad in dataset.bad_rows])
    for kind in ("target", "text"):
        cells = distinct_cells(columns, kind, kept)
        items = Items.each(list(columns.values()), cells, with_targets=kind == "target")
        survey.add(items if kind == "target" else items.take(~survey.has(items.keys)))
    survey.remark(columns, kept)
    ids = dataset.table["id"]
    skipped = sorted((survey.skipped(columns) | without_prompt(columns, options)).items())
    bad_rows = tuple(BadRow(row, ids.iat[row], reason) for row, reason in skipped if kept[row])
    return TokenReport(survey.lengths, survey.tokenizer.limit, bad_rows)
