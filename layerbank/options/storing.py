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
    bool,
    Option(help="Replace a different dataset or derived site of the same name in DESTINATION."),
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

# derive
SiteName = Annotated[
    str, Option(help="The name of the new site, which --site then takes.", metavar="NAME")
]
Sae = Annotated[
    Path | None,
    Option(
        help="A sparse autoencoder: a folder that SAELens saved, or one of its releases and an id, "
        "such as gpt2-small-res-jb/blocks.8.hook_resid_pre.",
        metavar="FOLDER|RELEASE/ID",
    ),
]
Unit = Annotated[
    str,
    Option(
        help="Whether the function gets each token's vector, or those of whole texts and targets.",
        choices=("token", "text"),
    ),
]
ReplaceSite = Annotated[
    bool, Option(help="Replace the site of that name, at all its layers and for all datasets.")
]
Device = Annotated[
    str | None,
    Option(
        help="Where the autoencoder runs, such as cpu or cuda:1. Default: a GPU if there is one.",
        metavar="DEVICE",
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
RemovedSites = Annotated[
    str | Sequence[str] | None,
    Option(
        help="A derived site to delete; repeatable. With -m, only that model's site goes.",
        flags="--site",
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
