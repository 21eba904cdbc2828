"""Scoring a classifier from counts of its predictions."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from statistics import NormalDist
from typing import NamedTuple, TypeVar

import numpy as np

from fedaudit.protocol.wire import Array

T = TypeVar("T")


class Estimate(NamedTuple):
    """A value with its interval."""

    value: float
    low: float
    high: float

    @property
    def interval(self) -> tuple[float, float]:
        return self.low, self.high


def simultaneous_z(intervals: int) -> float:
    """The normal quantile at which so many intervals all hold together at 95 %, by Bonferroni's inequality.

    It is 1.96 for one interval, and 2.50 for four.
    """
    return NormalDist().inv_cdf(1 - 0.025 / intervals)


Z = simultaneous_z(1)


def strongest_of(
    probes: Sequence[T], score: Callable[[T], float], interval_at: Callable[[T, float], tuple[float, float]]
) -> tuple[T, float, float]:
    """The probe with the highest score, and a 95 % interval that allows for having picked it.

    The best of several probes looks better than it is. Bonferroni's intervals hold for all probes at once, so the
    largest of their lower ends and the largest of their upper ends enclose the true score of the strongest.

    Parameters
    ----------
    probes
        All that were tried, the inverted ones included. The first of equally good ones is picked.
    score
        Gives a probe's score.
    interval_at
        Gives a probe's interval at a normal quantile.
    """
    z = simultaneous_z(len(probes))
    low, high = np.max([interval_at(probe, z) for probe in probes], axis=0)
    return max(probes, key=score), float(low), float(high)


def score_interval(right: Array, n: Array, z: float = Z) -> tuple[float, float]:
    """The score interval of the mean of independent proportions. For one proportion, it is Wilson's.

    Parameters
    ----------
    right, n
        The successes and the trials of each proportion.
    z
        The normal quantile of the confidence, by default that of 95 %.

    Returns
    -------
    low, high
        The least and the greatest mean that a score test does not reject, to ten decimals.

    References
    ----------
    Wilson (1927). Probable inference, the law of succession, and statistical inference. Journal of the American
    Statistical Association 22, 209–212.
    """
    if np.size(n) == 1:
        successes = np.asarray(right).item()
        trials = np.asarray(n).item()
        return _wilson_low(successes, trials, z), 1 - _wilson_low(trials - successes, trials, z)
    return _least_mean(right, n, z), 1 - _least_mean(n - right, n, z)


def _wilson_low(right: float, n: float, z: float) -> float:
    """The lower end for one proportion, which has a closed form."""
    if not right:
        return 0.0
    margin = z * math.sqrt(z**2 + 4 * right * (n - right) / n)
    return round(float((2 * right + z**2 - margin) / (2 * (n + z**2))), 10)


def _least_mean(right: Array, n: Array, z: float) -> float:
    """The lower end of the score interval.

    The likeliest proportions with a given mean follow from a Lagrange multiplier. As it grows they fall, and their
    score rises. The end is their mean where the score reaches ``z``.
    """
    from scipy.optimize import brentq  # here, so that nodes start without SciPy

    if not np.any(right):
        return 0.0  # without a success the score stays 0, so there is no root

    def likeliest(multiplier: float) -> Array:
        return 2 * right / (n + multiplier + np.sqrt((n - multiplier) ** 2 + 4 * multiplier * (n - right)))

    def excess_score(log_multiplier: float) -> float:
        multiplier = np.exp(log_multiplier)
        p = likeliest(multiplier)
        return multiplier**2 * np.sum(p * (1 - p) / n) - z**2

    log_multiplier = brentq(excess_score, np.log(1e-3), np.log(1e12), xtol=1e-12)
    return round(float(likeliest(np.exp(log_multiplier)).mean()), 10)


def mean_recall(recalls: Array) -> Array:
    """The balanced accuracy, from recalls with the classes along the first axis.

    They are sorted first, so that not even the rounding depends on the order of the classes.
    """
    return np.sort(recalls, axis=0).mean(axis=0)


@dataclass(frozen=True)
class Metrics:
    """The scores of a confusion matrix with a row for each true class. Classes without test rows do not count."""

    counts: Array

    @property
    def support(self) -> Array:
        """The test rows of each class."""
        return self.counts.sum(axis=1)

    @property
    def hits(self) -> Array:
        """The test rows of each class that were predicted rightly."""
        return np.diag(self.counts)

    @property
    def accuracy(self) -> float:
        return float(self.hits.sum() / self.counts.sum())

    @property
    def accuracy_interval(self) -> tuple[float, float]:
        return score_interval(self.hits.sum(), self.counts.sum())

    @property
    def recalls(self) -> Array:
        is_tested = self.support > 0
        return self.hits[is_tested] / self.support[is_tested]

    @property
    def balanced_accuracy(self) -> float:
        return float(mean_recall(self.recalls))

    @property
    def balanced_interval(self) -> tuple[float, float]:
        return self.balanced_interval_at(Z)

    def balanced_interval_at(self, z: float) -> tuple[float, float]:
        """The interval of the balanced accuracy, at the confidence whose normal quantile is ``z``."""
        is_tested = self.support > 0
        return score_interval(self.hits[is_tested], self.support[is_tested], z)

    @property
    def precision(self) -> float:
        """Weighted by support, as is ``f1``. Recall weighted by support equals accuracy."""
        predicted = self.counts.sum(axis=0)
        return self._weighted(self.hits / np.maximum(predicted, 1))

    @property
    def f1(self) -> float:
        predicted = self.counts.sum(axis=0)
        return self._weighted(2 * self.hits / np.maximum(predicted + self.support, 1))

    def _weighted(self, values: Array) -> float:
        return float(values @ self.support / self.support.sum())
