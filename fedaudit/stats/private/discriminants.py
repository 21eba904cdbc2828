"""LDA from noisy moments. Each is shrunk by as much as the noise calls for, so without noise this is plain LDA."""

from typing import NamedTuple

import numpy as np

from fedaudit.protocol.wire import Array
from fedaudit.stats.private.groups import Noisy


def shrunk_means(sums: Noisy, sizes: Array) -> Array:
    """Each group's mean, drawn towards the common one by empirical Bayes."""
    means, noise = sums.values / sizes[:, None], sums.variance / sizes**2
    common = sums.values.sum(axis=0) / sizes.sum()
    spread = np.average(np.square(means - common).mean(axis=1) - noise, weights=sizes**2)
    spread = max(spread, 0.05 * noise.min())
    return common + (means - common) * (spread / (spread + noise))[:, None]


def covariance(scatter: Noisy, n: float, mean: Array) -> Array:
    """Eigenvalues move towards their average by the most that the noise's own would reach."""
    width = len(mean)
    values, vectors = np.linalg.eigh((scatter.values + scatter.values.T) / (2 * n) - np.outer(mean, mean))
    average, reach = max(1 - float(mean @ mean), 0.05) / width, np.sqrt(2 * width * scatter.variance) / n
    values = average + np.sign(values - average) * np.maximum(np.abs(values - average) - reach, 0)
    return vectors * np.maximum(values, min(reach, average)) @ vectors.T


def between(means: Array, sizes: Array) -> Array:
    return np.cov(means.T, aweights=sizes, ddof=0)


class Linear(NamedTuple):
    """Each class's score is x · weights + offset."""

    weights: Array
    offset: Array


def discriminant(means: Array, sizes: Array, total: Array) -> Linear:
    """At equal priors. ``total`` is the covariance of all classes together."""
    values, vectors = np.linalg.eigh(total - between(means, sizes))
    least = max(np.linalg.eigvalsh(total)[0] / 4, 1e-6)
    centred = means - (common := means.mean(axis=0))
    weights = vectors / np.maximum(values, least) @ vectors.T @ centred.T
    return Linear(weights=weights, offset=-((common + centred / 2) * weights.T).sum(axis=1))
