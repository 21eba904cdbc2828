"""Scoring linear classifiers from noisy counts."""

from dataclasses import dataclass

import numpy as np

from fedaudit.protocol.registry import Release, Rows, statistic
from fedaudit.protocol.wire import Array
from fedaudit.stats.classifiers.scoring import Z
from fedaudit.stats.moments import Values
from fedaudit.stats.private.groups import Noisy
from fedaudit.stats.private.sketch import Modest, Space

MODELS = ("classifiers", "leakage")
"""The analyses that train and score models."""


class Classifier(Space):
    weights: Modest
    """Dimensions by classes."""
    offsets: dict[str, Modest]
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
    signs = 2 * truth[scores.argmax(axis=1), np.arange(rows.n)] - 1
    return Values(values=signs.sum(keepdims=True) if query.of_site else truth @ signs)


@dataclass(frozen=True)
class Score:
    """Each class's hits, its test rows, and the variance of the latter."""

    hits: Noisy
    sizes: Array
    size_variances: Array

    @property
    def recalls(self) -> Array:
        """Unclipped, since clipping each would bias their mean."""
        return (1 + self.hits.values / self.sizes) / 2

    def mean(self, *, balanced: bool, z: float = Z) -> tuple[float, float, float]:
        """The accuracy, and the ends of an interval that covers the noise and the sampling of test rows."""
        weights = np.ones(len(self.sizes)) / len(self.sizes) if balanced else self.sizes / self.sizes.sum()
        r = np.clip((self.recalls * self.sizes + 1) / (self.sizes + 2), 0.05, 0.95)
        noise = (self.hits.variance + self.size_variances) / (2 * self.sizes) ** 2
        margin = z * np.sqrt(weights**2 @ (noise + r * (1 - r) / self.sizes))
        value, low, high = np.clip(weights @ self.recalls + [0, -margin, margin], 0, 1).tolist()
        return value, low, high
