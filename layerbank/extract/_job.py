"""One model's part of an extraction: its rows are checked, and its work is sized and run."""

from __future__ import annotations

import logging
import math
import os
import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from itertools import pairwise
from typing import TYPE_CHECKING

import numpy as np

from layerbank.cluster import Cluster
from layerbank.extract import _worker
from layerbank.extract._items import Items
from layerbank.extract._limits import check_limits
from layerbank.extract._plan import (
    Pass,
    Plan,
    Stretch,
    chosen_features,
    chosen_layers,
    has_padding,
    plan,
)
from layerbank.extract.check import Survey, without_prompt
from layerbank.extract.models.identity import check_reproducible, identify, load_tokenizer, outline
from layerbank.extract.models.source import Source
from layerbank.messages import progress
from layerbank.options import Features, Placing
from layerbank.store.format import (
    ATTRIBUTION,
    Column,
    DatasetInfo,
    Extraction,
    ModelInfo,
    Need,
    distinct_cells,
    feature_named,
    labelled,
    plain_label,
    vocabulary_path,
)
from layerbank.store.writing import Catalog, Destination

if TYPE_CHECKING:
    from layerbank.extract.models.tokenizer import Tokenizer

# Texts are sorted within stretches of the table. That wastes next to no padding, and keeps
# neighbouring rows in few segments, so an analysis that reads blocks of rows does not read the
# whole store for each.
_STRETCH = 8192
_LEAST_SHARED = (
    0.15  # of the characters. With less in shared prefixes, wider rows would cost the gain.
)
# The task of a worker that dies is run again from its start, so this is the most that its death
# wastes.
_TASK_SECONDS = 45
_FIRST_TASK_TOKENS = 4096
_TASKS_PER_WORKER = 4

log = logging.getLogger(__name__)


@dataclass
class ModelJob:
    """What one model is to compute, and afterwards what it did."""

    source: Source
    info: ModelInfo
    options: Features
    dataset: DatasetInfo
    columns: dict[str, Column]
    wanted: Need
    skipped: dict[int, str]
    pad_length: int = 0
    is_new: bool = False
    stretches: list[Stretch] = field(default_factory=list)
    texts: int = 0
    tokens: int = 0
    copies: int = 0  # for surprisal, each with one token masked
    scored: int = 0  # the tokens of the texts that are so copied
    size: int = 0
    seconds: float = 0.0

    @property
    def has_work(self) -> bool:
        return bool(self.stretches) or self.is_new

    @property
    def kept(self) -> np.ndarray:
        return ~np.isin(np.arange(self.dataset.rows), list(self.skipped))

    def record(self, catalog: Catalog) -> Extraction:
        """What was asked for, less any feature that some rows get from its source."""

        def is_stored(name: str) -> bool:
            keys = distinct_cells(self.columns, feature_named(name).kind, self.kept).keys
            need = {name: self.wanted[name]}
            return (
                not catalog.coverage(self.info.id).missing(keys, need, self.options.dtype)[1].any()
            )

        features = tuple(
            name for name in self.wanted if not feature_named(name).source or is_stored(name)
        )
        dataset = self.dataset
        layers = chosen_layers(self.options, self.info)
        skipped = tuple(sorted(self.skipped.items()))
        texts = tuple(self.columns)
        return Extraction(
            self.info.id,
            dataset.name,
            dataset.table,
            features,
            layers,
            self.options.dtype,
            skipped,
            texts,
        )

    @property
    def summary(self) -> dict[str, object]:
        return {
            "model": self.info.label,
            "dataset": self.dataset.name,
            "rows": self.dataset.rows,
            "skipped": len(self.skipped),
            "texts": self.texts,
            "tokens": self.tokens,
            "bytes": self.size,
            "seconds": self.seconds,
        }

    def lacking(self, catalog: Catalog) -> Plan:
        coverage = catalog.coverage(self.info.id)
        return plan(
            coverage, self.columns, self.kept, self.wanted, self.options.dtype, self.pad_length
        )

    def measure_padding(self, catalog: Catalog, survey: Survey | None = None) -> None:
        if has_padding(self.wanted):
            keys = distinct_cells(self.columns, "pad", self.kept).keys
            stored = catalog.coverage(self.info.id).token_counts(keys)
            new = survey.counts(keys[stored < 0])[:, 1] if survey else stored
            self.pad_length = int(max(stored.max(initial=0), new.max(initial=0)))


def prepare(
    source: Source,
    catalog: Catalog,
    options: Features,
    dataset: DatasetInfo,
    columns: dict[str, Column],
    *,
    dry_run: bool,
) -> ModelJob:
    """Loads no weights, and no tokenizer if the store says that nothing is missing."""
    source, tokenizer = identify(source, catalog.models, scores=options.surprisal)

    def start(info: ModelInfo) -> tuple[ModelJob, Plan]:
        skipped = without_prompt(columns, source.options) | catalog.skipped(info.id, dataset)
        job = ModelJob(
            source,
            info,
            options,
            dataset,
            columns,
            chosen_features(options, info, columns),
            skipped,
        )
        job.measure_padding(catalog)
        return job, job.lacking(catalog)

    known = catalog.models.get(source.id)
    is_new = known is None or vocabulary_path(known.id) not in catalog.files.list("vocabularies")
    if known:
        job, lacking = start(known)
        if not lacking and not is_new:
            return job

    tokenizer = tokenizer or load_tokenizer(source)
    check_reproducible(tokenizer)
    if not known:
        job, lacking = start(_newcomer(tokenizer, catalog))
    scores = any(step.reads("head") for step in lacking)
    survey = Survey(tokenizer, job.info.label, scores=scores)
    for items in lacking.values():
        survey.add(items)
    job.is_new = is_new
    skipped = survey.skipped(job.columns)
    if skipped or has_padding(job.wanted):
        job.skipped = skipped | job.skipped
        job.measure_padding(catalog, survey)
        lacking = job.lacking(catalog)
        for items in lacking.values():
            survey.add(items.take(~survey.has(items.keys)))
    survey.remark(job.columns, job.kept)
    if lacking:
        keys = np.sort(np.concatenate([items.keys for items in lacking.values()]))
        job.texts = 1 + int(np.count_nonzero(keys[1:] != keys[:-1]))
    if any(step.reads("head") for step in lacking):
        tokenizer.check_scoring()
        job.source = replace(source, with_head=True)
        # A real run finds out by loading the weights.
        if dry_run and (source.local or not tokenizer.saved_with_head):
            from layerbank.extract.models.weights import check_checkpoint

            check_checkpoint(job.source, tokenizer.checkpoint)
    site_widths = _site_widths(source, tokenizer, lacking)
    for step, items in lacking.items():
        for part in [step] if tokenizer.causal else step.split():
            _schedule(job, survey, replace(part, site_widths=site_widths), items)
    return job


def _newcomer(tokenizer: Tokenizer, catalog: Catalog) -> ModelInfo:
    """The record of a model that the store lacks, under the label that it will have there."""
    info = labelled(outline(tokenizer), catalog.models.values())
    usual = plain_label(info)
    holder = next((other for other in catalog.models.values() if other.label == usual), None)
    if holder and holder.legacy and holder.revision == info.revision:
        can_extend = info.bos and not tokenizer.was_run_wrongly
        log.warning(
            "The store's %s is from before 2.0, which ran it in another way, and stays as it is. "
            "This run adds the model anew (%s), as %s.%s",
            holder.label,
            info.convention,
            info.label,
            " To add vectors to the old one instead, pass --no-bos." if can_extend else "",
        )
    elif info.label != usual:
        log.info("In this store, -m %s is called %s.", tokenizer.source.spelt, info.label)
    return info


def _site_widths(
    source: Source, tokenizer: Tokenizer, lacking: Plan
) -> tuple[tuple[str, int], ...]:
    names = {name for step in lacking for name in step.need}
    wanted = sorted({feature_named(name).site for name in names} - {"hidden"})
    if not wanted and ATTRIBUTION.name not in names:
        return ()
    from layerbank.extract.models.sites import widths

    flag = "--site" if wanted else "--attribution"
    return tuple(widths(source, tokenizer.checkpoint, wanted or ["heads", "mlp_out"], flag).items())


def _schedule(job: ModelJob, survey: Survey, step: Pass, items: Items) -> None:
    counts = survey.counts(items.keys)
    lengths, stored, in_text = counts.T
    costs = step.costs(job.info, counts)
    check_limits(job.info, survey.tokenizer, step, lengths, step.pads(stored))
    job.size += int(step.sizes(job.info, stored, items.target_counts).sum())
    if step.masks_each:
        job.copies += int(in_text.sum())
        job.scored += int(lengths.sum())
    can_share = job.info.causal and not step.length
    every = np.arange(len(items))
    if can_share:  # by row, so that the texts which follow one context are in one stretch
        every = np.argsort(items.cells.rows[items.starts], kind="stable")
    for chosen in np.array_split(every, math.ceil(len(items) / _STRETCH)):
        by_start = _sharing_order(job.info, items.take(chosen)) if can_share else None
        order = chosen[by_start or np.argsort(-lengths[chosen], kind="stable")]
        sharing = replace(step, shares=bool(by_start))
        inputs = items.take(order).inputs()
        job.stretches.append(Stretch(sharing, inputs, survey.tables(inputs.keys), costs[order]))
        job.tokens += int(costs[order].sum())


def _sharing_order(info: ModelInfo, items: Items) -> list[int] | None:
    """Alphabetical order, if the items start alike often enough, as all do in a template."""
    # A comparison of the first characters is enough, and keeps long texts out of memory.
    inputs = [(item.context + item.text)[:8192] for some in items.in_portions() for item in some]
    order = sorted(range(len(inputs)), key=inputs.__getitem__)
    neighbours = pairwise(inputs[number] for number in order)
    shared = sum(len(os.path.commonprefix(pair)) for pair in neighbours)  # noqa: RUF071  (no paths)
    is_worth_it = info.chat or shared >= _LEAST_SHARED * sum(map(len, inputs))
    return order if len(order) > 1 and is_worth_it else None


class _Tasks:
    """Cuts the work into tasks as they are needed, sized by the speed of the last one to finish."""

    def __init__(self, job: ModelJob, workers: int) -> None:
        self._stretches = job.stretches
        self._most = math.ceil(job.tokens / (workers * _TASKS_PER_WORKER))
        self._tokens = min(_FIRST_TASK_TOKENS, self._most)

    def learn(self, done: _worker.Done) -> None:
        self._tokens = min(int(_TASK_SECONDS * done.tokens / done.seconds) + 1, self._most)

    def __iter__(self) -> Iterator[list[Stretch]]:
        work = []
        held = 0
        for stretch in self._stretches:
            start = 0
            while start < len(stretch.inputs):
                stop = (
                    start
                    + int(np.searchsorted(np.cumsum(stretch.costs[start:]), self._tokens - held))
                    + 1
                )
                work.append(stretch.part(slice(start, stop)))
                start = stop
                held = held + int(work[-1].costs.sum())
                if held >= self._tokens:
                    yield work
                    work = []
                    held = 0
        if work:
            yield work


def run(job: ModelJob, destination: Destination, cluster: Cluster, placing: Placing) -> None:
    """Compute what is missing, and set the job's size and seconds to what they turned out to be."""
    source = job.source
    folder = destination.segment_folder
    steps = list(dict.fromkeys(stretch.step for stretch in job.stretches))
    try:
        ((info, vocabulary, device),) = cluster.map(_worker.describe, [(source, placing, steps)])
        if job.is_new:
            info = replace(info, label=job.info.label)
            job.info = destination.add_model(destination.catalog(), info, vocabulary)
        start = time.perf_counter()
        job.size = 0
        with progress(f"{job.info.label} on {device}", job.tokens, "tokens") as advance:
            if cluster.client is None:
                # One task, so that writing overlaps computing from start to end.
                (done,) = cluster.map(
                    _worker.run, [(source, placing, job.info, folder, job.stretches, advance)]
                )
                job.size = done.size
            else:
                tasks = _Tasks(job, cluster.size)
                for _, done in cluster.run(
                    _worker.run, ((source, placing, job.info, folder, work) for work in tasks)
                ):
                    tasks.learn(done)
                    advance(done.tokens)
                    job.size += done.size
        job.seconds = time.perf_counter() - start
        job.stretches = []  # their tokens make room for the check of what was written
    finally:
        _worker.release()
        if cluster.client is not None and cluster.client.status == "running":
            # A scheduler that has gone must not hide the first error.
            with suppress(OSError):
                cluster.client.run(_worker.release, on_error="ignore")
