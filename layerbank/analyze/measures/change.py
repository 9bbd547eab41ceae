"""Which words are used differently in two periods or corpora."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Annotated, Any

import numpy as np
import pandas as pd

from layerbank.analyze import _checks as checks
from layerbank.analyze import _columns as columns
from layerbank.analyze import _options as options
from layerbank.analyze._change_section import MEASURES, section
from layerbank.analyze._run import Analysis, AnalysisRun, Settings
from layerbank.analyze._tables import Part
from layerbank.analyze._vectors import Compared, Targets, bounded, cosine, unit
from layerbank.data.table import find_column, parse_spans
from layerbank.errors import LayerbankError
from layerbank.messages import listing, quoted
from layerbank.options import Option, checks_arguments
from layerbank.results import NotApplicableError, stats
from layerbank.results.groups import linked
from layerbank.store import StoreLike, View, arrays

# Holm's correction needs a p under ALPHA / tests, and this many shuffles give a quarter of that.
_SHUFFLES_A_TEST = round(4 / stats.ALPHA)
_LEAST_SHUFFLES = 2_000
_MOST_SHUFFLES = 200_000  # which keeps the cost linear in the number of words
_AROUND = 70  # characters to each side of a quoted use

Word = Annotated[
    str | None,
    Option(
        help="The column that says which word a row is a use of. Required.",
        metavar="COLUMN",
        key="word_column",
    ),
]
Period = Annotated[
    str | None,
    Option(help="The column with each use's period or corpus, of two. Required.", metavar="COLUMN"),
]
Score = Annotated[
    str | None,
    Option(help="The column with a gold rating of each word's change.", metavar="COLUMN"),
]


@dataclass(frozen=True)
class _Uses:
    """The rows of one word."""

    rows: np.ndarray  # [use]
    is_second: np.ndarray  # [use] whether it is from the second period
    groups: np.ndarray  # [use]


def compare(first: np.ndarray, second: np.ndarray) -> dict[str, float]:
    """The distances between two periods' vectors, each [use, width]."""
    # A mean of cosines is the product of two means of unit vectors, so no pair is ever formed.
    mean_cosine = _mean(_directions(first)) @ _mean(_directions(second))
    return {"apd": 1 - bounded(mean_cosine), "prt": 1 - cosine(_mean(first), _mean(second))}


def _mean(vectors: np.ndarray) -> np.ndarray:
    return vectors.mean(axis=0, dtype=np.float64)


def _directions(vectors: np.ndarray) -> np.ndarray:
    """A zero vector, as a sparse site can have, gets a cosine of 0 with any other."""
    return np.nan_to_num(unit(vectors))


def _typical(rows: np.ndarray, vectors: np.ndarray) -> int:
    """The row with the highest mean cosine with these rows."""
    directions = _directions(vectors)
    return rows[np.argmax(directions @ _mean(directions))]


def measure(
    view: View, layer: int, compared: Compared, words: list[_Uses], shuffles: int
) -> pd.DataFrame:
    """For each word: the distances, their test, and the row of a typical use in each period."""
    every = np.empty((len(view), view.info.width), np.float32)
    for place, (block,) in compared.read(view, layer):
        every[place] = block
    lines = []
    for seed, uses in enumerate(words):
        vectors = every[uses.rows]
        second = uses.is_second
        p = stats.permutation_test(_directions(vectors), second, uses.groups, shuffles, seed)
        lines.append(
            {
                **compare(vectors[~second], vectors[second]),
                "p": p,
                "row_1": _typical(uses.rows[~second], vectors[~second]),
                "row_2": _typical(uses.rows[second], vectors[second]),
            }
        )
    return pd.DataFrame(lines)


def check(view: View, settings: Settings) -> None:
    if settings.word is None or settings.period is None:
        raise LayerbankError(
            "Name the column of words with --word, and that of the two periods with --period. "
            f"The columns are {listing(view.table.columns, 30)}."
        )
    for name in ("word", "period", "score"):
        if getattr(settings, name) is not None:
            _cells(view, settings, name)
    if not checks.has_columns(view, arrays.schema(view).text("sentence").spans):
        raise NotApplicableError(
            f"The dataset {view.dataset!r} has no targets. Extract it with a column that locates "
            "the word in each text, such as `target` or `spans`."
        )
    view.require("contextual")


def _cells(view: View, settings: Settings, option: str) -> pd.Series:
    """[row] The column that an option names, without white space around its cells."""
    column = find_column(view.table.columns, getattr(settings, option), f"--{option}")
    if column in arrays.schema(view).word_columns:
        raise LayerbankError(f"A row is one use, and --{option} {column} is a word column.")
    return view.table[column].str.strip()


def compute(run: AnalysisRun) -> Iterator[Part]:
    run.keep_texts("sentence", targets=True)
    periods = _keep_comparable(run)
    names, words = _words(run, periods)
    gold = _gold(run, names, words)
    counts = np.array([np.bincount(uses.is_second) for uses in words])  # [word, period]
    # The change in each word's share of all uses. Equal ratios of counts give equal values.
    growth = counts[:, 1].sum() / counts[:, 0].sum()
    count_change = np.abs(np.log(counts[:, 1] / counts[:, 0] / growth)).round(12)
    about_periods = {"period_1": periods[0], "period_2": periods[1]}
    about_words = {"n_1": counts[:, 0], "n_2": counts[:, 1], "rating": gold}

    def arguments(view: View) -> tuple[Compared, list[_Uses], int]:
        compared = Compared([Targets.of(view)], run.settings.standardize)
        return compared, words, _shuffles(run, len(words) * len(run.layers(view)))

    measured: dict[View, dict[int, pd.DataFrame]] = {}
    for view, layer, lines in run.each_layer(measure, arguments):
        measured.setdefault(view, {})[layer] = lines
    size = {"n": len(run.table), "words": len(words), "rated": np.isfinite(gold).sum()}
    for view, layers in measured.items():
        corrected = stats.holm(np.concatenate([lines["p"] for lines in layers.values()]))
        changed = (corrected < stats.ALPHA).reshape(len(layers), -1).sum(axis=1)
        for (layer, lines), count in zip(layers.items(), changed, strict=True):
            summary = {**about_periods, **size, "changed": count}
            yield run.part(view, layer, summary | _against_gold(lines, gold, count_change))
            each_word = {"word": names, **about_periods, **about_words, **_of_words(view, lines)}
            yield run.part(view, layer, each_word, table="change_words")


def _keep_comparable(run: AnalysisRun) -> list[str]:
    """Keep the uses of the words that both periods have, and return the periods."""
    for option in ("word", "period"):
        cells = _cells(run.views[0], run.settings, option)
        run.keep(cells != "", f"with an empty `{cells.name}`")
    words = _cells(run.views[0], run.settings, "word")
    periods = _cells(run.views[0], run.settings, "period")
    run.key["period"] = periods.name
    run.key["word_column"] = words.name
    names = sorted(periods.unique())
    if len(names) != 2:
        advice = f" Choose two with --where {periods.name}=A,B." if len(names) > 2 else ""
        raise NotApplicableError(
            f"`change` compares two periods, and the column {quoted(str(periods.name))} has "
            f"{listing(names)}.{advice}"
        )
    in_both = periods.groupby(words).transform("nunique") == 2
    run.keep(in_both, "whose word is in only one period")
    return names


def _words(run: AnalysisRun, periods: list[str]) -> tuple[list[str], list[_Uses]]:
    words = _cells(run.views[0], run.settings, "word")
    is_second = (_cells(run.views[0], run.settings, "period") == periods[1]).to_numpy()
    groups = run.groups
    if run.settings.group is None and (pd.Series(groups).groupby(words).nunique() == 1).all():
        groups = linked(run.table, run.schema)  # the words are the idioms, and so group nothing
    rows_of = words.groupby(words).indices
    uses = [_Uses(rows, is_second[rows], groups[rows]) for rows in rows_of.values()]
    return list(map(str, rows_of)), uses


def _gold(run: AnalysisRun, names: list[str], words: list[_Uses]) -> np.ndarray:
    """[word] Its rating, which any of its rows may give, or NaN."""
    gold = np.full(len(words), np.nan)
    if run.settings.score is None:
        return gold
    cells = _cells(run.views[0], run.settings, "score")
    run.key["score"] = cells.name
    scores = checks.numbers(cells, "--score")
    for number, uses in enumerate(words):
        ratings = pd.Series(scores[uses.rows]).dropna().unique()
        if len(ratings) > 1:
            raise NotApplicableError(
                f"--score needs one rating for each word, and {quoted(names[number])} has both "
                f"{ratings[0]} and {ratings[1]}."
            )
        if len(ratings):
            gold[number] = ratings[0]
    if len(np.unique(gold[~np.isnan(gold)])) < 2:
        raise NotApplicableError("--score needs at least two words whose ratings differ.")
    return gold


def _shuffles(run: AnalysisRun, tests: int) -> int:
    if tests > _MOST_SHUFFLES * stats.ALPHA:
        run.warn(
            f"With {tests:,} tests of words and layers, few or none can pass Holm's correction. "
            "Choose fewer --layers."
        )
    return int(np.clip(_SHUFFLES_A_TEST * tests, _LEAST_SHUFFLES, _MOST_SHUFFLES))


def _against_gold(lines: pd.DataFrame, gold: np.ndarray, counts: np.ndarray) -> dict[str, Any]:
    """Each measure's mean and its rho, beside the rho of the change in the words' `counts`."""
    line: dict[str, Any] = {name: lines[name].mean() for name in MEASURES}
    rated = ~np.isnan(gold)
    if not rated.any():
        return line
    each_alone = np.arange(rated.sum())
    line["spearman_count"] = stats.spearman(counts[rated], gold[rated])
    for name in MEASURES:
        values = lines[name].to_numpy()[rated]
        rho = stats.spearman_test(values, gold[rated], each_alone)
        lead = stats.spearman_difference(values, counts[rated], gold[rated], each_alone)
        line |= {
            f"spearman_{name}": rho.difference,
            f"ci_low_{name}": rho.ci_low,
            f"ci_high_{name}": rho.ci_high,
            **columns.p_values(rho.p, f"_{name}"),
            **columns.p_values(lead.p, f"_{name}_count"),
        }
    return line


def _of_words(view: View, lines: pd.DataFrame) -> dict[str, Any]:
    found = {name: lines[name].to_numpy() for name in MEASURES}
    found |= columns.p_values(lines["p"].to_numpy())
    spans = arrays.schema(view).text("sentence").spans
    for period in (1, 2):
        rows = lines[f"row_{period}"].to_numpy()
        typical = view.table.iloc[rows]
        found[f"row_{period}"] = view.rows[rows]
        found[f"use_{period}"] = np.array(list(map(_quote, typical["sentence"], typical[spans])))
    return found


def _quote(text: str, spans: str) -> str:
    """The text around a use, with brackets from its first target to its last."""
    start = min(start for start, _ in parse_spans(spans))
    stop = max(stop for _, stop in parse_spans(spans))
    before = text[:start]
    after = text[stop:]
    if len(before) > _AROUND:
        before = "…" + before[-_AROUND:].split(" ", 1)[-1]
    if len(after) > _AROUND:
        after = after[:_AROUND].rsplit(" ", 1)[0] + "…"
    return f"{before}[{text[start:stop]}]{after}"


@checks_arguments
def change(
    store: StoreLike,
    *,
    out: options.Out = None,
    models: options.Models = None,
    dataset: options.Dataset = None,
    where: options.Where = None,
    group: options.Group = None,
    layers: options.Layers = None,
    word: Word = None,
    period: Period = None,
    score: Score = None,
    standardize: options.Standardize = None,
    site: options.Site = None,
    workers: options.Workers = None,
    scheduler: options.Scheduler = None,
) -> pd.DataFrame:
    """For each layer, how far the words' uses in two periods lie apart, as `apd` and `prt`.

    With `score`, each is correlated with the words' gold ratings. `out` gets each word's own
    distances, test and typical uses in change_words.csv.
    """
    return ANALYSIS.run(**locals())


ANALYSIS = Analysis(
    change,
    "Which words are used differently in two periods or corpora. Needs --word and --period.",
    check,
    compute,
    section,
    details=("change_words",),
    wanted=lambda view, given: False,
)
