"""ComBat's empirical Bayes: each feature's site effect is shrunk towards those of the site's other features.

Every function takes the features' means and variances (ddof 1) at one site of n people, and returns γ and δ².
"""

import numpy as np

from fedaudit.protocol.wire import Array


def parametric(mean: Array, variance: Array, n: int, mean_only: bool) -> tuple[Array, Array]:
    """Under a normal prior for γ and an inverse-gamma prior for δ²."""
    prior_mean, prior_variance = mean.mean(), mean.var(ddof=1)
    if mean_only:  # the reference implementations shrink as if the site had one person
        return (prior_variance * mean + prior_mean) / (prior_variance + 1), variance
    m, s2 = variance.mean(), variance.var(ddof=1)
    if s2 == 0:
        return mean, variance
    a, b = (2 * s2 + m**2) / s2, (m * s2 + m**3) / s2
    gamma, delta2 = mean, variance
    for _ in range(1000):
        new_gamma = (prior_variance * n * mean + delta2 * prior_mean) / (prior_variance * n + delta2)
        squares = (n - 1) * variance + n * (mean - new_gamma) ** 2
        new_delta2 = (squares / 2 + b) / (n / 2 + a - 1)
        # The reference implementations divide by γ with its sign. Where they stop decides the sixth digit.
        moved = np.divide(np.abs(new_gamma - gamma), gamma, out=np.zeros_like(gamma), where=gamma != 0)
        change = max(moved.max(), (np.abs(new_delta2 - delta2) / delta2).max())
        gamma, delta2 = new_gamma, new_delta2
        if change <= 1e-4:
            break
    return gamma, delta2


def nonparametric(mean: Array, variance: Array, n: int, mean_only: bool) -> tuple[Array, Array]:
    """The other features' estimates, weighted by how likely each makes this feature's values. Time grows as d²."""
    atoms = np.column_stack([mean, np.ones_like(variance) if mean_only else variance])
    posterior = np.empty_like(atoms)
    for block in np.array_split(np.arange(len(mean)), 1 + len(mean) ** 2 // 2_000_000):
        squares = (n - 1) * variance[block, None] + n * (mean[block, None] - mean) ** 2
        log_weights = -(n * np.log(atoms[:, 1]) + squares / atoms[:, 1]) / 2
        log_weights[np.arange(len(block)), block] = -np.inf
        # With hundreds of people the likelihoods themselves underflow.
        weights = np.exp(log_weights - log_weights.max(axis=1, keepdims=True))
        posterior[block] = weights @ atoms / weights.sum(axis=1, keepdims=True)
    return posterior[:, 0], posterior[:, 1]
