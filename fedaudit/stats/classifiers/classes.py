"""The classes to be told apart, and their moments."""

from asyncio import gather
from dataclasses import dataclass
from typing import Literal, TypeVar

import numpy as np

from fedaudit.config.study import SITE
from fedaudit.disclosure.releases import Entries, Scope
from fedaudit.federation.federation import Federation, once
from fedaudit.federation.jobs import Degenerate
from fedaudit.protocol.registry import R, Statistic
from fedaudit.protocol.selection import Selection
from fedaudit.protocol.views import View
from fedaudit.protocol.wire import Array
from fedaudit.stats.moments import (
    Around,
    OfView,
    allow_squares,
    allow_sums,
    allow_triangle,
    class_scatter,
    scatter,
    squares,
    sums,
    symmetric,
)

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

    def log_priors(self, equal: bool = False) -> Array:
        return np.zeros(len(self.n)) if equal else np.log(self.n / self.n.sum())

    def leading(self, count: int) -> "Classes":
        return Classes(self.names, self.n, self.means[:, :count], self.scatter[:count, :count])

    @property
    def within(self) -> Array:
        """The covariance within classes, by maximum likelihood as in scikit-learn 1.9."""
        return (self.scatter - self.means.T * self.n @ self.means) / self.n.sum()


def plan_classes(scope: Scope, problem: Problem, *, spreads: bool = False) -> Entries:
    """What ``class_moments`` asks for, and with ``spreads`` what ``own_covariances`` does."""
    view, by_site = problem.view, problem.target == SITE
    yield allow_triangle(scatter, view, problem.rows)
    for rows in [problem.rows] if by_site else map(problem.rows.where, scope.study.levels(problem.target)):
        yield allow_sums(view, rows, separately=by_site)
        if spreads:
            yield allow_squares(view, rows, separately=by_site)
            yield allow_triangle(class_scatter, view, rows, separately=by_site)


async def by_class(federation: Federation, target: str, statistic: Statistic[V, R], query: V) -> dict[str, R]:
    """The statistic for each class that may release it."""
    if target == SITE:
        return await federation.each(statistic, query)
    queries = {
        level: query.model_copy(update={"rows": query.rows.where(level)}) for level in federation.levels(query.rows)
    }
    allowed = {level: own for level, own in queries.items() if not federation.refusal(statistic, own)}
    return dict(zip(allowed, await gather(*(federation.sum(statistic, own) for own in allowed.values())), strict=True))


def require_means(federation: Federation, problem: Problem) -> None:
    """Without the mean of every class, nothing else of the classes is of use, and so nothing is asked."""
    query = OfView(view=problem.view, rows=problem.rows)
    if problem.target == SITE:
        refusals = [federation.refusal(sums, query, site) for site in federation.sizes(query.rows)]
    else:
        levels = federation.levels(query.rows)
        refusals = [federation.refusal(sums, OfView(view=query.view, rows=query.rows.where(one))) for one in levels]
    if reason := next(filter(None, refusals), None):
        raise reason
    if len(refusals) < 2:
        raise Degenerate(f"the training rows have only one {problem.target}")


@once
async def class_moments(federation: Federation, problem: Problem) -> Classes:
    require_means(federation, problem)
    query = OfView(view=problem.view, rows=problem.rows)
    groups, upper = await gather(by_class(federation, problem.target, sums, query), federation.sum(scatter, query))
    n, means = (
        np.array([group.n for group in groups.values()]),
        np.array([group.mean for group in groups.values()]),
    )
    return Classes(tuple(groups), n, means, symmetric(upper, problem.view.width))


Spread = Literal["own", "variances", "pooled"]


@once
async def own_covariances(federation: Federation, problem: Problem) -> list[tuple[Array, Spread]]:
    """Each class's covariance, and how much of it is its own.

    A class too small to release a covariance gives its variances, and takes the pooled correlations. Those that give
    neither share the variances that the pooled ones leave for them.
    """
    require_means(federation, problem)
    width = problem.view.width
    around_zero = Around(view=problem.view, rows=problem.rows, centre=np.zeros(width))
    classes, full, diagonal = await gather(
        class_moments(federation, problem),
        by_class(federation, problem.target, class_scatter, OfView(view=problem.view, rows=problem.rows)),
        by_class(federation, problem.target, squares, around_zero),
    )
    within = regular(classes.within)
    groups = list(zip(classes.names, classes.n, classes.means, strict=True))
    own_squares = {name: diagonal[name].values - n * mean**2 for name, n, mean in groups if name in diagonal}
    other_squares = classes.n.sum() * np.diag(classes.within) - sum(own_squares.values())
    other_freedom = sum(n - 1 for name, n, _ in groups if name not in diagonal)

    def with_variances(variances: Array) -> Array:
        ratio = np.sqrt(np.maximum(variances, 0) / np.diag(within))
        return within * np.outer(ratio, ratio)

    covariances: list[tuple[Array, Spread]] = []
    for name, n, mean in groups:
        if name in full:
            covariances.append(((symmetric(full[name], width) - n * np.outer(mean, mean)) / (n - 1), "own"))
        elif name in diagonal:
            covariances.append((with_variances(own_squares[name] / (n - 1)), "variances"))
        else:
            covariances.append((with_variances(other_squares / other_freedom), "pooled"))
    return covariances


async def class_covariances(federation: Federation, problem: Problem, pooled_weight: float = 1) -> Array:
    """With the pooled covariance mixed in, at the weight of ``pooled_weight`` people for each dimension.

    It is first brought to the class's own size. Otherwise one loud site would swamp the spread of all quiet ones.
    """
    own = np.array([covariance for covariance, _ in await own_covariances(federation, problem)])
    classes = await class_moments(federation, problem)
    within = regular(classes.within)
    sizes = np.maximum(np.mean(own.diagonal(axis1=1, axis2=2) / np.diag(within), axis=1), 1e-6)[:, None, None]
    weights = ((classes.n - 1) / (classes.n - 1 + pooled_weight * problem.view.width))[:, None, None]
    return weights * own + (1 - weights) * sizes * within


def regular(covariance: Array) -> Array:
    """Invertible even when there are fewer people than dimensions, and otherwise unchanged to ten digits."""
    size = max(np.trace(covariance) / len(covariance), 1e-6)
    return covariance + 1e-11 * size * np.eye(len(covariance))
