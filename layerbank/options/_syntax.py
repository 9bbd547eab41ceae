"""Values that have a syntax of their own on the command line."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence

Where = Mapping[str, str | Sequence[str]]


def parse_list(text: str) -> list[str]:
    return [part.strip() for part in text.split(",")]


def parse_pairs(values: Sequence[str], form: str = "NAME=HEADER") -> dict[str, str]:
    pairs: dict[str, str] = {}
    for value in values:
        left, equals, right = (part.strip() for part in value.partition("="))
        if not left or not equals:
            raise ValueError(f"write it as {form}, not {value!r}.")
        if left in pairs:
            raise ValueError(f"{left!r} is given twice. Write it once, as {form}.")
        pairs[left] = right
    return pairs


def parse_where(values: Sequence[str]) -> dict[str, list[str]]:
    return {column: parse_list(text) for column, text in parse_pairs(values, "COLUMN=A,B").items()}


def parse_layers(text: str) -> list[int]:
    chosen: set[int] = set()
    for part in text.split(","):
        match = re.fullmatch(r"\s*(\d{1,4})\s*(?:-\s*(\d{1,4})\s*)?", part)
        run = range(int(match[1]), int(match[2] or match[1]) + 1) if match else None
        if not run:
            raise ValueError(
                f"write layers as in 0,8-12, not {text!r}. Layer 0 is the embedding output."
            )
        chosen.update(run)
    return sorted(chosen)
