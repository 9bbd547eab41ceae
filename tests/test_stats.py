import numpy as np
import pytest
import scipy.stats

from layerbank import stats

pytestmark = pytest.mark.filterwarnings("error")


@pytest.mark.parametrize("n", [2, 3, 30, 2000])
def test_paired_equals_scipy(n):
    a, b = np.random.default_rng(n).normal([[[0.3]], [[0.0]]], 1, (2, n, 4))
    ours, theirs = stats.paired(a, b), scipy.stats.ttest_rel(a, b)
    np.testing.assert_allclose([ours.t, ours.p], [theirs.statistic, theirs.pvalue], rtol=1e-9)
    np.testing.assert_allclose([ours.ci_low, ours.ci_high], theirs.confidence_interval(), rtol=1e-9)
    np.testing.assert_allclose(ours.effect, theirs.statistic / np.sqrt(n))


@pytest.mark.parametrize("sizes", [(2, 2), (5, 40), (700, 300)])
def test_welch_equals_scipy(sizes):
    rng = np.random.default_rng(0)
    a, b = rng.normal(1, 3, sizes[0]), rng.normal(0, 1, sizes[1])
    ours, theirs = stats.welch(a, b), scipy.stats.ttest_ind(a, b, equal_var=False)
    np.testing.assert_allclose([ours.t, ours.p], [theirs.statistic, theirs.pvalue], rtol=1e-9)
    np.testing.assert_allclose([ours.ci_low, ours.ci_high], theirs.confidence_interval(), rtol=1e-9)
    student = scipy.stats.ttest_ind(a, b).statistic
    assert ours.effect == pytest.approx(student * np.sqrt(1 / len(a) + 1 / len(b)))


def test_margin_is_half_of_scipys_interval():
    values = np.random.default_rng(1).normal(size=17)
    low, high = scipy.stats.ttest_1samp(values, 0).confidence_interval()
    assert stats.margin(values) == pytest.approx((high - low) / 2)


def test_pairs_with_nan_are_left_out():
    a, b = [1, 2, np.nan, 5, 3], [0, 2.5, 1, 1, np.nan]
    assert stats.paired(a, b).p == pytest.approx(scipy.stats.ttest_rel([1, 2, 5], [0, 2.5, 1]).pvalue)


def test_holm_on_a_worked_example():
    adjusted = stats.holm([0.01, 0.04, np.nan, 0.03, 0.005, 0.9])
    np.testing.assert_allclose(adjusted, [0.04, 0.09, np.nan, 0.09, 0.025, 0.9])
    np.testing.assert_allclose(stats.holm([0.6, 0.7]), [1, 1])


@pytest.mark.parametrize("test", [stats.paired, stats.welch])
@pytest.mark.parametrize(
    ("a", "b"),
    [([], []), ([1], [2]), ([1, 1, 1], [2, 2, 2]), ([0, 0], [0, 0]), ([1, 1 + 1e-7, 1 + 2e-7], [1, 1, 1])],
)
def test_no_statistic_is_made_up_without_variance(test, a, b):
    assert np.isnan(test(a, b)).all()
