"""Whether a sentence is closer to its paraphrase than to a false one, its foil."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import pandas as pd

from layerbank.analyze.shared import _choices, _overlap
from layerbank.analyze.shared._embeddings import Compared, Pooled, cosines
from layerbank.analyze.shared._job import (
    Analysis,
    Job,
    Location,
    UnsuitedDatasetError,
    check_pooling,
    has_texts,
    run,
)
from layerbank.analyze.shared._pairs import TIE
from layerbank.analyze.shared._runs import (
    best_lines,
    best_places,
    brief,
    by_layer,
    run_panels,
    runs,
    size,
)
from layerbank.analyze.shared._settings import POOLING_HELP, POOLINGS, Settings
from layerbank.analyze.shared._tables import Part, identify
from layerbank.figures import Colours, Plot, Section, Table, curves
from layerbank.options import Where, option

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from layerbank.store import Store, View

_COLUMNS = ("sentence", "paraphrase", "foil")


@dataclass(frozen=True)
class _Settings(Settings):
    pooling: str = option(Settings.pooling, POOLING_HELP, choices=POOLINGS)


def check(view: View, settings: Settings) -> None:
    if not has_texts(view, *_COLUMNS):
        raise UnsuitedDatasetError(
            f"The dataset {view.dataset!r} has no true and false paraphrases. Extract a table with "
            "the columns `sentence`, `paraphrase` and `foil`."
        )
    _choices.group_column(view, settings)
    for column in _COLUMNS:
        check_pooling(view.with_column(column), settings.pooling)


def compute(job: Job) -> Iterator[Part]:
    job.keep_texts(*_COLUMNS)
    settings, identity = job.settings, identify(job.views[0])
    group = _choices.group_column(job.views[0], settings)
    ((right, wrong),) = job.run(_overlap.cosines, [(job.views[0], _COLUMNS)])
    overlap = _choices.wins(right, wrong, TIE)
    compared = Compared([Pooled(column, settings.pooling) for column in _COLUMNS], settings.standardize)
    for view, layer, (pair, foil) in job.each_layer(cosines, lambda view: (compared,)):
        correct, values = _choices.wins(pair, foil, TIE), {"pair": pair, "foil": foil, "overlap": overlap}
        labels = job.labels(
            view, layer, pooling=settings.pooling, standardize=settings.standardize, group=group
        )
        summary = _choices.summarize(job.table, group, correct, values)
        yield Part("contrast", labels, summary, identity, {"correct": correct, **values})


def section(table: pd.DataFrame, out: Path) -> Section:
    caption = (
        f"Chance is an accuracy of 0.5. Bands are 95% Wilson intervals. {_overlap.CAPTION} "
        "In the right panel, a value above 0 means that the paraphrase is closer than the foil, on average."
    )
    columns, overall = ["accuracy", "ci_low", "ci_high", "pair", "foil", "overlap"], _choices.overall(table)
    note = "pair and foil are the sentence's mean cosines with its paraphrase and its foil. "
    note += _overlap.NOTE.format("the accuracy")
    items: list[Plot | Table] = [Plot("contrast", caption, overall, _draw), *by_layer(overall, columns, note)]
    findings = []
    for name, lines in runs(table):
        if len(best := best_lines(lines, _choices.overall(lines)["accuracy"])):
            chance = "" if (best["accuracy"] > 0.5).any() else " No layer beats chance (0.5)."
            findings.append(
                f"Contrast ({name}): over {size(best)}, the share of sentences that are closer to the "
                f"paraphrase than to the foil is highest at {best_places(best, 'accuracy')}.{chance}"
                + _overlap.verdict(best, best["accuracy"] > best["overlap"])
            )
        if len(groups := lines[lines["group_value"] != ""].merge(best[["model", "layer"]])):
            shown = brief(groups)[["model", "layer", "group_value", "n", *columns]]
            items.append(Table(f"Each group, at the model's best layer: {name}", shown, note))
    return Section(
        title="Paraphrase against foil",
        intro="How often a sentence's cosine with its paraphrase is higher than with its foil, a false "
        "paraphrase. A tie counts half.",
        items=items,
        findings=findings,
        leads=True,
    )


def _draw(figure: Figure, table: pd.DataFrame, colours: Colours) -> None:
    for lines, left, right in run_panels(figure, table, colours):
        curves(left, lines, ["accuracy"], colours, band=["ci_low", "ci_high"])
        _overlap.draw(left, lines["overlap"])
        left.set_ylabel("Accuracy")
        curves(right, lines.assign(gap=lines["pair"] - lines["foil"]), ["gap"], colours)
        right.set_ylabel("Cosine, paraphrase minus foil")
        for axes, chance in ((left, 0.5), (right, 0)):
            axes.axhline(chance, color="#555555", linewidth=0.7)


def contrast(
    bank: Store | Location,
    *,
    out: Location | None = None,
    models: Sequence[str] | None = None,
    dataset: str | None = None,
    where: Where | None = None,
    pooling: str = Settings.pooling,
    standardize: bool = Settings.standardize,
    group: str | None = None,
    workers: int | None = None,
    scheduler: str | None = None,
) -> pd.DataFrame:
    """For each layer, the share of rows whose `sentence` is closer to `paraphrase` than to `foil`."""
    return run(ANALYSIS, locals())


ANALYSIS = Analysis(
    contrast,
    "How often a true paraphrase is closer than a false one. Needs the columns `paraphrase` and `foil`, "
    "which holds the false one.",
    check,
    compute,
    section,
    settings=_Settings,
)
