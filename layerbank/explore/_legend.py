"""The map's legend: the classes of a column, and each row's class."""

from __future__ import annotations

from collections.abc import Collection
from typing import Any

import numpy as np
import pandas as pd

from layerbank.explore._query import Query

_COLOURS = 7
_STYLES = _COLOURS * 7  # each colour in each shape
_NO_VALUE = ("", "na", "n/a", "nan", "null", "none")
_ISO_DATE = r"\d{4}-\d\d(-\d\d.*)?"


def legend(query: Query) -> dict[str, Any]:
    """The classes, and for each row its code among them and whether it matches.

    A filter on the column itself removes no class, so that a click in the legend leaves every entry
    where it is. The code is past the last class for any other value, and -1 for a row that the
    search or another column's filter leaves out.
    """
    column = query.text("colour")
    cells = query.cells(column) if column else pd.Series("", index=range(len(query.view)))
    offered = query.matching_but(column)
    keys = _sort_keys(cells)  # by value
    in_ranges = _needs_ranges(keys)
    if in_ranges:
        classes, code_of = _ranges(keys)
    else:
        styles = _styles(cells, set(cells[offered]), query.where.get(column, []))
        names = sorted(styles, key=lambda name: (keys.get(name, np.inf), name))
        classes = [{"name": name, "style": styles[name]} for name in names]
        code_of = {name: code for code, name in enumerate(names)}
    codes = cells.map(code_of).fillna(len(classes)).to_numpy(np.int8)
    matching = query.matching
    unnamed = set() if in_ranges else set(cells[matching]) - {"", *code_of}
    return {
        "classes": classes,
        "ranges": in_ranges,
        "codes": np.where(offered, codes, -1).astype(np.int8),
        "matching": matching.astype(np.uint8),
        "unnamed": len(unnamed),
    }


def _sort_keys(cells: pd.Series) -> dict[str, float]:
    """A number for each value of a column of numbers or of dates. Empty for any other column."""
    values = pd.Series(cells.unique(), dtype=str)
    values = values[~values.str.lower().isin(_NO_VALUE)]
    if values.str.fullmatch(_ISO_DATE).all():
        return {date: float(rank) for rank, date in enumerate(sorted(values))}
    numbers = pd.to_numeric(values, errors="coerce").to_numpy(float)
    if not np.isfinite(numbers).all():
        return {}
    return dict(zip(values, numbers.tolist(), strict=True))


def _needs_ranges(keys: dict[str, float]) -> bool:
    """Whole numbers may name classes, so they are merged only when the styles run out."""
    are_whole = all(key.is_integer() for key in keys.values())
    return len(set(keys.values())) > (_STYLES if are_whole else _COLOURS)


def _ranges(keys: dict[str, float]) -> tuple[list[dict[str, Any]], dict[str, int]]:
    """Ranges with equally many distinct values, each named by its own lowest and highest."""
    runs = np.array_split(np.unique(list(keys.values())), _COLOURS)
    lowest = [run[0] for run in runs]
    codes = np.searchsorted(lowest, list(keys.values()), "right") - 1
    written = {key: value for value, key in keys.items()}
    ends = sorted({*lowest, *(run[-1] for run in runs)})
    if not all(key.is_integer() for key in written):
        written = _rounded(ends)
    classes = []
    for style, run in enumerate(runs):
        name = written[run[0]]
        if len(run) > 1:
            name += f" to {written[run[-1]]}"
        classes.append({"name": name, "style": style})
    return classes, dict(zip(keys, codes.tolist(), strict=True))


def _rounded(numbers: list[float]) -> dict[float, str]:
    """Each number with the fewest digits, from four, that tell them all apart."""
    whole_digits = len(f"{max(map(abs, numbers)):.0f}")
    for digits in range(max(whole_digits, 4), whole_digits + 18):
        written = {number: f"{number:.{digits}g}" for number in numbers}
        if len(set(written.values())) == len(numbers):
            break
    return written


def _styles(cells: pd.Series, offered: Collection[str], wanted: list[str]) -> dict[str, int]:
    """A style of its own for as many offered values as there are styles, and first for the wanted.

    A value's usual style depends on the whole column alone, so a filter seldom changes it.
    """
    counts = cells[cells != ""].value_counts().sort_index()
    by_frequency = counts.sort_values(ascending=False, kind="stable").index.tolist()
    values = sorted(by_frequency[:_STYLES]) + by_frequency[_STYLES:]
    usual = {value: rank % _STYLES for rank, value in enumerate(values)}
    candidates = [value for value in values if value in offered]

    holders: dict[int, str] = {}
    for value in candidates[:_STYLES]:
        holders[_free_style(usual[value], taken=holders)] = value
    for value in candidates[_STYLES:]:
        if value in wanted:
            kept = [style for style, holder in holders.items() if holder in wanted]
            holders[_free_style(usual[value], taken=kept)] = value
    return {value: style for style, value in holders.items()}


def _free_style(usual: int, taken: Collection[int]) -> int:
    choices = [usual, *range(_STYLES)]
    return next((style for style in choices if style not in taken), usual)
