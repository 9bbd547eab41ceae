"""Whether a model finds the right choice more probable than the wrong ones, or than a foil."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from layerbank.analyze import _checks as checks
from layerbank.analyze import _columns as columns
from layerbank.analyze import _findings as findings
from layerbank.analyze import _options as options
from layerbank.analyze import _panels as panels
from layerbank.analyze import _sections as sections
from layerbank.analyze._checks import UnsuitedDatasetError
from layerbank.analyze._choices import (
    Accuracies,
    Choices,
    accuracy_of_layer,
    credit,
    keep_choices,
    verdicts,
)
from layerbank.analyze._run import Analysis, AnalysisRun, Settings
from layerbank.analyze._tables import Part
from layerbank.figures import Colours, Plot, Section, Table, curves
from layerbank.options import checks_arguments
from layerbank.results.stats import ALPHA
from layerbank.store import StoreLike, View, arrays

if TYPE_CHECKING:
    from matplotlib.figure import Figure


_BY_LAYER = "preference_layers"
_PER_CHARACTER = "_per_character"
_PER_CHARACTER_NOTE = "accuracy_per_character first divides each surprisal by its text's length."
_MOST_DOTS = 80


def lead_layers(correct: np.ndarray, layers: list[int]) -> np.ndarray:
    """[row] The layer from which the right choice stays ahead, or NaN, from [layer, row]."""
    stays_ahead = np.logical_and.accumulate(correct[::-1] == 1)[::-1]
    return np.where(stays_ahead[-1], np.take(layers, stays_ahead.argmax(axis=0)), np.nan)


def scores(view: View, layer: int, choices: Choices) -> tuple[np.ndarray, np.ndarray]:
    """[row] By the lens at a layer: the credit by surprisal, and that by surprisal a character."""
    is_output = layer == view.info.depth
    bits = choices.surprisal(view) if is_output else choices.surprisal(view, "lens", layer)
    return credit(bits), credit(bits / choices.lengths)


def check(view: View, settings: Settings) -> None:
    names = checks.choice_columns(view)
    if len(names) < 2:
        raise UnsuitedDatasetError(
            f"The dataset {view.dataset!r} has no minimal pairs and no multiple choice. Extract a "
            "table with `sentence` and `foil`, or with `choices` and `answer`, and give "
            "--surprisal. If your columns have other names, add --column, as in --column foil=NAME."
        )
    if not checks.has_choices(view):
        raise UnsuitedDatasetError(
            f"The dataset {view.dataset!r} has paraphrases, so its foils are false paraphrases and "
            "not worse sentences. Use `analyze contrast` for those."
        )
    for name in names:
        view.with_column(name).require("surprisal")


def compute(run: AnalysisRun) -> Iterator[Part]:
    keep_choices(run)
    accuracies = Accuracies.of(run)
    for view in run.views:
        choices = Choices.of(view)
        bits = choices.surprisal(view)
        correct = credit(bits)
        per_character = credit(bits / choices.lengths)
        lead, by_layer = _follow_lens(run, view, choices)
        values = {"sentence": bits[0], "foil": np.nanmin(bits[1:], axis=0), "lead_layer": lead}
        values |= choices.baselines
        summary = accuracies.lines(correct, values, "shorter")
        summary |= _per_character(accuracies.lines(per_character, choices.baselines, "shorter"))
        rows = {"correct": correct, f"correct{_PER_CHARACTER}": per_character}
        yield run.part(view, None, summary, rows | values)
        yield from by_layer


def _per_character(lines: dict[str, Any]) -> dict[str, Any]:
    own = ("accuracy", "ci_", "p_clustered")
    return {name + _PER_CHARACTER: lines[name] for name in lines if name.startswith(own)}


def _follow_lens(run: AnalysisRun, view: View, choices: Choices) -> tuple[np.ndarray, list[Part]]:
    """Each row's `lead_layers`, and a line for each layer. Without the lens, NaN and none."""
    stored = [set(arrays.stored_layers(view.with_column(name), "lens")) for name in choices.names]
    layers = sorted(set.intersection(*stored) | {view.info.depth})
    if len(layers) == 1:
        return np.full(len(view), np.nan), []
    measured = run.map(scores, [(view, layer, choices) for layer in layers])
    correct, per_character = np.stack(list(measured), axis=1)  # each [layer, row]
    lead = lead_layers(correct, layers)
    parts = []
    for number, layer in enumerate(layers):
        line = {
            **columns.size(run.groups),
            **accuracy_of_layer(correct[number], choices, run.groups),
            f"accuracy{_PER_CHARACTER}": per_character[number].mean(),
            "stays_ahead": np.mean(lead <= layer),
        }
        parts.append(run.part(view, layer, line, table=_BY_LAYER))
    return lead, parts


def section(table: pd.DataFrame, by_layer: pd.DataFrame | None) -> Section:
    caption = (
        "Bars are 95% confidence intervals. Two baselines need no model: a stroke marks chance, "
        "and a cross the accuracy of always choosing the shortest text."
    )
    shown = ["model", "group_value", "n", "accuracy", "ci_low", "ci_high"]
    shown += [f"accuracy{_PER_CHARACTER}", "chance", "p_clustered_chance"]
    shown += ["shorter", "p_clustered_shorter", "sentence", "foil"]
    note = (
        f"ci_low and ci_high are a 95% interval. {_PER_CHARACTER_NOTE} chance and shorter are the "
        "accuracies of a guess and of the shortest text, each with its test. sentence and foil are "
        "the mean surprisal, in bits, of the right text and of the likeliest wrong one. An empty "
        "group_value means all rows."
    )
    items: list[Plot | Table] = [Plot("preference", caption, table, _draw)]
    items += sections.by_run("Accuracy", table, shown, note)
    found = findings.of_runs("Preference", sections.overall(table), _finding)
    if by_layer is not None:
        items += _layer_items(by_layer)
        found += findings.of_models("Preference by layer", by_layer, _layer_finding)
    return Section(
        title="Preferring the right text",
        intro="Each row has one right text and at least one wrong one. The model prefers the text "
        "with the least surprisal, summed over its tokens. If k texts tie, each counts 1/k.",
        items=items,
        findings=found,
        note=sections.SIGNIFICANCE_NOTE,
        leads=True,
    )


def _layer_items(by_layer: pd.DataFrame) -> list[Plot | Table]:
    caption = (
        "Left: the accuracy if the layer were the last, by the logit lens. The band is a 95% "
        "confidence interval, and the thin line is chance. Right: the share of rows in which the "
        "right text is ahead at this layer and at every later one, which can only rise."
    )
    shown = ["accuracy", "accuracy_low", "accuracy_high", f"accuracy{_PER_CHARACTER}"]
    shown += ["stays_ahead", "chance", "p_clustered_holm_chance"]
    note = (
        f"accuracy_low and accuracy_high are a 95% interval. {_PER_CHARACTER_NOTE} stays_ahead is "
        "the share of rows that are right at this layer and at every later one. chance is the "
        "accuracy of a guess."
    )
    plot = Plot(_BY_LAYER, caption, by_layer, _draw_layers)
    return [plot, *sections.by_layer(by_layer, shown, note)]


def _finding(lines: pd.DataFrame) -> str:
    def shares(column: str) -> str:
        pairs = sections.brief(lines)[[column, "model"]].itertuples(index=False)
        return ", ".join(f"{share:.3f} for {model}" for share, model in pairs)

    return (
        f"over {sections.sample(lines)}, the share of rows in which the right text is preferred "
        f"is {shares('accuracy')}.{verdicts(lines)} Per character, the share is "
        f"{shares('accuracy_per_character')}."
    )


def _layer_finding(lines: pd.DataFrame) -> str:
    lines = lines.sort_values("layer", ascending=False)
    model = lines["model"].iloc[0]
    is_ahead = (lines["p_clustered_holm_chance"] < ALPHA) & (lines["accuracy"] > lines["chance"])
    ahead = lines.loc[is_ahead.cummin(), "layer"]
    if lines["p_clustered_holm_chance"].isna().all():
        return f"{model} cannot be tested against chance."
    if ahead.empty:
        return f"{model} is not significantly above chance at its last layer."
    return f"{model} is significantly above chance at every layer from {ahead.min()} on."


def _draw(figure: Figure, table: pd.DataFrame, colours: Colours) -> None:
    lines = pd.concat(lines for _, lines in sections.runs(table))
    title = ""
    if lines.groupby(["run", "group_value"]).ngroups > _MOST_DOTS:
        lines = sections.overall(lines)
        title = "The groups are too many to draw"
    lines = pd.concat(_with_per_character(lines) for _, lines in sections.runs(lines))
    axes = panels.accuracy_dots(figure, lines, lines["label"], "shorter", colours)
    places = pd.factorize(lines["run"] + lines["label"])[0]
    axes.vlines(lines["chance"], places - 0.5, places + 0.5, color="#555555", linewidth=0.7)
    axes.set(xlabel="Accuracy (| chance, × choosing the shortest text)", title=title)


def _with_per_character(lines: pd.DataFrame) -> pd.DataFrame:
    """A run's lines with a `label`. Those for all rows come twice: plain, and per character."""
    overall = sections.overall(lines)
    drawn = {name: overall[name + _PER_CHARACTER] for name in ("accuracy", "ci_low", "ci_high")}
    parts = [
        overall.assign(label=overall["run"] + ": all rows"),
        overall.assign(label=overall["run"] + ": per character", **drawn),
        lines.drop(overall.index).assign(label=lambda values: values["group_value"]),
    ]
    return pd.concat(parts, ignore_index=True)


def _draw_layers(figure: Figure, table: pd.DataFrame, colours: Colours) -> None:
    for lines, left, right in panels.of_runs(figure, table, colours):
        curves(left, lines, ["accuracy"], colours, band=["accuracy_low", "accuracy_high"])
        panels.rule(left, lines["chance"].mean())
        left.set_ylabel("Accuracy")
        curves(right, lines, ["stays_ahead"], colours)
        right.set_ylabel("Share that stay right from here on")


@checks_arguments
def preference(
    store: StoreLike,
    *,
    out: options.Out = None,
    models: options.Models = None,
    dataset: options.Dataset = None,
    where: options.Where = None,
    group: options.Group = None,
    workers: options.Workers = None,
    scheduler: options.Scheduler = None,
) -> pd.DataFrame:
    """For each model, the share of rows whose right choice has the least surprisal.

    A `sentence` and its `foil` are two choices. `accuracy_per_character` first divides each
    surprisal by the choice's length. `chance` and `shorter` are the accuracies of a guess and of
    the shortest choice. If the lens is stored, `lead_layer` is the mean layer from which the right
    choice stays ahead, in the rows where it wins, and `out` gets the accuracy of each layer.
    """
    return ANALYSIS.run(**locals())


ANALYSIS = Analysis(
    preference,
    "How often a model prefers the right choice, or the better sentence of a pair. Needs the "
    "columns `choices` and `answer`, or `sentence` and `foil`, and `extract --surprisal`. After "
    "`extract --lens`, it also shows the layer at which the right choice takes the lead.",
    check,
    compute,
    section,
    details=(_BY_LAYER,),
)
