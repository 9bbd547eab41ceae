"""Cosines of sentence vectors made by padding both sentences to one length and flattening every position."""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from layerbank.analyze.shared._job import Job
from layerbank.analyze.shared._pairs import Pairs
from layerbank.analyze.shared._vectors import blocks

if TYPE_CHECKING:
    from layerbank.store import View

BLOCK_VALUES = 2**25  # in one block of states or of cosines: 128 MB


class Scores(NamedTuple):
    pair: np.ndarray  # [row]
    baseline: np.ndarray  # [row]
    rank: np.ndarray  # [row]


def cosines(a: np.ndarray, a_lengths: np.ndarray, b: np.ndarray, b_lengths: np.ndarray) -> np.ndarray:
    """[a, b] Each pair's cosine over as many positions as its longer sentence has.

    `a` and `b` are [sentence, position, width], padded, with the longest sentence first.
    """
    products = np.zeros((len(a), len(b)), np.float32)
    for position in range(max(a_lengths[0], b_lengths[0])):
        # A position counts for a pair only if one of the two still has a real token there.
        i, j = np.count_nonzero(a_lengths > position), np.count_nonzero(b_lengths > position)
        products[:i] += a[:i, position] @ b[:, position].T
        products[i:, :j] += a[i:, position] @ b[:j, position].T
    last = np.maximum.outer(a_lengths, b_lengths) - 1
    a_norms, b_norms = (np.sqrt(np.cumsum(np.vecdot(x, x), axis=1, dtype=np.float64)) for x in (a, b))
    return products / (a_norms[np.arange(len(a))[:, None], last] * b_norms[np.arange(len(b)), last])


def measure(view: View, layer: int, pairs: Pairs) -> Scores:
    sentences, a_order, a_lengths = _longest_first(view)
    paraphrases, b_order, b_lengths = _longest_first(pairs.paraphrases(view))
    longest = int(max(a_lengths[0], b_lengths[0]))
    size = max(BLOCK_VALUES // max(longest * view.info.width, len(paraphrases)), 1)
    pair, total, rank = np.empty((3, len(view)))
    for i, block in blocks(sentences, size):
        a = block.padded(layer, int(max(a_lengths[i.start], b_lengths[0])))
        scores = np.empty((len(block), len(paraphrases)), np.float32)  # [row, paraphrase]
        for j, others in blocks(paraphrases, size):
            b = others.padded(layer, int(max(a_lengths[i.start], b_lengths[j.start])))
            scores[:, b_order[j]] = cosines(a, a_lengths[i], b, b_lengths[j])
        rows = a_order[i]
        pair[rows] = scores[np.arange(len(rows)), pairs.paraphrase[rows]]
        total[rows] = scores.sum(axis=1, dtype=np.float64)
        rank[rows] = pairs.ranks(rows, scores)
    return Scores(pair, pairs.baseline(pair, total), rank)


def scores(job: Job, pairs: Pairs) -> list[tuple[View, int, Scores]]:
    """Every layer's scores. They cost all pairs, so `similarity` and `ranking` share one computation."""
    key = ("concat", *(view.model for view in job.views))
    if key not in job.shared:
        job.shared[key] = list(job.each_layer(measure, lambda view: (pairs,)))
    return job.shared[key]


def _longest_first(view: View) -> tuple[View, np.ndarray, np.ndarray]:
    lengths = np.diff(view.offsets)
    order = np.argsort(-lengths, kind="stable")
    return view.take(order), order, lengths[order]
