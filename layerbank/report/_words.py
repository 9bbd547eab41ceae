"""The section on a word in idiomatic and in literal use."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING

import pandas as pd

from layerbank.figures import Colours, Plot, Section, curves
from layerbank.report._runs import (
    COSINES,
    TEST_COLUMNS,
    by_layer,
    caveat,
    difference,
    load_tests,
    run_panels,
    runs,
    tally,
    widest,
)

if TYPE_CHECKING:
    from matplotlib.figure import Figure


_COLUMNS = ("idiom_literal", "literal_literal")
_CLAIM = "two uses of a word are {} alike if one is inside an idiom"


def section(out: Path) -> Section | None:
    table = load_tests(out, "words")
    if table is None:
        return None
    caption = (
        "Where a solid line lies below its dashed one, the word inside an idiom has moved away from its "
        "literal sense. The right panel shows the gap. Bands are 95% confidence intervals."
    )
    return Section(
        title="Words in idioms",
        intro="The cosine between a word inside an idiom and the same word used literally. The baseline is "
        "the cosine between two literal uses.",
        items=[Plot("words", caption, table, _draw), *by_layer(table, [*_COLUMNS, *TEST_COLUMNS])],
        findings=[
            f"Words ({name}): {tally(lines, _CLAIM, 'more', 'less')}.{widest(lines, *_COLUMNS)}"
            + caveat(lines)
            for name, lines in runs(table)
        ],
        sources=["words"],
    )


def _draw(figure: Figure, table: pd.DataFrame, colours: Colours) -> None:
    for lines, left, right in run_panels(
        figure, table, colours, ["idiom with literal", "literal with literal"]
    ):
        curves(left, lines, _COLUMNS, colours, COSINES)
        left.set_ylabel("Cosine between two uses of a word")
        difference(right, lines, *_COLUMNS, colours)
        right.set_ylabel("Gap (solid minus dashed)")
