"""Which neurons, or dimensions of any site, tell the labels apart."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated, Any

import numpy as np
import pandas as pd

from layerbank.analyze import _checks as checks
from layerbank.analyze import _columns as columns
from layerbank.analyze import _findings as findings
from layerbank.analyze import _options as options
from layerbank.analyze import _panels as panels
from layerbank.analyze import _sections as sections
from layerbank.analyze._examples import strongest_in_context
from layerbank.analyze._halves import held_out_half
from layerbank.analyze._run import Analysis, AnalysisRun, Settings
from layerbank.analyze._tables import Part
from layerbank.data.table import find_column
from layerbank.errors import LayerbankError
from layerbank.figures import Colours, Plot, Section, curves
from layerbank.messages import listing, quoted
from layerbank.options import Option, checks_arguments
from layerbank.options.common import SITE_HELP
from layerbank.results import NotApplicableError, stats
from layerbank.results.classes import refuse_missing_as_class, word_tags
from layerbank.store import StoreLike, View, arrays

if TYPE_CHECKING:
    from matplotlib.figure import Figure


BLOCK_VALUES = 2**25  # of the best dimensions, held at once: 128 MB
_BEST = 20
_MOST_CLASSES = 1000
_TRUE, _SHUFFLED = range(2)

Label = Annotated[str, Option(help="The column with the classes.", metavar="COLUMN")]
PerWord = Annotated[bool, Option(help="Compare words. --label names a word column, such as upos.")]
Site = Annotated[
    str | None,
    Option(help=f"{SITE_HELP} Default: neurons if it is stored, or else hidden.", metavar="SITE"),
]


@dataclass(frozen=True)
class Half:
    """Half of the rows. An example is one of its rows, or with --per-word one of their words."""

    rows: np.ndarray  # [row] bool
    labels: np.ndarray  # [true or shuffled, example] its class, or -1
    groups: np.ndarray  # [example]

    def read(self, view: View, layer: int, unit: str) -> Iterator[tuple[np.ndarray, Any]]:
        """Blocks of the examples that have a class, each with their [example, width].

        At a sparse site that is a CSR matrix.
        """
        is_sparse = arrays.is_sparse(view)
        read = arrays.sparse_blocks if is_sparse else arrays.vector_blocks
        for block in read(view.take(self.rows), layer, unit):
            is_known = self.labels[_TRUE, block.index] >= 0
            known = block.take(is_known if is_sparse else is_known & ~np.isnan(block.vectors[:, 0]))
            yield known.index, known.vectors


def _dense(values: Any) -> np.ndarray:
    return values if isinstance(values, np.ndarray) else values.toarray()


def effects(view: View, layer: int, unit: str, half: Half, classes: int) -> np.ndarray:
    """[true or shuffled, class, width] Cohen's d of each class against the rest; 0 if constant."""
    from scipy.sparse import csr_array

    n = np.zeros((2, classes, 1))
    sums = np.zeros((2, classes, view.info.width))
    squares = np.zeros(view.info.width)
    for examples, vectors in half.read(view, layer, unit):
        values = vectors.astype(np.float64)
        for labelling, labels in enumerate(half.labels[:, examples]):
            cells = labels, np.arange(len(labels))
            members = csr_array((np.ones(len(labels)), cells), shape=(classes, len(labels)))
            n[labelling, :, 0] += members.sum(axis=1)
            sums[labelling] += _dense(members @ values)
        if isinstance(values, np.ndarray):
            squares += np.einsum("ij,ij->j", values, values)
        else:
            squares += values.power(2).sum(axis=0)
    others = n.sum(axis=1, keepdims=True) - n
    rest = sums.sum(axis=1, keepdims=True) - sums
    with np.errstate(divide="ignore", invalid="ignore"):
        # The floor keeps rounding from giving a constant dimension an effect, or a perfect none.
        within = np.maximum(squares - sums**2 / n - rest**2 / others, 1e-10 * squares)
        return np.nan_to_num((sums / n - rest / others) / np.sqrt(within / (n + others - 2)))


def rank_test(values: np.ndarray, members: np.ndarray, groups: np.ndarray) -> float:
    """The p-value of an AUC against 0.5, which is that of the difference in mean rank."""
    ranks = stats.ranks(values)
    return float(
        stats.welch(ranks[members], ranks[~members], (groups[members], groups[~members])).p
    )


def measure(
    view: View, layer: int, unit: str, ranking: Half, held_out: Half, classes: int
) -> dict[str, np.ndarray]:
    """Each [class, rank]: the dimensions with the largest effects, and their held-out scores."""
    effect = effects(view, layer, unit, ranking, classes)
    best = np.argsort(-effect, axis=2, kind="stable")[:, :, :_BEST]
    auc = np.full(best.shape, np.nan)
    p = np.full(best.shape[1:], np.nan)
    is_wanted = np.ones(best.shape, bool)
    is_wanted[_SHUFFLED, :, 1:] = False
    wanted = np.argwhere(is_wanted)
    step = max(BLOCK_VALUES // len(held_out.groups), 1)
    for places in np.split(wanted, range(step, len(wanted), step)):
        dimensions = best[*places.T]
        blocks = held_out.read(view, layer, unit)
        read = [(rows, _dense(vectors[:, dimensions]).T) for rows, vectors in blocks]
        examples, values = map(np.hstack, zip(*read, strict=True))
        for (labelling, label, rank), column in zip(places, values, strict=True):
            members = held_out.labels[labelling, examples] == label
            auc[labelling, label, rank] = np.nan_to_num(stats.auc(column, members), nan=0.5)
            if labelling == _TRUE and rank == 0:
                p[label, rank] = rank_test(column, members, held_out.groups[examples])
    return {
        "dimension": best[_TRUE],
        "effect": np.take_along_axis(effect, best, axis=2)[_TRUE],
        "auc": auc[_TRUE],
        **columns.p_values(p),
        "shuffled": auc[_SHUFFLED],
        "examples": strongest_in_context(view, layer, best[_TRUE]),
    }


def check(view: View, settings: Settings) -> None:
    label = find_column(view.table.columns, settings.label, "--label")
    is_word_column = label in arrays.schema(view).word_columns
    if not settings.per_word:
        if is_word_column:
            raise NotApplicableError(f"Column {label!r} has a value for each word. Add --per-word.")
        checks.require_pooling(view, settings.pooling)
        return
    if not is_word_column:
        raise NotApplicableError(
            f"With --per-word, --label must name a word column, and {label!r} is none."
        )
    if settings.pooling:
        raise LayerbankError(
            "--per-word reads the mean of each word's tokens. Leave out --pooling."
        )
    view.require("hidden")


def _default_site(views: Sequence[View]) -> str:
    return "neurons" if any("neurons" in arrays.sites(view) for view in views) else "hidden"


def _examples(run: AnalysisRun, label: str) -> tuple[np.ndarray, np.ndarray]:
    """[example] Its class as the table spells it, or "", and its row."""
    if run.settings.per_word:
        cells = word_tags(arrays.word_cells(run.views[0], label), run.warn)
        rows = arrays.words(run.views[0]).rows
    else:
        cells = run.table[label]
        rows = np.arange(len(cells))
    try:
        refuse_missing_as_class(cells)
    except LayerbankError as error:
        raise NotApplicableError(str(error)) from error
    return cells.to_numpy(object), rows


def _classes(run: AnalysisRun, cells: np.ndarray, held_out: np.ndarray) -> np.ndarray:
    """Those that are in both halves."""
    names = np.setdiff1d(np.intersect1d(cells[held_out], cells[~held_out]), [""])
    if not 2 <= len(names) <= _MOST_CLASSES:
        raise NotApplicableError(
            f"`neurons` needs 2 to {_MOST_CLASSES:,} classes that are in both halves of the rows, "
            f"and column {run.key['label']!r} has {len(names):,}. A group's rows stay in one half."
        )
    if rare := sorted(set(cells) - {"", *names}):
        run.warn(f"`neurons` leaves out the classes that are in one half only: {listing(rare)}.")
    return names


def compute(run: AnalysisRun) -> Iterator[Part]:
    per_word = run.settings.per_word
    label = run.key["label"] = find_column(run.table.columns, run.settings.label, "--label")
    run.keep_texts("sentence")
    run.keep(run.table[label] != "", f"with an empty `{label}`")
    cells, rows = _examples(run, label)
    held_out = held_out_half(run.table, run.schema, run.groups, None if per_word else cells)
    names = _classes(run, cells, held_out[rows])
    codes = pd.Index(names).get_indexer(pd.Index(cells))
    groups = run.groups[rows]
    random = np.random.default_rng(0)
    halves = []
    for half in (~held_out, held_out):
        labels = np.tile(codes[half[rows]], (2, 1))
        known = labels[_TRUE] >= 0
        labels[_SHUFFLED, known] = random.permutation(labels[_TRUE, known])
        halves.append(Half(half, labels, groups[half[rows]]))

    def arguments(view: View) -> tuple[Any, ...]:
        return "word" if per_word else run.pooling(view), *halves, len(names)

    size = columns.size(groups[codes >= 0]) | {"unit": "word" if per_word else "row"}
    for view, layer, found in run.each_layer(measure, arguments):
        label_of, rank = np.indices(found["auc"].shape)
        lines = {"class": names[label_of], "rank": rank + 1, **found}
        yield run.part(view, layer, size | {name: values.ravel() for name, values in lines.items()})


def section(table: pd.DataFrame) -> Section:
    caption = (
        "At each layer, the dimension with the largest effect for any class. An AUC of 1 separates "
        "that class from the rest, and 0.5 is chance. The dashed line is the same search with "
        "shuffled labels."
    )
    shown = ["model", "class", "layer", "dimension", "effect", "auc", "p_clustered", "shuffled"]
    note = (
        "effect is Cohen's d, on the half that chose the dimension. p_clustered tests auc against "
        "0.5, on the other half. Dimensions count from 0."
    )
    if "examples" in table and (table["examples"].fillna("") != "").any():
        shown.append("examples")
        note += " The examples show the dimension's strongest tokens in all rows, in brackets."
    first = table[table["rank"] == 1]
    best = first.loc[first.groupby(["run", "model", "class"], sort=False)["effect"].idxmax()]
    return Section(
        title="Neurons",
        intro="The single dimensions that are highest for each class. They are ranked on half of "
        "the groups, and scored on the other half.",
        items=[
            Plot("neurons", caption, first, _draw),
            *sections.by_run("Each class", best, shown, note),
        ],
        findings=findings.of_models("Neurons", best, _finding),
        leads=True,
    )


def _finding(lines: pd.DataFrame) -> str:
    # The other half had no part in this choice, so its one test needs no correction.
    best = lines.loc[lines["effect"].idxmax()]
    neuron = f"dimension {best['dimension']} of layer {best['layer']}"
    auc = f"a held-out AUC of {best['auc']:.3f} ({best['shuffled']:.3f} with shuffled labels)"
    label = quoted(best["class"])
    if best["auc"] > 0.5 and best["p_clustered"] < stats.ALPHA:
        return f"In {best['model']}, {neuron} is significantly higher for {label}, with {auc}."
    return (
        f"In {best['model']}, the held-out rows do not confirm the best candidate: {neuron}, for "
        f"{label}, has {auc}."
    )


def _draw(figure: Figure, table: pd.DataFrame, colours: Colours) -> None:
    styles = ["true labels", "shuffled labels"]
    for lines, left, right in panels.of_runs(figure, table, colours, styles):
        strongest = lines.loc[lines.groupby(["model", "layer"], sort=False)["effect"].idxmax()]
        curves(left, strongest, ["auc", "shuffled"], colours)
        left.set_ylabel("Held-out AUC")
        curves(right, strongest, ["effect"], colours)
        right.set_ylabel("Cohen's d")


@checks_arguments
def neurons(
    store: StoreLike,
    *,
    out: options.Out = None,
    models: options.Models = None,
    dataset: options.Dataset = None,
    where: options.Where = None,
    group: options.Group = None,
    layers: options.Layers = None,
    pooling: options.Pooling = None,
    label: Label = "label",
    per_word: PerWord = False,
    site: Site = None,
    workers: options.Workers = None,
    scheduler: options.Scheduler = None,
) -> pd.DataFrame:
    """For each layer and class, the 20 dimensions with the largest `effect`, and their `auc`.

    Where token vectors are stored, `examples` has each one's three strongest tokens in context.
    """
    return ANALYSIS.run(**locals())


ANALYSIS = Analysis(
    neurons,
    "Which neurons, or dimensions of any site, tell the labels apart. Needs a column of classes.",
    check,
    compute,
    section,
    wanted=lambda view, given: (
        "neurons" in arrays.sites(view) and checks.has_columns(view, "label")
    ),
    default_site=_default_site,
)
