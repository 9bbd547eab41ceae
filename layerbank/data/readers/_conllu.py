"""CoNLL-U and CoNLL-U Plus.

They have their own parser, because the `conllu` package takes 2.5 times as long on UD English.
"""

from __future__ import annotations

import re
from operator import itemgetter
from pathlib import Path
from typing import NamedTuple

from layerbank.data.raw import Raw, align, from_rows
from layerbank.data.readers._text import Block, read_text, split_blocks
from layerbank.data.schema import WORD_SPANS
from layerbank.data.table import Span, format_spans, format_words
from layerbank.errors import LayerbankError
from layerbank.messages import counted, quoted
from layerbank.options import Reading

_FIELDS = ["id", "form", "lemma", "upos", "xpos", "feats", "head", "deprel", "deps", "misc"]
_PLUS = re.compile(r"\s*#\s*global\.columns\s*=([^\r\n]*)")
_ID_OR_TEXT = re.compile(r"#\s*(sent_id|text)\s*=(.*)")
_ID = re.compile(r"([0-9]{1,9})(?:-([0-9]{1,9})|(\.[0-9]+))?")  # a word, a range, or an empty node

Fields = dict[str, str]


class _Token(NamedTuple):
    """What the text has between spaces or punctuation, such as "didn't", and its words."""

    fields: Fields
    words: list[Fields]


def read_conllu(path: Path, reading: Reading) -> Raw:
    content = read_text(path, reading.encoding)
    names, columns = _field_names(path, content)
    rows: list[tuple[str, ...]] = []
    faults = {}
    rebuilt = []  # the first lines of the sentences whose `# text` was not used
    has_shared_spans = False
    for block in split_blocks(content):
        comments, tokens = _parse(path, block, names)
        if not tokens:
            continue
        line = block[0][0]
        given = comments.get("text", "")
        if all(token.fields["form"] for token in tokens):
            text, spans = _place_words(given, tokens)
        else:
            text = given
            spans = []
            faults[len(rows)] = f"the sentence at line {line} has a word of white space alone"
        if given and text != given:
            rebuilt.append(str(line))
        has_shared_spans |= len(set(spans)) < len(spans)
        words = [word for token in tokens for word in token.words]
        lists = [format_words(map(itemgetter(name), words)) for name in ("form", *columns)]
        rows.append((comments.get("sent_id", ""), text, format_spans(spans), *lists))
    raw = from_rows(str(path), ["id", "sentence", WORD_SPANS, "form", *columns], rows)
    if not has_shared_spans:  # then the spans spell every word
        del raw.table["form"]
    raw.faults = faults
    raw.has_words = True
    if rebuilt:
        raw.notes.append(
            f"In {counted(len(rebuilt), 'sentence')} the words do not match `# text`, so the "
            f"sentence was made from the words (line {', '.join(rebuilt[:5])})."
        )
    return raw


def _field_names(path: Path, content: str) -> tuple[list[str], list[str]]:
    """The fields of a line, and those that become word columns."""
    plus = _PLUS.match(content)
    if not plus:
        return _FIELDS, _FIELDS[2:8]
    names = plus[1].lower().split()
    if not {"id", "form"} <= set(names):
        raise LayerbankError(f"{path}: `global.columns` must name ID and FORM.")
    return names, [name for name in names if name not in ("id", "form")]


def _parse(path: Path, block: Block, names: list[str]) -> tuple[dict[str, str], list[_Token]]:
    """A sentence's id and text, and its tokens."""
    comments: dict[str, str] = {}
    tokens: list[_Token] = []
    count = 0  # the words so far
    covered = 0  # the last word of the latest token
    for number, line in block:
        line = line.strip()
        if line.startswith("#"):
            if match := _ID_OR_TEXT.match(line):
                comments[match[1]] = match[2].strip()
            continue
        cells = line.split("\t" if "\t" in line else None, len(names))
        fields = dict(zip(names, map(str.strip, cells), strict=False))
        if len(cells) != len(names) or not (match := _ID.fullmatch(fields["id"])):
            raise LayerbankError(
                f"{path}, line {number}: expected CoNLL-U's {len(names)} tab-separated fields, "
                f"starting with a number and a word, but found {quoted(line)}. For other files "
                "with one word per line, give --format conll."
            )
        first, last, empty_node = match.groups()
        if empty_node:
            continue
        is_bad_range = last and (count < covered or int(last) <= count)
        if int(first) != count + 1 or is_bad_range:
            raise LayerbankError(
                f"{path}, line {number}: found word {fields['id']} where word {count + 1} belongs. "
                "A sentence's words count from 1, with a blank line only after the last."
            )
        if count == covered:
            tokens.append(_Token(fields, []))
            covered = int(last or first)
        if not last:
            tokens[-1].words.append(fields)
            count += 1
    if count < covered:
        raise LayerbankError(
            f"{path}, line {block[-1][0]}: the sentence ends before word {covered}, which "
            f"{quoted(tokens[-1].fields['form'])} includes."
        )
    return comments, tokens


def _place_words(text: str, tokens: list[_Token]) -> tuple[str, list[Span]]:
    """The sentence and its words' spans. It is made from the tokens if `text` does not fit them."""
    forms = [token.fields["form"] for token in tokens]
    places = align(text, forms)
    if not places:
        text = "".join(map(_with_space, tokens)).rstrip()
        places = align(text, forms) or []
    spans = []
    for token, place in zip(tokens, places, strict=True):
        spans += _word_spans(token, place)
    return text, spans


def _with_space(token: _Token) -> str:
    is_joined = "SpaceAfter=No" in token.fields.get("misc", "").split("|")
    return token.fields["form"] + ("" if is_joined else " ")


def _word_spans(token: _Token, place: Span) -> list[Span]:
    """The words of "didn't" have a part each. Those of "zum", "zu" and "dem", share the whole."""
    if len(token.words) == 1:
        return [place]
    parts = align(token.fields["form"], (word["form"] for word in token.words))
    if not parts:
        return [place] * len(token.words)
    return [(place[0] + start, place[0] + end) for start, end in parts]
