"""Find target words in a sentence."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache

from layerbank.data.raw import MAX_MATCHES, RowError
from layerbank.data.table import Span
from layerbank.data.targets import _german
from layerbank.data.targets.languages import function_words
from layerbank.data.targets.lemmas import (
    forms_among,
    idiom_words,
    known_forms,
    regular_forms,
    same_word,
)
from layerbank.data.targets.words import Text, fold, is_unspaced, split_words
from layerbank.messages import quoted

_SLACK = 6  # how many words may come between the words of an idiom: "blew the long-awaited final whistle"


@dataclass(frozen=True)
class Located:
    spans: tuple[Span, ...]
    how: str  # "only" match, chosen by "context" (the idiom or the other targets), or simply the "first"
    inflected: bool


def locate(
    sentence: str, targets: Sequence[str], *, idiom: str = "", language: str = "en"
) -> Located:
    """One span for each target, in their order, no two overlapping."""
    text = Text.of(sentence)
    words = [fold(target).strip() for target in targets]
    pools = []  # [target][match]
    for target, word in zip(targets, words, strict=True):
        pool = _candidates(text, word, idiom, language, words.count(word)) if word else []
        if language == "de" and not " ".join(targets).islower():
            pool = _same_case(text, pool, target, words.count(word))
        if not pool:
            raise RowError(f"the target {quoted(target)} is not in the text")
        pools.append(pool)
    if len(pools) == 1 and len(pools[0]) == 1:
        chosen, how = pools[0], "only"
    else:
        chosen, how = _choose(text, words, pools, idiom, language)
    inflected = any(
        text.folded[start:end] != word for word, (start, end) in zip(words, chosen, strict=True)
    )
    return Located(tuple(text.span(match) for match in chosen), how, inflected)


def _candidates(text: Text, word: str, idiom: str, language: str, needed: int) -> list[Span]:
    """The whole word; failing that, its other forms; failing that, in Japanese and the like, a substring."""
    exact = text.find(word)
    if len(exact) >= needed and not idiom:
        return _few(exact, word)
    others = _find_forms(text, known_forms(word, language, text.compounds))
    if is_unspaced(word):
        others = _find_forms(text, (word, *known_forms(word, language)))
    elif not others and (len(exact) < needed or language != "en"):
        others = _find_forms(text, forms_among(word, text.words, language))
        if language == "de":
            others = sorted({*others, *_separated(text, word)})
        if len({*exact, *others}) < needed:
            others = sorted({*others, *_find_forms(text, regular_forms(word, language))})
    others = _few([match for match in others if match not in exact], word)
    if others and len(_few(exact, word)) >= needed:
        # In "a blow to those who blew the whistle", the idiom knows better than the spelling.
        best = max(_fit(text, match, word, idiom, language)[0] for match in exact)
        others = [match for match in others if _fit(text, match, word, idiom, language)[0] > best]
    return _few(sorted(exact + others), word)


def _separated(text: Text, word: str) -> list[Span]:
    """The verb of "hält den Atem an" for "anhalten": a form of it, with the particle ending its clause."""
    matches = []
    for particle, verb in _german.splits(word):
        if particle in text.words:
            rest = re.compile(
                rf"[^.!?;]{{0,300}}?\b{particle}\b(?!\s*(?!und\b|oder\b|wie\b|als\b)\w)"
            )
            forms = _find_forms(text, (verb, *forms_among(verb, text.words, "de")))
            matches += [match for match in forms if rest.match(text.folded, match[1])]
    return matches


def _same_case(text: Text, pool: list[Span], target: str, needed: int) -> list[Span]:
    """A capital tells a German noun from a verb, "Stand" from "stand", unless it begins a sentence."""
    alike = []
    for match in pool:
        start = text.span(match)[0]
        begins = not text.original[max(start - 4, 0) : start].rstrip()[-1:].isalnum()
        if text.original[start].isupper() == target[0].isupper() or (
            begins and target[0].islower()
        ):
            alike.append(match)
    return alike if len(alike) >= needed else pool


def occurrences(text: Text, word: str, language: str) -> list[Span]:
    """Every match of the folded `word`, in any of its forms."""
    if language == "en" or is_unspaced(word):
        others = known_forms(word, language, text.compounds)
    else:
        others = forms_among(word, text.words, language)
    return _find_forms(text, (word, *others))


def _few(matches: list[Span], word: str) -> list[Span]:
    if len(matches) > MAX_MATCHES:
        raise RowError(
            f"the target {quoted(word)} occurs more than {MAX_MATCHES} times; say which with `spans`"
        )
    return matches


def _find_forms(text: Text, forms: Sequence[str]) -> list[Span]:
    ends: dict[int, int] = {}
    for form in forms:
        if form in text.folded:
            for start, end in text.find(form, whole=False):
                ends[start] = max(end, ends.get(start, 0))
    return sorted(ends.items())


@lru_cache(maxsize=2**14)
def _pattern(idiom: str) -> list[str]:
    return split_words(fold(idiom) if is_unspaced(idiom) else " ".join(idiom_words(idiom)))


def _fit(
    text: Text, match: Span, word: str, idiom: str, language: str, ignore: Sequence[str] = ()
) -> tuple[float, float]:
    """How much of the idiom stands around `match`: its content words, then its function words."""
    pattern, here, head = _pattern(idiom), text.position(match), split_words(word)[:1]
    best = (0.0, 0.0)
    for place in (
        i for i, part in enumerate(pattern) if head and same_word(part, head[0], language)
    ):
        content = function = 0.0
        for i, part in enumerate(pattern):
            if i == place or any(same_word(part, other, language) for other in ignore):
                continue
            expected = here + i - place
            slack = 1 if part in function_words(language) else _SLACK
            near = range(max(expected - slack, 0), min(expected + slack + 1, len(text.words)))
            gaps = [
                abs(j - expected)
                for j in near
                if j != here and same_word(text.words[j], part, language)
            ]
            score = 1 / (1 + min(gaps)) if gaps else 0.0
            if part in function_words(language):
                function += score
            else:
                content += score
        best = max(best, (content, function))
    return best


def _choose(
    text: Text, words: list[str], pools: list[list[Span]], idiom: str, language: str
) -> tuple[list[Span], str]:
    """The matches that lie inside the idiom, then nearest each other, then in the order given, then first."""
    rarest = min(range(len(pools)), key=lambda i: len(pools[i]))
    # Two targets are few enough to try every pair; more are gathered around the rarest.
    if len(pools) == 2 and words[0] != words[1]:
        options = [[a, b] for a in pools[0] for b in pools[1] if a[1] <= b[0] or b[1] <= a[0]]
    else:
        gathered = (_around(words, pools, rarest, anchor) for anchor in pools[rarest])
        options = [
            list(option) for option in sorted({tuple(option) for option in gathered if option})
        ]
    if not options:
        raise RowError(
            f"the text has too few separate matches for the targets {quoted(' '.join(words))}"
        )
    if all(len(pool) == words.count(word) for word, pool in zip(words, pools, strict=True)):
        return options[0], "only"

    fits = {
        match: _fit(text, match, word, idiom, language, ignore=words)
        for word, pool in zip(words, pools, strict=True)
        for match in pool
    }

    def cost(option: list[Span]) -> tuple[float, int, bool, float]:
        positions = [text.position(match) for match in option]
        content, function = (sum(fits[match][kind] for match in option) for kind in (0, 1))
        return -content, max(positions) - min(positions), positions != sorted(positions), -function

    costs = [cost(option) for option in options]
    best = min(costs)
    return options[costs.index(best)], "first" if costs.count(best) > 1 else "context"


def _around(
    words: list[str], pools: list[list[Span]], anchored: int, anchor: Span
) -> list[Span] | None:
    """`anchor` for one target, and for each other target the nearest match that is still free."""
    taken = {anchored: anchor}
    for i, pool in enumerate(pools):
        if i != anchored:
            free = [
                m
                for m in pool
                if all(m[1] <= start or end <= m[0] for start, end in taken.values())
            ]
            if not free:
                return None
            taken[i] = min(free, key=lambda m: max(m[0] - anchor[1], anchor[0] - m[1]))
    chosen = [taken[i] for i in range(len(pools))]
    for word in set(words):  # "eye eye" names its two words from left to right
        places = [i for i, other in enumerate(words) if other == word]
        for i, match in zip(places, sorted(chosen[i] for i in places), strict=True):
            chosen[i] = match
    return chosen
