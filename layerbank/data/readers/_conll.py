"""Files with a word a line and a blank line after each sentence: plain CoNLL, and CoNLL-U."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby, islice
from pathlib import Path

from layerbank.data.raw import (
    MAX_COLUMNS,
    Raw,
    align,
    check_size,
    from_columns,
    from_rows,
    known_name,
)
from layerbank.data.readers._text import read_text, split_lines
from layerbank.data.table import Span, format_spans, format_words, header_key
from layerbank.errors import LayerbankError
from layerbank.messages import counted, listing, quoted
from layerbank.options import Reading

_WORD = ("word", "words", "token", "tokens", "form", "sentence")
_TAG = re.compile(r".*(tags?|labels?)|[ux]?pos|ner|bio")
_SKIPPED = ("", "id")  # as header_key spells them, so also "_"
_SPACES = re.compile(" +")  # a no-break space is part of its word
_SETTING = re.compile(r"#\s*[\w.]+( id)? = |# (sent_)?id[ :]")
_SPAN_TAG = re.compile(r"O|[BIESLUM]-\S+")
_JOINED = re.compile(r"\S+[|/_][A-Z][-A-Z$]*")  # a word with its tag

Block = list[tuple[int, str]]  # lines, each with its number
Sentence = list[tuple[int, list[str]]]  # each line's number and cells


def read_conll(path: Path, reading: Reading) -> Raw:
    source, text = str(path), read_text(path, reading.encoding)
    first = islice((line for block in _blocks(text[:100_000]) for _, line in block), 1_000)
    lines = [line for line in first if not line.lstrip().startswith(("#", "-DOCSTART-"))] or [
        text[:100_000]
    ]
    tabs = 2 * sum("\t" in line.strip() for line in lines) > len(lines)
    width = Counter(len(_cells(line, tabs)) for line in lines).most_common(1)[0][0]
    check_size(source, text.count("\n"), width)
    rows = [_cells(line, tabs) for line in lines]
    if _mostly((cell for row in rows for cell in row), _JOINED):
        raise LayerbankError(
            f"{source} has a sentence on each line, with tags joined to the words, as in "
            f"{quoted(rows[0][0])}. Put each word on a line with its tags, and a blank line after a sentence."
        )
    numbered = width > 2 and _mostly((row[0] for row in rows), re.compile(r"\d+"))
    sentences, comments = [], 0
    for block in _blocks(text):
        sentence: Sentence = []
        for number, line in block:
            cells = _cells(line, tabs)
            if not sentence and _is_comment(
                line.strip(), len(cells) == width and not numbered, tabs
            ):
                comments += 1
            elif cells[0] != "-DOCSTART-":
                sentence.append((number, cells))
        sentences.append(sentence)
    sentences = [sentence for sentence in sentences if sentence]
    names = sentences[0].pop(0)[1] if sentences and _is_header(sentences[0][0][1], width) else None
    sentences = [sentence for sentence in sentences if sentence]
    if not sentences:
        raise LayerbankError(f"{source} has no rows.")
    header = reading.header or names
    places = _named(source, header, width) if header else _usual(source, rows, width, numbered)
    raw = _table(source, sentences, places, width)
    if comments:
        raw.notes.append(f"Left out {counted(comments, 'comment line')}.")
    if width > 2 and not header:
        raw.notes.append(
            f"Read the first and the last of {width} columns. Name them with --header to read all."
        )
    if len(sentences) > 1 and all(len(sentence) == 1 for sentence in sentences):
        raise LayerbankError(
            f"Every sentence of {source} has one word. A blank line belongs only after a sentence's "
            "last word. Give a list of single words as a table."
        )
    return raw


def _blocks(text: str) -> Iterator[Block]:
    """The runs of lines between blank ones."""
    runs = groupby(enumerate(split_lines(text), 1), key=lambda numbered: bool(numbered[1].strip()))
    # Files that were joined have a byte-order mark where each began.
    return (
        [(number, line.lstrip("\ufeff")) for number, line in run] for filled, run in runs if filled
    )


def _mostly(cells: Iterable[str], pattern: re.Pattern[str]) -> bool:
    matches = [pattern.fullmatch(cell) is not None for cell in cells]
    return sum(matches) > max(0.75 * len(matches), 1)


def _cells(line: str, tabs: bool) -> list[str]:
    if tabs and "\t" in line:
        return [cell.strip(" ") for cell in line.rstrip(" \t").split("\t", MAX_COLUMNS)]
    return _SPACES.split(line.replace("\t", " ").strip(" "), MAX_COLUMNS)


def _is_comment(line: str, fits: bool, tabs: bool) -> bool:
    """ "#" is also a word, so a line that could be one with its tags is no comment."""
    if tabs and fits and "\t" in line:
        return False
    return bool(_SETTING.match(line)) or (
        line.startswith(("# ", "#\t", "#begin ", "#end ")) and (tabs or not fits)
    )


def _is_header(cells: list[str], width: int) -> bool:
    keys = list(map(header_key, cells))
    return (
        len(keys) == width
        and not set(keys[:-1]).isdisjoint(_WORD)
        and bool(_TAG.fullmatch(keys[-1]))
    )


def _usual(source: str, rows: list[list[str]], width: int, numbered: bool) -> dict[str, int]:
    if width > 1 and _mostly((row[0] for row in rows), _SPAN_TAG):
        raise LayerbankError(
            f"The first column of {source} holds tags, not words. Name the {width} columns, as in "
            "--header tag,word."
        )
    if numbered:
        raise LayerbankError(
            f"The first column of {source} holds numbers, not words. Name the {width} columns, with _ for "
            "those to leave out, as in --header _,word,tag. For CoNLL-U, give --format conllu."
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
    taken = [
        header[place]
        for place in tags
        if keys.count(keys[place]) > 1
        or keys[place] in _WORD
        or known_name(keys[place]) not in (None, "label", "lemmas")
    ]
    if taken:
        raise LayerbankError(
            f"{source}: a column of tags cannot be named {listing(taken, 1)}. Rename it with --header."
        )
    return {"words": word} | {header[place]: place for place in tags}


def _table(source: str, sentences: list[Sentence], places: dict[str, int], width: int) -> Raw:
    columns = (
        [
            format_words(cells[place] if place < len(cells) else "" for _, cells in lines)
            for lines in sentences
        ]
        for place in places.values()
    )
    raw = from_columns(source, list(places), columns)
    for row, sentence in enumerate(sentences):
        if odd := next(
            ((number, len(cells)) for number, cells in sentence if len(cells) != width), None
        ):
            raw.fault(
                row,
                f"line {odd[0]} has {counted(odd[1], 'column')} and the other lines have {width}",
            )
    return raw


_FIELDS = ["id", "form", "lemma", "upos", "xpos", "feats", "head", "deprel", "deps", "misc"]
_PLUS = re.compile(r"\s*#\s*global\.columns\s*=([^\r\n]*)")
_ID_OR_TEXT = re.compile(r"#\s*(sent_id|text)\s*=(.*)")
_ID = re.compile(
    r"([0-9]{1,9})(?:-([0-9]{1,9})|(\.[0-9]+))?"
)  # a word, a range of words, or an empty node

Fields = dict[str, str]
Token = tuple[Fields, list[Fields]]  # what the text has, and its words


def read_conllu(path: Path, reading: Reading) -> Raw:
    content = read_text(path, reading.encoding)
    names, columns = _FIELDS, _FIELDS[2:8]
    if plus := _PLUS.match(content):
        names = plus[1].lower().split()
        if not {"id", "form"} <= set(names):
            raise LayerbankError(f"{path}: `global.columns` must name ID and FORM.")
        columns = [name for name in names if name not in ("id", "form")]
    rows: list[tuple[str, ...]] = []
    rebuilt, faults, hidden_forms = [], {}, False
    for block in _blocks(content):
        comments, tokens = _parse_conllu(path, block, names)
        if not tokens:
            continue
        text, forms = comments.get("text", ""), [token["form"] for token, _ in tokens]
        words = [word for _, parts in tokens for word in parts]
        spans: list[Span] = []
        if "" in forms:
            faults[len(rows)] = (
                f"the sentence at line {block[0][0]} has a word of white space alone"
            )
        else:
            if not (places := align(text, forms)):
                rebuilt += [block[0][0]] if text else []
                text = "".join(token["form"] + _space_after(token) for token, _ in tokens).rstrip()
                places = align(text, forms) or []
            spans = [span for pair in zip(tokens, places, strict=True) for span in _spans(*pair)]
            hidden_forms |= len(set(spans)) < len(spans)
        lists = (format_words(word[name] for word in words) for name in ("form", *columns))
        rows.append((comments.get("sent_id", ""), text, format_spans(spans), *lists))
    raw = from_rows(str(path), ["id", "sentence", "word_spans", "form", *columns], rows)
    if not hidden_forms:  # then the spans spell every word
        del raw.table["form"]
    raw.faults, raw.has_words = faults, True
    if rebuilt:
        raw.notes.append(
            f"In {counted(len(rebuilt), 'sentence')} the words do not match `# text`, so the sentence was "
            f"made from the words (line {', '.join(map(str, rebuilt[:5]))})."
        )
    return raw


def _space_after(token: Fields) -> str:
    return "" if "SpaceAfter=No" in token.get("misc", "").split("|") else " "


def _parse_conllu(path: Path, block: Block, names: list[str]) -> tuple[dict[str, str], list[Token]]:
    comments: dict[str, str] = {}
    tokens: list[Token] = []
    count = covered = 0  # the words so far, and the last word of the latest token

    def error(cause: str) -> LayerbankError:
        return LayerbankError(f"{path}, line {number}: {cause}")

    for number, line in block:  # noqa: B007 (`error` names it)
        line = line.strip()
        if line.startswith("#"):
            if match := _ID_OR_TEXT.match(line):
                comments[match[1]] = match[2].strip()
            continue
        cells = [cell.strip() for cell in line.split("\t" if "\t" in line else None, len(names))]
        fields = dict(zip(names, cells, strict=False))
        if len(cells) != len(names) or not (match := _ID.fullmatch(fields["id"])):
            raise error(
                f"expected CoNLL-U's {len(names)} tab-separated fields, starting with a number and a word, "
                f"but found {quoted(line)}. For other files with one word per line, give --format conll."
            )
        if match[3]:
            continue
        if int(match[1]) != count + 1 or (match[2] and (count < covered or int(match[2]) <= count)):
            raise error(
                f"found word {fields['id']} where word {count + 1} belongs. A sentence's words count from 1, "
                "with a blank line after the last and nowhere else."
            )
        if count == covered:
            tokens.append((fields, []))
            covered = int(match[2] or match[1])
        if not match[2]:
            tokens[-1][1].append(fields)
            count += 1
    if count < covered:
        raise error(
            f"the sentence ends before word {covered}, which {quoted(tokens[-1][0]['form'])} includes."
        )
    return comments, tokens


def _spans(token: Token, place: Span) -> list[Span]:
    """The words of "didn't" have a part each. Those of "zum", which are "zu" and "dem", share the whole."""
    fields, words = token
    parts = align(fields["form"], (word["form"] for word in words)) if len(words) > 1 else None
    return (
        [(place[0] + start, place[0] + end) for start, end in parts]
        if parts
        else [place] * len(words)
    )
