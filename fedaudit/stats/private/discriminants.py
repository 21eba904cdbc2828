"""LDA from noisy moments. Each is shrunk by as much as the noise calls for, so without noise this is plain LDA."""

from typing import NamedTuple

import numpy as np

from fedaudit.protocol.wire import Array
from fedaudit.stats.private.groups import Noisy


def shrunk_means(sums: Noisy, sizes: Array) -> Array:
    """Each group's mean, drawn towards the common one by empirical Bayes.

    A mean keeps τ² / (τ² + σ²) of its distance from the common mean. σ² is the variance of its noise, and τ² is the
    estimated variance of the true means.
    """
    means = sums.values / sizes[:, None]
    noise = sums.variance / sizes**2
    common = sums.values.sum(axis=0) / sizes.sum()
    observed = np.square(means - common).mean(axis=1)
    signal = np.average(observed - noise, weights=sizes**2)
    signal = max(signal, 0.05 * noise.min())  # equal means would leave nothing to classify by
    kept = signal / (signal + noise)
    return common + (means - common) * kept[:, None]


def covariance(scatter: Noisy, n: float, mean: Array) -> Array:
    """The covariance of n clipped rows, from their noisy Σddᵀ and their mean.

    Noise spreads the eigenvalues out. So each is moved back towards their average, by as much as the largest
    eigenvalue of the noise alone would be.
    """
    width = len(mean)
    second_moments = (scatter.values + scatter.values.T) / (2 * n)
    values, vectors = np.linalg.eigh(second_moments - np.outer(mean, mean))
    # The covariance of rows no longer than 1 has a trace of at most 1 − ‖mean‖², and about half are that long.
    average = max(1 - float(mean @ mean), 0.05) / width
    largest_of_noise = np.sqrt(2 * width * scatter.variance) / n
    gaps = values - average
    shrunk = average + np.sign(gaps) * np.maximum(np.abs(gaps) - largest_of_noise, 0)
    floor = min(largest_of_noise, average)
    return vectors * np.maximum(shrunk, floor) @ vectors.T


def between(means: Array, sizes: Array) -> Array:
    """The covariance between groups with these means."""
    return np.cov(means.T, aweights=sizes, ddof=0)


class Linear(NamedTuple):
    """Each class's score is x · weights + offset."""

    weights: Array
    offset: Array


def discriminant(means: Array, sizes: Array, total: Array) -> Linear:
    """LDA at equal priors. ``total`` is the covariance of all classes together."""
    values, vectors = np.linalg.eigh(total - between(means, sizes))
    # With noise, the covariance within classes can come out negative in some direction.
    floor = max(np.linalg.eigvalsh(total)[0] / 4, 1e-6)
    precision = vectors / np.maximum(values, floor) @ vectors.T
    common = means.mean(axis=0)
    centred = means - common
    weights = precision @ centred.T
    midpoints = common + centred / 2
    return Linear(weights=weights, offset=-(midpoints * weights.T).sum(axis=1))
