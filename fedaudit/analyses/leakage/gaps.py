"""The gap between the strongest probes of two spaces, where both were picked on the rows that score them."""

from statistics import NormalDist
from typing import NamedTuple

import numpy as np

from fedaudit.protocol.wire import Array
from fedaudit.stats.classifiers.scoring import simultaneous_z

_MOST_ALIKE = 1 - 1e-6
"""Caps a correlation between two scores, so that rounding cannot make a gap between equal probes look sure."""


class Gap(NamedTuple):
    """One score less another, with a 95 % interval and a two-sided p-value."""

    difference: float
    low: float
    high: float
    p_value: float


def gap_of_strongest(first: Array, second: Array, sds: Array) -> Gap:
    """The highest of the ``first`` scores less the highest of the ``second``.

    The first space leads if *some* probe of its own beats *every* probe of the other. "Some" takes Bonferroni's
    correction. "Every" takes none, since it includes the other's truly strongest probe. So the test holds its level
    whichever probes look best.

    Parameters
    ----------
    first, second
        Each probe's score, which is about Gaussian.
    sds
        The standard error of each difference: a row for each of ``first``, and a column for each of ``second``.

    Examples
    --------
    With one probe in each space, it is the usual z-test.

    >>> gap = gap_of_strongest(np.array([0.8]), np.array([0.7]), np.array([[0.05]]))
    >>> round(gap.low, 3), round(gap.high, 3), round(gap.p_value, 4)
    (0.002, 0.198, 0.0455)
    """
    differences = first[:, None] - second
    low, p_of_first = _lead(differences, sds)
    low_of_second, p_of_second = _lead(-differences.T, sds.T)
    return Gap(float(first.max() - second.max()), low, -low_of_second, min(1, 2 * p_of_first, 2 * p_of_second))


def _lead(differences: Array, sds: Array) -> tuple[float, float]:
    """The lower end of the lead of the rows' strongest over the columns', and the one-sided p-value of a lead."""
    probes = len(differences)
    lower_ends = differences - simultaneous_z(probes) * sds
    z = (differences / sds).min(axis=1).max()
    return float(lower_ends.min(axis=1).max()), probes * NormalDist().cdf(-z)


def most_disagreements(hits: Array, other_hits: Array, sizes: Array) -> Array:
    """The most that the statistic ``disagreements`` could add up to, given each probe's hits at each site.

    ``hits`` and ``other_hits`` are probes by sites, and ``sizes`` has each site's people.
    """
    together = hits[:, None] + other_hits
    return (np.minimum(together, 2 * sizes - together) / sizes**2).sum(axis=2)


def sds_of_balanced_accuracies(disagreements: Array, sizes: Array) -> Array:
    """The standard errors of differences in balanced accuracy, as in McNemar's test with a stratum for each site.

    One more person is taken to disagree, spread evenly over the sites, so that no standard error is 0.
    """
    return np.sqrt(disagreements + np.mean(1 / sizes**2)) / len(sizes)


def sds_of_fisher_z(correlation: Array, df: float, from_tails: Array | float = 0) -> Array:
    """The standard errors of differences between values of Fisher's z that have this ``correlation``."""
    return np.sqrt((2 * (1 - correlation.clip(-1, _MOST_ALIKE)) + from_tails) / df)


def variance_from_tails(*, xa: Array, yb: Array, ab: Array, kurtosis: float) -> Array:
    """What heavy tails add to df times the variance of such a difference, for predictions a and b of x and y.

    A few extreme people make the size of a prediction's errors uncertain, and with it the correlation. The errors are
    taken to be Gaussian times a factor s for each person, with ``kurtosis`` = mean s⁴ / (mean s²)².
    """
    between_errors = ((ab - xa * yb) / np.sqrt((1 - xa**2) * (1 - yb**2))).clip(-1, 1)
    return (kurtosis - 1) * (3 * xa**2 + 3 * yb**2 - 2 * xa * yb * (1 + 2 * between_errors**2)) / 4


def correlation_of_correlations(*, xa: Array, yb: Array, xy: Array, xb: Array, ya: Array, ab: Array) -> Array:
    """How the sample correlation of x with a goes with that of y with b, for Gaussian variables.

    Each parameter is the correlation of the two variables in its name. This is Pearson and Filon's formula, on which
    Dunn and Clark's test rests.
    """
    covariance = xa * yb * (xy**2 + xb**2 + ya**2 + ab**2) / 2 + xy * ab + xb * ya
    covariance -= xa * xy * xb + xa * ya * ab + yb * xy * ya + yb * xb * ab
    return covariance / ((1 - xa**2) * (1 - yb**2))
