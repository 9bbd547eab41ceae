"""The `extract` job from start to end."""

from __future__ import annotations

import logging
import os
import re
from collections.abc import Sequence
from contextlib import ExitStack

import pandas as pd

from layerbank import cluster
from layerbank.data import Data, read_with
from layerbank.data.table import Dataset
from layerbank.errors import LayerbankError
from layerbank.extract._classifier import Recipe
from layerbank.extract._job import ModelJob, prepare, run
from layerbank.extract.check import loading_for
from layerbank.extract.models.source import Source, resolve
from layerbank.messages import counted, spell_bytes
from layerbank.options import (
    Extracting,
    Features,
    Loading,
    Placing,
    Reading,
    Workers,
    checks_arguments,
    common,
    extracting,
)
from layerbank.options import reading as reading_options
from layerbank.store import StoreLike, as_names, path_of
from layerbank.store.format import LENS, DatasetInfo, text_columns
from layerbank.store.writing import Catalog, Destination, Location, check_new_version, writing
from layerbank.urls import has_unescaped_password

_BAD_ROWS_SHOWN = 50

log = logging.getLogger(__name__)


@checks_arguments
def extract(
    data: Data,
    store: StoreLike,
    models: common.Path | Sequence[common.Path] = (),
    *,
    for_: common.Path | None = None,
    precision: extracting.Precision = "float32",
    random_weights: extracting.RandomWeights = None,
    bos: extracting.Bos = None,
    chat: extracting.Chat = False,
    special_tokens: extracting.SpecialTokens = False,
    pair: extracting.Pair = False,
    window: extracting.Window = None,
    trust_remote_code: extracting.TrustRemoteCode = False,
    device: extracting.Device = None,
    device_map: extracting.DeviceMap = None,
    max_memory: extracting.MaxMemory = None,
    attention: extracting.Attention = None,
    tokens: extracting.Tokens = True,
    masked: extracting.Masked = None,
    pad_states: extracting.PadStates = False,
    surprisal: extracting.Surprisal = False,
    lens: extracting.Lens = False,
    attribution: extracting.Attribution = False,
    sites: extracting.Sites = None,
    layers: extracting.Layers = None,
    dtype: extracting.Dtype = "float16",
    name: extracting.Name = None,
    replace: extracting.Replace = False,
    backend: extracting.Backend = None,
    on_bad_row: extracting.OnBadRow = "stop",
    dry_run: extracting.DryRun = False,
    workers: common.Workers = None,
    scheduler: common.Scheduler = None,
    format: reading_options.Format = None,
    header: reading_options.Header = None,
    columns: reading_options.Columns = None,
    marks: reading_options.Marks = None,
    where: reading_options.Where = None,
    encoding: reading_options.Encoding = None,
    idiomatic: reading_options.Idiomatic = None,
    min_per_label: reading_options.MinPerLabel = None,
    sample_per_idiom: reading_options.SamplePerIdiom = None,
    seed: reading_options.Seed = 0,
    texts: reading_options.Texts = None,
    context: reading_options.Context = None,
) -> pd.DataFrame:
    """Run each model over the texts of `data` that `store` lacks.

    `data`, `name` and the options from `format` on are
    those of `layerbank.data.read`. `data` can also be "STORE#DATASET", a dataset that a store
    holds. `for_` is a saved classifier, which then chooses the model and the features.
    `attention` and `bos` are on by default where the model allows, and True insists on them.

    Returns a row for each model: `model`, `dataset`, `rows` and `skipped` (rows), and what this run
    computed and wrote: `texts`, `tokens`, `bytes` and `seconds`. With `dry_run`, these say what a
    run would do.
    """
    arguments = dict(locals())
    return _extract(
        data,
        store,
        as_names(models),
        for_,
        features=Features.among(arguments),
        loading=Loading.among(arguments),
        running=Extracting.among(arguments),
        placing=Placing.among(arguments),
        reading=Reading.among(arguments),
        workers=Workers(workers, scheduler),
    )


def _extract(
    data: Data,
    store: StoreLike,
    names: Sequence[str],
    for_: common.Path | None,
    *,
    features: Features,
    loading: Loading,
    running: Extracting,
    placing: Placing,
    reading: Reading,
    workers: Workers,
) -> pd.DataFrame:
    if not names and for_ is None:
        raise LayerbankError("Name at least one model with -m, or a classifier with --for.")
    workers = _workers(placing, workers)
    classifier = None if for_ is None else Recipe(for_)

    with writing(path_of(store), running.backend) as destination:
        stored = _stored_dataset(data)
        if classifier and not stored:
            reading = classifier.reading(reading)
        dataset = _read(stored or data, reading, running.name)
        catalog = destination.catalog()
        info = DatasetInfo.of(dataset).joined(catalog.datasets.get(dataset.name), dataset.table)
        columns = text_columns(dataset.table, info)
        check_new_version(
            catalog, info, columns["sentence"], replace=running.replace, from_store=bool(stored)
        )

        if classifier:
            classifier.check(dataset, columns)
            features = classifier.features(features)
            sources = [classifier.source(names, catalog.pins, loading)]
        else:
            sources = [resolve(name, catalog.pins, loading_for(dataset, loading)) for name in names]
        jobs = [
            prepare(source, catalog, features, info, columns, dry_run=running.dry_run)
            for source in _distinct(sources)
        ]
        _check_rows(dataset, jobs, running.on_bad_row)
        for job in jobs:
            _announce(job)
        destination.check_room(sum(job.size for job in jobs))

        if not running.dry_run:
            _check_devices(jobs, placing, workers)
            _pin(sources, destination, catalog)
            destination.claim(catalog, info, columns.values())
            _run_all(jobs, destination, catalog, dataset, placing, workers)
            destination.finish()
    return pd.DataFrame([job.summary for job in jobs])


def _workers(placing: Placing, workers: Workers) -> Workers:
    """Several devices need a local worker each."""
    devices = len(placing.devices)
    if devices == 1:
        return workers
    count = workers.workers or devices
    if workers.scheduler is not None or count < devices:
        raise LayerbankError(
            f"--device {placing.device} starts one local worker for each device. Leave out "
            "--workers and --scheduler; on a cluster, give each worker its GPU with "
            "CUDA_VISIBLE_DEVICES."
        )
    return Workers(count)


def _stored_dataset(data: Data) -> Dataset | None:
    """The dataset that STORE#DATASET names, if `data` has that form."""
    if not isinstance(data, str) or os.path.exists(data):
        return None
    if has_unescaped_password(data):
        Location.parse(data)  # which refuses it, before a # in the password is taken for ours
    # Either part may have a # of its own.
    for mark in re.finditer("(?<=.)#", data):
        location = Location.parse(data[: mark.start()])
        if location.remote or os.path.exists(location.path):
            catalog = Catalog(location.files())
            return catalog.dataset(catalog.choose_dataset(data[mark.end() :]))
    return None


def _read(data: Data, reading: Reading, name: str | None) -> Dataset:
    dataset = read_with(data, reading, name)
    for note in dataset.notes:
        log.info("%s", note)
    if not dataset.name.strip():
        raise LayerbankError("The dataset's name is empty. Give one with --name.")
    if len({bad.row for bad in dataset.bad_rows}) == len(dataset.table):
        # At once, since loading a tokenizer takes seconds.
        faults = [(bad.row, bad.reason) for bad in dataset.bad_rows]
        raise _no_usable_row(dataset, faults)
    return dataset


def _distinct(sources: Sequence[Source]) -> list[Source]:
    """Two names can mean one model."""
    first: dict[str, Source] = {}
    for source in sources:
        first.setdefault(source.id, source)
    return list(first.values())


def _check_rows(dataset: Dataset, jobs: Sequence[ModelJob], on_bad_row: str) -> None:
    faults = sorted({fault for job in jobs for fault in job.skipped.items()})
    if not faults:
        return
    if any(len(job.skipped) == len(dataset.table) for job in jobs):
        raise _no_usable_row(dataset, faults)
    rows = counted(len({row for row, _ in faults}), "row")
    listed = _list_faults(dataset, faults)
    if on_bad_row == "stop":
        raise LayerbankError(
            f"{rows} of {dataset.name!r} cannot be used:\n{listed}\n"
            "Fix them, or pass --on-bad-row skip."
        )
    log.warning("Skipping %s of %r:\n%s", rows, dataset.name, listed)


def _no_usable_row(dataset: Dataset, faults: Sequence[tuple[int, str]]) -> LayerbankError:
    listed = _list_faults(dataset, faults)
    return LayerbankError(f"No row of {dataset.name!r} can be used:\n{listed}")


def _list_faults(dataset: Dataset, faults: Sequence[tuple[int, str]]) -> str:
    """From rows, each with a reason why it cannot be used."""
    ids = dataset.table["id"]
    lines = [f"  id {ids.iat[row]}: {reason}" for row, reason in faults[:_BAD_ROWS_SHOWN]]
    if more := len(faults) - len(lines):
        lines.append(f"  and {more:,} more; see `layerbank data check -m MODEL`")
    return "\n".join(lines)


def _announce(job: ModelJob) -> None:
    """Say how much work a model has, and what makes it costly."""
    label = job.info.label
    if not job.stretches:
        log.info("%s: everything is in the store already.", label)
        return
    work = f"{counted(job.texts, 'text')} to compute, {job.tokens:,} tokens"
    log.info("%s: %s, about %s to write.", label, work, spell_bytes(job.size))
    if job.copies:
        masking = [stretch for stretch in job.stretches if stretch.step.masks_each]
        tokens = sum(int(stretch.costs.sum()) for stretch in masking)
        log.info(
            "%s: surprisal needs a pass for each token, so %s passes. They account for %s of the "
            "tokens to compute, which is %.0f times one pass over the texts.",
            label,
            f"{job.copies:,}",
            f"{tokens:,}",
            tokens / job.scored,
        )
    lens_layers = max(len(stretch.step.need.get(LENS.name, ())) for stretch in job.stretches)
    if lens_layers:
        log.info(
            "%s: the lens runs the head once for each of %s. --layers limits that.",
            label,
            counted(lens_layers, "layer"),
        )


def _check_devices(jobs: Sequence[ModelJob], placing: Placing, workers: Workers) -> None:
    """Refuse a device that this machine lacks before anything is written."""
    if workers.scheduler is None and any(job.has_work for job in jobs):
        for device in placing.devices:
            cluster.choose_device(device)


def _pin(sources: Sequence[Source], destination: Destination, catalog: Catalog) -> None:
    """Record each Hub name's commit first, so that an interrupted run resumes with the same."""
    for source in sources:
        for pin in source.pins:
            if pin.name not in catalog.pins:
                destination.put(pin)


def _run_all(
    jobs: Sequence[ModelJob],
    destination: Destination,
    catalog: Catalog,
    dataset: Dataset,
    placing: Placing,
    workers: Workers,
) -> None:
    with ExitStack() as stack:
        if any(job.has_work for job in jobs):
            destination.begin()
            running = stack.enter_context(cluster.connect(workers.workers, workers.scheduler))
        for job in jobs:
            if job.has_work:
                run(job, destination, running, placing)
                catalog = destination.catalog()
                if job.info.id not in catalog.models or job.lacking(catalog):
                    raise LayerbankError(
                        f"Some features of {job.info.label} were removed from the store during "
                        "this run. Run the command again to compute them."
                    )
            # Last, so that readers meet a dataset's version only when its features are there.
            destination.add_dataset(catalog, job.dataset, dataset.table, [job.record(catalog)])
