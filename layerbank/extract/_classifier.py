"""`extract --for`: the model and the options that a saved classifier stands for."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, TypeVar

from layerbank.data.table import Dataset
from layerbank.errors import LayerbankError
from layerbank.extract.models.identity import as_saved, saved_options
from layerbank.extract.models.source import Source, resolve
from layerbank.options import Features, Loading, Reading, declared
from layerbank.results import saved
from layerbank.store.format import FEATURES, Column, Pin

Group = TypeVar("Group", Features, Loading)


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
        on: set[str] = set()
        for name in self.record.stored_features:
            feature = FEATURES[name]
            # Only a causal model's features are stored where they could be computed from a source.
            on.update(
                (feature if self.record.model.get("causal") else feature.source or feature).options
            )
        switches = {
            option: option in on for feature in FEATURES.values() for option in feature.options
        }
        sites = None if self.record.site == "hidden" else [self.record.site]
        return self._settled(
            given, switches | {"layers": sorted(self.record.layers) or [0], "sites": sites}
        )

    def reading(self, given: Reading) -> Reading:
        """The context is in the column of the same name as in training, unless --context names another."""
        return replace(given, context=given.context or self.record.context or None)

    def source(
        self, models: Sequence[str | os.PathLike[str]], pins: Mapping[str, Pin], given: Loading
    ) -> Source:
        """The classifier's own model. `models` may say where it is, which a folder needs."""
        model = self.record.model
        options = self._settled(given, saved_options(model))
        if len(models) > 1:
            raise LayerbankError(
                f"{self.path} has one model, {model['label']}. Give -m at most once."
            )
        on_hub = re.fullmatch("[0-9a-f]{40}", model["revision"])
        if on_hub and [os.fspath(name) for name in models] in ([], [model["name"]]):
            exact = f"{model['name']}@{model['revision']}"
            source = replace(
                resolve(exact, {exact: Pin(exact, model["revision"])}, options), spelt=model["name"]
            )
        elif models:
            source = resolve(models[0], pins, options)
        else:
            raise LayerbankError(
                f"{self.path} was trained with a model in a local folder, {model['name']}. "
                "Give its path with -m."
            )
        if (original := as_saved(source, model)) is None:
            if model["remote_code"] and not options.trust_remote_code:
                raise LayerbankError(
                    f"{self.path} needs its model's own code. Read it, then pass --trust-remote-code."
                )
            raise LayerbankError(
                f"{self.path} was trained with {model['label']} at revision {model['revision'][:7]}, and "
                f"{source.spelt} is a different model. Use the original, or train the classifier again."
            )
        return original

    def check(self, dataset: Dataset, columns: Mapping[str, Column]) -> None:
        trained, given = (
            "conversations"
            if each.conversations
            else "texts in a context"
            if each.context
            else "texts alone"
            for each in (self.record, dataset)
        )
        if trained != given:
            raise LayerbankError(
                f"{self.path} was trained on {trained}, and this dataset has {given}."
            )
        reads_targets = any(FEATURES[name].kind == "target" for name in self.record.stored_features)
        if reads_targets and not any(column.target_counts.any() for column in columns.values()):
            raise LayerbankError(
                f"{self.path} reads the vectors of targets. Give the dataset a `target` or `spans` column, "
                "or mark the targets in its text and pass --marks."
            )

    def _settled(self, given: Group, chosen: Mapping[str, Any]) -> Group:
        for name, value in chosen.items():
            option = declared(type(given))[name]
            if getattr(given, name) not in (option.default, value):
                raise LayerbankError(
                    f"With --for, the classifier decides {option.flags_for(name)[0]}. Leave that option out."
                )
        return replace(given, **chosen)
