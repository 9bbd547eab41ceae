"""A column of ratings or other numbers, as people and spreadsheets write them."""

from __future__ import annotations

import numpy as np
import pandas as pd

_MISSING = ("", "_", "na", "nan", "n/a", "#n/a", "null")


def is_missing(cells: pd.Series) -> np.ndarray:
    """bool [row]. Among numbers, R's NA and the like are empty cells too."""
    return cells.str.strip().str.casefold().isin(_MISSING).to_numpy()


def as_numbers(cells: pd.Series) -> np.ndarray:
    """[row], with NaN for a cell that is no number."""
    plain = cells.str.strip().str.casefold().str.replace("\N{MINUS SIGN}", "-")
    # Spreadsheets in many languages write 2,5. But 1,000 could be a thousand, unless another cell settles it.
    if (
        plain.str.fullmatch(r"-?(\d+,(\d{1,2}|\d{4,})|0,\d+)").any()
        and not plain.str.contains(".", regex=False).any()
    ):
        plain = plain.str.replace(",", ".")
    return pd.to_numeric(plain.replace({"true": "1", "false": "0"}), errors="coerce").to_numpy(float)
