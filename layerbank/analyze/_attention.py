"""How much attention the rest of the sentence pays to a word, in an idiom and used literally."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from layerbank import stats
from layerbank.analyze.shared import _uses
from layerbank.analyze.shared._job import Analysis, Job, Location, NotApplicableError, Settings, run
from layerbank.analyze.shared._tables import Part, columns_of, identify
from layerbank.analyze.shared._vectors import blocks
from layerbank.options import Where

if TYPE_CHECKING:
    from layerbank.store import Store, View


@dataclass(frozen=True)
class Roles:
    """Which tokens of one text column are the target, and which are queries."""

    column: str
    offsets: np.ndarray  # [row + 1]
    target: np.ndarray  # [all tokens] bool
    query: np.ndarray  # [all tokens] bool
    queries: np.ndarray  # [row] their number
    position: np.ndarray  # [row] the mean place of the target's tokens, from 0 (first token) to 1 (last)
    # For each reach of the model's layers, [row]: what the target would get if each query attended evenly
    # to all that it can see.
    uniform: dict[int | None, np.ndarray]

    @classmethod
    def of(cls, view: View) -> Roles:
        offsets = view.offsets
        target, query = np.zeros((2, offsets[-1]), bool)
        queries, position = np.zeros(len(view), int), np.zeros(len(view))
        uniform = {reach: np.full(len(view), np.nan) for reach in view.info.reach or [None]}
        for row in range(len(view)):
            tokens = slice(offsets[row], offsets[row + 1])
            is_target, is_query = target[tokens], query[tokens]
            positions = np.concatenate(view.target_tokens(row))
            is_target[positions] = True
            position[row] = np.flatnonzero(is_target).mean() / max(len(is_target) - 1, 1)
            is_query[:] = ~(is_target | view.special(row))
            if view.info.causal:
                is_query[: positions.max()] = False
            queries[row] = np.count_nonzero(is_query)
            for reach, shares in uniform.items() if queries[row] else ():
                shares[row] = uniform_share(is_target, is_query, view.info.causal, reach)
        return cls(view.column, offsets, target, query, queries, position, uniform)


def uniform_share(target: np.ndarray, query: np.ndarray, causal: bool, reach: int | None) -> float:
    """The target's share of the tokens that a query can see, averaged over the queries."""
    if reach is None and not causal:
        return np.count_nonzero(target) / len(target)
    queries, reach = np.flatnonzero(query), len(target) if reach is None else reach
    first, stop = (
        np.maximum(queries - reach, 0),
        np.minimum(queries + 1 + (0 if causal else reach), len(target)),
    )
    before = np.append(0, np.cumsum(target))  # target tokens before each position
    return float(np.mean((before[stop] - before[first]) / (stop - first)))


def measure(view: View, layer: int, columns: Sequence[Roles]) -> np.ndarray:
    """[column, row, head] Attention summed over the target's tokens and averaged over the queries."""
    received = np.full((len(columns), len(view), view.info.heads), np.nan, np.float32)
    for values, roles in zip(received, columns, strict=True):
        for place, block in blocks(view.with_column(roles.column)):
            offsets, found = roles.offsets[place.start : place.stop + 1].tolist(), values[place]
            for row, weights in block.iter_attention(layer):  # [head, query, key]
                tokens = slice(offsets[row], offsets[row + 1])
                found[row] = weights[:, :, roles.target[tokens]].sum(axis=2) @ roles.query[tokens]
        values /= roles.queries[:, None]
    return received


def check(view: View, settings: Settings) -> None:
    columns = _uses.text_columns(view)
    if view.layers == (0,):
        raise NotApplicableError(
            f"Only layer 0 of {view.model} is stored, and it has no attention. Extract more --layers."
        )
    for column in columns:
        view.with_column(column).require("attention")


def _roles(job: Job, columns: Sequence[str]) -> dict[str, list[Roles]]:
    key = ("roles", len(job.views[0]))  # a job only ever loses rows, so their number identifies them
    if key not in job.shared:
        job.shared[key] = {view.model: [Roles.of(view.with_column(c)) for c in columns] for view in job.views}
    return job.shared[key]


def _keep_rows_with_queries(job: Job, columns: Sequence[str]) -> None:
    queries = [roles.queries for model in _roles(job, columns).values() for roles in model]
    causal = any(view.info.causal for view in job.views)
    job.keep(np.all(queries, axis=0), f"with no token {'after' if causal else 'but'} the target")


def compute(job: Job) -> Iterator[Part]:
    uses = _uses.choose(job, _keep_rows_with_queries)
    identity = identify(job.views[0])
    roles = _roles(job, uses.columns)

    def split(values: np.ndarray) -> dict[str, np.ndarray]:
        return dict(zip(("idiom", "literal"), uses.conditions(values), strict=True))

    def gap(values: np.ndarray) -> np.ndarray:
        idiom, literal = uses.units(split(values)).values()
        return np.round(idiom - literal, 9)  # or a regression would fit the rounding errors of equal values

    tokens = {model: np.diff([column.offsets for column in columns]) for model, columns in roles.items()}
    covariates = {
        model: np.column_stack([gap(tokens[model]), gap(np.array([column.position for column in columns]))])
        for model, columns in roles.items()
    }

    def part(name: str, view: View, layer: int, received: np.ndarray, uniform: np.ndarray) -> Part:
        raw, relative = split(received), split(received / uniform)
        idiom, literal = uses.units(raw).values()
        intercept, test = stats.adjusted(idiom, literal, covariates[view.model], uses.clusters)
        summary = uses.size | uses.compare(raw, 1) | uses.compare(relative, np.inf, "_relative")
        summary |= {"adjusted": intercept, **columns_of(test, 1, "_adjusted")}
        values = raw | {f"{condition}_relative": rows for condition, rows in relative.items()}
        if received.ndim == 3:
            summary = {"head": np.arange(1, view.info.heads + 1), **summary}
        else:
            lengths = {f"{condition}_tokens": rows for condition, rows in split(tokens[view.model]).items()}
            summary |= {column: stats.mean(rows) for column, rows in uses.units(lengths).items()}
            values |= lengths
        return Part(name, job.labels(view, layer), summary, identity, values)

    for view, layer, received in job.each_layer(measure, lambda view: (roles[view.model],), lowest=1):
        reach = view.info.reach[layer - 1] if view.info.reach else None
        uniform = np.array(
            [column.uniform[reach] for column in roles[view.model]], np.float32
        )  # [column, row]
        yield part("attention", view, layer, received.mean(axis=2), uniform)
        yield part("attention_heads", view, layer, received, uniform[:, :, None])


ANALYSIS = Analysis("attention", check, compute)


def attention(
    bank: Store | Location,
    *,
    out: Location | None = None,
    models: Sequence[str] | None = None,
    dataset: str | None = None,
    where: Where | None = None,
    idiomatic: str | None = None,
    workers: int | None = None,
    scheduler: str | None = None,
) -> pd.DataFrame:
    """For each layer, the attention that the target gets in idiomatic and in literal uses.

    The same for each head goes to OUT/attention_heads.csv.
    """
    settings = Settings(where=where, idiomatic=idiomatic)
    return run(ANALYSIS, bank, out, models, dataset, settings, workers, scheduler)
