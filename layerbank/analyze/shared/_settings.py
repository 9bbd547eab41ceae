"""The options of the analyses. Each takes those that its public function names."""

from __future__ import annotations

from dataclasses import dataclass

from layerbank.options import Reading, Selection, declared, option

POOLINGS = ("mean", "first", "last")


@dataclass(frozen=True)
class Settings(Selection):
    pooling: str = option(
        "mean",
        "How a sentence becomes one vector; concat needs `extract --pad-states`.",
        choices=(*POOLINGS, "concat"),
    )
    idiomatic: str | None = option(None, declared(Reading)["idiomatic"].help, metavar="VALUE")
