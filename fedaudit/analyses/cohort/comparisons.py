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
    from scipy.special import stdtr  # here, so that nodes start without SciPy

    if a.variance == 0 and b.variance == 0:
        return 1.0 if math.isclose(a.mean, b.mean) else 0.0
    error_a = a.variance / a.n
    error_b = b.variance / b.n
    t = (a.mean - b.mean) / math.sqrt(error_a + error_b)
    share_a = error_a / (error_a + error_b)
    df = 1 / (share_a**2 / max(a.n - 1, 1) + (1 - share_a) ** 2 / max(b.n - 1, 1))  # Welch and Satterthwaite's
    return float(2 * stdtr(df, -abs(t)))


def chi_squared(counts: Array) -> Outcome | None:
    """Pearson's test of independence, with Yates's correction for 2 × 2, and Cramér's V as the effect size.

    Rows and columns that hold nobody are left out. It is None unless two of each remain.
    """
    from scipy.special import chdtrc  # here, so that nodes start without SciPy

    table = counts[np.ix_(counts.any(axis=1), counts.any(axis=0))].astype(int)
    if min(table.shape) < 2:
        return None
    expected = np.outer(table.sum(axis=1), table.sum(axis=0)) / table.sum()
    gaps = np.abs(table - expected)
    cramers_v = math.sqrt((gaps**2 / expected).sum() / table.sum() / (min(table.shape) - 1))
    df = (table.shape[0] - 1) * (table.shape[1] - 1)
    if df == 1:
        gaps = np.maximum(gaps - 0.5, 0)
    statistic = float((gaps**2 / expected).sum())
    return Outcome("chi-squared", statistic, df, float(chdtrc(df, statistic)), cramers_v)
