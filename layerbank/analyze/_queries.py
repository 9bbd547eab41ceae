"""Which tokens attend to a target, and what even attention would give it."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from layerbank.store import View, arrays


@dataclass(frozen=True)
class Roles:
    """Which tokens of one text column are the target, and which are queries."""

    column: str
    offsets: np.ndarray  # [row + 1]
    target: np.ndarray  # [all tokens] bool
    query: np.ndarray  # [all tokens] bool
    queries: np.ndarray  # [row] their number
    position: np.ndarray  # [row] the target's mean place, from 0 (first token) to 1 (last)
    # For each attention window of the model's layers, [row]: what the target would get if each
    # query attended evenly to all that it can see.
    uniform: dict[int | None, np.ndarray]
    in_context: bool

    @classmethod
    def of(cls, view: View) -> Roles:
        offsets = view.offsets
        starts = offsets[:-1]
        lengths = np.diff(offsets)
        target = arrays.in_targets(view)
        query = ~(target | arrays.special(view))
        place = np.arange(offsets[-1]) - np.repeat(starts, lengths)  # [all tokens] within its row
        if view.info.causal:
            last_of_target = np.maximum.reduceat(place * target, starts)
            query &= place > np.repeat(last_of_target, lengths)
        queries = np.add.reduceat(query, starts)
        targets = np.add.reduceat(target, starts)
        position = np.add.reduceat(place * target, starts) / targets / np.maximum(lengths - 1, 1)
        uniform = {}
        for reach in set(view.info.reach or [None]):
            shares = targets / lengths
            if view.info.causal or reach is not None:  # a query sees only some of the tokens
                for row in np.flatnonzero(queries).tolist():
                    tokens = slice(offsets[row], offsets[row + 1])
                    shares[row] = uniform_share(
                        target[tokens], query[tokens], view.info.causal, reach
                    )
            uniform[reach] = shares
        in_context = any(arrays.contexts(view))
        return cls(view.column, offsets, target, query, queries, position, uniform, in_context)


def uniform_share(target: np.ndarray, query: np.ndarray, causal: bool, reach: int | None) -> float:
    """The target's share of the tokens that a query can see, averaged over the queries."""
    queries = np.flatnonzero(query)
    if reach is None:
        reach = len(target)
    first = np.maximum(queries - reach, 0)
    stop = np.minimum(queries + 1 + (0 if causal else reach), len(target))
    before = np.append(0, np.cumsum(target))  # target tokens before each position
    return float(np.mean((before[stop] - before[first]) / (stop - first)))
