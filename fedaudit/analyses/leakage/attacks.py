"""How well plain attacks on released moments do, by simulation.

Stand-ins are Gaussian. Heavier tails would lower the figures, but only for an attacker who does not allow for a
person's overall size. These attacks do not depend on the covariance, and see a person only through a few distances
whose distributions are known. So those are drawn, and no matrix is formed.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from fedaudit.protocol.wire import Array

_DRAWS = 20_000
_REMEMBERED = 4096
"""Risks depend on sizes alone, and many sites have the same size."""


@dataclass(frozen=True)
class Population:
    """Gaussian people, from whom both the members of a study and the outsiders come."""

    separation: float
    """The Mahalanobis distance between two levels of the target."""
    seed: int

    def people(self, columns: int) -> tuple[Array, np.random.Generator]:
        """Squared distances from the population's mean, and the generator that drew them."""
        rng = np.random.default_rng(self.seed)
        return rng.chisquare(columns, _DRAWS), rng


@dataclass(frozen=True)
class Risk:
    """How well an attack does on one group's release."""

    people: int
    membership: float
    """The AUC of telling members from outsiders."""
    target: float | None
    """The AUC of telling a member's level of the target. None if the release is not by level."""


@lru_cache(_REMEMBERED)
def from_means(population: Population, columns: int, n: int, level_sizes: tuple[int, ...]) -> Risk:
    """The risk from a mean. Members are nearer to it, and lie on their own side of the gap between two levels' means.

    Parameters
    ----------
    population
        Where people are drawn from.
    columns
        The width of the features.
    n
        The people whose mean is released.
    level_sizes
        The people at each of two levels, or nothing if the means are not released by level.
    """
    squared_distances, rng = population.people(columns)
    outsiders = squared_distances * (1 + 1 / n)
    members = squared_distances * (1 - 1 / n)
    membership = _auc(outsiders, members)
    if not level_sizes:
        return Risk(n, membership, None)
    first, second = _member_scores(population, squared_distances, level_sizes, rng)
    return Risk(n, membership, _auc(first, -second))


@lru_cache(_REMEMBERED)
def from_covariance(population: Population, columns: int, n: int, level_sizes: tuple[int, ...]) -> Risk:
    """The risk from a covariance. The parameters are those of ``from_means``.

    Members have a short Mahalanobis distance. And regressing the level on the features nearly returns their level.
    """
    if columns >= n - 2:
        return Risk(n, 1.0, 1.0 if level_sizes else None)  # members are exactly those in the span of the rows
    squared_distances, rng = population.people(columns)
    outsiders = _outsider_distances(squared_distances, columns, n, rng)
    members = outsiders / (1 + outsiders)
    membership = _auc(outsiders, members)
    if not level_sizes:
        return Risk(n, membership, None)
    # In the units of the discriminant, a member's label counts with their distance from all the others.
    first, second = _member_scores(population, n * outsiders, level_sizes, rng)
    return Risk(n, membership, _auc(first / (1 + outsiders), -second / (1 + outsiders)))


def from_class_covariances(population: Population, columns: int, level_sizes: Sequence[int]) -> Risk:
    """The risk from the covariances of two levels. By their level's covariance, a member is nearer than an outsider."""
    if not level_sizes:
        return Risk(1, 0.5, None)
    squared_distances, rng = population.people(columns)
    members = []
    outsiders = []
    evidence = []
    for n_same, n_other in (level_sizes, level_sizes[::-1]):
        to_same_level = _outsider_distances(squared_distances, columns, n_same, rng)
        to_other_level = _outsider_distances(squared_distances, columns, n_other, rng)
        as_member = n_same * to_same_level / (1 + to_same_level)
        members.append(as_member)
        outsiders.append(n_same * to_same_level)
        # The levels also really differ, which tells the level of anyone, member or not.
        from_separation = 2 * population.separation * (population.separation / 2 + rng.normal(size=_DRAWS))
        evidence.append(n_other * to_other_level - as_member + from_separation)
    membership = _auc(np.concatenate(outsiders), np.concatenate(members))
    return Risk(sum(level_sizes), membership, _auc(evidence[0], -evidence[1]))


def _outsider_distances(squared_distances: Array, columns: int, n: int, rng: np.random.Generator) -> Array:
    """d = xᵀS⁻¹x for the scatter matrix S of n other people. With x among them, it would be d / (1 + d)."""
    return squared_distances / rng.chisquare(max(n - columns, 1), _DRAWS)


def _member_scores(
    population: Population, squared_distances: Array, level_sizes: Sequence[int], rng: np.random.Generator
) -> list[Array]:
    """For each of two levels, its members' scores towards it, along the difference of the two levels' means."""
    variance = population.separation**2 + squared_distances * (1 / level_sizes[0] + 1 / level_sizes[1])
    scores = []
    for size in level_sizes:
        as_outsider = population.separation**2 / 2 + np.sqrt(variance) * rng.normal(size=_DRAWS)
        pull_on_mean = squared_distances / size
        scores.append(as_outsider + pull_on_mean)
    return scores


def _auc(higher: Array, lower: Array) -> float:
    """The share of pairs in which the draw from ``higher`` is the larger, to three decimals."""
    below_each = np.searchsorted(np.sort(lower), np.sort(higher))  # it is several times as fast with both sorted
    return round(float(below_each.mean() / len(lower)), 3)
