"""How much attention the rest of the sentence pays to a word, in an idiom and used literally."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from layerbank.analyze import _checks as checks
from layerbank.analyze import _columns as columns
from layerbank.analyze import _findings as findings
from layerbank.analyze import _options as options
from layerbank.analyze import _panels as panels
from layerbank.analyze import _sections as sections
from layerbank.analyze._queries import Roles
from layerbank.analyze._run import Analysis, AnalysisRun, Settings
from layerbank.analyze._tables import Part
from layerbank.analyze._uses import NEEDS_USES, Uses, choose_uses, use_columns
from layerbank.figures import Colours, Plot, Section, Table, curves
from layerbank.messages import counted
from layerbank.options import checks_arguments
from layerbank.results import stats
from layerbank.store import StoreLike, View, arrays

if TYPE_CHECKING:
    from matplotlib.figure import Figure


_CLAIM = "a word gets {} attention inside an idiom than in literal uses"
_EFFECT = "Idiom minus literal (Cohen's d)"
_NOTE = (
    "idiom and literal are the raw values, which length alone changes, and difference is idiom "
    f"minus literal. {sections.TEST_NOTE} idiom_relative and literal_relative divide by what "
    "uniform attention would give, and t_relative tests them. adjusted is the difference that a "
    "linear regression predicts at equal sentence length and target position, and t_adjusted "
    "tests it."
)
_TERMS = {
    "uniform attention": "What a word would get if each token spread its attention evenly over the "
    "tokens that it can see."
}


def measure(view: View, layer: int, texts: Sequence[Roles]) -> np.ndarray:
    """[2, column, row, head] Attention summed over the target's tokens, averaged over the queries.

    In the second, each query's weights are first rescaled to leave out what went to a context.
    """
    found = np.empty((2, len(texts), len(view), view.info.heads), np.float32)
    for number, roles in enumerate(texts):
        column = view.with_column(roles.column)
        sums = arrays.attention_sums(column, layer, roles.query, roles.target)
        found[:, number] = sums / roles.queries[:, None]
        if not roles.in_context:
            continue
        for row, maps in column.iter_attention(layer):
            tokens = slice(*roles.offsets[row : row + 2])
            weights = maps[:, roles.query[tokens]]  # [head, query, key]
            to_target = weights[:, :, roles.target[tokens]].sum(axis=2)
            found[1, number, row] = (to_target / weights.sum(axis=2).clip(1e-30)).mean(axis=1)
    return found


@dataclass(frozen=True)
class Confounds:
    """What changes a target's attention whatever its meaning. Each is [column, row]."""

    tokens: np.ndarray
    position: np.ndarray
    uniform: np.ndarray

    @classmethod
    def of(cls, view: View, layer: int, texts: Sequence[Roles]) -> Confounds:
        reach = view.info.reach[layer - 1] if view.info.reach else None
        return cls(
            tokens=np.diff([roles.offsets for roles in texts]),
            position=np.array([roles.position for roles in texts]),
            uniform=np.array([roles.uniform[reach] for roles in texts]),
        )

    def gaps(self, uses: Uses) -> np.ndarray:
        """[unit, confound] The idiomatic use's minus the literal one's."""
        gaps = []
        for values in (self.tokens, self.position, self.uniform):
            idiom, literal = uses.units(uses.conditions(values)).values()
            gaps.append(idiom - literal)
        return np.round(np.column_stack(gaps), 9)  # or a regression would fit rounding errors


def compare(
    uses: Uses, received: np.ndarray, relative: np.ndarray, gaps: np.ndarray
) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
    """The three tests, and each row's values. `received` and `relative` are [column, row, ...]."""
    raw = uses.conditions(received)
    idiom, literal = uses.units(raw).values()
    adjusted = stats.adjusted(idiom, literal, gaps, uses.groups)
    summary = {
        **uses.size,
        **uses.compare(raw, 1),
        **uses.compare(uses.conditions(relative), np.inf, "_relative"),
        "adjusted": adjusted.difference,
        **columns.of_test(adjusted, 1, "_adjusted"),
    }
    return summary, raw | uses.conditions(relative, "_relative")


def check(view: View, settings: Settings) -> None:
    for column in use_columns(view):
        checks.require_attention(view.with_column(column))


def _roles(run: AnalysisRun, names: Sequence[str], view: View) -> list[Roles]:
    key = "roles", view.model, len(view)  # a run only ever loses rows, so their number will do
    if key not in run.shared:
        run.shared[key] = [Roles.of(view.with_column(name)) for name in names]
    return run.shared[key]


def _keep_rows_with_queries(run: AnalysisRun, names: Sequence[str]) -> None:
    queries = [roles.queries for view in run.views for roles in _roles(run, names, view)]
    where = "after" if any(view.info.causal for view in run.views) else "besides"
    run.keep(np.all(queries, axis=0), f"with no token {where} the target")


def compute(run: AnalysisRun) -> Iterator[Part]:
    uses = choose_uses(run, _keep_rows_with_queries)
    roles = {view.model: _roles(run, uses.columns, view) for view in run.views}
    measured = run.each_layer(measure, lambda view: (roles[view.model],), "attention")
    for view, layer, (received, rescaled) in measured:
        confounds = Confounds.of(view, layer, roles[view.model])
        gaps = confounds.gaps(uses)
        relative = rescaled / confounds.uniform[:, :, None]

        summary, values = compare(uses, received.mean(axis=2), relative.mean(axis=2), gaps)
        lengths = uses.conditions(confounds.tokens, "_tokens")
        summary |= {name: stats.mean(rows) for name, rows in uses.units(lengths).items()}
        yield run.part(view, layer, summary, values | lengths)

        summary, values = compare(uses, received, relative, gaps)
        heads = np.arange(1, view.info.heads + 1)
        yield run.part(view, layer, {"head": heads, **summary}, values, "attention_heads")


def section(table: pd.DataFrame, heads: pd.DataFrame | None) -> Section:
    caption = (
        "Where a solid line lies below its dashed one, the word gets less attention inside an "
        "idiom. A token gets less on average in a longer sentence, so the left panel divides by "
        "what uniform attention would give: 1 is an even share. The right panel has the raw "
        "values. Bands are 95% confidence intervals."
    )
    items: list[Plot | Table] = [Plot("attention", caption, table, _draw), _lengths(table)]
    sentences = findings.of_runs("Attention", table, _finding)
    if heads is not None:
        items.append(_heads_plot(heads))
        sentences += findings.of_runs("Single heads", heads, _heads_finding)
    shown = [
        *("idiom_relative", "literal_relative", "t_relative", "p_clustered_holm_relative"),
        *("adjusted", "t_adjusted", "p_clustered_holm_adjusted"),
        *("idiom", "literal", "difference", *sections.TEST_COLUMNS),
    ]
    table = table.assign(difference=table["idiom"] - table["literal"])
    return Section(
        title="Attention",
        intro="The attention that a target word receives from the other words of its sentence that "
        "can see it, averaged over those words and over the attention heads.",
        items=items + sections.by_layer(table, shown, _NOTE),
        findings=sentences,
        note=sections.SIGNIFICANCE_NOTE,
        terms=_TERMS,
    )


def _finding(lines: pd.DataFrame) -> str:
    relative = findings.tally(lines, _CLAIM, "_relative")
    adjusted = findings.tally(lines, "it gets {}", "_adjusted")
    return (
        f"relative to uniform attention, {relative}. "
        f"Adjusted for sentence length and target position (see the table), {adjusted}."
    )


def _heads_finding(lines: pd.DataFrame) -> str:
    """Heads that differ in opposite ways cancel out in a layer's mean."""
    p = lines["p_clustered_holm_relative"]
    if p.isna().all():
        return "no head can be tested."
    t = lines.loc[p < stats.ALPHA, "t_relative"]
    heads = counted(len(lines), "head")
    if (models := lines["model"].nunique()) > 1:
        heads += f" of {models} models"
    return (
        f"of {heads}, a word gets significantly more attention inside an idiom from "
        f"{(t > 0).sum()}, and significantly less from {(t < 0).sum()}."
    )


def _lengths(table: pd.DataFrame) -> Table:
    lines = sections.brief(table).drop_duplicates(["run", "model"])
    lengths = lines.assign(dataset=lines["run"])[
        ["dataset", "model", "idiom_tokens", "literal_tokens"]
    ]
    note = (
        "idiom_tokens and literal_tokens count the tokens of the sentences with each use, special "
        "tokens included."
    )
    return Table("Mean sentence length", lengths, note)


def _heads_plot(heads: pd.DataFrame) -> Plot:
    caption = (
        "Each cell is one head. Red heads attend more to the word inside an idiom, and blue heads "
        "less, relative to uniform attention. A dot marks a difference that is significant at 0.05 "
        "after Holm's correction over all of the model's heads."
    )
    shown = heads[["run", "model", "layer", "head"]].assign(
        effect=heads["effect_relative"], p=heads["p_clustered_holm_relative"]
    )
    by_step = panels.strongest_heads(shown, "Each cell is the layer's most affected head.", _EFFECT)
    return Plot("attention_heads", caption, shown, _draw_heads, by_step)


def _draw(figure: Figure, table: pd.DataFrame, colours: Colours) -> None:
    styles = ["in an idiom", "used literally"]
    for lines, left, right in panels.of_runs(figure, table, colours, styles):
        curves(left, lines, ["idiom_relative", "literal_relative"], colours, within=(0, np.inf))
        left.set_ylabel("Relative to uniform attention")
        curves(right, lines, ["idiom", "literal"], colours)
        right.set_ylabel("Attention to the word")


def _draw_heads(figure: Figure, table: pd.DataFrame, colours: Colours) -> None:
    panels.head_maps(figure, table, _EFFECT)


@checks_arguments
def attention(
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
    """For each layer, the attention that the target gets in idiomatic and in literal uses.

    The same for each head goes to OUT/attention_heads.csv.
    """
    return ANALYSIS.run(**locals())


ANALYSIS = Analysis(
    attention,
    f"Attention to a word in an idiom and in literal uses. {NEEDS_USES}",
    check,
    compute,
    section,
    details=("attention_heads",),
)
