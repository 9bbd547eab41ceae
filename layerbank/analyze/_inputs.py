"""Which rows gave the model exactly the same input, and so have the same vectors."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import pandas as pd

from layerbank.store import View, arrays


def input_numbers(view: View, columns: Sequence[str]) -> np.ndarray:
    """[column, row] A number for each distinct text. In another context it has another."""
    texts = []
    contexts: list[str] = []
    for column in columns:
        texts += view.table[column].tolist()
        contexts += map(str, arrays.contexts(view.with_column(column)))
    inputs = pd.DataFrame({"text": texts, "context": contexts})
    numbers = inputs.groupby(["text", "context"], sort=False).ngroup().to_numpy()
    return numbers.reshape(len(columns), -1)
