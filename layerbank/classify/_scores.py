"""Scores of predicted labels against the true ones."""

from __future__ import annotations

import re
from collections.abc import Sequence

import numpy as np

_TAG = re.compile(r"O|[BIES]([-_].+)?")


def macro_f1(labels: np.ndarray, predicted: np.ndarray) -> float:
    """The mean F1 of the classes that occur among either."""
    from sklearn.metrics import f1_score

    return float(f1_score(labels, predicted, average="macro"))


def r2(labels: np.ndarray, predicted: np.ndarray) -> float:
    return float(explained(labels, predicted).mean())


def explained(labels: np.ndarray, predicted: np.ndarray) -> np.ndarray:
    """Each row's part in r2, which is their mean. NaN if the labels are all the same."""
    return 1 - np.square(predicted - labels) / (labels.var() if np.ptp(labels) else np.nan)


def correlations(labels: np.ndarray, predicted: np.ndarray) -> dict[str, float]:
    from scipy.stats import pearsonr, spearmanr

    varied = np.ptp(labels) and np.ptp(predicted)
    return {
        name: float(measure(labels, predicted).statistic) if varied else np.nan
        for name, measure in (("pearson", pearsonr), ("spearman", spearmanr))
    }


def are_bio(classes: Sequence[str]) -> bool:
    return all(map(_TAG.fullmatch, classes)) and any(name[0] in "BI" for name in classes)


def span_f1(
    labels: np.ndarray, predicted: np.ndarray, classes: Sequence[str], positions: np.ndarray
) -> float:
    """Micro F1 over exact spans, as conlleval counts them. `positions` are the words' in their sentences."""
    prefixes = np.array([name[0] for name in classes])
    kinds = np.unique([name[2:] for name in classes], return_inverse=True)[1]
    follows = np.diff(positions, prepend=positions[0]) == 1

    def spans(tags: np.ndarray) -> set[tuple[int, int, int]]:
        prefix, kind = prefixes[tags], kinds[tags]
        goes_on = follows & np.isin(prefix, ["I", "E"]) & np.isin(np.roll(prefix, 1), ["B", "I"])
        goes_on &= kind == np.roll(kind, 1)
        starts, ends = (np.flatnonzero((prefix != "O") & ~own) for own in (goes_on, np.roll(goes_on, -1)))
        return set(zip(starts.tolist(), ends.tolist(), kind[starts].tolist(), strict=True))

    true, found = spans(labels), spans(predicted)
    return 2 * len(true & found) / max(len(true) + len(found), 1)
