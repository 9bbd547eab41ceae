"""Statistics as the columns of a result table. A suffix tells several tests of one line apart."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from layerbank.results import stats


def p_values(p: Any, suffix: str = "") -> dict[str, Any]:
    # Holm's correction needs all layers, so `collect` applies it.
    return {f"p_clustered{suffix}": p, f"p_clustered_holm{suffix}": p}


def of_test(test: stats.Comparison, widest: float, suffix: str = "") -> dict[str, Any]:
    """The interval ends at `widest`, the largest difference that the measure allows."""
    return {
        f"t{suffix}": test.t,
        **p_values(test.p, suffix),
        f"effect{suffix}": test.effect,
        f"ci_low{suffix}": np.clip(test.ci_low, -widest, widest),
        f"ci_high{suffix}": np.clip(test.ci_high, -widest, widest),
    }


def of_mean(name: str, values: np.ndarray, groups: np.ndarray) -> dict[str, Any]:
    """A mean, and the half-width of its band."""
    return {name: stats.mean(values), f"{name}_margin": stats.margin(values, groups)}


def of_paired(
    conditions: Mapping[str, np.ndarray], groups: np.ndarray, widest: float, suffix: str = ""
) -> dict[str, Any]:
    """Two conditions' means, and the test of the first minus the second."""
    columns: dict[str, Any] = {}
    for name, values in conditions.items():
        columns |= of_mean(name + suffix, values, groups)
    first, second = conditions.values()
    return columns | of_test(stats.paired(first, second, groups), widest, suffix)


def against_zero(
    name: str, values: np.ndarray, groups: np.ndarray, suffix: str = ""
) -> dict[str, Any]:
    """A mean as the column `name`, with its interval and its test against 0."""
    test = stats.clustered(values, groups)
    return {
        name: test.difference,
        f"ci_low{suffix}": test.ci_low,
        f"ci_high{suffix}": test.ci_high,
        **p_values(test.p, suffix),
    }


def against_baselines(
    scores: np.ndarray, baselines: Mapping[str, Any], groups: np.ndarray
) -> dict[str, Any]:
    """The test of each row's score against that of each baseline, whose name is the suffix."""
    columns: dict[str, Any] = {}
    for name, baseline in baselines.items():
        columns |= p_values(stats.sign_flip(scores, baseline, groups), f"_{name}")
    return columns


def size(groups: np.ndarray) -> dict[str, int]:
    return {"n": len(groups), "clusters": len(np.unique(groups))}
