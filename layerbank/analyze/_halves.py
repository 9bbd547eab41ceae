"""Two halves of the rows: one to choose a head or a neuron on, and one to score it on."""

from __future__ import annotations

import numpy as np
import pandas as pd

from layerbank.data.schema import Schema
from layerbank.results.groups import input_codes


def held_out_half(
    table: pd.DataFrame, schema: Schema, groups: np.ndarray, labels: np.ndarray | None = None
) -> np.ndarray:
    """[row] A mask of half of the groups, drawn at random, evenly among their first rows' labels.

    A sentence that two groups would put in both halves is not held out.
    """
    first_rows = np.unique(groups, return_index=True)[1]
    strata = np.zeros(len(first_rows)) if labels is None else pd.factorize(labels[first_rows])[0]
    order = np.lexsort((np.random.default_rng(0).random(len(first_rows)), strata))
    held_out = np.isin(groups, groups[first_rows[order[1::2]]])
    inputs = input_codes(table, schema)
    return held_out & ~np.isin(inputs, inputs[~held_out])
