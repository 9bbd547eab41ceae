"""Options for reading a corpus."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from layerbank.errors import LayerbankError
from layerbank.options._declare import option
from layerbank.options._jobs import Filtering
from layerbank.options._syntax import parse_pairs


@dataclass(frozen=True)
class Reading(Filtering):
    format: str | None = option(
        None,
        "A file type or public corpus from `layerbank data list`, or `words` for a word a row.",
        metavar="NAME",
    )
    header: str | Sequence[str] | None = option(
        None, "The names of the columns, if DATA has no header.", metavar="A,B,C"
    )
    columns: Mapping[str, str] | None = option(
        None,
        "Read your column HEADER as NAME; repeatable.",
        flags="--column",
        metavar="NAME=HEADER",
        many=True,
        parse=parse_pairs,
    )
    marks: str | None = option(
        None,
        "The opening and closing mark around targets in the text, as in 'beat around the [bush]'.",
        metavar="'[]'",
    )
    encoding: str | None = option(
        None,
        "The file's encoding, such as cp1252. Default: Unicode (UTF-8, -16 or -32).",
        metavar="NAME",
    )
    idiomatic: str | None = option(
        None, "Which label means idiomatic, for labels such as 0 and 1.", metavar="VALUE"
    )
    min_per_label: int | None = option(
        None, "Keep only the idioms with more than N rows of each label.", metavar="N", least=0
    )
    sample_per_idiom: int | None = option(
        None, "Keep a random sample of at most N rows of each idiom.", metavar="N", least=1
    )
    seed: int = option(0, "The seed for random sampling.")
    texts: str | Sequence[str] | None = option(
        None,
        "Also extract this column of text; repeatable.",
        flags="--text",
        metavar="COLUMN",
        many=True,
    )

    context: str | None = option(
        None,
        "A column that the model reads before each text. Its tokens are not stored.",
        metavar="COLUMN",
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        object.__setattr__(self, "format", self.format and self.format.lower())
        if self.header is not None:
            given = self.header.split(",") if isinstance(self.header, str) else self.header
            if not any(names := [name.strip() for name in given]):
                raise LayerbankError(
                    "--header needs the names of the columns, as in --header sentence,label."
                )
            object.__setattr__(self, "header", names)
