"""What all probes of a run share."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from layerbank.classify.inputs._folds import Split


@dataclass(frozen=True)
class Problem:
    """Rows are those of the views, all usable."""

    labels: np.ndarray  # [row], positions among the classes
    classes: int
    splits: Sequence[Split] = ()  # [seed]
    device: str = "cpu"
    keep_weights: bool = False

    @property
    def folds(self) -> list[tuple[int, int]]:
        """Every (position of the split, fold), in the order in which fits are listed."""
        return [(seed, fold) for seed, split in enumerate(self.splits) for fold in range(len(split))]
