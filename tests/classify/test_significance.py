import numpy as np
import pytest
from scipy.stats import permutation_test

from layerbank.classify._significance import compare


def test_p_values_match_an_exact_permutation_test():
    generator = np.random.default_rng(0)
    correct = generator.binomial(5, [[0.9], [0.4], [0.8]], size=(3, 13)) / 5
    weights = np.repeat([1 / 6, 1 / 20], [3, 10])  # two groups that count the same
    tests = compare(correct, weights)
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
    assert list(compare(correct, np.full(60, 1 / 60))["p"]) == [1, 1e-5, 1e-5]
