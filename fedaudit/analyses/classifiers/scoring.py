"""Scoring a classifier from counts of its predictions."""

from collections.abc import Sequence
from dataclasses import dataclass
from statistics import NormalDist

import numpy as np

from fedaudit.analyses.moments import OfView, Values
from fedaudit.config.study import SITE
from fedaudit.core.registry import Release, Rows, statistic
from fedaudit.core.wire import Array

Z = NormalDist().inv_cdf(0.975)


class Predicting(OfView):
    """The view has a score for each of ``classes``. ``labels`` are the classes and any others that occur."""

    target: str
    classes: tuple[str, ...]
    labels: tuple[str, ...]


@statistic(Release.COUNTS, serves=("classifiers", "controlled", "leakage"))
def confusion(rows: Rows, query: Predicting) -> Values:
    """How many people of each class are predicted as each class. Discloses those counts."""
    truth = np.full(rows.n, rows.site) if query.target == SITE else rows.labels(query.target)
    predicted = np.array(query.classes)[rows.features(query.view).argmax(axis=1)]
    return Values(values=1.0 * np.equal.outer(query.labels, truth) @ np.equal.outer(predicted, query.labels))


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


def separation(tables: Sequence[Array]) -> tuple[float, float] | None:
    """Balanced accuracy when people are compared only with those in the same confusion matrix, and its margin.

    It is (1 + J) / 2, where Youden's J of each class against the rest is averaged with Mantel–Haenszel weights, so
    0.5 is chance for any number of classes. None if no matrix holds two classes.
    """
    counts = np.array(tables)
    own = counts.sum(axis=2)
    others, hits = own.sum(axis=1, keepdims=True) - own, np.diagonal(counts, axis1=1, axis2=2)
    weights = own * others / np.maximum(own + others, 1)
    if not weights.any():
        return None
    weights /= weights.sum()
    rates = [(hits, own), (counts.sum(axis=1) - hits, others)]
    j = np.vdot(weights, np.subtract(*(k / np.maximum(n, 1) for k, n in rates)))
    variances = sum((k + 1) * (n - k + 1) / (n + 2) ** 3 for k, n in rates)  # Agresti and Caffo
    # Sites are independent. The classes' errors are taken to move together, as those of two classes do.
    return float(1 + j) / 2, float(Z * np.sqrt((weights**2 * variances).sum(axis=0)).sum() / 2)
