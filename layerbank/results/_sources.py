"""Where a run came from, and the rule that within one OUT each name means one model or dataset."""

from __future__ import annotations

import os
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Any

from layerbank.errors import LayerbankError
from layerbank.results._tables import ForeignFileError, runs

if TYPE_CHECKING:
    from layerbank.store import View


def origin(views: Sequence[View]) -> dict[str, Any]:
    return {
        "models": [asdict(view.info) for view in views],
        "dataset": {"name": views[0].dataset, "hash": views[0].dataset_hash},
    }


def check_sources(out: Path, records: Sequence[Mapping[str, Any]]) -> None:
    """Lines name their model and dataset, so within one OUT each name must mean one thing."""
    saved = _sources(run for _, run in recorded(out))
    for (kind, name), ids in _sources(records).items():
        if saved.get((kind, name), ids) != ids:
            other = {
                "dataset": f"another version of the dataset {name!r}, which was edited since",
                "model": f"another model labelled {name!r}, with other weights or settings",
            }
            raise LayerbankError(
                f"{out} holds results of {other[kind]}. The tables would mix the two under one "
                "name. Give another --out, or move the earlier results away."
            )


def recorded(out: str | os.PathLike[str]) -> Iterator[tuple[str, dict[str, Any]]]:
    """The provenance of every run in OUT, each with the name of its table."""
    files = sorted(path.name for path in Path(out).glob("*"))
    tables = [name for name in files if name.endswith((".csv", ".parquet"))]
    for name in (name.removesuffix(".json") for name in files if name.endswith(".json")):
        if any(table.startswith((f"{name}.", f"{name}_")) for table in tables):
            with suppress(ForeignFileError):
                yield from ((name, run) for run in runs(out, name))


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
