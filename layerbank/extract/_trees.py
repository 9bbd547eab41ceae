"""Packing inputs that start alike into rows, so that a causal model runs each shared prefix once.

A row holds a tree of tokens, depth first. Each node sees its ancestors alone, and has the position
that it has in its own input. A node's descendants directly follow it, so one number says who sees
it: the end of its branch.
"""

from __future__ import annotations

from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from layerbank.extract._ragged import Ragged

# Inputs that differ in their last token alone add one node each, but all their tokens are stored.
_MOST_STORED = 8  # tokens in a row, for each of its places


class Tree(NamedTuple):
    """Inputs in an order in which those that start alike are neighbours."""

    inputs: np.ndarray
    lengths: np.ndarray
    shared: np.ndarray  # of each input, the tokens that it has in common with the one before it


class Forest(NamedTuple):
    places: np.ndarray  # of each token of each input, counting through all rows
    ends: np.ndarray  # [row, node]


def sort(ids: Ragged) -> Tree:
    spellings = list(map(np.ndarray.tobytes, ids))
    order = np.array(sorted(range(len(ids)), key=spellings.__getitem__))
    ids = ids.take(order)
    lengths_before = np.r_[0, ids.lengths[:-1]]
    above = ids.values[np.arange(len(ids.values)) - ids.each(lengths_before)]
    first_unlike = np.minimum.reduceat(
        np.where(ids.values != above, ids.positions, ids.each(ids.lengths)), ids.starts
    )
    return Tree(order, ids.lengths, np.minimum(first_unlike, lengths_before))


def best_width(tree: Tree, model_width: int) -> int:
    """It balances two costs: each row runs its first prefix again, and wide rows slow attention."""
    prefix = float(np.mean(tree.shared))
    return max(int(prefix + (6 * prefix * model_width) ** 0.5), int(tree.lengths.max()))


def pack(
    tree: Tree, stored: np.ndarray, sizes: np.ndarray, width: int, most_bytes: int
) -> list[Tree]:
    """Rows of at most `width` nodes, whose inputs' features take at most `most_bytes`.

    `stored` and `sizes` give each input's stored tokens, and the bytes of its features.
    """
    nodes = np.cumsum(tree.lengths - tree.shared)
    tokens = np.r_[0, np.cumsum(stored[tree.inputs])]
    size = np.r_[0, np.cumsum(sizes[tree.inputs])]
    # For each input, where a row that began with it would stop.
    stops = np.minimum.reduce(
        [
            np.searchsorted(nodes, nodes - tree.lengths + width, "right"),
            np.searchsorted(tokens[1:], tokens[:-1] + width * _MOST_STORED, "right"),
            np.searchsorted(size[1:], size[:-1] + most_bytes, "right"),
        ]
    )
    edges = [0]
    while edges[-1] < len(stops):
        edges.append(max(stops[edges[-1]], edges[-1] + 1))
    shared = tree.shared.copy()
    shared[edges[:-1]] = 0
    return [
        Tree(tree.inputs[start:stop], tree.lengths[start:stop], shared[start:stop])
        for start, stop in pairwise(edges)
    ]


def lay_out(rows: Sequence[Tree]) -> Forest:
    _, lengths, shared = map(np.concatenate, zip(*rows, strict=True))
    added = Ragged(lengths - shared, np.array([len(row.inputs) for row in rows]))
    totals = np.cumsum(added.values)
    nodes = totals - added.each((totals - added.values)[added.starts])  # once each input is in
    width = int(nodes.max())
    tokens = Ragged.ranges(added.owners * width + nodes - lengths, lengths)  # if all were new
    # A shared token is the latest new one at its position, so tokens are put in that order.
    order = np.argsort(tokens.positions, kind="stable")
    is_new = (tokens.positions >= tokens.each(shared))[order]
    latest = np.maximum.accumulate(np.where(is_new, np.arange(len(order)), 0))
    places = np.empty_like(order)
    places[order] = tokens.values[order[latest]]
    ends = np.tile(np.arange(1, width + 1), len(rows))
    np.maximum.at(ends, places, tokens.each(nodes))
    return Forest(places, ends.reshape(len(rows), width))
