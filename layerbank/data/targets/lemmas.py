"""Dictionary forms: LemmInflect's lexicon for English, and simplemma for what that does not know.

simplemma alone gives one answer a word, so it leaves "broke", "shot" and "left" as they are.
Both are loaded on first use. Words here are folded, unless they are called written.
"""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence
from functools import lru_cache
from itertools import islice, product

from layerbank.data.raw import MAX_TARGETS
from layerbank.data.targets import _german, japanese
from layerbank.data.targets.languages import function_words, with_endings
from layerbank.data.targets.words import fold, is_unspaced, tidy

# Folding merges these letters, but a dictionary lists a word under only one of them.
_UNFOLDED = {"de": ("ss", "ß"), "el": ("σ", "ς"), "grc": ("σ", "ς"), "tr": ("i", "ı")}
_CLITICS = ("'d", "'ll", "'m", "'re", "'s", "'ve")  # words of their own in a tokenized corpus
_ELIDED = re.compile(r"^(?:[cdjlmnst]|qu|un|[a-z]{1,2}ll)'(?=\w{2})(?!un$)")  # l'eau, dell'acqua


@lru_cache(maxsize=2**18)
def _readings(word: str) -> tuple[tuple[str, str], ...]:
    """An English word's parts of speech, each with a lemma."""
    from lemminflect import getAllLemmas

    found = (*getAllLemmas(word).items(), *getAllLemmas(word, "PROPN").items())
    return tuple((part, lemma) for part, listed in found for lemma in listed)


@lru_cache(maxsize=2**18)
def _english_lemmas(word: str) -> frozenset[str]:
    return frozenset(lemma for _, lemma in _readings(word))


def _spellings(word: str, language: str) -> list[str]:
    """What the lower-case `word` may have been before folding: "strasse", "straße"."""
    if language not in _UNFOLDED:
        return [word]
    letters = _UNFOLDED[language]
    if letters[0] == "σ":
        return [re.sub("σ$", "ς", word)]
    first, *rest = word.split(letters[0])
    choices = islice(product(letters, repeat=len(rest)), 64)
    return [first + "".join(map(str.__add__, chosen, rest)) for chosen in choices]


@lru_cache(maxsize=2**18)
def _look_up(word: str, language: str, noun: bool = False) -> frozenset[str]:
    """simplemma's answers for a word, all in lower case. A German `noun` gets its capital."""
    import simplemma

    spellings = _spellings(word, language)
    if noun:
        spellings = [spelling.capitalize() for spelling in spellings]
    try:
        if len(spellings) > 1:
            known = [each for each in spellings if simplemma.is_known(each, lang=language)]
            spellings = known or spellings[:1]
        found = {tidy(simplemma.lemmatize(each, lang=language)).lower() for each in spellings}
    except ValueError:  # a language that it has no dictionary for
        return frozenset({word})
    if language == "de" and not noun:
        found |= _german.strong_infinitives(fold(word))
    return frozenset(found)


@lru_cache(maxsize=2**18)
def lemmas(word: str, language: str) -> frozenset[str]:
    """Every dictionary form that `word` can stand for: "found" gives "find" and "found"."""
    if language == "en":
        word = word.removesuffix("'s") or word
        if listed := _english_lemmas(word):
            return listed
        if word in function_words("en"):
            return frozenset({word})
    if is_unspaced(word) or not any(map(str.isalpha, word)):
        return frozenset({word})
    found = _look_up(word, language)
    if language == "de":
        found |= _look_up(word, language, noun=True)
    return frozenset(map(fold, found))


def known_forms(word: str, language: str, words: Iterable[str] = ()) -> list[str]:
    """The other forms of `word`: in Japanese all, in English those that `words` may hold.

    LemmInflect's lists of inflections lack forms that its lemmatizer knows, such as "lain".
    """
    if japanese.is_japanese(word):
        forms: Iterable[str] = japanese.conjugations(word)
    elif language == "en":
        bases = _english_lemmas(word)
        forms = (form for form in (*words, *_CLITICS) if bases & _english_lemmas(form))
    else:
        forms = ()
    return [form for form in forms if form != word]


@lru_cache(maxsize=2**16)
def regular_forms(word: str, language: str) -> tuple[str, ...]:
    """Forms by rule, for where the dictionary finds nothing. Some are other words, or none."""
    return tuple(_german.regular_forms(word) if language == "de" else with_endings(word, language))


@lru_cache(maxsize=2**18)
def same_word(a: str, b: str, language: str) -> bool:
    return a == b or not (lemmas(a, language) | {a}).isdisjoint(lemmas(b, language) | {b})


def forms_among(word: str, words: Iterable[str], language: str) -> list[str]:
    """Those of a sentence's `words` that are other forms of `word`."""
    return sorted({other for other in words if other != word and same_word(word, other, language)})


def _written_words(idiom: str) -> list[str]:
    words: list[str] = []
    for part in re.split(r"[\s_/,;:.!?()\[\]\"-]+", tidy(idiom)):
        if japanese.is_japanese(part):
            words += japanese.content_words(part)
        else:
            words.append(re.sub("'[sS]$", "", part))
    unquoted = (word.strip("'") for word in words)
    return list(filter(None, unquoted))


@lru_cache(maxsize=2**16)
def idiom_words(idiom: str) -> tuple[str, ...]:
    """All the words of an idiom as dictionaries write it: "bring (somebody) to one's knees"."""
    return tuple(map(fold, _written_words(idiom)))


def _content(written: Sequence[str], language: str) -> list[str]:
    if language in ("fr", "it"):
        written = [_ELIDED.sub("", word.lower()) for word in written]
    return [word for word in written if fold(word) not in function_words(language)]


def content_words(idiom: str, language: str = "en") -> list[str]:
    """The words that carry an idiom. For one such as "out and about", all of them."""
    content = _content(_written_words(idiom), language)
    return list(map(fold, content)) or list(idiom_words(idiom))


@lru_cache(maxsize=2**16)
def dictionary_forms(target: str, idiom: str, language: str) -> str:
    """A `lemmas` cell. It holds both of two readings that nothing tells apart, so no fold leaks."""
    written = tidy(target).split() or _written_words(idiom)
    written = (_content(written, language) or written)[:MAX_TARGETS]
    context = idiom_words(idiom)
    forms: list[str] = []
    for word in written:
        if japanese.is_japanese(fold(word)):
            forms.append(_japanese_lemma(fold(word), context))
        else:
            forms += sorted(_lemmas_in_idiom(word, written, context, language))
    distinct = {fold(form): form for form in forms}
    return " ".join(distinct.values())


def _japanese_lemma(word: str, context: Sequence[str]) -> str:
    """The idiom's word that `word` is a form of."""
    fitting = [other for other in context if word.startswith((other, *known_forms(other, "ja")))]
    return max(fitting, key=len, default=word)


def _lemmas_in_idiom(
    written: str, phrase: Sequence[str], context: Sequence[str], language: str
) -> frozenset[str]:
    """The lemmas of one of `phrase`'s words, less those that the idiom's words rule out."""
    word = fold(written)
    if language == "en" or is_unspaced(word):
        choices = lemmas(word, language)
    else:
        by_rule = {other for other in context if word in regular_forms(other, language)}
        choices = _written_lemmas(written, phrase, language) | (by_rule - {word})
    named = {choice for choice in choices if fold(choice) in context and fold(choice) != word}
    if named:
        return frozenset(named)
    in_order = context or list(map(fold, phrase))
    if language == "en" and word in in_order[1:]:
        # Verbs come first in an idiom, so "ground" in "break ground" is no form of "grind".
        return frozenset(lemma for part, lemma in _readings(word) if part != "VERB") or choices
    return choices


def _written_lemmas(word: str, phrase: Sequence[str], language: str) -> frozenset[str]:
    """In German, a capital tells a noun from a verb, if the phrase has both kinds of word."""
    lower = fold(word) if language == "tr" else word.lower()
    if language == "nl" and lower.endswith("en"):
        # An infinitive is often also a plural, and simplemma then gives only the noun.
        return _look_up(lower, language) | {lower}
    if language != "de":
        return _look_up(lower, language)
    if len(set(map(str.istitle, phrase))) == 1:
        return _look_up(lower, language) | _look_up(lower, language, noun=True)
    if not word.istitle():
        return _look_up(lower, language)
    # simplemma derives some nouns from a longer word, such as "Löffel" from "Löffeln".
    nouns = _look_up(lower, language, noun=True)
    return frozenset(lower if noun.startswith(lower) else noun for noun in nouns)
