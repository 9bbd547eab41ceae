"""The answers about a row's attention: one head in full, and every head in brief."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from layerbank.explore._context import unstored_part
from layerbank.explore._query import Query
from layerbank.explore._rows import attending, target_spans
from layerbank.explore._words import chosen_tokens, word_tokens
from layerbank.store import View

_THUMBNAIL = 32
_CELLS_A_READ = 2**24


@dataclass(frozen=True)
class _Unit:
    """A token or a word: one query and one key of what is drawn."""

    label: str
    tokens: list[int]
    is_target: bool


def token_labels(view: View, i: int) -> list[str]:
    text = view.table[view.column].iat[i]
    spans = view.token_spans(i)
    labels = []
    for at, (token, span) in enumerate(zip(view.tokens(i), spans, strict=True)):
        source = text[slice(*span)].strip()
        if source.isascii() or token.lower() in ("[unk]", "<unk>"):
            labels.append(token.lstrip("Ġ▁").replace("Ċ", "↵") or "␣")
            continue
        # A byte-level vocabulary spells other scripts unreadably, and splits their characters.
        parts = spans.count(span)
        part = spans[: at + 1].count(span)
        labels.append(source if parts == 1 else f"{source} {part}/{parts}")
    return labels


def _token_units(view: View, i: int) -> list[_Unit]:
    targets = {token for target in view.target_tokens(i) for token in target.tolist()}
    labels = token_labels(view, i)
    return [_Unit(label, [token], token in targets) for token, label in enumerate(labels)]


def _word_units(view: View, i: int) -> list[_Unit]:
    text = view.table[view.column].iat[i]
    (targets,) = target_spans(view, view.table.iloc[[i]])
    distinct = dict(word_tokens(view, i))  # words that share a span are one
    words = []
    for (start, stop), tokens in distinct.items():
        # By its characters, since a word beside a target may share a token with it.
        is_target = any(start < end and begin < stop for begin, end in targets)
        if len(tokens):
            words.append(_Unit(text[start:stop], tokens.tolist(), is_target))
    # A token of no word stands for itself, so that none of a query's weight is lost.
    used = {token for word in words for token in word.tokens}
    others = [unit for unit in _token_units(view, i) if unit.tokens[0] not in used]
    return sorted(words + others, key=lambda unit: unit.tokens[0])


def _units(query: Query) -> list[_Unit]:
    view = query.view
    i = query.row
    units = _word_units(view, i) if query.text("unit") == "words" else _token_units(view, i)
    hidden = view.special(i) & (query.text("special") == "hide")
    return [unit for unit in units if not hidden[unit.tokens[0]]]


def _share_tokens(units: list[_Unit]) -> bool:
    tokens = [token for unit in units for token in unit.tokens]
    return len(set(tokens)) < len(tokens)


def _between(weights: np.ndarray, units: list[_Unit]) -> np.ndarray:
    """[..., query, key] from tokens to units: a unit's keys are summed, its queries averaged.

    A key that several units share is divided among them, so a query's weights keep their sum.
    """
    if all(len(unit.tokens) == 1 for unit in units) and not _share_tokens(units):
        tokens = [unit.tokens[0] for unit in units]
        return weights[..., tokens, :][..., tokens]
    member = np.zeros((len(units), weights.shape[-1]), np.float32)  # [unit, token]
    for at, unit in enumerate(units):
        member[at, unit.tokens] = 1
    queries = member / member.sum(axis=1, keepdims=True)
    keys = member / member.sum(axis=0).clip(1)
    return queries @ np.ascontiguousarray(weights) @ keys.T


def head(query: Query) -> dict[str, Any]:
    view = query.view
    i = query.row
    units = _units(query)
    number = query.among("head", range(1, view.info.heads + 1))  # from 1, as in the result tables
    weights = view.attention(i, [query.number("layer")])[0, number - 1]  # [query, key]
    special = view.special(i)
    tokens = view.tokens(i)

    def describe(unit: _Unit) -> dict[str, Any]:
        return {
            "label": unit.label,
            "tokens": [tokens[token] for token in unit.tokens],
            "special": bool(special[unit.tokens[0]]),
            "target": unit.is_target,
        }

    answer = {
        "units": list(map(describe, units)),
        "weights": _between(weights, units),
        "shares_tokens": _share_tokens(units),
    }
    if name := unstored_part(view, i):
        # A row of weights can sum to less than 1. The rest went to the tokens that are not stored.
        rest = np.clip(1 - weights.sum(axis=1), 0, 1)  # [query]
        answer["unstored"] = {
            "name": name,
            "shares": [float(rest[unit.tokens].mean()) for unit in units],
            "mean": float(rest[~special].mean()),
        }
    return answer


def _thumbnails(weights: np.ndarray) -> np.ndarray:
    """[..., query, key], with at most `_THUMBNAIL` of each."""
    count = weights.shape[-1]
    if count <= _THUMBNAIL:
        return weights
    # By the maximum, since a mean would wipe out a thin diagonal.
    cuts = np.arange(_THUMBNAIL) * count // _THUMBNAIL
    return np.maximum.reduceat(np.maximum.reduceat(weights, cuts, axis=-1), cuts, axis=-2)


def _every_head(query: Query, reduce: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
    """`reduce` of the row's [layer, head, query, key], which is read a few layers at a time."""
    view = query.view
    i = query.row
    layers = query.shelf.kept(attending, query.view)
    step = max(_CELLS_A_READ // (view.info.heads * len(view.special(i)) ** 2), 1)
    lots = [layers[at : at + step] for at in range(0, len(layers), step)]
    return np.concatenate([reduce(view.attention(i, lot)) for lot in lots])


def grid(query: Query) -> dict[str, Any]:
    """Each head's thumbnail as bytes, in which 255 stands for the head's peak."""
    units = _units(query)
    weights = _every_head(query, lambda weights: _thumbnails(_between(weights, units)))
    peaks = weights.max(axis=(-2, -1), keepdims=True, initial=1e-30)
    cells = np.rint(weights / peaks * 255).astype(np.uint8)
    return {"size": cells.shape[-1], "cells": cells, "peaks": peaks}


def ranking(query: Query) -> dict[str, Any]:
    """Each head's attention to a word, as `analyze attention` measures it for a target."""
    view = query.view
    keys = chosen_tokens(query)
    queries = np.setdiff1d(np.flatnonzero(~view.special(query.row)), keys) if len(keys) else keys
    if view.info.causal:
        queries = queries[queries > keys.max(initial=0)]
    sums = _every_head(
        query, lambda weights: weights[..., keys][..., queries, :].sum(axis=(-2, -1))
    )
    return {"queries": len(queries), "received": sums / max(len(queries), 1)}
