"""A saved classifier: its two files (docs/classification.md) and the arithmetic that applies it."""

from __future__ import annotations

import hashlib
import json
import os
import shutil
import uuid
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import safetensors
import safetensors.numpy
from scipy.special import softmax

from layerbank.classify.inputs._features import FeatureSet, unit_rows
from layerbank.errors import LayerbankError

if TYPE_CHECKING:
    from layerbank.store import View

FORMAT = "layerbank-classifier"
VERSION = 2  # the newest that can be read
PROBES = ("mlp", "linear")
_DESCRIPTION, _WEIGHTS = "classifier.json", "weights.safetensors"
_BLOCK_ROWS = 8192


@dataclass(frozen=True)
class Classifier:
    probe: str  # "linear" or "mlp"
    model: dict[str, Any]  # id, label, name and revision
    features: FeatureSet
    layers: tuple[int, ...]
    label: str  # the column that it was trained on
    classes: tuple[str, ...]
    training: dict[str, Any]  # a record; no prediction depends on it
    weights: dict[str, np.ndarray]  # the first axis follows `layers`

    @property
    def inputs(self) -> int:
        return int(self.weights["hidden.weight" if self.probe == "mlp" else "output.weight"].shape[2])

    def probabilities(self, view: View) -> np.ndarray:
        """[row, class]: the mean over the classifier's layers."""
        total = np.zeros((len(view), len(self.classes)))
        for start in range(0, len(view), _BLOCK_ROWS):
            rows = np.arange(start, min(start + _BLOCK_ROWS, len(view)))
            block = view.take(rows)
            for index, layer in enumerate(self.layers):
                vectors = self.features.read(block, layer)
                if self.probe == "linear":
                    inputs = unit_rows(vectors)
                else:
                    inputs = np.maximum(self._apply("hidden", index, np.concatenate(vectors, axis=1)), 0)
                total[rows] += softmax(self._apply("output", index, inputs).astype(np.float64), axis=1)
        return total / len(self.layers)

    def _apply(self, name: str, index: int, inputs: np.ndarray) -> np.ndarray:
        return inputs @ self.weights[f"{name}.weight"][index].T + self.weights[f"{name}.bias"][index]


def check_destination(out: str | os.PathLike[str]) -> Path:
    """Only an empty folder, or one that holds a classifier and nothing else, may be replaced."""
    if "://" in str(out):
        raise LayerbankError(f"A classifier is saved to a local folder, not to {out}. Give another --out.")
    folder = Path(out).resolve()
    names = {path.name for path in folder.iterdir()} if folder.is_dir() else set()
    if folder.is_file() or not names <= {_DESCRIPTION, _WEIGHTS} or (names and not _description(folder)):
        raise LayerbankError(
            f"{out} exists and is not a classifier, so it is left alone. Give another --out."
        )
    folder.parent.mkdir(parents=True, exist_ok=True)
    return folder


def save(classifier: Classifier, out: str | os.PathLike[str]) -> None:
    folder = check_destination(out)
    arrays = {name: np.ascontiguousarray(array, np.float32) for name, array in classifier.weights.items()}
    weights = safetensors.numpy.save(arrays)
    description = {
        "format": FORMAT,
        # Release 1 knows no :mean, and can still apply every other classifier.
        "version": 2 if ":mean" in classifier.features.name else 1,
        "probe": classifier.probe,
        "model": classifier.model,
        "features": classifier.features.name,
        "layers": list(classifier.layers),
        "label": classifier.label,
        "classes": list(classifier.classes),
        "training": classifier.training,
        "weights_sha256": hashlib.sha256(weights).hexdigest(),
    }
    description["checksum"] = _checksum(description)
    # The two files change together: the new folder is whole before it takes the old one's place.
    new, old = (folder.with_name(f".{folder.name}.{uuid.uuid4().hex}.{end}") for end in ("partial", "old"))
    new.mkdir()
    try:
        (new / _WEIGHTS).write_bytes(weights)
        (new / _DESCRIPTION).write_text(json.dumps(description, indent=1, ensure_ascii=False) + "\n", "utf-8")
        if folder.exists():
            folder.rename(old)
        new.rename(folder)
    finally:
        if old.exists() and not folder.exists():
            old.rename(folder)
        for leftover in (new, old):
            shutil.rmtree(leftover, ignore_errors=True)


def load(location: str | os.PathLike[str]) -> Classifier:
    folder = Path(location)
    if not (folder / _DESCRIPTION).is_file():
        raise LayerbankError(
            f"{location} is not a classifier: it has no {_DESCRIPTION}. "
            "Give the folder that `layerbank classify train` wrote."
        )
    description = _description(folder)
    if description and isinstance(version := description.get("version"), int) and version > VERSION:
        raise LayerbankError(
            f"{location} has classifier format {version}, and this layerbank reads up to {VERSION}. "
            "Upgrade layerbank."
        )
    if not description or description.get("checksum") != _checksum(description):
        raise _damaged(folder / _DESCRIPTION)
    weights = (folder / _WEIGHTS).read_bytes() if (folder / _WEIGHTS).is_file() else b""
    if hashlib.sha256(weights).hexdigest() != description.get("weights_sha256"):
        raise _damaged(folder / _WEIGHTS)
    try:
        classifier = Classifier(
            description["probe"],
            {key: description["model"][key] for key in ("id", "label", "name", "revision")},
            FeatureSet.parse(description["features"]),
            tuple(int(layer) for layer in description["layers"]),
            str(description["label"]),
            tuple(str(name) for name in description["classes"]),
            dict(description["training"]),
            safetensors.numpy.load(weights),
        )
        shapes = {name: array.shape for name, array in classifier.weights.items()}
        sound = bool(classifier.layers) and classifier.probe in PROBES and shapes == _shapes(classifier)
    except (LookupError, TypeError, ValueError, AttributeError, safetensors.SafetensorError) as error:
        raise _damaged(folder) from error
    if not sound or not all(np.isfinite(array).all() for array in classifier.weights.values()):
        raise _damaged(folder)
    return classifier


def _shapes(classifier: Classifier) -> dict[str, tuple[int, ...]]:
    layers, classes, inputs = len(classifier.layers), len(classifier.classes), classifier.inputs
    linear = {"output.weight": (layers, classes, inputs), "output.bias": (layers, classes)}
    if classifier.probe == "linear":
        return dict(linear)
    hidden = classifier.weights["hidden.bias"].shape[1]
    first = {"hidden.weight": (layers, hidden, inputs), "hidden.bias": (layers, hidden)}
    return first | linear | {"output.weight": (layers, classes, hidden)}


def _description(folder: Path) -> dict[str, Any] | None:
    """The JSON file, if it is there and says that it describes a classifier."""
    try:
        description = json.loads((folder / _DESCRIPTION).read_bytes())
    except (FileNotFoundError, IsADirectoryError, ValueError, RecursionError):
        return None
    return description if isinstance(description, dict) and description.get("format") == FORMAT else None


def _checksum(description: dict[str, Any]) -> str:
    rest = {key: value for key, value in description.items() if key != "checksum"}
    return hashlib.sha256(json.dumps(rest, sort_keys=True, separators=(",", ":")).encode()).hexdigest()


def _damaged(path: Path) -> LayerbankError:
    return LayerbankError(
        f"{path} is missing, damaged or altered. Copy the classifier again, or train it again."
    )
