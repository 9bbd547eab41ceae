"""Options of most jobs: which part of a store they work on, and where they run."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from typing import Annotated, Any

from layerbank.options._option import Option
from layerbank.options._syntax import parse_layers, parse_where

SITES = ("hidden", "attention_out", "mlp_out", "heads", "neurons")
SITE_HELP = f"The vectors to read: {', '.join(SITES)}, or the name of a derived site."

Path = str | os.PathLike[str]

Models = Annotated[
    Path | Sequence[Path] | None,
    Option(
        help="A model in the store; repeatable. Default: all.",
        flags="-m --model",
        metavar="MODEL",
        many=True,
        key=False,
    ),
]
Dataset = Annotated[
    str | None,
    Option(help="A dataset in the store. Default: the only one.", metavar="NAME", key=False),
]
Where = Annotated[
    Mapping[str, Any] | str | Sequence[str] | None,
    Option(
        help="Keep only the rows whose COLUMN is A or B; repeatable.",
        metavar="COLUMN=A,B",
        many=True,
        parse=parse_where,
    ),
]
Site = Annotated[
    str | None,
    Option(help=f"{SITE_HELP} Default: hidden.", metavar="SITE"),
]
Layers = Annotated[
    str | Sequence[int] | None,
    Option(
        help="Only these layers; 0 is the embedding output. Default: all.",
        metavar="0,8-12",
        parse=parse_layers,
    ),
]
Workers = Annotated[
    int | None,
    Option(help="Start N local worker processes.", metavar="N", least=1, key=False),
]
Scheduler = Annotated[
    str | None,
    Option(help="Run on the Dask cluster that has this scheduler.", metavar="ADDRESS", key=False),
]
