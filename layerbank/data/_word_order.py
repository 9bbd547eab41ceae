"""In a table with a row for each word: which text each word is in, and where."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
import pandas as pd

from layerbank.data.numbers import as_numbers, is_missing
from layerbank.data.table import whole_number
from layerbank.data.targets.words import tidy
from layerbank.errors import LayerbankError
from layerbank.messages import listing, quoted

_TEXTS_EXAMINED = 50  # for signs that one text is really several
_NEVER_NAMES = ("", "nan", "#n/a", "<na>")
_NO_COUNTER = ("", np.zeros(0, bool))


@dataclass(frozen=True)
class WordTable:
    """A table with a row for each word, and the headers that say where the words belong."""

    source: str
    table: pd.DataFrame  # its index is the row's place in the input, before any --where
    word: str
    text: list[str]  # together they name a text
    position: list[str]  # any parts of a text, such as sentences, then the word's number


@dataclass(frozen=True)
class Order:
    """The table's rows in reading order."""

    rows: np.ndarray  # [word]: the row's position in the table
    texts: list[slice]  # [text]: its stretch of `rows`
    places: np.ndarray  # [word]: the word's number
    gaps: dict[int, str]  # what is missing, by text


def order_words(words: WordTable, *, is_selection: bool) -> Order:
    """Refuses a table in which the rows of one text cannot be its words, each once."""
    table = words.table
    texts = _codes(words, words.text)
    if words.position:
        parts = _codes(words, [*words.text, *words.position[:-1]])
        places = _places(words)
        _check_positions(words, parts, places)
    else:
        parts = texts
        places = table.index.to_numpy()
        _check_runs(words, texts)
    rows = np.lexsort((places, parts))
    places = places[rows]
    stretches = _stretches(parts[rows])
    gaps: dict[int, str] = {}
    for stretch, missing in _gaps(places, stretches, words.position, is_selection):
        gaps.setdefault(int(texts[rows[stretch.start]]), missing)
    return Order(rows, _stretches(texts[rows]), places, gaps)


def tidy_names(cells: pd.Series) -> pd.Series:
    """Without the differences that nobody sees or means, such as 1.0 or a full-width 1 for 1."""
    spelt = {cell: whole_number(" ".join(tidy(cell).split())) for cell in cells.unique().tolist()}
    return cells.map(spelt).astype(str)


def _codes(words: WordTable, headers: Sequence[str]) -> np.ndarray:
    """[row] A number from 0 for each combination: numbers by value, others as they come."""
    table = words.table
    codes = np.zeros(len(table), np.int64)
    for header in headers:
        names = tidy_names(table[header])
        ranks, distinct = pd.factorize(names)
        numbers = as_numbers(pd.Series(distinct))
        _check_names(words, header, ranks, pd.Series(distinct), numbers)
        if np.isfinite(numbers).all():
            ranks = np.argsort(np.argsort(numbers, kind="stable"))[ranks]
        codes = _combined(codes, ranks)
    return codes


def _check_names(
    words: WordTable, header: str, codes: np.ndarray, names: pd.Series, numbers: np.ndarray
) -> None:
    """Refuse a name that is missing or mistyped, which would start a text of its own.

    `codes` are [row], and `names` and `numbers` [code].
    """
    cells = words.table[words.word]
    is_number = np.isfinite(numbers)
    is_odd = ~is_number & (is_number[codes].mean() > 0.5)
    is_lone = np.bincount(codes) == 1
    # A condition may be called NA or null, but then it has several words, and no numbers beside it.
    is_void = names.str.casefold().isin(_NEVER_NAMES).to_numpy()
    is_unnamed = is_void | (is_missing(names) & (is_odd | is_lone))
    if is_unnamed.any():
        unnamed = listing(cells[is_unnamed[codes]], 3)
        raise LayerbankError(f"{words.source} has no `{header}` for {unnamed}.")
    meanings = names.str.casefold().mask(is_number, pd.Series(numbers).astype(str))
    is_stray = is_lone & (is_odd | meanings.isin(meanings[~is_lone]).to_numpy())
    if is_stray.any() and is_lone.sum() < len(codes) / 2:
        row = is_stray[codes].argmax()
        raise LayerbankError(
            f"In {words.source}, only the word {quoted(cells.iat[row])} has the `{header}` "
            f"{quoted(names[codes[row]])}, which seems to be mistyped. Correct it or, if the word "
            "is a text of its own, name it as the others are named."
        )


def _combined(outer: np.ndarray, inner: np.ndarray | pd.Series) -> np.ndarray:
    """[row] A number from 0 for each pair of values, in the order of `outer`."""
    codes, distinct = pd.factorize(inner, sort=isinstance(inner, np.ndarray))
    return pd.factorize(outer * len(distinct) + codes, sort=True)[0]


def _stretches(codes: np.ndarray) -> list[slice]:
    edges = [0, *(np.flatnonzero(np.diff(codes)) + 1).tolist(), len(codes)]
    return [slice(start, stop) for start, stop in pairwise(edges)]


def _are_runs(codes: np.ndarray) -> bool:
    """Whether the rows of each code follow each other."""
    return np.count_nonzero(np.diff(codes)) == codes.max()


def _places(words: WordTable) -> np.ndarray:
    header = words.position[-1]
    cells = words.table[header]
    numbers = as_numbers(cells)
    is_whole = (numbers == np.round(numbers)) & (abs(numbers) < 2**53)
    if not is_whole.all():
        others = listing(cells[~is_whole].unique(), 3)
        raise LayerbankError(f"In {words.source}, `{header}` must be a whole number, not {others}.")
    return numbers.astype(np.int64)


def _gaps(
    places: np.ndarray, stretches: list[slice], position: list[str], is_selection: bool
) -> Iterator[tuple[slice, str]]:
    """The first gap of each text or part. All count from 0 or from 1, or on from another."""
    firsts = [places[stretch.start] for stretch in stretches]
    runs_on = len(set(firsts)) == len(firsts)
    starts = {min(1, *firsts)}
    if runs_on:
        starts.update(places[stretch.stop - 1] + 1 for stretch in stretches)
    if not position or (runs_on and is_selection):
        starts.update(firsts)  # the text before it may have been left out
    is_before_gap = np.diff(places) > 1
    for stretch, first in zip(stretches, firsts, strict=True):
        inside = is_before_gap[stretch.start : stretch.stop - 1]
        if first not in starts:
            missing = first - 1
        elif inside.any():
            missing = places[stretch.start + inside.argmax()] + 1
        else:
            continue
        yield stretch, f"`{position[-1]}` {missing}" if position else f"row {missing + 1}"


def _dividers(words: WordTable, texts: np.ndarray) -> list[tuple[str, np.ndarray]]:
    """The columns that cut the texts into parts, each with its [row] part, the coarsest first."""
    found = []
    for header in words.table.columns.drop([words.word, *words.position], errors="ignore"):
        parts = _combined(texts, words.table[header])
        if texts.max() < parts.max() < len(texts) / 2:
            found.append((header, parts))
    return sorted(found, key=lambda divider: divider[1].max())


def _both_ways(words: WordTable, divider: str, counter: str) -> str:
    text = ",".join([*words.text, divider])
    position = ",".join([*words.position[:-1], divider, counter])
    return (
        f"If each `{divider}` is a text of its own, as a condition is, give --column text={text}. "
        f"If it is a part of one text, as a sentence is, give --column position={position}."
    )


def _check_positions(words: WordTable, texts: np.ndarray, places: np.ndarray) -> None:
    slots = _combined(texts, places)
    repeated = np.flatnonzero(pd.Series(slots).duplicated())
    if not len(repeated):
        return
    counter = words.position[-1]
    row = words.table.iloc[repeated[0]]
    problem = (
        f"{words.source} has several rows for one position, such as `{counter}` {row[counter]} of "
        f"`{words.text[0]}` {quoted(row[words.text[0]])}."
    )

    def has_one_word_each(slots: np.ndarray) -> bool:
        return _combined(slots, words.table[words.word]).max() == slots.max()

    if has_one_word_each(slots):
        raise LayerbankError(
            f"{problem} Keep one row for each word: if there is one for each participant, "
            "average them first, or choose one with --where."
        )
    for divider, parts in _dividers(words, texts):
        spread = pd.Series(places).groupby(parts).agg(["min", "max", "nunique"])
        is_unbroken = spread["max"] - spread["min"] + 1 == spread["nunique"]
        if is_unbroken.mean() > 0.5 and has_one_word_each(_combined(parts, places)):
            advice = _both_ways(words, divider, counter)
            raise LayerbankError(f"{problem} `{divider}` tells them apart. {advice}")
    raise LayerbankError(
        f"{problem} They have different words. Name all the columns that tell texts apart, as in "
        "--column text=item,condition, or all that order words, as in --column position=line,word."
    )


def _check_runs(words: WordTable, texts: np.ndarray) -> None:
    """With no positions, nothing but the other columns shows that two conditions ran together."""
    name = ",".join(words.text)
    is_in_order = _are_runs(texts)
    examined = texts < _TEXTS_EXAMINED
    words = WordTable(words.source, words.table[examined], words.word, words.text, [])
    texts = texts[examined]
    counter, restarts = _restarting_counter(words, texts) if is_in_order else _NO_COUNTER
    for divider, parts in _dividers(words, texts):
        if not _are_runs(parts):
            continue
        is_divided_there = counter and np.array_equal(np.diff(parts) != 0, restarts)
        if is_divided_there or not is_in_order or _are_alike(words, texts, parts):
            advice = _both_ways(words, divider, counter or "HEADER")
            raise LayerbankError(
                f"In {words.source}, one `{name}` has several `{divider}`. {advice}"
            )
    if not is_in_order:
        raise LayerbankError(
            f"In {words.source}, the rows of one `{name}` do not follow each other. "
            "Name the column that orders its words with --column position=HEADER."
        )
    if counter:
        raise LayerbankError(
            f"In {words.source}, `{counter}` starts again within one `{name}`. Name all the "
            "columns that tell texts apart, as in --column text=item,condition, or the column "
            "that orders a text's words, with --column position=HEADER."
        )


def _restarting_counter(words: WordTable, texts: np.ndarray) -> tuple[str, np.ndarray]:
    """A column that numbers the words and starts again within a text, and [row - 1] where it does.

    There is none if another column numbers the words of each whole text.
    """
    found = _NO_COUNTER
    is_new_text = np.diff(texts) != 0
    for header, cells in words.table.items():
        if cells.iat[0].strip() not in ("0", "1", "0.0", "1.0"):
            continue
        numbers = as_numbers(cells)
        restarts = numbers[1:] == numbers[0]
        counts_on = np.diff(numbers) == 1
        if not (restarts | counts_on).all() or counts_on.sum() <= restarts.sum():
            continue
        if is_new_text.any() and np.array_equal(restarts, is_new_text):
            return _NO_COUNTER
        if (restarts & ~is_new_text).any():
            found = (header, restarts)
    return found


def _are_alike(words: WordTable, texts: np.ndarray, parts: np.ndarray) -> bool:
    """Whether a text's parts mostly have the same words, as conditions do and sentences do not."""
    cells = words.table[words.word].tolist()
    alike = []
    for one, other in pairwise(_stretches(parts)):
        if texts[one.start] == texts[other.start]:
            first = set(cells[one])
            second = set(cells[other])
            shared = len(first & second)
            alike.append(shared > 1 and 2 * shared >= max(len(first), len(second)))
    return 2 * sum(alike) > len(alike)
