"""The tests and intervals of multiple choice, on the draws of test_calibration.py."""

import numpy as np
import pandas as pd
import pytest

from layerbank import analyze, results
from tests.analyze.test_calibration import (
    FAMILIES,
    Study,
    ci,
    coverage,
    opening,
    run,
    significant,
    with_no_effect,
)

pytestmark = pytest.mark.slow

TESTS = ["_chance", "_shorter", "_chance_per_character", "_shorter_per_character"]
INTERVALS = [ci("accuracy"), ci("accuracy_per_character", "_per_character")]


def questions(random, planted):
    """A group has three to five choices, each from one family, and one of them is its answer."""
    rows = with_no_effect(random, planted)[["item", "sentence"]]
    items = rows["item"].to_numpy()
    count = items.max() + 1
    sizes = random.integers(3, 6, count)
    families = [random.choice(len(FAMILIES), size, replace=False) for size in sizes]
    choices = [FAMILIES[families[item], random.integers(3)].tolist() for item in items]
    answers = random.integers(sizes)[items]
    if planted:  # the right choice has the most characters, but the fewest tokens
        ends = [" cat cat whistle", " cat#####", " cat#+#+#", " cat+++++"]
        choices = [[start + end for end in ends] for start in opening(rows["sentence"])]
        answers = 0
    return pd.DataFrame({"item": items, "choices": choices, "answer": answers})


@pytest.fixture(scope="module")
def lines(tmp_path_factory):
    """By whether an effect is planted: the lines of `preference`, and those of its layers."""
    study = Study(tmp_path_factory.mktemp("calibration"))

    def both(planted):
        by_layer = []

        def analysis(view, **options):
            out = tmp_path_factory.mktemp("out")
            table = analyze.preference(view, out=out, **options)
            by_layer.append(results.load(out, "preference_layers"))
            return table

        overall = run(analysis, study.draws(questions, planted))
        return overall, pd.concat(by_layer, keys=range(len(by_layer)), names=["draw", "line"])

    return {planted: both(planted) for planted in (False, True)}


@pytest.mark.parametrize(
    ("table", "tests", "intervals"),
    [(0, TESTS, INTERVALS), (1, TESTS[:2], [("accuracy", "accuracy_low", "accuracy_high")])],
    ids=["overall", "by layer"],
)
def test_no_effect_is_rarely_significant_and_a_planted_one_is_found(lines, table, tests, intervals):
    null, planted = lines[False][table], lines[True][table]
    false = [significant(null, suffix) for suffix in tests]
    found = [significant(planted, suffix) for suffix in tests]
    covered = [coverage(null, interval) for interval in intervals]
    print(f"\n{tests}:\n  null {false}\n  planted {found}\n  covered {covered}")
    assert null[[f"p_clustered{suffix}" for suffix in tests]].notna().all(axis=None)
    assert np.mean(null["accuracy"] - null["chance"]) == pytest.approx(0, abs=0.03)
    assert max(false) <= 0.09
    assert min(found) >= 0.9
    assert min(covered) >= 0.9
