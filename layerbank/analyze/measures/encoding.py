"""How well each layer's vectors predict measured responses, such as EEG, fMRI or reading times."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Annotated, Any

import numpy as np
import pandas as pd

from layerbank.analyze import _checks as checks
from layerbank.analyze import _columns as columns
from layerbank.analyze import _covariates as covariates
from layerbank.analyze import _options as options
from layerbank.analyze import _responses as responses
from layerbank.analyze._encoding_model import correlations
from layerbank.analyze._encoding_section import section
from layerbank.analyze._responses import Columns, Matrix
from layerbank.analyze._run import Analysis, AnalysisRun, Settings
from layerbank.analyze._tables import Part
from layerbank.data.table import find_column, header_key
from layerbank.errors import LayerbankError
from layerbank.messages import counted, listing
from layerbank.options import Option, checks_arguments
from layerbank.results import NotApplicableError, stats
from layerbank.store import StoreLike, View, arrays

_FOLDS = 10
_LEAST_IN_FOLD = 3  # units, since any two have a correlation of 1 or -1

Scores = Annotated[
    str | Sequence[str] | None,
    Option(
        help="A column to predict, with a number for each word or for each row; repeatable.",
        flags="--score",
        metavar="COLUMN",
        many=True,
        key="score",
    ),
]
Responses = Annotated[
    options.Path | None,
    Option(
        help="A matrix to predict, with a column for each of up to 100,000 responses, and a line "
        "for each word or for each row, in the table's order.",
        metavar="FILE.npy",
    ),
]


@dataclass(frozen=True)
class _Problem:
    """Some responses, and the words or rows that have them, fold after fold."""

    of_words: bool
    units: np.ndarray  # [unit] its place among all words or rows
    groups: np.ndarray  # [unit]
    folds: list[slice]
    responses: Columns | Matrix


def measure(view: View, layer: int, unit: str, problem: _Problem, base: np.ndarray) -> np.ndarray:
    """[predictor, fold, response] Held-out r of the vectors, of the covariates and of both."""
    vectors = arrays.vectors(view, layer, unit)[problem.units]
    measured = problem.responses
    return correlations(vectors, base, problem.folds, measured.read, measured.count)


def folds_of(groups: np.ndarray) -> np.ndarray:
    """[unit] Its fold: a block of neighbouring groups, or a stretch of the only group."""
    _, numbers = np.unique(groups, return_inverse=True)
    if not numbers.any():
        numbers = np.arange(len(groups))
    blocks = np.array_split(np.unique(numbers), _FOLDS)
    return np.repeat(np.arange(_FOLDS), list(map(len, blocks)))[numbers]


def _predicts_words(view: View, settings: Settings) -> bool:
    if (settings.scores is None) == (settings.responses is None):
        raise LayerbankError(
            "Name what to predict, either with --score COLUMN or with --responses FILE.npy."
        )
    if settings.scores:
        return responses.names_words(view, settings.scores)
    return responses.has_a_line_for_each_word(view, settings.responses)


def _spelt(view: View, names: Sequence[str] | None, option: str) -> list[str]:
    """These columns as the table spells them."""
    return list(dict.fromkeys(find_column(view.table, name, option) for name in names or ()))


def check(view: View, settings: Settings) -> None:
    of_words = _predicts_words(view, settings)
    scores = _spelt(view, settings.scores, "--score")
    for name in _spelt(view, settings.covariates, "--covariate"):
        if name in scores:
            raise LayerbankError(f"{name!r} cannot be both a --score and a --covariate.")
    if not of_words:
        checks.require_pooling(view, settings.pooling)
    elif settings.pooling:
        raise NotApplicableError("The responses belong to words, so leave out --pooling.")
    else:
        view.require("hidden")


def _wanted(view: View, given: Mapping[str, Any]) -> bool:
    return header_key(given.get("score", "")) in map(header_key, arrays.schema(view).word_columns)


def compute(run: AnalysisRun) -> Iterator[Part]:
    run.keep_texts("sentence")
    of_words = _predicts_words(run.views[0], run.settings)
    measured = _responses(run, of_words)
    names = _spelt(run.views[0], run.settings.covariates, "--covariate")
    run.key["covariates"] = ",".join(sorted(names))
    baselines = _Baselines.of(run, of_words)

    # A unit that lacks any value is left out for all models alike.
    usable = baselines.complete
    if of_words:
        for view in run.views:
            usable &= arrays.tokens_of(view, arrays.words(view)).sizes > 0
    for some in measured:
        yield from _parts(run, _problem(run, some, usable, of_words), baselines)


def _responses(run: AnalysisRun, of_words: bool) -> Sequence[Columns | Matrix]:
    view = run.views[0]
    if run.settings.scores:
        names = _spelt(view, run.settings.scores, "--score")
        run.key["score"] = ",".join(sorted(names))
        return responses.score_columns(view, names, of_words=of_words)
    run.key["responses"] = os.fspath(run.settings.responses)
    return [Matrix.of(view, run.settings.responses, of_words=of_words)]


@dataclass(frozen=True)
class _Baselines:
    """The covariates of each model. They differ only in their surprisal."""

    shared: np.ndarray  # [unit, covariate]
    sources: dict[str, str]  # for each model, that whose surprisal it gets, or ""
    surprisal: dict[str, np.ndarray]  # for each source, [unit]

    @classmethod
    def of(cls, run: AnalysisRun, of_words: bool) -> _Baselines:
        sources = {view.model: covariates.surprisal_source(view) for view in run.views}
        distinct = {source.model: source for source in sources.values() if source is not None}
        bits = run.map(covariates.surprisal, [(view, of_words) for view in distinct.values()])
        without = [model for model, source in sources.items() if source is None]
        if distinct and without:
            run.warn(
                f"The baseline has no surprisal for {listing(without)}, so the models' gains are "
                "not comparable. Compare their r, or extract all with --surprisal."
            )
        return cls(
            covariates.of_table(run, of_words=of_words),
            {model: "" if source is None else source.model for model, source in sources.items()},
            dict(zip(distinct, bits, strict=True)),
        )

    @property
    def complete(self) -> np.ndarray:
        """[unit] Whether it has every covariate of every model."""
        return np.isfinite(np.column_stack([self.shared, *self.surprisal.values()])).all(axis=1)

    def of_model(self, view: View) -> np.ndarray:
        """[unit, covariate]"""
        source = self.sources[view.model]
        return np.column_stack([self.shared, self.surprisal[source]]) if source else self.shared


def _problem(
    run: AnalysisRun, measured: Columns | Matrix, usable: np.ndarray, of_words: bool
) -> _Problem:
    unit = "word" if of_words else "row"
    what = listing(measured.names) if isinstance(measured, Columns) else "the matrix"
    groups = run.groups[arrays.words(run.views[0]).rows] if of_words else run.groups
    units = np.flatnonzero(usable & measured.present)
    folds = folds_of(groups[units])
    _, sizes = np.unique(folds, return_counts=True)
    if not len(units) or sizes.min() < _LEAST_IN_FOLD:
        raise NotApplicableError(
            f"`encoding` needs at least {_LEAST_IN_FOLD} {unit}s in each fold, and a fold has "
            f"whole groups. For {what}, there are only {counted(len(units), unit)} with every "
            f"value, in {counted(len(np.unique(groups[units])), 'group')}."
        )
    if len(units) < len(usable):
        run.warn(
            f"For {what}, `encoding` used the {len(units):,} of {counted(len(usable), unit)} that "
            "have every value."
        )
    if not np.ptp(groups[units]):
        run.warn(f"All {unit}s are in one group, so each fold of `encoding` is a stretch of it.")
    units = units[np.argsort(folds, kind="stable")]
    slices = [slice(*ends) for ends in pairwise([0, *np.cumsum(sizes).tolist()])]
    return _Problem(of_words, units, groups[units], slices, measured.take(units))


def _parts(run: AnalysisRun, problem: _Problem, baselines: _Baselines) -> Iterator[Part]:
    def arguments(view: View) -> tuple[str, _Problem, np.ndarray]:
        unit = "word" if problem.of_words else run.pooling(view)
        return unit, problem, baselines.of_model(view)[problem.units]

    measured = problem.responses
    scores: dict[View, dict[int, np.ndarray]] = {}  # [predictor, fold, line of the table]
    each_r: dict[View, list[np.ndarray]] = {}  # [layer][response]
    for view, layer, found in run.each_layer(measure, arguments):
        r = stats.mean(found[0])
        _check_variation(run, measured, np.isnan(r))
        each_r.setdefault(view, []).append(r.astype(np.float32))
        if isinstance(measured, Matrix):
            part = run.part(view, layer, _of_each_response(found), table="encoding_responses")
            yield replace(part, streamed=True)
            found = stats.mean(np.moveaxis(found, 2, 0))[:, :, None]
        scores.setdefault(view, {})[layer] = found

    size = columns.size(problem.groups) | {"folds": len(problem.folds)}
    size_and_unit = {**size, "unit": "word" if problem.of_words else "row"}
    for view, layers in scores.items():
        twins = [scores[other] for other in scores if covariates.is_twin(other.info, view.info)]
        wins = _wins(np.array(each_r[view]))
        for (layer, found), won in zip(layers.items(), wins, strict=True):
            untrained = [twin[layer] for twin in twins if layer in twin]
            line = {
                "response": measured.names if isinstance(measured, Columns) else "mean",
                **size_and_unit,
                "surprisal": baselines.sources[view.model],
                **_of_gain(found),
                **_of_advantage(found, untrained),
                "best_for": won if isinstance(measured, Columns) else won.sum(),
            }
            yield run.part(view, layer, line)


def _check_variation(run: AnalysisRun, measured: Columns | Matrix, constant: np.ndarray) -> None:
    if not constant.any():
        return
    if isinstance(measured, Columns):
        names = listing(np.compress(constant, measured.names).tolist())
        raise NotApplicableError(f"--score needs numbers that vary within folds, unlike {names}.")
    if constant.all():
        raise NotApplicableError("No response in the matrix varies within the folds.")
    run.warn(f"The means leave out {counted(constant.sum(), 'constant response')} of the matrix.")


def _wins(r: np.ndarray) -> np.ndarray:
    """[layer, response] 1 at the layer with the highest r, the first of equals."""
    best = np.argmax(r, axis=0)
    return ((np.arange(len(r))[:, None] == best) & ~np.isnan(r)).astype(int)


def _of_gain(found: np.ndarray) -> dict[str, Any]:
    alone, baseline, both = found
    test = stats.across_folds(both, baseline)
    # Useless vectors make a held-out prediction worse, so only a gain is evidence.
    p = np.where(test.difference <= stats.RESOLUTION, 1.0, test.p)
    return {
        "r": stats.mean(alone),
        "baseline": stats.mean(baseline),
        "gain": test.difference,
        "ci_low": test.ci_low,
        "ci_high": test.ci_high,
        **columns.p_values(p),
    }


def _of_each_response(found: np.ndarray) -> dict[str, np.ndarray]:
    gain = _of_gain(found)
    kept = {
        name: gain[name].astype(np.float32) for name in ("r", "baseline", "gain", "p_clustered")
    }
    return {"response": np.arange(found.shape[2]), **kept}


def _of_advantage(found: np.ndarray, untrained: Sequence[np.ndarray]) -> dict[str, Any]:
    """The gain minus that of the model's untrained twins, which have the same baseline."""
    twins = np.mean(untrained, axis=0) if untrained else np.full(found.shape, np.nan)
    test = stats.across_folds(found[2], twins[2])
    return {
        "advantage": test.difference,
        "ci_low_advantage": test.ci_low,
        "ci_high_advantage": test.ci_high,
        **columns.p_values(test.p, "_advantage"),
    }


@checks_arguments
def encoding(
    store: StoreLike,
    *,
    out: options.Out = None,
    models: options.Models = None,
    dataset: options.Dataset = None,
    where: options.Where = None,
    group: options.Group = None,
    layers: options.Layers = None,
    scores: Scores = None,
    responses: Responses = None,
    covariates: options.Covariates = None,
    pooling: options.Pooling = None,
    site: options.Site = None,
    workers: options.Workers = None,
    scheduler: options.Scheduler = None,
) -> pd.DataFrame:
    """For each layer and response, the held-out `r` of ridge, and its `gain` over the `baseline`.

    With `responses`, the table has the means, and `out` gets each response's own values in
    encoding_responses.parquet.
    """
    return ANALYSIS.run(**locals())


ANALYSIS = Analysis(
    encoding,
    "How well each layer predicts brain or reading data. Needs --score or --responses.",
    check,
    compute,
    section,
    wanted=_wanted,
)
