"""Where a sentence's own paraphrase ranks among all paraphrases, by cosine. 0 is best."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from layerbank import stats
from layerbank.analyze.shared import _concat, _pairs
from layerbank.analyze.shared._job import Analysis, Job, Location, NotApplicableError, Settings, run
from layerbank.analyze.shared._tables import Part, identify
from layerbank.analyze.shared._vectors import blocks, bounded, unit
from layerbank.options import Where

if TYPE_CHECKING:
    from layerbank.store import Store, View

BLOCK_SCORES = 2**25  # held at once: 128 MB
_EXAMPLES = 5  # at each end


def measure(view: View, layer: int, pairs: _pairs.Pairs, pooling: str) -> tuple[np.ndarray, np.ndarray]:
    """[row] The cosine with the row's paraphrase, and its rank."""
    paraphrases = np.empty((len(pairs.paraphrase_rows), view.info.width), np.float32)
    for place, block in blocks(pairs.paraphrases(view)):
        paraphrases[place] = unit(block.pooled(layer, pooling))
    # Where all cosines are near 1, float32 products err by about the width of a tie. Taking out the
    # paraphrases' mean lowers all of a row's scores alike, and leaves small numbers with small errors.
    centre = paraphrases.mean(axis=0)
    paraphrases -= centre
    pair, rank = np.empty((2, len(view)))
    for place, block in blocks(view, max(BLOCK_SCORES // len(paraphrases), 1)):
        sentences = unit(block.pooled(layer, pooling))
        pair[place] = np.vecdot(sentences, paraphrases[pairs.paraphrase[place]] + centre)
        rank[place] = [pairs.rank(*line) for line in enumerate(sentences @ paraphrases.T, place.start)]
    return pair, rank


def summarize(rank: np.ndarray, rivals: np.ndarray) -> dict[str, Any]:
    rank, rivals = rank[~np.isnan(rank)], rivals[~np.isnan(rank)]
    return {
        "n": len(rank),
        "mean_rank": stats.mean(rank),
        "median_rank": np.median(rank) if len(rank) else np.nan,
        "mrr": stats.mean(1 / (rank + 1)),
        "top1": stats.mean(rank == 0),
        "rivals": stats.mean(rivals),
        "mean_rank_margin": stats.margin(rank),
        "mrr_margin": stats.margin(1 / (rank + 1)),
    }


def extremes(table: pd.DataFrame, pair: np.ndarray, rank: np.ndarray) -> dict[str, np.ndarray]:
    """The rows that rank best and worst, with their text. The cosine orders equal ranks."""
    order = np.lexsort((-pair, rank))[: np.count_nonzero(~np.isnan(rank))]
    count = min(_EXAMPLES, len(order) // 2)
    rows = np.concatenate([order[:count], order[::-1][:count]])
    texts = {column: table[column].iloc[rows].to_numpy(object) for column in ("id", "sentence", "paraphrase")}
    return {"end": np.repeat(["best", "worst"], count), **texts, "rank": rank[rows], "pair": pair[rows]}


def compute(job: Job) -> Iterator[Part]:
    pairs, pooling = _pairs.choose(job), job.settings.pooling
    if not pairs.rivals.any():
        raise NotApplicableError(
            "No row has a rival to be ranked against. Give at least two sentences with different paraphrases."
        )
    identity, table = identify(job.views[0]), job.table
    measured = (
        _concat.scores(job, pairs)
        if pooling == "concat"
        else job.each_layer(measure, lambda view: (pairs, pooling))
    )
    for view, layer, (pair, *_, rank) in measured:
        labels = job.labels(view, layer, pooling=pooling)
        yield Part("ranking", labels, summarize(rank, pairs.rivals), identity, {"rank": rank})
        yield Part("ranking_examples", labels, extremes(table, bounded(pair), rank))


ANALYSIS = Analysis("ranking", _pairs.check, compute)


def ranking(
    bank: Store | Location,
    *,
    out: Location | None = None,
    models: Sequence[str] | None = None,
    dataset: str | None = None,
    where: Where | None = None,
    pooling: str = "mean",
    workers: int | None = None,
    scheduler: str | None = None,
) -> pd.DataFrame:
    """For each layer, how many other paraphrases are closer to a sentence than its own."""
    return run(ANALYSIS, bank, out, models, dataset, Settings(pooling, where), workers, scheduler)
