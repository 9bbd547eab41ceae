import numpy as np
import pandas as pd
import pytest

from layerbank.data.numbers import as_numbers, is_missing


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        ([" 3", "−0.5", "1E3"], [3, -0.5, 1000]),
        (["2,5", "1,000", "4"], [2.5, 1, 4]),
        (["1,000", "4"], [np.nan, 4]),
        (["2,5", "0.5"], [np.nan, 0.5]),
        (["1,299.5", "1,300", "２"], [1299.5, 1300, 2]),
        (["1.299,5", "1\u202f300", "1.400"], [1299.5, 1300, np.nan]),
        (["TRUE", "false", "high"], [1, 0, np.nan]),
    ],
)
def test_a_comma_is_a_decimal_mark_only_where_the_column_shows_it(cells, expected):
    np.testing.assert_array_equal(as_numbers(pd.Series(cells)), expected)


def test_the_usual_spellings_of_no_value_are_missing():
    assert is_missing(pd.Series(["", " NA", "#N/A", "_", "0", "none of it"])).tolist() == [
        1,
        1,
        1,
        1,
        0,
        0,
    ]


def test_a_full_stop_is_missing_among_numbers_and_a_tag_among_tags():
    cells = pd.Series(["216,5", ".", "3"])
    np.testing.assert_array_equal(as_numbers(cells), [216.5, np.nan, 3])
    assert is_missing(cells).tolist() == [False, True, False]
    assert not is_missing(pd.Series(["NN", ".", "VB"])).any()
