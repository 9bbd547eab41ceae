"""The answers about a row's words: their tokens, surprisal and neighbours."""

from __future__ import annotations

from typing import Any

import numpy as np

from layerbank.errors import LayerbankError
from layerbank.explore._query import Query, trouble
from layerbank.explore._rows import summaries
from layerbank.store import View


def word_tokens(view: View, i: int) -> list[np.ndarray]:
    """For each word, the tokens that share a character with it, as in `view.words`."""
    starts, stops = np.reshape(view.token_spans(i), (-1, 2)).T
    usable = ~view.special(i) & (starts < stops)
    return [np.flatnonzero(usable & (starts < stop) & (stops > start)) for start, stop in view.word_spans(i)]


def _surprisal(view: View, i: int) -> list[float | None]:
    view.take([i]).require("surprisal")
    bits = view.surprisal(i)
    sums = [float(bits[tokens].sum()) if len(tokens) else np.nan for tokens in word_tokens(view, i)]
    return [None if np.isnan(value) else value for value in sums]


def row(query: Query) -> dict[str, Any]:
    view, i = query.view, query.row
    (answer,) = summaries(view, [i])
    answer |= {"cells": view.table.iloc[i].to_dict(), "words": view.word_spans(i)}
    if not answer["valid"]:
        return answer | {"reason": view.skipped.get(i, f"Its {view.column} is empty.")}
    try:
        return answer | {"surprisal": _surprisal(view, i)}
    except LayerbankError as error:  # the other views can do without it
        return answer | {"unshaded": trouble(error)}


def closest(query: Query) -> list[dict[str, Any]]:
    view = query.view
    found = view.neighbours(query.row, query.number("word"), query.number("layer"))
    rows = summaries(view, found["row"].tolist())
    return [
        own | {"word": word, "span": view.word_spans(own["row"])[word], "cosine": cosine}
        for own, word, cosine in zip(rows, found["word"].tolist(), found["cosine"].tolist(), strict=True)
    ]
