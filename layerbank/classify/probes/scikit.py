"""Any scikit-learn classifier or regressor as a probe."""

from __future__ import annotations

import math
from functools import partial
from typing import Any, Self

import numpy as np

from layerbank.classify.inputs import Parts, Vectors, dense, joined
from layerbank.classify.probes.probe import Probe, Setup
from layerbank.classify.task import Classes, Numbers
from layerbank.errors import LayerbankError

_DENSE_VALUES = 2**27  # 512 MB
_LEAST_PROBABILITY = 1e-6  # a tree gives exactly 0, which has no logarithm


class Scikit:
    """Gives a score for each class, whichever method of scoring the model has."""

    def __init__(self, model: Any, numeric: bool = False) -> None:
        self.model = model
        self.numeric = numeric

    def fit(self, inputs: Any, labels: np.ndarray, sample_weight: np.ndarray) -> Self:
        self._classes = 1 if self.numeric else labels.max() + 1
        if self._classes == 1 and not self.numeric:  # most classifiers refuse a single class
            return self
        if np.all(sample_weight == 1):
            self.model.fit(inputs, labels)
        else:
            self.model.fit(inputs, labels, sample_weight=sample_weight)
        return self

    def decision_function(self, inputs: Any) -> np.ndarray:
        if self.numeric:
            return self.model.predict(inputs).reshape(-1, 1)
        if self._classes == 1:
            return np.zeros((inputs.shape[0], 1))
        if hasattr(self.model, "decision_function"):
            return self._margins(inputs)
        if hasattr(self.model, "predict_proba"):
            return np.log(np.maximum(self.model.predict_proba(inputs), _LEAST_PROBABILITY))
        return np.eye(self._classes)[self.model.predict(inputs)]

    def _margins(self, inputs: Any) -> np.ndarray:
        margins = self.model.decision_function(inputs)
        if margins.ndim == 1:  # the second of two classes against the first
            return np.column_stack([-margins, margins]) / 2
        return margins


def probe_of(model: Any, balance: bool) -> Probe:
    """A user's estimator, named as it prints. It reads the vectors as they are stored."""
    from sklearn.base import BaseEstimator, is_classifier, is_regressor
    from sklearn.utils.validation import has_fit_parameter

    if not isinstance(model, BaseEstimator) or not (is_classifier(model) or is_regressor(model)):
        raise LayerbankError(
            "A probe is a name such as 'linear', or a scikit-learn classifier or regressor such as "
            f"LogisticRegression(), not {model!r}."
        )
    name = " ".join(repr(model).split())
    if balance and not has_fit_parameter(model, "sample_weight"):
        raise LayerbankError(
            f"`balance` weights the rows, and {name} takes no sample_weight. Leave it out, and "
            "give the classifier class_weight='balanced' if it has that."
        )
    if "ovo" in _parameters(model, "decision_function_shape").values():
        raise LayerbankError(f"{name} scores pairs of classes. Use decision_function_shape='ovr'.")
    answer = Classes if is_classifier(model) else Numbers
    seeded = None in _parameters(model, "random_state").values()
    return Probe(
        name, partial(_fresh, model), from_vectors=_inputs, answers=(answer,), seeded=seeded
    )


def _inputs(parts: Parts) -> Vectors:
    """Those of a sparse site are dense too while they are few, since many estimators need that."""
    inputs = joined(parts)
    return dense(inputs) if math.prod(inputs.shape) <= _DENSE_VALUES else inputs


def _fresh(model: Any, setup: Setup) -> Scikit:
    """An unfitted copy, which draws from the run's seed unless it has a seed of its own."""
    from sklearn.base import clone

    states = _parameters(model, "random_state")
    seeds = {name: setup.seed for name, state in states.items() if state is None}
    return Scikit(clone(model).set_params(**seeds), setup.numeric)


def _parameters(model: Any, name: str) -> dict[str, Any]:
    """The parameters of that name, also in the steps of a pipeline."""
    return {key: value for key, value in model.get_params().items() if key.split("__")[-1] == name}
