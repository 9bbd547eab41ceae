"""The sentences of a corpus that can show a word outside an idiom."""

from __future__ import annotations

import zlib
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from layerbank.data.schema import TEXT_COLUMNS
from layerbank.data.table import Dataset, Span, column_cells
from layerbank.data.targets.languages import language_code
from layerbank.data.targets.lemmas import content_words, idiom_words, lemmas
from layerbank.data.targets.locate import occurrences
from layerbank.data.targets.words import Text, split_words

_LENGTH_RATIO = 2  # a control is at most this many times longer or shorter than the sentence
_SLACK = 3  # words that may be added inside an idiom
# These come and go in an idiom, so their absence proves nothing.
_OPTIONAL = {
    *("a", "an", "the", "be", "to"),
    *("one", "someone", "somebody", "something", "pron", "sb", "sth"),
    *("my", "your", "his", "her", "its", "our", "their"),
}

Idiom = tuple[str, str]  # with its language


def row_idioms(table: pd.DataFrame) -> list[Idiom]:
    languages = map(language_code, column_cells(table, "language"))
    return list(zip(column_cells(table, "idiom"), languages, strict=True))


@dataclass
class Pool:
    texts: list[Text]
    lengths: np.ndarray  # [text], in words
    having: dict[str, list[int]]  # the texts with a word
    figurative: list[set[str]]  # [text]: the words of the idioms that it is known to use or reword
    idioms: dict[str, set[str]]  # the known idioms with a word, by its dictionary form
    _plain: dict[tuple[int, str], Span | None] = field(default_factory=dict)

    @classmethod
    def of(cls, corpus: Dataset, other_idioms: Iterable[Idiom], seed: int) -> Pool:
        known = {*row_idioms(corpus.table), *other_idioms}
        forms = {idiom: _all_forms(*idiom) for idiom in known}
        idioms = defaultdict(set)
        for (idiom, _), words in forms.items():
            for word in words:
                idioms[word].add(idiom)
        figurative = _figurative_words(corpus, forms)

        def lot(text: str) -> tuple[int, str]:
            """The seed thereby chooses among sentences of one length."""
            return zlib.crc32(f"{text} {seed}".encode()[::-1]), text

        shuffled = sorted(figurative, key=lot)
        texts = list(map(Text.of, shuffled))
        having = defaultdict(list)
        for index, text in enumerate(texts):
            for word in set(text.words):
                having[word].append(index)
        lengths = np.array([len(text.words) for text in texts], dtype=int)
        return cls(texts, lengths, having, [figurative[text] for text in shuffled], idioms)

    def candidates(self, word: str, length: int, language: str) -> Iterator[tuple[Text, Span]]:
        """The texts with the folded `word` once and in no known idiom, nearest in length first."""
        having_parts = (self.having.get(part, []) for part in split_words(word))
        indices = np.array(min(having_parts, key=len, default=[]), dtype=int)
        lengths = self.lengths[indices]
        is_similar = (lengths <= length * _LENGTH_RATIO) & (lengths * _LENGTH_RATIO >= length)
        nearest_first = np.argsort(abs(lengths[is_similar] - length), kind="stable")
        for index in indices[is_similar][nearest_first].tolist():
            if (index, word) not in self._plain:
                self._plain[index, word] = self._plain_use(index, word, language)
            if match := self._plain[index, word]:
                yield self.texts[index], match

    def _plain_use(self, index: int, word: str, language: str) -> Span | None:
        text = self.texts[index]
        forms = _forms(word, language)
        matches = text.find(word, whole=False)
        if len(matches) != 1 or forms & self.figurative[index]:
            return None
        for idiom in set().union(*(self.idioms.get(form, ()) for form in forms)):
            if _needed(idiom, word, language) and has_idiom(text, matches[0], idiom, language):
                return None
        return matches[0]


def has_idiom(text: Text, match: Span, idiom: str, language: str) -> bool:
    """Whether the rest of the idiom stands near `match`, in any order and form."""
    here = text.position(match)
    reach = len(split_words(" ".join(idiom_words(idiom)))) + _SLACK

    def is_near(word: str) -> bool:
        places = map(text.position, occurrences(text, word, language))
        return any(abs(place - here) <= reach for place in places)

    start, end = match
    return all(map(is_near, _needed(idiom, text.folded[start:end], language)))


def _figurative_words(corpus: Dataset, forms: dict[Idiom, set[str]]) -> dict[str, set[str]]:
    """For each of the corpus's texts, the words of the idioms that it is known to use or reword."""
    table = corpus.table
    bad = {bad.row for bad in corpus.bad_rows}
    labels = column_cells(table, "label")
    idioms = row_idioms(table)
    figurative: dict[str, set[str]] = {}
    for column in TEXT_COLUMNS:
        for row, text in enumerate(column_cells(table, column)):
            if not text or row in bad:
                continue
            words = figurative.setdefault(text, set())
            if not (column.startswith("literal") or labels[row] == "literal"):
                words |= forms[idioms[row]]
    return figurative


def _forms(word: str, language: str) -> frozenset[str]:
    return lemmas(word, language) | {word}


def _all_forms(idiom: str, language: str) -> set[str]:
    return {form for word in idiom_words(idiom) for form in _forms(word, language)}


def _needed(idiom: str, word: str, language: str) -> list[str]:
    """What turns `word` into the idiom: its other content words, or else such as "by" (heart)."""
    forms = _forms(word, language)
    rest = [other for other in idiom_words(idiom) if forms.isdisjoint(_forms(other, language))]
    content = content_words(idiom, language)
    other_content = [other for other in rest if other in content]
    return other_content or [other for other in rest if other not in _OPTIONAL]
