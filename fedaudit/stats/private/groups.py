"""Noisy counts and moments, by site and by level of the target."""

from dataclasses import dataclass

import numpy as np

from fedaudit.federation.federation import Federation
from fedaudit.protocol.registry import PrivateQuery, Q, Release, Rows, Statistic, statistic
from fedaudit.protocol.selection import Selection
from fedaudit.protocol.wire import Array
from fedaudit.stats.moments import Values
from fedaudit.stats.private.space import Ball, Space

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
    """Σd of clipped rows d, which are no longer than 1, in all or for each level of the target."""
    membership = rows.levels() if query.by_level else np.ones((1, rows.n))
    return Values(values=membership @ query.clipped(rows))


@statistic(Release.PRIVATE, sensitivity=1)
def private_scatter(rows: Rows, query: Space) -> Values:
    """Σddᵀ of clipped rows d."""
    clipped = query.clipped(rows)
    return Values(values=clipped.T @ clipped)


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


async def total(federation: Federation, asked: Statistic[Q, Values], query: Q) -> Noisy:
    """The total over all sites. With shared noise it is one masked sum, and so has less noise."""
    assert federation.study.dp
    if federation.study.dp.noise == "local":
        return (await by_site(federation, asked, query)).sum(OVER_SITES)
    answer, sd = await federation.noisy_sum(asked, query)
    return Noisy(answer.values, sd**2)


async def counts(federation: Federation, rows: Selection, share: float) -> Noisy:
    """Head counts, as sites by levels. ``share`` is the part of the run's budget that they cost, here and below."""
    return await by_site(federation, private_counts, PrivateQuery(rows=rows, share=share))


async def site_sums(federation: Federation, ball: Ball, rows: Selection, share: float, *, by_level: bool) -> Noisy:
    """Σd, as sites by levels by columns. Without ``by_level``, the middle axis has one entry."""
    return await by_site(federation, private_sums, Grouped(**vars(ball), rows=rows, share=share, by_level=by_level))


async def level_sums(federation: Federation, ball: Ball, rows: Selection, share: float) -> Noisy:
    """Σd over all sites, as levels by columns."""
    return await total(federation, private_sums, Grouped(**vars(ball), rows=rows, share=share, by_level=True))


async def scatter(federation: Federation, ball: Ball, rows: Selection, share: float) -> Noisy:
    """Σddᵀ over all sites."""
    return await total(federation, private_scatter, Space(**vars(ball), rows=rows, share=share))
