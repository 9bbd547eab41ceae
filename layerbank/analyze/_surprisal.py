"""How predictable a word is in an idiom, and used literally."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from layerbank.analyze.shared import _uses
from layerbank.analyze.shared._job import (
    Analysis,
    Job,
    Location,
    run,
)
from layerbank.analyze.shared._runs import (
    ALPHA,
    brief,
    by_run,
    runs,
    size,
)
from layerbank.analyze.shared._settings import Settings
from layerbank.analyze.shared._tables import Part, identify
from layerbank.figures import Colours, Plot, Section, dots
from layerbank.options import Where
from layerbank.store import bulk

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from layerbank.store import Store, View

_CONDITIONS = {"idiom": "in an idiom", "literal": "used literally"}


def measure(view: View, columns: Sequence[str]) -> np.ndarray:
    """[column, row] The surprisal summed over the targets' tokens, each counted once."""
    bits = np.empty((len(columns), len(view)))
    for sums, texts in zip(bits, map(view.with_column, columns), strict=True):
        tokens = bulk.token_surprisal(texts)
        for row, start in enumerate(texts.offsets[:-1].tolist()):
            sums[row] = tokens[start + np.unique(np.concatenate(texts.target_tokens(row)))].sum()
    return bits


def check(view: View, settings: Settings) -> None:
    for column in _uses.text_columns(view):
        view.with_column(column).require("surprisal")


def compute(job: Job) -> Iterator[Part]:
    measured: dict[str, pd.DataFrame] = {}  # by model: [stored row, column]

    def keep_scored(job: Job, columns: Sequence[str]) -> None:
        for view, bits in zip(
            job.views, job.run(measure, [(view, columns) for view in job.views]), strict=True
        ):
            measured[view.model] = pd.DataFrame(bits.T, index=view.rows)
        scored = [bits.notna().all(axis=1) for bits in measured.values()]
        job.keep(np.all(scored, axis=0), "whose target is a first token, which has no surprisal")

    uses = _uses.choose(job, keep_scored)
    for view in job.views:
        bits = measured[view.model].loc[view.rows].to_numpy().T
        values = dict(zip(_CONDITIONS, uses.conditions(bits), strict=True))
        summary = uses.size | uses.compare(values, np.inf)
        yield Part("surprisal", job.labels(view, None), summary, identify(view), values)


def section(table: pd.DataFrame, out: Path) -> Section:
    caption = (
        "The lower its surprisal, the more the model expects the word. Bars are 95% confidence intervals."
    )
    columns = ["model", "n", *_CONDITIONS, "ci_low", "ci_high", "effect", "t", "p", "p_clustered"]
    note = (
        "ci_low and ci_high (a 95% interval), effect (Cohen's d) and t describe idiom minus literal. These "
        "and p assume independent rows, while p_clustered allows for rows that share an idiom or a sentence. "
        "A difference is significant if p_clustered is under 0.05."
    )
    return Section(
        title="Surprisal",
        intro="The surprisal of a word in an idiom, in bits. The baseline is the same word used literally.",
        items=[Plot("surprisal", caption, table, _draw), *by_run("Each model", table, columns, note)],
        findings=[
            f"Surprisal ({name}): a word's mean surprisal is "
            + "; ".join(
                f"{x.idiom:.2f} bits inside an idiom and {x.literal:.2f} in literal uses for {x.model} "
                f"({_significance(x.p_clustered)})"
                for x in brief(lines).itertuples()
            )
            + "."
            for name, lines in runs(table)
        ],
        leads=True,
    )


def _significance(p: float) -> str:
    return "cannot be tested" if np.isnan(p) else "significant" if p < ALPHA else "not significant"


def _draw(figure: Figure, table: pd.DataFrame, colours: Colours) -> None:
    rows = [
        lines[["model"]].assign(
            label=f"{name} ({size(lines)}): {label}",
            value=lines[column],
            low=np.maximum(lines[column] - lines[f"{column}_margin"], 0),
            high=lines[column] + lines[f"{column}_margin"],
        )
        for name, lines in runs(table)
        for column, label in _CONDITIONS.items()
    ]
    axes = dots(figure, pd.concat(row.assign(place=place) for place, row in enumerate(rows)), colours)
    axes.set(xlim=(0, None), xlabel="Surprisal of the word, in bits")


def surprisal(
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
    """For each model, the target's surprisal in bits, in idiomatic and in literal uses."""
    return run(ANALYSIS, locals())


ANALYSIS = Analysis(
    surprisal,
    f"Surprisal of a word in an idiom and in literal uses. {_uses.NEEDS} Also needs `extract --surprisal`.",
    check,
    compute,
    section,
)
