"""Find a word table's words in the whole text, where the table gives that too."""

from __future__ import annotations

import re
from bisect import bisect_left, bisect_right
from collections.abc import Sequence
from contextlib import suppress
from itertools import groupby, pairwise
from operator import itemgetter

import regex

from layerbank.data.raw import MAX_CHARACTERS, RowError, align
from layerbank.data.spacing import join_words, needs_space
from layerbank.data.table import Span
from layerbank.data.targets.words import Text, fold, is_unspaced
from layerbank.messages import quoted

_OUTER_PUNCTUATION = regex.compile(r"^\p{P}+|\p{P}+$")

Matches = list[list[Span]]  # [word][match]


def holds_whole_texts(cells: Sequence[str], words: Sequence[str]) -> bool:
    """Whether most cells have their row's word and more, and so are no number or name of a text."""
    filled = holding = 0
    for cell, word in zip(cells, words, strict=True):
        filled += bool(cell)
        holding += len(cell) > len(word) and _core(word) in fold(cell)
    return 2 * holding > filled and any(" " in cell or is_unspaced(cell) for cell in cells)


def whole_text(cells: Sequence[str], words: Sequence[str]) -> str:
    """The text that the words' cells give. In a story, each word may give only its sentence."""
    sentences: list[str] = []
    start = stop = 0  # the words of the latest sentence
    for cell, run in groupby(cells):
        end = stop + len(list(run))
        if not cell.strip():
            pass  # a sheet may give the sentence only beside its first word
        elif sentences and _is_same_sentence(sentences[-1], cell, words[start:end]):
            sentences[-1] = _fuller(sentences[-1], cell)
        else:
            sentences.append(cell)
            start = stop
        stop = end
    return join_words(sentences, needs_space)[0]


def _is_same_sentence(one: str, other: str, words: Sequence[str]) -> bool:
    """Whether either has the words of both."""
    for sentence in (one, other):
        with suppress(RowError):
            return bool(_earliest(_matches(sentence, words)))
    return False


def _fuller(one: str, other: str) -> str:
    """Of two cells for one sentence, that which holds the other."""
    first = fold(one).split()
    second = fold(other).split()
    if first == second:
        return min(one, other, key=len)
    if first == second[: len(first)]:
        return other
    raise RowError(f"the words give both {quoted(one)} and {quoted(other)} as their sentence")


def locate_words(text: str, words: Sequence[str], places: Sequence[int]) -> list[Span]:
    """The words' spans. The text may have more words. `places` are their numbers, if any."""
    if len(text) > MAX_CHARACTERS:
        raise RowError(
            f"the text has {len(text):,} characters, and the limit is {MAX_CHARACTERS:,}"
        )
    spans = align(text, words)
    if spans:
        return spans
    matches = _matches(text, words)
    numbered = _at_places(text, matches, places)
    if numbered:
        return numbered
    earliest = _earliest(matches)
    latest = _latest(matches)
    if earliest == latest:
        return earliest
    unbroken = [spans for spans in (earliest, latest) if not words_between(text, spans)]
    if len(unbroken) != 1:
        raise RowError("the words fit the whole text in several ways; number them from its start")
    return unbroken[0]


def words_between(text: str, spans: Sequence[Span]) -> list[Span]:
    """The words of the text that lie between those at `spans`."""
    found = []
    for (_, start), (stop, _) in pairwise(spans):
        for match in re.finditer(r"\S+", text[start:stop]):
            is_apart = match.start() > 0 and start + match.end() < stop
            if re.search(r"\w", match[0]) and (is_apart or is_unspaced(match[0])):
                found.append((start + match.start(), start + match.end()))
    return found


def _core(word: str) -> str:
    return fold(_OUTER_PUNCTUATION.sub("", word) or word)


def _matches(text: str, words: Sequence[str]) -> Matches:
    folded = Text.of(text)
    found = {}
    for word in dict.fromkeys(words):
        spellings = filter(None, (fold(word), _core(word)))
        matches = next(filter(None, (folded.find(each, whole=False) for each in spellings)), None)
        if not matches:
            raise RowError(f"the word {quoted(word)} is not in the whole text")
        found[word] = list(map(folded.span, matches))
    return [found[word] for word in words]


def _at_places(text: str, matches: Matches, places: Sequence[int]) -> list[Span]:
    """The matches at which the numbers point, if they count the text's words from 0 or 1."""
    if not places:
        return []
    starts = [word.start() for word in re.finditer(r"\S+", text)]
    readings = []
    for first in (0, 1):
        spans = []
        for candidates, place in zip(matches, places, strict=True):
            if 0 <= place - first < len(starts):
                index = bisect_left(candidates, starts[place - first], key=itemgetter(0))
                span = candidates[min(index, len(candidates) - 1)]
                if bisect_right(starts, span[0]) - 1 == place - first:
                    spans.append(span)
        if len(spans) == len(places):
            readings.append(spans)
    return readings[0] if len(readings) == 1 else []


def _earliest(matches: Matches) -> list[Span]:
    spans: list[Span] = []
    for candidates in matches:
        index = bisect_left(candidates, spans[-1][1] if spans else 0, key=itemgetter(0))
        if index == len(candidates):
            raise RowError("the whole text does not have the words in their order")
        spans.append(candidates[index])
    return spans


def _latest(matches: Matches) -> list[Span]:
    """Only for matches of which `_earliest` has shown that they can be put in order."""
    spans = [matches[-1][-1]]
    for candidates in reversed(matches[:-1]):
        index = bisect_right(candidates, spans[-1][0], key=itemgetter(1))
        spans.append(candidates[index - 1])
    return spans[::-1]
