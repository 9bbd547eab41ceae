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
from layerbank.analyze._choices import Choices, accuracy_of_layer, credit, keep_choices, verdicts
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
from layerbank.figures import Colours, Plot, Section, Table, baseline, curves
from layerbank.options import checks_arguments
from layerbank.results import stats
from layerbank.store import StoreLike, View, arrays
from layerbank.store.format import TOKEN_ID

if TYPE_CHECKING:
    from matplotlib.figure import Figure


_TERMS = {"first guess": "The token that a layer finds most probable in a place."}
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
        **uses.size_beside,
        **uses.compare(uses.conditions(bits), np.inf),
        **{name: units.mean() for name, units in shares.items()},
    }


def of_choices(view: View, layer: int, choices: Choices, groups: np.ndarray) -> dict[str, Any]:
    """The accuracy of `preference`."""
    correct = credit(choices.surprisal(view, "lens", layer))
    size = {f"{name}_pairs": count for name, count in columns.size(groups).items()}
    return size | accuracy_of_layer(correct, choices, groups)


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
    if checks.has_choices(run.views[0]):
        measured.append(_measure_choices(run.branch("lens, for its accuracy")))
    if found := optional_uses(run):
        compared, uses = found
        measured.append(
            compared.each_layer(of_uses, lambda view: (uses, target_tokens(view, uses)), "lens")
        )
    for view, layer, line in side_by_side(measured):
        yield run.part(view, layer, {"of": "targets" if targets else "tokens", **line})


def _measure_choices(run: AnalysisRun) -> Iterator[Line]:
    keep_choices(run)
    run.warn_of_left_out()
    return run.each_layer(of_choices, lambda view: (Choices.of(view), run.groups), "lens")


def section(table: pd.DataFrame) -> Section:
    items = _token_items(table)
    sentences = findings.of_runs("Lens", table, _token_finding)
    if len(pairs := _pair_lines(table)):
        items += _pair_items(pairs)
        sentences += findings.of_runs("Lens, preference", pairs, _pair_finding)
    if len(uses := sections.of_uses(table)):
        items += _use_items(uses)
        sentences += findings.of_runs("Lens, idiom against literal", uses, _use_finding)
    return Section(
        title="Logit lens",
        intro="What each layer would predict if it were the last. Its hidden state is put through "
        "the model's final norm and output layer.",
        items=items,
        findings=sentences,
        note=sections.SIGNIFICANCE_NOTE,
        terms=_TERMS,
        leads=True,
    )


def _token_items(table: pd.DataFrame) -> list[Plot | Table]:
    caption = (
        "Left: the mean surprisal of the true token. Right: the share of those tokens that are the "
        "layer's first guess. The dotted line is the share that always guessing the commonest of "
        "them would get, which needs no model."
    )
    shown = ["tokens", "surprisal", "top1", "commonest", "p_clustered_holm_commonest"]
    note = (
        "tokens counts those that are scored. surprisal is in bits a token. top1 is the share of "
        "the tokens that are the first guess, and commonest that of the commonest token."
    )
    return [Plot("lens", caption, table, _draw_tokens), *sections.by_layer(table, shown, note)]


def _token_finding(lines: pd.DataFrame) -> str:
    best = sections.best_lines(lines, lines["top1"])
    tokens = "the targets' tokens" if lines["of"].iloc[0] == "targets" else "tokens"
    commonest = findings.named("guessing the commonest token", best["commonest"])
    return (
        f"over {sections.sample(best)}, the share of {tokens} that are the first guess is highest "
        f"at {findings.best_places(best, 'top1')}."
        + findings.verdict(best, commonest, best["top1"] - best["commonest"], "_commonest")
    )


def _draw_tokens(figure: Figure, table: pd.DataFrame, colours: Colours) -> None:
    for lines, left, right in panels.of_runs(figure, table, colours):
        token = "target token" if lines["of"].iloc[0] == "targets" else "token"
        curves(left, lines, ["surprisal"], colours)
        left.set_ylabel(f"Surprisal, in bits a {token}")
        curves(right, lines, ["top1"], colours)
        baseline(right, "commonest token", lines["commonest"])
        right.set_ylabel(f"Share of {token}s guessed")


def _pair_lines(table: pd.DataFrame) -> pd.DataFrame:
    """Those that have an accuracy, with the size of its sample."""
    lines = sections.having(table, "accuracy")
    if lines.empty:
        return lines
    return lines.assign(
        n=lines["n_pairs"].astype(int), clusters=lines["clusters_pairs"].astype(int)
    )


def _pair_items(table: pd.DataFrame) -> list[Plot | Table]:
    caption = (
        "How often each layer gives the right text the least surprisal. The thin line is chance, "
        "and the dotted one the accuracy of always choosing the shortest text. Bands are 95% "
        "confidence intervals."
    )
    shown = ["model", "layer", "n", "accuracy", "p_clustered_holm_chance"]
    shown += ["shorter", "p_clustered_holm_shorter"]
    note = "shorter is the accuracy of always choosing the shortest text."
    return [
        Plot("lens_pairs", caption, table, _draw_pairs),
        *sections.by_run("Accuracy at every layer", table, shown, note),
    ]


def _pair_finding(lines: pd.DataFrame) -> str:
    best = sections.best_lines(lines, lines["accuracy"])
    return (
        f"over {sections.sample(best)}, the right text is most often preferred at "
        f"{findings.best_places(best, 'accuracy')}.{verdicts(best)}"
    )


def _draw_pairs(figure: Figure, table: pd.DataFrame, colours: Colours) -> None:
    for lines, left, right in panels.of_runs(figure, table, colours):
        right.remove()
        curves(left, lines, ["accuracy"], colours, band=["accuracy_low", "accuracy_high"])
        panels.rule(left, lines["chance"].mean())
        baseline(left, "shortest text", lines["shorter"])
        left.set_ylabel("Accuracy")


def _use_items(table: pd.DataFrame) -> list[Plot | Table]:
    caption = (
        "The same word inside an idiom and used literally. Here a target counts once, however many "
        "tokens it has. Left: its surprisal, summed over its tokens. Right: how often all of them "
        "are the first guess. Bands are 95% confidence intervals."
    )
    table = table.assign(difference=table["idiom"] - table["literal"])
    shown = ["model", "layer", "n", "idiom", "literal", "difference", *sections.TEST_COLUMNS]
    shown += ["idiom_top1", "literal_top1"]
    note = (
        "idiom and literal are in bits a target, and difference is idiom minus literal. "
        f"{sections.TEST_NOTE} idiom_top1 and literal_top1 are the shares of targets whose tokens "
        "are all the first guess."
    )
    return [
        Plot("lens_uses", caption, table, _draw_uses),
        *sections.by_run("Idiom against literal", table, shown, note),
    ]


def _use_finding(lines: pd.DataFrame) -> str:
    return f"over {sections.size(lines)}, {findings.tally(lines, _CLAIM)}."


def _draw_uses(figure: Figure, table: pd.DataFrame, colours: Colours) -> None:
    styles = ["in an idiom", "used literally"]
    for lines, left, right in panels.of_runs(figure, table, colours, styles):
        curves(left, lines, ["idiom", "literal"], colours, within=(0, np.inf))
        left.set_ylabel("Surprisal, in bits a target")
        curves(right, lines, ["idiom_top1", "literal_top1"], colours)
        right.set_ylabel("Share of whole targets guessed")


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
