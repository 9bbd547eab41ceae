"""A column of ratings or other numbers, as people and spreadsheets write them."""

from __future__ import annotations

import numpy as np
import pandas as pd

_MISSING = ("", "_", "na", "nan", "n/a", "#n/a", "null")
_DOT = "."  # EyeLink, SPSS, SAS and Stata write it for a missing number
_DECIMAL_COMMA = r"-?(\d+,(\d{1,2}|\d{4,})|0,\d+)"


def is_missing(cells: pd.Series) -> np.ndarray:
    """bool [row]. Among numbers, R's NA and the like are empty cells too."""
    plain = cells.str.strip().str.casefold()
    is_blank = plain.isin(_MISSING).to_numpy(bool)
    is_dot = (plain == _DOT).to_numpy(bool)
    if not is_dot.any():
        return is_blank
    # Among tags, a full stop is a tag.
    is_number = np.isfinite(as_numbers(cells[~is_blank & ~is_dot]))
    is_numeric = 2 * is_number.sum() >= len(is_number)
    return is_blank | (is_dot & is_numeric)


def as_numbers(cells: pd.Series) -> np.ndarray:
    """[row], with NaN for a cell that is no number."""
    plain = cells.str.strip().str.casefold().str.replace("\N{MINUS SIGN}", "-")
    plain = plain.replace({"true": "1", "false": "0", _DOT: ""})
    # Many languages write 2,5. But 1,000 could be a thousand, unless another cell settles it.
    has_commas = plain.str.fullmatch(_DECIMAL_COMMA).any()
    if has_commas and not plain.str.contains(r"\.\d").any():
        plain = plain.str.replace(",", ".")
    return pd.to_numeric(plain, errors="coerce").to_numpy(float)
