"""How far a word inside an idiom is from the same word used literally."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np
import pandas as pd

from layerbank.analyze import _findings as findings
from layerbank.analyze import _options as options
from layerbank.analyze import _panels as panels
from layerbank.analyze import _sections as sections
from layerbank.analyze._run import Analysis, AnalysisRun, Settings
from layerbank.analyze._tables import Part
from layerbank.analyze._uses import NEEDS_USES, Labelled, choose_uses, use_columns
from layerbank.analyze._vectors import WIDEST_GAP, Compared, Targets, bounded, unit
from layerbank.figures import Section
from layerbank.options import checks_arguments
from layerbank.store import StoreLike, View

_STYLES = {"idiom_literal": "idiom with literal", "literal_literal": "literal with literal"}
_AXES = ("Cosine between two uses of a word", "Difference that the idiom makes")
_CLAIM = "two uses of a word are {} alike if one is inside an idiom"


def with_controls(view: View, layer: int, compared: Compared) -> tuple[np.ndarray, np.ndarray]:
    """[row] The mean cosine of the idiomatic use with the two literal ones, and that of those."""
    idiom_literal, literal_literal = np.empty((2, len(view)))
    for place, parts in compared.read(view, layer):
        idiom, first, second = map(unit, parts)
        idiom_literal[place] = (np.vecdot(idiom, first) + np.vecdot(idiom, second)) / 2
        literal_literal[place] = np.vecdot(first, second)
    return idiom_literal, literal_literal


def with_labels(
    view: View, layer: int, compared: Compared, uses: Labelled
) -> tuple[np.ndarray, np.ndarray]:
    """[row] The mean cosine with the idiom's other literal rows: of idiomatic rows, and literal."""
    blocks = compared.read(view, layer)
    sums = np.zeros((uses.unit.max() + 1, view.info.width))  # [idiom, width] of literal vectors
    for place, (vectors,) in blocks:
        literal = uses.literal[place]
        directions = pd.DataFrame(unit(vectors[literal]), dtype=np.float64)
        found = directions.groupby(uses.unit[place][literal]).sum()
        sums[found.index] += found.to_numpy()
    total = np.empty(len(view))
    for place, (vectors,) in blocks:
        total[place] = np.vecdot(unit(vectors), sums[uses.unit[place]])
    # A literal row is in its idiom's sum too, with a cosine of 1.
    others = np.bincount(uses.unit, uses.literal)[uses.unit] - uses.literal
    return uses.split((total - uses.literal) / others)


def check(view: View, settings: Settings) -> None:
    for column in use_columns(view):
        view.with_column(column).require("contextual")


def compute(run: AnalysisRun) -> Iterator[Part]:
    uses = choose_uses(run)

    def compared(view: View) -> Compared:
        sources = [Targets.of(view.with_column(column)) for column in uses.columns]
        return Compared(sources, run.settings.standardize)

    if uses.labelled:
        measured = run.each_layer(with_labels, lambda view: (compared(view), uses.labelled))
    else:
        measured = run.each_layer(with_controls, lambda view: (compared(view),))
    for view, layer, found in measured:
        values = dict(zip(_STYLES, map(bounded, found), strict=True))
        yield run.part(view, layer, uses.size | uses.compare(values, WIDEST_GAP), values)


def section(table: pd.DataFrame) -> Section:
    caption = (
        "Where a solid line lies below its dashed one, the word inside an idiom is further from "
        "its literal uses than they are from each other."
    )
    table = table.assign(difference=table["idiom_literal"] - table["literal_literal"])
    note = (
        "idiom_literal is the mean cosine of an idiomatic use with a literal one, literal_literal "
        "that of two literal uses, and difference is idiom_literal minus literal_literal. "
        + sections.TEST_NOTE
    )
    return Section(
        title="Words in idioms",
        intro="The cosine between the vectors of a target word inside an idiom and of the same "
        "word used literally. The baseline is the cosine between two literal uses.",
        items=[
            panels.gap_plot("words", caption, table, _STYLES, _AXES),
            *sections.by_layer(table, [*_STYLES, "difference", *sections.TEST_COLUMNS], note),
        ],
        findings=findings.of_runs("Words", table, _finding),
        note=sections.SIGNIFICANCE_NOTE,
        leads=True,
    )


def _finding(lines: pd.DataFrame) -> str:
    return findings.comparison(
        lines, _CLAIM, "idiom_literal", "literal_literal", "two literal uses"
    )


@checks_arguments
def words(
    store: StoreLike,
    *,
    out: options.Out = None,
    models: options.Models = None,
    dataset: options.Dataset = None,
    where: options.Where = None,
    group: options.Group = None,
    layers: options.Layers = None,
    standardize: options.Standardize = None,
    idiomatic: options.Idiomatic = None,
    site: options.Site = None,
    workers: options.Workers = None,
    scheduler: options.Scheduler = None,
) -> pd.DataFrame:
    """For each layer, a target's cosine between an idiomatic and a literal use, and two literal."""
    return ANALYSIS.run(**locals())


ANALYSIS = Analysis(
    words,
    f"Cosine of a word in an idiom with its literal uses. {NEEDS_USES}",
    check,
    compute,
    section,
)
