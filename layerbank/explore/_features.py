"""The answers about single dimensions of a site: neurons, or the features of a derived site."""

from __future__ import annotations

from typing import Any

import numpy as np

from layerbank.explore._attention import token_labels
from layerbank.explore._query import Query
from layerbank.explore._rows import summaries
from layerbank.explore._words import chosen_tokens
from layerbank.store import View

_MOST_ACTIVE = 12
_EXAMPLES = 20


def _trimmed(text: str, start: int, stop: int) -> tuple[int, int]:
    """A token's span without the white space around it. One of white space alone stays whole."""
    characters = text[start:stop]
    if not characters.strip():
        return start, stop
    return stop - len(characters.lstrip()), start + len(characters.rstrip())


def _tokens(view: View, i: int) -> list[dict[str, Any]]:
    """The text's own tokens. Those with no visible characters to themselves have a `label`."""
    text = view.table[view.column].iat[i]
    spans = [_trimmed(text, *span) for span in view.token_spans(i)]
    owners = np.zeros(len(text), int)  # [character]
    for start, stop in spans:
        owners[start:stop] += 1
    labels = token_labels(view, i)
    tokens = []
    for position in np.flatnonzero(~view.special(i)).tolist():
        start, stop = spans[position]
        is_plain = text[start:stop].strip() and owners[start:stop].max() == 1
        label = None if is_plain else labels[position]
        tokens.append({"position": position, "start": start, "stop": stop, "label": label})
    return tokens


def _chosen(query: Query, positions: list[int]) -> int:
    """The token at the request's `position`, or else the first of its `word`, or of the text."""
    wanted = [query.number("position", -1)]
    if wanted[0] not in positions and query.text("word"):
        wanted = chosen_tokens(query).tolist()
    return next((position for position in wanted if position in positions), positions[0])


def features(query: Query) -> dict[str, Any]:
    """A row's tokens, the dimensions most active at one, and any `dimension`'s values at all."""
    view = query.view
    i = query.row
    states = view.hidden(i, [query.number("layer")])[0]  # [token, width]
    tokens = _tokens(view, i)
    chosen = _chosen(query, [token["position"] for token in tokens])
    values = states[chosen]
    strongest = np.argsort(-values, kind="stable")[:_MOST_ACTIVE]
    active = strongest[values[strongest] > 0].tolist()
    answer = {
        "tokens": tokens,
        "chosen": {"position": chosen, "label": token_labels(view, i)[chosen]},
        "active": [{"dimension": at, "value": float(values[at])} for at in active],
    }
    if query.text("dimension"):
        answer["values"] = states[:, query.among("dimension", range(view.info.width))]
    return answer


def examples(query: Query) -> list[dict[str, Any]]:
    """The tokens of the view at which a dimension is largest, each with its row."""
    view = query.view
    dimension = query.among("dimension", range(view.info.width))
    top = query.shelf.kept(View.top, view, query.number("layer"), dimension, _EXAMPLES)
    rows = summaries(view, top["row"].tolist())
    found = []
    for row, position, value in zip(rows, top["position"], top["value"], strict=True):
        span = _trimmed(row["text"], *view.token_spans(row["row"])[position])
        found.append(row | {"position": position, "span": span, "value": value})
    return found
