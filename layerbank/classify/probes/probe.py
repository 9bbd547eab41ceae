"""What a probe is: an estimator, the settings to try, and what it reads."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Protocol, Self

import numpy as np
import pandas as pd

from layerbank.classify.inputs import Parts, Vectors, joined
from layerbank.classify.task import Classes, Rows, Task, Words

_BLOCK_ROWS = 1024

Dense = tuple[np.ndarray, np.ndarray]  # a weight [output, input] and a bias [output]


class Estimator(Protocol):
    """Labels are numbers, or else classes that run from 0 without a gap.

    The harness may call `fit` again with the grid's next setting. The rows are then the same, so an
    estimator may go on from where it was. They are its own copy, which it may overwrite.
    """

    def fit(self, inputs: Any, labels: np.ndarray, sample_weight: np.ndarray) -> Self: ...

    def decision_function(self, inputs: Any) -> np.ndarray:
        """Scores [row, class], of which the greatest wins. For numbers, predictions [row, 1]."""
        ...


@dataclass(frozen=True)
class Setup:
    """What the harness tells a new estimator."""

    seed: int = 0
    device: str = "cpu"
    numeric: bool = False
    sparse: bool = False  # its inputs are a csr_array
    searching: bool = False  # it only serves to compare settings, so its fits may be rough


@dataclass(frozen=True)
class Grid:
    """The settings among which the development rows choose."""

    parameter: str  # the estimator's attribute, and the column in classify_folds
    values: Callable[[Any], Sequence[float]]  # from the training inputs; the simplest model first
    by_error: bool = False  # the least squared error wins, and not the best accuracy
    patience: int | None = None  # the search ends after so many settings without a gain


@dataclass(frozen=True)
class Probe:
    name: str
    make: Callable[[Setup], Estimator]
    grid: Grid | None = None
    # Its inputs come from a feature set's [vector][row, width], unless it reads the examples alone.
    from_vectors: Callable[[Parts], Vectors] = joined
    from_table: Callable[[pd.DataFrame], Any] | None = None
    answers: tuple[type, ...] = (Classes,)
    units: tuple[type, ...] = (Rows, Words)
    # The estimator's attributes that hold its dense layers, in order, with ReLU between them.
    # A probe that has none cannot be saved.
    saved: tuple[str, ...] = ()
    cheap: bool = False  # it always runs at every layer, with all of a layer's folds in one task
    seeded: bool = False  # its fits depend on the seed, and not only on the rows
    baseline: bool = False  # the other probes must beat it

    def suits(self, task: Task) -> bool:
        return isinstance(task.answer, self.answers) and isinstance(task.unit, self.units)


class LinearModel:
    """An estimator whose `fit` gives one dense layer, on the inputs as they came."""

    output: Dense

    def decision_function(self, inputs: Vectors) -> np.ndarray:
        weight, bias = self.output
        return inputs @ weight.T.astype(inputs.dtype) + bias


def blocks(size: int, step: int = _BLOCK_ROWS) -> list[slice]:
    return [slice(start, start + step) for start in range(0, size, step)]
