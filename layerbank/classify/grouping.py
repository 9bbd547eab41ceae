"""Which rows belong together, at the three levels that the splits keep apart."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from layerbank.data.schema import Schema
from layerbank.results.groups import (
    UnclearGroupsError,
    group_column,
    groups,
    input_codes,
    linked,
    sentence_codes,
)
from layerbank.results.pairs import FIRST, PAIR_TEXTS, has_pairs

_FIXED_REPLY = 1 / 5  # a sentence that more than this share of the rows have, as in `linked`


@dataclass(frozen=True)
class Grouping:
    """Each array is [row, ...], with the same number for rows that belong together."""

    column: str  # that gives the groups, or "" if they are the linked rows
    groups: np.ndarray  # not independent: every test and interval is over these
    linked: np.ndarray  # share a sentence or a context: random folds keep these together
    sentences: np.ndarray  # [row, text]: no split of ours gives a sentence two roles

    @classmethod
    def of(
        cls, table: pd.DataFrame, schema: Schema, group: str | None = None, *, strict: bool = True
    ) -> Grouping:
        """Links that join most rows are refused, unless there are groups or it is not `strict`."""
        column = group_column(table, schema, group)
        is_pair = has_pairs(table, schema)
        sentences = _sentences(table, schema, PAIR_TEXTS if is_pair else [FIRST])
        try:
            links = linked(table, schema)
        except UnclearGroupsError:
            if strict and not column:
                raise
            links = sentences[:, 0]
            if not is_pair:
                # Every group may have every sentence, as when all replies follow all prompts.
                sentences = input_codes(table, schema)[:, None]
        return cls(column, groups(table, schema, column) if column else links, links, sentences)

    def take(self, rows: np.ndarray) -> Grouping:
        return Grouping(self.column, self.groups[rows], self.linked[rows], self.sentences[rows])

    def sharing(self, rows: np.ndarray) -> np.ndarray:
        """bool [row]: whether it has a sentence that one of `rows` has, as either of its texts."""
        return np.any(np.isin(self.sentences, self.sentences[rows]), axis=1)

    def repeating(self, rows: np.ndarray) -> np.ndarray:
        """bool [row]: whether it has no sentence but those of `rows`."""
        return np.all(np.isin(self.sentences, self.sentences[rows]), axis=1)

    def names(self, table: pd.DataFrame) -> np.ndarray:
        """[row]: its group's value in the column, as the group's first row spells it."""
        return table[self.column].groupby(self.groups).transform("first").to_numpy(object)


def is_fixed_reply(table: pd.DataFrame, texts: Sequence[str]) -> np.ndarray:
    """bool [row, text]. Rows with such a sentence differ in their contexts or their other text."""
    return _is_fixed(_codes(table, texts))


def _sentences(table: pd.DataFrame, schema: Schema, texts: Sequence[str]) -> np.ndarray:
    """[row, text]. In place of a fixed reply or an empty cell, the row's whole input counts."""
    codes = _codes(table, texts)
    tells_nothing = _is_fixed(codes) | (table[list(texts)] == "").to_numpy()
    return np.where(tells_nothing, codes.size + input_codes(table, schema)[:, None], codes)


def _codes(table: pd.DataFrame, texts: Sequence[str]) -> np.ndarray:
    """[row, text]. A sentence has one number in all columns."""
    cells = table[list(texts)].to_numpy(object)
    return sentence_codes(cells.ravel()).reshape(cells.shape)


def _is_fixed(codes: np.ndarray) -> np.ndarray:
    ordered = np.sort(codes, axis=1)
    is_new = np.diff(ordered, axis=1, prepend=-1) > 0  # a text paired with itself counts once
    return np.bincount(ordered[is_new])[codes] > _FIXED_REPLY * len(codes)
