"""Fill `literal_1` and `literal_2` from a corpus, and write the table."""

from __future__ import annotations

import json
import logging
import os
import zlib
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from layerbank.data._columns import ESCAPED
from layerbank.data._read import Data, read, read_with
from layerbank.data.raw import RowError
from layerbank.data.readers import HEADER_ADVICE
from layerbank.data.table import TEXT_COLUMNS, Dataset, Span, format_spans, in_order, parse_spans
from layerbank.data.targets import cells
from layerbank.data.targets.languages import language_code
from layerbank.data.targets.lemmas import content_words, idiom_words, lemmas
from layerbank.data.targets.locate import locate, occurrences
from layerbank.data.targets.words import Text, fold, split_words
from layerbank.errors import LayerbankError
from layerbank.files import escape, replacing, unescape
from layerbank.messages import counted, listing
from layerbank.options import Reading, declared, takes

log = logging.getLogger(__name__)

_LITERALS = ("literal_1", "literal_2")
_FILLED = ("target", "spans", "literal_1", "literal_1_spans", "literal_2", "literal_2_spans")


@takes({name: option for name, option in declared(Reading).items() if name != "context"})
def controls(
    data: Data,
    corpus: Data,
    *,
    out: str | os.PathLike[str] | None = None,
    corpus_format: str | None = None,
    corpus_columns: Mapping[str, str] | None = None,
    corpus_encoding: str | None = None,
    **given: Any,
) -> pd.DataFrame:
    """Give each row two sentences of `corpus`, of similar length, that have its target but not its idiom.

    A row with several targets keeps only the last one that has two such sentences. A row without targets
    gets one from its idiom in the same way. A row that gets no controls stays as it was. The table is
    returned, and written to `out` if given.

    The `corpus_` options say how to read `corpus`, and the others are those of `read`, for `data`.
    If both are the same file, the corpus is read like `data`, but with all of its rows.
    """
    reading = Reading.among(given)
    if out is not None:
        out = Path(out).expanduser()
        _check_destination(out, data, corpus)
    dataset = read_with(data, reading)
    _check(dataset)
    if _same_input(data, corpus) and not (corpus_format or corpus_columns):
        whole = replace(
            reading, where=None, idiomatic=None, min_per_label=None, sample_per_idiom=None
        )
        source = read_with(corpus, whole)
    else:
        source = _read_corpus(corpus, corpus_format, corpus_columns, corpus_encoding)
    for note in dataset.notes:
        log.info(note)
    if source.bad_rows:
        log.info("Left out %s of the corpus.", counted(len(source.bad_rows), "bad row"))
    table = _fill(dataset.table, source, reading.seed)
    if out is not None:
        _write(table, Path(out))
    return table


def _check(dataset: Dataset) -> None:
    if not {"idiom", "spans"}.intersection(dataset.table.columns):
        raise LayerbankError(
            f"{dataset.name} has no `target`, `spans` or `idiom`, so there is no word to find controls for. "
            "Name one with --column, or use --marks."
        )
    labels = sorted(set(cells(dataset.table, "label")) - {""})
    is_clear = labels in ([], ["idiomatic"]) or "literal" in labels
    if not (is_clear or "label" in dataset.schema.word_columns):
        raise LayerbankError(
            f"The labels {listing(labels)} do not say which sentences are literal, and controls are "
            "compared with idiomatic uses. Give --idiomatic VALUE or, if the labels mean something "
            "else, another name, as in --column topic=label."
        )
    if dataset.conversations:
        raise LayerbankError(
            f"{dataset.name} holds conversations, and controls are for plain sentences."
        )
    if bad := dataset.bad_rows:
        raise LayerbankError(
            f"{dataset.name} has {counted(len(bad), 'bad row')}, such as id {bad[0].id}: {bad[0].reason}. "
            "Fix them first; `layerbank data check` lists them."
        )


def _same_input(data: Data, corpus: Data) -> bool:
    if isinstance(data, str | os.PathLike) and isinstance(corpus, str | os.PathLike):
        return Path(data).resolve() == Path(corpus).resolve()
    return data is corpus


def _read_corpus(
    corpus: Data, format: str | None, columns: Mapping[str, str] | None, encoding: str | None
) -> Dataset:
    try:
        return read(corpus, format=format, columns=columns, encoding=encoding)
    except LayerbankError as error:
        message = str(error).replace(HEADER_ADVICE, "")  # that option is for `data` alone
        for option in ("format", "column", "encoding"):
            message = message.replace(f"--{option}", f"--corpus-{option}")
        raise LayerbankError(message) from error


def _fill(table: pd.DataFrame, corpus: Dataset, seed: int) -> pd.DataFrame:
    languages = map(language_code, cells(table, "language"))
    pool = _Pool.of(corpus, zip(cells(table, "idiom"), languages, strict=True), seed)
    rows = [dict.fromkeys(_FILLED, "") | row for row in table.to_dict("records")]
    wanting = [row for row in rows if not all(row[column] for column in _LITERALS)]
    several = [len(parse_spans(row["spans"])) > 1 for row in wanting]
    done = [_fill_row(row, pool) for row in wanting]
    if wanting and not any(done):
        raise LayerbankError(
            f"No row got controls. Each needs two sentences in {corpus.name} that are of similar length and "
            "have its target. Give a larger corpus."
        )
    log.info(
        f"Found two controls for {sum(done):,} of the {counted(len(wanting), 'row')} that lacked them."
    )
    if narrowed := sum(a and b for a, b in zip(several, done, strict=True)):
        log.info(
            f"{counted(narrowed, 'row')} had several targets, and kept only the one with controls."
        )
    return in_order(pd.DataFrame(rows, dtype=str))


def _fill_row(row: dict[str, str], pool: _Pool) -> bool:
    sentence, idiom, language = (
        row["sentence"],
        row.get("idiom", ""),
        language_code(row.get("language", "")),
    )
    empty = [column for column in _LITERALS if not row[column]]
    if len(empty) == 1 and len(parse_spans(row["spans"])) != 1:
        return False  # the sentence that is there was chosen for other targets
    original = Text.of(sentence)
    for start, end in _choices(row, language):
        taken = [
            original,
            *(Text.of(row[column]) for column in ("paraphrase", *_LITERALS) if row.get(column)),
        ]
        found: list[tuple[str, Span]] = []
        for text, match in pool.candidates(
            fold(sentence[start:end]), len(original.words), language
        ):
            if (
                _has_idiom(text, match, idiom, language)
                if idiom
                else _same_phrase(text, match, sentence, start)
            ):
                continue
            if (
                text.position(match)
                and text.original[text.span(match)[0]].isupper() > sentence[start].isupper()
            ):
                continue  # a name, as Bill is beside "fit the bill"
            if not any(_alike(text, other) for other in taken):
                taken.append(text)
                found.append((text.original, text.span(match)))
            if len(found) == len(empty):
                if len(parse_spans(row["spans"])) != 1 or not row["target"]:
                    row["target"], row["spans"] = sentence[start:end], format_spans([(start, end)])
                    if "sentence_2_spans" in row:
                        # It is located again, for the one target, when the table is read.
                        row["sentence_2_spans"] = ""
                for column, (control, span) in zip(empty, found, strict=True):
                    row[column], row[f"{column}_spans"] = control, format_spans([span])
                return True
    return False


def _choices(row: dict[str, str], language: str) -> Iterator[Span]:
    """The row's possible targets, the last first."""
    if row["spans"]:
        yield from reversed(parse_spans(row["spans"]))
        return
    for word in reversed(content_words(row.get("idiom", ""), language)):
        with suppress(RowError):
            yield locate(row["sentence"], [word], idiom=row["idiom"], language=language).spans[0]


def _same_phrase(text: Text, match: Span, sentence: str, start: int) -> bool:
    """With no `idiom` to go by, the same two words before the target are taken for it."""
    before = Text.of(sentence[:start]).words[-2:]
    return len(before) == 2 and text.words[: text.position(match)][-2:] == before


def _alike(a: Text, b: Text) -> bool:
    """Whether one is much the other reworded, which would raise their similarity for the wrong reason."""
    first, second = set(a.words), set(b.words)
    return 2 * len(first & second) >= len(first | second)


_SUFFIXES = (".csv", ".tsv", ".jsonl", ".parquet")


def _check_destination(path: Path, *inputs: object) -> None:
    if path.suffix.lower() not in _SUFFIXES or path.is_dir():
        raise LayerbankError(f"-o {path}: name a file that ends in one of {', '.join(_SUFFIXES)}.")
    listed = (item for given in inputs if isinstance(given, list | tuple) for item in given)
    for given in (*inputs, *(item for item in listed if isinstance(item, os.PathLike))):
        if (
            isinstance(given, str | os.PathLike)
            and Path(given).expanduser().resolve() == path.resolve()
        ):
            raise LayerbankError(f"-o {path} would overwrite the input. Name another file.")


def _write(table: pd.DataFrame, path: Path) -> None:
    suffix = path.suffix.lower()
    path.parent.mkdir(parents=True, exist_ok=True)
    with replacing(path) as partial:
        if suffix == ".parquet":
            table.to_parquet(partial, index=False)
        elif suffix == ".jsonl":
            table.to_json(partial, orient="records", lines=True, force_ascii=False)
        else:
            # With CRLF as the line end, a cell that holds either character gets its quotes.
            separator = "," if suffix == ".csv" else "\t"
            _escaped(table).to_csv(partial, sep=separator, index=False, lineterminator="\r\n")


def _escaped(table: pd.DataFrame) -> pd.DataFrame:
    """An apostrophe before whatever could be a formula, and a column that says where one was put."""
    table = table.rename(columns=lambda name: escape(unescape(name)))
    escaped = table.map(escape)
    risky = escaped != table  # [row, column]
    if not risky.any(axis=None):
        return table
    names = [
        json.dumps(table.columns[row].tolist()) if row.any() else "" for row in risky.to_numpy()
    ]
    return escaped.assign(**{ESCAPED: names})


_LENGTH_RATIO = 2  # a control is at most this many times longer or shorter than the sentence
_SLACK = 3  # words that may be added inside an idiom
# These come and go in an idiom, so their absence proves nothing.
_OPTIONAL = {
    "a",
    "an",
    "the",
    "be",
    "to",
    "one",
    "someone",
    "somebody",
    "something",
    "pron",
    "sb",
    "sth",
}
_OPTIONAL |= {"my", "your", "his", "her", "its", "our", "their"}


@dataclass
class _Pool:
    """The sentences of a corpus that can show a word outside an idiom."""

    texts: list[Text]
    lengths: np.ndarray  # [text], in words
    having: dict[str, list[int]]  # the texts with a word
    figurative: list[set[str]]  # [text]: the words of the idioms that it is known to use or reword
    idioms: dict[str, set[str]]  # the known idioms with a word, by its dictionary form
    _plain: dict[tuple[int, str], Span | None] = field(default_factory=dict)

    @classmethod
    def of(cls, corpus: Dataset, other_idioms: Iterable[tuple[str, str]], seed: int) -> _Pool:
        table, bad = corpus.table, {row.row for row in corpus.bad_rows}
        named = list(
            zip(cells(table, "idiom"), map(language_code, cells(table, "language")), strict=True)
        )
        keys = {pair: _keys(*pair) for pair in {*named, *other_idioms}}
        idioms = defaultdict(set)
        for (idiom, _), words in keys.items():
            for word in words:
                idioms[word].add(idiom)
        labels = cells(table, "label")
        figurative: dict[str, set[str]] = {}
        for column in TEXT_COLUMNS:
            for row, text in enumerate(cells(table, column)):
                if text and row not in bad:
                    literal = column.startswith("literal") or labels[row] == "literal"
                    figurative.setdefault(text, set()).update(() if literal else keys[named[row]])
        # Shuffled by the seed, which thereby chooses among sentences of one length.
        order = sorted(
            figurative, key=lambda text: (zlib.crc32(f"{text} {seed}".encode()[::-1]), text)
        )
        texts, having = [Text.of(text) for text in order], defaultdict(list)
        for index, folded in enumerate(texts):
            for word in set(folded.words):
                having[word].append(index)
        lengths = np.array([len(text.words) for text in texts], dtype=int)
        return cls(texts, lengths, having, [figurative[text] for text in order], idioms)

    def candidates(self, word: str, length: int, language: str) -> Iterator[tuple[Text, Span]]:
        """The texts that have the folded `word` once and in no known idiom, nearest in length first."""
        indices = np.array(
            min((self.having.get(part, []) for part in split_words(word)), key=len, default=[])
        )
        lengths = self.lengths[indices.astype(int)]
        similar = (lengths <= length * _LENGTH_RATIO) & (lengths * _LENGTH_RATIO >= length)
        for index in indices[similar][
            np.argsort(abs(lengths[similar] - length), kind="stable")
        ].tolist():
            if (index, word) not in self._plain:
                self._plain[index, word] = self._plain_use(index, word, language)
            if match := self._plain[index, word]:
                yield self.texts[index], match

    def _plain_use(self, index: int, word: str, language: str) -> Span | None:
        text, forms = self.texts[index], lemmas(word, language) | {word}
        matches = text.find(word, whole=False)
        if len(matches) != 1 or forms & self.figurative[index]:
            return None
        rivals = set().union(*(self.idioms.get(form, ()) for form in forms))
        if any(
            _needed(idiom, word, language) and _has_idiom(text, matches[0], idiom, language)
            for idiom in rivals
        ):
            return None
        return matches[0]


def _keys(idiom: str, language: str) -> set[str]:
    return {form for word in idiom_words(idiom) for form in (word, *lemmas(word, language))}


def _needed(idiom: str, word: str, language: str) -> list[str]:
    """What turns `word` into the idiom: the other content words, or else such as "by" in "by heart"."""
    forms = lemmas(word, language) | {word}
    rest = [
        other for other in idiom_words(idiom) if forms.isdisjoint(lemmas(other, language) | {other})
    ]
    content = content_words(idiom, language)
    return [other for other in rest if other in content] or [
        other for other in rest if other not in _OPTIONAL
    ]


def _has_idiom(text: Text, match: Span, idiom: str, language: str) -> bool:
    """Whether the rest of the idiom stands near `match`, in any order and form."""
    here = text.position(match)
    reach = len(split_words(" ".join(idiom_words(idiom)))) + _SLACK
    return all(
        any(
            abs(text.position(other) - here) <= reach for other in occurrences(text, word, language)
        )
        for word in _needed(idiom, text.folded[match[0] : match[1]], language)
    )
