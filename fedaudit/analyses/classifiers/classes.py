"""The classes to be told apart, and their moments."""

from asyncio import gather
from dataclasses import dataclass
from typing import TypeVar

import numpy as np

from fedaudit.analyses.base import Degenerate
from fedaudit.analyses.moments import Around, OfView, class_scatter, scatter, squares, sums, symmetric
from fedaudit.config.study import SITE
from fedaudit.core.registry import R, Statistic
from fedaudit.core.selection import Selection
from fedaudit.core.views import View
from fedaudit.core.wire import Array
from fedaudit.federation.federation import Federation, Withheld, once

V = TypeVar("V", bound=OfView)


@dataclass(frozen=True)
class Problem:
    """Tell ``target`` from ``view``, learning on ``rows``."""

    view: View
    rows: Selection
    target: str


@dataclass(frozen=True)
class Classes:
    names: tuple[str, ...]
    n: Array
    means: Array
    scatter: Array
    """Σxxᵀ over all classes."""

    @property
    def log_priors(self) -> Array:
        return np.log(self.n / self.n.sum())

    @property
    def within(self) -> Array:
        """The covariance within classes, by maximum likelihood as in scikit-learn 1.9."""
        return (self.scatter - self.means.T * self.n @ self.means) / self.n.sum()


async def by_class(federation: Federation, target: str, statistic: Statistic[V, R], query: V) -> dict[str, R]:
    """The statistic for each class that may release it."""
    if target == SITE:
        return await federation.each(statistic, query)
    queries = {
        level: query.model_copy(update={"rows": query.rows.where(level)}) for level in federation.levels(query.rows)
    }
    allowed = {level: own for level, own in queries.items() if not federation.refusal(statistic, own)}
    return dict(zip(allowed, await gather(*(federation.sum(statistic, own) for own in allowed.values())), strict=True))


@once
async def class_moments(federation: Federation, problem: Problem) -> Classes:
    query = OfView(view=problem.view, rows=problem.rows)
    if problem.target == SITE:
        refusals = [federation.refusal(sums, query, site) for site in federation.sizes(query.rows)]
    else:
        levels = federation.levels(query.rows)
        refusals = [federation.refusal(sums, OfView(view=query.view, rows=query.rows.where(one))) for one in levels]
    if reason := next(filter(None, refusals), None):
        raise Withheld(reason)
    if len(refusals) < 2:
        raise Degenerate(f"the training rows have only one {problem.target}")
    groups, upper = await gather(by_class(federation, problem.target, sums, query), federation.sum(scatter, query))
    n, means = (
        np.array([group.n for group in groups.values()]),
        np.array([group.mean for group in groups.values()]),
    )
    return Classes(tuple(groups), n, means, symmetric(upper, problem.view.width))


@once
async def own_covariances(federation: Federation, problem: Problem) -> list[tuple[Array, bool]]:
    """Each class's covariance, and whether all of it is its own.

    A class too small to release a covariance gives its variances, and takes the pooled correlations.
    """
    width = problem.view.width
    classes, full, diagonal = await gather(
        class_moments(federation, problem),
        by_class(federation, problem.target, class_scatter, OfView(view=problem.view, rows=problem.rows)),
        by_class(
            federation,
            problem.target,
            squares,
            Around(view=problem.view, rows=problem.rows, centre=np.zeros(width)),
        ),
    )
    within = regular(classes.within)
    covariances = []
    for name, n, mean in zip(classes.names, classes.n, classes.means, strict=True):
        if name in full:
            own = symmetric(full[name], width) - n * np.outer(mean, mean)
        else:
            ratio = np.sqrt(np.maximum(diagonal[name].values - n * mean**2, 0) / np.diag(within))
            own = within * np.outer(ratio, ratio)
        covariances.append((own / (n - 1), name in full))
    return covariances


async def class_covariances(federation: Federation, problem: Problem) -> Array:
    """With the pooled covariance mixed in, at the weight of as many people as there are dimensions.

    It is first brought to the class's own size. Otherwise one loud site would swamp the spread of all quiet ones.
    """
    own = np.array([covariance for covariance, _ in await own_covariances(federation, problem)])
    classes = await class_moments(federation, problem)
    within = regular(classes.within)
    sizes = np.maximum(np.mean(own.diagonal(axis1=1, axis2=2) / np.diag(within), axis=1), 1e-6)[:, None, None]
    weights = ((classes.n - 1) / (classes.n - 1 + problem.view.width))[:, None, None]
    return weights * own + (1 - weights) * sizes * within


def regular(covariance: Array) -> Array:
    """Invertible even when there are fewer people than dimensions, and otherwise unchanged to ten digits."""
    size = max(np.trace(covariance) / len(covariance), 1e-6)
    return covariance + 1e-11 * size * np.eye(len(covariance))
