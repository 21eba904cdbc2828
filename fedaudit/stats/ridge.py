"""Choosing a ridge penalty from training moments alone."""

from collections.abc import Iterable

import numpy as np

from fedaudit.protocol.wire import Array

PENALTIES = np.logspace(-2, 4, 25)
"""Those to choose from for a regression on principal components, per training participant."""


def best_penalty(choices: Iterable[float], eigenvalues: Array, strength: Array, total: float, n: float) -> float:
    """The ridge penalty with the least generalized cross-validation error.

    For centred predictors Z and targets Y, and a penalty α, that error is proportional to RSS(α) / (n − 1 − df(α))².
    With λ and v the eigenvalues and eigenvectors of ZᵀZ::

        RSS(α) = ‖Y‖² − Σ ‖vᵀZᵀY‖² (λ + 2α) / (λ + α)²
        df(α)  = Σ λ / (λ + α)

    Parameters
    ----------
    choices
        The penalties to choose from. The first of equally good ones wins.
    eigenvalues
        Each λ.
    strength
        Each ‖vᵀZᵀY‖², in the same order.
    total
        ‖Y‖².
    n
        The number of training rows.

    References
    ----------
    Golub, Heath and Wahba (1979). Generalized cross-validation as a method for choosing a good ridge parameter.
    Technometrics 21, 215–223.
    """

    def error(penalty: float) -> float:
        explained = strength @ ((eigenvalues + 2 * penalty) / (eigenvalues + penalty) ** 2)
        df = np.sum(eigenvalues / (eigenvalues + penalty))
        return float((total - explained) / (n - 1 - df) ** 2)

    return min(choices, key=error)
