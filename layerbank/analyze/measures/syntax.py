"""Which attention heads follow which dependency relations (Clark et al. 2019)."""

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
from layerbank.analyze._halves import held_out_half
from layerbank.analyze._run import Analysis, AnalysisRun, Settings
from layerbank.analyze._tables import Part
from layerbank.figures import Colours, Plot, Section
from layerbank.messages import counted, quoted
from layerbank.options import checks_arguments
from layerbank.results import NotApplicableError, stats
from layerbank.results.groups import group_column
from layerbank.store import StoreLike, View, arrays
from layerbank.store.arrays import Groups, Spans

if TYPE_CHECKING:
    from matplotlib.figure import Figure


_DIRECTIONS = ("to", "from")  # the dependent points to its parent, or is pointed at from it
_MOST_DOTS = 20  # relations of a run


def pointers(view: View, layer: int, words: Spans, tokens: Groups) -> np.ndarray:
    """[head, word] The other word that each word attends to most, or -1 if it attends to none."""
    found = np.full((view.info.heads, len(words)), -1, np.int32)
    offsets = view.offsets
    first_words = np.searchsorted(words.rows, np.arange(len(view) + 1))
    first_members = np.searchsorted(tokens.owners, first_words)
    for row, maps in view.iter_attention(layer):  # [head, query, key]
        start, stop = first_words[row : row + 2]
        members = slice(*first_members[row : row + 2])
        holds = np.zeros((stop - start, maps.shape[-1]), np.float32)  # [word, token]
        holds[tokens.owners[members] - start, tokens.members[members] - offsets[row]] = 1
        # Summing over a word's queries picks the same word as their mean does.
        between = holds @ np.tensordot(holds, maps.transpose(1, 2, 0), 1)  # [word, word, head]
        between[np.diag_indices(len(holds))] = 0
        found[:, start:stop] = np.where(between.any(axis=1), start + between.argmax(axis=1), -1).T
    return found


def measure(
    view: View, layer: int, words: Spans, tokens: Groups, arcs: pd.DataFrame
) -> tuple[pd.DataFrame, np.ndarray]:
    """This layer's best direction and head for each relation, and [arc] whether that finds it.

    The best is the one that finds the largest `share` of the arcs that are not held out.
    """
    points = pointers(view, layer, words, tokens)
    child = arcs["child"].to_numpy()
    parent = arcs["parent"].to_numpy()
    hits = np.concatenate([points[:, child] == parent, points[:, parent] == child]).T
    choosing = ~arcs["held_out"].to_numpy()
    shares = pd.DataFrame(hits[choosing]).groupby(arcs["relation"].to_numpy()[choosing]).mean()
    choice = shares.idxmax(axis=1)
    best = pd.DataFrame(
        {
            "share": shares.max(axis=1),
            "direction": np.take(_DIRECTIONS, choice // len(points)),
            "head": choice % len(points) + 1,
        }
    )
    return best, hits[np.arange(len(arcs)), arcs["relation"].map(choice)]


def arcs_of(view: View, held_out: np.ndarray, groups: np.ndarray) -> pd.DataFrame:
    """Each arc twice: under its relation, and under `all`. Words count as in `arrays.words`."""
    words = arrays.words(view)
    cells = arrays.word_cells(view, "head")
    heads = checks.numbers(cells, "`syntax`")
    relations = arrays.word_cells(view, "deprel")
    wrong = (heads % 1 > 0) | (heads < 0) | (heads > np.bincount(words.rows)[words.rows])
    if wrong.any():
        row = view.table["id"].iloc[words.rows[wrong][0]]
        raise NotApplicableError(
            "`head` must give each word's parent by its number in the sentence, from 1, or 0 for "
            f"the root. The row with the id {quoted(row)} has {quoted(cells[wrong].iloc[0])}."
        )
    child = np.flatnonzero((heads > 0) & ~relations.isin(["", "_"]).to_numpy())
    offset = heads[child].astype(int) - 1 - words.positions[child]
    arcs = pd.DataFrame({"child": child, "parent": child + offset, "offset": offset})
    arcs["held_out"] = held_out[words.rows[child]]
    arcs["group"] = groups[words.rows[child]]
    plain = [relation.partition(":")[0] for relation in relations.iloc[child].tolist()]
    return pd.concat([arcs.assign(relation="all"), arcs.assign(relation=plain)], ignore_index=True)


def _held_out(run: AnalysisRun) -> np.ndarray:
    """[row] Those that are scored. The others choose the heads."""
    if "split" in run.table and not group_column(run.table, run.schema, run.settings.group):
        parts = run.table["split"].str.strip().str.casefold()
        held_out = ~parts.str.startswith(("train", "dev", "val")).to_numpy(bool)
        if held_out.any() and not held_out.all():
            repeated = ~held_out & np.isin(run.groups, run.groups[held_out])
            run.keep(~repeated, "marked train or dev whose sentence or context is also scored")
            return held_out[~repeated]
    return held_out_half(run.table, run.schema, run.groups)


def _has_trees(view: View) -> bool:
    names = (checks.column_named(view, name) for name in ("head", "deprel"))
    return checks.has_columns(view, arrays.schema(view).text("sentence").words, *names)


def check(view: View, settings: Settings) -> None:
    if not _has_trees(view):
        raise UnsuitedDatasetError(
            f"The dataset {view.dataset!r} has no dependency trees. Extract a CoNLL-U file, or a "
            "table with the word columns `head` and `deprel`."
        )
    checks.require_attention(view)


def compute(run: AnalysisRun) -> Iterator[Part]:
    run.keep_texts("sentence")
    run.keep(run.table[run.schema.text("sentence").words] != "", "without words")
    held_out = _held_out(run)
    words = arrays.words(run.views[0])
    arcs = arcs_of(run.views[0], held_out, run.groups)
    if arcs["held_out"].nunique() < 2:
        raise NotApplicableError(
            "`syntax` needs arcs in two groups: one to choose on, one to score."
        )
    choosing = arcs[~arcs["held_out"]]
    commonest = choosing.groupby("relation")["offset"].agg(lambda offsets: offsets.mode()[0])
    arcs = arcs[arcs["relation"].isin(commonest.index)].reset_index(drop=True)
    scored = arcs[arcs["held_out"]]
    sizes = scored.groupby("relation").size().sort_values(ascending=False, kind="stable")
    measured = list(
        run.each_layer(
            measure, lambda view: (words, arrays.tokens_of(view, words), arcs), "attention"
        )
    )
    for view in run.views:
        by_layer = {layer: found for model, layer, found in measured if model is view}
        shares = pd.DataFrame({layer: best["share"] for layer, (best, _) in by_layer.items()})
        for relation in sizes.index:
            layer = shares.loc[relation].idxmax()
            best, hits = by_layer[layer]
            own = scored[scored["relation"] == relation]
            line = {"relation": relation, **best.loc[relation, ["head", "direction"]]}
            yield run.part(view, layer, line | _score(own, hits[own.index], commonest[relation]))


def _score(arcs: pd.DataFrame, hits: np.ndarray, offset: int) -> dict[str, Any]:
    """A head's accuracy on held-out arcs, beside that of a fixed offset."""
    groups = arcs["group"].to_numpy()
    fixed = (arcs["offset"] == offset).to_numpy()
    low, high = stats.share_interval(hits, groups)
    return {
        **columns.size(groups),
        "accuracy": hits.mean(),
        "ci_low": low,
        "ci_high": high,
        "offset": offset,
        "baseline": fixed.mean(),
        **columns.against_baselines(hits, {"baseline": fixed}, groups),
    }


def section(table: pd.DataFrame) -> Section:
    caption = (
        f"The best head for each of the commonest relations, up to {_MOST_DOTS}. Bars are 95% "
        "confidence intervals. A cross marks the baseline, which needs no model: the parent is "
        "always the same number of words away."
    )
    shown = ["model", "relation", "n", "layer", "head", "direction", "accuracy", "baseline"]
    shown += ["offset", "p_clustered_holm_baseline"]
    note = (
        "The relation all counts every arc again, with a best head of its own. With direction to, "
        "the dependent attends to its parent. offset is where the baseline looks. The test "
        "against it has Holm's correction for the number of relations."
    )
    return Section(
        title="Syntax",
        intro="How often the word that a head attends to most is the other end of a dependency "
        "arc. Each relation's head is chosen on some sentences, and scored on others.",
        items=[
            Plot("syntax", caption, table, _draw),
            *sections.by_run("Relations", table.assign(unit="arc"), shown, note),
        ],
        findings=findings.of_models("Syntax", table, _finding),
        leads=True,
    )


def _finding(lines: pd.DataFrame) -> str:
    whole = lines[lines["relation"] == "all"]
    each = lines[lines["relation"] != "all"]
    best = whole.iloc[0]
    baseline = findings.named("a fixed offset", whole["baseline"])
    verdict = findings.verdict(whole, baseline, whole["accuracy"] - whole["baseline"], "_baseline")
    better = (each["accuracy"] > each["baseline"]) & (
        each["p_clustered_holm_baseline"] < stats.ALPHA
    )
    return (
        f"Head {best['head']} of layer {best['layer']} of {best['model']} finds "
        f"{best['accuracy']:.3f} of {counted(best['n'], 'arc')}.{verdict} A relation's own best "
        f"head significantly beats its offset for {better.sum()} of "
        f"{counted(len(each), 'relation')}."
    )


def _draw(figure: Figure, table: pd.DataFrame, colours: Colours) -> None:
    lines = table.groupby(["run", "model"]).head(_MOST_DOTS + 1)
    labels = lines["run"] + ": " + lines["relation"]
    axes = panels.accuracy_dots(figure, lines, labels, "baseline", colours)
    axes.set_xlabel("Accuracy (× a fixed offset)")


@checks_arguments
def syntax(
    store: StoreLike,
    *,
    out: options.Out = None,
    models: options.Models = None,
    dataset: options.Dataset = None,
    where: options.Where = None,
    group: options.Group = None,
    layers: options.Layers = None,
    workers: options.Workers = None,
    scheduler: options.Scheduler = None,
) -> pd.DataFrame:
    """For each dependency relation, the head that finds most arcs, and its held-out accuracy."""
    return ANALYSIS.run(**locals())


ANALYSIS = Analysis(
    syntax,
    "Which attention heads follow which dependency relations. Needs the word columns `head` and "
    "`deprel`, as a CoNLL-U file has them.",
    check,
    compute,
    section,
    wanted=lambda view, given: _has_trees(view),
)
