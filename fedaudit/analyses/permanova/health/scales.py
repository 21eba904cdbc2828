"""Columns that hold most of the variance only because of their units, as head size does beside cortical thickness."""

import numpy as np
from numpy.typing import NDArray

from fedaudit.protocol.wire import Array

_FAR_LARGER = 100
"""As a ratio of variances: ten times the standard deviation."""
_MOST = 0.9


def are_far_apart(variances: Array) -> bool:
    """Whether the columns' scales differ too much for their variances to be added up.

    They do if columns far larger than the median one hold over half the variance, or if half the columns hold under
    1 % of it. Columns without variance are passed over.
    """
    ascending = np.sort(variances[variances > 0])
    if len(ascending) < 2:
        return False
    total = ascending.sum()
    far_larger = ascending[ascending > _FAR_LARGER * np.median(ascending)]
    smaller_half = ascending[: len(ascending) // 2]
    return bool(far_larger.sum() > total / 2 or smaller_half.sum() < total / _FAR_LARGER)


def largest_columns(variances: Array) -> NDArray[np.intp]:
    """The fewest columns that hold 90 % of the variance, the largest first."""
    descending = np.argsort(-variances, kind="stable")
    held = np.cumsum(variances[descending]) / variances.sum()
    return descending[: np.searchsorted(held, _MOST) + 1]


def are_unequal(variances: Array) -> bool:
    """Whether 90 % of the variance lies in at most two thirds of the columns that vary."""
    return bool(3 * len(largest_columns(variances)) <= 2 * np.count_nonzero(variances))
