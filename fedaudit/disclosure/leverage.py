"""How much of a group's variance one person holds, and whether chance explains it.

A person's *share* is the part of the group's sum of squares that goes when they are taken out. For example, the ages
30, 30, 30, 30 and 80 do not vary at all without the last person, whose share is therefore 1.
"""

import math

import numpy as np
from numpy.typing import NDArray

from fedaudit.protocol.moments import centred
from fedaudit.protocol.wire import Array

_CHANCE = 1e-3
"""How often, at most and roughly, Gaussian values lead to a finding in one group."""
_NEGLIGIBLE = 1e-8
"""A singular value of columns of length 1 that counts as zero."""


def column_shares(squares: Array) -> Array:
    """Each person's share of each column, given the squared deviations from the mean. It is 0 in a constant column."""
    n = len(squares)
    totals = squares.sum(axis=0)
    factors = n / (n - 1) / np.where(totals > 0, totals, np.inf)
    return np.minimum(squares * factors, 1)


def leverages(columns: Array) -> tuple[Array, int]:
    """Each person's leverage in the centred columns, and the rank of those columns."""
    _, deviations = centred(columns)
    lengths = np.linalg.norm(deviations, axis=0)
    varies = lengths > 0
    basis, singular_values, _ = np.linalg.svd(deviations[:, varies] / lengths[varies], full_matrices=False)
    rank = int(np.sum(singular_values > _NEGLIGIBLE))
    return np.square(basis[:, :rank]).sum(axis=1), rank


def shares_over(threshold: float, columns: Array) -> dict[int, float]:
    """The people whose share of some combination of these columns exceeds both the threshold and chance.

    Returns the largest share of each, by the number of their row.
    """
    n = len(columns)
    leverage, rank = leverages(columns)
    shares = np.minimum(leverage * n / (n - 1), 1)
    is_dominant = (shares > threshold) & is_beyond_chance(shares, n, rank=rank)
    return {int(row): float(shares[row]) for row in np.flatnonzero(is_dominant)}


def is_beyond_chance(shares: Array, n: int, *, rank: int = 1, tries: int = 1) -> NDArray[np.bool_]:
    """Which shares are larger than Gaussian values would plausibly give anyone in a group of ``n``.

    A Gaussian's share has a beta distribution, and this bounds its tail over all people and all tries. For example,
    among five people and 6,000 columns, someone has most of some column by chance alone.

    Parameters
    ----------
    shares
        Any array of shares.
    n
        The people in the group.
    rank
        The number of columns whose best combination each share is of.
    tries
        The number of columns that were looked at one by one.
    """
    degrees_of_freedom = n - 1 - rank
    if degrees_of_freedom < 1:
        return np.zeros(shares.shape, bool)
    log_chances = math.log(n * tries) + (rank - 1) / 2 * math.log(n)
    threshold = 1 - math.exp(2 * (math.log(_CHANCE) - log_chances) / degrees_of_freedom)
    return shares > threshold
