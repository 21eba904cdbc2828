"""The classical tests of whether groups are matched, from each group's moments or counts."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from fedaudit.protocol.wire import Array, Result
from fedaudit.stats.anova import one_way_anova

_ROUNDING = 1e-14
"""A sum of squares around the mean that is so small a share of the one around zero is rounding error."""


class Moments(Result):
    """n, Σz and Σz² of one variable in one group."""

    n: float
    total: float
    squares: float

    @property
    def mean(self) -> float:
        return self.total / self.n

    @property
    def variance(self) -> float:
        around_mean = self.squares - self.total * self.mean
        if around_mean <= _ROUNDING * self.squares:
            return 0.0  # as for a TR of 0.8 s, whose squares do not cancel exactly
        return around_mean / max(self.n - 1, 1)

    @property
    def sd(self) -> float:
        return self.variance**0.5


@dataclass(frozen=True)
class Outcome:
    test: str
    statistic: float
    df: int
    p_value: float
    effect_size: float


def anova(groups: Sequence[Moments]) -> Outcome | None:
    """The F test of equal means, with η as the effect size. None without two groups, or if nothing varies in them."""
    within = sum((group.n - 1) * group.variance for group in groups)
    if len(groups) < 2 or within == 0:
        return None
    n = sum(group.n for group in groups)
    mean = sum(group.total for group in groups) / n
    between = sum(group.n * (group.mean - mean) ** 2 for group in groups)
    test = one_way_anova(between, within, n, len(groups))
    return Outcome("ANOVA", test.f, test.df, test.p_value, effect_size=test.r2**0.5)


def welch_p_value(a: Moments, b: Moments) -> float:
    """The p-value of Welch's t test. If neither group varies, it is 1 for equal means and 0 for different ones."""
    from scipy.stats import ttest_ind_from_stats  # here, so that nodes start without SciPy

    if a.variance == 0 and b.variance == 0:
        return 1.0 if math.isclose(a.mean, b.mean) else 0.0
    return float(ttest_ind_from_stats(a.mean, a.sd, a.n, b.mean, b.sd, b.n, equal_var=False).pvalue)


def chi_squared(counts: Array) -> Outcome | None:
    """Pearson's test of independence, with Yates's correction for 2 × 2, and Cramér's V as the effect size.

    Rows and columns that hold nobody are left out. It is None unless two of each remain.
    """
    from scipy.stats import contingency  # here, so that nodes start without SciPy

    table = counts[np.ix_(counts.any(axis=1), counts.any(axis=0))].astype(int)
    if min(table.shape) < 2:
        return None
    test = contingency.chi2_contingency(table)
    cramers_v = contingency.association(table, method="cramer")
    return Outcome("chi-squared", float(test.statistic), int(test.dof), float(test.pvalue), cramers_v)
