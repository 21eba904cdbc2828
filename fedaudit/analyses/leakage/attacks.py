"""How well plain attacks on released moments do, by simulation.

Stand-ins are Gaussian. Heavier tails would lower the figures, but only for an attacker who does not allow for a
person's overall size. These attacks do not depend on the covariance, and see a person only through a few distances
whose distributions are known. So those are drawn, and no matrix is formed.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from fedaudit.protocol.wire import Array

_DRAWS = 20_000


@dataclass(frozen=True)
class Population:
    separation: float
    """The Mahalanobis distance between two levels of the target."""
    seed: int

    def people(self, columns: int) -> tuple[Array, np.random.Generator]:
        """Squared distances from the population's mean, and the generator that drew them."""
        rng = np.random.default_rng(self.seed)
        return rng.chisquare(columns, _DRAWS), rng


@dataclass(frozen=True)
class Risk:
    people: int
    membership: float
    target: float | None


def from_means(population: Population, columns: int, n: int, levels: Sequence[int]) -> Risk:
    """Members are nearer the mean. And they lie on their own level's side of the gap between two levels."""
    lengths, rng = population.people(columns)
    membership = _auc(lengths * (1 + 1 / n), lengths * (1 - 1 / n))
    if not levels:
        return Risk(n, membership, None)
    first, second = (_discriminant(population, lengths, levels, rng) + lengths / size for size in levels)
    return Risk(n, membership, _auc(first, -second))


def from_covariance(population: Population, columns: int, n: int, levels: Sequence[int]) -> Risk:
    """Members have a short Mahalanobis distance. And regressing the level on the features nearly returns their own."""
    if columns >= n - 2:
        return Risk(n, 1.0, 1.0 if levels else None)  # members are exactly those in the span of the rows
    lengths, rng = population.people(columns)
    outside = _distances(lengths, columns, n, rng)
    membership = _auc(outside, outside / (1 + outside))
    if not levels:
        return Risk(n, membership, None)
    # In the units of the discriminant, a member's own label counts with their distance from all the others.
    first, second = (_discriminant(population, n * outside, levels, rng) + n * outside / size for size in levels)
    return Risk(n, membership, _auc(first / (1 + outside), -second / (1 + outside)))


def from_class_covariances(population: Population, columns: int, levels: Sequence[int]) -> Risk:
    """A member is nearer to their own level, by that level's covariance, than an outsider is."""
    if not levels:
        return Risk(1, 0.5, None)
    lengths, rng = population.people(columns)
    evidence, inside, outside = [], [], []
    for own, other in (levels, levels[::-1]):
        to_own, to_other = (_distances(lengths, columns, size, rng) for size in (own, other))
        real = 2 * population.separation * (population.separation / 2 + rng.normal(size=_DRAWS))
        evidence.append(other * to_other - own * to_own / (1 + to_own) + real)
        inside.append(own * to_own / (1 + to_own))
        outside.append(own * to_own)
    membership = _auc(np.concatenate(outside), np.concatenate(inside))
    return Risk(sum(levels), membership, _auc(evidence[0], -evidence[1]))


def _distances(lengths: Array, columns: int, n: int, rng: np.random.Generator) -> Array:
    """xᵀS⁻¹x for the scatter matrix S of n other people. With x among them, d becomes d / (1 + d)."""
    return lengths / rng.chisquare(max(n - columns, 1), _DRAWS)


def _discriminant(population: Population, lengths: Array, levels: Sequence[int], rng: np.random.Generator) -> Array:
    """An outsider's score towards their own level, along the difference of the two levels' means."""
    variance = population.separation**2 + lengths * (1 / levels[0] + 1 / levels[1])
    return population.separation**2 / 2 + np.sqrt(variance) * rng.normal(size=_DRAWS)


def _auc(higher: Array, lower: Array) -> float:
    return round(float(np.searchsorted(np.sort(lower), higher).mean() / len(lower)), 3)
