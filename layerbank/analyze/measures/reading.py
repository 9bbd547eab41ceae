"""How much surprisal adds to length and frequency in predicting a word's reading time."""

from __future__ import annotations

import logging
from collections.abc import Iterator, Mapping, Sequence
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
from layerbank.analyze._checks import UnsuitedDatasetError
from layerbank.analyze._frequency import log_frequency
from layerbank.analyze._run import Analysis, AnalysisRun, Settings
from layerbank.analyze._tables import Part
from layerbank.analyze._tokens import warn_of_precision
from layerbank.data.table import find_column, header_key
from layerbank.errors import LayerbankError
from layerbank.figures import Colours, Plot, Section, curves, dots, grid, shorten
from layerbank.messages import listing
from layerbank.options import Option, checks_arguments
from layerbank.results import NotApplicableError, stats
from layerbank.store import StoreLike, View, arrays

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure


_FOLDS = 10
_BINS = 10

Score = Annotated[
    str | None,
    Option(help="The word column to predict, such as a reading time. Required.", metavar="COLUMN"),
]
Spillover = Annotated[
    int,
    Option(help="How many earlier words also predict each word.", metavar="N", least=0, most=20),
]

log = logging.getLogger(__name__)


def lagged(values: np.ndarray, positions: np.ndarray, spillover: int) -> np.ndarray:
    """From [word, predictor] to those of each word and the words before it, NaN before a text."""
    return np.hstack(
        [
            np.where(positions[:, None] < lag, np.nan, np.roll(values, lag, axis=0))
            for lag in range(spillover + 1)
        ]
    )


def folds_of(groups: np.ndarray) -> list[np.ndarray]:
    """The words of each fold: a block of whole groups, or with too few groups a block of words."""
    names = np.unique(groups)
    if len(names) < _FOLDS:
        return np.array_split(np.arange(len(groups)), _FOLDS)
    return [np.flatnonzero(np.isin(groups, block)) for block in np.array_split(names, _FOLDS)]


def regress(
    predictors: np.ndarray, score: np.ndarray, folds: Sequence[np.ndarray]
) -> tuple[np.ndarray, np.ndarray]:
    """[word] The held-out Gaussian log-likelihood, and the coefficients of a fit to all words."""
    scale = np.where(np.ptp(predictors, axis=0) > 0, predictors.std(axis=0), np.inf)
    design = np.column_stack([(predictors - predictors.mean(axis=0)) / scale, np.ones(len(score))])
    gram = design.T @ design
    moments = design.T @ score
    likelihood = np.empty(len(score))
    for fold in folds:
        held = design[fold]
        coefficients = _solve(gram - held.T @ held, moments - held.T @ score[fold])
        squares = (score - design @ coefficients) ** 2
        variance = np.delete(squares, fold).mean()
        likelihood[fold] = -(np.log(2 * np.pi * variance) + squares[fold] / variance) / 2
    return likelihood, _solve(gram, moments)[:-1] / scale


def _solve(gram: np.ndarray, moments: np.ndarray) -> np.ndarray:
    return np.linalg.lstsq(gram, moments, rcond=1e-12)[0]  # which allows predictors that repeat


def word_bits(view: View, lens_layers: Sequence[int]) -> dict[tuple[str, int], np.ndarray]:
    """For each measure and layer, [word] the surprisal. The plain one is first."""
    tokens = arrays.tokens_of(view, arrays.words(view), scored=True)
    last = view.info.depth
    bits = {("surprisal", last): tokens.sums(arrays.token_surprisal(view))}
    corrected = arrays.token_surprisal(view, "corrected") if view.has("corrected") else np.nan
    if np.isnan(corrected).all():
        log.info(
            "%s has no corrected surprisal. That needs a causal model whose tokens carry a leading "
            "space.",
            view.model,
        )
    else:
        bits["corrected", last] = tokens.sums(np.asarray(corrected))
    for layer in lens_layers:
        bits["lens", layer] = tokens.sums(arrays.token_surprisal(view, "lens", layer))
    return bits


def check(view: View, settings: Settings) -> None:
    names = arrays.schema(view).word_columns
    if not names:
        raise UnsuitedDatasetError(
            f"The dataset {view.dataset!r} has no word columns. Extract a table that has one word "
            "a row, with --format words --surprisal."
        )
    if settings.score is None:
        raise LayerbankError(
            f"Name the word column to predict with --score: one of {listing(names, 30)}."
        )
    score = find_column(names, settings.score, "--score")
    for covariate in settings.covariates or ():
        if find_column(view.table.columns, covariate, "--covariate") == score:
            raise LayerbankError(f"{score!r} cannot be both the --score and a --covariate.")
    view.require("surprisal")


def _wanted(view: View, given: Mapping[str, Any]) -> bool:
    return header_key(given.get("score", "")) in map(header_key, arrays.schema(view).word_columns)


def _baseline_predictors(run: AnalysisRun) -> np.ndarray:
    """[word, predictor]"""
    view = run.views[0]
    words = arrays.words(view)
    length = words.stops - words.starts
    frequency = log_frequency(view, run.warn)
    covariates = [arrays.word_cells(view, name) for name in run.settings.covariates or ()]
    run.key["covariates"] = ",".join(sorted(str(cells.name) for cells in covariates))
    others = [checks.numbers(cells, "--covariate") for cells in covariates]
    return np.column_stack([length, frequency, length * frequency, *others])


def _lens_layers(run: AnalysisRun, view: View) -> list[int]:
    wanted = run.settings.layers
    return [
        layer for layer in arrays.stored_layers(view, "lens") if wanted is None or layer in wanted
    ]


def compute(run: AnalysisRun) -> Iterator[Part]:
    run.keep_texts("sentence")
    warn_of_precision(run)
    words = arrays.words(run.views[0])
    spillover = run.settings.spillover
    cells = arrays.word_cells(run.views[0], run.settings.score)
    run.key["score"] = cells.name
    score = checks.numbers(cells, "--score")
    baseline = lagged(_baseline_predictors(run), words.positions, spillover)
    models = list(run.map(word_bits, [(view, _lens_layers(run, view)) for view in run.views]))

    # A word that lacks any value is left out for all models and measures alike.
    every = np.column_stack([bits for model in models for bits in model.values()])
    every = lagged(every.sum(axis=1, keepdims=True), words.positions, spillover)
    used = np.isfinite(score + baseline.sum(axis=1) + every.sum(axis=1))
    regression = _Regression.of(
        baseline[used], score[used], run.groups[words.rows[used]], spillover
    )
    log.info(
        "`reading` uses the %s of %s words that have every value.",
        f"{used.sum():,}",
        f"{len(used):,}",
    )

    size = columns.size(regression.groups) | {"unit": "word"}
    for view, model in zip(run.views, models, strict=True):
        plain_bits = model["surprisal", view.info.depth]
        yield run.part(view, None, size | regression.bins(plain_bits[used]), table="reading_bins")
        plain = None
        for (measure, layer), bits in model.items():
            gains, slope = regression.gains(lagged(bits[:, None], words.positions, spillover)[used])
            if plain is None:
                plain = gains
            # The last layer's lens is the plain surprisal, but for rounding.
            is_plain = measure == "lens" and layer == view.info.depth
            advantages = np.zeros(len(gains)) if is_plain else gains - plain
            line = {
                **size,
                **columns.against_zero("gain", gains, regression.groups),
                "slope": slope,
                **columns.against_zero("advantage", advantages, regression.groups, "_advantage"),
            }
            if line["gain"] < 0 and not np.isnan(line["p_clustered"]):
                # Useless predictors lower a held-out likelihood, so only a gain is evidence.
                line |= columns.p_values(1.0)
            yield run.part(view, layer, line, measure=measure)


@dataclass(frozen=True)
class _Regression:
    """The words that are used, and how well the baseline predicts each."""

    baseline: np.ndarray  # [word, predictor]
    score: np.ndarray  # [word]
    groups: np.ndarray  # [word]
    folds: Sequence[np.ndarray]
    likelihood: np.ndarray  # [word]

    @classmethod
    def of(
        cls, baseline: np.ndarray, score: np.ndarray, groups: np.ndarray, spillover: int
    ) -> _Regression:
        least = 2 * (baseline.shape[1] + spillover + 2)
        if len(score) < least or not np.ptp(score):
            raise NotApplicableError(
                f"`reading` needs at least {least} words with every value, whose scores differ. "
                f"There are {len(score)}. The first words of a text lack the earlier words that "
                "--spillover asks for."
            )
        folds = folds_of(groups)
        return cls(baseline, score, groups, folds, regress(baseline, score, folds)[0])

    def gains(self, surprisal: np.ndarray) -> tuple[np.ndarray, float]:
        """[word] What `surprisal` [word, lag] adds to the log-likelihood, and its slope."""
        predictors = np.hstack([self.baseline, surprisal])
        likelihood, coefficients = regress(predictors, self.score, self.folds)
        return likelihood - self.likelihood, coefficients[self.baseline.shape[1] :].sum()

    def bins(self, bits: np.ndarray) -> dict[str, np.ndarray]:
        """The mean score in each tenth of the words, by surprisal."""
        bins = np.array_split(np.argsort(bits, kind="stable"), min(_BINS, len(bits) // 2))
        margins = [stats.margin(self.score[words], self.groups[words]) for words in bins]
        return {
            "surprisal": np.array([bits[words].mean() for words in bins]),
            "mean": np.array([self.score[words].mean() for words in bins]),
            "mean_margin": np.array(margins),
        }


def section(table: pd.DataFrame, bins: pd.DataFrame | None) -> Section:
    caption = (
        "Left: above 0, surprisal improves the prediction of held-out words. Right: the mean score "
        "in each tenth of the words, by surprisal, with no allowance for length or frequency. Bars "
        "are 95% confidence intervals."
    )
    if (table["measure"] == "lens").any():
        caption += " The numbers on the left are the layers of the lens."
    by_step = Plot("", "Above 0, surprisal improves the prediction.", table, _draw_steps)
    both = pd.concat([table, bins], ignore_index=True)
    shown = ["model", "measure", "layer", "n", "gain", "ci_low", "ci_high", "p_clustered", "slope"]
    shown += ["advantage", "p_clustered_holm_advantage"]
    note = (
        "gain is in nats a word, and slope in the score's unit a bit. advantage is the gain minus "
        "that of plain surprisal. Intervals and tests need two texts or more."
    )
    return Section(
        title="Reading",
        intro="How much surprisal adds to a regression on word length and frequency, in held-out "
        "log-likelihood. The baseline, without surprisal, needs no model.",
        items=[
            Plot("reading", caption, both, _draw, by_step=by_step),
            *sections.by_run("Gains", table, shown, note),
        ],
        findings=findings.of_models("Reading", table, _finding),
        leads=True,
    )


def _finding(lines: pd.DataFrame) -> str:
    plain = lines.iloc[0]
    text = f"Over {sections.sample(lines)}, the surprisal of {plain['model']} "
    if plain["gain"] > 0 and plain["p_clustered"] < stats.ALPHA:
        text += (
            f"adds a significant {plain['gain']:.4f} nats a word, with a slope of "
            f"{plain['slope']:.3g} a bit."
        )
    elif np.isnan(plain["p_clustered"]):
        text += f"has a gain of {plain['gain']:.4f} nats a word, which cannot be tested."
    else:
        text += f"adds nothing significant: the gain is {plain['gain']:.4f} nats a word."
    inner = lines[(lines["measure"] == "lens") & (lines["layer"] < plain["layer"])]
    if len(inner):
        best = inner.loc[inner["gain"].idxmax()]
        difference = findings.significance(best["p_clustered_holm_advantage"])
        text += (
            f" The best inner layer is {best['layer']}, with {best['gain']:.4f} (its difference "
            f"from the last: {difference})."
        )
    return text


def _draw(figure: Figure, table: pd.DataFrame, colours: Colours) -> None:
    for lines, left, right in panels.of_runs(figure, table, colours):
        is_bin = lines["measure"].isna()
        _draw_gains(left, lines[~is_bin], colours)
        for model, bins in lines[is_bin].groupby("model", sort=False):
            colour = colours[str(model)]
            right.errorbar(bins["surprisal"], bins["mean"], bins["mean_margin"], color=colour)
        right.set(xlabel="Surprisal, in bits", ylabel=shorten(lines["score"].iloc[0], 36))


def _draw_steps(figure: Figure, table: pd.DataFrame, colours: Colours) -> None:
    """The gains of one training's checkpoints: of the lens by layer, if it is stored."""
    runs = sections.runs(table[table["measure"] == "lens"])
    if not runs:
        labels = table["run"] + ": " + table["measure"]
        lines = table.rename(columns={"gain": "value", "ci_low": "low", "ci_high": "high"})
        axes = dots(figure, lines.assign(label=labels, place=pd.factorize(labels)[0]), colours)
        axes.set_xlabel("Gain, in nats a word")
        return
    for (name, lines), axes in zip(runs, grid(figure, len(runs), 2), strict=True):
        curves(axes, lines, ["gain"], colours)
        panels.rule(axes, 0)
        axes.set(title=name, ylabel="Gain, in nats a word")


def _draw_gains(axes: Axes, gains: pd.DataFrame, colours: Colours) -> None:
    """The lens by layer, and to its right the plain and the corrected surprisal."""
    is_lens = gains["measure"] == "lens"
    layers = int(gains["layer"][is_lens].max()) + 1 if is_lens.any() else 0
    step = max(layers // 5, 1)
    others = {"surprisal": layers + step, "corrected": layers + 3 * step}
    places = gains["layer"].where(is_lens, gains["measure"].map(others))
    for number, (model, part) in enumerate(gains.groupby("model", sort=False)):
        colour = colours[str(model)]
        shifted = places[part.index] + 0.15 * number
        axes.vlines(shifted, part["ci_low"], part["ci_high"], color=colour, linewidth=0.9)
        axes.plot(shifted, part["gain"], "o", color=colour)
    ticks = range(0, layers, step)
    axes.set_xticks([*ticks, *others.values()], [*map(str, ticks), "plain", "corrected"])
    axes.set(xlim=(-step, layers + 4 * step), ylabel="Gain, in nats a word")
    panels.rule(axes, 0)


@checks_arguments
def reading(
    store: StoreLike,
    *,
    out: options.Out = None,
    models: options.Models = None,
    dataset: options.Dataset = None,
    where: options.Where = None,
    group: options.Group = None,
    layers: options.Layers = None,
    score: Score = None,
    covariates: options.Covariates = None,
    spillover: Spillover = 3,
    workers: options.Workers = None,
    scheduler: options.Scheduler = None,
) -> pd.DataFrame:
    """For each model and measure of surprisal, its `gain` in predicting the word column `score`."""
    return ANALYSIS.run(**locals())


ANALYSIS = Analysis(
    reading,
    "How much surprisal helps to predict reading times. "
    "Needs `extract --format words --surprisal`.",
    check,
    compute,
    section,
    details=("reading_bins",),
    wanted=_wanted,
)
