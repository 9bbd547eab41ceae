"""Plain CoNLL: a word a line with its tags, and a blank line after each sentence.

The format has no standard, so the separator, the comments and the header are told from the lines.
"""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import chain, islice
from pathlib import Path

from layerbank.data.raw import MAX_COLUMNS, Raw, check_size, from_columns, known_name
from layerbank.data.readers._text import read_text, split_blocks
from layerbank.data.table import format_words, header_key
from layerbank.errors import LayerbankError
from layerbank.messages import counted, quoted
from layerbank.options import Reading

_WORD = ("word", "words", "token", "tokens", "form", "sentence")
_TAG = re.compile(r".*(tags?|labels?)|[ux]?pos|ner|bio")
_SKIPPED = ("", "id")  # as header_key spells them, so also "_"
_SPACES = re.compile(" +")  # a no-break space is part of its word
_SETTING = re.compile(r"#\s*[\w.]+( id)? = |# (sent_)?id[ :]")
_SPAN_TAG = re.compile(r"O|[BIESLUM]-\S+")
_JOINED = re.compile(r"\S+[|/_][A-Z][-A-Z$]*")  # a word with its tag
_NUMBER = re.compile(r"\d+")
_HEAD = 100_000  # the characters from which the layout is told

Sentence = list[tuple[int, list[str]]]  # each line's number and cells


def read_conll(path: Path, reading: Reading) -> Raw:
    source = str(path)
    text = read_text(path, reading.encoding)
    lines = _first_lines(text[:_HEAD])
    tabs = 2 * sum("\t" in line.strip() for line in lines) > len(lines)
    rows = [_cells(line, tabs) for line in lines]
    ((width, _),) = Counter(map(len, rows)).most_common(1)
    check_size(source, text.count("\n"), width)
    if _mostly(chain.from_iterable(rows), _JOINED):
        raise LayerbankError(
            f"{source} has a sentence on each line, with tags joined to the words, as in "
            f"{quoted(rows[0][0])}. Put each word on a line with its tags, and a blank line after "
            "a sentence."
        )
    numbered = width > 2 and _mostly((row[0] for row in rows), _NUMBER)
    sentences, comments = _sentences(text, width, tabs=tabs, numbered=numbered)
    own_header = _take_header(sentences, width)
    header = reading.header or own_header
    if not sentences:
        raise LayerbankError(f"{source} has no rows.")
    places = _named(source, header, width) if header else _usual(source, rows, width, numbered)
    if len(sentences) > 1 and all(len(sentence) == 1 for sentence in sentences):
        raise LayerbankError(
            f"Every sentence of {source} has one word. A blank line belongs only after a "
            "sentence's last word. Give a list of single words as a table."
        )
    raw = _table(source, sentences, places, width)
    if comments:
        raw.notes.append(f"Left out {counted(comments, 'comment line')}.")
    if width > 2 and not header:
        raw.notes.append(
            f"Read the first and the last of {width} columns. Name them with --header to read all."
        )
    return raw


def _first_lines(head: str) -> list[str]:
    """The first lines that have words."""
    first = islice(chain.from_iterable(split_blocks(head)), 1_000)
    lines = [line for _, line in first if not line.lstrip().startswith(("#", "-DOCSTART-"))]
    return lines or [head]


def _sentences(text: str, width: int, *, tabs: bool, numbered: bool) -> tuple[list[Sentence], int]:
    """The sentences, and the number of comment lines."""
    sentences = []
    comments = 0
    for block in split_blocks(text):
        sentence: Sentence = []
        for number, line in block:
            cells = _cells(line, tabs)
            fits = len(cells) == width and not numbered
            if not sentence and _is_comment(line.strip(), fits, tabs):
                comments += 1
            elif cells[0] != "-DOCSTART-":
                sentence.append((number, cells))
        if sentence:
            sentences.append(sentence)
    return sentences, comments


def _take_header(sentences: list[Sentence], width: int) -> list[str]:
    """Remove the first line if it names the columns, and return those names."""
    if not sentences:
        return []
    _, cells = sentences[0][0]
    keys = list(map(header_key, cells))
    if len(keys) != width or set(keys[:-1]).isdisjoint(_WORD) or not _TAG.fullmatch(keys[-1]):
        return []
    del sentences[0][0]
    if not sentences[0]:
        del sentences[0]
    return cells


def _mostly(cells: Iterable[str], pattern: re.Pattern[str]) -> bool:
    matches = [pattern.fullmatch(cell) is not None for cell in cells]
    return sum(matches) > max(0.75 * len(matches), 1)


def _cells(line: str, tabs: bool) -> list[str]:
    if tabs and "\t" in line:
        cells = line.rstrip(" \t").split("\t", MAX_COLUMNS)
        return [cell.strip(" ") for cell in cells] if " " in line else cells
    return _SPACES.split(line.replace("\t", " ").strip(" "), MAX_COLUMNS)


def _is_comment(line: str, fits: bool, tabs: bool) -> bool:
    """A "#" is also a word, so a line that `fits` as one with its tags is no comment."""
    if tabs and fits and "\t" in line:
        return False
    if _SETTING.match(line):
        return True
    return line.startswith(("# ", "#\t", "#begin ", "#end ")) and (tabs or not fits)


def _usual(source: str, rows: list[list[str]], width: int, numbered: bool) -> dict[str, int]:
    if width > 1 and _mostly((row[0] for row in rows), _SPAN_TAG):
        raise LayerbankError(
            f"The first column of {source} holds tags, not words. Name the {width} columns, as in "
            "--header tag,word."
        )
    if numbered:
        raise LayerbankError(
            f"The first column of {source} holds numbers, not words. "
            f"Name the {width} columns, with _ for those to leave out, as in "
            "--header _,word,tag. For CoNLL-U, give --format conllu."
        )
    return {"words": 0} | ({"tag": width - 1} if width > 1 else {})


def _named(source: str, header: Sequence[str], width: int) -> dict[str, int]:
    """Each name's place. The words are in the first column unless another is named for them."""
    if len(header) != width:
        raise LayerbankError(
            f"--header names {counted(len(header), 'column')}, but {source} has {width:,}. "
            "Give a name for each, or _ to leave it out, as in --header word,_,tag."
        )
    keys = list(map(header_key, header))
    kept = [place for place, key in enumerate(keys) if key not in _SKIPPED] or [0]
    word = next((place for place in kept if keys[place] in _WORD), kept[0])
    tags = [place for place in kept if place != word]
    for place in tags:
        key = keys[place]
        is_ours = key in _WORD or known_name(key) not in (None, "label", "lemmas")
        if is_ours or keys.count(key) > 1:
            raise LayerbankError(
                f"{source}: a column of tags cannot be named {quoted(header[place])}. "
                "Rename it with --header."
            )
    return {"words": word} | {header[place]: place for place in tags}


def _table(source: str, sentences: list[Sentence], places: dict[str, int], width: int) -> Raw:
    faults: dict[int, str] = {}
    for row, sentence in enumerate(sentences):
        for number, cells in sentence:
            if len(cells) != width:
                has = f"line {number} has {counted(len(cells), 'column')}"
                faults.setdefault(row, f"{has} and the other lines have {width}")
                cells += [""] * (width - len(cells))
    columns = (_word_column(sentences, place) for place in places.values())
    raw = from_columns(source, list(places), columns)
    for row, reason in faults.items():
        raw.fault(row, reason)
    return raw


def _word_column(sentences: list[Sentence], place: int) -> list[str]:
    lists = []
    for sentence in sentences:
        lists.append(format_words([cells[place] for _, cells in sentence]))
    return lists
