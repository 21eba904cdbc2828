"""Scoring linear classifiers from noisy counts."""

from dataclasses import dataclass
from typing import Annotated

import numpy as np
from pydantic import Field

from fedaudit.protocol.registry import Release, Rows, statistic
from fedaudit.protocol.wire import Array
from fedaudit.stats.classifiers.scoring import Estimate, Z
from fedaudit.stats.moments import Values
from fedaudit.stats.private.groups import Noisy
from fedaudit.stats.private.space import Bounded, Space

MODELS = ("classifiers", "leakage")
"""The analyses that train and score models."""

_TWO_ACCURACIES = np.sqrt([0.94, 0.06])
"""How the balanced and the plain accuracy divide one answer. The plain one rests on more people, and needs less."""


class Classifier(Space):
    weights: Bounded
    """Columns by classes."""
    offsets: dict[str, Bounded]
    """Each site's intercepts, which hold its harmonization."""
    of_site: bool
    """The classes are the sites of ``offsets``, and not the levels of the target."""

    def truth(self, rows: Rows) -> Array:
        """A row of indicators for each class."""
        truth = rows.sites(self.offsets) if self.of_site else rows.levels()
        if self.weights.shape != (len(self.centre), len(truth)) or self.offsets[rows.site].shape != (len(truth),):
            raise ValueError("The classifier does not fit the space and the classes.")
        return truth

    def is_right(self, rows: Rows) -> Array:
        """For each person, 1 if the classifier names their class and 0 if not."""
        truth = self.truth(rows)
        # Not a matrix product, whose rounding of one row can depend on how many there are, and would break ties.
        scores = (self.clipped(rows)[:, :, None] * self.weights).sum(axis=1) + self.offsets[rows.site]
        return truth[scores.argmax(axis=1), np.arange(rows.n)]


class WeighedClassifier(Classifier):
    site_weights: dict[str, Annotated[float, Field(ge=0, le=1)]]
    """What one person at each site counts for in the balanced accuracy."""


@statistic(Release.PRIVATE, sensitivity=1, serves=MODELS)
def private_hits(rows: Rows, query: Classifier) -> Values:
    """Right predictions less wrong ones: for each level of the target, or one number when the site is predicted."""
    signs = 2 * query.is_right(rows) - 1
    if query.of_site:
        return Values(values=signs.sum(keepdims=True))
    return Values(values=query.truth(rows) @ signs)


@statistic(Release.PRIVATE, sensitivity=1, serves=MODELS)
def private_gains(rows: Rows, query: WeighedClassifier) -> Values:
    """Two numbers: the right predictions beyond those of chance, at a weight for the site and at a fixed one.

    They are scaled so that one person moves the pair by 1 at most.
    """
    chance = 1 / len(query.truth(rows))
    gain = (query.is_right(rows) - chance).sum() / max(chance, 1 - chance)
    return Values(values=gain * _TWO_ACCURACIES * [query.site_weights[rows.site], 1])


@dataclass(frozen=True)
class Score:
    """How one classifier did on each class."""

    hits: Noisy
    """Right predictions less wrong ones."""
    sizes: Array
    """The estimated number of test rows."""
    size_variances: Array

    @property
    def reported_recalls(self) -> list[float]:
        return np.clip(self.recalls, 0, 1).tolist()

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
        # An error in a size moves a recall the more, the further that is from one half.
        from_noise = (self.hits.variance + (2 * p - 1) ** 2 * self.size_variances) / (2 * self.sizes) ** 2
        margin = z * np.sqrt(weights**2 @ (from_noise + from_sampling))
        accuracy = weights @ self.recalls
        return Estimate(*np.clip([accuracy, accuracy - margin, accuracy + margin], 0, 1).tolist())


@dataclass(frozen=True)
class PooledScore:
    """How one classifier of the site did over all sites, from the total of ``private_gains``. It has no recalls."""

    gains: Noisy
    sizes: Array
    """The estimated number of test rows at each site."""
    size_variances: Array

    @staticmethod
    def site_weights(sizes: Array) -> Array:
        """The weights at which every site counts the same."""
        return sizes.min() / sizes

    @property
    def reported_recalls(self) -> list[float]:
        return []

    def mean(self, *, balanced: bool, z: float = Z) -> Estimate:
        """As ``Score.mean``. The interval takes all sites' recalls as equal, which makes sampling matter most."""
        chance = 1 / len(self.sizes)
        which = 0 if balanced else 1
        per_person = self.site_weights(self.sizes) if balanced else np.ones(len(self.sizes))
        people = per_person @ self.sizes
        scale = (1 - chance) / _TWO_ACCURACIES[which] / people
        accuracy = chance + scale * self.gains.values[which]

        # It holds each accuracy from which the estimate would be no more than z standard deviations away.
        candidates = np.linspace(0, 1, 2001)
        from_sampling = candidates * (1 - candidates) * (per_person**2 @ self.sizes)
        from_sizes = (candidates - chance) ** 2 * (per_person**2 @ self.size_variances)
        variances = scale**2 * self.gains.variance + (from_sampling + from_sizes) / people**2
        accuracy = float(np.clip(accuracy, 0, 1))
        plausible = candidates[np.abs(candidates - accuracy) <= z * np.sqrt(variances)]
        return Estimate(accuracy, float(plausible.min(initial=accuracy)), float(plausible.max(initial=accuracy)))


AnyScore = Score | PooledScore
