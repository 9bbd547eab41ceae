"""Where a run came from, and the rule that within one OUT each name means one model or dataset."""

from __future__ import annotations

import os
import platform
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict
from importlib import metadata
from pathlib import Path
from typing import TYPE_CHECKING, Any

from layerbank.data.bundled import BUNDLED, is_bundled
from layerbank.data.table import as_values
from layerbank.errors import LayerbankError
from layerbank.options import Where
from layerbank.results._tables import runs

if TYPE_CHECKING:
    from layerbank.store import View


def provenance(views: Sequence[View], **settings: Any) -> dict[str, Any]:
    """What a reader needs to repeat a run: the models, the dataset's hash, versions and settings."""
    from layerbank.store.bulk import compact_features

    versions = {"python": platform.python_version()}
    for package in ("layerbank", "numpy", "scipy", "pandas"):
        with suppress(metadata.PackageNotFoundError):
            versions[package] = metadata.version(package)
    record = origin(views)
    for view, model in zip(views, record["models"], strict=True):
        if features := compact_features(view):
            model["compact"] = features
    if is_bundled(views[0].dataset, views[0].table["sentence"]):
        record["dataset"]["bundled"] = BUNDLED[views[0].dataset]
    return {**record, "settings": settings, "versions": versions}


def where_text(where: Where | None) -> str:
    """A row selection as the `where` column spells it, the same in whatever order it was given."""
    return "; ".join(
        f"{column}={','.join(sorted(as_values(values)))}" for column, values in sorted((where or {}).items())
    )


def origin(views: Sequence[View]) -> dict[str, Any]:
    return {
        "models": [asdict(view.info) for view in views],
        "dataset": {"name": views[0].dataset, "hash": views[0].dataset_hash},
    }


def check_sources(out: Path, records: Sequence[Mapping[str, Any]]) -> None:
    """Lines name their model and dataset, so within one OUT each name must mean one thing."""
    saved = _sources(_saved_runs(out)) if records else {}
    for (kind, name), ids in _sources(records).items():
        if saved.get((kind, name), ids) != ids:
            other = {
                "dataset": f"another version of the dataset {name!r}, which has been edited since",
                "model": f"another model labelled {name!r}, with other weights or settings",
            }
            raise LayerbankError(
                f"{out} holds results of {other[kind]}. The tables would mix the two under one name. "
                "Give another --out, or move the earlier results away."
            )


def mixtures(out: str | os.PathLike[str]) -> list[str]:
    """The names that stand for two things in OUT, which releases without the check allowed."""
    return [
        f"the {kind} {name!r}" for (kind, name), ids in _sources(_saved_runs(out)).items() if len(ids) > 1
    ]


def recorded(out: str | os.PathLike[str]) -> Iterator[tuple[str, dict[str, Any]]]:
    """The provenance of every run in OUT, each with the name of its table."""
    files = sorted(path.name for path in Path(out).glob("*"))
    tables = [name for name in files if name.endswith((".csv", ".parquet"))]
    for name in (name.removesuffix(".json") for name in files if name.endswith(".json")):
        if any(table.startswith((f"{name}.", f"{name}_")) for table in tables):
            with suppress(LayerbankError):  # the user's own file
                yield from ((name, run) for run in runs(out, name))


def _saved_runs(out: str | os.PathLike[str]) -> list[dict[str, Any]]:
    return [run for _, run in recorded(out)]


def _sources(records: Iterable[Mapping[str, Any]]) -> dict[tuple[str, str], set[str]]:
    """The hashes or ids that each name of a dataset or model stands for in these runs."""
    sources = defaultdict(set)
    for record in records:
        if dataset := record.get("dataset"):
            sources["dataset", dataset["name"]].add(dataset["hash"])
        key = record.get("key", {})
        for model in record.get("models", ()):
            if "model" not in key or model["label"] in (key["model"], key.get("model_b")):
                sources["model", model["label"]].add(model["id"])
    return sources
