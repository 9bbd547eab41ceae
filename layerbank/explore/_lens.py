"""How a row's tokens are predicted: each layer's guesses, and each part's share."""

from __future__ import annotations

from typing import Any

import numpy as np

from layerbank.errors import MissingFeatureError
from layerbank.explore._attention import token_labels
from layerbank.explore._query import Query, trouble
from layerbank.explore._rows import page_of
from layerbank.explore._words import chosen_tokens
from layerbank.store import arrays

_PAGE = 500  # tokens

# A byte-level vocabulary writes each byte that is no printable Latin-1 character as one from U+0100
# on.
_TO_BYTES = dict(enumerate([*range(33), *range(127, 161), 173], 256))
_VISIBLE = str.maketrans(" ▁\n\t", "␣␣↵⇥")


def _spelt(tokens: list[str]) -> list[str]:
    text = "".join(tokens)
    is_byte_level = text.count("Ġ") > text.count("▁")  # its space, against SentencePiece's
    if is_byte_level:
        encoded = (token.translate(_TO_BYTES).encode("latin-1", "replace") for token in tokens)
        tokens = [token.decode(errors="backslashreplace") for token in encoded]
    return [token.translate(_VISIBLE) for token in tokens]


def lens(query: Query) -> dict[str, Any]:
    """A page of predicted tokens: that with the one at `position`, or with the first of `word`."""
    view = query.view
    i = query.row
    layers = arrays.stored_layers(view, "lens") or view.layers
    answer: dict[str, Any] = {"layers": layers}
    try:
        bits = view.lens(i, layers)
        guesses = view.guesses(i, layers)
    except MissingFeatureError as error:
        if not arrays.stored_layers(view, "attribution"):  # which needs only the tokens
            raise
        answer = {"layers": [], "missing": trouble(error)}
    predicted = np.flatnonzero(~np.isnan(view.surprisal(i))).tolist()
    wanted = chosen_tokens(query).tolist() if query.text("word") else [query.number("position", -1)]
    chosen = next((position for position in wanted if position in predicted), None)
    positions, place = page_of(predicted, chosen, _PAGE)
    if answer["layers"]:
        guesses = guesses[guesses["position"].isin(positions)]
        guesses = guesses.sort_values(["position", "layer", "rank"])
        tokens = view.tokens(i)
        spelt = _spelt([*tokens, *guesses["token"]])
        answer["bits"] = bits[:, positions].T  # [token, layer]
        answer["spelt"] = spelt[: len(tokens)]
        answer["guesses"] = spelt[len(tokens) :]  # [token, layer, rank]
        answer["chances"] = guesses["probability"].to_numpy(np.float32)  # likewise
    answer |= {"chosen": chosen, "positions": positions, "labels": token_labels(view, i)}
    return answer | place


def attribution(query: Query) -> dict[str, Any]:
    layers = arrays.stored_layers(query.view, "attribution") or [
        at for at in query.view.layers if at
    ]
    shares = query.view.attribution(query.row, layers or None)  # [layer, part, token]
    return {
        "layers": layers,
        "shares": shares[:, :, query.among("position", range(shares.shape[-1]))],
    }
