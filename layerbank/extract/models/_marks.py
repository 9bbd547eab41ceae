"""Marking token tables: which tokens start an input, belong to its text, and are stored."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import numpy as np

from layerbank.extract._items import Item
from layerbank.extract._ragged import Ragged
from layerbank.extract._tables import COLUMNS, STORED
from layerbank.extract.models._chat import Framed
from layerbank.store.format import SPECIAL, START, STOP, TOKEN_ID


def undoubled(tables: Ragged, start_id: int | None) -> Ragged:
    """A start or end token that was typed takes the place of the one that the tokenizer adds."""
    for inwards in (1, -1):
        tokens = tables.values
        outer = (tables.starts if inwards == 1 else tables.stops - 1)[tables.lengths > 1]
        is_doubled = tokens[outer, TOKEN_ID] == tokens[outer + inwards, TOKEN_ID]
        kept = np.ones(len(tokens), bool)
        kept[outer[is_doubled & (tokens[outer, SPECIAL] > 0)] + inwards] = False
        tables = tables.where(kept)
    tables.values[(tables.positions == 0) & (tables.values[:, TOKEN_ID] == start_id), SPECIAL] = 1
    return tables


def mark_frames(
    tables: Ragged, items: Sequence[Item], frames: Mapping[int, Framed], *, is_chat: bool
) -> None:
    """Mark the tokens around each text that has a frame, and count offsets from its start."""
    bounds = [(*frame[1:], len(items[number].context)) for number, frame in frames.items()]
    numbers = np.array(list(frames))
    rows = Ragged.ranges(tables.starts[numbers], tables.lengths[numbers])
    start, stop, trimmed, context = rows.each(np.array(bounds)).T
    tokens = tables.values[rows.values]
    if is_chat:
        is_before = tokens[:, STOP] <= start
        tokens[:, SPECIAL] = is_before | (tokens[:, START] >= stop)
        tokens[:, STORED] = ~is_before | (context == 0)
    else:
        # A token of the joining space alone goes with the text, as white space goes with the next
        # word.
        tokens[:, STORED] = tokens[:, SPECIAL] | (tokens[:, STOP] > context)
    for column in (START, STOP):
        tokens[:, column] = tokens[:, column].clip(start, stop) - start + trimmed
    tables.values[rows.values] = tokens


def with_start(tables: Ragged, lacks_start: np.ndarray, start_id: int | None) -> Ragged:
    """With a start token before each input for whose first token `lacks_start` is true."""
    token = np.zeros(COLUMNS, np.int32)
    token[[TOKEN_ID, SPECIAL, STORED]] = start_id or 0, 1, 1
    counts = tables.count(lacks_start & (tables.positions == 0))
    return tables.inserted(tables.starts, counts, token)


def clear_special_offsets(tables: Ragged) -> None:
    tables.values[tables.values[:, SPECIAL] != 0, START : STOP + 1] = 0


def at_space(tables: Ragged, texts: Sequence[str]) -> np.ndarray:
    """[token]: whether it is not blank, and white space ends it or follows it."""
    sizes = np.fromiter(map(len, texts), np.int64, len(texts))
    # A dot after each text keeps its last token from the next text's white space.
    joined = (".".join(texts) + ".").encode("utf-32-le", "surrogatepass")
    is_space = np.char.isspace(np.frombuffer(joined, "<U1"))
    origins = tables.each(np.cumsum(sizes + 1) - sizes - 1)
    starts = origins + np.minimum(tables.values[:, START], tables.each(sizes))
    stops = origins + np.minimum(tables.values[:, STOP], tables.each(sizes))
    visible = np.r_[0, np.cumsum(~is_space)]  # before each character
    return (visible[stops] > visible[starts]) & (is_space[stops - 1] | is_space[stops])
