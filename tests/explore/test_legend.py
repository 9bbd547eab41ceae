"""The classes that the map's legend gives a column."""

from urllib.parse import urlencode

import numpy as np
import pytest

from layerbank.explore._server import serving
from tests import stores
from tests.explore.test_server import ask

ROWS = range(120)
TABLE = {
    "sentence": stores.sentences(len(ROWS)),
    "digit": [n % 10 for n in ROWS],
    "topic": [n % 20 if n % 7 else "NA" for n in ROWS],
    "recent": [2010 + n % 11 for n in ROWS],
    "year": [1900 + n**2 // 100 for n in ROWS],
    "day": [20240101 + n // 28 * 100 + n % 28 for n in ROWS],
    "date": [f"2024-{n // 28 + 1:02}-{n % 28 + 1:02}" for n in ROWS],
    "score": [1000 + n / 1024 for n in ROWS],
    "name": [f"name {n:03}" for n in ROWS],
}


@pytest.fixture(scope="module")
def legend(tmp_path_factory):
    store = tmp_path_factory.mktemp("legend") / "table.zarr"
    stores.handmade(store, {name: list(map(str, cells)) for name, cells in TABLE.items()})

    def of(column, *filters):
        return ask(address, "legend", colour=column, where=urlencode(filters))

    with serving(store, 0) as address:
        yield of


def names(answer):
    return [one["name"] for one in answer["classes"]]


def styles(answer):
    return {one["name"]: one["style"] for one in answer["classes"]}


@pytest.mark.parametrize(
    ("column", "values"),
    [("digit", range(10)), ("topic", [*range(20), "NA"]), ("recent", range(2010, 2021))],
)
def test_a_few_whole_numbers_each_have_a_class_in_their_order(legend, column, values):
    answer = legend(column)
    assert names(answer) == list(map(str, values))
    assert [names(answer)[code] for code in answer["codes"]] == list(map(str, TABLE[column]))


@pytest.mark.parametrize("column", ["year", "day", "date"])
def test_a_range_is_named_by_the_lowest_and_highest_value_in_it(legend, column):
    answer = legend(column)
    members = [np.array(TABLE[column])[answer["codes"] == code] for code in range(7)]
    assert names(answer) == [f"{min(values)} to {max(values)}" for values in members]
    assert (np.diff(answer["codes"]) >= 0).all()


def test_close_fractions_get_enough_digits_to_tell_their_ranges_apart(legend):
    answer = legend("score")
    ends = [float(end) for name in names(answer) for end in name.split(" to ")]
    members = [np.array(TABLE["score"])[answer["codes"] == code] for code in range(7)]
    assert len(set(ends)) == 14
    np.testing.assert_allclose(
        ends, [[min(v), max(v)][end] for v in members for end in (0, 1)], atol=5e-4, rtol=0
    )


def test_rare_values_are_one_class_until_they_are_filtered_for(legend):
    answer = legend("name")
    assert np.bincount(answer["codes"]).tolist() == [1] * 49 + [71] and answer["unnamed"] == 71
    wanted = ["name 003", "name 052", "name 101"]  # which would all have one style
    filtered = legend("name", *[("name", name) for name in wanted])
    assert len({styles(filtered)[name] for name in wanted}) == 3 and filtered["unnamed"] == 0
    assert styles(filtered)["name 003"] == styles(answer)["name 003"]
    assert np.flatnonzero(filtered["matching"]).tolist() == [3, 52, 101]


def test_another_columns_filter_leaves_its_own_values_each_with_a_style(legend):
    answer = legend("name", ("digit", "3"))
    assert names(answer) == TABLE["name"][3::10] and len(set(styles(answer).values())) == 12
    assert styles(answer)["name 043"] == styles(legend("name"))["name 043"]
