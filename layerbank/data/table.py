"""The dataset table: its columns, and the questions that every layer asks of it.

The store and the jobs import this module, so it needs nothing heavier than pandas.
"""

from __future__ import annotations

import json
import re
from collections.abc import Iterable
from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from layerbank.data.schema import Schema
from layerbank.data.schema import as_list as as_list
from layerbank.errors import LayerbankError
from layerbank.messages import listing
from layerbank.options import Where

Span = tuple[int, int]

_as_json = json.JSONEncoder(ensure_ascii=False).encode  # json.dumps would build one for each cell

# A table begins with these, in this order.
FIRST_COLUMNS = (
    *("id", "idiom", "target", "lemmas", "label", "sentence", "spans", "paraphrase"),
    *("literal_1", "literal_1_spans", "literal_2", "literal_2_spans", "split", "language"),
)
USAGES = {
    "idiomatic": "idiomatic",
    "figurative": "idiomatic",
    "i": "idiomatic",
    "literal": "literal",
    "l": "literal",
}


@dataclass(frozen=True)
class BadRow:
    """A row that cannot be used as it is."""

    row: int  # its position in the dataset's table
    id: str
    reason: str


@dataclass(frozen=True, eq=False, repr=False)
class Dataset:
    """A corpus as one table of text cells, with what reading it found."""

    name: str
    table: pd.DataFrame
    bad_rows: tuple[BadRow, ...] = ()  # these rows are still in the table
    notes: tuple[str, ...] = ()  # what was left out or decided, in sentences for the user
    schema: Schema = field(default=None, kw_only=True)  # type: ignore[assignment]

    def __post_init__(self) -> None:
        if self.schema is None:
            object.__setattr__(self, "schema", Schema.of(self.table.columns))

    @property
    def texts(self) -> tuple[str, ...]:
        """The columns that the model reads."""
        return self.schema.text_names

    @property
    def has_words(self) -> bool:
        return self.schema.has_words

    @property
    def context(self) -> str:
        return self.schema.context

    @property
    def conversations(self) -> bool:
        return self.schema.conversations

    def __repr__(self) -> str:
        columns = ", ".join(self.table.columns)
        rows = f"{len(self.table):,} rows, {len(self.bad_rows):,} bad"
        return f"<Dataset {self.name!r}: {rows}; {columns}>"


def in_order(table: pd.DataFrame) -> pd.DataFrame:
    first = [column for column in FIRST_COLUMNS if column in table]
    others = [column for column in table.columns if column not in first]
    return table[first + others]


def column_cells(table: pd.DataFrame, column: str) -> list[str]:
    """Empty cells if the table has no such column."""
    return table[column].tolist() if column in table else [""] * len(table)


def parse_spans(cell: str) -> tuple[Span, ...]:
    """Read a cell of a dataset's table, such as "4:8 13:20"."""
    pairs = (part.split(":") for part in cell.split())
    return tuple((int(start), int(end)) for start, end in pairs)


def format_spans(spans: Iterable[Span]) -> str:
    return " ".join([f"{start}:{end}" for start, end in spans])


def format_words(values: Iterable[str]) -> str:
    return _as_json(list(values))


def header_key(header: str) -> str:
    """What is left of a header when letter case and spacing are set aside."""
    return re.sub(r"[\s_\ufeff\u200b-]+", "", header).casefold()


def find_column(columns: Iterable[str], name: str, option: str) -> str:
    """The column that the user means by `name`, in whatever letter case they gave `option`."""
    columns = list(columns)
    if name in columns:
        return name
    alike = [column for column in columns if header_key(column) == header_key(name)]
    if len(alike) == 1:
        return alike[0]
    raise LayerbankError(
        f"{option}: there is no column {name!r}. The columns are {listing(columns, 30)}."
    )


def select(table: pd.DataFrame, where: Where | None) -> np.ndarray:
    """The positions of the rows that have one of the given values in each of the given columns."""
    keep = np.ones(len(table), dtype=bool)
    for name, values in (where or {}).items():
        column = find_column(table.columns, name, "--where")
        present = table[column].unique().tolist()
        wanted: list[str] = []
        for value in as_values(values):
            matches = _matching(value, present, is_label=column == "label")
            if not matches:
                raise LayerbankError(
                    f"--where: no row has {column}={value}. "
                    f"The values are {listing(sorted(present))}."
                )
            wanted += matches
        keep &= table[column].isin(wanted).to_numpy()
    if where and not keep.any():
        raise LayerbankError("--where: no row meets all of the conditions at once. Leave one out.")
    return np.flatnonzero(keep)


def as_values(values: object) -> list[str]:
    if isinstance(values, Iterable) and not isinstance(values, str):
        return [str(value) for value in values]
    return [str(values)]


def _matching(value: str, present: list[str], *, is_label: bool = False) -> list[str]:
    if value in present:
        return [value]
    keys = {whole_number(value.strip().casefold())}
    if is_label:
        keys |= {USAGES[key] for key in keys if key in USAGES}
    return [cell for cell in present if whole_number(cell.strip().casefold()) in keys]


def whole_number(cell: str) -> str:
    """1 for 1.0. Others stay: 007 may be a code, 1.10 a section and 1.000 a thousand."""
    match = re.fullmatch(r"(-?\d+)[.,]00?", cell)
    return match[1] if match else cell


def split_numbers(cell: str) -> list[str]:
    """The parts of a cell such as 2, 2.0, "2 5" or "[2, 5]", which need not be numbers."""
    parts = re.findall(r"[^\s,;\[\]()]+", cell)
    return list(map(whole_number, parts))


def usage_labels(labels: pd.Series, idiomatic: str | None) -> pd.Series:
    """Each label as "idiomatic", "literal" or "" (neither, or none)."""
    present = [label for label in labels.unique().tolist() if label]
    usage = {label: USAGES.get(label.strip().casefold(), "") for label in present}
    is_understood = all(usage.values())
    named = [] if idiomatic is None else _matching(str(idiomatic), present, is_label=True)
    if named:
        usage = _with_idiomatic(usage, named, str(idiomatic))
    elif idiomatic is not None and not is_understood:  # else reading has applied the option already
        raise LayerbankError(
            f"--idiomatic {idiomatic}: no row has that label. The labels are {listing(present)}."
        )
    elif not (is_understood or {"idiomatic", "literal"} <= set(usage.values())):
        raise LayerbankError(
            f"The labels are {listing(present)}. Say which one is idiomatic with --idiomatic VALUE."
        )
    return labels.map(usage | {"": ""}).astype(str)


def _with_idiomatic(usage: dict[str, str], named: list[str], idiomatic: str) -> dict[str, str]:
    """Make the `named` labels idiomatic. If no label is literal yet, the one that is left is."""
    if any(usage[label] == "literal" for label in named):
        raise LayerbankError(
            f"--idiomatic {idiomatic}: that label means literal. "
            "Rename it, or leave the option out."
        )
    usage = usage | dict.fromkeys(named, "idiomatic")
    if "literal" in usage.values():
        return usage
    rest = [label for label in usage if not usage[label]]
    if len(rest) > 1:
        raise LayerbankError(
            f"With --idiomatic {idiomatic}, it is not clear which of the labels {listing(rest)} "
            f"means literal. Keep two labels with --where label={idiomatic},{rest[0]}."
        )
    return usage | dict.fromkeys(rest, "literal")
