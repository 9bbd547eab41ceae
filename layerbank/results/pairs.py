"""Rows that hold two texts. Probes and analyses tell by the same rules what to compare."""

from __future__ import annotations

import pandas as pd

from layerbank.data.schema import Schema

__all__: list[str] = []

FIRST = "sentence"
SECOND = "sentence_2"
PAIR_TEXTS = (FIRST, SECOND)


def has_pairs(table: pd.DataFrame, schema: Schema) -> bool:
    return SECOND in schema.text_names and bool((table[SECOND] != "").any())


def has_paired_targets(table: pd.DataFrame, schema: Schema) -> bool:
    """Whether some row has a target in each of its two texts."""
    if not has_pairs(table, schema):
        return False
    spans = [schema.text(name).spans for name in PAIR_TEXTS]
    return all(spans) and bool((table[spans] != "").all(axis=1).any())
