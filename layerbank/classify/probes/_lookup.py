"""The baseline for words: what a word form was labelled in training, whatever its context."""

from __future__ import annotations

import numpy as np
import pandas as pd

from layerbank.classify.inputs._folds import Fold
from layerbank.classify.inputs._problem import Problem
from layerbank.classify.probes._fit import Fit
from layerbank.classify.probes._majority import prior
from layerbank.classify.probes._probe import Probe, each_fold


def _forms(table: pd.DataFrame) -> np.ndarray:
    return pd.factorize(table["word"])[0]


def fit_lookup(forms: np.ndarray, problem: Problem, fold: Fold) -> Fit:
    rows = problem.final_rows(fold)
    labels, size = problem.labels[rows], forms.max() + 1
    # A trace of the prior decides for unseen forms, and between a form's equally common labels.
    trace = 1e-9
    sums = np.tile(trace * prior(problem, rows), (size, 1))  # [form, class]
    np.add.at(sums, (forms[rows], 0 if problem.numeric else labels), labels if problem.numeric else 1)
    tested = forms[fold.test]
    return Fit(sums[tested] / (np.bincount(forms[rows], minlength=size)[tested, None] + trace))


LOOKUP = Probe(
    "lookup", each_fold(fit_lookup), from_table=_forms, baseline="word lookup", numbers=True, rows=False
)
