"""Result tables as the report reads them, with each line's study and system in words."""

from __future__ import annotations

from collections.abc import Hashable, Mapping
from pathlib import Path
from typing import Any

import pandas as pd

from layerbank import results
from layerbank.classify._evaluate import evaluate
from layerbank.classify._tables import SYSTEM
from layerbank.classify.baselines import TITLES
from layerbank.classify.probes.likeness import COSINE, OVERLAP
from layerbank.classify.task import Task
from layerbank.options import options_of

_DEFAULTS = results.key_of(options_of(evaluate), {})
_KEYS = ["dataset", *SYSTEM, *_DEFAULTS]
# Systems that share these can be compared.
STUDY = ["dataset", "label", "split", "group", "where", "numeric"]
_SEARCHES = {"exhaustive": "exhaustive", "average": "mean of layers", "upper": "upper layers"}

Line = Mapping[Hashable, Any]


def load(out: Path, name: str) -> pd.DataFrame | None:
    """With its keys as text, or as True and False, whatever the file made of them."""
    table = results.load(out, name)
    if table is None:
        return None
    keys = table.filter([*_KEYS, *(f"{key}_b" for key in SYSTEM)]).columns
    return as_text(table, [key for key in keys if not isinstance(_DEFAULTS.get(key), bool)])


def as_text(table: pd.DataFrame, columns: list[str]) -> pd.DataFrame:
    return table.assign(**{column: table[column].fillna("").astype(str) for column in columns})


def named(table: pd.DataFrame) -> pd.DataFrame:
    """Add `task`, `score`, `study` and `system`. Layers and seeds are named where they differ."""
    lines = table.to_dict("records")
    tasks = [Task.of(line["numeric"], line["per_word"]) for line in lines]
    table = table.assign(
        study=list(map(_study, lines)),
        system=list(map(system_name, lines)),
        baseline=[TITLES.get(line["probe"], "") for line in lines],
        task=tasks,
        measure=[task.answer.title for task in tasks],
        score=[line[task.answer.score] for line, task in zip(lines, tasks, strict=True)],
    )
    alike = table.groupby(["study", "model", "system"])
    for column in ("layers", "seeds"):
        differs = alike[column].transform("nunique") > 1
        table.loc[differs, "system"] += f", {column} " + table.loc[differs, column]
    return table


def lines_of(table: pd.DataFrame, systems: pd.DataFrame) -> pd.DataFrame:
    """The lines of some `named` systems, in their order and with their names."""
    return systems[[*_KEYS, "study", "system", "baseline", "task"]].merge(table)


def system_name(line: Line, suffix: str = "") -> str:
    """`suffix` picks the second system of a test."""
    probe = line[f"probe{suffix}"]
    features = line[f"features{suffix}"]
    if features and line["site"] != "hidden":
        features += f" at {line['site']}"
    words = [probe, features]
    if line["split"] != "transfer":
        words.append(_SEARCHES.get(line[f"layer_search{suffix}"], ""))
    if line["balance"] and (probe not in TITLES or probe in (COSINE.name, OVERLAP.name)):
        words.append("balanced")
    if probe not in TITLES and line["fixed_penalty"]:
        words.append(f"penalty {line['fixed_penalty']}")
    if not line["refit"]:
        words.append("not refitted")
    return ", ".join(filter(None, words))


def _study(line: Line) -> str:
    study = line["dataset"]
    if line["label"] != "label":
        study = f"{line['label']} in {study}"
    if line["where"]:
        study += f" ({line['where']})"
    if line["numeric"]:
        study += " as a number"
    study += f", {line['split']}"
    if line["group"] and (line["group"], line["split"]) != ("idiom", "zero-shot"):
        study += f" by {line['group']}"
    return study
