import numpy as np
import pandas as pd
import pytest
from scipy.stats import binomtest, t, ttest_rel

from layerbank.classify.findings import corrected_p
from layerbank.classify.significance import Sample, compare, p_against_baselines

ROWS = Sample(np.arange(60))


def test_p_over_groups_is_scipys_on_their_means():
    generator = np.random.default_rng(0)
    groups = np.repeat(np.arange(8), [3, 10, 4, 20, 5, 6, 2, 10])
    correct = generator.binomial(5, [[0.9], [0.4], [0.8]], size=(3, 60)) / 5
    means = pd.DataFrame(correct.T).groupby(groups).mean()
    tests = compare(correct, Sample(groups, by_group=True), baselines=0)
    assert list(zip(tests["a"], tests["b"], strict=True)) == [(0, 1), (0, 2), (1, 2)]
    for test in tests.itertuples():
        assert test.difference == pytest.approx(means[test.a].mean() - means[test.b].mean())
        assert test.p_clustered == pytest.approx(ttest_rel(means[test.a], means[test.b]).pvalue)


def test_cross_validated_probes_get_nadeau_and_bengios_corrected_test():
    correct = np.random.default_rng(0).binomial(5, [[0.7], [0.6]], size=(2, 60)) / 5
    differences = correct[0] - correct[1]
    error = np.sqrt((1 / 60 + 1 / 59) * differences.var(ddof=1))  # each row is a fold
    [p] = compare(correct, ROWS, baselines=0, folds=60)["p_clustered"]
    assert p == pytest.approx(2 * t.sf(abs(differences.mean()) / error, 59))


def test_p_on_single_rows_is_close_to_the_exact_randomization_tests():
    correct = np.repeat([[1.0, 0, 1, 0], [0, 1, 1, 0], [1, 1, 1, 1]], [60, 40, 300, 90], axis=1)
    test = compare(correct, Sample(np.arange(490)), baselines=0).iloc[0]
    assert test["p"] == pytest.approx(binomtest(60, 100).pvalue, abs=0.001)
    assert test["p_bonferroni"] == pytest.approx(3 * test["p"])


def test_a_difference_that_never_varies_is_significant_in_enough_groups():
    tests = compare(np.array([np.ones(60), np.ones(60), np.zeros(60)]), ROWS, baselines=0)
    assert list(tests["significant"]) == [False, True, True]
    half_right = np.array([np.arange(60) % 2, np.ones(60)])
    for groups in (3, 10):
        sample = Sample(np.arange(60) // (60 // groups), by_group=True)
        assert compare(half_right, sample, baselines=1)["significant"].item() == (groups == 10)


def test_repeating_rows_does_not_make_a_difference_significant():
    correct = np.array([[1, 1, 1, 0.8], [0, 0.2, 0, 1]])
    [test] = compare(correct.repeat(20, axis=1), Sample(np.arange(80) // 20), 0).itertuples()
    assert test.p < 0.001
    assert test.p_clustered == pytest.approx(ttest_rel(*correct).pvalue)
    assert not test.significant


def test_a_probe_must_beat_each_baseline_and_losing_is_no_finding():
    rights = [30, 50, 5, 51, 60]  # two baselines and three probes
    correct = np.array([np.arange(60) < right for right in rights], float)
    p = p_against_baselines(compare(correct, ROWS, baselines=2), 2, [""] * len(correct))
    assert p[2] == 1 and p[3] > 0.05 > p[4]


def test_the_best_of_several_runs_pays_for_them_all():
    lines = pd.DataFrame({"p_baselines": [0.02, 0.02, 0.02], "probes_in_run": [1, 2, 2]})
    assert list(corrected_p(lines, 3)) == pytest.approx([0.06, 0.03, 0.03])
