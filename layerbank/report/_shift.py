"""The section on how far context moves a word."""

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
    load_tests,
    run_panels,
    runs,
    tally,
    widest,
)

if TYPE_CHECKING:
    from matplotlib.figure import Figure


_KINDS = ("static", "masked")


def section(out: Path) -> Section | None:
    table = load_tests(out, "shift")
    if table is None:
        return None
    caption = (
        "Where a solid line lies below its dashed one, idiomatic uses are further than literal ones from "
        "the word out of context (left), or from what the model expects in its place (right). "
        "Bands are 95% confidence intervals."
    )
    columns = ["against", "literal", "idiomatic", *TEST_COLUMNS]
    return Section(
        title="Embedding shift",
        intro="The cosine between a target's hidden state and two other vectors: its static input embedding, "
        "and its hidden state when all targets are masked.",
        items=[Plot("shift", caption, table, _draw), *by_layer(table, columns)],
        findings=[
            f"Shift ({name}, {kind}): "
            + tally(
                part,
                f"literal uses are {{}} like their {kind} vectors than idiomatic ones are",
                "more",
                "less",
            )
            + f".{widest(part, 'literal', 'idiomatic')}{caveat(part)}"
            for name, lines in runs(table)
            for kind, part in lines.groupby("against", sort=False)
        ],
        sources=["shift"],
    )


def _draw(figure: Figure, table: pd.DataFrame, colours: Colours) -> None:
    for lines, *row in run_panels(figure, table, colours, ["idiomatic", "literal"]):
        for kind, axes in zip(_KINDS, row, strict=True):
            part = lines[lines["against"] == kind]
            if part.empty:
                axes.set_axis_off()
                axes.text(0.5, 0.5, f"No {kind} vectors", ha="center", color="#555555")
            else:
                curves(axes, part, ["idiomatic", "literal"], colours, COSINES)
                axes.set_ylabel(f"Cosine with the {kind} vector")
