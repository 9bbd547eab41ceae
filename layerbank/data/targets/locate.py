"""Find target words in a sentence."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import product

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

# How many words may come between the words of an idiom: "blew the long-awaited final whistle".
_SLACK = 6


@dataclass(frozen=True)
class Located:
    spans: tuple[Span, ...]
    how: str  # the "only" match, chosen by "context" (the idiom, other targets), or the "first"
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
        chosen = pools[0]
        how = "only"
    else:
        chosen, how = _choose(text, words, pools, idiom, language)
    inflected = [text.folded[start:end] for start, end in chosen] != words
    return Located(tuple(text.span(match) for match in chosen), how, inflected)


def _candidates(text: Text, word: str, idiom: str, language: str, needed: int) -> list[Span]:
    """The whole word; else its other forms; else, in Japanese and the like, a substring."""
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
    """For "anhalten", the verb of "hält den Atem an", whose particle ends the clause."""
    matches = []
    for particle, verb in _german.splits(word):
        if particle in text.words:
            clause_end = r"(?!\s*(?!und\b|oder\b|wie\b|als\b)\w)"
            rest = re.compile(rf"[^.!?;]{{0,300}}?\b{particle}\b{clause_end}")
            forms = _find_forms(text, (verb, *forms_among(verb, text.words, "de")))
            matches += [match for match in forms if rest.match(text.folded, match[1])]
    return matches


def _same_case(text: Text, pool: list[Span], target: str, needed: int) -> list[Span]:
    """A capital tells a German noun from a verb, "Stand" from "stand", within a sentence."""
    alike = []
    for match in pool:
        start = text.span(match)[0]
        before = text.original[max(start - 4, 0) : start].rstrip()
        begins_sentence = not before[-1:].isalnum()
        has_same_case = text.original[start].isupper() == target[0].isupper()
        if has_same_case or (begins_sentence and target[0].islower()):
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
            f"the target {quoted(word)} occurs more than {MAX_MATCHES} times; "
            "say which with `spans`"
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
    pattern = _pattern(idiom)
    here = text.position(match)
    head = split_words(word)[:1]
    best = (0.0, 0.0)
    for place, own in enumerate(pattern):
        if not (head and same_word(own, head[0], language)):
            continue
        content = function = 0.0
        for other_place, part in enumerate(pattern):
            if other_place == place or any(same_word(part, other, language) for other in ignore):
                continue
            expected = here + other_place - place
            if part in function_words(language):
                function += _nearness(text, part, expected, here, 1, language)
            else:
                content += _nearness(text, part, expected, here, _SLACK, language)
        best = max(best, (content, function))
    return best


def _nearness(text: Text, word: str, expected: int, taken: int, slack: int, language: str) -> float:
    """1 if `word` is at the position `expected`, less if it is within `slack` of it, else 0."""
    near = range(max(expected - slack, 0), min(expected + slack + 1, len(text.words)))
    gaps = [
        abs(position - expected)
        for position in near
        if position != taken and same_word(text.words[position], word, language)
    ]
    return 1 / (1 + min(gaps)) if gaps else 0.0


def _choose(
    text: Text, words: list[str], pools: list[list[Span]], idiom: str, language: str
) -> tuple[list[Span], str]:
    """The matches inside the idiom, then those nearest each other, in the order given, or first."""
    options = _options(words, pools)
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
        content = sum(fits[match][0] for match in option)
        function = sum(fits[match][1] for match in option)
        width = max(positions) - min(positions)
        is_reordered = positions != sorted(positions)
        return -content, width, is_reordered, -function

    costs = [cost(option) for option in options]
    best = min(costs)
    return options[costs.index(best)], "first" if costs.count(best) > 1 else "context"


def _options(words: list[str], pools: list[list[Span]]) -> list[list[Span]]:
    """Ways to give each target a match of its own."""
    # Two targets are few enough to try every pair; more are gathered around the rarest.
    if len(pools) == 2 and words[0] != words[1]:
        return [list(pair) for pair in product(*pools) if _are_apart(*pair)]
    rarest = min(range(len(pools)), key=lambda target: len(pools[target]))
    gathered = {_around(words, pools, rarest, anchor) for anchor in pools[rarest]}
    return [list(option) for option in sorted(gathered) if option]


def _are_apart(one: Span, other: Span) -> bool:
    return one[1] <= other[0] or other[1] <= one[0]


def _around(
    words: list[str], pools: list[list[Span]], anchored: int, anchor: Span
) -> tuple[Span, ...]:
    """`anchor` for one target, and for each other the nearest free match. Empty if one has none."""
    taken = {anchored: anchor}

    def is_free(match: Span) -> bool:
        return all(_are_apart(match, other) for other in taken.values())

    def distance(match: Span) -> int:
        return max(match[0] - anchor[1], anchor[0] - match[1])

    for target, pool in enumerate(pools):
        if target != anchored:
            free = list(filter(is_free, pool))
            if not free:
                return ()
            taken[target] = min(free, key=distance)
    for word in set(words):  # "eye eye" names its two words from left to right
        alike = [target for target, other in enumerate(words) if other == word]
        taken |= zip(alike, sorted(taken[target] for target in alike), strict=True)
    return tuple(taken[target] for target in range(len(pools)))
