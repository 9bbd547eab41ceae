"""Finding every row that a model cannot take, before its weights are loaded."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from itertools import islice
from typing import TYPE_CHECKING

import numpy as np

from layerbank.data.table import BadRow, Dataset, parse_spans
from layerbank.extract._plan import Item
from layerbank.extract.models._source import resolve
from layerbank.options import Loading
from layerbank.store.format import Column, overlapping, text_columns

if TYPE_CHECKING:
    from layerbank.extract.models._tokenizer import Tokenizer

_TEXTS_AT_ONCE = 1024


class Survey:
    """Token counts and faults of the texts seen so far."""

    def __init__(self, tokenizer: Tokenizer) -> None:
        self.tokenizer = tokenizer
        self.lengths: dict[str, int] = {}
        self._faults: dict[tuple[str, str], str] = {}  # by text and spans; no spans for the text's own

    def add(self, items: Iterable[Item]) -> None:
        remaining = iter(items)
        while some := list(islice(remaining, _TEXTS_AT_ONCE)):
            for item, tokens in zip(some, self.tokenizer.encode([item.text for item in some]), strict=True):
                if isinstance(tokens, str):
                    self._faults[item.text, ""] = tokens
                    continue
                self.lengths[item.text] = len(tokens)
                for cell in item.spans:
                    spans = parse_spans(cell)
                    for (start, stop), own in zip(spans, overlapping(tokens, spans), strict=True):
                        if not len(own):
                            target = item.text[start:stop]
                            self._faults[item.text, cell] = f"has a target, {target!r}, that yields no token"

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


def _tokenizer_of(model: str, trust_remote_code: bool = False) -> Tokenizer:
    source = resolve(model, {}, Loading(trust_remote_code=trust_remote_code))

    from layerbank.extract.models._tokenizer import Tokenizer

    return Tokenizer(source)


def has_padding_token(model: str) -> bool:
    return _tokenizer_of(model).pad_id is not None


def check_tokens(dataset: Dataset, model: str, *, trust_remote_code: bool = False) -> TokenReport:
    survey, columns = Survey(_tokenizer_of(model, trust_remote_code)), text_columns(dataset.table)
    kept = ~np.isin(np.arange(len(dataset.table)), [bad.row for bad in dataset.bad_rows])
    for column in columns.values():
        rows = kept & column.has_text
        cells = dict.fromkeys(zip(column.texts[rows], column.spans[rows], strict=True))
        survey.add(Item(text, (spans,)) for text, spans in cells)
    ids = dataset.table["id"]
    skipped = sorted(survey.skipped(columns).items())
    bad_rows = tuple(BadRow(row, ids.iat[row], reason) for row, reason in skipped if kept[row])
    return TokenReport(np.array(list(survey.lengths.values()), np.int64), survey.tokenizer.limit, bad_rows)
