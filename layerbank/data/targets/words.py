"""Words in running text, compared whatever their case, accent encoding or invisible characters."""

from __future__ import annotations

import unicodedata
from bisect import bisect_right
from dataclasses import dataclass
from functools import cached_property, lru_cache

import regex

from layerbank.data.table import Span

# Korean has spaces, but joins its particles to the word.
_UNSPACED = (
    r"[\p{Han}\p{Hiragana}\p{Katakana}ー\p{Hangul}"
    r"\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}\p{Tibetan}]"
)
_SPACED = rf"[[\p{{L}}\p{{Nd}}\p{{Nl}}\p{{M}}]--{_UNSPACED}]"
_unspaced = regex.compile(_UNSPACED)
_letter = regex.compile(r"[\p{L}\p{Nd}\p{Nl}\p{M}]")
_spaced = regex.compile(_SPACED, regex.V1)
_word = regex.compile(rf"{_SPACED}+|{_UNSPACED}", regex.V1)
_hyphenated = regex.compile(r"\b\w++(?:-\w++)+")
_cluster = regex.compile(r"\X")
_invisible = regex.compile(r"\p{Default_Ignorable_Code_Point}")
_name_symbol = regex.compile(r"\+\+|[+#♯](?!\w)")
_PLAIN = str.maketrans("’‘ʼ´‐‑\u200b", "''''-- ")


@lru_cache(maxsize=65_536)
def _tidy_cluster(cluster: str) -> str:
    plain = _invisible.sub("", cluster.translate(_PLAIN))
    normal = unicodedata.normalize("NFKC", plain)
    # As "TM" and "2", the marks of "kettle™" and "kettle²" would join the word, as in "CO₂".
    first = plain[:1]
    is_mark = first and unicodedata.category(first) in ("So", "No") and not "₀" <= first <= "₉"
    return plain if is_mark and not is_unspaced(normal) else normal


@lru_cache(maxsize=65_536)
def _fold_cluster(cluster: str) -> str:
    folded = _tidy_cluster(_tidy_cluster(cluster.replace("ı", "i")).casefold())
    return folded.replace("i\u0307", "i")  # Turkish İ


def tidy(text: str) -> str:
    """As `fold`, but with the letter case, and such letters as ß, left as they are written."""
    return text if text.isascii() else "".join(map(_tidy_cluster, _cluster.findall(text)))


def fold(text: str) -> str:
    """One spelling for all the ways to write `text` that a reader would call the same."""
    return text.lower() if text.isascii() else "".join(map(_fold_cluster, _cluster.findall(text)))


def is_unspaced(word: str) -> bool:
    """Whether `word` is in a script where white space does not mark the ends of words."""
    return not word.isascii() and _unspaced.search(word) is not None


def split_words(folded: str) -> list[str]:
    """Runs of letters and digits. In a script without spaces, each character counts as a word."""
    return _word.findall(folded)


def splits_word(text: str, offset: int) -> bool:
    return 0 < offset < len(text) and _joined(text[offset], text[offset - 1], whole=False)


@dataclass(frozen=True)
class Text:
    """A text to search. Offsets are into `folded`, and `span` takes them back to the original."""

    original: str
    folded: str
    starts: dict[int, int] | None  # None where both have the same offsets
    ends: dict[int, int] | None

    @classmethod
    def of(cls, original: str) -> Text:
        if original.isascii():
            return cls(original, original.lower(), None, None)
        clusters = _cluster.findall(original)
        pieces = list(map(_fold_cluster, clusters))
        folded = "".join(pieces)
        if len(original) == len(clusters) == len(folded) and all(pieces):
            return cls(original, folded, None, None)
        starts = {}
        ends = {}
        in_folded = in_original = 0
        for cluster, piece in zip(clusters, pieces, strict=True):
            if piece:
                starts[in_folded] = in_original
                ends[in_folded + len(piece)] = in_original + len(cluster)
            in_folded += len(piece)
            in_original += len(cluster)
        return cls(original, folded, starts, ends)

    def span(self, match: Span) -> Span:
        if self.starts is None or self.ends is None:
            return match
        return self.starts[match[0]], self.ends[match[1]]

    @cached_property
    def words(self) -> list[str]:
        return split_words(self.folded)

    @cached_property
    def compounds(self) -> set[str]:
        """The words, and those that a hyphen joins, as in "re-did"."""
        return {*self.words, *(_hyphenated.findall(self.folded) if "-" in self.folded else ())}

    @cached_property
    def word_starts(self) -> list[int]:
        return [match.start() for match in _word.finditer(self.folded)]

    def position(self, match: Span) -> int:
        """The number of the word in which `match` begins."""
        return max(bisect_right(self.word_starts, match[0]) - 1, 0)

    def find(self, word: str, *, whole: bool = True) -> list[Span]:
        """Where the folded `word` stands: as a whole word, or else wherever its script allows."""
        matches = []
        start = self.folded.find(word)
        while start >= 0:
            end = start + len(word)
            if self._is_word(start, end, whole):
                matches.append((start, end))
                start = self.folded.find(word, end)
            else:
                start = self.folded.find(word, start + 1)
        return matches

    def _is_word(self, start: int, end: int, whole: bool) -> bool:
        if self.starts is not None and self.ends is not None:  # noqa: SIM102
            if start not in self.starts or end not in self.ends:
                return False  # never part of a character, such as a letter without its accent
        text = self.folded
        if start and _joined(text[start], text[start - 1], whole):
            return False
        if end < len(text) and _joined(text[end - 1], text[end], whole):
            return False
        if _name_symbol.match(text, end):
            return False  # "C" is no word in "C++" or "C#"
        # "cat" is a word in "cat's", but "won" is none in "won't".
        return not (text[end - 1 : end + 2] == "n't" and not text[end + 2 : end + 3].isalpha())


def _joined(inside: str, outside: str, whole: bool) -> bool:
    """Whether two neighbouring characters belong to one word."""
    if outside == " ":
        return False
    if _spaced.match(inside):
        return _spaced.match(outside) is not None
    return whole and _letter.match(inside) is not None and _letter.match(outside) is not None
