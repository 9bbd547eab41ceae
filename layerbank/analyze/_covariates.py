"""The baseline of an encoding model: what predicts a response without a layer's vectors."""

from __future__ import annotations

import unicodedata

import numpy as np

from layerbank.analyze._frequency import log_frequency
from layerbank.analyze._responses import unit_numbers
from layerbank.analyze._run import AnalysisRun
from layerbank.store import ModelInfo, View, arrays
from layerbank.store.format import FRAMING


def of_table(run: AnalysisRun, *, of_words: bool) -> np.ndarray:
    """[unit, covariate] Those that need no model."""
    view = run.views[0]
    names = run.settings.covariates or ()
    given = [unit_numbers(view, name, "--covariate", of_words=of_words) for name in names]
    if not of_words:
        return np.column_stack([view.table["sentence"].str.len().to_numpy(float), *given])
    words = arrays.words(view)
    length = words.stops - words.starts
    frequency = log_frequency(view, run.warn)
    return np.column_stack([length, words.positions, frequency, _ends_in_punctuation(view), *given])


def _ends_in_punctuation(view: View) -> np.ndarray:
    """[word] Also if the mark follows at once, since many tables list their words without it."""
    texts = view.table["sentence"].tolist()
    words = arrays.words(view)
    ends = []
    for row, stop in zip(words.rows.tolist(), words.stops.tolist(), strict=True):
        around = texts[row][stop - 1 : stop + 1]
        ends.append(any(unicodedata.category(mark).startswith("P") for mark in around))
    return np.array(ends, float)


def is_twin(untrained: ModelInfo, trained: ModelInfo) -> bool:
    """Whether the first model is the second with --random-weights."""
    if untrained.random_weights is None or trained.random_weights is not None:
        return False
    same = ("revision", *FRAMING)
    return all(getattr(untrained, name) == getattr(trained, name) for name in same)


def surprisal_source(view: View) -> View | None:
    """The same rows of the model whose surprisal is in this model's baseline, if it is stored.

    An untrained model has none, and a weaker baseline would flatter its gain. So it gets the
    trained model's, also where the run is of the untrained one alone.
    """
    models = [view.info]
    if view.info.random_weights is not None:
        stored = view.store.views(dataset=view.dataset)
        models = [other.info for other in stored if is_twin(view.info, other.info)]
    for model in models:
        source = view.store.view(model.id, view.dataset).take(view.rows)
        if source.valid.all() and source.has("surprisal"):
            return source
    return None


def surprisal(view: View, of_words: bool) -> np.ndarray:
    """[unit] in bits."""
    if not of_words:
        return arrays.sentence_surprisal(view)
    tokens = arrays.tokens_of(view, arrays.words(view), scored=True)
    return tokens.sums(arrays.token_surprisal(view))
