"""Targets for corpora that mark an idiom's words themselves."""

from __future__ import annotations

import re
from collections.abc import Sequence

import regex

from layerbank.data.table import Span
from layerbank.data.targets._lemmas import content_words, idiom_words, same_word
from layerbank.data.targets._words import fold

_core = regex.compile(r"[\p{L}\p{N}](?:.*[\p{L}\p{N}\p{M}])?")


def flagged_spans(sentence: str, flags: Sequence[bool]) -> list[Span] | None:
    """The flagged words, without the punctuation around them. None unless there is one flag a word."""
    tokens = list(re.finditer(r"\S+", sentence))
    if len(tokens) != len(flags):
        return None
    cores = (_core.search(sentence, *token.span()) for token, flag in zip(tokens, flags, strict=True) if flag)
    return [core.span() for core in cores if core]


def in_idiom_order(sentence: str, spans: Sequence[Span], idiom: str) -> list[Span]:
    """The verb first and the noun last, also in "no moves were made". Text order if a word is foreign."""
    free = dict(enumerate(idiom_words(idiom)))
    places = {}
    for start, end in sorted(spans):
        word = fold(sentence[start:end])
        place = next((place for place, own in free.items() if same_word(word, own, "en")), None)
        if place is None:
            return sorted(spans)
        places[start, end] = place
        del free[place]
    return sorted(places, key=places.__getitem__)


def content_only(sentence: str, spans: Sequence[Span], idiom: str) -> list[Span]:
    """Those of the spans that hold one of the idiom's content words."""
    wanted = content_words(idiom)
    return [
        (start, end)
        for start, end in spans
        if any(same_word(a, b, "en") for a in fold(sentence[start:end]).split("-") for b in wanted)
    ]
