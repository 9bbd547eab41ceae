"""EPIE: line-aligned files. Its formal idioms have labels and paraphrases, and its static ones neither."""

from __future__ import annotations

from pathlib import Path

from layerbank.data._raw import Raw, from_columns, stack
from layerbank.data.readers._reader import Reader
from layerbank.data.readers._text import read_text, split_lines
from layerbank.data.readers.corpora.layout import files
from layerbank.data.readers.corpora.tagged import content_only, flagged_spans, in_idiom_order
from layerbank.data.table import format_spans
from layerbank.errors import LayerbankError
from layerbank.options import Reading

_LABELS = {"1": "idiomatic", "0": "literal"}


def read(path: Path, reading: Reading) -> Raw:
    found = files(path, r".*_Words\.txt", "Formal_Idioms_Words.txt or Static_Idioms_Words.txt")
    return stack(str(path), [_one_part(file, reading.encoding) for file in found])


def _one_part(file: Path, encoding: str | None) -> Raw:
    if not file.name.endswith("_Words.txt"):
        raise LayerbankError(f"{file}: --format epie takes the corpus's folder, or a *_Words.txt file.")
    prefix = file.name.removesuffix("Words.txt")
    sentences = split_lines(read_text(file, encoding).rstrip("\r\n"))

    def beside(name: str, *, required: bool = False) -> list[str]:
        other = file.with_name(name)
        if not other.exists():
            if required:
                raise LayerbankError(f"{other} is missing. Keep EPIE's files together in their folder.")
            return [""] * len(sentences)
        lines = split_lines(read_text(other, encoding).rstrip("\r\n"))
        if len(lines) != len(sentences):
            raise LayerbankError(
                f"{other} has {len(lines):,} lines and {file.name} has {len(sentences):,}, "
                "so they cannot be aligned. Copy the corpus again."
            )
        return [line.strip() for line in lines]

    kind = prefix.split("_")[0].lower()
    idioms, tags = (
        beside(prefix + "Candidates.txt", required=True),
        beside(prefix + "Tags.txt", required=True),
    )
    reworded = beside("translated_sentences.txt") if kind == "formal" else [""] * len(sentences)
    spans, paraphrases, faults = [], [], {}
    for row, (sentence, idiom, line, other) in enumerate(zip(sentences, idioms, tags, reworded, strict=True)):
        tagged = flagged_spans(sentence, [tag != "O" for tag in line.split()])
        # The tags also cover whatever stands between the idiom's words.
        kept = content_only(sentence, tagged or [], idiom)
        if not kept:
            faults[row] = "the tags do not fit the words" if tagged is None else "the tags miss the idiom"
        spans.append(format_spans(in_idiom_order(sentence, kept, idiom)))
        # Where nothing was reworded, the corpus repeats the sentence with the idiom in capitals.
        paraphrases.append(
            "" if "".join(other.lower().split()) == "".join(sentence.lower().split()) else other
        )
    columns = {
        "id": [f"{kind}-{row + 1}" for row in range(len(sentences))],
        "idiom": idioms,
        "label": [_LABELS.get(label, label) for label in beside(prefix + "Labels.txt")],
        "sentence": sentences,
        "spans": spans,
        "paraphrase": paraphrases,
    }
    columns = {name: cells for name, cells in columns.items() if name == "spans" or any(cells)}
    raw = from_columns(str(file), list(columns), columns.values())
    raw.table = raw.table.assign(language="EN", kind=kind)
    raw.faults |= faults
    return raw


READER = Reader(
    "epie", (), "EPIE (Saxena and Paul 2020): its folder, or that of the formal or static idioms", read
)
