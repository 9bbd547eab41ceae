"""How far context moves a word from its static embedding, and from a mask in its place."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pandas as pd

from layerbank.analyze import _checks as checks
from layerbank.analyze import _columns as columns
from layerbank.analyze import _findings as findings
from layerbank.analyze import _options as options
from layerbank.analyze import _panels as panels
from layerbank.analyze import _sections as sections
from layerbank.analyze._checks import UnsuitedDatasetError
from layerbank.analyze._run import Analysis, AnalysisRun, Settings
from layerbank.analyze._tables import Part
from layerbank.analyze._uses import keep_labelled
from layerbank.analyze._vectors import WIDEST_GAP, blocks, cosine
from layerbank.errors import MissingFeatureError
from layerbank.figures import Section
from layerbank.options import checks_arguments
from layerbank.results import NotApplicableError, stats
from layerbank.store import StoreLike, View, arrays

_KINDS = ("static", "masked")
_STYLES = {"idiomatic": "in an idiom", "literal": "used literally"}
_AXES = ("Cosine with the word in context", "Literal minus idiomatic")
_TERMS = {
    "static": "A word's input embedding, which is the same in every sentence.",
    "masked": "The hidden state in a target's place, when all targets are replaced by masks.",
}
_CLAIM = "literal uses are {{}} like their {kind} vectors than idiomatic uses are"


def measure(view: View, layer: int, kinds: Sequence[str]) -> dict[str, np.ndarray]:
    """For each kind, [row] its cosine with the contextual vector, averaged over the targets."""
    found = {kind: np.empty(len(view)) for kind in kinds}
    for place, block in blocks(view):
        contextual = arrays.vectors(block, layer, "contextual")  # [row, target, width]
        present = ~np.isnan(contextual[:, :, 0])
        for kind in kinds:
            other = arrays.vectors(block, layer, kind)
            found[kind][place] = cosine(contextual, other).mean(axis=1, where=present)
    return found


def compare(values: np.ndarray, literal: np.ndarray, groups: np.ndarray) -> dict[str, Any]:
    test = stats.welch(values[literal], values[~literal], (groups[literal], groups[~literal]))
    return {
        **columns.size(groups),
        "n_literal": literal.sum(),
        "n_idiomatic": (~literal).sum(),
        **columns.of_mean("literal", values[literal], groups[literal]),
        **columns.of_mean("idiomatic", values[~literal], groups[~literal]),
        **columns.of_test(test, WIDEST_GAP),
    }


def _obstacles(view: View) -> dict[str, str]:
    """The kinds that this model cannot be compared with, each with the reason."""
    obstacles = {}
    for kind in _KINDS:
        try:
            view.require(kind)
        except MissingFeatureError as error:
            obstacles[kind] = str(error)
    if view.site != "hidden":
        obstacles["static"] = "Embeddings can be compared only with the site hidden."
    elif view.info.static_width != view.info.width:
        obstacles["static"] = f"The embeddings of {view.model} are not as wide as its states."
    return obstacles


def check(view: View, settings: Settings) -> None:
    if not checks.has_columns(view, "spans", "label"):
        raise UnsuitedDatasetError(
            f"The dataset {view.dataset!r} has no labelled targets. Extract a table with a "
            "`target` and a `label` that tells idiomatic from literal uses."
        )
    view.require("contextual")
    obstacles = _obstacles(view)
    if len(obstacles) == len(_KINDS):
        raise NotApplicableError(" ".join(obstacles.values()))


def compute(run: AnalysisRun) -> Iterator[Part]:
    run.keep_texts("sentence", targets=True)
    literal = keep_labelled(run)
    if literal.all() or not literal.any():
        label = "literal" if literal.all() else "idiomatic"
        raise NotApplicableError(
            f"`shift` needs both idiomatic and literal rows, but all are labelled {label}."
        )
    groups = run.groups

    def kinds(view: View) -> tuple[list[str]]:
        obstacles = _obstacles(view)
        for kind, obstacle in obstacles.items():
            run.warn(f"`shift` leaves out the {kind} vectors. {obstacle}")
        return ([kind for kind in _KINDS if kind not in obstacles],)

    for view, layer, found in run.each_layer(measure, kinds):
        for kind, values in found.items():
            summary = compare(values, literal, groups)
            yield run.part(view, layer, summary, {"cosine": values}, against=kind)


def section(table: pd.DataFrame) -> Section:
    caption = (
        "Where a solid line lies below its dashed one, idiomatic uses are further than literal "
        "ones from the vector that the title names. The lines pool all idioms, so a gap can also "
        "come from which words have which label."
    )
    table = table.assign(difference=table["literal"] - table["idiomatic"])
    shown = ["n_literal", "n_idiomatic", "against", "literal", "idiomatic", "difference"]
    note = (
        "n_literal and n_idiomatic count those with each label. literal and idiomatic are their "
        "mean cosines with the vector that against names, and difference is literal minus "
        f"idiomatic. {sections.TEST_NOTE}"
    )
    kinds = " and with its ".join(table["against"].unique())
    by_kind = table.assign(run=table["run"] + ", " + table["against"])
    # The first finding is the headline, so each run's larger effect goes first.
    order = np.lexsort((-table["effect"].abs(), pd.factorize(table["run"])[0]))
    return Section(
        title="Embedding shift",
        intro=f"The cosine of a target word's vector in its sentence with its {kinds} vector.",
        items=[
            panels.gap_plot("shift", caption, by_kind, _STYLES, _AXES),
            *sections.by_layer(table, [*shown, *sections.TEST_COLUMNS], note),
        ],
        findings=findings.of_runs("Shift", by_kind.iloc[order], _finding),
        note=sections.SIGNIFICANCE_NOTE,
        terms=_TERMS,
        leads=True,
    )


def _finding(lines: pd.DataFrame) -> str:
    claim = _CLAIM.format(kind=lines["against"].iloc[0])
    return findings.comparison(lines, claim, "literal", "idiomatic", "idiomatic uses")


@checks_arguments
def shift(
    store: StoreLike,
    *,
    out: options.Out = None,
    models: options.Models = None,
    dataset: options.Dataset = None,
    where: options.Where = None,
    group: options.Group = None,
    layers: options.Layers = None,
    idiomatic: options.Idiomatic = None,
    site: options.Site = None,
    workers: options.Workers = None,
    scheduler: options.Scheduler = None,
) -> pd.DataFrame:
    """For each layer, the cosine of a target with its static and its masked vector, by label."""
    return ANALYSIS.run(**locals())


ANALYSIS = Analysis(
    shift,
    "How far context moves a word, idiomatic against literal. Compares its hidden state with its "
    "input embedding and with a mask in its place. Needs the columns `target` and `label`.",
    check,
    compute,
    section,
)
