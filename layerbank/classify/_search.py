"""Train a probe on every fold, at the layer that its development rows choose or at every layer."""

from __future__ import annotations

import logging
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any

import numpy as np

from layerbank._progress import progress
from layerbank.classify import _tasks
from layerbank.classify._cache import Cache, fingerprint
from layerbank.classify._tasks import Cell, Problem
from layerbank.classify.inputs._features import FeatureSet, digest
from layerbank.classify.probes._baselines import fit_majority
from layerbank.classify.probes._fit import Fit
from layerbank.classify.probes._lexical import lexical_inputs
from layerbank.cluster import Cluster

if TYPE_CHECKING:
    from layerbank.store import View

_GPU_FOLDS = 64  # in one task, and so lost together in an interruption
_GPU_INPUT_BYTES = 2**31

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Point:
    """A probe at one layer. Lists follow `Problem.folds`."""

    predicted: list[np.ndarray]  # [fold][test row]
    shuffled: list[np.ndarray]
    dev_accuracy: float


@dataclass(frozen=True)
class Outcome:
    fits: list[Fit]  # each fold's best layer or mean over layers, following `Problem.folds`
    curve: dict[int, Point] = field(default_factory=dict)  # only where the probe ran at every layer


@dataclass
class Search:
    """Runs probes for one problem, and remembers what several of them need."""

    problem: Problem
    cluster: Cluster
    cache: Cache
    layer_search: str
    device: str = "cpu"
    keep_weights: bool = False
    _digests: dict[tuple[str, str, int], str] = field(default_factory=dict)
    _linear: dict[tuple[str, str, tuple[int, ...]], Outcome] = field(default_factory=dict)

    def majority(self) -> Outcome:
        problem = self.problem
        return Outcome(
            [fit_majority(problem.labels, problem.classes, problem.splits[s][f]) for s, f in problem.folds]
        )

    def linear(self, view: View, features: FeatureSet, layers: Sequence[int]) -> Outcome:
        memo = (view.model, features.name, tuple(layers))
        if memo not in self._linear:
            task = partial(_tasks.linear_task, self.problem, view, features)
            keys = [
                fingerprint("linear", *self._inputs_key(view, features, layer), *self._split_keys)
                for layer in layers
            ]
            self._linear[memo] = self._combine(
                self._run(f"linear on {features.name}", "layers", task, layers, keys)
            )
        return self._linear[memo]

    def svm(self, view: View, features: FeatureSet, layers: Sequence[int]) -> Outcome:
        return self._at_layers(
            "svm", partial(_tasks.svm_task, self.problem, view, features), view, features, layers
        )

    def mlp(self, view: View, features: FeatureSet, layers: Sequence[int]) -> Outcome:
        task = partial(_tasks.mlp_task, self.problem, view, features, self.device, self.keep_weights)
        return self._at_layers("mlp", task, view, features, layers)

    def lexical_svm(self, view: View) -> Outcome:
        inputs = lexical_inputs(view.table)
        cells = [(0, seed, fold) for seed, fold in self.problem.folds]
        source = fingerprint(inputs.indices, inputs.indptr)
        keys = [fingerprint("lexical-svm", source, self._split_keys[seed], fold) for _, seed, fold in cells]
        task = partial(_tasks.lexical_task, self.problem, inputs)
        fits = dict(self._run("lexical-svm", "folds", task, cells, keys))
        return Outcome([fits[cell][0] for cell in cells])

    def _at_layers(
        self,
        probe: str,
        task: Callable[..., list[Fit]],
        view: View,
        features: FeatureSet,
        layers: Sequence[int],
    ) -> Outcome:
        folds = self.problem.folds
        everywhere = self.layer_search != "linear" or len(layers) == 1
        if everywhere:
            cells = [(layer, *fold) for layer in layers for fold in folds]
        else:
            chosen = self.linear(view, features, layers).fits
            cells = [(int(fit.layer), *fold) for fit, fold in zip(chosen, folds, strict=True)]
        ordered = sorted(cells)  # so that a task of several folds reads few layers
        keys = [
            fingerprint(probe, *self._inputs_key(view, features, layer), self._split_keys[seed], fold)
            for layer, seed, fold in ordered
        ]
        batches = None
        if probe == "mlp" and self.device.startswith("cuda"):
            layer_bytes = 4 * len(view) * features.width(view)
            batches = partial(_gpu_batches, workers=self.cluster.size, layers=_GPU_INPUT_BYTES // layer_bytes)
        fits = dict(self._run(f"{probe} on {features.name}", "folds", task, ordered, keys, batches))
        if not everywhere:
            return Outcome([fits[cell][0] for cell in cells])
        return self._combine((layer, [fits[layer, *fold][0] for fold in folds]) for layer in layers)

    def _combine(self, by_layer: Iterable[tuple[int, list[Fit]]]) -> Outcome:
        """Each fold's best layer, or the mean of all. Of each layer only the predicted classes are held."""
        combined: list[Fit] = []
        curve: dict[int, Point] = {}
        for layer, fits in by_layer:
            merge = partial(_mean, count=len(curve)) if self.layer_search == "average" else _better
            combined = list(map(merge, combined, fits)) if combined else fits
            curve[layer] = Point(
                [fit.probabilities.argmax(axis=1) for fit in fits],
                [fit.shuffled.argmax(axis=1) for fit in fits],
                float(np.mean([fit.dev_accuracy for fit in fits])),
            )
        return Outcome(combined, dict(sorted(curve.items())))

    def _run(
        self,
        text: str,
        unit: str,
        task: Callable[[list[Any]], list[Fit]],
        items: Sequence[Any],
        keys: Sequence[str],
        batches: Callable[[list[Any]], list[list[Any]]] | None = None,
    ) -> Iterator[tuple[Any, list[Fit]]]:
        """Yield each item with its fits: from the cache, or else as soon as its task has finished."""
        missing = {}
        for item, key in zip(items, keys, strict=True):
            if (fits := self.cache.get(key)) is None:
                missing[item] = key
            else:
                yield item, fits
        if len(missing) < len(items):
            log.info(
                "%s: %d of %d %s were finished earlier.", text, len(items) - len(missing), len(items), unit
            )
        todo = batches(list(missing)) if batches else [[item] for item in missing]
        with progress(text, len(missing), unit) as advance:
            for position, fits in self.cluster.run(task, [(batch,) for batch in todo]):
                each = len(fits) // len(todo[position])
                for slot, item in enumerate(todo[position]):
                    own = fits[slot * each : (slot + 1) * each]
                    self.cache.put(missing[item], own)
                    advance(1)
                    yield item, own

    def _inputs_key(self, view: View, features: FeatureSet, layer: int) -> list[str | int]:
        if self.cache.folder is None:
            return []
        for kind in features.kinds:
            if (view.model, kind, layer) not in self._digests:
                self._digests[view.model, kind, layer] = digest(view, kind, layer)
        return [features.name, layer, *(self._digests[view.model, kind, layer] for kind in features.kinds)]

    @cached_property
    def _split_keys(self) -> list[str]:
        problem = self.problem
        return [
            fingerprint(
                problem.labels, problem.classes, split.seed, split.roles, *split.tests, *split.dropped
            )
            for split in problem.splits
        ]


def _better(one: Fit, other: Fit) -> Fit:
    return min(one, other, key=lambda fit: (-fit.dev_accuracy, fit.dev_loss, fit.layer))


def _mean(mean: Fit, other: Fit, *, count: int) -> Fit:
    """Add one more fit to the mean of `count`."""
    return Fit(
        (mean.probabilities * count + other.probabilities) / (count + 1),
        shuffled=(mean.shuffled * count + other.shuffled) / (count + 1),
    )


def _gpu_batches(cells: list[Cell], *, workers: int, layers: int) -> list[list[Cell]]:
    """Tasks of many folds, to be trained together, that each hold at most `layers` layers' inputs."""
    most = min(_GPU_FOLDS, -(-len(cells) // workers))
    batches: list[list[Cell]] = []
    for cell in cells:
        if (
            not batches
            or len(batches[-1]) == most
            or len({c[0] for c in (*batches[-1], cell)}) > max(layers, 1)
        ):
            batches.append([])
        batches[-1].append(cell)
    return batches
