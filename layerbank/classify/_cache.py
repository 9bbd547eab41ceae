"""Finished folds, kept under OUT so that an interrupted evaluation goes on where it stopped."""

from __future__ import annotations

import hashlib
import json
import logging
import zipfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from layerbank._version import __version__
from layerbank.classify.probes._fit import Fit
from layerbank.files import replacing

_RECIPE = 2  # raise it when a change to a probe changes its results
_NUMBERS = ("dev_accuracy", "dev_loss", "layer", "penalty", "epoch", "scale", "dev_macro_f1")
_ARRAYS = ("probabilities", "shuffled", "control")

log = logging.getLogger(__name__)


def fingerprint(*parts: str | int | np.ndarray) -> str:
    """A name for a result, from everything that it depends on."""
    plain = [
        hashlib.sha256(_canonical(part).tobytes()).hexdigest() if isinstance(part, np.ndarray) else part
        for part in parts
    ]
    return hashlib.sha256(json.dumps([__version__, _RECIPE, *plain]).encode()).hexdigest()[:32]


def _canonical(array: np.ndarray) -> np.ndarray:
    return array.astype("<f8" if array.dtype.kind == "f" else "<i8")


@dataclass(frozen=True)
class Cache:
    folder: Path | None  # None keeps nothing

    def get(self, key: str) -> list[Fit] | None:
        if self.folder is None or not (path := self.folder / f"{key}.npz").exists():
            return None
        try:
            with path.open("rb") as file, np.load(file, allow_pickle=False) as saved:
                cuts = np.cumsum(saved["rows"])[:-1]
                arrays: dict[str, Any] = {name: np.split(saved[name], cuts) for name in _ARRAYS}
                return [
                    Fit(
                        **{name: own[index] for name, own in arrays.items()}
                        | dict[str, Any](zip(_NUMBERS, numbers, strict=True))
                    )
                    for index, numbers in enumerate(saved["numbers"].tolist())
                ]
        except (zipfile.BadZipFile, ValueError, KeyError, EOFError, OSError, RuntimeError):
            log.warning("%s is damaged, so its folds are trained again.", path)
            return None

    def put(self, key: str, fits: Sequence[Fit]) -> None:
        if self.folder is None:
            return
        self.folder.mkdir(exist_ok=True)
        arrays: dict[str, Any] = {
            name: np.concatenate([getattr(fit, name) for fit in fits]) for name in _ARRAYS
        }
        with replacing(self.folder / f"{key}.npz") as partial, partial.open("wb") as file:
            np.savez(
                file,
                rows=[len(fit.probabilities) for fit in fits],
                **arrays,
                numbers=[[getattr(fit, name) for name in _NUMBERS] for fit in fits],
            )
