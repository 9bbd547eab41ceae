import numpy as np
import pytest
from scipy.stats import binomtest, permutation_test

from layerbank.classify._significance import compare


def test_p_values_match_an_exact_permutation_test():
    generator = np.random.default_rng(0)
    correct = generator.binomial(5, [[0.9], [0.4], [0.8]], size=(3, 13)) / 5
    weights = np.repeat([1 / 6, 1 / 20], [3, 10])  # two groups that count the same
    tests = compare(correct, weights, np.arange(13))
    assert list(zip(tests["a"], tests["b"], strict=True)) == [(0, 1), (0, 2), (1, 2)]
    for test in tests.itertuples():
        exact = permutation_test(
            (correct[test.a], correct[test.b]),
            lambda a, b, axis: np.round((a - b) @ weights, 12),
            permutation_type="samples",
            n_resamples=np.inf,
        )
        assert test.difference == pytest.approx(exact.statistic)
        assert test.p == pytest.approx(exact.pvalue, abs=0.005)
        assert test.p_bonferroni == pytest.approx(min(3 * test.p, 1))
        assert test.significant == (3 * exact.pvalue < 0.05)


def test_the_extremes():
    correct = np.array([np.ones(60), np.ones(60), np.zeros(60)])
    assert list(compare(correct, np.full(60, 1 / 60), np.arange(60))["p"]) == pytest.approx(
        [1, 2**-59, 2**-59], rel=0.05, abs=0
    )


def test_repeating_rows_does_not_make_a_difference_significant():
    correct = np.array([[1, 1, 1, 0.8], [0, 0.2, 0, 1]])
    [test] = compare(
        correct.repeat(20, axis=1), np.full(80, 1 / 80), np.arange(80) // 20
    ).itertuples()
    assert test.p < 0.001
    assert test.p_clustered == pytest.approx(
        4 / 16, abs=0.005
    )  # the signs of the three large ones agree
    assert not test.significant


def test_many_rows_of_few_kinds_give_the_sign_tests_p():
    correct = np.repeat([[1.0, 0, 1, 0], [0, 1, 1, 0]], [60, 40, 3000, 900], axis=1)
    [p] = compare(correct, np.full(4000, 1 / 4000), np.arange(4000))["p"]
    assert p == pytest.approx(binomtest(60, 100).pvalue, abs=0.003)


def test_a_p_too_small_to_draw_is_the_exact_one():
    correct = np.repeat([[1.0, 0], [0, 1]], [140, 60], axis=1)
    [p] = compare(correct, np.full(200, 1 / 200), np.arange(200))["p"]
    assert p == pytest.approx(binomtest(140, 200).pvalue, rel=0.2, abs=0)

    gains = np.random.default_rng(0).normal(1.1, 0.6, 20) / 4  # all of different sizes
    sums = np.zeros(1)
    for gain in gains:
        sums = np.r_[sums + gain, sums - gain]
    [p] = compare(np.stack([gains, 0 * gains]), np.full(20, 1 / 20), np.arange(20))["p"]
    assert p < 1e-4 and p == pytest.approx(
        np.mean(np.abs(sums) >= gains.sum() - 1e-9), rel=0.2, abs=0
    )


def test_a_large_difference_is_significant_among_over_100_systems(monkeypatch):
    monkeypatch.setattr("layerbank.classify._significance.ITERATIONS", 999)
    correct = np.ones((102, 40)) * (np.arange(102) == 0)[:, None]
    tests = compare(correct, np.full(40, 1 / 40), np.arange(40))
    assert list(tests["significant"]) == list(tests["a"] == 0)
