"""The page's words, and the answer about a row: its words with their surprisal."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import numpy as np
import regex

from layerbank.data.table import Span
from layerbank.errors import LayerbankError
from layerbank.explore._context import read_before
from layerbank.explore._query import Query, trouble
from layerbank.explore._rows import summaries, target_spans
from layerbank.store import View, arrays
from layerbank.store.format import START, STOP

# A run of letters and digits, or any other character: so each one, in a script without spaces.
_PIECE = regex.compile(r"[\w--[_\p{lb=ID}\p{lb=CJ}\p{lb=SA}\p{Tibetan}]]+|\X", regex.V1)
_UNBROKEN = regex.compile(r"\S+")


def _split(text: str, tokens: Sequence[Span], targets: Sequence[Span]) -> list[Span]:
    """Cut at white space, and between pieces unless that divides a token. A target is one word."""

    def inside(spans: Sequence[Span]) -> set[int]:
        return {at for start, stop in spans for at in range(start + 1, stop)}

    cuts = {piece.end() for piece in _PIECE.finditer(text)} - inside(tokens)
    cuts |= {edge for run in _UNBROKEN.finditer(text) for edge in run.span()}
    cuts = cuts - inside(targets) | {edge for target in targets for edge in target}
    return [(start, stop) for start, stop in pairwise(sorted(cuts)) if text[start:stop].strip()]


def words_of(view: View) -> arrays.Spans:
    """The words of the valid rows: the corpus's where it has them, and else those of `_split`."""
    offsets = view.offsets
    tokens = arrays.token_table(view)[:, [START, STOP]]
    targets = target_spans(view, view.table)
    texts = view.table[view.column].tolist()
    column = arrays.schema(view).text(view.column).words
    given = view.table[column].tolist() if column else [""] * len(view)

    def words(i: int) -> list[Span]:
        if given[i]:
            return view.word_spans(i)
        return _split(texts[i], tokens[offsets[i] : offsets[i + 1]].tolist(), targets[i])

    rows = np.flatnonzero(view.valid)
    return arrays.Spans.of(rows, map(words, rows.tolist()))


def word_tokens(view: View, i: int) -> list[tuple[Span, np.ndarray]]:
    """Each word of a row, with the positions of the tokens that share a character with it."""
    words = words_of(single := view.take([i]))
    groups = arrays.tokens_of(single, words)
    spans = zip(words.starts.tolist(), words.stops.tolist(), strict=True)
    return list(zip(spans, np.split(groups.members, np.cumsum(groups.sizes)), strict=False))


def chosen_tokens(query: Query) -> np.ndarray:
    """The positions of the tokens of the request's `word`."""
    words = word_tokens(query.view, query.row)
    return words[query.among("word", range(len(words)))][1]


def row(query: Query) -> dict[str, Any]:
    view = query.view
    i = query.row
    (answer,) = summaries(view, [i])
    single = view.take([i])
    answer |= {
        "cells": view.table.iloc[i].to_dict(),
        "context": read_before(view, i),
        "words": [],
    }
    if not answer["valid"]:
        return answer | {"reason": view.skipped.get(i, f"Its {view.column} is empty.")}
    words = words_of(single)
    answer["words"] = np.c_[words.starts, words.stops].tolist()
    try:
        token_bits = arrays.token_surprisal(single)
    except LayerbankError as error:  # the other views can do without it
        return answer | {"unshaded": trouble(error)}
    tokens = arrays.tokens_of(single, words, scored=True)
    bits = tokens.sums(token_bits)
    answer["shares_tokens"] = len(set(tokens.members)) < len(tokens.members)
    total = arrays.target_surprisal(single)[0] if answer["targets"] else np.nan
    *of_words, of_targets = (None if np.isnan(value) else float(value) for value in (*bits, total))
    return answer | {"surprisal": of_words, "target_surprisal": of_targets}
