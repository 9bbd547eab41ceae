"""A saved classifier, and the arithmetic that applies it."""

from __future__ import annotations

import hashlib
import os
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import safetensors
import safetensors.numpy

from layerbank.classify.features import WORD, FeatureSet
from layerbank.classify.grouping import is_fixed_reply
from layerbank.classify.probes import PROBES
from layerbank.classify.probes.probe import Dense, Probe, blocks
from layerbank.classify.task import Task
from layerbank.errors import LayerbankError
from layerbank.results import bare, folder, saved
from layerbank.store import arrays

if TYPE_CHECKING:
    from layerbank.store import View

_BLOCK_ROWS = 2048  # each may have dozens of words


@dataclass(frozen=True)
class Classifier:
    record: saved.Record
    weights: dict[str, np.ndarray]  # the first axis follows the record's layers

    @property
    def probe(self) -> Probe:
        return PROBES[self.record.probe]

    @property
    def features(self) -> FeatureSet:
        return FeatureSet.parse(self.record.features)

    @property
    def task(self) -> Task:
        classes = self.record.classes
        return Task.of(numeric=not classes, per_word=self.features == WORD, classes=classes)

    @property
    def inputs(self) -> int:
        first = self.probe.saved[0]
        return int(self.weights[f"{first}.weight"].shape[2])

    def dense(self, name: str, index: int) -> Dense:
        """One of the probe's dense layers, for the model's layer at this index of the record's."""
        return self.weights[f"{name}.weight"][index], self.weights[f"{name}.bias"][index]

    def outputs(self, view: View) -> np.ndarray:
        """[row or word, class]: probabilities, or the number as one class. The layers' mean."""
        count = len(self.record.layers)
        parts = []
        for rows in blocks(len(view), _BLOCK_ROWS):
            block = view.take(np.arange(len(view))[rows])
            parts.append(sum(self._outputs_at(block, index) for index in range(count)) / count)
        return np.concatenate(parts)

    def _outputs_at(self, view: View, index: int) -> np.ndarray:
        values = self.probe.from_vectors(self.features.read(view, self.record.layers[index]))
        for depth, name in enumerate(self.probe.saved):
            if depth:
                values = np.maximum(values, 0)
            weight, bias = self.dense(name, index)
            values = values @ weight.T + bias
        return self.task.answer.outputs(values)


def stacked(by_layer: Sequence[dict[str, Dense]]) -> dict[str, np.ndarray]:
    """The weights of a classifier, from the dense layers of the probe at each of its layers."""
    tensors = {}
    for name in by_layer[0]:
        weights, biases = zip(*(own[name] for own in by_layer), strict=True)
        tensors[f"{name}.weight"] = np.array(weights, np.float32, order="C")
        tensors[f"{name}.bias"] = np.array(biases, np.float32, order="C")
    return tensors


def save(classifier: Classifier, out: str | os.PathLike[str]) -> None:
    saved.write(out, classifier.record, safetensors.numpy.save(classifier.weights))


def load(location: str | os.PathLike[str]) -> Classifier:
    record, weights = saved.read(location)
    try:
        classifier = Classifier(record, safetensors.numpy.load(weights))
        shapes = {name: array.shape for name, array in classifier.weights.items()}
        fits_together = bool(record.layers) and shapes == _expected_shapes(classifier)
    except (LookupError, TypeError, ValueError, safetensors.SafetensorError) as error:
        raise saved.damaged(location) from error
    is_finite = all(np.isfinite(array).all() for array in classifier.weights.values())
    if not (fits_together and is_finite):
        raise saved.damaged(location)
    return classifier


def remembered(view: View, features: FeatureSet, rows: np.ndarray) -> str:
    """The hashes by which a classifier knows the rows that it was trained on."""
    sentences = view.table[list(features.texts)].to_numpy(object)  # [row, text]
    is_fixed = is_fixed_reply(view.table, features.texts)
    texts = np.where(is_fixed, _whole_inputs(view, features)[:, None], sentences)
    return " ".join(sorted(set(_hashes(texts[rows].ravel()))))


def was_trained_on(classifier: Classifier, view: View) -> np.ndarray:
    """bool [row], as far as it can be known."""
    known = list(_training_hashes(classifier, view))
    features = classifier.features
    columns = [_whole_inputs(view, features), *(view.table[text] for text in features.texts)]
    return np.any([np.isin(_hashes(cells), known) for cells in columns], axis=0)


def _hashes(texts: Iterable[str]) -> list[str]:
    return [hashlib.sha256(text.encode()).hexdigest()[:16] for text in bare(texts)]


def _whole_inputs(view: View, features: FeatureSet) -> np.ndarray:
    """[row]: its context and the texts that are read, end to end."""
    rows = zip(arrays.contexts(view), *(view.table[text] for text in features.texts), strict=True)
    return np.array([" ".join(map(str, cells)) for cells in rows], object)


def _training_hashes(classifier: Classifier, view: View) -> set[str]:
    training = classifier.record.training
    if "sentence_hashes" in training:
        return set(str(training["sentence_hashes"]).split())
    # Without hashes, the training rows can be found only in the very dataset that they came from.
    if view.dataset_hash != training.get("dataset_hash"):
        return set()
    where = {}
    for condition in filter(None, str(training.get("where", "")).split("; ")):
        column, _, values = condition.partition("=")
        where[column] = values.split(",")
    with suppress(LayerbankError):  # the text is ambiguous if a value has a comma
        rows = view.store.view(view.model, view.dataset, where=where).table
        return set(_hashes(rows["sentence"]))
    return set()


def output_file(out: str | os.PathLike[str], example: str) -> Path:
    """The path, with its folder made."""
    if "://" in str(out) or Path(out).is_dir():
        raise LayerbankError(f"--out must be a local file, such as {example}, not {out}.")
    return folder(Path(out).parent) / Path(out).name


def _expected_shapes(classifier: Classifier) -> dict[str, tuple[int, ...]]:
    """Each dense layer must take what the one before it gives."""
    layers = len(classifier.record.layers)
    shapes: dict[str, tuple[int, ...]] = {}
    inputs = classifier.inputs
    for name in classifier.probe.saved:
        outputs = classifier.weights[f"{name}.bias"].shape[1]
        if name == "output":
            outputs = classifier.task.answer.size
        shapes[f"{name}.weight"] = (layers, outputs, inputs)
        shapes[f"{name}.bias"] = (layers, outputs)
        inputs = outputs
    return shapes
