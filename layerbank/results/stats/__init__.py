"""Tests and intervals that allow for groups. docs/reference/statistics.md gives the formulas.

Observations run along axis 0, and further axes are separate tests. `groups` numbers the
observations from 0: those with one number are not independent of each other. A statistic that the
data cannot support (too few groups, no variance) is NaN.

scipy.stats has no cluster-robust test, and takes four times as long to import as scipy.special.
So the few plain statistics that it could supply are written out here too.
"""

# ruff: noqa: F401
from layerbank.results.stats._correlations import (
    auc,
    pearson,
    ranks,
    spearman,
    spearman_difference,
    spearman_test,
)
from layerbank.results.stats._jackknife import ALPHA, RESOLUTION, Comparison, holm
from layerbank.results.stats._means import (
    across_folds,
    adjusted,
    clustered,
    margin,
    mean,
    paired,
    welch,
)
from layerbank.results.stats._permutations import permutation_test
from layerbank.results.stats._shares import share_interval, sign_flip
