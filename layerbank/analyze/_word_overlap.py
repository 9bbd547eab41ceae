"""The baseline that needs no model: the cosine of two texts' TF-IDF vectors."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from layerbank import figures
from layerbank.analyze import _findings as findings
from layerbank.results import tf_idf
from layerbank.store import View

if TYPE_CHECKING:
    from matplotlib.axes import Axes


NOTE = (
    "overlap is {} from the texts' shared words alone (TF-IDF), with no model. "
    "p_clustered_holm_overlap tests the layer against it."
)
CAPTION = "The dotted line is the score of word overlap, a baseline that needs no model."


def cosines(view: View, columns: Sequence[str]) -> np.ndarray:
    """[column, row] The cosine of the first column's text with that of each other column."""
    return tf_idf.cosines(view.table, columns)


def draw(axes: Axes, values: pd.Series) -> None:
    figures.baseline(axes, "word overlap", values)


def verdict(best: pd.DataFrame, lead: pd.Series, decimals: int = 3) -> str:
    """A sentence on each model's best line, which is `lead` ahead of word overlap."""
    baseline = findings.named("word overlap", best["overlap"], decimals)
    return findings.verdict(best, f"{baseline}, which needs no model", lead, "_overlap")
