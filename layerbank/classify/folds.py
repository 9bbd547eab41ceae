"""The rows of a fold, and the folds of a seed."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field, replace

import numpy as np

from layerbank.errors import LayerbankError

UNUSED = 0  # a row's role
TRAIN = 1
DEV = 2
SPARE = 3  # shares one of its two texts with a development row, and so joins only a refit


@dataclass(frozen=True)
class Fold:
    """Positions of rows."""

    train: np.ndarray
    dev: np.ndarray
    test: np.ndarray
    spare: np.ndarray = field(default_factory=lambda: np.empty(0, int))

    @property
    def can_train(self) -> bool:
        return bool(len(self.train) and len(self.dev))

    @property
    def seen(self) -> np.ndarray:
        """The rows of a refit."""
        return np.sort(np.concatenate([self.train, self.dev, self.spare]))


@dataclass(frozen=True)
class Split:
    """The folds of one seed.

    They share one set of training rows and one of development rows, and each drops a few from both.
    That lets the linear probe solve once and correct for each fold, and keeps a split small.
    """

    seed: int
    roles: np.ndarray  # [row]
    names: tuple[str, ...]  # [fold]
    tests: tuple[np.ndarray, ...]  # [fold][row position]
    dropped: tuple[np.ndarray, ...]  # [fold][row position]: the test rows, and those too like them

    def __len__(self) -> int:
        return len(self.names)

    def __getitem__(self, fold: int) -> Fold:
        roles = self.roles.copy()
        roles[self.dropped[fold]] = UNUSED
        return _fold(roles, self.tests[fold])

    def __iter__(self) -> Iterator[Fold]:
        return (self[fold] for fold in range(len(self)))

    @property
    def train(self) -> np.ndarray:
        """The training rows before any fold drops some."""
        return np.flatnonzero(self.roles == TRAIN)

    @property
    def whole(self) -> Fold:
        """The rows before any fold drops some."""
        return _fold(self.roles, np.empty(0, int))

    @property
    def tested(self) -> np.ndarray:
        return np.sort(np.concatenate(self.tests))

    def of_words(self, rows: np.ndarray, labelled: np.ndarray) -> Split:
        """Each labelled word goes where its row does. Both arrays are [word]."""

        def words_of(chosen: np.ndarray) -> np.ndarray:
            return np.flatnonzero(np.isin(rows, chosen) & labelled)

        words = replace(
            self,
            roles=self.roles[rows] * labelled,
            tests=tuple(map(words_of, self.tests)),
            dropped=tuple(map(words_of, self.dropped)),
        )
        for name, test_rows, fold in zip(self.names, self.tests, words, strict=True):
            if not fold.can_train or (len(test_rows) and not len(fold.test)):
                raise LayerbankError(
                    f"Fold {name!r} has {len(fold.train)} training, {len(fold.dev)} development "
                    f"and {len(fold.test)} test words with a label. Choose labelled rows with "
                    "--where."
                )
        return words


def _fold(roles: np.ndarray, test: np.ndarray) -> Fold:
    train, dev, spare = (np.flatnonzero(roles == role) for role in (TRAIN, DEV, SPARE))
    return Fold(train, dev, test, spare)
