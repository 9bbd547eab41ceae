"""The section on the ranking of paraphrases."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING

import pandas as pd

from layerbank import results
from layerbank.figures import Colours, Plot, Section, Table, curves, short_names
from layerbank.report._runs import (
    brief,
    by_layer,
    run_panels,
    runs,
)

if TYPE_CHECKING:
    from matplotlib.figure import Figure


def section(out: Path) -> Section | None:
    table = results.load(out, "ranking")
    if table is None:
        return None
    caption = (
        "Higher is better in both panels. A mean rank of 0 would put every sentence's own paraphrase first, "
        "and chance is half the number of rivals. A few bad rows can dominate the mean rank, but not the "
        "reciprocal rank. Bands are 95% confidence intervals."
    )
    columns = ["mean_rank", "median_rank", "mrr", "top1", "rivals"]
    note = "mrr is the mean of 1 / (rank + 1), and top1 the share of rows with rank 0."
    return Section(
        title="Paraphrase ranking",
        intro="For each sentence, the number of other paraphrases, its rivals, that are closer to it than "
        "its own. A tie counts half.",
        items=[
            Plot("ranking", caption, table, _draw),
            *by_layer(table, columns, note),
            *_examples(out, table),
        ],
        findings=[_finding(name, _best(lines)) for name, lines in runs(table) if len(_best(lines))],
        sources=["ranking", "ranking_examples"],
    )


def _best(lines: pd.DataFrame) -> pd.DataFrame:
    """Each model's best layer, the lowest of equals."""
    ranked = lines.dropna(subset="mean_rank")
    return ranked.loc[ranked.groupby("model", sort=False)["mean_rank"].idxmin()]


def _finding(name: str, best: pd.DataFrame) -> str:
    places = [f"layer {x.layer} of {x.model} ({x.mean_rank:,.2f})" for x in brief(best).itertuples()]
    return (
        f"Ranking ({name}): the own paraphrase's mean rank, where 0 is first, is best at {', '.join(places)}."
    )


def _examples(out: Path, table: pd.DataFrame) -> list[Table]:
    examples = results.load(out, "ranking_examples")
    if examples is None:
        return []
    keys, columns = ["model", "dataset", "where", "pooling", "layer"], ["id", "sentence", "paraphrase"]
    tables: list[Table] = []
    for name, lines in runs(table):
        models = short_names(lines["model"])
        for (model, *_, layer), rows in examples.merge(_best(lines)[keys]).groupby(keys, sort=False):
            title = f"Best and worst rows: {name}, {models[model]}, layer {layer}"
            note = "At the model's best layer. pair is the cosine, which also orders rows of equal rank."
            tables.append(Table(title, rows[["end", *columns, "rank", "pair"]], note, folded=bool(tables)))
    return tables


def _draw(figure: Figure, table: pd.DataFrame, colours: Colours) -> None:
    for lines, left, right in run_panels(figure, table, colours):
        curves(left, lines, ["mean_rank"], colours, within=(0, lines["rivals"].max()))
        left.set_ylim(left.get_ylim()[1], 0)
        left.set_ylabel("Mean rank (0 is best)")
        curves(right, lines, ["mrr"], colours)
        right.set_ylabel("Mean reciprocal rank")
