"""What is asked for, less what the store holds: the forward passes that are left to run."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import product
from typing import NamedTuple

import numpy as np
import pandas as pd

from layerbank.errors import LayerbankError
from layerbank.extract._items import Items
from layerbank.extract._tables import Inputs, Packed
from layerbank.messages import spell_layers
from layerbank.options import SITES, Features, declared
from layerbank.store.format import (
    FEATURES,
    Cells,
    Column,
    Coverage,
    ModelInfo,
    Need,
    distinct_cells,
    feature_named,
    implicit,
    in_memory,
)


class Method(NamedTuple):
    """How a feature is computed."""

    reads: str  # vectors (of its site), embeddings, maps or head
    unit: str = "token"  # or pad, a map's cell, or a mean: pooled, content or target
    masks_targets: bool = (
        False  # so it comes from a pass of its own, by default only for labelled rows
    )
    is_extra: bool = False  # so its option serves also for a model that cannot give it


# By unit, since a unit is computed alike at every site.
METHODS = {
    "hidden": Method("vectors"),
    "attention": Method("maps", "cell"),
    "pooled": Method("vectors", "pooled"),
    "contextual": Method("vectors", "target"),
    "static": Method("embeddings", "target"),
    "masked": Method("vectors", "target", masks_targets=True),
    "pad_states": Method("vectors", "pad"),
    "content": Method("vectors", "content"),
    **dict.fromkeys(
        ("lens", "guesses", "guess_probabilities", "attribution", "surprisal"), Method("head")
    ),
    "corrected": Method("head", is_extra=True),
}


def method_of(name: str) -> Method:
    return METHODS[feature_named(name).unit]


def chosen_layers(options: Features, model: ModelInfo) -> tuple[int, ...]:
    every = range(model.depth + 1)
    if options.layers is None:
        return tuple(every)
    if not len(options.layers) or not set(options.layers) <= set(every):
        raise LayerbankError(f"--layers must be among {spell_layers(every)} for {model.label}.")
    return tuple(sorted(set(map(int, options.layers))))


def chosen_features(options: Features, model: ModelInfo, columns: Mapping[str, Column]) -> Need:
    """One that cannot be had is an error if an option asked for it, and is left out otherwise."""
    has_targets = any(column.target_counts.any() for column in columns.values())
    table = columns["sentence"].table
    layers = chosen_layers(options, model)
    chosen = {}
    has_labels = "label" in table and bool((table["label"] != "").any())
    sites = [site for site in SITES if site == "hidden" or site in (options.sites or ())]
    for site, (unit, method) in product(sites, METHODS.items()):
        feature = FEATURES[unit].at(site)
        switches = [getattr(options, option) for option in feature.options]
        if False in switches:
            continue
        obstacle = feature.obstacle(model)
        lacks_targets = feature.kind == "target" and not has_targets
        found = feature.layers_among(layers, model)
        if feature.options and not method.is_extra and _asks(options, feature.options[0]):
            flag = "--" + feature.options[0].replace("_", "-")
            if lacks_targets:
                raise LayerbankError(
                    f"{flag} needs targets. Give the dataset a `target` or `spans` column."
                )
            if obstacle:
                raise LayerbankError(f"{model.label} {obstacle}. Leave out {flag}.")
        elif obstacle or lacks_targets or (method.masks_targets and not has_labels):
            continue
        if found:
            chosen[feature.name] = found
        elif method.reads != "maps":
            raise LayerbankError(
                "Layer 0 is the embedding output, and has no heads or MLP. Give other --layers."
            )
    return chosen


def _asks(options: Features, name: str) -> bool:
    """Whether an option is on, and not just by default."""
    return bool(getattr(options, name)) and (
        name in options.given or not declared(Features)[name].default
    )


def has_padding(need: Need) -> bool:
    return any(feature_named(name).kind == "pad" for name in need)


@dataclass(frozen=True)
class Pass:
    """What to keep of one forward pass."""

    features: tuple[tuple[str, tuple[int, ...]], ...]
    dtype: str
    length: int  # what each text is padded to, for pad states
    masks_each: bool = False  # for a masked model's surprisal: a copy of the text for each token
    shares: bool = (
        False  # whether its inputs start alike, so that shared prefixes are worth running once
    )
    site_widths: tuple[tuple[str, int], ...] = ()

    @cached_property
    def need(self) -> Need:
        return dict(self.features)

    @cached_property
    def in_memory(self) -> Pass:
        """With the type that its values have until they are written."""
        return replace(self, dtype=in_memory(self.dtype))

    def depth(self, model: ModelInfo) -> int:
        """The last layer that it needs."""
        return model.depth if self.reads("head") else max(map(max, self.need.values()))

    def pads(self, stored: np.ndarray) -> np.ndarray:
        """For inputs with so many stored tokens."""
        return np.maximum(self.length - stored, 0)

    @cached_property
    def units(self) -> set[str]:
        return {method_of(name).unit for name in self.need}

    @cached_property
    def masks_targets(self) -> bool:
        return any(method_of(name).masks_targets for name in self.need)

    def reads(self, what: str) -> bool:
        return any(method_of(name).reads == what for name in self.need)

    def at_site(self, model: ModelInfo, name: str) -> ModelInfo:
        """The model with the width of a feature's site."""
        return replace(
            model, width=dict(self.site_widths).get(feature_named(name).site, model.width)
        )

    def split(self) -> list[Pass]:
        """For a masked model: the features of the text as it is, and then those of the head."""
        scored = tuple(pair for pair in self.features if method_of(pair[0]).reads == "head")
        rest = replace(self, features=tuple(pair for pair in self.features if pair not in scored))
        scoring = replace(self, features=scored, length=0, masks_each=True)
        return [part for part in (rest, scoring) if part.features]

    def costs(self, model: ModelInfo, counts: np.ndarray) -> np.ndarray:
        """The tokens that each item runs to, with pads or masked copies, by `token_counts`."""
        whole, stored, in_text = counts.T
        if self.masks_each:
            return np.minimum(whole, model.window or whole) * in_text
        return whole + self.pads(stored)

    def sizes(self, model: ModelInfo, tokens: np.ndarray, targets: np.ndarray) -> np.ndarray:
        """The bytes that each item stores, from its counts of stored tokens and of targets."""
        counts = {"text": tokens, "target": targets, "pad": self.pads(tokens)}
        stored = dict(self.features)
        for name in self.need:
            stored |= implicit(feature_named(name).kind)
        sizes = np.zeros(len(tokens), np.int64)
        for name, layers in stored.items():
            feature = feature_named(name)
            at_site = self.at_site(model, name)
            sizes += feature.size(at_site, layers, self.dtype, counts[feature.kind])
        return sizes


class Stretch(NamedTuple):
    """Inputs from one part of the table, in the order to run them."""

    step: Pass
    inputs: Inputs
    tables: Packed
    costs: np.ndarray  # as in `Pass.costs`

    def part(self, chosen: slice) -> Stretch:
        inputs = self.inputs.take(chosen)
        return Stretch(self.step, inputs, self.tables.take(chosen), self.costs[chosen])


Plan = dict[Pass, Items]


def _by_sources(
    coverage: Coverage, columns: Mapping[str, Column], cells: Cells, wanted: Need
) -> Iterator[tuple[Cells, dict[str, str]]]:
    """Groups of cells, each with the stored features that can serve for wanted ones."""
    sources = {name: source.name for name in wanted if (source := feature_named(name).source)}
    for name in sources:
        is_stored = any(sources[name] in manifest.arrays for manifest in coverage.manifests)
        if is_stored and (pattern := feature_named(name).unlike_source):
            unlike = np.zeros(len(cells.keys), bool)
            for number, column in enumerate(columns.values()):
                chosen = cells.columns == number
                unlike[chosen] = column.matches(pattern, cells.rows[chosen])
            yield cells[unlike], {other: sources[other] for other in sources if other != name}
            cells = cells[~unlike]
    yield cells, sources


def _missing(
    coverage: Coverage,
    keys: np.ndarray,
    wanted: Need,
    sources: Mapping[str, str],
    dtype: str,
    length: int,
) -> tuple[list[Need], np.ndarray]:
    """As `Coverage.missing`, less the layers at which readers can get a feature from its source."""
    asked = {source: wanted[name] for name, source in sources.items()} | dict(wanted)
    found, codes = coverage.missing(keys, asked, dtype, length)
    needs: list[Need] = []
    for need in found:
        left = {}
        for name in wanted:
            also_in_source = set(need.get(sources.get(name, name), ()))
            if layers := also_in_source.intersection(need.get(name, ())):
                left[name] = tuple(sorted(layers))
        needs.append(left)
    return needs, np.where(np.array(list(map(bool, needs)))[codes], codes, 0)


def plan(
    coverage: Coverage,
    columns: dict[str, Column],
    kept: np.ndarray,
    wanted: Need,
    dtype: str,
    length: int,
) -> Plan:
    """Each text runs once for all that it lacks, and once more for each masked copy."""
    result: Plan = {}
    for masked in (False, True):
        needs: list[Need] = []
        parts: list[tuple[Items, np.ndarray, np.ndarray]] = []
        for kind in ("text", "pad", "target"):
            of_kind = {
                name: layers
                for name, layers in wanted.items()
                if (feature_named(name).kind, method_of(name).masks_targets) == (kind, masked)
            }
            if not of_kind:
                continue
            cells = distinct_cells(columns, kind, kept)
            if kind == "pad":
                cells = cells[coverage.token_counts(cells.keys) < length]
            for some, sources in _by_sources(coverage, columns, cells, of_kind):
                found, codes = _missing(coverage, some.keys, of_kind, sources, dtype, length)
                if codes.any():
                    some = some[codes > 0]
                    items = Items.each(list(columns.values()), some, with_targets=kind == "target")
                    keys = (some if masked else items.cells).keys
                    parts.append((items, keys, len(needs) + codes[codes > 0]))
                    needs += found
        for items, numbers in _sequences(parts) if parts else ():
            need = _union([needs[number] for number in numbers], wanted)
            step = Pass(tuple(need.items()), dtype, length if has_padding(need) else 0)
            if step in result:  # other needs can add up to the same pass
                starts = np.r_[result[step].starts, items.starts]
                stops = np.r_[result[step].stops, items.stops]
                items = replace(items, starts=starts, stops=stops).take(np.argsort(starts))
            result[step] = items
    return result


def _union(needs: Sequence[Need], wanted: Need) -> Need:
    """All that any of the needs has, in the order of `wanted`."""
    union = {}
    for name in wanted:
        if layers := {layer for need in needs for layer in need.get(name, ())}:
            union[name] = tuple(sorted(layers))
    return union


def _sequences(
    parts: Sequence[tuple[Items, np.ndarray, np.ndarray]],
) -> Iterator[tuple[Items, np.ndarray]]:
    """Join the cells that share a sequence. Yield items with the same needs, and those needs.

    A part has cells as items, and for each the key of its sequence and the number of its need.
    """
    each, keys, needs = zip(*parts, strict=True)
    first, inverse = np.unique(np.concatenate(keys), return_index=True, return_inverse=True)[1:]
    firsts = first[inverse]
    order = np.argsort(firsts, kind="stable")
    edges = np.r_[0, np.flatnonzero(np.diff(firsts[order])) + 1, len(order)].astype(np.int32)
    items = Items.joined(each, order, edges)
    numbers = np.concatenate(needs)[order]
    groups = np.zeros(len(items), np.int64)
    for number in np.unique(numbers):
        groups = pd.factorize(2 * groups + np.logical_or.reduceat(numbers == number, items.starts))[
            0
        ]
    for group in range(groups.max() + 1):
        alike = items.take(groups == group)
        yield alike, numbers[alike.starts[0] : alike.stops[0]]
