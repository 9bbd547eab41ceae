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
    """What the lower-case `word` may have been before folding, or in Swiss German: "strasse", "straße"."""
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
    """simplemma's answers for a lower-case word, in lower case. A German `noun` is listed with a capital."""
    import simplemma

    spellings = [
        spelling.capitalize() if noun else spelling for spelling in _spellings(word, language)
    ]
    try:
        if len(spellings) > 1:
            spellings = [s for s in spellings if simplemma.is_known(s, lang=language)] or spellings[
                :1
            ]
        found = {
            tidy(simplemma.lemmatize(spelling, lang=language)).lower() for spelling in spellings
        }
    except ValueError:  # a language that it has no dictionary for
        return frozenset({word})
    return frozenset(
        found | (_german.strong_infinitives(fold(word)) if language == "de" and not noun else set())
    )


@lru_cache(maxsize=2**18)
def lemmas(word: str, language: str) -> frozenset[str]:
    """Every dictionary form that `word` can stand for: "found" gives "find" and "found"."""
    if language == "en":
        word = word.removesuffix("'s") or word
        if listed := _english_lemmas(word):
            return listed
    if (
        (language == "en" and word in function_words("en"))
        or is_unspaced(word)
        or not any(map(str.isalpha, word))
    ):
        return frozenset({word})
    found = _look_up(word, language) | (
        _look_up(word, language, noun=True) if language == "de" else set()
    )
    return frozenset(map(fold, found))


def known_forms(word: str, language: str, words: Iterable[str] = ()) -> list[str]:
    """The other forms of `word`: in Japanese all, and in English those that a text of `words` may hold.

    LemmInflect's lists of inflections lack forms that its lemmatizer knows, such as "proven" and "lain".
    """
    if japanese.is_japanese(word):
        forms: Iterable[str] = japanese.conjugations(word)
    elif language == "en":
        bases = _english_lemmas(word)
        forms = (
            form for form in (*words, *_CLITICS) if not bases.isdisjoint(_english_lemmas(form))
        )
    else:
        forms = ()
    return [form for form in forms if form != word]


@lru_cache(maxsize=2**16)
def regular_forms(word: str, language: str) -> tuple[str, ...]:
    """Forms by rule, some of which are other words or none. They serve where the dictionary finds nothing."""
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
    return [word for word in (word.strip("'") for word in words) if word]


@lru_cache(maxsize=2**16)
def idiom_words(idiom: str) -> tuple[str, ...]:
    """All the words of an idiom as dictionaries write it, such as "bring (somebody) to one's knees"."""
    return tuple(map(fold, _written_words(idiom)))


def _content(written: Sequence[str], language: str) -> list[str]:
    if language in ("fr", "it"):
        written = [_ELIDED.sub("", word.lower()) for word in written]
    return [word for word in written if fold(word) not in function_words(language)]


def content_words(idiom: str, language: str = "en") -> list[str]:
    """The words that carry an idiom. For one such as "out and about", all of them."""
    return [fold(word) for word in _content(_written_words(idiom), language)] or list(
        idiom_words(idiom)
    )


@lru_cache(maxsize=2**16)
def dictionary_forms(target: str, idiom: str, language: str) -> str:
    """A `lemmas` cell. Where nothing tells two readings apart it holds both, so that no fold can leak."""
    written = tidy(target).split() or _written_words(idiom)
    written = (_content(written, language) or written)[:MAX_TARGETS]
    words, context = [fold(word) for word in written], idiom_words(idiom)
    forms: list[str] = []
    for word, spelt in zip(words, written, strict=True):
        if japanese.is_japanese(word):
            stems = (
                other
                for other in context
                if word.startswith((other, *known_forms(other, language)))
            )
            forms.append(max(stems, key=len, default=word))
            continue
        choices = lemmas(word, language)
        if language != "en" and not is_unspaced(word):
            choices = _written_lemmas(spelt, written, language)
            choices |= {other for other in context if word in regular_forms(other, language)} - {
                word
            }
        if named := {
            choice for choice in choices if fold(choice) in context and fold(choice) != word
        }:
            choices = frozenset(named)
        elif language == "en" and word in (context or words)[1:]:
            # Verbs come first in an idiom, so "ground" in "break ground" is no form of "grind".
            choices = (
                frozenset(lemma for part, lemma in _readings(word) if part != "VERB") or choices
            )
        forms += sorted(choices)
    return " ".join({fold(form): form for form in forms}.values())


def _written_lemmas(word: str, phrase: Sequence[str], language: str) -> frozenset[str]:
    """In German, a capital tells a noun from a verb, if the phrase has both kinds of word."""
    lower = word.lower() if language != "tr" else fold(word)
    if language != "de":
        # A Dutch infinitive is often also a plural, and simplemma then gives only the noun.
        return _look_up(lower, language) | (
            {lower} if language == "nl" and lower.endswith("en") else set()
        )
    if any(map(str.istitle, phrase)) and not all(map(str.istitle, phrase)):
        found = _look_up(lower, language, noun=word.istitle())
        # simplemma derives some nouns from a longer word, such as "Löffel" from "Löffeln".
        return frozenset(
            lower if word.istitle() and form.startswith(lower) else form for form in found
        )
    return _look_up(lower, language) | _look_up(lower, language, noun=True)
