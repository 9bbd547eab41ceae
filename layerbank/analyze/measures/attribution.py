"""How much each head and MLP adds directly to a token's logit (Elhage et al. 2021)."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from layerbank.analyze import _checks as checks
from layerbank.analyze import _columns as columns
from layerbank.analyze import _findings as findings
from layerbank.analyze import _options as options
from layerbank.analyze import _panels as panels
from layerbank.analyze import _sections as sections
from layerbank.analyze._run import Analysis, AnalysisRun, Settings
from layerbank.analyze._tables import Part
from layerbank.analyze._tokens import (
    Line,
    Tokens,
    keep_scored,
    optional_uses,
    side_by_side,
    target_tokens,
    warn_of_precision,
)
from layerbank.analyze._uses import Uses
from layerbank.figures import Colours, Plot, Section, Table
from layerbank.options import checks_arguments
from layerbank.results import stats
from layerbank.store import StoreLike, View, arrays
from layerbank.store.format import TOKEN_ID

if TYPE_CHECKING:
    from matplotlib.figure import Figure


_MLP = "mlp"
_EFFECT = "Direct effect, in logits"
_MEANINGS = {
    "tokens": "the logit of the true token, above the mean logit",
    "targets": "the logit of each token of a target, above the mean logit",
    "foil": "the logit of a sentence's token minus that of its foil's, where they first differ",
}
_NAMED = 3  # parts in a finding
_LISTED = 20  # parts in a model's table on the page


def first_differences(view: View) -> np.ndarray:
    """[sentence or foil, row] The place, among all tokens, of the first token that differs, or -1.

    A pair has none if one text is the start of the other, or if that token has no surprisal.
    """
    foils = view.with_column("foil")
    first = np.full(len(view), -1)
    for row, (a, b) in enumerate(zip(_ids_by_row(view), _ids_by_row(foils), strict=True)):
        differing = np.flatnonzero(a[: len(b)] != b[: len(a)])
        if len(differing):
            first[row] = differing[0]
    places = np.array([view.offsets[:-1], foils.offsets[:-1]]) + first
    bits = arrays.token_surprisal(view)[places[0]] + arrays.token_surprisal(foils)[places[1]]
    return np.where((first >= 0) & ~np.isnan(bits), places, -1)


def _ids_by_row(view: View) -> list[np.ndarray]:
    return np.split(arrays.token_table(view)[:, TOKEN_ID], view.offsets[1:-1])


def of_pairs(view: View, layer: int, places: np.ndarray, groups: np.ndarray) -> dict[str, Any]:
    sentence = arrays.per_token(view, "attribution", layer)[places[0]]
    foil = arrays.per_token(view.with_column("foil"), "attribution", layer)[places[1]]
    return columns.against_zero("effect", sentence - foil, groups)


def of_tokens(view: View, layer: int, tokens: Tokens, groups: np.ndarray) -> dict[str, Any]:
    values = arrays.per_token(view, "attribution", layer)[tokens.places]
    return columns.against_zero("effect", values, groups[tokens.rows])


def of_uses(view: View, layer: int, uses: Uses, texts: Sequence[Tokens]) -> dict[str, Any]:
    means = []  # [column, row, part]
    for tokens in texts:
        values = arrays.per_token(view.with_column(tokens.column), "attribution", layer)
        means.append(tokens.means(values[tokens.places]))
    units = uses.units(uses.conditions(np.array(means)))
    gaps = units["idiom"] - units["literal"]
    return {
        **uses.size_beside,
        **{name: stats.mean(values) for name, values in units.items()},
        **columns.against_zero("difference", gaps, uses.groups, "_difference"),
    }


def check(view: View, settings: Settings) -> None:
    checks.layers_with(view, "attribution")


def compute(run: AnalysisRun) -> Iterator[Part]:
    if checks.has_minimal_pairs(run.views[0]):
        of = "foil"
        measured = _measure_pairs(run)
    else:
        targets = checks.has_columns(run.views[0], run.schema.text("sentence").spans)
        of = "targets" if targets else "tokens"
        measured = _measure_tokens(run, targets)
    for view, layer, line in measured:
        parts = np.array([*map(str, range(1, view.info.heads + 1)), _MLP], object)
        present = (parts == _MLP) | (layer not in view.info.without_attention)
        lines = {
            name: np.broadcast_to(values, parts.shape)[present] for name, values in line.items()
        }
        labels = {"part": parts[present], "of": of}
        yield run.part(view, layer, labels | columns.size(run.groups) | lines)


def _measure_pairs(run: AnalysisRun) -> Iterator[Line]:
    run.keep_texts("sentence", "foil")
    warn_of_precision(run)
    differ = np.all([first_differences(view)[0] >= 0 for view in run.views], axis=0)
    run.keep(differ, "with no first differing token that has a surprisal")
    return run.each_layer(
        of_pairs, lambda view: (first_differences(view), run.groups), "attribution"
    )


def _measure_tokens(run: AnalysisRun, targets: bool) -> Iterator[Line]:
    run.keep_texts("sentence", targets=targets)
    keep_scored(run, ["sentence"], targets=targets)
    overall = run.each_layer(
        of_tokens, lambda view: (Tokens.of(view, targets=targets), run.groups), "attribution"
    )
    found = optional_uses(run)
    if found is None:
        return overall
    compared, uses = found
    between_uses = compared.each_layer(
        of_uses, lambda view: (uses, target_tokens(view, uses)), "attribution"
    )
    return side_by_side([overall, between_uses])


def section(table: pd.DataFrame) -> Section:
    caption = (
        "Each cell is one head, or a layer's MLP. Red parts raise the logit, and blue parts lower "
        "it. A dot marks an effect that is significant at 0.05 after Holm's correction over all "
        "parts."
    )
    maps = table.assign(p=table["p_clustered_holm"])
    note = "effect is in logits, and each token counts once."
    shown = ["effect", "ci_low", "ci_high", "p_clustered_holm"]
    tables = _largest_parts("Largest effects", table, "effect", shown, note)
    if len(uses := sections.of_uses(table)):
        gaps = uses.assign(
            run=uses["run"] + ", idiom minus literal",
            effect=uses["difference"],
            p=uses["p_clustered_holm_difference"],
        )
        maps = pd.concat([maps, gaps], ignore_index=True)
        tables += _use_tables(uses)
        caption += " In idiom minus literal, red parts add more in an idiom than in literal uses."
    by_step = panels.strongest_heads(maps, "Each cell is the layer's strongest part.", _EFFECT)
    logits = ", or to ".join(_MEANINGS[of] for of in table["of"].unique())
    return Section(
        title="Attribution",
        intro=f"What each attention head and MLP adds to {logits}. This is the direct effect only: "
        "a part that acts through later layers gets no credit.",
        items=[Plot("attribution", caption, maps, _draw, by_step), *tables],
        findings=findings.of_models("Attribution", table, _finding),
        leads=True,
    )


def _use_tables(uses: pd.DataFrame) -> list[Table]:
    note = (
        "idiom and literal are the effects in each use, and difference is idiom minus literal, "
        "with a 95% interval from ci_low_difference to ci_high_difference. Each target counts "
        "once, however many tokens it has, so idiom need not equal the effect above."
    )
    shown = ["idiom", "literal", "difference", "ci_low_difference", "ci_high_difference"]
    shown.append("p_clustered_holm_difference")
    return _largest_parts("Largest differences", uses, "difference", shown, note)


def _largest_parts(
    title: str, table: pd.DataFrame, by: str, values: list[str], note: str
) -> list[Table]:
    by_size = table.sort_values(by, key=abs, ascending=False)
    largest = by_size.groupby(["run", "model"]).head(_LISTED)
    note += " part is a head's number, or mlp."
    if len(largest) < len(table):
        note += f" Only a model's {_LISTED} largest parts are listed; the CSV file has all."
    return sections.by_run(title, largest, ["model", "layer", "part", "n", *values], note)


def _finding(lines: pd.DataFrame) -> str:
    model = lines["model"].iloc[0]
    is_pairs = lines["of"].iloc[0] == "foil"
    what = "the sentence's lead over its foil" if is_pairs else "the true token's logit"
    if parts := _largest(lines, "effect", "p_clustered_holm"):
        text = f"In {model}, the largest significant additions to {what} come from {parts}."
    else:
        text = f"In {model}, no part adds significantly to {what}."
    if "difference" not in lines or lines["difference"].isna().all():
        return text
    if parts := _largest(lines, "difference", "p_clustered_holm_difference"):
        return f"{text} The parts that add most in idioms, beyond literal uses, are {parts}."
    return f"{text} No part adds significantly more in idioms than in literal uses."


def _largest(lines: pd.DataFrame, column: str, p: str) -> str:
    """The parts that add most, among those that add significantly."""
    adding = lines[(lines[column] > 0) & (lines[p] < stats.ALPHA)]
    names = []
    for layer, part, value in adding.nlargest(_NAMED, column)[["layer", "part", column]].to_numpy():
        name = "the MLP" if part == _MLP else f"head {part}"
        names.append(f"{name} of layer {layer} ({value:.3f})")
    return ", ".join(names)


def _draw(figure: Figure, table: pd.DataFrame, colours: Colours) -> None:
    heads = table["part"].astype(str).replace(_MLP, "0").astype(int)
    for axes in panels.head_maps(figure, table.assign(head=heads), _EFFECT):
        ticks = axes.get_yticks()
        axes.set_yticks(ticks, [f"{tick:.0f}" if tick else "MLP" for tick in ticks])


@checks_arguments
def attribution(
    store: StoreLike,
    *,
    out: options.Out = None,
    models: options.Models = None,
    dataset: options.Dataset = None,
    where: options.Where = None,
    group: options.Group = None,
    layers: options.Layers = None,
    idiomatic: options.Idiomatic = None,
    workers: options.Workers = None,
    scheduler: options.Scheduler = None,
) -> pd.DataFrame:
    """For each layer and `part`, a head or the MLP, its direct `effect` on the token's logit."""
    return ANALYSIS.run(**locals())


ANALYSIS = Analysis(
    attribution,
    "How much each head and MLP adds to a token's logit. Needs `extract --attribution`.",
    check,
    compute,
    section,
    wanted=lambda view, given: bool(arrays.stored_layers(view, "attribution")),
)
