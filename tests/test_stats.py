import numpy as np
import pytest
import scipy.stats
from sklearn.linear_model import LinearRegression
from sklearn.metrics import roc_auc_score

from layerbank.results import stats
from tests.analyze import direct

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
    assert stats.paired(a, b).p == pytest.approx(
        scipy.stats.ttest_rel([1, 2, 5], [0, 2.5, 1]).pvalue
    )


def test_holm_on_a_worked_example():
    adjusted = stats.holm([0.01, 0.04, np.nan, 0.03, 0.005, 0.9])
    np.testing.assert_allclose(adjusted, [0.04, 0.09, np.nan, 0.09, 0.025, 0.9])
    np.testing.assert_allclose(stats.holm([0.6, 0.7]), [1, 1])


@pytest.mark.parametrize("test", [stats.paired, stats.welch])
@pytest.mark.parametrize(
    ("a", "b"),
    [
        ([], []),
        ([1], [2]),
        ([1, 1, 1], [2, 2, 2]),
        ([0, 0], [0, 0]),
        ([1, 1 + 1e-7, 1 + 2e-7], [1, 1, 1]),
    ],
)
def test_no_statistic_is_made_up_without_variance(test, a, b):
    assert np.isnan(test(a, b)[1:]).all()


def test_a_clustered_test_on_a_worked_example():
    # Without each group, the mean of 4 becomes 21/4, 21/5 and 2. The groups' sizes over the rest's
    # are 1/2, 1/5 and 1, whose first, second and fourth powers sum to 1.7, 1.29 and 1.0641.
    test = stats.clustered([1, 2, 3, 4, 6, 8, np.nan], np.array([0, 0, 1, 2, 2, 2, 3]))
    t = 4 / np.sqrt(2 / 3 * (1.25**2 + 0.2**2 + 2**2))
    freedom = 1.7**2 / (1.29 + 1.29**2 - 1.0641)
    assert (test.t, test.p) == pytest.approx((t, 2 * scipy.stats.t.sf(t, freedom)))


def test_unequal_groups_equal_a_jackknife_that_is_written_out():
    rng = np.random.default_rng(0)
    groups = np.repeat(np.arange(9), rng.integers(1, 30, 9))
    values = rng.normal(size=9)[groups] + rng.normal(size=len(groups))
    test = stats.clustered(values, groups)
    expected = direct.against_zero(values, groups)
    assert (test.t, test.p, test.ci_low, test.ci_high) == pytest.approx(tuple(expected.values()))
    assert stats.margin(values, groups) == pytest.approx(direct.margin(values, groups))
    expected = direct.share_interval(values > 0, groups)
    assert stats.share_interval(values > 0, groups) == pytest.approx(expected)


def test_repeating_rows_changes_no_test():
    a, b = np.random.default_rng(0).normal(size=(2, 5, 3))
    rows = np.repeat(np.arange(5), 20)
    expected = scipy.stats.ttest_rel(a, b).pvalue
    np.testing.assert_allclose(stats.paired(a[rows], b[rows], rows).p, expected)
    ours = stats.welch(a[rows], b[rows[:60]], (rows, 5 + rows[:60]))
    np.testing.assert_allclose(ours.p, scipy.stats.ttest_ind(a, b[:3], equal_var=False).pvalue)


def test_two_samples_from_the_same_groups_share_their_errors():
    rng = np.random.default_rng(2)
    groups = rng.integers(8, size=200)
    first = rng.random(200) < 0.4
    y = rng.normal(size=200) + rng.normal(size=(8, 2))[groups, first.astype(int)]

    def gap(rows):
        return y[rows & first].mean() - y[rows & ~first].mean()

    t = gap(True) / direct.jackknife(gap, groups)
    ours = stats.welch(y[first], y[~first], (groups[first], groups[~first]))
    assert (ours.t, ours.p) == pytest.approx(
        (t, 2 * scipy.stats.t.sf(abs(t), direct.freedom(groups)))
    )


@pytest.mark.parametrize(("wins", "losses"), [(1, 0), (5, 0), (12, 3), (4, 4), (130, 170)])
def test_with_a_row_in_each_group_the_sign_flip_test_is_mcnemars(wins, losses):
    a = np.arange(400) < wins
    b = np.arange(400) >= 400 - losses
    expected = scipy.stats.binomtest(wins, wins + losses).pvalue
    assert stats.sign_flip(a, b, np.arange(400)) == pytest.approx(expected, rel=0.01)
    rows = np.repeat(np.arange(400), 7)
    assert stats.sign_flip(a[rows], b[rows], rows) == pytest.approx(expected, rel=0.01)
    assert stats.sign_flip(a, a, np.arange(400)) == 1


def test_the_sign_flip_test_equals_scipys_permutation_test():
    leads = np.array([40, 3, -1, 1, 7, 2.5, -4, 12, 1, 6])
    expected = scipy.stats.permutation_test([leads], np.sum, permutation_type="samples").pvalue
    assert stats.sign_flip(leads, 0, np.arange(10)) == pytest.approx(expected)


def test_small_p_values_hold_too_as_holms_correction_needs():
    rng = np.random.default_rng(0)
    means, scores = [], []
    for _ in range(40):
        groups = np.repeat(np.arange(24), np.ceil(3 * rng.lognormal(size=24)).astype(int))
        values = rng.normal(size=(24, 240))[groups]
        means.append(stats.clustered(values, groups).p)
        scores.append([stats.sign_flip(column > 0, 0.5, groups) for column in values.T])
    for p in (means, scores):  # in families of 12 independent tests
        assert np.mean(np.reshape(p, (-1, 12)).min(axis=1) < 0.05 / 12) <= 0.09


def test_each_subset_gets_the_interval_that_it_would_get_alone():
    rng = np.random.default_rng(0)
    groups, subsets = rng.integers([[12], [3]], size=(2, 90))
    right = rng.random(90) < 0.7
    alone = [direct.share_interval(right[subsets == n], groups[subsets == n]) for n in range(3)]
    np.testing.assert_allclose(np.transpose(stats.share_interval(right, groups, subsets)), alone)


def test_a_share_of_one_is_as_certain_as_its_groups_are_many():
    low, high = stats.share_interval(np.ones(100), np.arange(100) % 10)
    assert (low, high) == pytest.approx((10 / (10 + scipy.stats.t.ppf(0.975, 9) ** 2), 1))


def test_one_group_cannot_be_tested():
    a, b, one = [1, 2, 4, 3], [0, 5, 1, 2], np.zeros(4, int)
    assert np.isnan(stats.paired(a, b, one).p)
    assert np.isnan(stats.sign_flip(a, b, one))
    assert np.isnan(stats.welch(a, b, (one, np.arange(4))).p)
    assert np.isnan(stats.adjusted(a, b, np.zeros((4, 1)), one).p)
    assert np.isnan(stats.spearman_test(a, b, one).p)
    assert np.isnan(stats.share_interval([0, 1, 1, 0], one)).all()


def test_adjusted_is_the_intercept_of_a_regression():
    rng = np.random.default_rng(3)
    a, b = rng.normal(size=(2, 60, 3))
    x = rng.normal(1, 1, (60, 2))
    groups = np.arange(60) % 9

    def intercepts(rows):
        return LinearRegression().fit(x[rows], (a - b)[rows]).intercept_

    test = stats.adjusted(a, b, x, groups)
    np.testing.assert_allclose(test.difference, intercepts(groups >= 0))
    np.testing.assert_allclose(test.t, test.difference / direct.jackknife(intercepts, groups))
    with_zeros = stats.adjusted(a, b, np.column_stack([x, np.zeros(60)]), groups)
    np.testing.assert_allclose(with_zeros, test)
    assert np.isnan(stats.adjusted(a, b, x * [1, 0] + [0, 2], groups).difference).all()


def test_correlations_are_tested_by_leaving_out_groups():
    rng = np.random.default_rng(0)
    groups = np.repeat(np.arange(12), rng.integers(2, 12, 12))
    score, a, b = rng.normal(size=(3, 12))[:, groups] + rng.normal(0, 0.3, (3, len(groups)))
    a += score
    ranks = scipy.stats.rankdata([score, a, b], axis=1)

    def rho(rows):
        return np.corrcoef(ranks[:, rows])[0, 1:]

    z = np.arctanh(scipy.stats.spearmanr(a, score).statistic)
    error = direct.jackknife(lambda rows: np.arctanh(rho(rows)[0]), groups)
    reach = error * scipy.stats.t.ppf(0.975, direct.freedom(groups))
    test = stats.spearman_test(a, score, groups)
    assert (test.ci_low, test.ci_high) == pytest.approx(np.tanh([z - reach, z + reach]))
    error = direct.jackknife(lambda rows: np.subtract(*rho(rows)), groups)
    lead = np.subtract(*rho(groups >= 0))
    assert stats.spearman_difference(a, b, score, groups).t == pytest.approx(lead / error)


def test_correlations_and_auc_equal_scipys_and_scikit_learns():
    rng = np.random.default_rng(0)
    a = rng.integers(8, size=40)  # with ties
    b = a + rng.integers(9, size=40)
    assert stats.pearson(a, b) == pytest.approx(scipy.stats.pearsonr(a, b).statistic)
    assert stats.spearman(a, b) == pytest.approx(scipy.stats.spearmanr(a, b).statistic)
    assert stats.auc(b, a > 4) == pytest.approx(roc_auc_score(a > 4, b))


@pytest.mark.parametrize("values", [[1, 1 - 1e-7, 1], [0.1, np.nan, 0.3]])
def test_rounding_and_missing_values_have_no_correlation(values):
    assert np.isnan([stats.spearman(values, [1, 2, 3]), stats.pearson(values, [1, 2, 3])]).all()
