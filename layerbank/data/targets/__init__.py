"""Fill a table's spans and lemmas from its marks, `spans`, `target` and `idiom`."""

from __future__ import annotations

import re
from collections import defaultdict

import pandas as pd

from layerbank.data.raw import MAX_CHARACTERS, MAX_TARGETS, Raw, RowError
from layerbank.data.table import LATER_TEXTS, SPANS_COLUMNS, Span, format_spans, parse_spans
from layerbank.data.targets.japanese import looks_conjugated
from layerbank.data.targets.languages import function_words, language_code, other_than_english
from layerbank.data.targets.lemmas import dictionary_forms
from layerbank.data.targets.locate import locate
from layerbank.data.targets.words import splits_word
from layerbank.errors import LayerbankError
from layerbank.messages import counted, listing, quoted

# A spreadsheet takes 30:35 for a time, and saves it as 30:35:00.
_SPAN = re.compile(r"(\d{1,9})[-–:](\d{1,9})(?::00)?")
_PAIR = re.compile(r"\[(\d+), ?(\d+)\]")  # from a list of pairs in a typed file
# Other ways to count: what to add to a span's start and end, and how a message names the way.
_COUNTINGS = {
    (0, 1): "end at the target's last character",
    (-1, 0): "count from 1, and end at the target's last character",
    (-1, -1): "count from 1",
}
_SETTLED = {
    "inflected": "In {rows}, a target was found in another form of the word ({ids}).",
    "inside": "{rows} had a span that begins or ends inside a word ({ids}). Offsets count characters "
    "from 0, and the end is the first character after the target.",
    "context": "{rows} had several matches for a target; the one nearest the idiom's other words or the "
    "other targets was taken ({ids}).",
    "first": "{rows} had several equally good matches for a target, so the first was taken ({ids}). "
    "Give `spans` or --marks to choose.",
}


def cells(table: pd.DataFrame, column: str) -> list[str]:
    return table[column].tolist() if column in table else [""] * len(table)


def read_marks(raw: Raw, marks: str) -> None:
    """Take the marks out of every text, and keep their places as spans."""
    pair = marks.split() if len(marks.split()) == 2 else list(marks)
    if len(pair) != 2 or not all(mark.strip() for mark in pair):
        raise LayerbankError(
            f"--marks {marks!r}: give two characters, as in '[]', or two strings, as in '<t> </t>'."
        )
    if raw.has_words:
        raise LayerbankError(
            f"--marks is for plain sentences, and {raw.source} has its own words. Leave it out."
        )
    table = raw.table
    if not table["sentence"].str.contains(pair[0], regex=False).any():
        raise LayerbankError(f"--marks {marks!r}: no sentence of {raw.source} has {pair[0]!r}.")
    for column in raw.texts:
        faults = {}
        texts, spans = cells(table, column), cells(table, SPANS_COLUMNS.get(column, ""))
        for row, key in enumerate(table.index):
            try:
                texts[row], marked = _unmark(texts[row], *pair)
                if marked and spans[row]:
                    raise RowError("it has both marks and spans; keep one of them")
                spans[row] = format_spans(marked) or spans[row]
            except RowError as error:
                faults[key] = str(error)
        _report(raw, column, faults)
        table[column] = pd.Series(texts, table.index, dtype=str)
        if column in SPANS_COLUMNS:
            table[SPANS_COLUMNS[column]] = pd.Series(spans, table.index, dtype=str)


def _report(raw: Raw, column: str, faults: dict[int, str]) -> None:
    """What is wrong with the targets of a column, as bad rows or, for one of LATER_TEXTS, as a note."""
    if column not in LATER_TEXTS:
        for key, reason in faults.items():
            raw.fault(key, f"in `{column}`, {reason}")
    elif faults:
        key, reason = next(iter(faults.items()))
        raw.notes.append(
            f"`{column}` has no targets in {counted(len(faults), 'row')}, such as id "
            f"{quoted(raw.table.at[key, 'id'])}: {reason}."
        )


def _unmark(text: str, opening: str, closing: str) -> tuple[str, list[Span]]:
    parts = re.split(f"({re.escape(opening)}|{re.escape(closing)})", text)
    if parts[1::2] != [opening, closing] * (len(parts) // 4):
        raise RowError(f"the marks {opening} and {closing} do not pair up")
    spans, start = [], 0
    for i, part in enumerate(parts[::2]):
        if i % 2:
            if not part.strip():
                raise RowError("a pair of marks encloses nothing")
            spans.append((start + len(part) - len(part.lstrip()), start + len(part.rstrip())))
        start += len(part)
    return "".join(parts[::2]), spans


def place_targets(raw: Raw) -> None:
    """Check the spans that are given, and locate `target` where none are."""
    table = raw.table
    columns = [column for column in SPANS_COLUMNS if column in raw.texts]
    given_spans = (
        SPANS_COLUMNS[text] for text in SPANS_COLUMNS if text not in LATER_TEXTS or text in columns
    )
    if not any(column in table for column in ("target", *given_spans)):
        return
    faults: dict[str, dict[int, str]] = defaultdict(dict)
    texts = {column: cells(table, column) for column in columns}
    spans = {column: cells(table, SPANS_COLUMNS[column]) for column in columns}
    ids, targets, idioms, languages = (
        cells(table, name) for name in ("id", "target", "idiom", "language")
    )
    settled: dict[str, dict[int, str]] = defaultdict(dict)
    for row, key in enumerate(table.index):
        words, sound = targets[row].split(), key not in raw.faults
        for column in columns:
            text, given, spans[column][row] = texts[column][row], spans[column][row], ""
            if not sound or not text or len(text) > MAX_CHARACTERS:
                continue
            try:
                if (
                    max(len(words), given.count(":") - given.count(":00") + given.count("-"))
                    > MAX_TARGETS
                ):
                    raise RowError(f"there are more targets than the limit of {MAX_TARGETS}")
                if given:
                    found = check_spans(given, text)
                    if any(splits_word(text, edge) for span in found for edge in span):
                        settled["inside"][row] = ids[row]
                    if column == "sentence" and len(words) != len(found):
                        words = [text[start:end] for start, end in found]
                elif words:
                    idiom = idioms[row] if column == "sentence" else ""
                    located = locate(
                        text, words, idiom=idiom, language=language_code(languages[row])
                    )
                    found = located.spans
                    settled[located.how][row] = ids[row]
                    if located.inflected:
                        settled["inflected"][row] = ids[row]
                else:
                    continue
                spans[column][row] = format_spans(found)
            except RowError as error:
                faults[column][key] = str(error)
    for column in columns:
        _report(raw, column, faults[column])
        table[SPANS_COLUMNS[column]] = pd.Series(spans[column], table.index, dtype=str)
    for how, message in _SETTLED.items():
        if rows := settled[how]:
            raw.notes.append(
                message.format(
                    rows=counted(len(rows), "row"), ids="id " + listing(rows.values(), 5)
                )
            )


def check_spans(cell: str, text: str) -> tuple[Span, ...]:
    spans = []
    for part in re.split(
        r"[\s,;]+", _PAIR.sub(r"\1:\2", cell).strip("[] ") if cell[0] == "[" else cell
    ):
        match = _SPAN.fullmatch(part)
        if not match:
            raise RowError(f"the spans {quoted(cell)} are not character offsets as in 4:8 13:20")
        start, end = int(match[1]), int(match[2])
        if end > len(text):
            raise RowError(
                f"the span {part} lies outside the text, which has {len(text)} characters"
            )
        if not text[start:end].strip():
            raise RowError(f"the span {part} covers no word")
        spans.append((start, end))
    return tuple(spans)


def fill_lemmas(raw: Raw) -> None:
    """Where a row has no `lemmas`, take them from `target`, else from `idiom`, else from its spans."""
    table = raw.table
    if not any(column in table for column in ("target", "idiom", "spans")):
        return
    names = ("lemmas", "target", "idiom", "language", "sentence", "spans")
    filled = []
    for given, target, idiom, language, text, spans in zip(
        *(cells(table, n) for n in names), strict=True
    ):
        if not (given or target or idiom):
            target = " ".join(text[start:end] for start, end in parse_spans(spans))
        filled.append(given or dictionary_forms(target, idiom, language_code(language)))
    derived = set(filled) - set(cells(table, "lemmas"))
    if conjugated := sorted(
        {word for cell in derived for word in cell.split() if looks_conjugated(word)}
    ):
        raw.notes.append(
            f"The lemmas {listing(conjugated, 5)} seem not to be dictionary forms. Before zero-shot "
            "classification, give `lemmas`, or an `idiom` in dictionary form."
        )
    table["lemmas"] = pd.Series(filled, table.index, dtype=str)


def guess_language(raw: Raw) -> None:
    """Give rows without a `language` the one that their sentences show, if it is not English."""
    table = raw.table
    if not any(column in table for column in ("target", "idiom", "spans")):
        return
    languages = cells(table, "language")
    sentences = zip(cells(table, "sentence"), languages, strict=True)
    unnamed = [sentence for sentence, language in sentences if not language]
    code = other_than_english(unnamed[:: len(unnamed) // 200 + 1])
    if code:
        table["language"] = pd.Series([each or code for each in languages], table.index, dtype=str)
        raw.notes.append(
            f"The sentences look like {code!r}, so rows without a `language` got that."
        )


def note_languages(raw: Raw) -> None:
    """Say where lemmas are found without knowledge of their language."""
    table = raw.table
    if not any(column in table for column in ("target", "idiom", "spans")):
        return
    rows = zip(cells(table, "language"), cells(table, "lemmas"), strict=True)
    codes = {language_code(language) for language, given in rows if not given}
    unknown = sorted(code for code in codes if code != "ja" and not function_words(code))
    if unknown:
        raw.notes.append(
            f"layerbank knows no function words for the language {listing(unknown)}, so `lemmas` may "
            "hold some. Before zero-shot classification, give `lemmas`, or only content words as "
            "`target`."
        )


def check_counting(raw: Raw) -> None:
    """Refuse offsets that mostly cut words, if counting in another way makes them all whole words."""
    table = raw.table.head(200)
    given = []
    for text, cell, target in zip(
        *(cells(table, n) for n in ("sentence", "spans", "target")), strict=True
    ):
        for start, end in re.findall(r"(\d{1,9})[-–:](\d{1,9})", cell):
            if text[int(start) : int(end)] not in target.split():  # else part of a word is meant
                given.append((text, int(start), int(end)))

    def whole_words(from_start: int, from_end: int) -> int:
        return sum(
            _is_whole(text, start + from_start, end + from_end) for text, start, end in given
        )

    if len(given) < 3 or 2 * whole_words(0, 0) >= len(given):
        return
    for shifts, cause in _COUNTINGS.items():
        if whole_words(*shifts) == len(given):
            raise LayerbankError(
                f"In {raw.source}, the offsets in `spans` seem to {cause}. They must count from 0, and "
                "end after the target. If parts of words are meant, spell them in `target` too."
            )


def _is_whole(text: str, start: int, end: int) -> bool:
    word = text[start:end]
    if not word or end > len(text) or word != word.strip():
        return False
    return not (splits_word(text, start) or splits_word(text, end))
