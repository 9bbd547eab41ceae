"""Checkpoints of one training: their steps in a table, and which models belong together."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import pandas as pd

from layerbank.store import ModelInfo, View
from layerbank.store.format import parse_model, suffix

LEAST_STEPS = 3  # fewer are shown as any other models are

Steps = Mapping[str, int | None]  # a model's label -> its step
# From a table, and the columns that tell its runs apart, to the lines that a section is to show.
Choice = Callable[[pd.DataFrame, Sequence[str]], pd.DataFrame]


def every_line(table: pd.DataFrame, runs: Sequence[str]) -> pd.DataFrame:
    return table


def with_steps(table: pd.DataFrame, steps: Steps) -> pd.DataFrame:
    """With `step` after `model`, and `step_b` after `model_b`, if any of the models has a step."""
    if all(step is None for step in steps.values()):
        return table
    table = table.drop(columns=["step", "step_b"], errors="ignore")
    for model, step in (("model", "step"), ("model_b", "step_b")):
        if model in table:
            values = pd.array([steps.get(label) for label in table[model]], dtype="Int64")
            table.insert(list(table).index(model) + 1, step, values)
    return table


def in_training_order(views: Sequence[View]) -> list[View]:
    """Each training's checkpoints by step, in the place of the first of them."""
    owners = [view.info.id if view.info.step is None else _key(view.info) for view in views]
    places = {view: owners.index(owner) for view, owner in zip(views, owners, strict=True)}
    return sorted(views, key=lambda view: (places[view], view.info.step or 0))


@dataclass(frozen=True)
class Training:
    """Checkpoints that differ only in their step."""

    name: str
    steps: Mapping[str, int]  # by label, in rising order


def trainings(runs: Iterable[Mapping[str, Any]]) -> list[Training]:
    """Those with at least LEAST_STEPS steps, from the provenance of some runs.

    Models that have a step twice among them are of several trainings, and are left as they are.
    """
    models = {model["label"]: model for run in runs for model in run.get("models", ())}
    members = defaultdict(list)
    for label, model in models.items():
        if model.get("step") is not None:
            members[_key(parse_model(model))].append((model["step"], label))
    kept = {
        key: sorted(checkpoints)
        for key, checkpoints in members.items()
        if len(dict(checkpoints)) == len(checkpoints) >= LEAST_STEPS
    }
    uses = Counter(name for name, _ in kept)
    found = []
    for (name, _), checkpoints in kept.items():
        _, last = checkpoints[-1]
        unique = name if uses[name] == 1 else f"{name} (up to {last})"
        found.append(Training(unique, {label: step for step, label in checkpoints}))
    return found


def _key(info: ModelInfo) -> tuple[str, tuple[object, ...]]:
    """The training's name, and all else that its checkpoints have in common."""
    shared = info.training_id, info.architecture, info.depth, info.width, info.convention
    return (info.training or info.name) + suffix(info), shared
