"""Finding every row that a model cannot take, before its weights are loaded."""

from __future__ import annotations

import logging
from dataclasses import dataclass, replace
from itertools import product
from typing import TYPE_CHECKING, Any

import numpy as np

from layerbank.data.table import BadRow, Dataset
from layerbank.errors import LayerbankError
from layerbank.extract._items import Items
from layerbank.extract._tables import Packed, pack, portions, target_tokens, token_counts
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
    text_columns,
)

if TYPE_CHECKING:
    from layerbank.extract.models.tokenizer import Tokenizer

_TOKENS_AT_ONCE = 2**18

log = logging.getLogger(__name__)


class Survey:
    """The token tables and faults of the texts seen so far. Each text is tokenized once."""

    def __init__(self, tokenizer: Tokenizer, label: str, *, scores: bool = False) -> None:
        """`scores` says whether the tables are to serve for surprisal too."""
        self.tokenizer = tokenizer
        self._label = label
        self._scores = scores
        self._keys = np.empty(0, KEY)  # of the texts, in order
        # For each: its block, its first token there, and its `token_counts`, which a fault makes 0.
        self._entries = np.empty((0, 5), np.int32)
        self._blocks: dict[int, bytes] = {}
        self._spelt: list[bytes] = []  # the keys of the texts in which a special token is split
        self._leading: list[bytes] = []  # those of the targets that are in first position
        self._faults: dict[str, dict[bytes, str]] = {"text": {}, "target": {}}  # by kind and key

    def add(self, items: Items) -> None:
        firsts = np.sort(np.unique(items.keys, return_index=True)[1])
        self._tokenize(items.take(firsts[~self.has(items.keys[firsts])]))
        items = items.take(items.target_counts > 0)
        lengths = self.counts(items.keys)[:, 0]
        items = items.take(lengths > 0)
        for part in portions(lengths[lengths > 0], _TOKENS_AT_ONCE):
            self._check_targets(items.take(part))

    def _tokenize(self, items: Items) -> None:
        keys = items.keys
        entries = [self._entries]
        done = 0
        for some in items.in_portions():
            tables, faults = self.tokenizer.encode(some, scores=self._scores)
            self._faults["text"] |= {keys[done + n]: reason for n, reason in faults.items()}
            self._spelt += [keys[done + n] for n in self.tokenizer.with_special_spellings(some)]
            block = len(self._blocks)
            self._blocks[block] = pack(tables)
            columns = [np.full(len(some), block), tables.starts, token_counts(tables)]
            entries.append(np.column_stack(columns).astype(np.int32))
            done += len(some)
        keys = np.concatenate([self._keys, keys])
        order = np.argsort(keys)
        self._keys = keys[order]
        self._entries = np.concatenate(entries)[order]

    def _check_targets(self, items: Items) -> None:
        tables = self.tables(items.keys).unpack()
        targets = items.wanted_targets()
        tokens = target_tokens(tables, targets)
        for number in np.flatnonzero(tokens.lengths == 0):
            key, start, stop = targets.values[number]
            text = items.text(targets.owners[number])[start:stop]
            self._faults["target"][key] = f"has a target, {text!r}, that yields no token"
        is_leading = tokens.count(tables.positions[tokens.values] == 0) > 0
        self._leading += targets.values["key"][is_leading].tolist()

    def has(self, keys: np.ndarray) -> np.ndarray:
        return contains(self._keys, keys)

    def counts(self, keys: np.ndarray) -> np.ndarray:
        """The `token_counts` of texts that were added."""
        return self._entries[np.searchsorted(self._keys, keys), 2:].astype(np.int64)

    def tables(self, keys: np.ndarray) -> Packed:
        """Of texts that were added."""
        return Packed(self._blocks, self._entries[:, :3]).take(np.searchsorted(self._keys, keys))

    @property
    def lengths(self) -> np.ndarray:
        """Of each distinct text that the model can take."""
        lengths = self._entries[:, 2].astype(np.int64)
        return lengths[lengths > 0]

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
        survey.add(items)
    survey.remark(columns, kept)
    ids = dataset.table["id"]
    skipped = sorted((survey.skipped(columns) | without_prompt(columns, options)).items())
    bad_rows = tuple(BadRow(row, ids.iat[row], reason) for row, reason in skipped if kept[row])
    return TokenReport(survey.lengths, survey.tokenizer.limit, bad_rows)
