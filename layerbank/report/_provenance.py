"""The last section: what each table was computed from."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from layerbank import results
from layerbank.figures import Section, Table
from layerbank.messages import counted, spell_layers
from layerbank.results.checkpoints import trainings

Record = Mapping[str, Any]  # one run's provenance

_MOST_OPEN_LINES = 15
_NOTES = {
    "Models": "id stands for the weights with their settings, and revision for the weights alone. "
    "precision is the type of number that the model ran in.",
    "Runs": "hash stands for the dataset's contents. Among the settings, any group says what the "
    "rows of one group have in common.",
}


def section(out: Path, names: Iterable[str]) -> Section:
    named = [(name, run) for name in names for run in results.runs(out, name)]
    runs = [run for _, run in named]
    tables = {
        "Models": [_model_line(model) for model in _models(runs)],
        "Runs": [_run_line(name, run) for name, run in named],
        "Software": [{"analysed with": _listed(run.get("versions", {}))} for run in runs],
    }
    items = [_table(title, lines) for title, lines in tables.items() if lines]
    of_models = _once_a_training(_conventions(runs) + _derived(runs) + _rounding(runs), runs)
    return Section(
        title="Provenance",
        intro="What the tables were computed from. The JSON file beside each table has the full "
        "record.",
        items=items,
        findings=_trainings(runs) + of_models + _bundled_sets(runs),
    )


def _table(title: str, lines: list[dict[str, Any]]) -> Table:
    table = pd.DataFrame(lines).drop_duplicates()
    return Table(title, table, _NOTES.get(title, ""), folded=len(table) > _MOST_OPEN_LINES)


def warnings(out: Path, names: Iterable[str]) -> list[str]:
    """What the commands warned of when they wrote these tables, each with its dataset."""
    found = []
    runs = [(name, run) for name in names for run in results.runs(out, name)]
    for name, run in runs:
        dataset = run.get("dataset", {}).get("name", name)
        found += [f"Warning ({dataset}): {sentence}" for sentence in run.get("warnings", [])]
    return _once_a_training(found, [run for _, run in runs])


def _once_a_training(sentences: Iterable[str], runs: Sequence[Record]) -> list[str]:
    """Of sentences that differ only in their checkpoint, one stands for all."""
    revisions = {model["label"]: model["revision"] for model in _models(runs)}
    owners = {}
    for training in trainings(runs):
        for label in training.steps:
            owners[label] = owners[revisions[label]] = training.name
    longest_first = sorted(owners, key=len, reverse=True)
    checkpoint = re.compile("|".join(map(re.escape, longest_first)))
    alike = defaultdict(list)
    for sentence in dict.fromkeys(sentences):
        general = checkpoint.sub(lambda found: owners[found[0]], sentence) if owners else sentence
        alike[general].append(sentence)
    return [
        f"{last} The same holds for {counted(len(others), 'other checkpoint')}." if others else last
        for *others, last in alike.values()
    ]


def _models(runs: Iterable[Record]) -> list[Record]:
    """Those whose lines are still in the tables."""
    models = []
    for run in runs:
        for model in run.get("models", []):
            if model["label"] == run["key"].get("model", model["label"]):
                models.append(model)
    return models


def _model_line(model: Record) -> dict[str, str]:
    return {
        "model": model["label"],
        "id": model["id"][:12],
        "revision": (model["revision"] or "")[:12],
        "precision": model["precision"],
        "extracted with": _listed(model["versions"]),
    }


def _run_line(name: str, run: Record) -> dict[str, Any]:
    dataset = run.get("dataset", {})
    settings = {
        option: value
        for option, value in {**run["key"], **run.get("settings", {})}.items()
        if not option.startswith(("model", "dataset"))
    }
    left_out = ", ".join(f"{n:,} {why}" for why, n in run.get("left_out", {}).items())
    return {
        "table": name,
        "dataset": dataset.get("name", ""),
        "hash": dataset.get("hash", "")[:12],
        "settings": _listed(settings),
        "rows used": run.get("rows"),
        "rows left out": left_out,
    }


def _trainings(runs: Iterable[Record]) -> list[str]:
    sentences = []
    for training in trainings(runs):
        (first, start), *_, (last, end) = training.steps.items()
        sentences.append(
            f"Training {training.name}: {counted(len(training.steps), 'checkpoint')}, from step "
            f"{start:,} ({first}) to step {end:,} ({last})."
        )
    return sentences


def _conventions(runs: Iterable[Record]) -> list[str]:
    """How each model's texts were framed, which moves a causal model's figures."""
    framed = {model["label"]: model["convention"] for model in _models(runs)}
    return [f"{label} read each text with: {convention}." for label, convention in framed.items()]


def _derived(runs: Iterable[Record]) -> list[str]:
    layers = defaultdict(set)
    for model in _models(runs):
        for made in model.get("derived", ()):
            weights = f" (weights {made['sha256'][:12]})" if made["sha256"] else ""
            sentence = (
                f"The site {made['site']} of {model['label']}: {made['function']}{weights}, "
                f"applied to the site {made['source']}"
            )
            layers[sentence].add(made["layer"])
    return [
        f"{sentence} at {'layers' if len(some) > 1 else 'layer'} {spell_layers(some)}."
        for sentence, some in layers.items()
    ]


def _rounding(runs: Iterable[Record]) -> list[str]:
    compact: dict[str, set[str]] = {}
    for model in _models(runs):
        if "compact" in model:
            compact.setdefault(model["label"], set()).update(model["compact"])
    return [
        f"The store had compact values for {label} ({', '.join(sorted(features))}). Rounding moved "
        "each of those vectors by up to 2%, so results that use them differ from those of a "
        "float16 store."
        for label, features in compact.items()
    ]


def _bundled_sets(runs: Iterable[Record]) -> list[str]:
    datasets = [run.get("dataset", {}) for run in runs]
    about = {dataset["name"]: dataset["bundled"] for dataset in datasets if "bundled" in dataset}
    return [f"About {name}: {text}." for name, text in about.items()]


def _listed(values: Mapping[str, Any]) -> str:
    return ", ".join(
        f"{name} {value}"
        for name, value in values.items()
        if value not in (None, "") and value is not False
    )
