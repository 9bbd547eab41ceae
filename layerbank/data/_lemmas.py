"""Dictionary forms: LemmInflect's lexicon for English, and simplemma for what that does not know.

simplemma alone gives one answer a word, so it leaves "broke", "shot" and "left" as they are.
Both are loaded on first use. All words here are folded.
"""

from __future__ import annotations

import gzip
import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from functools import cache, lru_cache
from importlib.util import find_spec
from pathlib import Path

from layerbank.data import _japanese
from layerbank.data._words import fold, is_unspaced

_FUNCTION_WORDS = """
a an the some any no every each all both this that these those and or but nor so as if than then when while
of in on at to for with by from into onto upon over under up down out off about around round through across
along against between among behind before after above below beyond within without like near per via away
i me my mine myself you your yours yourself he him his himself she her hers herself it its itself we us our
ourselves own they them their themselves one ones oneself someone somebody something anyone anybody anything
sb sth pron who what which where how there here be am is are was were been being not n't never too very
's 're 've 'll 'd can't don't won't isn't ain't doesn't will would shall should could must might
"""
FUNCTION_WORDS = frozenset(_FUNCTION_WORDS.split())
_LANGUAGES = {"": "en", "english": "en", "eng": "en", "portuguese": "pt", "german": "de", "french": "fr"}
_LANGUAGES |= {"spanish": "es", "italian": "it", "dutch": "nl", "russian": "ru", "japanese": "ja"}


@lru_cache(maxsize=1024)
def language_code(cell: str) -> str:
    """The code for a `language` cell such as EN or pt-BR. English where there is none."""
    code = re.split(r"[-_]", cell.strip().casefold())[0]
    return _LANGUAGES.get(code, code)


@cache
def _english() -> tuple[dict[str, list[tuple[str, str]]], dict[str, list[str]]]:
    """Each word's (part of speech, lemma) readings, and each lemma's words."""
    # The lexicon is read as a file because importing lemminflect imports spaCy, and with it torch,
    # wherever those are installed.
    spec = find_spec("lemminflect")
    if spec is None or spec.origin is None:
        raise ModuleNotFoundError("No module named 'lemminflect'")
    lexicon = Path(spec.origin).parent / "resources" / "lemma_lu.csv.gz"
    readings, forms = defaultdict(list), defaultdict(list)
    for line in gzip.decompress(lexicon.read_bytes()).decode().lower().splitlines():
        word, part, lemmas = line.split(",")
        for lemma in lemmas.split("/"):
            readings[word].append((part, lemma))
            forms[lemma].append(word)
    return dict(readings), dict(forms)


@lru_cache(maxsize=2**18)
def _guess(word: str, language: str) -> str:
    import simplemma

    try:
        return fold(simplemma.lemmatize(word, lang=language))
    except ValueError:  # a language that it has no dictionary for
        return word


@lru_cache(maxsize=2**18)
def lemmas(word: str, language: str) -> frozenset[str]:
    """Every dictionary form that `word` can stand for: "found" gives "find" and "found"."""
    if language == "en":
        word = word.removesuffix("'s") or word
        if readings := _english()[0].get(word):
            return frozenset(lemma for _, lemma in readings)
    if word in FUNCTION_WORDS or is_unspaced(word) or not any(map(str.isalpha, word)):
        return frozenset({word})
    return frozenset({_guess(word, language)})


@lru_cache(maxsize=2**16)
def known_forms(word: str, language: str) -> tuple[str, ...]:
    """The other forms of `word`, as far as they can be listed: only in English and Japanese."""
    if _japanese.is_japanese(word):
        forms: Iterable[str] = _japanese.conjugations(word)
    elif language == "en":
        readings, words = _english()
        forms = sorted({form for _, lemma in readings.get(word, ()) for form in words[lemma]})
    else:
        forms = ()
    return tuple(form for form in forms if form != word)


@lru_cache(maxsize=2**18)
def same_word(a: str, b: str, language: str) -> bool:
    return a == b or not (lemmas(a, language) | {a}).isdisjoint(lemmas(b, language) | {b})


def forms_among(word: str, words: Iterable[str], language: str) -> list[str]:
    """Those of a sentence's `words` that are other forms of `word`."""
    return sorted({other for other in words if other != word and same_word(word, other, language)})


@lru_cache(maxsize=2**16)
def idiom_words(idiom: str) -> tuple[str, ...]:
    """All the words of an idiom as dictionaries write it, such as "bring (somebody) to one's knees"."""
    words: list[str] = []
    for part in re.split(r"[\s_/,;:.!?()\[\]\"-]+", fold(idiom)):
        words += _japanese.content_words(part) if _japanese.is_japanese(part) else [part.removesuffix("'s")]
    return tuple(word for word in (word.strip("'") for word in words) if word)


def content_words(idiom: str) -> list[str]:
    """The words that carry an idiom. For one such as "out and about", all of them."""
    words = idiom_words(idiom)
    return [word for word in words if word not in FUNCTION_WORDS] or list(words)


def dictionary_forms(words: Sequence[str], idiom: str, language: str) -> str:
    """A `lemmas` cell. Where nothing tells two readings apart it holds both, so that no fold can leak."""
    context = idiom_words(idiom)
    forms: list[str] = []
    for word in words:
        if _japanese.is_japanese(word):
            stems = (other for other in context if word.startswith((other, *known_forms(other, language))))
            forms.append(max(stems, key=len, default=word))
            continue
        choices = lemmas(word, language)
        if named := choices.intersection(context) - {word}:
            choices = named
        elif language == "en" and word in (context or words)[1:]:
            # Verbs come first in an idiom, so "ground" in "break ground" is no form of "grind".
            readings = _english()[0].get(word, ())
            choices = frozenset(lemma for part, lemma in readings if part != "verb") or choices
        forms += sorted(choices)
    return " ".join(dict.fromkeys(forms))
