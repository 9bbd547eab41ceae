"""Fill `literal_1` and `literal_2` from a corpus."""

from __future__ import annotations

import logging
import os
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from itertools import islice
from pathlib import Path

import pandas as pd

from layerbank.data._control_pool import Pool, has_idiom, row_idioms
from layerbank.data._load import Data
from layerbank.data._read import read, read_with
from layerbank.data._write import check_destination, write_table
from layerbank.data.raw import RowError
from layerbank.data.readers import HEADER_ADVICE
from layerbank.data.table import Dataset, Span, column_cells, format_spans, in_order, parse_spans
from layerbank.data.targets.languages import language_code
from layerbank.data.targets.lemmas import content_words
from layerbank.data.targets.locate import locate
from layerbank.data.targets.words import Text, fold
from layerbank.errors import LayerbankError
from layerbank.messages import counted, listing
from layerbank.options import Reading, checks_arguments
from layerbank.options import reading as options

log = logging.getLogger(__name__)

_LITERALS = ("literal_1", "literal_2")
_FILLED = ("target", "spans", "literal_1", "literal_1_spans", "literal_2", "literal_2_spans")

Row = dict[str, str]


@checks_arguments
def controls(
    data: Data,
    corpus: Data,
    *,
    out: str | os.PathLike[str] | None = None,
    corpus_format: options.CorpusFormat = None,
    corpus_columns: options.CorpusColumns = None,
    corpus_encoding: options.CorpusEncoding = None,
    format: options.Format = None,
    header: options.Header = None,
    columns: options.Columns = None,
    marks: options.Marks = None,
    where: options.Where = None,
    encoding: options.Encoding = None,
    idiomatic: options.Idiomatic = None,
    min_per_label: options.MinPerLabel = None,
    sample_per_idiom: options.SamplePerIdiom = None,
    seed: options.Seed = 0,
    texts: options.Texts = None,
) -> pd.DataFrame:
    """Give each row two sentences of `corpus` that have its target but not its idiom.

    They are of similar length. A row with several targets keeps only the last one that has two such
    sentences. A row without targets gets one from its idiom in the same way. A row that gets no
    controls stays as it was. The table is returned, and written to `out` if given.

    The `corpus_` options say how to read `corpus`, and the others are those of `read`, for `data`.
    If both are the same file, the corpus is read like `data`, but with all of its rows.
    """
    reading = Reading.among(locals())
    if out is not None:
        out = Path(out).expanduser()
        check_destination(out, data, corpus)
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
        write_table(table, Path(out))
    return table


def _check(dataset: Dataset) -> None:
    if not {"idiom", "spans"}.intersection(dataset.table.columns):
        raise LayerbankError(
            f"{dataset.name} has no `target`, `spans` or `idiom`, so there is no word to find "
            "controls for. Name one with --column, or use --marks."
        )
    labels = sorted(set(column_cells(dataset.table, "label")) - {""})
    is_clear = labels in ([], ["idiomatic"]) or "literal" in labels
    if not (is_clear or "label" in dataset.schema.word_columns):
        raise LayerbankError(
            f"The labels {listing(labels)} do not say which sentences are literal, and controls "
            "are compared with idiomatic uses. Give --idiomatic VALUE or, if the labels mean "
            "something else, another name, as in --column topic=label."
        )
    if dataset.conversations:
        raise LayerbankError(
            f"{dataset.name} holds conversations, and controls are for plain sentences."
        )
    if bad := dataset.bad_rows:
        raise LayerbankError(
            f"{dataset.name} has {counted(len(bad), 'bad row')}, "
            f"such as id {bad[0].id}: {bad[0].reason}. Fix them first; "
            "`layerbank data check` lists them."
        )


def _same_input(data: Data, corpus: Data) -> bool:
    if isinstance(data, str | os.PathLike) and isinstance(corpus, str | os.PathLike):
        return Path(data).resolve() == Path(corpus).resolve()
    return data is corpus


def _read_corpus(
    corpus: Data, format: str | None, columns: options.Columns, encoding: str | None
) -> Dataset:
    try:
        return read(corpus, format=format, columns=columns, encoding=encoding)
    except LayerbankError as error:
        message = str(error).replace(HEADER_ADVICE, "")  # that option is for `data` alone
        for option in ("format", "column", "encoding"):
            message = message.replace(f"--{option}", f"--corpus-{option}")
        raise LayerbankError(message) from error


def _fill(table: pd.DataFrame, corpus: Dataset, seed: int) -> pd.DataFrame:
    pool = Pool.of(corpus, row_idioms(table), seed)
    rows = [dict.fromkeys(_FILLED, "") | row for row in table.to_dict("records")]
    wanting = list(filter(_empty_literals, rows))
    filled = narrowed = 0
    for row in wanting:
        has_several_targets = len(parse_spans(row["spans"])) > 1
        if _fill_row(row, pool):
            filled += 1
            narrowed += has_several_targets
    if wanting and not filled:
        raise LayerbankError(
            f"No row got controls. Each needs two sentences in {corpus.name} that are of similar "
            "length and have its target. Give a larger corpus."
        )
    lacking = counted(len(wanting), "row")
    log.info(f"Found two controls for {filled:,} of the {lacking} that lacked them.")
    if narrowed:
        several = counted(narrowed, "row")
        log.info(f"{several} had several targets, and kept only the one with controls.")
    return in_order(pd.DataFrame(rows, dtype=str))


def _empty_literals(row: Row) -> list[str]:
    return [column for column in _LITERALS if not row[column]]


def _fill_row(row: Row, pool: Pool) -> bool:
    empty = _empty_literals(row)
    has_one_target = len(parse_spans(row["spans"])) == 1
    if len(empty) == 1 and not has_one_target:
        return False  # the sentence that is there was chosen for other targets
    for start, end in _possible_targets(row):
        found = list(islice(_literal_uses(row, (start, end), pool), len(empty)))
        if len(found) < len(empty):
            continue
        if not (has_one_target and row["target"]):
            row["target"] = row["sentence"][start:end]
            row["spans"] = format_spans([(start, end)])
            if "sentence_2_spans" in row:
                row["sentence_2_spans"] = ""  # reading locates the one target there again
        for column, (control, span) in zip(empty, found, strict=True):
            row[column] = control
            row[f"{column}_spans"] = format_spans([span])
        return True
    return False


def _possible_targets(row: Row) -> Iterator[Span]:
    """The last first."""
    if row["spans"]:
        yield from reversed(parse_spans(row["spans"]))
        return
    idiom = row.get("idiom", "")
    language = language_code(row.get("language", ""))
    for word in reversed(content_words(idiom, language)):
        with suppress(RowError):
            yield locate(row["sentence"], [word], idiom=idiom, language=language).spans[0]


def _literal_uses(row: Row, target: Span, pool: Pool) -> Iterator[tuple[str, Span]]:
    """Sentences with the target in its plain sense, unlike the row's texts and each other."""
    sentence = row["sentence"]
    idiom = row.get("idiom", "")
    language = language_code(row.get("language", ""))
    start, end = target
    columns = ("sentence", "paraphrase", *_LITERALS)
    taken = [Text.of(row[column]) for column in columns if row.get(column)]
    for text, match in pool.candidates(fold(sentence[start:end]), len(taken[0].words), language):
        if idiom:
            is_idiomatic = has_idiom(text, match, idiom, language)
        else:
            is_idiomatic = _same_phrase(text, match, sentence, start)
        span = text.span(match)
        # As Bill is, beside "fit the bill".
        has_capital = text.original[span[0]].isupper() and not sentence[start].isupper()
        is_name = has_capital and text.position(match) > 0
        if is_idiomatic or is_name or any(_alike(text, other) for other in taken):
            continue
        taken.append(text)
        yield text.original, span


def _same_phrase(text: Text, match: Span, sentence: str, start: int) -> bool:
    """With no `idiom` to go by, the same two words before the target are taken for it."""
    before = Text.of(sentence[:start]).words[-2:]
    return len(before) == 2 and text.words[: text.position(match)][-2:] == before


def _alike(one: Text, other: Text) -> bool:
    """Whether one is much the other reworded, which makes them similar for the wrong reason."""
    first = set(one.words)
    second = set(other.words)
    return 2 * len(first & second) >= len(first | second)
