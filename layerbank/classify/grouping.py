"""Which rows belong together, at the three levels that the splits keep apart."""

from __future__ import annotations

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

_FIXED_REPLY = 1 / 5  # a sentence that more than this share of the rows have, as in `linked`


@dataclass(frozen=True)
class Grouping:
    """Each array is [row], with the same number for rows that belong together."""

    column: str  # that gives the groups, or "" if they are the linked rows
    groups: np.ndarray  # not independent: every test and interval is over these
    linked: np.ndarray  # share a sentence or a context: random folds keep these together
    copies: np.ndarray  # have the same sentence: no split of ours gives these two roles

    @classmethod
    def of(
        cls, table: pd.DataFrame, schema: Schema, group: str | None = None, *, strict: bool = True
    ) -> Grouping:
        """Links that join most rows are refused, unless there are groups or it is not `strict`."""
        column = group_column(table, schema, group)
        try:
            links = linked(table, schema)
            copies = _copies(table, schema)
        except UnclearGroupsError:
            if strict and not column:
                raise
            # Every group may have every sentence, as when all replies follow all prompts.
            links = _copies(table, schema)
            copies = input_codes(table, schema)
        return cls(column, groups(table, schema, column) if column else links, links, copies)

    def take(self, rows: np.ndarray) -> Grouping:
        return Grouping(self.column, self.groups[rows], self.linked[rows], self.copies[rows])

    def names(self, table: pd.DataFrame) -> np.ndarray:
        """[row]: its group's value in the column, as the group's first row spells it."""
        return table[self.column].groupby(self.groups).transform("first").to_numpy(object)


def is_fixed_reply(table: pd.DataFrame) -> np.ndarray:
    """bool [row]. Such rows differ in their contexts, so their sentence does not identify them."""
    sentences = sentence_codes(table["sentence"])
    return np.bincount(sentences)[sentences] > _FIXED_REPLY * len(table)


def _copies(table: pd.DataFrame, schema: Schema) -> np.ndarray:
    sentences = sentence_codes(table["sentence"])
    return np.where(is_fixed_reply(table), len(table) + input_codes(table, schema), sentences)
