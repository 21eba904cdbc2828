"""The covariance of all columns, as far as a PCA has found it. The probes on all columns are built on it."""

from dataclasses import dataclass

from fedaudit.protocol.wire import Array

_MOST_NUMBERS = 1_500_000
"""The directions may travel to the sites, so they are held to 12 MB: 224 directions of 6,670 columns, for example."""


def most_directions(width: int, components: int) -> int:
    """How many directions a ``Covariance`` of so many columns keeps. They always include the components."""
    return max(components, _MOST_NUMBERS // width)


@dataclass(frozen=True)
class Covariance:
    """The leading directions of centred features with their variances, and one variance for all other directions."""

    directions: Array
    """Orthonormal columns. The first are the principal components."""
    variances: Array
    n: int
    total_variance: float
    """That of all columns, added up."""
    draws: Array
    """Columns of synthetic people, whose covariance is that of the real ones in all directions."""

    def leading(self, count: int) -> "Covariance":
        """The same, with only the first ``count`` directions known."""
        return Covariance(self.directions[:, :count], self.variances[:count], self.n, self.total_variance, self.draws)

    def mean_variance_after(self, count: int) -> float:
        """The mean variance of the directions that the people span, but for the first ``count``."""
        spanned = min(len(self.directions), self.n - 1)
        left = self.total_variance - self.variances[:count].sum()
        return float(max(left, 0) / max(spanned - count, 1))

    def shrinkage(self, ridge: float) -> Array:
        """For each direction, the share c for which (Σ + ridge)⁻¹ is proportional to 1 − Σ c·uuᵀ."""
        other_variance = self.mean_variance_after(len(self.variances))
        return 1 - (other_variance + ridge) / (self.variances + ridge)

    def solve(self, vectors: Array, ridge: float) -> Array:
        """(Σ + ridge)⁻¹ times each column of ``vectors``, but for a common factor."""
        return shrunk(vectors, self.directions, self.shrinkage(ridge))


def shrunk(vectors: Array, directions: Array, shrinkage: Array) -> Array:
    """The columns of ``vectors``, less the share ``shrinkage`` of their extent along each orthonormal direction."""
    return vectors - directions @ (shrinkage[:, None] * (directions.T @ vectors))
