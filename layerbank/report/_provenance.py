"""The last section: what each table was computed from."""

from __future__ import annotations

import logging
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import pandas as pd

from layerbank import results
from layerbank.figures import Section, Table

log = logging.getLogger(__name__)


def section(out: Path, names: Iterable[str]) -> Section:
    runs, models, software, bundled = [], [], [], {}
    compact: dict[str, set[str]] = {}
    for name in names:
        for run in results.runs(out, name):
            dataset = run.get("dataset", {})
            if "bundled" in dataset:
                bundled[dataset["name"]] = dataset["bundled"]
            settings = {**run["key"], **run.get("settings", {})}
            runs.append(
                {
                    "table": name,
                    "dataset": dataset.get("name", ""),
                    "hash": dataset.get("hash", "")[:12],
                    "settings": _listed(
                        {k: v for k, v in settings.items() if not k.startswith(("model", "dataset"))}
                    ),
                    "rows left out": ", ".join(f"{n:,} {why}" for why, n in run.get("left_out", {}).items()),
                }
            )
            for model in run.get("models", []):
                if "compact" in model and model["label"] == run["key"].get("model", model["label"]):
                    compact.setdefault(model["label"], set()).update(model["compact"])
            software.append({"analysed with": _listed(run.get("versions", {}))})
            models += [
                {
                    "model": model["label"],
                    "id": model["id"][:12],
                    "revision": (model["revision"] or "")[:12],
                    "precision": model["precision"],
                    "extracted with": _listed(model["versions"]),
                }
                for model in run.get("models", [])
            ]
    tables = {"Models": models, "Runs": runs, "Software": software}
    mixed = [
        f"Mixed results: this folder has runs on different versions of {what}, which cannot be "
        "compared. Run the commands again with another --out."
        for what in results.mixtures(out)
    ]
    for sentence in mixed:
        log.warning("%s", sentence)
    rounded = [
        f"The store had compact values for {label} ({', '.join(sorted(features))}). Rounding moved each of "
        "those vectors by up to 2%, so results that use them differ from those of a float16 store."
        for label, features in compact.items()
    ]
    return Section(
        title="Provenance",
        findings=mixed + rounded + [f"About {name}: {about}." for name, about in bundled.items()],
        intro="What the tables were computed from. The JSON file beside each table has the full record.",
        items=[Table(title, pd.DataFrame(rows).drop_duplicates()) for title, rows in tables.items() if rows],
    )


def _listed(values: Mapping[str, Any]) -> str:
    return ", ".join(
        f"{name} {value}" for name, value in values.items() if value not in (None, "") and value is not False
    )
