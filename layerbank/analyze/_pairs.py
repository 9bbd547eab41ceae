"""Sentences with paraphrases: which paraphrases are a row's rivals, and how its own compares."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import pandas as pd

from layerbank.analyze import _checks as checks
from layerbank.analyze._checks import UnsuitedDatasetError
from layerbank.analyze._inputs import input_numbers
from layerbank.analyze._run import AnalysisRun, Settings
from layerbank.analyze._vectors import TIE
from layerbank.results import NotApplicableError
from layerbank.store import View

COLUMNS = ("sentence", "paraphrase")
_NO_ROW = -1


@dataclass(frozen=True)
class Pairs:
    """Distinct sentences and paraphrases are numbered. A link is a pair that are no rivals.

    A sentence is linked to each of its paraphrases, and to itself if it is another row's.
    """

    sentence: np.ndarray  # [row]
    paraphrase: np.ndarray  # [row]
    paraphrase_rows: np.ndarray  # [paraphrase] the first row that has it
    link_sentence: np.ndarray  # [link] in rising order
    link_paraphrase: np.ndarray  # [link]
    link_rows: np.ndarray  # [link] a row that has it, or _NO_ROW for a sentence with itself
    link_starts: np.ndarray  # [sentence + 1] where each sentence's links begin

    @classmethod
    def of(cls, run: AnalysisRun) -> Pairs:
        """Narrows the run to the rows that have both texts."""
        run.keep_texts(*COLUMNS)
        sentence_inputs, paraphrase_inputs = input_numbers(run.views[0], COLUMNS)
        sentence, sentences = pd.factorize(sentence_inputs)
        paraphrase, paraphrases = pd.factorize(paraphrase_inputs)
        itself = pd.Index(paraphrases).get_indexer(sentences)  # [sentence]
        in_both = np.flatnonzero(itself >= 0)
        links = np.append(sentence, in_both) * len(paraphrases)
        links += np.append(paraphrase, itself[in_both])
        links, first = np.unique(links, return_index=True)
        link_sentence, link_paraphrase = np.divmod(links, len(paraphrases))
        return cls(
            sentence=sentence,
            paraphrase=paraphrase,
            paraphrase_rows=np.unique(paraphrase, return_index=True)[1],
            link_sentence=link_sentence,
            link_paraphrase=link_paraphrase,
            link_rows=np.where(first < len(sentence), first, _NO_ROW),
            link_starts=np.append(0, np.cumsum(np.bincount(link_sentence))),
        )

    @property
    def rivals(self) -> np.ndarray:
        """[row] The number of distinct paraphrases, less those linked to the row's sentence."""
        return len(self.paraphrase_rows) - np.diff(self.link_starts)[self.sentence]

    def baseline(self, pair: np.ndarray, total: np.ndarray) -> np.ndarray:
        """[row] The mean cosine with the rivals, from that with its paraphrase and the total."""
        cosines = np.where(self.link_rows == _NO_ROW, 1, pair[self.link_rows])
        linked = np.bincount(self.link_sentence, cosines)[self.sentence]
        return (total - linked) / np.where(self.rivals > 0, self.rivals, np.nan)

    def places(self, rows: np.ndarray, scores: np.ndarray) -> np.ndarray:
        """[above or tied, row] How many rivals score above the row's paraphrase, and the same.

        `scores` is [row, paraphrase] for `rows`, and is overwritten.
        """
        pair = scores[np.arange(len(rows)), self.paraphrase[rows]]
        first = self.link_starts[self.sentence[rows]]
        links = self.link_starts[self.sentence[rows] + 1] - first
        for link in range(links.max()):
            lines = np.flatnonzero(link < links)
            scores[lines, self.link_paraphrase[first[lines] + link]] = -np.inf
        places = np.empty((2, len(rows)))
        # NumPy counts one line at a time several times as fast as along an axis.
        for row, (line, own) in enumerate(zip(scores, pair, strict=True)):
            places[0, row] = np.count_nonzero(line > own + TIE)
            places[1, row] = np.count_nonzero(line >= own - TIE)
        places[1] -= places[0]
        return np.where(np.isnan(pair) | (links == scores.shape[1]), np.nan, places)

    def first_paraphrases(self, rows: slice, vectors: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Of a block's paraphrases, the numbers and the vectors of those that are new."""
        first, stop = np.searchsorted(self.paraphrase_rows, [rows.start, rows.stop])
        return np.arange(first, stop), vectors[self.paraphrase_rows[first:stop] - rows.start]

    def paraphrases(self, view: View) -> View:
        return view.with_column("paraphrase").take(self.paraphrase_rows)


def check_pairs(view: View, settings: Settings) -> None:
    if not checks.has_columns(view, "paraphrase"):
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
        checks.require_pooling(view.with_column(column), settings.pooling)
