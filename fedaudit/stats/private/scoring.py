"""Scoring linear classifiers from noisy counts."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from fedaudit.protocol.registry import Release, Rows, statistic
from fedaudit.protocol.wire import Array
from fedaudit.stats.classifiers.scoring import Z
from fedaudit.stats.moments import Values
from fedaudit.stats.private.groups import Noisy
from fedaudit.stats.private.sketch import Bounded, Space

MODELS = ("classifiers", "leakage")
"""The analyses that train and score models."""


class Classifier(Space):
    weights: Bounded
    """Dimensions by classes."""
    offsets: dict[str, Bounded]
    """Each site's intercepts, which hold its harmonization."""
    of_site: bool
    """The classes are the sites of ``offsets``, and not the levels of the target."""

    def truth(self, rows: Rows) -> Array:
        """A row of indicators for each class."""
        truth = rows.sites(self.offsets) if self.of_site else rows.levels()
        if self.weights.shape != (self.view.width, len(truth)) or self.offsets[rows.site].shape != (len(truth),):
            raise ValueError("The classifier does not fit the space and the classes.")
        return truth


@statistic(Release.PRIVATE, sensitivity=1, serves=MODELS)
def private_hits(rows: Rows, query: Classifier) -> Values:
    """Right predictions less wrong ones: for each level of the target, or one number when the site is predicted."""
    truth = query.truth(rows)
    # Not a matrix product, whose rounding of one row can depend on how many there are, and would break ties.
    scores = (query.directions(rows)[:, :, None] * query.weights).sum(axis=1) + query.offsets[rows.site]
    is_right = truth[scores.argmax(axis=1), np.arange(rows.n)]
    signs = 2 * is_right - 1
    if query.of_site:
        return Values(values=signs.sum(keepdims=True))
    return Values(values=truth @ signs)


class Estimate(NamedTuple):
    value: float
    low: float
    high: float

    @property
    def interval(self) -> tuple[float, float]:
        return self.low, self.high


@dataclass(frozen=True)
class Score:
    """How one classifier did on each class."""

    hits: Noisy
    """Right predictions less wrong ones."""
    sizes: Array
    """The estimated number of test rows."""
    size_variances: Array

    @property
    def recalls(self) -> Array:
        """Noise can take these outside 0 to 1. They are not clipped, since that would bias their mean."""
        return (1 + self.hits.values / self.sizes) / 2

    def mean(self, *, balanced: bool, z: float = Z) -> Estimate:
        """The accuracy, with an interval that covers the noise and the sampling of test rows.

        With ``balanced``, all classes weigh the same. ``z`` is the normal quantile of the interval's confidence.
        """
        weights = np.ones(len(self.sizes)) if balanced else self.sizes
        weights = weights / weights.sum()
        # For the variance, a recall is kept away from 0 and 1, where sampling would seem to add nothing.
        p = np.clip((self.recalls * self.sizes + 1) / (self.sizes + 2), 0.05, 0.95)
        from_sampling = p * (1 - p) / self.sizes
        from_noise = (self.hits.variance + self.size_variances) / (2 * self.sizes) ** 2
        margin = z * np.sqrt(weights**2 @ (from_noise + from_sampling))
        accuracy = weights @ self.recalls
        return Estimate(*np.clip([accuracy, accuracy - margin, accuracy + margin], 0, 1).tolist())
