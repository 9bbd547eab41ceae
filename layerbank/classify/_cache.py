"""Finished fits on disk, from which an interrupted run goes on."""

from __future__ import annotations

import json
import logging
import zipfile
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np

from layerbank.classify.harness import Choice, Fit
from layerbank.files import replacing

_ARRAYS = ("outputs", "shuffled", "control")
_DAMAGE = (zipfile.BadZipFile, ValueError, KeyError, TypeError, EOFError, OSError, RuntimeError)

log = logging.getLogger(__name__)


def save(path: Path, fits: Sequence[Fit]) -> None:
    path.parent.mkdir(exist_ok=True)
    notes = [[len(fit.outputs), asdict(fit.choice), fit.converged] for fit in fits]
    arrays: dict[str, Any] = {"notes": np.frombuffer(json.dumps(notes).encode(), np.uint8)}
    for name in _ARRAYS:
        arrays[name] = np.concatenate([getattr(fit, name) for fit in fits])
    with replacing(path) as unfinished, unfinished.open("wb") as file:
        np.savez(file, **arrays)


def load(path: Path) -> list[Fit] | None:
    """None if they must be trained."""
    if not path.exists():
        return None
    try:
        with path.open("rb") as file, np.load(file, allow_pickle=False) as saved:
            return _fits(json.loads(saved["notes"].tobytes()), [saved[name] for name in _ARRAYS])
    except _DAMAGE:
        log.warning("%s is damaged, so its folds are trained again.", path)
        return None


def _fits(notes: list[Any], arrays: list[np.ndarray]) -> list[Fit]:
    fits = []
    start = 0
    for rows, choice, converged in notes:
        outputs, shuffled, control = (array[start : start + rows] for array in arrays)
        choice["rank"] = tuple(choice["rank"])
        fits.append(Fit(outputs, Choice(**choice), shuffled, control, converged))
        start += rows
    return fits
