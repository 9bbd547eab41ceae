"""Whether a dataset and a model allow an analysis, and the columns that its options name."""

from __future__ import annotations

import numpy as np
import pandas as pd

from layerbank.data.numbers import as_numbers, is_missing
from layerbank.data.table import find_column, header_key
from layerbank.errors import DamagedStoreError, LayerbankError
from layerbank.messages import listing, quoted
from layerbank.results import NotApplicableError
from layerbank.store import View, arrays


class UnsuitedDatasetError(NotApplicableError):
    """The analysis is for a table with other columns. Under `all` that needs no warning."""


def has_columns(view: View, *columns: str) -> bool:
    table = view.table
    return all(column in table and (table[column] != "").any() for column in columns)


def column_named(view: View, name: str) -> str:
    """The table's spelling of a column that we recognise, or "" if it has none."""
    if not any(header_key(column) == name for column in view.table):
        return ""
    return find_column(view.table.columns, name, f"`{name}`")


def has_texts(view: View, *columns: str) -> bool:
    """Whether these columns were extracted. A table may have a column `foil` that never was."""
    try:
        return all(has_columns(view.with_column(column), column) for column in columns)
    except DamagedStoreError:
        raise
    except LayerbankError:
        return False


def pooling_of(view: View, asked: str | None) -> str:
    """The pooling that is asked for, or else the model's default. Raises if it makes no sense."""
    if asked == "concat":
        return asked
    try:
        return arrays.choose_pooling(view, asked)
    except LayerbankError as error:
        raise NotApplicableError(str(error)) from error


def require_pooling(view: View, asked: str | None) -> None:
    pooling = pooling_of(view, asked)
    if pooling != "concat":
        view.require(arrays.UNITS[pooling].name)
        return
    if view.site != "hidden":
        raise NotApplicableError(
            "--pooling concat needs pad states, which only the site hidden has."
        )
    if not view.info.has_pad:
        raise NotApplicableError(
            f"{view.model} has no padding token, which --pooling concat needs. Leave out --pooling."
        )
    view.require("pad_states")
    view.require("hidden")


def layers_with(view: View, feature: str) -> tuple[int, ...]:
    """The layers at which a feature is stored. Raises if there are none."""
    layers = tuple(layer for layer in arrays.stored_layers(view, feature) if layer in view.layers)
    if not layers:
        view.require(feature)
        raise NotApplicableError(
            f"No stored layer of {view.model} has {feature}. Extract more --layers."
        )
    return layers


def require_attention(view: View) -> None:
    view.require("attention")
    layers_with(view, "attention")


def choice_columns(view: View) -> tuple[str, ...]:
    """The schema's choices that some row of the view has, the right one first."""
    return tuple(name for name in arrays.schema(view).choices if has_columns(view, name))


def has_choices(view: View) -> bool:
    """Beside paraphrases, foils are false paraphrases and not worse sentences."""
    return len(choice_columns(view)) > 1 and not has_columns(view, "paraphrase")


def has_minimal_pairs(view: View) -> bool:
    return has_choices(view) and len(choice_columns(view)) == 2


def numbers(cells: pd.Series, purpose: str) -> np.ndarray:
    """The cells as numbers, with NaN where one is empty."""
    values = as_numbers(cells)
    wrong = cells[~np.isfinite(values) & ~is_missing(cells)]
    if len(wrong):
        raise NotApplicableError(
            f"{purpose} needs numbers such as 3 or 3.5, but the column {quoted(str(cells.name))} "
            f"has {listing(wrong.unique(), 5)}."
        )
    return values
