"""Records of formats 1 to 3, translated into those of format 4 as they are read.

Their files are never rewritten. A field that they lack and that is not set here has its default.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Collection, Mapping
from typing import Any

import pandas as pd

from layerbank.data.schema import SPANS_COLUMNS, WORD_SPANS, Schema, word_columns

# These columns were texts without the record's saying so.
_FIRST_TEXTS = ("sentence", "paraphrase", "literal_1", "literal_2")

# Format 3's `corrected` moved a cost across a line break too, so it is another feature.
RENAMED = {"corrected": "old_corrected"}


def training_step(name: str) -> int | None:
    """From a branch such as `stage1-step1000-tokens5B`, or a folder such as `checkpoint-500`."""
    pattern = r"(?<![a-z])(?:step|checkpoint)[-_]?([0-9]{1,12})(k?)(?![0-9a-z])"
    found = re.search(pattern, name.lower())
    if not found:
        return None
    return int(found[1]) * (1000 if found[2] else 1)  # MultiBERTs count in thousands: step_20k


def current_model(record: Mapping[str, Any]) -> dict[str, Any]:
    """A model's record with today's fields. Earlier formats kept some of them only in the label.

    A classifier of version 1 saved just `id`, `label`, `name` and `revision`.
    """
    if "legacy" in record:
        return dict(record)
    commit = record["revision"][:7]
    settings = record["label"].replace(f"@{commit}", "").removeprefix(record["name"])
    precision = re.search(r"\+(tf32|bfloat16|float16)", settings)
    seed = re.search(r"\+random(-?[0-9]+)", settings)
    in_label = {
        "precision": precision[1] if precision else "float32",
        "random_weights": int(seed[1]) if seed else None,
        "tag": commit if f"@{commit}" in record["label"] and not record.get("local") else "",
        "step": training_step(record["name"]),
        "remote_code": "+remote-code" in settings,
    }
    unset = {"bos": False, "chat": False, "special_tokens": False, "pair": False, "window": 0}
    return {**in_label, **unset, **record, "legacy": True}


def current_manifest(record: Mapping[str, Any]) -> dict[str, Any]:
    """Its `format` stays an earlier one, since its segment has the arrays under their old names."""
    if "format" in record:
        return dict(record)
    arrays = {RENAMED.get(name, name): array for name, array in record["arrays"].items()}
    return {**record, "arrays": arrays, "format": 3}


def current_extraction(record: Mapping[str, Any]) -> dict[str, Any]:
    """No run can compute a renamed feature, so the store is never incomplete for lack of one."""
    if "format" in record:
        return dict(record)
    features = [name for name in record["features"] if name not in RENAMED]
    texts = [*_FIRST_TEXTS, *record.get("texts", [])]
    return {**record, "features": features, "texts": texts}


def current_dataset(record: Mapping[str, Any]) -> dict[str, Any]:
    """Earlier formats knew a column by its name, so the schema is that of any table at all.

    `fitted_schema` cuts it down once the table is open, which opening a store need not wait for.
    A column such as `foil` or `tools` is the user's own unless the record says otherwise.
    """
    if "schema" in record:
        return dict(record)
    texts = [*_FIRST_TEXTS, *record.get("texts", [])]
    schema = Schema.of(
        [*texts, *SPANS_COLUMNS.values(), WORD_SPANS],
        texts,
        has_words=bool(record.get("has_words")),
        context=record.get("context", ""),
        conversations=bool(record.get("conversations")),
    )
    return {**record, "schema": schema.to_json()}


def fitted_schema(
    schema: Schema, columns: Collection[str], read_table: Callable[[], pd.DataFrame]
) -> Schema:
    """That of `current_dataset`, for a table with these columns. Only one with words is read."""
    return Schema.of(
        columns,
        schema.text_names,
        has_words=schema.has_words,
        word_columns=word_columns(read_table()) if schema.has_words else (),
        context=schema.context,
        conversations=schema.conversations,
    )
