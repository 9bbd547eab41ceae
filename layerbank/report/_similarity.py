"""The section on sentence similarity."""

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

_CLAIM = "a sentence is {} like its own paraphrase than like the others"


def section(out: Path) -> Section | None:
    table = load_tests(out, "similarity")
    if table is None:
        return None
    caption = (
        "Where a solid line lies above its dashed one, that layer puts a sentence closer to its own "
        "paraphrase than to the others. The right panel shows the gap. Bands are 95% confidence intervals."
    )
    return Section(
        title="Sentence similarity",
        intro="The cosine between a sentence and its paraphrase. The baseline is the sentence's mean cosine "
        "with the paraphrases of all other sentences.",
        items=[
            Plot("similarity", caption, table, _draw),
            *by_layer(table, ["pair", "baseline", *TEST_COLUMNS]),
        ],
        findings=[
            f"Similarity ({name}): {tally(lines, _CLAIM, 'more', 'less')}.{widest(lines, 'pair', 'baseline')}"
            + caveat(lines)
            for name, lines in runs(table)
        ],
        sources=["similarity"],
    )


def _draw(figure: Figure, table: pd.DataFrame, colours: Colours) -> None:
    for lines, left, right in run_panels(figure, table, colours, ["own paraphrase", "other paraphrases"]):
        curves(left, lines, ["pair", "baseline"], colours, COSINES)
        left.set_ylabel("Cosine with the sentence")
        difference(right, lines, "pair", "baseline", colours)
        right.set_ylabel("Own minus others")
