"""Character offsets for tokenizers that give none, such as Japanese BERT's."""

from __future__ import annotations

import unicodedata
from collections.abc import Sequence
from functools import cache

_UNSEEN = ("Mn", "Cc", "Cf", "Zs", "Zl", "Zp")
# XLM and FlauBERT's tokenizers exchange these among themselves.
_PUNCTUATION = str.maketrans(dict.fromkeys("'`´‘’‚“”„«»", '"') | dict.fromkeys("–—", "-"))


@cache
def _fold(character: str) -> str:
    """What is left of a character whichever way a tokenizer normalises it."""
    plain = unicodedata.normalize("NFKD", character.translate(_PUNCTUATION))
    parts = unicodedata.normalize("NFKD", plain.casefold()).translate(_PUNCTUATION)
    return "".join(
        part for part in parts if unicodedata.category(part) not in _UNSEEN and part != "\ufffd"
    )


def _surface(piece: str) -> str:
    for mark in ("##", "▁"):
        if piece != "##":
            piece = piece.removeprefix(mark)
    return "".join(map(_fold, piece.removesuffix("</w>").removesuffix("@@")))


def align(text: str, pieces: Sequence[str | None]) -> list[tuple[int, int]] | None:
    """Each piece's span, or None unless exactly one alignment spells out the whole text.

    None among the pieces is the unknown token, which stands for one or more characters.
    """
    origins = [offset for offset, character in enumerate(text) for _ in _fold(character)]
    folded = "".join(map(_fold, text))
    surfaces = [None if piece is None else _surface(piece) for piece in pieces]
    # The positions at which each piece can begin, given the pieces before it.
    reachable: list[Sequence[int]] = [[0]]
    for surface in surfaces:
        starts = reachable[-1]
        if not starts:
            return None
        if surface is None:
            reachable.append(range(starts[0] + 1, len(folded) + 1))
        else:
            reachable.append(
                [start + len(surface) for start in starts if folded.startswith(surface, start)]
            )
    if len(folded) not in reachable[-1]:
        return None
    spans = []
    stop = len(folded)
    for surface, starts in zip(reversed(surfaces), reversed(reachable[:-1]), strict=True):
        options = (
            [start for start in starts if start < stop]
            if surface is None
            else [stop - len(surface)]
        )
        if len(options) != 1:
            return None
        start = options[0]
        spans.append((origins[start], origins[stop - 1] + 1) if start < stop else (0, 0))
        stop = start
    return spans[::-1]
