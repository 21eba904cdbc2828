"""Choosing a ridge penalty from training moments alone."""

from collections.abc import Iterable

import numpy as np

from fedaudit.protocol.wire import Array


def best_penalty(choices: Iterable[float], values: Array, strength: Array, total: float, n: float) -> float:
    """The penalty with the least generalized cross-validation error, for centred predictors Z and targets Y.

    ``values`` are the eigenvalues of ZᵀZ, ``strength`` is ‖vᵀZᵀY‖² for each eigenvector v, and ``total`` is ‖Y‖².
    """

    def error(penalty: float) -> float:
        explained = strength @ ((values + 2 * penalty) / (values + penalty) ** 2)
        return float((total - explained) / (n - 1 - np.sum(values / (values + penalty))) ** 2)

    return min(choices, key=error)
