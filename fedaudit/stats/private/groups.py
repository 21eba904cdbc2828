"""Noisy counts and moments, by site and by level of the target."""

from dataclasses import dataclass

import numpy as np

from fedaudit.federation.federation import Federation
from fedaudit.protocol.registry import PrivateQuery, Q, Release, Rows, Statistic, statistic
from fedaudit.protocol.selection import Selection
from fedaudit.protocol.wire import Array
from fedaudit.stats.moments import Values
from fedaudit.stats.private.sketch import Centre, Space

OVER_SITES = 0
"""The axis to sum over for a value of each level."""
OVER_LEVELS = 1
"""The axis to sum over for a value of each site."""


class Grouped(Space):
    by_level: bool


@statistic(Release.PRIVATE, sensitivity=1)
def private_counts(rows: Rows, query: PrivateQuery) -> Values:
    """People at each level of the target."""
    return Values(values=rows.levels().sum(axis=1))


@statistic(Release.PRIVATE, sensitivity=1)
def private_sums(rows: Rows, query: Grouped) -> Values:
    """Σz of unit vectors z, in all or for each level of the target."""
    membership = rows.levels() if query.by_level else np.ones((1, rows.n))
    return Values(values=membership @ query.directions(rows))


@statistic(Release.PRIVATE, sensitivity=1)
def private_scatter(rows: Rows, query: Space) -> Values:
    """Σzzᵀ of unit vectors z."""
    z = query.directions(rows)
    return Values(values=z.T @ z)


@dataclass(frozen=True)
class Noisy:
    """An array whose entries carry independent noise."""

    values: Array
    variance: float

    def sum(self, axis: int) -> "Noisy":
        return Noisy(self.values.sum(axis=axis), self.variance * self.values.shape[axis])

    @property
    def sizes(self) -> Array:
        """The values as counts that are safe to divide by: at least 1, and at least 1.5 SDs of the noise."""
        return np.maximum(self.values, max(1.5 * self.variance**0.5, 1))


async def by_site(federation: Federation, asked: Statistic[Q, Values], query: Q) -> Noisy:
    """Each site's noisy answer, stacked along a new first axis."""
    answers, sd = await federation.noisy(asked, query)
    return Noisy(np.array([answer.values for answer in answers]), sd**2)


async def counts(federation: Federation, rows: Selection, share: float) -> Noisy:
    """Head counts, as sites by levels. ``share`` is the part of the run's budget that they cost, here and below."""
    return await by_site(federation, private_counts, PrivateQuery(rows=rows, share=share))


async def sums(federation: Federation, space: Centre, rows: Selection, share: float, *, by_level: bool) -> Noisy:
    """Σz, as sites by levels by dimensions. Without ``by_level``, the middle axis has one entry."""
    return await by_site(federation, private_sums, Grouped(**vars(space), rows=rows, share=share, by_level=by_level))


async def scatter(federation: Federation, space: Centre, rows: Selection, share: float) -> Noisy:
    """Σzzᵀ over all sites."""
    at_each_site = await by_site(federation, private_scatter, Space(**vars(space), rows=rows, share=share))
    return at_each_site.sum(OVER_SITES)
