"""The options that several analyses take."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Annotated

from layerbank.options import Option

# ruff: noqa: F401
from layerbank.options.common import (
    Dataset,
    Layers,
    Models,
    Path,
    Scheduler,
    Site,
    Where,
    Workers,
)
from layerbank.options.reading import Idiomatic

POOLINGS = ("mean", "first", "last", "content")
POOLING_HELP = (
    "How a sentence's tokens become one vector. Default: content for a causal model, else mean."
)

Out = Path | None
Group = Annotated[
    str | None,
    Option(
        help="The column whose values mark rows that are not independent, such as a speaker or an "
        "item. Default: the idioms, or else rows that share a sentence or a context.",
        metavar="COLUMN",
    ),
]
Pooling = Annotated[str | None, Option(help=POOLING_HELP, choices=POOLINGS)]
PairPooling = Annotated[
    str | None,
    Option(
        help=f"{POOLING_HELP} concat needs `extract --pad-states`.", choices=(*POOLINGS, "concat")
    ),
]
Standardize = Annotated[
    bool | None,
    Option(
        help="Scale each dimension to mean 0 and standard deviation 1 before taking cosines. "
        "Default: yes, except with concat pooling.",
        flags="--standardize/--no-standardize",
    ),
]
Covariates = Annotated[
    str | Sequence[str] | None,
    Option(
        help="A further column of numbers for the baseline; repeatable.",
        flags="--covariate",
        metavar="COLUMN",
        many=True,
    ),
]
