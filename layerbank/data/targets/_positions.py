"""Targets that are given by the positions of their words, counted from 0."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from difflib import SequenceMatcher

import regex

from layerbank.data.raw import MAX_TARGETS, Raw, RowError
from layerbank.data.schema import INDEX_COLUMNS, SPANS_COLUMNS, WORD_SPANS
from layerbank.data.table import Span, column_cells, format_spans, parse_spans, split_numbers
from layerbank.data.targets.languages import language_code
from layerbank.data.targets.locate import locate
from layerbank.data.targets.words import fold
from layerbank.errors import LayerbankError
from layerbank.messages import counted, quoted

_ROWS_EXAMINED = 200
_OF_BOTH_TEXTS = r"^(\d+)[-–](\d+)$"  # as WiC has them
_WITHOUT_PUNCTUATION = regex.compile(r"[\p{L}\p{N}](.*[\p{L}\p{N}\p{M}])?")
_LEAST_LIKENESS = 0.6  # of a word and a target that no dictionary connects, by difflib's ratio


@dataclass(frozen=True)
class _Use:
    """One text, with what its row says of the targets."""

    text: str
    words: Sequence[Span]
    positions: Sequence[int]
    targets: Sequence[str]
    language: str

    def spans(self, first: int = 0) -> list[Span]:
        """The targets' spans, if the first word has the number `first`."""
        if self.targets and len(self.targets) != len(self.positions):
            numbers = counted(len(self.positions), "position")
            raise RowError(f"there are {numbers} for the target {quoted(' '.join(self.targets))}")
        spans = []
        for number, position in enumerate(self.positions):
            if not 0 <= position - first < len(self.words):
                size = counted(len(self.words), "word")
                raise RowError(f"there is no word {position}: the text has {size}, counted from 0")
            start, end = self.words[position - first]
            word = self.text[start:end]
            inner = self._find(self.targets[number], word) if self.targets else _bare(word)
            if inner is None:
                target = quoted(self.targets[number])
                raise RowError(f"word {position} is {quoted(word)}, and not the target {target}")
            spans.append((start + inner[0], start + inner[1]))
        return spans

    def fits(self, first: int) -> bool:
        with suppress(RowError):
            return bool(self.spans(first))
        return False

    def _find(self, target: str, word: str) -> Span | None:
        """The target's place in the word. A form that no dictionary has must look like it."""
        with suppress(RowError):
            return locate(word, [target], language=self.language).spans[0]
        with suppress(RowError):
            locate(self.text, [target], language=self.language)
            return None  # it is another word of the text
        start, end = _bare(word)
        likeness = SequenceMatcher(None, fold(target), fold(word[start:end])).ratio()
        return (start, end) if likeness >= _LEAST_LIKENESS else None


def read_positions(raw: Raw) -> None:
    """Give spans to the texts that have word positions and no spans."""
    _split_shared_column(raw)
    for column, index_column in INDEX_COLUMNS.items():
        if column not in raw.texts or index_column not in raw.table:
            continue
        uses = dict(_uses(raw, column))
        _check_counting(raw, index_column, list(uses.values()))
        cells = column_cells(raw.table, SPANS_COLUMNS[column])
        for place, use in uses.items():
            try:
                cells[place] = format_spans(use.spans())
            except RowError as error:
                raw.fault(raw.table.index[place], f"in `{column}`, {error}")
        raw.set_column(SPANS_COLUMNS[column], cells)


def _split_shared_column(raw: Raw) -> None:
    """Where one column serves both texts, 2-3 is word 2 of the first and word 3 of the second."""
    table = raw.table
    first, second = INDEX_COLUMNS.values()
    if first in table and second in table and table[first].equals(table[second]):
        table[first] = table[first].str.replace(_OF_BOTH_TEXTS, r"\1", regex=True)
        table[second] = table[second].str.replace(_OF_BOTH_TEXTS, r"\2", regex=True)


def _uses(raw: Raw, column: str) -> Iterator[tuple[int, _Use]]:
    """Each text whose positions are needed, with its row's place. Unreadable ones make bad rows."""
    table = raw.table
    own_words = WORD_SPANS if raw.has_words and column == "sentence" else ""
    names = (column, INDEX_COLUMNS[column], SPANS_COLUMNS[column], own_words, "target", "language")
    rows = zip(table.index, *(column_cells(table, name) for name in names), strict=True)
    for place, (row, text, cell, spans, words, target, language) in enumerate(rows):
        if row in raw.faults or spans or not (text and cell):
            continue
        try:
            positions = _parse_positions(cell)
        except RowError as error:
            raw.fault(row, f"in `{INDEX_COLUMNS[column]}`, {error}")
            continue
        word_spans = parse_spans(words) or [word.span() for word in re.finditer(r"\S+", text)]
        yield place, _Use(text, word_spans, positions, target.split(), language_code(language))


def _parse_positions(cell: str) -> list[int]:
    if re.match(_OF_BOTH_TEXTS, cell):
        first, second = INDEX_COLUMNS.values()
        raise RowError(
            f"{quoted(cell)} is unclear. For several words, list each position, as in 2 3. For a "
            f"word of each text, give --column {first}=HEADER --column {second}=HEADER"
        )
    parts = split_numbers(cell)
    if not all(re.fullmatch(r"\d{1,9}", part) for part in parts):
        raise RowError(f"{quoted(cell)} is not a word's position from 0, or several as in 2 5")
    if len(parts) > MAX_TARGETS:
        raise RowError(f"there are more targets than the limit of {MAX_TARGETS}")
    return list(map(int, parts))


def _check_counting(raw: Raw, index_column: str, uses: Sequence[_Use]) -> None:
    """Refuse positions that fit more texts when they are counted from 1."""
    named = [use for use in uses if use.targets][:_ROWS_EXAMINED]
    examined = named or uses  # without targets, only a text's first and last word can tell
    misfits = [use for use in examined if not use.fits(first=0)]
    if misfits and sum(use.fits(first=1) for use in examined) > len(examined) - len(misfits):
        use = next(use for use in misfits if use.fits(first=1))
        start, end = use.spans(first=1)[0]
        raise LayerbankError(
            f"In {raw.source}, the positions in `{index_column}` seem to count from 1: "
            f"{use.positions[0]} stands for {quoted(use.text[start:end])} in {quoted(use.text)}. "
            "They must count from 0, so subtract 1 from each."
        )


def _bare(word: str) -> Span:
    """The word without the punctuation around it."""
    match = _WITHOUT_PUNCTUATION.search(word)
    return match.span() if match else (0, len(word))
