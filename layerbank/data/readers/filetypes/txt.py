"""Plain text: a sentence a line, unless it has a header."""

from __future__ import annotations

from pathlib import Path

from layerbank.data._raw import Raw, from_columns
from layerbank.data.readers._delimited import has_header, read_delimited
from layerbank.data.readers._reader import Reader, sentence_header
from layerbank.data.readers._text import read_text, split_lines
from layerbank.options import Reading


def read(path: Path, reading: Reading) -> Raw:
    text = read_text(path, reading.encoding)
    if reading.header or has_header(text, sentence_header(reading)):
        return read_delimited(str(path), text, reading, usual="\t")
    lines = [line for line in split_lines(text) if line.strip()]
    raw = from_columns(str(path), ["sentence"], [lines])
    if all("\t" in line for line in lines):
        raw.notes.append("Every line has a tab. If these are columns, name them with --header A,B,C.")
    return raw


READER = Reader("txt", (".txt", ".text"), "A sentence a line", read, takes_header=True)
