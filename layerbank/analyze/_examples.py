"""What a dimension responds to: its strongest tokens, each shown in its text."""

from __future__ import annotations

import re

import numpy as np

from layerbank.store import View, arrays

_SHOWN = 3
_CANDIDATES = 30  # since the strongest tokens can share a text
_CONTEXT = 50  # characters to either side


def strongest_in_context(view: View, layer: int, dimensions: np.ndarray) -> np.ndarray:
    """For each of `dimensions`, a cell such as "He [kicked] it. | She [spilled] them."

    Each example is from another text. The cells are empty if the layer has no token vectors.
    """
    cells = np.full(view.info.width, "", object)
    if layer not in arrays.stored_layers(view, "hidden"):
        return cells[dimensions]
    tokens = arrays.strongest(view, layer, np.unique(dimensions), _CANDIDATES)
    tokens["text"] = view.table[view.column].iloc[tokens["row"]].to_numpy()
    shown = tokens.drop_duplicates(["dimension", "text"]).groupby("dimension").head(_SHOWN)
    for dimension, text, start, stop in shown[["dimension", "text", "start", "stop"]].to_numpy():
        separator = " | " if cells[dimension] else ""
        cells[dimension] += separator + _in_context(text, start, stop)
    return cells[dimensions]


def _in_context(text: str, start: int, stop: int) -> str:
    token = text[start:stop]
    if token.strip():  # some tokenizers count the space before a word
        start = stop - len(token.lstrip())
    before = text[:start] if start <= _CONTEXT else "…" + text[start - _CONTEXT : start]
    after = text[stop:] if len(text) - stop <= _CONTEXT else text[stop : stop + _CONTEXT] + "…"
    return re.sub(r"\s+", " ", f"{before}[{text[start:stop]}]{after}")
