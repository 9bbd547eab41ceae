"""Finding every row that a model cannot take, before its weights are loaded."""

from __future__ import annotations

import logging
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import islice
from typing import TYPE_CHECKING, Any

import numpy as np

from layerbank.data.table import BadRow, Dataset, parse_spans
from layerbank.extract._plan import Item
from layerbank.extract.models._source import Source, resolve
from layerbank.light import needing_torch
from layerbank.options import Loading
from layerbank.spelling import counted
from layerbank.store.format import Column, overlapping, text_columns

if TYPE_CHECKING:
    from layerbank.extract.models._tokenizer import Tokenizer

_TEXTS_AT_ONCE = 1024

log = logging.getLogger(__name__)


class Survey:
    """Token counts and faults of the texts seen so far."""

    def __init__(self, tokenizer: Tokenizer) -> None:
        self.tokenizer = tokenizer
        self.lengths: dict[str, int] = {}
        self.own_lengths: dict[str, int] = {}  # less the special tokens
        self._spelt: set[str] = set()  # the texts in which a special token is split
        self._leading: set[tuple[str, str]] = set()  # texts and spans with a target in first position
        self._faults: dict[tuple[str, str], str] = {}  # by text and spans; no spans for the text's own

    def add(self, items: Iterable[Item]) -> None:
        remaining = iter(items)
        while some := list(islice(remaining, _TEXTS_AT_ONCE)):
            for item, tokens in zip(some, self.tokenizer.encode([item.text for item in some]), strict=True):
                if isinstance(tokens, str):
                    self._faults[item.text, ""] = tokens
                    continue
                self.lengths[item.text] = len(tokens)
                self.own_lengths[item.text] = len(tokens) - int(tokens[:, 3].sum())
                if self.tokenizer.spells_special(item.text):
                    self._spelt.add(item.text)
                for cell in item.spans:
                    spans = parse_spans(cell)
                    for (start, stop), own in zip(spans, overlapping(tokens, spans), strict=True):
                        if not len(own):
                            target = item.text[start:stop]
                            self._faults[item.text, cell] = f"has a target, {target!r}, that yields no token"
                        elif own[0] == 0:
                            self._leading.add((item.text, cell))

    def remark(self, columns: dict[str, Column], kept: np.ndarray) -> None:
        """Tell of the rows that can be used, but likely not as the user means."""
        label, spelt, leading = self.tokenizer.source.label, np.zeros_like(kept), np.zeros_like(kept)
        for column in columns.values():
            if self._spelt:
                spelt |= column.texts.isin(list(self._spelt)).to_numpy()
            if self._leading:
                leading |= [cell in self._leading for cell in zip(column.texts, column.spans, strict=True)]
        if count := int((spelt & kept).sum()):
            log.info(
                "%s: special tokens are read as ordinary text in %s. --special-tokens reads them whole.",
                label,
                counted(count, "row"),
            )
        if (count := int((leading & kept).sum())) and self.tokenizer.outline().causal:
            log.warning(
                "%s: a target is in first position in %s, where a causal model gives nearly the same vector "
                "to every word. %s",
                label,
                counted(count, "row"),
                "Put some text before it." if self.tokenizer.start_id is None else "Pass --bos.",
            )

    def skipped(self, columns: dict[str, Column]) -> dict[int, str]:
        """The reason for each row of a table that has a fault."""
        reasons: dict[int, str] = {}
        texts = list({text for text, _ in self._faults})
        for column in columns.values():
            for row in np.flatnonzero(column.texts.isin(texts)).tolist():
                text = column.texts.iat[row]
                if fault := self._faults.get((text, "")) or self._faults.get((text, column.spans.iat[row])):
                    reasons.setdefault(row, f"for {self.tokenizer.source.label}, `{column.name}` {fault}")
        return reasons


@dataclass(frozen=True)
class TokenReport:
    lengths: np.ndarray  # of each distinct text that the model can take
    limit: int
    bad_rows: tuple[BadRow, ...]


def load_tokenizer(source: Source) -> Tokenizer:
    with needing_torch("Loading a model"):
        from layerbank.extract.models._tokenizer import Tokenizer

    return Tokenizer(source)


def _tokenizer_of(model: str, **loading: Any) -> Tokenizer:
    return load_tokenizer(resolve(model, {}, Loading(**loading)))


def has_padding_token(model: str) -> bool:
    return _tokenizer_of(model).pad_id is not None


def check_tokens(dataset: Dataset, model: str, **loading: Any) -> TokenReport:
    """`loading` holds options of the group `Loading`."""
    survey, columns = Survey(_tokenizer_of(model, **loading)), text_columns(dataset.table, dataset.texts)
    kept = ~np.isin(np.arange(len(dataset.table)), [bad.row for bad in dataset.bad_rows])
    for column in columns.values():
        rows = kept & column.has_text
        cells = dict.fromkeys(zip(column.texts[rows], column.spans[rows], strict=True))
        survey.add(Item(text, (spans,)) for text, spans in cells)
    survey.remark(columns, kept)
    ids = dataset.table["id"]
    skipped = sorted(survey.skipped(columns).items())
    bad_rows = tuple(BadRow(row, ids.iat[row], reason) for row, reason in skipped if kept[row])
    return TokenReport(np.array(list(survey.lengths.values()), np.int64), survey.tokenizer.limit, bad_rows)
