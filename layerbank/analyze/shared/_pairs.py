"""Sentences with paraphrases: which paraphrases are a row's rivals, and where its own ranks among them."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from layerbank.analyze.shared._embeddings import Compared, Pooled
from layerbank.analyze.shared._job import (
    Job,
    NotApplicableError,
    UnsuitedDatasetError,
    check_pooling,
    has_columns,
)
from layerbank.analyze.shared._settings import Settings

if TYPE_CHECKING:
    from layerbank.store import View

TIE = 1e-6
COLUMNS = ("sentence", "paraphrase")


@dataclass(frozen=True)
class Pairs:
    """Distinct sentences and paraphrases are numbered, and a link is a distinct pair of them."""

    sentence: np.ndarray  # [row]
    paraphrase: np.ndarray  # [row]
    paraphrase_rows: np.ndarray  # [paraphrase] a row that has it
    link_rows: np.ndarray  # [link] a row that has it, in order of sentence
    link_starts: np.ndarray  # [sentence + 1] where each sentence's links begin

    @classmethod
    def of(cls, table: pd.DataFrame) -> Pairs:
        sentence, paraphrase = (pd.factorize(table[column])[0] for column in COLUMNS)
        paraphrase_rows = np.unique(paraphrase, return_index=True)[1]
        link_rows = np.unique(sentence * len(paraphrase_rows) + paraphrase, return_index=True)[1]
        link_starts = np.append(0, np.cumsum(np.bincount(sentence[link_rows])))
        return cls(sentence, paraphrase, paraphrase_rows, link_rows, link_starts)

    @property
    def rivals(self) -> np.ndarray:
        """[row] The number of distinct paraphrases, less those of the row's own sentence."""
        return len(self.paraphrase_rows) - np.diff(self.link_starts)[self.sentence]

    def baseline(self, pair: np.ndarray, total: np.ndarray) -> np.ndarray:
        """[row] The mean cosine with the rivals, from that with its paraphrase and the sum over all."""
        own = np.bincount(self.sentence[self.link_rows], weights=pair[self.link_rows])[self.sentence]
        return (total - own) / np.where(self.rivals > 0, self.rivals, np.nan)

    def ranks(self, rows: np.ndarray, scores: np.ndarray) -> np.ndarray:
        """For each of `rows`, the rivals that score above its paraphrase, plus half of those tied with it.

        `scores` is [row, paraphrase], and is overwritten.
        """
        own = scores[np.arange(len(rows)), self.paraphrase[rows]]
        first, stop = (self.link_starts[self.sentence[rows] + end] for end in (0, 1))
        for link in range((stop - first).max()):
            lines = np.flatnonzero(first + link < stop)
            scores[lines, self.paraphrase[self.link_rows[first[lines] + link]]] = -np.inf
        # NumPy counts one line at a time several times as fast as along an axis.
        twice = [
            np.count_nonzero(line > above) + np.count_nonzero(line >= below)
            for line, above, below in zip(scores, own + TIE, own - TIE, strict=True)
        ]
        return np.where(np.isnan(own) | (stop - first == scores.shape[1]), np.nan, np.divide(twice, 2))

    def paraphrases(self, view: View) -> View:
        return view.with_column("paraphrase").take(self.paraphrase_rows)


def check(view: View, settings: Settings) -> None:
    if not has_columns(view, "paraphrase"):
        raise UnsuitedDatasetError(
            f"The dataset {view.dataset!r} has no paraphrases to compare its sentences with. "
            "Extract a table with a `paraphrase` column. If yours has another name, add "
            "--column paraphrase=NAME."
        )
    if settings.standardize and settings.pooling == "concat":
        raise NotApplicableError(
            "--standardize needs vectors of one width, which --pooling concat does not give. "
            "Use only one of them."
        )
    for column in COLUMNS:
        check_pooling(view.with_column(column), settings.pooling)


def reader(view: View, layer: int, settings: Settings) -> Callable[[View], np.ndarray]:
    """From a block of sentences or of paraphrases to its [row, width], as the settings ask."""
    sources = [Pooled(column, settings.pooling) for column in COLUMNS]
    scale = Compared(sources, settings.standardize).scaler(view, layer)
    return lambda block: scale(block.pooled(layer, settings.pooling))


def choose(job: Job) -> Pairs:
    job.keep_texts(*COLUMNS)
    return Pairs.of(job.table)
