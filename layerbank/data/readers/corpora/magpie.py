"""MAGPIE, as its own JSON Lines or as the TSV copy of Dankers et al. (2022), which has a file an idiom."""

from __future__ import annotations

import operator
from pathlib import Path
from typing import Any

from layerbank.data._raw import Raw, from_records
from layerbank.data.readers._reader import Reader
from layerbank.data.readers._text import read_text, split_lines
from layerbank.data.readers.corpora.layout import files
from layerbank.data.readers.corpora.tagged import flagged_spans, in_idiom_order
from layerbank.data.readers.filetypes import file_type, jsonl
from layerbank.data.table import USAGES, format_spans
from layerbank.errors import LayerbankError
from layerbank.options import Reading

_SPLITS = {"training": "train", "development": "dev"}


def read(path: Path, reading: Reading) -> Raw:
    records = []
    for file in files(path, r".*\.tsv(\.gz)?", "*.tsv files (for a .jsonl file, give the file's own path)"):
        text = read_text(file, reading.encoding)
        records += _native(file, text) if file_type(file) is jsonl.READER else _tsv(file, text)
    raw = from_records(str(path), records)
    raw.table["language"] = "EN"
    for row, record in enumerate(records):
        if str(record["label"]).lower() not in USAGES:
            raw.fault(row, "the label is neither idiomatic nor literal")
        elif not record["spans"]:
            raw.fault(row, "the idiom's words are not marked")
    return raw


def _native(file: Path, text: str) -> list[dict[str, Any]]:
    records = []
    for number, item in enumerate(jsonl.json_records(str(file), text), 1):
        try:
            sentence = item["context"][len(item["context"]) // 2]  # two sentences stand on either side
            spans = [(operator.index(start), operator.index(end)) for start, end in item["offsets"]]
            record = {
                "id": item.get("id"),
                "idiom": item["idiom"],
                "label": item["label"],
                "sentence": sentence,
                "spans": format_spans(in_idiom_order(sentence, spans, item["idiom"])),
            }
            if "split" in item:
                record["split"] = _SPLITS.get(item["split"], item["split"])
        except (LookupError, TypeError, ValueError, AttributeError):
            raise LayerbankError(
                f"{file}, record {number}: --format magpie needs `context`, `offsets`, `idiom` and `label`."
            ) from None
        kept = ("confidence", "genre", "document_id", "variant_type")
        records.append(record | {key: item[key] for key in kept if key in item})
    return records


def _tsv(file: Path, text: str) -> list[dict[str, Any]]:
    records = []
    for number, line in enumerate(split_lines(text), 1):
        if not line.strip():
            continue
        cells = line.split("\t")  # not CSV: a sentence may begin with a quote mark
        if len(cells) < 5:
            raise LayerbankError(
                f"{file}, line {number}: --format magpie needs a sentence, flags, an idiom, a usage and a "
                "variant, with tabs between them."
            )
        sentence, flags, idiom, label, variant = cells[0], *(cell.strip() for cell in cells[1:5])
        spans = flagged_spans(sentence, [flag == "1" for flag in flags.split()]) or []
        records.append(
            {
                "id": f"{file.name.split('.')[0]}-{number}",
                "idiom": idiom,
                "label": label,
                "sentence": sentence,
                "spans": format_spans(in_idiom_order(sentence, spans, idiom)),
                "variant_type": variant,
            }
        )
    return records


READER = Reader("magpie", (), "MAGPIE (Haagsma et al. 2020): a .jsonl file, or the TSV copy's folder", read)
