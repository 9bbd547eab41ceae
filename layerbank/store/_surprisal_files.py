"""Exporting surprisal as a table with a row for each word, and the corpus's own columns."""

from __future__ import annotations

import logging
from collections.abc import Iterator, Sequence
from itertools import chain
from typing import IO

import numpy as np
import pandas as pd

from layerbank.errors import MissingFeatureError
from layerbank.files import escape
from layerbank.store import arrays
from layerbank.store._view import View, reader_of

_BLOCK_ROWS = 2**15
# Not "007", nor more digits than a float holds, since the text of those could not be had back.
_INTEGER = r"-?(0|[1-9]\d{0,14})"
_NUMBERS = {"Int64": _INTEGER, "Float64": rf"{_INTEGER}(\.\d+)?([eE][-+]?\d+)?"}

log = logging.getLogger(__name__)


def write_csv(file: IO[bytes], view: View, unit: str, layers: Sequence[int]) -> None:
    for table in _word_tables(view, layers):
        for name in table.select_dtypes("string"):
            table[name] = table[name].map(escape)
        header = False if file.tell() else [escape(name) for name in table]
        file.write(table.to_csv(index=False, header=header, lineterminator="\r\n").encode())


def write_parquet(file: IO[bytes], view: View, unit: str, layers: Sequence[int]) -> None:
    import pyarrow as pa
    import pyarrow.parquet as pq

    tables = (pa.Table.from_pandas(one, preserve_index=False) for one in _word_tables(view, layers))
    first = next(tables)
    with pq.ParquetWriter(file, first.schema) as writer:
        for table in chain([first], tables):
            writer.write_table(table)


def _word_tables(view: View, layers: Sequence[int]) -> Iterator[pd.DataFrame]:
    """The table, a block of rows at a time. `layers` are those of the lens."""
    carried = _carried_columns(view)
    measures = _measures(view, layers)
    for part in arrays.parts(view, _BLOCK_ROWS):
        spans = arrays.words(part)
        tokens = arrays.tokens_of(part, spans, scored=True)
        empty = np.full(len(spans), np.nan, np.float32)
        words = pd.DataFrame(
            {
                "id": pd.array(part.table["id"].to_numpy()[spans.rows], "string"),
                "row": part.rows[spans.rows],
                "position": spans.positions,
                "word": pd.array(spans.cut(part.table[part.column].tolist()), "string"),
                "start": spans.starts,
                "stop": spans.stops,
                "tokens": tokens.sizes,
                "surprisal": empty,
                "corrected": empty,
            }
        )
        for name, (feature, layer) in measures.items():
            words[name] = tokens.sums(arrays.token_surprisal(part, feature, layer)).astype(
                np.float32
            )
        for name, dtype in carried.items():
            cells = [cell or None for cell in arrays.word_cells(part, name).tolist()]
            # A join on the table's own `position` must not meet ours, which counts from 0.
            header = f"{name}_original" if name in words and name != "position" else name
            words[header] = pd.array(cells, "string").astype(dtype)
        yield words


def _measures(view: View, layers: Sequence[int]) -> dict[str, tuple[str, int]]:
    """Each column of bits, with the feature and the layer that it sums."""
    measures = {"surprisal": ("surprisal", 0)}
    if view.info.causal:  # no other model has the correction
        try:
            view.require("corrected")
            measures["corrected"] = ("corrected", 0)
        except MissingFeatureError as error:
            log.warning("The column `corrected` is empty. %s", error)
    return measures | {f"lens_{layer}": ("lens", layer) for layer in layers}


def _carried_columns(view: View) -> dict[str, str]:
    """The type of each column that is exported with a corpus's own words."""
    schema = arrays.schema(view)
    if not schema.text(view.column).words:
        return {}
    table = reader_of(view).table.frame
    ours = {"id", schema.context, *schema.input_columns}
    names = [name for name in table.columns if name not in ours]
    return {name: _dtype(table[name], is_list=name in schema.word_columns) for name in names}


def _dtype(cells: pd.Series, *, is_list: bool) -> str:
    """The first type of number that holds every value in the cells, or else text."""
    pattern = r'(\[("({})?"(, )?)*\])?' if is_list else "({})?"
    for dtype, number in _NUMBERS.items():
        if cells.str.fullmatch(pattern.format(number)).all():
            return dtype
    return "string"
