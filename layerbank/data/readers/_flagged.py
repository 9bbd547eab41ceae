"""Public corpora that flag an idiom's words themselves: EPIE and MAGPIE."""

from __future__ import annotations

import operator
import re
from collections.abc import Sequence
from itertools import compress, product
from pathlib import Path
from typing import Any

import regex

from layerbank.data.raw import Raw, from_columns, from_records, stack
from layerbank.data.readers._corpora import files
from layerbank.data.readers._file_types import file_type
from layerbank.data.readers._text import read_text, split_lines
from layerbank.data.readers._typed import json_records
from layerbank.data.table import USAGES, Span, format_spans
from layerbank.data.targets.lemmas import content_words, idiom_words, same_word
from layerbank.data.targets.words import fold
from layerbank.errors import LayerbankError
from layerbank.options import Reading

_EPIE_LABELS = {"1": "idiomatic", "0": "literal"}


def read_epie(path: Path, reading: Reading) -> Raw:
    """Line-aligned files. Only the formal idioms have labels and paraphrases."""
    found = files(path, r".*_Words\.txt", "Formal_Idioms_Words.txt or Static_Idioms_Words.txt")
    return stack(str(path), [_epie_part(file, reading.encoding) for file in found])


def _epie_part(file: Path, encoding: str | None) -> Raw:
    if not file.name.endswith("_Words.txt"):
        raise LayerbankError(
            f"{file}: --format epie takes the corpus's folder, or a *_Words.txt file."
        )
    prefix = file.name.removesuffix("Words.txt")
    sentences = split_lines(read_text(file, encoding).rstrip("\r\n"))

    def beside(name: str, *, required: bool = False) -> list[str]:
        other = file.with_name(name)
        if not other.exists():
            if required:
                raise LayerbankError(
                    f"{other} is missing. Keep EPIE's files together in their folder."
                )
            return [""] * len(sentences)
        lines = split_lines(read_text(other, encoding).rstrip("\r\n"))
        if len(lines) != len(sentences):
            raise LayerbankError(
                f"{other} has {len(lines):,} lines and {file.name} has {len(sentences):,}, "
                "so they cannot be aligned. Copy the corpus again."
            )
        return [line.strip() for line in lines]

    kind = prefix.split("_")[0].lower()
    idioms = beside(prefix + "Candidates.txt", required=True)
    tags = beside(prefix + "Tags.txt", required=True)
    reworded = beside("translated_sentences.txt") if kind == "formal" else [""] * len(sentences)
    spans = []
    faults = {}
    for row, (sentence, idiom, line) in enumerate(zip(sentences, idioms, tags, strict=True)):
        tagged = _flagged_spans(sentence, [tag != "O" for tag in line.split()])
        # The tags also cover whatever stands between the idiom's words.
        kept = _content_only(sentence, tagged or [], idiom)
        if tagged is None:
            faults[row] = "the tags do not fit the words"
        elif not kept:
            faults[row] = "the tags miss the idiom"
        spans.append(format_spans(_in_idiom_order(sentence, kept, idiom)))
    columns = {
        "id": [f"{kind}-{row + 1}" for row in range(len(sentences))],
        "idiom": idioms,
        "label": [_EPIE_LABELS.get(label, label) for label in beside(prefix + "Labels.txt")],
        "sentence": sentences,
        "spans": spans,
        "paraphrase": list(map(_epie_paraphrase, sentences, reworded)),
    }
    columns = {name: cells for name, cells in columns.items() if name == "spans" or any(cells)}
    raw = from_columns(str(file), list(columns), columns.values())
    raw.table = raw.table.assign(language="EN", kind=kind)
    raw.faults |= faults
    return raw


def _epie_paraphrase(sentence: str, reworded: str) -> str:
    """Where nothing was reworded, the corpus repeats the sentence with the idiom in capitals."""
    is_repeated = "".join(reworded.lower().split()) == "".join(sentence.lower().split())
    return "" if is_repeated else reworded


_MAGPIE_SPLITS = {"training": "train", "development": "dev"}


def read_magpie(path: Path, reading: Reading) -> Raw:
    """MAGPIE's JSON Lines, or the TSV copy of Dankers et al. (2022), which has a file an idiom."""
    records = []
    described = "*.tsv files (for a .jsonl file, give the file's own path)"
    for file in files(path, r".*\.tsv(\.gz)?", described):
        parse = _magpie_json if file_type(file) == "jsonl" else _magpie_tsv
        records += parse(file, read_text(file, reading.encoding))
    raw = from_records(str(path), records)
    raw.table["language"] = "EN"
    for row, record in enumerate(records):
        if str(record["label"]).lower() not in USAGES:
            raw.fault(row, "the label is neither idiomatic nor literal")
        elif not record["spans"]:
            raw.fault(row, "the idiom's words are not marked")
    return raw


def _magpie_json(file: Path, text: str) -> list[dict[str, Any]]:
    records = []
    for number, item in enumerate(json_records(str(file), text), 1):
        try:
            passage = item["context"]
            sentence = passage[len(passage) // 2]  # two sentences stand on either side
            spans = [(operator.index(start), operator.index(end)) for start, end in item["offsets"]]
            record = {
                "id": item.get("id"),
                "idiom": item["idiom"],
                "label": item["label"],
                "sentence": sentence,
                "spans": format_spans(_in_idiom_order(sentence, spans, item["idiom"])),
            }
            if "split" in item:
                record["split"] = _MAGPIE_SPLITS.get(item["split"], item["split"])
        except (LookupError, TypeError, ValueError, AttributeError):
            raise LayerbankError(
                f"{file}, record {number}: "
                "--format magpie needs `context`, `offsets`, `idiom` and `label`."
            ) from None
        kept = ("confidence", "genre", "document_id", "variant_type")
        records.append(record | {key: item[key] for key in kept if key in item})
    return records


def _magpie_tsv(file: Path, text: str) -> list[dict[str, Any]]:
    records = []
    for number, line in enumerate(split_lines(text), 1):
        if not line.strip():
            continue
        cells = line.split("\t")  # not CSV: a sentence may begin with a quote mark
        if len(cells) < 5:
            raise LayerbankError(
                f"{file}, line {number}: --format magpie needs a sentence, flags, an idiom, "
                "a usage and a variant, with tabs between them."
            )
        sentence = cells[0]
        flags, idiom, label, variant = map(str.strip, cells[1:5])
        spans = _flagged_spans(sentence, [flag == "1" for flag in flags.split()]) or []
        records.append(
            {
                "id": f"{file.name.split('.')[0]}-{number}",
                "idiom": idiom,
                "label": label,
                "sentence": sentence,
                "spans": format_spans(_in_idiom_order(sentence, spans, idiom)),
                "variant_type": variant,
            }
        )
    return records


_core = regex.compile(r"[\p{L}\p{N}](?:.*[\p{L}\p{N}\p{M}])?")


def _flagged_spans(sentence: str, flags: Sequence[bool]) -> list[Span] | None:
    """The flagged words, without the punctuation around them. None unless each word has a flag."""
    tokens = list(re.finditer(r"\S+", sentence))
    if len(tokens) != len(flags):
        return None
    flagged = compress(tokens, flags)
    cores = (_core.search(sentence, *token.span()) for token in flagged)
    return [core.span() for core in cores if core]


def _in_idiom_order(sentence: str, spans: Sequence[Span], idiom: str) -> list[Span]:
    """The verb first, also in "no moves were made". Text order if a word is not the idiom's."""
    free = dict(enumerate(idiom_words(idiom)))
    places = {}
    for start, end in sorted(spans):
        word = fold(sentence[start:end])
        fitting = [place for place, other in free.items() if same_word(word, other, "en")]
        if not fitting:
            return sorted(spans)
        places[start, end] = fitting[0]
        del free[fitting[0]]
    return sorted(places, key=places.__getitem__)


def _content_only(sentence: str, spans: Sequence[Span], idiom: str) -> list[Span]:
    """Those of the spans that hold one of the idiom's content words."""
    wanted = content_words(idiom)
    kept = []
    for start, end in spans:
        parts = fold(sentence[start:end]).split("-")
        if any(same_word(part, word, "en") for part, word in product(parts, wanted)):
            kept.append((start, end))
    return kept
