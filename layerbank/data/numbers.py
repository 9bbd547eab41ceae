"""A column of ratings or other numbers, as people and spreadsheets write them."""

from __future__ import annotations

import numpy as np
import pandas as pd

_MISSING = ("", "_", "na", "nan", "n/a", "#n/a", "null")
_DOT = "."  # EyeLink, SPSS, SAS and Stata write it for a missing number
# Many languages write 2,5. But 1,000 could be a thousand, unless another cell settles it.
_DECIMAL_COMMA = r"-?(\d+,(\d{1,2}|\d{4,})|0,\d+|\d{1,3}(\.\d{3})+,\d+)"
_DECIMAL_POINT = r"-?(\d*\.(\d{1,2}|\d{4,})|0\.\d+|\d{1,3}(,\d{3})+\.\d+)"
_THOUSANDS_BY_SPACES = r"-?\d{1,3}( \d{3})+([.,]\d+)?"
_THOUSANDS_BY_COMMAS = r"-?[1-9]\d{0,2}(,\d{3})+(\.\d+)?"
_THOUSANDS_BY_POINTS = r"-?\d{1,3}(\.\d{3})+,\d+"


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
    codes, distinct = pd.factorize(cells, use_na_sentinel=False)
    plain = pd.Series(distinct, dtype=str).str.normalize("NFKC").str.strip().str.casefold()
    plain = plain.str.replace("\N{MINUS SIGN}", "-").replace({"true": "1", "false": "0", _DOT: ""})
    plain = _ungrouped(plain, _THOUSANDS_BY_SPACES, " ")
    has_commas = plain.str.fullmatch(_DECIMAL_COMMA).any()
    has_points = plain.str.fullmatch(_DECIMAL_POINT).any()
    if has_points and not has_commas:
        plain = _ungrouped(plain, _THOUSANDS_BY_COMMAS, ",")
    elif has_commas and not has_points:
        plain = _ungrouped(plain, _THOUSANDS_BY_POINTS, ".")
        plain = plain.mask(plain.str.contains(r"\.\d"), "")  # 1.000 could be a thousand here
        plain = plain.str.replace(",", ".")
    return pd.to_numeric(plain, errors="coerce").to_numpy(float)[codes]


def _ungrouped(cells: pd.Series, pattern: str, separator: str) -> pd.Series:
    """Take the separator of thousands out of the cells that match."""
    return cells.mask(cells.str.fullmatch(pattern), cells.str.replace(separator, "", regex=False))
