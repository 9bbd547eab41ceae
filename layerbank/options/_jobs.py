"""Options of every job: which part of a store it works on, and where it runs."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from layerbank.errors import LayerbankError
from layerbank.options._declare import Options, option
from layerbank.options._syntax import Where, parse_where

SITES = ("hidden", "attention_out", "mlp_out", "heads", "neurons")


@dataclass(frozen=True)
class Site(Options):
    site: str = option("hidden", "The part of each layer whose vectors are read.", choices=SITES)


@dataclass(frozen=True)
class Filtering(Options):
    where: Where | None = option(
        None,
        "Keep only the rows whose COLUMN is A or B; repeatable.",
        metavar="COLUMN=A,B",
        many=True,
        parse=parse_where,
    )


@dataclass(frozen=True)
class Selection(Filtering):
    models: Sequence[str] | None = option(
        None,
        "A model in the store; repeatable. Default: all.",
        flags="-m --model",
        metavar="MODEL",
        many=True,
        key=False,
    )
    dataset: str | None = option(
        None, "A dataset in the store. Default: the only one.", metavar="NAME", key=False
    )


@dataclass(frozen=True)
class Workers(Options):
    workers: int | None = option(
        None, "Start N local worker processes.", metavar="N", least=1, key=False
    )
    scheduler: str | None = option(
        None, "Run on the Dask cluster that has this scheduler.", metavar="ADDRESS", key=False
    )

    def __post_init__(self) -> None:
        if self.workers is not None and self.scheduler is not None:
            raise LayerbankError(
                "--workers starts a cluster and --scheduler joins one. Give only one of them."
            )
        super().__post_init__()
