"""How close a sentence is to its paraphrase, against how close it is to other paraphrases."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np
import pandas as pd

from layerbank.analyze import _columns as columns
from layerbank.analyze import _findings as findings
from layerbank.analyze import _options as options
from layerbank.analyze import _panels as panels
from layerbank.analyze import _sections as sections
from layerbank.analyze._concat import pair_scores
from layerbank.analyze._pairs import Pairs, check_pairs
from layerbank.analyze._run import Analysis, AnalysisRun
from layerbank.analyze._tables import Part
from layerbank.analyze._vectors import WIDEST_GAP, Compared, bounded, cosine, unit
from layerbank.figures import Section
from layerbank.options import checks_arguments
from layerbank.store import StoreLike, View

_STYLES = {"pair": "own paraphrase", "baseline": "other paraphrases"}
_AXES = ("Cosine with the sentence", "Own minus others")
_CLAIM = "a sentence is {} like its own paraphrase than like other paraphrases"


def measure(view: View, layer: int, pairs: Pairs, compared: Compared) -> dict[str, np.ndarray]:
    """[row] The cosine with the row's paraphrase, and the mean cosine with its rivals."""
    vectors = compared.read(view, layer)
    # A sum of cosines is one product with the sum of unit vectors, so no pair is ever formed.
    everything = np.zeros(view.info.width)
    for rows, (_, paraphrases) in vectors:
        _, distinct = pairs.first_paraphrases(rows, paraphrases)
        everything += unit(distinct).sum(axis=0, dtype=np.float64)
    pair, total = np.empty((2, len(view)))
    for rows, (sentences, paraphrases) in vectors:
        pair[rows] = cosine(sentences, paraphrases)
        total[rows] = unit(sentences) @ everything.astype(np.float32)
    return {"pair": pair, "baseline": pairs.baseline(pair, total)}


def compute(run: AnalysisRun) -> Iterator[Part]:
    pairs = Pairs.of(run)
    groups = run.groups
    for view, layer, scores in pair_scores(run, pairs, measure):
        values = {name: bounded(scores[name]) for name in _STYLES}
        summary = columns.size(groups) | columns.of_paired(values, groups, WIDEST_GAP)
        yield run.part(view, layer, summary, values)


def section(table: pd.DataFrame) -> Section:
    caption = (
        "Where a solid line lies above its dashed one, that layer puts a sentence closer to its "
        "own paraphrase than to the others."
    )
    table = table.assign(difference=table["pair"] - table["baseline"])
    note = (
        "pair is the mean cosine with the sentence's own paraphrase, baseline that with the "
        f"others, and difference is pair minus baseline. {sections.TEST_NOTE}"
    )
    return Section(
        title="Sentence similarity",
        intro="The cosine between a sentence and its paraphrase. The baseline is the sentence's "
        "mean cosine with the paraphrases of all other sentences.",
        items=[
            panels.gap_plot("similarity", caption, table, _STYLES, _AXES),
            *sections.by_layer(table, [*_STYLES, "difference", *sections.TEST_COLUMNS], note),
        ],
        findings=findings.of_runs("Similarity", table, _finding),
        note=sections.SIGNIFICANCE_NOTE,
    )


def _finding(lines: pd.DataFrame) -> str:
    return findings.comparison(lines, _CLAIM, "pair", "baseline", "the others")


@checks_arguments
def similarity(
    store: StoreLike,
    *,
    out: options.Out = None,
    models: options.Models = None,
    dataset: options.Dataset = None,
    where: options.Where = None,
    group: options.Group = None,
    layers: options.Layers = None,
    pooling: options.PairPooling = None,
    standardize: options.Standardize = None,
    site: options.Site = None,
    workers: options.Workers = None,
    scheduler: options.Scheduler = None,
) -> pd.DataFrame:
    """For each layer, a sentence's mean cosine with its paraphrase (`pair`) and with all others."""
    return ANALYSIS.run(**locals())


ANALYSIS = Analysis(
    similarity,
    "Cosine of a sentence with its paraphrase and with others. Needs the column `paraphrase`.",
    check_pairs,
    compute,
    section,
)
