"""The probes. Each is an estimator, which `harness` tunes, calibrates and refits."""

from layerbank.classify.probes._lexical import LEXICAL_SVM
from layerbank.classify.probes._logistic import LOGISTIC
from layerbank.classify.probes._means import MEANS
from layerbank.classify.probes._mlp import MLP
from layerbank.classify.probes._svm import SVM
from layerbank.classify.probes.ridge import LINEAR

PROBES = {probe.name: probe for probe in (LINEAR, LOGISTIC, MEANS, MLP, SVM, LEXICAL_SVM)}
