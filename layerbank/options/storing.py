"""Options of the `store` commands."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Annotated

from layerbank.options._option import Option
from layerbank.options.common import Path

Backend = Annotated[
    str | None,
    Option(
        help="The file format inside a new store folder. Default: zarr.", choices=("zarr", "hdf5")
    ),
]

# copy
CopiedDatasets = Annotated[
    str | Sequence[str] | None,
    Option(
        help="A dataset to copy; repeatable. Default: all.",
        flags="--dataset",
        metavar="NAME",
        many=True,
    ),
]
Attention = Annotated[bool, Option(help="Copy attention maps.", flags="--attention/--no-attention")]
Tokens = Annotated[bool, Option(help="Copy every token's vectors.", flags="--tokens/--no-tokens")]
DropColumns = Annotated[
    str | Sequence[str] | None,
    Option(
        help="A column to leave out of the copy, with its features; repeatable.",
        flags="--drop-column",
        metavar="COLUMN",
        many=True,
    ),
]
Replace = Annotated[
    bool, Option(help="Replace a different dataset of the same name in DESTINATION.")
]
Dtype = Annotated[
    str | None,
    Option(
        help="Convert more precise values to this type. compact takes about half the space of "
        "float16, and moves each vector of token states or attention by up to 2% of its length. "
        "Default: keep each type.",
        choices=("compact", "float16", "float32"),
    ),
]

# export
Model = Annotated[
    Path | None,
    Option(
        help="A model in the store. Default: the only one.", flags="-m --model", metavar="MODEL"
    ),
]
Column = Annotated[str | None, Option(help="The text column. Default: sentence.", metavar="NAME")]
Feature = Annotated[
    str | None,
    Option(
        help="What to export. Default: words for .h5, surprisal for .csv, else pooled.",
        choices=("words", "pooled", "contextual", "static", "masked", "surprisal"),
    ),
]
Pooling = Annotated[
    str | None,
    Option(
        help="Which sentence vector to export, for --feature pooled. "
        "Default: content for a causal model, else mean.",
        choices=("mean", "first", "last", "content"),
    ),
]

# remove
RemovedModels = Annotated[
    Path | Sequence[Path] | None,
    Option(help="A model to delete; repeatable.", flags="-m --model", metavar="MODEL", many=True),
]
RemovedDatasets = Annotated[
    str | Sequence[str] | None,
    Option(
        help="A dataset to delete, with every trace of its texts; repeatable.",
        flags="--dataset",
        metavar="NAME",
        many=True,
    ),
]
Abandoned = Annotated[
    bool,
    Option(
        help="Erase what is left of edited rows, and the files of runs killed over an hour ago."
    ),
]

# verify
Repair = Annotated[
    bool, Option(help="Delete damaged files. The next extract recomputes only what they held.")
]
