"""One-way analysis of variance, from sums of squares. SciPy's ``f_oneway`` needs the rows."""

from typing import NamedTuple


class Anova(NamedTuple):
    f: float
    df: int
    """The degrees of freedom between the groups."""
    p_value: float
    r2: float
    """The share of the sum of squares that lies between the groups, also called η²."""


def one_way_anova(between: float, within: float, n: float, groups: int) -> Anova:
    """The F test of equal means: F = (SS_between / (groups − 1)) / (SS_within / (n − groups)).

    Parameters
    ----------
    between, within
        The sums of squares between the groups and within them. ``within`` must be positive.
    n
        The number of people in all groups.
    groups
        The number of groups, at least two.
    """
    from scipy.special import fdtrc  # here, so that nodes start without SciPy

    df = groups - 1
    f = between / df / (within / (n - groups))
    return Anova(f=f, df=df, p_value=float(fdtrc(df, n - groups, max(f, 0))), r2=between / (between + within))
