"""Plain text: a sentence a line, unless it has a header."""

from __future__ import annotations

import re
from pathlib import Path

from layerbank.data._raw import Raw, from_columns
from layerbank.data.readers._delimited import has_header, read_delimited
from layerbank.data.readers._reader import Reader, sentence_headers
from layerbank.data.readers._text import read_text, split_lines
from layerbank.options import Reading

_TAGGED = re.compile(r"\s(O|[BI](-\S{1,50})?)\s?$")


def read(path: Path, reading: Reading) -> Raw:
    text = read_text(path, reading.encoding)
    if reading.header or any(has_header(text, name) for name in sentence_headers(reading)):
        return read_delimited(str(path), text, reading, usual="\t")
    lines = [line for line in split_lines(text) if line.strip()]
    raw = from_columns(str(path), ["sentence"], [lines])
    if 2 * sum(_TAGGED.search(line) is not None for line in lines[:100]) > len(lines[:100]):
        raw.notes.append("Most lines end in a tag. If each is a word with its tags, give --format conll.")
    elif all("\t" in line for line in lines):
        raw.notes.append("Every line has a tab. If these are columns, name them with --header A,B,C.")
    return raw


READER = Reader("txt", (".txt", ".text"), "One sentence per line", read, takes_header=True)
