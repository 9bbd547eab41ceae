"""Train a probe on every fold, at the layer that its development rows choose or at every layer."""

from __future__ import annotations

import logging
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pandas as pd

from layerbank.classify import _cache
from layerbank.classify._ridge_folds import fit_ridge_folds
from layerbank.classify.baselines import Baseline
from layerbank.classify.features import NO_VECTORS, FeatureSet
from layerbank.classify.folds import Split
from layerbank.classify.harness import Fit, fit_fold
from layerbank.classify.inputs import digest
from layerbank.classify.probes import LEXICAL_SVM, LINEAR, MLP, PROBES
from layerbank.classify.probes.probe import Probe
from layerbank.classify.problem import Problem
from layerbank.cluster import Cluster, choose_device
from layerbank.messages import progress
from layerbank.results import fingerprint
from layerbank.results.pairs import FIRST

if TYPE_CHECKING:
    from layerbank.store import View

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class System:
    """A probe or baseline, with what it reads."""

    probe: Probe | Baseline
    view: View
    features: FeatureSet = NO_VECTORS
    layers: tuple[int, ...] = ()
    layer_search: str = "linear"
    asked: str = ""  # the feature set as the user named it

    @property
    def name(self) -> str:
        return f"{self.probe.name} on {self.features.name}" if self.features else self.probe.name

    @property
    def averaged_layers(self) -> tuple[int, ...]:
        """The layers whose outputs are averaged. There are none if one layer is chosen."""
        if self.layer_search == "upper":
            return self.layers[-max(len(self.layers) // 2, 1) :]
        return self.layers if self.layer_search == "average" else ()

    @property
    def is_baseline(self) -> bool:
        return isinstance(self.probe, Baseline) or self.probe.baseline

    @property
    def is_cheap(self) -> bool:
        return isinstance(self.probe, Probe) and self.probe.cheap

    @property
    def texts_with_targets(self) -> tuple[str, ...]:
        return (FIRST,) if self.probe is LEXICAL_SVM else self.features.texts_with_targets


@dataclass(frozen=True)
class Point:
    """A probe's predictions at one layer, each [fold][test row] as in `Problem.folds`."""

    predicted: list[np.ndarray]
    shuffled: list[np.ndarray]
    control: list[np.ndarray]
    dev_score: float


@dataclass(frozen=True)
class Outcome:
    fits: list[Fit]  # for each of `Problem.folds`: its best layer, or a mean over layers
    curve: dict[int, Point] = field(default_factory=dict)  # if the probe ran at every layer


class _Cell(NamedTuple):
    """One fold at one layer."""

    layer: int
    split: int  # its position in `Problem.splits`
    fold: int


@dataclass
class Search:
    """Runs probes for one problem, and remembers what several of them need."""

    problem: Problem
    examples: pd.DataFrame
    cluster: Cluster
    cache: Path | None  # a folder for finished folds
    warn: Callable[[str], None]
    _digests: dict[tuple[str, str, int], str] = field(default_factory=dict)
    _outcomes: dict[tuple[Any, ...], Outcome] = field(default_factory=dict)

    def choose_device(self, probes: Iterable[Probe], device: str | None) -> None:
        """As the workers see it, and only for the MLP, since choosing imports torch."""
        if MLP in probes:
            [chosen] = self.cluster.map(choose_device, [(device,)])
            self.problem = replace(self.problem, device=chosen)

    def on(self, splits: Sequence[Split]) -> Search:
        """The same search on other splits."""
        return replace(self, problem=replace(self.problem, splits=splits), _outcomes={})

    def outcome(self, system: System) -> Outcome:
        model = system.view.model if system.features else None
        key = (system.name, model, system.layers, system.layer_search)
        if key not in self._outcomes:
            self._outcomes[key] = self._find_outcome(system)
        return self._outcomes[key]

    def every_layer(self, system: System) -> Iterator[tuple[int, list[Fit]]]:
        """Each layer with the fits of all folds, in the order in which they finish."""
        if system.is_cheap:
            keys = {
                layer: fingerprint(self._inputs_key(system, layer), *self._split_keys)
                for layer in system.layers
            }
            task = partial(_fit_layer, system, self.problem)
            yield from self._run(system, "layers", task, keys)
            return
        folds = self.problem.folds
        cells = [_Cell(layer, *fold) for layer in system.layers for fold in folds]
        fits = self._fit_cells(system, cells)
        for index, layer in enumerate(system.layers):
            yield layer, fits[index * len(folds) : (index + 1) * len(folds)]

    def _find_outcome(self, system: System) -> Outcome:
        if isinstance(system.probe, Baseline):
            return Outcome(list(map(Fit, system.probe.outputs(self.examples, self.problem))))
        if not system.features:
            return Outcome(self._fit_without_vectors(system))
        averaged = system.averaged_layers
        if averaged and not system.is_cheap:  # no layer is trained just for its curve
            system = replace(system, layers=averaged)
        if system.is_cheap or system.layer_search != "linear" or len(system.layers) == 1:
            return self._combine(self.every_layer(system), averaged)
        linear = self.outcome(replace(system, probe=LINEAR))
        layers = [int(fit.choice.settings["layer"]) for fit in linear.fits]
        cells = [
            _Cell(layer, *fold) for layer, fold in zip(layers, self.problem.folds, strict=True)
        ]
        return Outcome(self._fit_cells(system, cells))

    def _fit_without_vectors(self, system: System) -> list[Fit]:
        probe = _probe_of(system)
        assert probe.from_table
        inputs = probe.from_table(self.examples)
        source = fingerprint(probe.name, digest([inputs]))
        folds = self.problem.folds
        keys = {fold: fingerprint(source, self._split_keys[fold[0]], fold[1]) for fold in folds}
        task = partial(_fit_on_inputs, probe, inputs, self.problem)
        fits = dict(self._run(system, "folds", task, keys))
        return [fits[fold][0] for fold in folds]

    def _fit_cells(self, system: System, cells: list[_Cell]) -> list[Fit]:
        if not _probe_of(system).seeded:  # then seeds that have the same folds give the same fits
            first_alike = [self._fold_keys.index(key) for key in self._fold_keys]
            cells = [cell._replace(split=first_alike[cell.split]) for cell in cells]
        keys = {}
        for cell in cells:
            inputs = self._inputs_key(system, cell.layer)
            keys[cell] = fingerprint(inputs, self._split_keys[cell.split], cell.fold)
        fits = dict(self._run(system, "folds", partial(_fit_cell, system, self.problem), keys))
        return [fits[cell][0] for cell in cells]

    def _combine(
        self, by_layer: Iterable[tuple[int, list[Fit]]], averaged: tuple[int, ...]
    ) -> Outcome:
        """Each fold's mean of these layers, or else its best. Only predictions are held of all."""
        combined: list[Fit] = []
        curve: dict[int, Point] = {}
        decide = self.problem.answer.decide
        for layer, fits in by_layer:
            if not averaged:
                combined = list(map(_better, combined or fits, fits))
            elif layer in averaged:
                count = len(curve.keys() & averaged)
                combined = list(map(partial(_mean, count=count), combined, fits)) or fits
            curve[layer] = Point(
                [decide(fit.outputs) for fit in fits],
                [decide(fit.shuffled) for fit in fits],
                [decide(fit.control) for fit in fits],
                float(np.mean([fit.choice.score for fit in fits])),
            )
        return Outcome(combined, dict(sorted(curve.items())))

    def _run(
        self, system: System, unit: str, task: Callable[[Any], list[Fit]], keys: dict[Any, str]
    ) -> Iterator[tuple[Any, list[Fit]]]:
        """Each item of `keys` with its fits: from the cache, or else when its task has finished."""
        # A user's estimator may change while its name stays the same.
        cache = self.cache if PROBES.get(system.probe.name) is system.probe else None
        missing = []
        for item, key in keys.items():
            fits = _cache.load(cache / f"{key}.npz") if cache else None
            if fits is None:
                missing.append(item)
            else:
                yield item, self._checked(system, fits)
        if finished := len(keys) - len(missing):
            log.info(
                "%s: %d of %d %s were finished earlier.", system.name, finished, len(keys), unit
            )
        with progress(system.name, len(missing), unit) as advance:
            for position, fits in self.cluster.run(task, [(item,) for item in missing]):
                item = missing[position]
                if cache:
                    _cache.save(cache / f"{keys[item]}.npz", fits)
                advance(1)
                yield item, self._checked(system, fits)

    def _checked(self, system: System, fits: list[Fit]) -> list[Fit]:
        if not all(fit.converged for fit in fits):
            self.warn(f"The probe {system.probe.name} did not converge, so its score may be off.")
        return fits

    def _inputs_key(self, system: System, layer: int) -> str:
        """From the values themselves, which change if they are stored again in another dtype."""
        key = (system.view.model, system.features.name, layer)
        if self.cache and key not in self._digests:
            self._digests[key] = digest(system.features.read(system.view, layer))
        return f"{system.name} {layer} {self._digests.get(key)}"

    @cached_property
    def _fold_keys(self) -> list[str]:
        """[split]: of its rows alone."""
        return [fingerprint(each.roles, *each.tests, *each.dropped) for each in self.problem.splits]

    @cached_property
    def _split_keys(self) -> list[str]:
        """[split]: of all that its fits depend on, but for the probe and its inputs."""
        problem = self.problem
        control = "" if problem.control is None else problem.control
        settings = repr((problem.answer, problem.balance, problem.refit, problem.penalty))
        shared = fingerprint(problem.labels, control, settings)
        pairs = zip(problem.splits, self._fold_keys, strict=True)
        return [fingerprint(shared, split.seed, key) for split, key in pairs]


def mean_of(outcomes: Sequence[Outcome]) -> Outcome:
    """The mean of several systems' outputs."""
    fits = outcomes[0].fits
    for count, other in enumerate(outcomes[1:], 1):
        fits = list(map(partial(_mean, count=count), fits, other.fits))
    return Outcome(fits)


def _probe_of(system: System) -> Probe:
    assert isinstance(system.probe, Probe)
    return system.probe


def _fit_layer(system: System, problem: Problem, layer: int) -> list[Fit]:
    """A task for the cluster, as the next two are."""
    return _fit_at(system, problem, layer, problem.folds)


def _fit_cell(system: System, problem: Problem, cell: _Cell) -> list[Fit]:
    return _fit_at(system, problem, cell.layer, [(cell.split, cell.fold)])


def _fit_on_inputs(probe: Probe, inputs: Any, problem: Problem, fold: tuple[int, int]) -> list[Fit]:
    return fit_folds(probe, inputs, problem, [fold])


def _fit_at(
    system: System, problem: Problem, layer: int, folds: list[tuple[int, int]]
) -> list[Fit]:
    """The worker reads the vectors from the store itself."""
    probe = _probe_of(system)
    inputs = probe.from_vectors(system.features.read(system.view, layer))
    fits = fit_folds(probe, inputs, problem, folds)
    if problem.control is not None:
        control = replace(problem, labels=problem.control, is_control=True)
        controls = fit_folds(probe, inputs, control, folds)
        fits = list(map(_with_control, fits, controls))
    return [_with_layer(fit, layer) for fit in fits]


def fit_folds(
    probe: Probe, inputs: Any, problem: Problem, folds: list[tuple[int, int]]
) -> list[Fit]:
    """A Fit for each of `folds`. For the linear probe, these must be all of `problem.folds`."""
    if probe.name == LINEAR.name:
        return fit_ridge_folds(inputs, problem)
    fits = []
    for position, number in folds:
        split = problem.splits[position]
        fits.append(fit_fold(probe, inputs, problem, split[number], split.seed))
    return fits


def _with_control(fit: Fit, control: Fit) -> Fit:
    return replace(fit, control=control.outputs.astype(np.float32))


def _with_layer(fit: Fit, layer: int) -> Fit:
    settings = fit.choice.settings | {"layer": layer}
    return replace(fit, choice=replace(fit.choice, settings=settings))


def _better(one: Fit, other: Fit) -> Fit:
    return max(one, other, key=lambda fit: (fit.choice.rank, -fit.choice.settings["layer"]))


def _mean(mean: Fit, other: Fit, *, count: int) -> Fit:
    """Add one more fit to the mean of `count`."""
    return Fit(
        (mean.outputs * count + other.outputs) / (count + 1),
        shuffled=(mean.shuffled * count + other.shuffled) / (count + 1),
        control=(mean.control * count + other.control) / (count + 1),
    )
