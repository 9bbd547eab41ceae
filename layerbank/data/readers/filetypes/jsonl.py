"""JSON Lines, and an array of objects."""

from __future__ import annotations

import json
import re
from collections import Counter
from pathlib import Path
from typing import Any

from layerbank.data._raw import Raw, from_records
from layerbank.data.readers._reader import Reader
from layerbank.data.readers._text import read_text
from layerbank.errors import LayerbankError
from layerbank.options import Reading


def read(path: Path, reading: Reading) -> Raw:
    return from_records(str(path), json_records(str(path), read_text(path, reading.encoding)))


def json_records(source: str, text: str) -> list[dict[str, Any]]:
    """The objects of a JSON Lines file, also if they are spread over lines or gathered in an array."""

    def no_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        record = dict(pairs)
        if len(record) < len(pairs):
            ((key, _),) = Counter(key for key, _ in pairs).most_common(1)
            raise ValueError(f"the key {key!r} is there twice")
        return record

    decoder, gap = json.JSONDecoder(object_pairs_hook=no_repeats), re.compile(r"[\s\ufeff]*")
    records: list[dict[str, Any]] = []
    end = 0
    while (start := gap.match(text, end).end()) < len(text):  # type: ignore[union-attr]
        try:
            value, end = decoder.raw_decode(text, start)
            for item in value if isinstance(value, list) and not records else [value]:
                if not isinstance(item, dict):
                    raise ValueError("this is not an object")
                records.append(item)
        except (ValueError, RecursionError) as error:
            line = text.count("\n", 0, start) + 1
            raise LayerbankError(
                f'{source}, line {line}: {error}. Write one object per line, as in {{"sentence": "..."}}.'
            ) from None
    return records


READER = Reader("jsonl", (".jsonl", ".ndjson", ".json"), "One JSON object per line", read)
