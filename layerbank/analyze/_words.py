"""How far a word inside an idiom is from the same word used literally."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from layerbank.analyze.shared import _uses
from layerbank.analyze.shared._job import Analysis, Job, Location, run
from layerbank.analyze.shared._runs import (
    COSINES,
    COUNTING_NOTE,
    TEST_COLUMNS,
    by_layer,
    caveat,
    difference,
    run_panels,
    runs,
    tally,
    widest,
)
from layerbank.analyze.shared._settings import Settings
from layerbank.analyze.shared._tables import Part, identify
from layerbank.analyze.shared._vectors import WIDEST_GAP, blocks, bounded, unit
from layerbank.data.table import spans_column
from layerbank.figures import Colours, Plot, Section, curves
from layerbank.options import Where

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from layerbank.store import Store, View

_COLUMNS = ("idiom_literal", "literal_literal")
_CLAIM = "two uses of a word are {} alike if one is inside an idiom"


@dataclass(frozen=True)
class Targets:
    """How to get the mean of all of a row's target tokens from the stored mean of each target."""

    column: str
    tokens: np.ndarray  # [row, target] the weight of each target, 0 where the row has fewer
    overlap: np.ndarray  # [row] two targets share a token, which weighting would count twice

    @classmethod
    def of(cls, view: View) -> Targets:
        counts = view.table[spans_column(view.column)].str.count(":").to_numpy()
        tokens, overlap = np.zeros((len(view), counts.max()), np.float32), np.zeros(len(view), bool)
        tokens[:, 0] = 1
        for row in np.flatnonzero(counts > 1).tolist():
            targets = view.target_tokens(row)
            tokens[row, : len(targets)] = [len(target) for target in targets]
            overlap[row] = len(set(np.concatenate(targets).tolist())) < tokens[row].sum()
        if overlap.any():
            view.take(overlap).require("hidden")
        return cls(view.column, tokens, overlap)

    def directions(self, block: View, place: slice, layer: int) -> np.ndarray:
        """[row, width] Unit vectors for `block`, which is the rows at `place`."""
        block = block.with_column(self.column)
        vectors = block.targets(layer)[:, : self.tokens.shape[1]]  # [row, target, width]
        if self.tokens.shape[1] == 1:
            return unit(vectors[:, 0])
        weights = self.tokens[place, :, None]
        sums = np.sum(vectors * weights, axis=1, where=weights > 0)
        for row in np.flatnonzero(self.overlap[place]).tolist():
            tokens = np.unique(np.concatenate(block.target_tokens(row)))
            sums[row] = block.hidden(row, layers=[layer])[0, tokens].sum(axis=0)
        return unit(sums)


def with_controls(view: View, layer: int, targets: Sequence[Targets]) -> tuple[np.ndarray, np.ndarray]:
    """[row] The mean cosine of the word in the idiom with its two literal uses, and that between them."""
    idiom_literal, literal_literal = np.empty((2, len(view)))
    for place, block in blocks(view):
        idiom, first, second = (column.directions(block, place, layer) for column in targets)
        idiom_literal[place] = (np.vecdot(idiom, first) + np.vecdot(idiom, second)) / 2
        literal_literal[place] = np.vecdot(first, second)
    return idiom_literal, literal_literal


def with_labels(
    view: View, layer: int, targets: Targets, uses: _uses.Labelled
) -> tuple[np.ndarray, np.ndarray]:
    """[row] The mean cosine with the idiom's other literal rows: for idiomatic rows, and for literal ones."""
    sums = np.zeros((uses.idiom.max() + 1, view.info.width))  # [idiom, width] of literal unit vectors
    for place, block in blocks(view):
        literal = uses.literal[place]
        by_idiom = pd.DataFrame(targets.directions(block, place, layer)[literal], dtype=np.float64)
        found = by_idiom.groupby(uses.idiom[place][literal]).sum()
        sums[found.index] += found.to_numpy()
    total = np.empty(len(view))
    for place, block in blocks(view):
        total[place] = np.vecdot(targets.directions(block, place, layer), sums[uses.idiom[place]])
    # A literal row is in its idiom's sum too, with a cosine of 1.
    others = np.bincount(uses.idiom, uses.literal)[uses.idiom] - uses.literal
    return uses.split((total - uses.literal) / others)


def check(view: View, settings: Settings) -> None:
    for column in _uses.text_columns(view):
        view.with_column(column).require("contextual")


def compute(job: Job) -> Iterator[Part]:
    uses = _uses.choose(job)
    identity = identify(job.views[0])
    if uses.labelled:
        measured = job.each_layer(with_labels, lambda view: (Targets.of(view), uses.labelled))
    else:
        measured = job.each_layer(
            with_controls, lambda view: ([Targets.of(view.with_column(column)) for column in uses.columns],)
        )
    for view, layer, (idiom_literal, literal_literal) in measured:
        values = {"idiom_literal": bounded(idiom_literal), "literal_literal": bounded(literal_literal)}
        summary = uses.size | uses.compare(values, WIDEST_GAP)
        yield Part("words", job.labels(view, layer), summary, identity, values)


def section(table: pd.DataFrame, out: Path) -> Section:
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
        note=COUNTING_NOTE,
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
    idiomatic: str | None = None,
    workers: int | None = None,
    scheduler: str | None = None,
) -> pd.DataFrame:
    """For each layer, the target's cosine between an idiomatic and a literal use, and two literal ones."""
    return run(ANALYSIS, locals())


ANALYSIS = Analysis(words, "Cosine of a word in an idiom with its literal uses.", check, compute, section)
