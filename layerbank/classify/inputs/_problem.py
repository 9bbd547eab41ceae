"""What all probes of a run share."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from layerbank.classify._scores import r2
from layerbank.classify.inputs._folds import Fold, Split


@dataclass(frozen=True)
class Problem:
    """Here and in the probes a "row" is what gets a label: a usable row of the views, or a word of one."""

    labels: np.ndarray  # [row]: positions among the classes, or numbers
    classes: int  # 1 for numbers
    splits: Sequence[Split] = ()  # [seed]
    device: str = "cpu"
    keep_weights: bool = False
    balance: bool = False
    refit: bool = False
    penalty: float | None = None  # of the linear probe, if the development rows are not to choose it
    control: np.ndarray | None = None  # [row]: the labels of the control task

    @property
    def numeric(self) -> bool:
        return self.classes == 1

    @property
    def folds(self) -> list[tuple[int, int]]:
        """Every (position of the split, fold), in the order in which fits are listed."""
        return [(seed, fold) for seed, split in enumerate(self.splits) for fold in range(len(split))]

    def final_rows(self, fold: Fold) -> np.ndarray:
        """The rows that the probe which is scored has been fitted on."""
        return np.sort(np.concatenate([fold.train, fold.dev])) if self.refit else fold.train

    def weights(self, labels: np.ndarray) -> np.ndarray:
        """The weight of each training row, from its label. They average 1."""
        if not self.balance:
            return np.ones(len(labels))
        counts = np.bincount(labels)
        return len(labels) / (np.count_nonzero(counts) * counts[labels])

    def targets(self, labels: np.ndarray) -> np.ndarray:
        """[..., row] to [..., class, row]: one-hot, or the numbers themselves."""
        own = labels[..., None, :]
        return own if self.numeric else own == np.arange(self.classes)[:, None]

    def decide(self, outputs: np.ndarray) -> np.ndarray:
        """[row, class] to the predicted label of each row."""
        return outputs[:, 0] if self.numeric else outputs.argmax(axis=1).astype(np.int16)

    def score(self, labels: np.ndarray, outputs: np.ndarray) -> float:
        """The accuracy of outputs [row, class] or, for numbers, r2."""
        predicted = self.decide(outputs)
        return r2(labels, predicted) if self.numeric else float(np.mean(predicted == labels))
