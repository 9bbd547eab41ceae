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

# Inputs that differ in their last token alone add one node each, but all their tokens are stored.
_MOST_STORED = 8  # tokens in a row, for each of its places


class Row(NamedTuple):
    inputs: list[int]
    shared: list[int]  # of each input, the tokens that it has in common with the one before it


class Forest(NamedTuple):
    places: np.ndarray  # of each token of each input, counting through all rows
    ends: np.ndarray  # [row, node]


class Tree(NamedTuple):
    """Inputs in an order in which those that start alike are neighbours."""

    inputs: list[int]
    lengths: list[int]
    shared: list[int]  # as in Row


def sort(inputs: Sequence[np.ndarray]) -> Tree:
    """`inputs` are token ids."""
    order = sorted(range(len(inputs)), key=lambda number: inputs[number].tobytes())
    shared = [0, *(_in_common(inputs[one], inputs[other]) for one, other in pairwise(order))]
    return Tree(order, [len(inputs[number]) for number in order], shared)


def best_width(tree: Tree, model_width: int) -> int:
    """It balances two costs: each row runs its first prefix again, and wide rows slow attention."""
    prefix = float(np.mean(tree.shared))
    return max(int(prefix + (6 * prefix * model_width) ** 0.5), *tree.lengths)


def pack(tree: Tree, stored: Sequence[int], width: int, most_cells: float) -> list[Row]:
    """Rows of at most `width` nodes, whose inputs' attention maps have at most `most_cells`."""
    rows: list[Row] = []
    nodes = tokens = cells = 0
    for number, length, common in zip(tree.inputs, tree.lengths, tree.shared, strict=True):
        nodes += length - common
        tokens += stored[number]
        cells += stored[number] ** 2
        if not rows or nodes > width or tokens > width * _MOST_STORED or cells > most_cells:
            rows.append(Row([], []))
            nodes = length
            tokens = stored[number]
            cells = stored[number] ** 2
            common = 0
        rows[-1].inputs.append(number)
        rows[-1].shared.append(common)
    return rows


def _in_common(one: np.ndarray, other: np.ndarray) -> int:
    count = min(len(one), len(other))
    return int(np.append(one[:count] != other[:count], True).argmax())


def lay_out(rows: Sequence[Row], lengths: np.ndarray) -> Forest:
    """`lengths` are those of all the inputs that `rows` were packed from."""
    width = max(lengths[row.inputs].sum() - sum(row.shared) for row in rows)
    ends = np.tile(np.arange(1, width + 1), (len(rows), 1))
    places = []
    for row_number, row in enumerate(rows):
        path = np.empty(0, np.int64)
        nodes = 0
        for number, common in zip(row.inputs, row.shared, strict=True):
            added = lengths[number] - common
            path = np.concatenate([path[:common], np.arange(nodes, nodes + added)])
            nodes += added
            ends[row_number, path] = nodes
            places.append(path + row_number * width)
    return Forest(np.concatenate(places), ends)
