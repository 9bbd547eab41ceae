"""OpenMWE: for each Japanese idiom a file of `LABEL ID LEMMA TEXT`, with <phrases> marked."""

from __future__ import annotations

import lzma
import re
import tarfile
import zlib
from functools import lru_cache
from itertools import accumulate, islice, pairwise, product
from pathlib import Path, PurePosixPath

from layerbank.data.raw import Raw, check_bytes, from_rows
from layerbank.data.readers._corpora import files
from layerbank.data.readers._text import decode, read_bytes, split_lines
from layerbank.data.table import Span, format_spans
from layerbank.data.targets.japanese import conjugations, content_words
from layerbank.errors import LayerbankError
from layerbank.messages import counted
from layerbank.options import Reading

_FILE = r"\d{4}"
_LINE = re.compile(r"([IL]) (\d+) (\S+) (.*)")
# The idioms that are not simply dictionary forms with particles between them.
_WORDS = {
    "一から十まで": "一 十",
    "一杯食う": "一杯 食う",
    "事によると": "事 よる",
    "動きが取れない": "動き 取れる",
    "口をとがらせる": "口 とがる",
    "手が出ない": "手 出る",
    "歯が抜けたよう": "歯 抜ける",
    "火が消えたよう": "火 消える",
    "熱しやすく冷めやすい": "熱する 冷める",
    "目を細くする": "目 細い",
    "芋を洗うよう": "芋 洗う",
    "花を持たせる": "花 持つ",
    "飼い犬に手をかまれる": "飼い犬 手 かむ",
    "首が回らない": "首 回る",
}
# One word that the corpus spells in two ways: the folds must see it as one.
_SPELLINGS = {"つく": "付く", "無い": "ない", "延ばす": "伸ばす"}


def read_openmwe(path: Path, reading: Reading) -> Raw:
    rows: list[tuple[str, ...]] = []
    faults = {}
    unmarked = 0
    for name, data in _contents(path):
        text = decode(name, data, reading.encoding or "euc_jp")
        for number, line in enumerate(split_lines(text), 1):
            if not line.strip():
                continue
            match = _LINE.fullmatch(line)
            if not match:
                raise LayerbankError(
                    f"{name}, line {number}: --format openmwe needs `LABEL ID LEMMA TEXT`."
                )
            label, code, idiom, marked = match.groups()
            sentence, spans, fault = _targets(marked, idiom)
            if fault:
                faults[len(rows)] = fault
            elif "<" not in marked:
                unmarked += 1
            rows.append((f"{code}-{number}", idiom, _lemmas(idiom), label, sentence, spans, "JA"))
    names = ["id", "idiom", "lemmas", "label", "sentence", "spans", "language"]
    raw = from_rows(str(path), names, rows)
    raw.faults |= faults
    if unmarked:
        raw.notes.append(
            f"{counted(unmarked, 'row')} had no marks, so the nearest noun and verb were taken."
        )
    return raw


def _contents(path: Path) -> list[tuple[str, bytes]]:
    """Each idiom's file, in the order of their numbers. An archive is read in place."""
    if path.is_dir() or not {".tar", ".tgz", ".txz"}.intersection(path.suffixes):
        found = files(path, _FILE, "idiom files, named as in D/0016")
        return [(str(file), read_bytes(file)) for file in sorted(found, key=lambda file: file.name)]
    contents = []
    size = 0
    try:
        with tarfile.open(path) as archive:
            for member in archive:
                size += member.size
                check_bytes(str(path), size)
                name = PurePosixPath(member.name).name
                is_idiom = member.isfile() and re.fullmatch(_FILE, name)
                if is_idiom and (file := archive.extractfile(member)):
                    contents.append((name, f"{path}, {member.name}", file.read()))
    except (tarfile.TarError, lzma.LZMAError, zlib.error, EOFError) as error:
        raise LayerbankError(f"{path} is damaged, or is no tar archive. Copy it again.") from error
    return [(source, data) for _, source, data in sorted(contents)]


@lru_cache(maxsize=1024)
def _words(idiom: str) -> list[str]:
    """The verb, then the other words, which end with the noun that stands before the verb."""
    *nouns, verb = _WORDS[idiom].split() if idiom in _WORDS else content_words(idiom) or [idiom]
    return [verb, *nouns]


@lru_cache(maxsize=1024)
def _lemmas(idiom: str) -> str:
    return " ".join(_SPELLINGS.get(word, word) for word in _words(idiom))


@lru_cache(maxsize=1024)
def _patterns(idiom: str) -> list[re.Pattern[str]]:
    patterns = []
    for word in _words(idiom):
        longest_first = sorted({word, *conjugations(word)}, key=len, reverse=True)
        patterns.append(re.compile("|".join(map(re.escape, longest_first))))
    return patterns


def _targets(marked: str, idiom: str) -> tuple[str, str, str]:
    """The sentence without its marks, its spans, and what is wrong with it, if anything."""
    parts = re.split(r"<([^<>]*)>", marked)  # text, phrase, text, phrase, ..., text
    sentence = "".join(parts)
    if "<" in sentence or ">" in sentence:
        return sentence, "", "the marks do not pair up"
    places = list(pairwise(accumulate(map(len, parts), initial=0)))
    phrases = places[1::2] or [(0, len(sentence))]
    # A phrase has its particles and punctuation too, and a row may have the idiom twice.
    pools = [_matches(pattern, sentence, phrases) for pattern in _patterns(idiom)]
    options = [option for option in islice(product(*pools), 10_000) if _apart(option)]
    if not options:
        return sentence, "", "the verb or the noun is not where it is marked"
    return sentence, format_spans(min(options, key=_cost)), ""


def _matches(pattern: re.Pattern[str], sentence: str, phrases: list[Span]) -> list[Span]:
    return [match.span() for phrase in phrases for match in pattern.finditer(sentence, *phrase)]


def _apart(spans: tuple[Span, ...]) -> bool:
    return all(end <= start for (_, end), (start, _) in pairwise(sorted(spans)))


def _cost(spans: tuple[Span, ...]) -> tuple[bool, int]:
    """The verb comes last in Japanese; then the nearer the better."""
    return spans[0] != max(spans), max(spans)[0] - min(spans)[0]
