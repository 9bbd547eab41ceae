"""The options of the analyses. Each takes those that its public function names."""

from __future__ import annotations

from dataclasses import dataclass

from layerbank.options import Reading, Selection, declared, option

POOLINGS = ("mean", "first", "last", "content")
POOLING_HELP = "How a sentence's tokens become one vector. Use content for causal models."


@dataclass(frozen=True)
class Settings(Selection):
    pooling: str = option(
        "mean",
        f"{POOLING_HELP} concat needs `extract --pad-states`.",
        choices=(*POOLINGS, "concat"),
    )
    standardize: bool = option(
        False, "Scale each dimension to mean 0 and standard deviation 1 before taking cosines."
    )
    score: str = option("score", "The column with each pair's rating.", metavar="COLUMN")
    group: str | None = option(
        None, "Also give the accuracy for each value of this column.", metavar="COLUMN"
    )
    idiomatic: str | None = option(None, declared(Reading)["idiomatic"].help, metavar="VALUE")
