"""What each layer would predict if it were the last: the logit lens (nostalgebraist 2020)."""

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
from layerbank.analyze._choices import CHANCE, pair_verdicts, preferred, same_tokens, shorter
from layerbank.analyze._run import Analysis, AnalysisRun, Settings
from layerbank.analyze._tables import Part
from layerbank.analyze._tokens import (
    Line,
    Tokens,
    keep_scored,
    optional_uses,
    side_by_side,
    target_tokens,
)
from layerbank.analyze._uses import Uses
from layerbank.figures import Colours, Plot, Section, curves
from layerbank.options import checks_arguments
from layerbank.results import stats
from layerbank.store import StoreLike, View, arrays
from layerbank.store.format import TOKEN_ID

if TYPE_CHECKING:
    from matplotlib.figure import Figure


_CLAIM = "a word is {} surprising inside an idiom than in literal uses"


def predictions(view: View, layer: int, tokens: Tokens) -> tuple[np.ndarray, np.ndarray]:
    """[chosen token] The surprisal, and whether the token is the layer's first guess."""
    hits = arrays.per_token(view, "guesses", layer)[:, 0] == arrays.token_table(view)[:, TOKEN_ID]
    return arrays.token_surprisal(view, "lens", layer)[tokens.places], hits[tokens.places]


def of_tokens(view: View, layer: int, tokens: Tokens, groups: np.ndarray) -> dict[str, Any]:
    bits, hits = predictions(view, layer, tokens)
    ids = arrays.token_table(view)[tokens.places, TOKEN_ID]
    is_commonest = ids == np.bincount(ids).argmax()
    return {
        **columns.size(groups),
        "tokens": len(bits),
        "surprisal": stats.mean(bits),
        "top1": hits.mean(),
        "commonest": is_commonest.mean(),
        **columns.against_baselines(hits, {"commonest": is_commonest}, groups[tokens.rows]),
    }


def of_uses(view: View, layer: int, uses: Uses, texts: Sequence[Tokens]) -> dict[str, Any]:
    """The test of `surprisal`, and how often all of a target's tokens are the first guess."""
    bits, recalled = np.empty((2, len(texts), len(view)))
    for number, tokens in enumerate(texts):
        surprisal, hits = predictions(view.with_column(tokens.column), layer, tokens)
        bits[number] = tokens.sums(surprisal)
        recalled[number] = tokens.sums(~hits) == 0
    shares = uses.units(uses.conditions(recalled, "_top1"))
    return {
        "clusters": uses.size["clusters"],
        **uses.compare(uses.conditions(bits), np.inf),
        **{name: units.mean() for name, units in shares.items()},
    }


def of_pairs(view: View, layer: int, same: np.ndarray, groups: np.ndarray) -> dict[str, Any]:
    """The accuracy of `preference`."""
    sentence = arrays.sentence_surprisal(view, "lens", layer)
    foil = arrays.sentence_surprisal(view.with_column("foil"), "lens", layer)
    correct = preferred(sentence, foil, same)
    by_length = shorter(view.table)
    low, high = stats.share_interval(correct, groups)
    return {
        "accuracy": correct.mean(),
        "accuracy_low": low,
        "accuracy_high": high,
        "shorter": by_length.mean(),
        **columns.against_baselines(correct, {"chance": CHANCE, "shorter": by_length}, groups),
    }


def check(view: View, settings: Settings) -> None:
    checks.layers_with(view, "lens")


def compute(run: AnalysisRun) -> Iterator[Part]:
    targets = checks.has_columns(run.views[0], run.schema.text("sentence").spans)
    run.keep_texts("sentence", targets=targets)
    keep_scored(run, ["sentence"], targets=targets)
    measured = [
        run.each_layer(
            of_tokens, lambda view: (Tokens.of(view, targets=targets), run.groups), "lens"
        )
    ]
    if checks.has_minimal_pairs(run.views[0]):
        measured.append(_measure_pairs(run.branch("lens, for minimal pairs")))
    if found := optional_uses(run):
        compared, uses = found
        measured.append(
            compared.each_layer(of_uses, lambda view: (uses, target_tokens(view, uses)), "lens")
        )
    for view, layer, line in side_by_side(measured):
        yield run.part(view, layer, line)


def _measure_pairs(run: AnalysisRun) -> Iterator[Line]:
    run.keep_texts("foil")
    keep_scored(run, ["foil"], targets=False)
    run.warn_of_left_out()
    return run.each_layer(
        of_pairs, lambda view: (same_tokens(view, "sentence", "foil"), run.groups), "lens"
    )


def section(table: pd.DataFrame) -> Section:
    caption = (
        "Left: the surprisal of the true token. Right: how often it is the layer's first guess, or "
        "with minimal pairs how often the sentence is preferred to its foil. With literal uses, "
        "solid lines are for the word in an idiom, and dashed lines for its literal uses. Bands "
        "are 95% confidence intervals."
    )
    shown = ["surprisal", "top1", "commonest", "accuracy", "shorter", "idiom", "literal"]
    shown += ["idiom_top1", "literal_top1", "p_clustered_holm"]
    shown = [column for column in shown if _has(table, column)]
    note = (
        "surprisal is in bits a token, and idiom and literal in bits a target. commonest is the "
        "top1 of always guessing the commonest of these tokens, and shorter the accuracy of the "
        "shorter text."
    )
    return Section(
        title="Logit lens",
        intro="Each layer's state is put through the model's final norm and head, as if it were "
        "the last layer. The means are over the targets' tokens, or over all tokens if there are "
        "no targets.",
        items=[Plot("lens", caption, table, _draw), *sections.by_layer(table, shown, note)],
        findings=findings.of_runs("Lens", table, _finding),
        note=sections.SIGNIFICANCE_NOTE,
        leads=True,
    )


def _has(lines: pd.DataFrame, column: str) -> bool:
    return column in lines and bool(lines[column].notna().any())


def _finding(lines: pd.DataFrame) -> str:
    best = sections.best_lines(lines, lines["top1"])
    places = findings.best_places(best, "top1")
    text = (
        f"over {sections.sample(best)}, the true token is most often the first guess at {places}."
    )
    baseline = findings.named("guessing the commonest token", best["commonest"])
    text += findings.verdict(best, baseline, best["top1"] - best["commonest"], "_commonest")
    if _has(lines, "accuracy"):
        best = sections.best_lines(lines, lines["accuracy"])
        places = findings.best_places(best, "accuracy")
        text += f" The sentence is most often preferred to its foil at {places}."
        text += pair_verdicts(best)
    if _has(lines, "idiom"):
        text += f" Between uses of a word: {findings.tally(lines, _CLAIM)}."
    return text


def _draw(figure: Figure, table: pd.DataFrame, colours: Colours) -> None:
    styles = ["in an idiom", "used literally"] if _has(table, "idiom") else []
    for lines, left, right in panels.of_runs(figure, table, colours, styles):
        has_uses = _has(lines, "idiom")
        bits = ["idiom", "literal"] if has_uses else ["surprisal"]
        curves(left, lines, bits, colours, within=(0, np.inf))
        left.set_ylabel("Surprisal, in bits")
        if _has(lines, "accuracy"):
            curves(right, lines, ["accuracy"], colours, band=["accuracy_low", "accuracy_high"])
            panels.rule(right, CHANCE)
            right.set_ylabel("Accuracy")
        else:
            curves(right, lines, ["idiom_top1", "literal_top1"] if has_uses else ["top1"], colours)
            right.set_ylabel("Share that are the first guess")


@checks_arguments
def lens(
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
    """For each layer, the true token's `surprisal`, and `top1`: how often it is the first guess."""
    return ANALYSIS.run(**locals())


ANALYSIS = Analysis(
    lens,
    "What each layer would predict, by the logit lens. Needs `extract --lens`.",
    check,
    compute,
    section,
    wanted=lambda view, given: bool(arrays.stored_layers(view, "lens")),
)
