"""The options of the analyses. Each takes those that its public function names."""

from __future__ import annotations

from dataclasses import dataclass

from layerbank.options import Reading, Selection, declared, option

POOLINGS = ("mean", "first", "last", "content")


@dataclass(frozen=True)
class Settings(Selection):
    pooling: str = option(
        "mean",
        "How a sentence becomes one vector; concat needs `extract --pad-states`.",
        choices=(*POOLINGS, "concat"),
    )
    standardize: bool = option(
        False, "Give each dimension a mean of 0 and a deviation of 1 before comparing."
    )
    score: str = option("score", "The column that says how related a pair is.", metavar="COLUMN")
    group: str | None = option(
        None, "Also give the accuracy for each value of this column.", metavar="COLUMN"
    )
    idiomatic: str | None = option(None, declared(Reading)["idiomatic"].help, metavar="VALUE")
