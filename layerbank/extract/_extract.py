"""The `extract` job from start to end."""

from __future__ import annotations

import dataclasses
import logging
import os
from collections import Counter
from collections.abc import Sequence
from contextlib import ExitStack
from typing import Any

import numpy as np
import pandas as pd

from layerbank import cluster
from layerbank.data import Data, read_with
from layerbank.data.table import LATER_TEXTS, Dataset, header_key
from layerbank.errors import LayerbankError
from layerbank.extract._classifier import Recipe
from layerbank.extract._job import ModelJob, prepare, run
from layerbank.extract.check import loading_for
from layerbank.extract.models.source import resolve
from layerbank.messages import counted, spell_bytes
from layerbank.options import Extracting, Features, Loading, Placing, Reading, Workers, takes
from layerbank.store import StoreLike, path_of
from layerbank.store.format import LENS, Column, DatasetInfo, Pin, text_columns
from layerbank.store.writing import Catalog, Destination, Location, same_texts, writing
from layerbank.urls import has_unescaped_password

_BAD_ROWS_SHOWN = 50
_MOST_ROWS_LOST = 0.1  # the share of a stored dataset that a new version may drop unasked

log = logging.getLogger(__name__)


@takes(Features, Loading, Placing, Extracting, Workers, Reading)
def extract(
    data: Data,
    store: StoreLike,
    models: str | os.PathLike[str] | Sequence[str | os.PathLike[str]] = (),
    *,
    for_: str | os.PathLike[str] | None = None,
    **given: Any,
) -> pd.DataFrame:
    """Run each model over the texts of `data` that `store` lacks. docs/extraction.md explains the options.

    `data`, `name` and the options from `format` on are those of `layerbank.data.read`. `data` can also be
    "STORE#DATASET", a dataset that a store holds. `for_` is a saved classifier, which then chooses the model
    and the features.

    Returns one row a model: `model`, `dataset`, `rows`, `skipped` (rows), and what this run computed and
    wrote: `texts`, `tokens`, `bytes` and `seconds`. With `dry_run`, these say what a run would do.
    """
    models = [models] if isinstance(models, str | os.PathLike) else list(models)
    if not models and for_ is None:
        raise LayerbankError("Name at least one model with -m, or a classifier with --for.")
    features, loading, running = Features.among(given), Loading.among(given), Extracting.among(given)
    placing, reading = Placing.among(given), Reading.among(given)
    spread = _workers(placing, Workers.among(given))
    classifier = None if for_ is None else Recipe(for_)

    with writing(path_of(store), running.backend) as destination:
        stored = _stored(data)
        if classifier and not stored:
            reading = classifier.reading(reading)
        dataset = read_with(stored or data, reading, running.name)
        for note in dataset.notes:
            log.info("%s", note)
        catalog = destination.catalog()
        info = DatasetInfo.of(dataset).joined(catalog.datasets.get(dataset.name))
        cells = text_columns(dataset.table, info)
        _check_name(catalog, info, cells, running.replace, from_store=stored is not None)

        if classifier:
            classifier.check(dataset, cells)
            features = classifier.features(features)
            sources = [classifier.source(models, catalog.pins, loading)]
        else:
            sources = [resolve(model, catalog.pins, loading_for(dataset, loading)) for model in models]
        distinct = {source.id: source for source in reversed(sources)}
        optional = _unnamed(reading)
        jobs = [
            prepare(source, catalog, features, info, cells, optional, dry_run=running.dry_run)
            for source in sources
            if distinct.pop(source.id, None)
        ]
        # A column that no model took stays a column of the user's own.
        taken = tuple(name for name in info.texts if any(name in job.columns for job in jobs))
        for job in jobs:
            job.dataset = dataclasses.replace(info, texts=taken).joined(catalog.datasets.get(info.name))
        _check_rows(dataset, jobs, running.on_bad_row)
        _announce(jobs, destination)
        if not running.dry_run:
            if spread.scheduler is None and any(job.has_work for job in jobs):
                for device in placing.devices:
                    cluster.choose_device(device)
            # First, so that an interrupted run resumes with the same commits.
            for source in sources:
                if not source.local and source.spelt not in catalog.pins:
                    destination.put(Pin(source.spelt, source.revision))
            destination.claim(catalog, info, cells.values())
            _run_all(jobs, destination, catalog, dataset, placing, spread)
            destination.finish()
    return pd.DataFrame([job.summary for job in jobs])


def _workers(placing: Placing, spread: Workers) -> Workers:
    if len(devices := placing.devices) == 1:
        return spread
    if spread.scheduler is not None or (spread.workers or len(devices)) < len(devices):
        raise LayerbankError(
            f"--device {placing.device} starts one local worker for each device. Leave out --workers and "
            "--scheduler; on a cluster, give each worker its GPU with CUDA_VISIBLE_DEVICES."
        )
    return Workers(spread.workers or len(devices))


def _unnamed(reading: Reading) -> list[str]:
    """Those of LATER_TEXTS that --text does not name, by our name or by the user's header."""
    named, headers = set(map(header_key, reading.texts or ())), reading.columns or {}
    return [
        name for name in LATER_TEXTS if not named & {header_key(name), header_key(headers.get(name, name))}
    ]


def _stored(data: Data) -> Dataset | None:
    """The dataset that STORE#DATASET names, if `data` has that form."""
    if not isinstance(data, str) or os.path.isfile(data):
        return None
    if has_unescaped_password(data):
        Location.parse(data)  # which refuses it, before a # in the password is taken for ours
    for position in (position for position, character in enumerate(data) if character == "#" and position):
        location = Location.parse(data[:position])
        if (location.remote or os.path.exists(location.path)) and not os.path.exists(data):
            catalog = Catalog(location.files())
            return catalog.dataset(catalog.choose_dataset(data[position + 1 :]))
    return None


def _check_name(
    catalog: Catalog, dataset: DatasetInfo, texts: dict[str, Column], replace: bool, *, from_store: bool
) -> None:
    if not dataset.name.strip():
        raise LayerbankError("The dataset's name is empty. Give one with --name.")
    old = catalog.datasets.get(dataset.name)
    if old is None or same_texts(old, dataset):
        return
    if not replace:
        lost = _rows_lost(catalog.stored_table(old).columns["sentence"], texts["sentence"])
        # A table that came from a store may have no file to be restored from.
        if from_store or lost > _MOST_ROWS_LOST * old.rows:
            problem = "that differs from this one"
            if lost:
                problem = f"and this one lacks {lost:,} of its {counted(old.rows, 'row')}"
            raise LayerbankError(
                f"The store has a dataset {dataset.name!r} {problem}. Give this one another name "
                "with --name, or replace the stored one with --replace."
            )
    rows = f"{counted(dataset.rows, 'row')}, and the stored one has {old.rows:,}"
    log.info("This is a new version of dataset %r. It has %s.", old.name, rows)


def _rows_lost(old: Column, new: Column) -> int:
    """How many old rows have no new row with the same text, in the same context."""

    def counts(column: Column) -> Counter[bytes]:
        return Counter(column.keys("text", np.arange(len(column.texts))).tolist())

    return (counts(old) - counts(new)).total()


def _check_rows(dataset: Dataset, jobs: Sequence[ModelJob], on_bad_row: str) -> None:
    faults = sorted({fault for job in jobs for fault in job.skipped.items()})
    if not faults:
        return
    ids = dataset.table["id"]
    lines = [f"  id {ids.iat[row]}: {reason}" for row, reason in faults[:_BAD_ROWS_SHOWN]]
    if len(faults) > _BAD_ROWS_SHOWN:
        lines.append(f"  and {len(faults) - _BAD_ROWS_SHOWN:,} more; see `layerbank data check -m MODEL`")
    rows, listed = counted(len({row for row, _ in faults}), "row"), "\n".join(lines)
    if any(len(job.skipped) == len(ids) for job in jobs):
        raise LayerbankError(f"No row of {dataset.name!r} can be used:\n{listed}")
    if on_bad_row == "stop":
        raise LayerbankError(
            f"{rows} of {dataset.name!r} cannot be used:\n{listed}\nFix them, or pass --on-bad-row skip."
        )
    log.warning("Skipping %s of %r:\n%s", rows, dataset.name, listed)


def _announce(jobs: Sequence[ModelJob], destination: Destination) -> None:
    for job in jobs:
        if job.stretches:
            work = f"{counted(job.texts, 'text')} to compute, {job.tokens:,} tokens"
            log.info("%s: %s, about %s to write.", job.info.label, work, spell_bytes(job.size))
            if job.copies:
                tokens = sum(int(stretch.costs.sum()) for stretch in job.stretches if stretch.step.masks_each)
                log.info(
                    "%s: surprisal needs a pass for each token, so %s passes. They account for %s of the "
                    "tokens to compute, which is %.0f times one pass over the texts.",
                    job.info.label,
                    f"{job.copies:,}",
                    f"{tokens:,}",
                    tokens / job.scored,
                )
            if lensed := max(len(stretch.step.need.get(LENS.name, ())) for stretch in job.stretches):
                passes = counted(lensed, "layer")
                log.info(
                    "%s: the lens runs the head once for each of %s. --layers limits that.",
                    job.info.label,
                    passes,
                )
        else:
            log.info("%s: everything is in the store already.", job.info.label)
    destination.check_room(sum(job.size for job in jobs))


def _run_all(
    jobs: Sequence[ModelJob],
    destination: Destination,
    catalog: Catalog,
    dataset: Dataset,
    placing: Placing,
    spread: Workers,
) -> None:
    with ExitStack() as stack:
        if any(job.has_work for job in jobs):
            destination.begin()
            running = stack.enter_context(cluster.connect(spread.workers, spread.scheduler))
        for job in jobs:
            if job.has_work:
                run(job, destination, running, placing)
                catalog = destination.catalog()
                if job.info.id not in catalog.models or job.lacking(catalog):
                    raise LayerbankError(
                        f"Some features of {job.info.label} were removed from the store during this run. "
                        "Run the command again to compute them."
                    )
            # Last, so that readers meet a dataset, or its new version, only when its features are there.
            destination.add_dataset(catalog, job.dataset, dataset.table, [job.record(catalog)])
