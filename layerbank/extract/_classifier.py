"""`extract --for`: the model and the options that a saved classifier stands for."""

from __future__ import annotations

import logging
import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, TypeVar

from layerbank.data.table import Dataset
from layerbank.errors import LayerbankError
from layerbank.extract.models.identity import as_saved, saved_options, saved_pins
from layerbank.extract.models.source import Source, resolve
from layerbank.options import SITES, Features, Loading, Reading, declared
from layerbank.results import saved
from layerbank.results.pairs import FIRST, SECOND, has_paired_targets, has_pairs
from layerbank.store.format import FEATURES, Column, Pin

Group = TypeVar("Group", Features, Loading)

log = logging.getLogger(__name__)


class Recipe:
    """How a saved classifier's features are extracted."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = os.fspath(path)
        self.record, _ = saved.read(path)
        if unknown := set(self.record.stored_features) - set(FEATURES):
            raise LayerbankError(
                f"{self.path} needs the feature {min(unknown)!r}. Upgrade layerbank."
            )

    def features(self, given: Features) -> Features:
        """The light features come at no cost, and the others only if they are needed."""
        needed: set[str] = set()
        site, names = self._extracted()
        for name in names:
            feature = FEATURES[name]
            # Only a causal model's features are stored where they could be computed from a source.
            if feature.source and not self.record.model.get("causal"):
                feature = feature.source
            needed.update(feature.options)
        switches = [option for feature in FEATURES.values() for option in feature.options]
        chosen: dict[str, Any] = {option: option in needed for option in switches}
        chosen["layers"] = sorted(self.record.layers) or [0]
        chosen["sites"] = None if site == "hidden" else [site]
        return self._decided(given, chosen)

    def reading(self, given: Reading) -> Reading:
        """The context's column has the same name as in training, unless --context names it."""
        return replace(given, context=given.context or self.record.context or None)

    def source(
        self, models: Sequence[str | os.PathLike[str]], pins: Mapping[str, Pin], given: Loading
    ) -> Source:
        """The classifier's own model. `models` may say where it is, which a folder needs."""
        model = self.record.model
        options = self._decided(given, saved_options(model))
        original = as_saved(self._find(models, pins, options), model)
        if original is not None:
            return original
        if model["remote_code"] and not options.trust_remote_code:
            raise LayerbankError(
                f"{self.path} needs its model's own code. Read it, then pass --trust-remote-code."
            )
        found = os.fspath(models[0]) if models else model["name"]
        raise LayerbankError(
            f"{self.path} was trained with {model['label']} at revision {model['revision'][:7]}, "
            f"and {found} is a different model. Use the original, or train the classifier again."
        )

    def check(self, dataset: Dataset, columns: Mapping[str, Column]) -> None:
        trained = _kind_of_texts(self.record.conversations, self.record.context)
        given = _kind_of_texts(dataset.conversations, dataset.context)
        if trained != given:
            raise LayerbankError(
                f"{self.path} was trained on {trained}, and this dataset has {given}."
            )
        if self.record.pairs and not has_pairs(dataset.table, dataset.schema):
            raise LayerbankError(
                f"{self.path} compares two texts. Give the dataset the columns `{FIRST}` and "
                f"`{SECOND}`."
            )
        if "pair" in self.record.pairs and not has_paired_targets(dataset.table, dataset.schema):
            raise LayerbankError(
                f"{self.path} compares a target in each of two texts. Give the dataset a `target` "
                f"column, or `spans` and `{SECOND}_spans`."
            )
        reads_targets = any(FEATURES[name].kind == "target" for name in self.record.stored_features)
        if reads_targets and not any(column.target_counts.any() for column in columns.values()):
            raise LayerbankError(
                f"{self.path} reads the vectors of targets. Give the dataset a `target` or `spans` "
                "column, or mark the targets in its text and pass --marks."
            )

    def _extracted(self) -> tuple[str, Sequence[str]]:
        """The site and its features. For a derived site, they are what its function is given."""
        record = self.record
        if not record.derivations:
            return record.site, record.stored_features
        first = record.derivations[0]
        if first.source not in SITES:
            raise LayerbankError(
                f"{self.path} reads the site {record.site!r}, which is derived from another "
                f"derived site, {first.source!r}. Extract without --for, and then derive both."
            )
        log.info(
            "%s reads a derived site, which is still to be made. %s",
            self.path,
            record.how_to_derive,
        )
        return first.source, ["hidden"] if first.unit == "token" else record.stored_features

    def _find(
        self, models: Sequence[str | os.PathLike[str]], pins: Mapping[str, Pin], options: Loading
    ) -> Source:
        name = self.record.model["name"]
        revision = self.record.model["revision"]
        spelt = [os.fspath(model) for model in models]
        if len(spelt) > 1:
            raise LayerbankError(f"{self.path} has one model, {name}. Give -m at most once.")
        is_on_hub = re.fullmatch("[0-9a-f]{40}", revision)
        if is_on_hub and spelt in ([], [name]):
            exact = f"{name}@{revision}"
            return replace(resolve(exact, saved_pins(self.record.model), options), spelt=name)
        if not spelt:
            raise LayerbankError(
                f"{self.path} was trained with a model in a local folder, {name}. "
                "Give its path with -m."
            )
        return resolve(spelt[0], {**pins, **saved_pins(self.record.model)}, options)

    def _decided(self, given: Group, chosen: Mapping[str, Any]) -> Group:
        for name, value in chosen.items():
            option = declared(type(given))[name]
            if getattr(given, name) not in (option.default, value):
                flag = option.flags_for(name)[0]
                raise LayerbankError(
                    f"With --for, the classifier decides {flag}. Leave that option out."
                )
        return replace(given, **chosen)


def _kind_of_texts(conversations: bool, context: str) -> str:
    if conversations:
        return "conversations"
    return "texts in a context" if context else "texts alone"
