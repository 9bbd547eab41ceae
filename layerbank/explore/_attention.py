"""The answers about a row's attention: one head in full, and every head in brief."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from layerbank.explore._query import Query
from layerbank.explore._rows import attending
from layerbank.explore._words import chosen_tokens, word_tokens
from layerbank.store import View, arrays

_THUMBNAIL = 32
_CELLS_A_READ = 2**24


@dataclass(frozen=True)
class _Unit:
    """A token or a word: one query and one key of what is drawn."""

    label: str
    tokens: list[int]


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


def _units(query: Query) -> list[_Unit]:
    view = query.view
    i = query.row
    units = [_Unit(label, [token]) for token, label in enumerate(token_labels(view, i))]
    if query.text("unit") == "words":
        text = view.table[view.column].iat[i]
        distinct = dict(
            word_tokens(view, i)
        ).items()  # words that share a span would count it twice
        words = [
            _Unit(text[slice(*span)], tokens.tolist()) for span, tokens in distinct if len(tokens)
        ]
        used = {token for word in words for token in word.tokens}
        # A token of no word stands for itself, so that none of a query's weight is lost.
        units = sorted(
            words + [unit for unit in units if unit.tokens[0] not in used], key=lambda x: x.tokens
        )
    hidden = view.special(i) & (query.text("special") == "hide")
    return [unit for unit in units if not hidden[unit.tokens[0]]]


def _between(weights: np.ndarray, units: list[_Unit]) -> np.ndarray:
    """[..., query, key] from tokens to units: a unit's keys are summed, its queries averaged."""
    if all(len(unit.tokens) == 1 for unit in units):
        tokens = [unit.tokens[0] for unit in units]
        return weights[..., tokens, :][..., tokens]
    member = np.zeros((len(units), weights.shape[-1]), np.float32)
    for at, unit in enumerate(units):
        member[at, unit.tokens] = 1
    return (member / member.sum(axis=1, keepdims=True)) @ np.ascontiguousarray(weights) @ member.T


def head(query: Query) -> dict[str, Any]:
    view = query.view
    i = query.row
    units = _units(query)
    number = query.among("head", range(1, view.info.heads + 1))  # from 1, as in the result tables
    weights = view.attention(i, [query.number("layer")])[0, number - 1]  # [query, key]
    special = view.special(i)
    tokens = view.tokens(i)
    targets = {token for target in view.target_tokens(i) for token in target.tolist()}

    def describe(unit: _Unit) -> dict[str, Any]:
        return {
            "label": unit.label,
            "tokens": [tokens[token] for token in unit.tokens],
            "special": bool(special[unit.tokens[0]]),
            "target": not targets.isdisjoint(unit.tokens),
        }

    answer = {"units": list(map(describe, units)), "weights": _between(weights, units)}
    has_context = arrays.contexts(view.take([i]))[0] or arrays.schema(view).conversations
    if has_context and not view.info.pair:  # a pair's context is among the tokens
        # A row of weights can sum to less than 1. The rest went to the context.
        rest = np.clip(1 - weights.sum(axis=1), 0, 1)  # [query]
        answer["context"] = [float(rest[unit.tokens].mean()) for unit in units]
    return answer


def _thumbnails(weights: np.ndarray) -> np.ndarray:
    """[..., query, key] as bytes, each head against its own largest weight."""
    count = weights.shape[-1]
    if count > _THUMBNAIL:  # by the maximum, since a mean would wipe out a thin diagonal
        cuts = np.arange(_THUMBNAIL) * count // _THUMBNAIL
        weights = np.maximum.reduceat(np.maximum.reduceat(weights, cuts, axis=-1), cuts, axis=-2)
    largest = weights.max(axis=(-2, -1), keepdims=True, initial=1e-30)
    return np.rint(weights / largest * 255).astype(np.uint8)


def _every_head(query: Query, reduce: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
    """`reduce` of the row's [layer, head, query, key], which is read a few layers at a time."""
    view = query.view
    i = query.row
    layers = query.shelf.kept(attending, query.view)
    step = max(_CELLS_A_READ // (view.info.heads * len(view.special(i)) ** 2), 1)
    lots = [layers[at : at + step] for at in range(0, len(layers), step)]
    return np.concatenate([reduce(view.attention(i, lot)) for lot in lots])


def grid(query: Query) -> dict[str, Any]:
    units = _units(query)
    cells = _every_head(query, lambda weights: _thumbnails(_between(weights, units)))
    return {"size": cells.shape[-1], "cells": cells}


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
