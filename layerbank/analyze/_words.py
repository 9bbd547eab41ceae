"""How far a word inside an idiom is from the same word used literally."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from layerbank.analyze.shared import _uses
from layerbank.analyze.shared._embeddings import Compared, Targets
from layerbank.analyze.shared._job import Analysis, Job, Location, run
from layerbank.analyze.shared._runs import (
    COSINES,
    COUNTING_NOTE,
    TEST_COLUMNS,
    by_layer,
    comparison,
    difference,
    run_panels,
    runs,
)
from layerbank.analyze.shared._settings import Settings
from layerbank.analyze.shared._tables import Part, identify
from layerbank.analyze.shared._vectors import WIDEST_GAP, bounded, unit
from layerbank.figures import Colours, Plot, Section, curves
from layerbank.options import Where

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from layerbank.store import Store, View

_COLUMNS = ("idiom_literal", "literal_literal")
_CLAIM = "two uses of a word are {} alike if one is inside an idiom"


def with_controls(view: View, layer: int, compared: Compared) -> tuple[np.ndarray, np.ndarray]:
    """[row] The mean cosine of the word in the idiom with its two literal uses, and that between them."""
    scale = compared.scaler(view, layer)
    idiom_literal, literal_literal = np.empty((2, len(view)))
    for place, parts in compared.read(view, layer):
        idiom, first, second = (unit(scale(part)) for part in parts)
        idiom_literal[place] = (np.vecdot(idiom, first) + np.vecdot(idiom, second)) / 2
        literal_literal[place] = np.vecdot(first, second)
    return idiom_literal, literal_literal


def with_labels(
    view: View, layer: int, compared: Compared, uses: _uses.Labelled
) -> tuple[np.ndarray, np.ndarray]:
    """[row] The mean cosine with the idiom's other literal rows: for idiomatic rows, and for literal ones."""
    scale = compared.scaler(view, layer)
    sums = np.zeros((uses.idiom.max() + 1, view.info.width))  # [idiom, width] of literal unit vectors
    for place, (vectors,) in compared.read(view, layer):
        literal = uses.literal[place]
        by_idiom = pd.DataFrame(unit(scale(vectors))[literal], dtype=np.float64)
        found = by_idiom.groupby(uses.idiom[place][literal]).sum()
        sums[found.index] += found.to_numpy()
    total = np.empty(len(view))
    for place, (vectors,) in compared.read(view, layer):
        total[place] = np.vecdot(unit(scale(vectors)), sums[uses.idiom[place]])
    # A literal row is in its idiom's sum too, with a cosine of 1.
    others = np.bincount(uses.idiom, uses.literal)[uses.idiom] - uses.literal
    return uses.split((total - uses.literal) / others)


def check(view: View, settings: Settings) -> None:
    for column in _uses.text_columns(view):
        view.with_column(column).require("contextual")


def compute(job: Job) -> Iterator[Part]:
    uses = _uses.choose(job)
    identity = identify(job.views[0])
    standardize = job.settings.standardize

    def compared(view: View) -> Compared:
        return Compared([Targets.of(view.with_column(column)) for column in uses.columns], standardize)

    if uses.labelled:
        measured = job.each_layer(with_labels, lambda view: (compared(view), uses.labelled))
    else:
        measured = job.each_layer(with_controls, lambda view: (compared(view),))
    for view, layer, (idiom_literal, literal_literal) in measured:
        values = {"idiom_literal": bounded(idiom_literal), "literal_literal": bounded(literal_literal)}
        summary = uses.size | uses.compare(values, WIDEST_GAP)
        yield Part("words", job.labels(view, layer, standardize=standardize), summary, identity, values)


def section(table: pd.DataFrame, out: Path) -> Section:
    caption = (
        "Where a solid line lies below its dashed one, the word inside an idiom is further from its literal "
        "uses than they are from each other. The right panel shows the gap. "
        "Bands are 95% confidence intervals."
    )
    return Section(
        title="Words in idioms",
        intro="The cosine between a word inside an idiom and the same word used literally. The baseline is "
        "the cosine between two literal uses.",
        items=[Plot("words", caption, table, _draw), *by_layer(table, [*_COLUMNS, *TEST_COLUMNS])],
        findings=[
            f"Words ({name}): " + comparison(lines, _CLAIM, *_COLUMNS, "two literal uses")
            for name, lines in runs(table)
        ],
        note=COUNTING_NOTE,
        leads=True,
    )


def _draw(figure: Figure, table: pd.DataFrame, colours: Colours) -> None:
    for lines, left, right in run_panels(
        figure, table, colours, ["idiom with literal", "literal with literal"]
    ):
        curves(left, lines, _COLUMNS, colours, COSINES)
        left.set_ylabel("Cosine between two uses of a word")
        difference(right, lines, *_COLUMNS, colours)
        right.set_ylabel("Gap (solid minus dashed)")


def words(
    bank: Store | Location,
    *,
    out: Location | None = None,
    models: Sequence[str] | None = None,
    dataset: str | None = None,
    where: Where | None = None,
    standardize: bool = Settings.standardize,
    idiomatic: str | None = None,
    workers: int | None = None,
    scheduler: str | None = None,
) -> pd.DataFrame:
    """For each layer, the target's cosine between an idiomatic and a literal use, and two literal ones."""
    return run(ANALYSIS, locals())


ANALYSIS = Analysis(
    words, f"Cosine of a word in an idiom with its literal uses. {_uses.NEEDS}", check, compute, section
)
