"""Options for reading a corpus."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Annotated, Any

from layerbank.errors import LayerbankError
from layerbank.options._groups import Options, field_of
from layerbank.options._option import Option
from layerbank.options._syntax import parse_pairs
from layerbank.options.common import Where

Format = Annotated[
    str | None,
    Option(
        help="A file type or public corpus from `layerbank data list`, or `words` for a table with "
        "a row for each word.",
        metavar="NAME",
    ),
]
Header = Annotated[
    str | Sequence[str] | None,
    Option(help="The names of the columns, if DATA has no header.", metavar="A,B,C"),
]
Columns = Annotated[
    Mapping[str, str] | str | Sequence[str] | None,
    Option(
        help="Read your column HEADER as NAME; repeatable. Offsets may be in two columns, as in "
        "spans=start:end, and choices in several, as in choices=a,b.",
        flags="--column",
        metavar="NAME=HEADER",
        many=True,
        parse=parse_pairs,
    ),
]
Marks = Annotated[
    str | None,
    Option(
        help="The opening and closing mark around targets in the text, as in 'hit the [roof]'.",
        metavar="'[]'",
    ),
]
Encoding = Annotated[
    str | None,
    Option(
        help="The file's encoding, such as cp1252. Default: Unicode (UTF-8, -16 or -32).",
        metavar="NAME",
    ),
]
Idiomatic = Annotated[
    str | int | bool | None,
    Option(
        help="Which label means idiomatic, for labels such as 0 and 1.",
        metavar="VALUE",
        key=False,  # a run with another value corrects the earlier one, and so replaces it
    ),
]
MinPerLabel = Annotated[
    int | None,
    Option(help="Keep only the idioms with more than N rows of each label.", metavar="N", least=0),
]
SamplePerIdiom = Annotated[
    int | None,
    Option(help="Keep a random sample of at most N rows of each idiom.", metavar="N", least=1),
]
Seed = Annotated[int, Option(help="The seed for random sampling.")]
Texts = Annotated[
    str | Sequence[str] | None,
    Option(
        help="Also extract this column of text; repeatable.",
        flags="--text",
        metavar="COLUMN",
        many=True,
    ),
]
Context = Annotated[
    str | None,
    Option(
        help="A column that the model reads before each text. Its tokens are not stored. For "
        "multiple choice, the default is `question`.",
        metavar="COLUMN",
    ),
]
CorpusFormat = Annotated[str | None, Option(help="Like --format, for CORPUS.", metavar="NAME")]
CorpusColumns = Annotated[
    Mapping[str, str] | str | Sequence[str] | None,
    Option(
        help="Like --column, for CORPUS.",
        flags="--corpus-column",
        metavar="NAME=HEADER",
        many=True,
        parse=parse_pairs,
    ),
]
CorpusEncoding = Annotated[str | None, Option(help="Like --encoding, for CORPUS.", metavar="NAME")]


@dataclass(frozen=True)
class Reading(Options):
    """The options above, once they are parsed."""

    where: Mapping[str, Any] | None = field_of(Where)
    format: str | None = field_of(Format)
    header: Sequence[str] | None = field_of(Header)
    columns: Mapping[str, str] | None = field_of(Columns)
    marks: str | None = field_of(Marks)
    encoding: str | None = field_of(Encoding)
    idiomatic: str | None = field_of(Idiomatic)
    min_per_label: int | None = field_of(MinPerLabel)
    sample_per_idiom: int | None = field_of(SamplePerIdiom)
    seed: int = field_of(Seed, 0)
    texts: Sequence[str] | None = field_of(Texts)
    context: str | None = field_of(Context)

    def __post_init__(self) -> None:
        super().__post_init__()
        object.__setattr__(self, "format", self.format.lower() if self.format else None)
        if self.header is not None:
            object.__setattr__(self, "header", _header_names(self.header))


def _header_names(header: str | Sequence[str]) -> list[str]:
    given = header.split(",") if isinstance(header, str) else header
    names = [name.strip() for name in given]
    if not any(names):
        raise LayerbankError(
            "--header needs the names of the columns, as in --header sentence,label."
        )
    return names
