"""A run of an analysis or of a classifier: its rows, its warnings, and its key in OUT."""

from __future__ import annotations

import hashlib
import json
import logging
import os
import platform
from collections.abc import Iterable, Mapping, Sequence
from contextlib import AbstractContextManager, suppress
from functools import cache
from importlib import metadata
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from layerbank._version import __version__
from layerbank.data.bundled import BUNDLED, is_bundled
from layerbank.data.schema import Schema
from layerbank.data.table import as_values
from layerbank.errors import LayerbankError
from layerbank.messages import counted
from layerbank.options import Option
from layerbank.results._saving import Draft, together
from layerbank.results._sources import origin
from layerbank.results.checkpoints import Steps, in_training_order, with_steps
from layerbank.store import View, arrays

log = logging.getLogger(__name__)


class NotApplicableError(LayerbankError):
    """The dataset or the model does not allow this run. `analyze all` reports it and goes on."""


class Run:
    """One command's work on one dataset. Its views, one a model, always have the same rows.

    `options` are all that the command takes, and `given` the values that its caller named.
    """

    def __init__(
        self,
        name: str,
        views: Sequence[View],
        options: Mapping[str, Option],
        given: Mapping[str, Any],
    ) -> None:
        self.name = name
        self.views = in_training_order(views)
        self.left_out: dict[str, int] = {}
        self.warnings: list[str] = []
        # The columns that, with the model and the dataset, tell this run's lines from others.
        # Where an option is left to the data, as a default split is, set what was chosen.
        self.key = key_of(options, given)
        if isinstance(store := given.get("store"), View) and not arrays.is_whole(store):
            self.key["where"] = "; ".join(filter(None, [_subset(store), self.key["where"]]))

    @property
    def table(self) -> pd.DataFrame:
        return self.views[0].table

    @property
    def schema(self) -> Schema:
        return arrays.schema(self.views[0])

    def with_steps(self, table: pd.DataFrame) -> pd.DataFrame:
        """The table as it is saved: with `step`, if any of the run's models has one."""
        return with_steps(table, self._steps)

    @property
    def _steps(self) -> Steps:
        return {view.model: view.info.step for view in self.views}

    def keep(self, rows: np.ndarray | pd.Series, unless: str, advice: str = "") -> None:
        """Narrow the run to `rows`, a mask. `unless` describes the others: "without a label"."""
        rows = np.asarray(rows, bool)
        if not rows.all():
            self.left_out[unless] = self.left_out.get(unless, 0) + int((~rows).sum())
            self.views = [view.take(rows) for view in self.views]
        if not rows.any():
            message = f"No row is left for `{self.name}`, after leaving out {self._reasons()}."
            raise NotApplicableError(f"{message} {advice}".strip())

    def keep_extracted(self, column: str = "sentence") -> None:
        """Keep the rows for which every model has this text's features."""
        valid = [view.with_column(column).valid for view in self.views]
        self.keep(np.all(valid, axis=0), "skipped in extraction")

    def warn(self, sentence: str) -> None:
        """Say what a reader of the results must know. `provenance` carries it to the report."""
        if sentence not in self.warnings:
            self.warnings.append(sentence)
            log.warning("%s", sentence)

    def warn_of_left_out(self) -> None:
        if self.left_out:
            rows = counted(len(self.views[0]), "row")
            self.warn(f"`{self.name}` used {rows}, and left out {self._reasons()}.")

    def provenance(self, **settings: Any) -> dict[str, Any]:
        """What a reader needs to repeat the run. `settings` are those not in its key."""
        versions = {"python": platform.python_version(), "layerbank": __version__}
        for package in ("numpy", "scipy", "pandas"):
            with suppress(metadata.PackageNotFoundError):
                versions[package] = metadata.version(package)
        record = origin(self.views)
        first = self.views[0]
        for view, model in zip(self.views, record["models"], strict=True):
            model["convention"] = view.info.convention
            if features := arrays.compact_features(view):
                model["compact"] = features
            if derived := _derivations(view):
                model["derived"] = derived
        if is_bundled(first.dataset, self.table["sentence"]):
            record["dataset"]["bundled"] = BUNDLED[first.dataset]
        doubts = [sentence for view in self.views for sentence in arrays.doubts(view)]
        return record | {
            "settings": settings,
            "versions": versions,
            "rows": len(first),
            "left_out": self.left_out,
            "warnings": doubts + self.warnings,
        }

    def saving(self, out: str | os.PathLike[str]) -> AbstractContextManager[Draft]:
        """Tables saved in the block enter OUT together, and replace the lines with this key."""
        return together(out, ["model", "dataset", *self.key], self._steps)

    def _reasons(self) -> str:
        return "; ".join(
            f"{counted(count, 'row')} {reason}" for reason, count in self.left_out.items()
        )


def key_of(options: Mapping[str, Option], given: Mapping[str, Any]) -> dict[str, Any]:
    """A cell for each option in a run's key, spelt the same however its value was given."""
    cells = {}
    for name, option in options.items():
        if option.key:
            value = option.checked(name, given.get(name, option.default))
            cells[name if option.key is True else option.key] = _cell(option, value)
    return cells


def _cell(option: Option, value: Any) -> Any:
    if isinstance(option.default, bool):
        return bool(value)
    if value is None:
        return ""
    if isinstance(value, Mapping):
        conditions = [f"{key}={_in_order(as_values(value[key]))}" for key in sorted(value)]
        return "; ".join(conditions)
    if option.parse is float:
        return f"{value:.15g}"
    if isinstance(value, Iterable) and not isinstance(value, str):
        return _in_order(value)
    return value


def _in_order(values: Iterable[Any]) -> str:
    return ",".join(map(str, sorted(values)))


def _derivations(view: View) -> list[dict[str, Any]]:
    """What made each layer of a derived site, which the site's name does not say."""
    found = filter(None, (arrays.derivation(view, layer) for layer in view.layers))
    return [
        {
            "site": made.site,
            "layer": made.layer,
            "source": made.source,
            "function": made.function,
            "sha256": made.sha256,
        }
        for made in found
    ]


def _subset(view: View) -> str:
    """A name for the rows of a view, so that other rows make another run."""
    return f"{counted(len(view), 'row')} ({_digest(np.sort(view.rows))[:8]})"


def fingerprint(*parts: str | int | np.ndarray) -> str:
    """A name for a cached result, from all that it depends on: `parts`, and layerbank's code."""
    plain = [_digest(part) if isinstance(part, np.ndarray) else part for part in parts]
    return hashlib.sha256(json.dumps([_code(), *plain]).encode()).hexdigest()[:32]


def _digest(values: np.ndarray) -> str:
    portable = values.astype("<f8" if values.dtype.kind == "f" else "<i8")
    return hashlib.sha256(portable.tobytes()).hexdigest()


@cache
def _code() -> str:
    digest = hashlib.sha256(__version__.encode())
    for path in sorted(Path(__file__).parents[1].rglob("*.py")):
        digest.update(path.read_bytes())
    return digest.hexdigest()
