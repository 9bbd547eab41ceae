"""Cosines of sentences that are padded to one length, with all their positions end to end."""

from __future__ import annotations

from collections.abc import Callable, Iterable

import numpy as np

from layerbank.analyze._pairs import COLUMNS, Pairs
from layerbank.analyze._run import AnalysisRun
from layerbank.analyze._vectors import Compared, blocks
from layerbank.store import View

BLOCK_VALUES = 2**25  # in one block of padded states or of cosines: 128 MB

Scores = dict[str, np.ndarray]


def pair_scores(
    run: AnalysisRun, pairs: Pairs, measure: Callable[[View, int, Pairs, Compared], Scores]
) -> Iterable[tuple[View, int, Scores]]:
    """`measure` for every layer. concat costs all pairs, so `similarity` and `ranking` share it."""
    if run.settings.pooling != "concat":
        return run.each_layer(measure, lambda view: (pairs, run.pooled(view, COLUMNS)))
    key = ("concat", *(view.model for view in run.views))
    if key not in run.shared:
        run.shared[key] = list(run.each_layer(concat_scores, lambda view: (pairs,)))
    return run.shared[key]


def concat_scores(view: View, layer: int, pairs: Pairs) -> Scores:
    sentences, a_order, a_lengths = _longest_first(view)
    paraphrases, b_order, b_lengths = _longest_first(pairs.paraphrases(view))
    longest = int(max(a_lengths[0], b_lengths[0]))
    size = max(BLOCK_VALUES // max(longest * view.info.width, len(paraphrases)), 1)
    pair, total = np.empty((2, len(view)))
    places = np.empty((2, len(view)))
    for i, block in blocks(sentences, size):
        a = block.padded(layer, int(max(a_lengths[i.start], b_lengths[0])))
        scores = np.empty((len(block), len(paraphrases)), np.float32)  # [row, paraphrase]
        for j, others in blocks(paraphrases, size):
            b = others.padded(layer, int(max(a_lengths[i.start], b_lengths[j.start])))
            scores[:, b_order[j]] = _cosines(a, a_lengths[i], b, b_lengths[j])
        rows = a_order[i]
        pair[rows] = scores[np.arange(len(rows)), pairs.paraphrase[rows]]
        total[rows] = scores.sum(axis=1, dtype=np.float64)
        places[:, rows] = pairs.places(rows, scores)
    return {"pair": pair, "baseline": pairs.baseline(pair, total), "places": places}


def _cosines(
    a: np.ndarray, a_lengths: np.ndarray, b: np.ndarray, b_lengths: np.ndarray
) -> np.ndarray:
    """[a, b] Each pair's cosine over as many positions as its longer sentence has.

    `a` and `b` are [sentence, position, width], padded, with the longest sentence first.
    """
    products = np.zeros((len(a), len(b)), np.float32)
    for position in range(max(a_lengths[0], b_lengths[0])):
        # A position counts for a pair only if one of the two still has a real token there.
        i = np.count_nonzero(a_lengths > position)
        j = np.count_nonzero(b_lengths > position)
        products[:i] += a[:i, position] @ b[:, position].T
        products[i:, :j] += a[i:, position] @ b[:j, position].T
    last = np.maximum.outer(a_lengths, b_lengths) - 1
    a_norms = _norms_so_far(a)[np.arange(len(a))[:, None], last]
    b_norms = _norms_so_far(b)[np.arange(len(b)), last]
    return products / (a_norms * b_norms)


def _norms_so_far(states: np.ndarray) -> np.ndarray:
    """[sentence, position] The length of the vector that ends with that position."""
    return np.sqrt(np.cumsum(np.vecdot(states, states), axis=1, dtype=np.float64))


def _longest_first(view: View) -> tuple[View, np.ndarray, np.ndarray]:
    lengths = np.diff(view.offsets)
    order = np.argsort(-lengths, kind="stable")
    return view.take(order), order, lengths[order]
