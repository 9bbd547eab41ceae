"""Where a sentence's own paraphrase ranks among all paraphrases, by cosine. 0 is best."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from layerbank.analyze import _columns as columns
from layerbank.analyze import _findings as findings
from layerbank.analyze import _options as options
from layerbank.analyze import _panels as panels
from layerbank.analyze import _sections as sections
from layerbank.analyze import _word_overlap as word_overlap
from layerbank.analyze._concat import pair_scores
from layerbank.analyze._pairs import COLUMNS, Pairs, check_pairs
from layerbank.analyze._run import Analysis, AnalysisRun
from layerbank.analyze._tables import Part
from layerbank.analyze._vectors import Compared, bounded, unit
from layerbank.figures import Colours, Plot, Section, Table, curves, short_names
from layerbank.options import checks_arguments
from layerbank.results import NotApplicableError, stats, tf_idf
from layerbank.store import StoreLike, View

if TYPE_CHECKING:
    from matplotlib.figure import Figure


BLOCK_SCORES = 2**25  # held at once: 128 MB
_EXAMPLES = 5  # at each end


def measure(view: View, layer: int, pairs: Pairs, compared: Compared) -> dict[str, np.ndarray]:
    """[row] The cosine with the row's paraphrase, and its `Pairs.places`."""
    vectors = compared.read(view, layer)
    paraphrases = np.empty((len(pairs.paraphrase_rows), view.info.width), np.float32)
    for rows, (_, block) in vectors:
        numbers, distinct = pairs.first_paraphrases(rows, block)
        paraphrases[numbers] = unit(distinct)
    # Where all cosines are near 1, float32 products err by about the width of a tie. Taking out
    # the paraphrases' mean lowers all of a row's scores alike, and leaves smaller errors.
    centre = paraphrases.mean(axis=0)
    paraphrases -= centre
    pair = np.empty(len(view))
    places = np.empty((2, len(view)))
    step = max(BLOCK_SCORES // len(paraphrases), 1)
    for place, (block, _) in vectors:
        for start in range(0, len(block), step):
            rows = np.r_[place][start : start + step]
            sentences = unit(block[start : start + step])
            pair[rows] = np.vecdot(sentences, paraphrases[pairs.paraphrase[rows]] + centre)
            places[:, rows] = pairs.places(rows, sentences @ paraphrases.T)
    return {"pair": pair, "places": places}


def rank_of(places: np.ndarray) -> np.ndarray:
    above, tied = places
    return above + tied / 2


def rank_by_overlap(view: View, pairs: Pairs) -> np.ndarray:
    """[row] The rank when texts are compared by their words alone."""
    sentences, paraphrases = tf_idf.vectors(view.table, COLUMNS)
    paraphrases = paraphrases[pairs.paraphrase_rows].T.tocsr()
    size = max(BLOCK_SCORES // 8 // paraphrases.shape[1], 1)  # a sparse product takes more room
    ranks = []
    for rows in np.split(np.arange(len(view)), range(size, len(view), size)):
        scores = (sentences[rows] @ paraphrases).toarray()
        ranks.append(rank_of(pairs.places(rows, scores)))
    return np.concatenate(ranks)


def summarize(
    places: np.ndarray, overlap: np.ndarray, rivals: np.ndarray, groups: np.ndarray
) -> dict[str, Any]:
    above, tied = places
    rank = rank_of(places)
    ranked = ~np.isnan(rank)
    reciprocal = 1 / (rank + 1)
    low = high = np.nan
    if ranked.any():
        low, high = stats.share_interval(reciprocal[ranked], groups[ranked])
    return {
        **columns.size(groups[ranked]),
        **columns.of_mean("mean_rank", rank, groups),
        "median_rank": np.median(rank[ranked]) if ranked.any() else np.nan,
        "mrr": stats.mean(reciprocal),
        "mrr_low": low,
        "mrr_high": high,
        "top1": stats.mean((above == 0) / (1 + tied)),  # those tied for first share the credit
        "rivals": stats.mean(rivals[ranked]),
        "overlap": stats.mean(overlap),
        "overlap_mrr": stats.mean(1 / (overlap + 1)),
        **columns.against_baselines(rank, {"overlap": overlap}, groups),
    }


def extremes(table: pd.DataFrame, pair: np.ndarray, rank: np.ndarray) -> dict[str, np.ndarray]:
    """The rows that rank best and worst, with their text. The cosine orders equal ranks."""
    order = np.lexsort((-pair, rank))[: np.count_nonzero(~np.isnan(rank))]
    count = min(_EXAMPLES, len(order) // 2)
    rows = np.concatenate([order[:count], order[::-1][:count]])
    lines = {"end": np.repeat(["best", "worst"], count)}
    for column in ("id", *COLUMNS):
        lines[column] = table[column].iloc[rows].to_numpy(object)
    return lines | {"rank": rank[rows], "pair": pair[rows]}


def compute(run: AnalysisRun) -> Iterator[Part]:
    pairs = Pairs.of(run)
    if not pairs.rivals.any():
        raise NotApplicableError(
            "No row has a rival to be ranked against. "
            "Give at least two sentences with different paraphrases."
        )
    groups = run.groups
    (overlap,) = run.map(rank_by_overlap, [(run.views[0], pairs)])
    for view, layer, scores in pair_scores(run, pairs, measure):
        rank = rank_of(scores["places"])
        summary = summarize(scores["places"], overlap, pairs.rivals, groups)
        yield run.part(view, layer, summary, {"rank": rank})
        examples = extremes(run.table, bounded(scores["pair"]), rank)
        yield run.part(view, layer, examples, table="ranking_examples")


def section(table: pd.DataFrame, examples: pd.DataFrame | None) -> Section:
    caption = (
        "A higher line is better in both panels, because the left axis runs downwards. A mean rank "
        "of 0 puts every sentence's own paraphrase first, and chance is half the number of rivals. "
        "A few bad rows can dominate the mean rank, but not the reciprocal rank. "
        f"Bands are 95% confidence intervals. {word_overlap.CAPTION}"
    )
    shown = ["mean_rank", "median_rank", "mrr", "top1", "rivals", "overlap"]
    note = (
        "mean_rank and median_rank count from 0. mrr is the mean of 1 / (rank + 1), top1 the share "
        "of rows that rank first, and rivals their mean number a row. "
    )
    note += word_overlap.NOTE.format("the mean rank")
    items: list[Plot | Table] = [Plot("ranking", caption, table, _draw)]
    items += sections.by_layer(table, [*shown, "p_clustered_holm_overlap"], note)
    if examples is not None:
        items += _examples(examples, table)
    return Section(
        title="Paraphrase ranking",
        intro="A sentence's rivals are the paraphrases of all other sentences. Its rank is the "
        "number of rivals that are closer to it than its own paraphrase is. A tie counts half.",
        items=items,
        findings=findings.of_runs("Ranking", table.dropna(subset="mean_rank"), _finding),
        note=sections.SIGNIFICANCE_NOTE,
        leads=True,
    )


def _best(lines: pd.DataFrame) -> pd.DataFrame:
    return sections.best_lines(lines, -lines["mean_rank"])


def _finding(lines: pd.DataFrame) -> str:
    best = _best(lines)
    places = findings.best_places(best, "mean_rank", decimals=2)
    verdict = word_overlap.verdict(best, best["overlap"] - best["mean_rank"], decimals=2)
    return (
        f"over {sections.sample(best)}, the mean rank of a sentence's own paraphrase (0 is first) "
        f"is lowest at {places}.{verdict}"
    )


def _examples(examples: pd.DataFrame, table: pd.DataFrame) -> list[Table]:
    note = (
        "From either end of the order, at the model's best layer. pair is the cosine, which also "
        "orders rows of equal rank."
    )
    tables: list[Table] = []
    for name, lines in sections.runs(table):
        models = short_names(lines["model"])
        at_best = examples.merge(_best(lines)[["run", "model", "layer"]])
        for (model, layer), rows in at_best.groupby(["model", "layer"], sort=False):
            title = f"Best and worst rows: {name}, {models[model]}, layer {layer}"
            shown = rows[["end", "id", *COLUMNS, "rank", "pair"]]
            tables.append(Table(title, shown, note, folded=bool(tables), source="ranking_examples"))
    return tables


def _draw(figure: Figure, table: pd.DataFrame, colours: Colours) -> None:
    for lines, left, right in panels.of_runs(figure, table, colours):
        curves(left, lines, ["mean_rank"], colours, within=(0, lines["rivals"].max()))
        word_overlap.draw(left, lines["overlap"])
        worst = max(left.get_ylim()[1], 0.1)  # also if every rank is 0
        left.set_ylim(worst, -0.1 * worst)  # room for a line at 0 and its label
        left.set_ylabel("Mean rank (0 is best)")
        curves(right, lines, ["mrr"], colours, band=["mrr_low", "mrr_high"])
        word_overlap.draw(right, lines["overlap_mrr"])
        right.set_ylabel("Mean reciprocal rank")


@checks_arguments
def ranking(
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
    """For each layer, how many other paraphrases are closer to a sentence than its own."""
    return ANALYSIS.run(**locals())


ANALYSIS = Analysis(
    ranking,
    "Rank of each sentence's paraphrase among all paraphrases. Needs the column `paraphrase`.",
    check_pairs,
    compute,
    section,
    details=("ranking_examples",),
)
