"""Scoring a classifier from counts of its predictions."""

from dataclasses import dataclass
from statistics import NormalDist

import numpy as np

from fedaudit.protocol.wire import Array

Z = NormalDist().inv_cdf(0.975)


def score_interval(right: Array, n: Array, z: float = Z) -> tuple[float, float]:
    """The score interval of the mean of independent proportions, by default at 95 %. For one, it is Wilson's."""
    return _least_mean(right, n, z), 1 - _least_mean(n - right, n, z)


def _least_mean(right: Array, n: Array, z: float) -> float:
    """Bisect the Lagrange multiplier of the likeliest proportions with a given mean, until their score is ``z``."""
    low, high = 1e-3, 1e12
    for _ in range(45):
        pull = (low * high) ** 0.5
        p = 2 * right / (n + pull + np.sqrt((n - pull) ** 2 + 4 * pull * (n - right)))
        low, high = (pull, high) if pull**2 * (p * (1 - p) / n).sum() < z**2 else (low, pull)
    return round(float(p.mean()), 10)


@dataclass(frozen=True)
class Metrics:
    """Of a confusion matrix with a row for each true class. Classes without test rows do not count."""

    counts: Array

    @property
    def support(self) -> Array:
        return self.counts.sum(axis=1)

    @property
    def accuracy(self) -> float:
        return float(np.trace(self.counts) / self.counts.sum())

    @property
    def accuracy_interval(self) -> tuple[float, float]:
        return score_interval(np.trace(self.counts), self.counts.sum())

    @property
    def recalls(self) -> Array:
        return np.diag(self.counts)[self.support > 0] / self.support[self.support > 0]

    @property
    def balanced_accuracy(self) -> float:
        return float(np.sort(self.recalls).mean())

    @property
    def balanced_interval(self) -> tuple[float, float]:
        return self.balanced_within(Z)

    def balanced_within(self, z: float) -> tuple[float, float]:
        return score_interval(np.diag(self.counts)[self.support > 0], self.support[self.support > 0], z)

    @property
    def precision(self) -> float:
        """Weighted by support, as is ``f1``. Recall weighted by support equals accuracy."""
        return self._weighted(np.diag(self.counts) / np.maximum(self.counts.sum(axis=0), 1))

    @property
    def f1(self) -> float:
        return self._weighted(2 * np.diag(self.counts) / np.maximum(self.counts.sum(axis=0) + self.support, 1))

    def _weighted(self, values: Array) -> float:
        return float(values @ self.support / self.support.sum())
