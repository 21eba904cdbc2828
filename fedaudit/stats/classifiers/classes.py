"""The classes to be told apart, and their moments."""

from asyncio import gather
from dataclasses import dataclass
from typing import Literal, NamedTuple, TypeVar

import numpy as np

from fedaudit.config.study import SITE
from fedaudit.disclosure.releases import Entries, Scope
from fedaudit.federation.federation import Federation, once
from fedaudit.federation.jobs import Degenerate
from fedaudit.protocol.registry import R, Statistic
from fedaudit.protocol.selection import Selection
from fedaudit.protocol.views import View
from fedaudit.protocol.wire import Array
from fedaudit.stats.gathering import gather_by_key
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
    """The size and the mean of each class, and the scatter of all of them together."""

    names: tuple[str, ...]
    n: Array
    means: Array
    """Classes by dimensions."""
    scatter: Array
    """Σxxᵀ over all classes."""

    def log_priors(self, equal: bool = False) -> Array:
        if equal:
            return np.zeros(len(self.n))
        return np.log(self.n / self.n.sum())

    def leading(self, count: int) -> "Classes":
        """The same classes, in the first ``count`` dimensions."""
        return Classes(self.names, self.n, self.means[:, :count], self.scatter[:count, :count])

    @property
    def scatter_of_means(self) -> Array:
        """Σ n·mmᵀ over the classes' means m. For centred features, it is the scatter between classes."""
        return self.means.T * self.n @ self.means

    @property
    def within(self) -> Array:
        """The covariance within classes, by maximum likelihood as in scikit-learn 1.9."""
        return (self.scatter - self.scatter_of_means) / self.n.sum()

    def distances(self) -> Array:
        """The Mahalanobis distance between each two means, less what sampling alone adds to it.

        In d dimensions, sampling adds about d (1/n₁ + 1/n₂) to the squared distance.
        """
        solved = np.linalg.solve(regular(self.within), self.means.T).T
        squared = np.empty((len(self.n), len(self.n)))
        for place in range(len(self.n)):  # a row at a time, since there may be hundreds of classes
            squared[place] = ((self.means - self.means[place]) * (solved - solved[place])).sum(axis=1)
        from_sampling = self.means.shape[1] * np.add.outer(1 / self.n, 1 / self.n)
        return np.sqrt(np.maximum(squared - from_sampling, 0))


def plan_classes(scope: Scope, problem: Problem, *, spreads: bool = False) -> Entries:
    """What ``class_moments`` asks for, and with ``spreads`` what ``released_covariances`` does."""
    yield allow_triangle(scatter, problem.view, problem.rows)
    by_site = problem.target == SITE
    if by_site:
        selections = [problem.rows]
    else:
        selections = [problem.rows.where(level) for level in scope.study.levels(problem.target)]
    for rows in selections:
        yield allow_sums(problem.view, rows, separately=by_site)
        if spreads:
            yield allow_squares(problem.view, rows, separately=by_site)
            yield allow_triangle(class_scatter, problem.view, rows, separately=by_site)


async def by_class(federation: Federation, target: str, statistic: Statistic[V, R], query: V) -> dict[str, R]:
    """The statistic for each class that may release it. The classes are the sites, or the levels of ``target``."""
    if target == SITE:
        return await federation.each(statistic, query)
    asked = {}
    for level in federation.levels(query.rows):
        of_level = query.model_copy(update={"rows": query.rows.where(level)})
        if not federation.refusal(statistic, of_level):
            asked[level] = federation.sum(statistic, of_level)
    return await gather_by_key(asked)


def require_means(federation: Federation, problem: Problem) -> None:
    """Raise unless there are two classes or more, and each may release its mean. It asks nobody.

    Without the means, nothing else of the classes is of use. Checking first keeps the rest from leaving in vain.
    """
    if problem.target == SITE:
        query = OfView(view=problem.view, rows=problem.rows)
        refusals = [federation.refusal(sums, query, site) for site in federation.sizes(problem.rows)]
    else:
        levels = federation.levels(problem.rows)
        queries = [OfView(view=problem.view, rows=problem.rows.where(level)) for level in levels]
        refusals = [federation.refusal(sums, query) for query in queries]
    for refusal in refusals:
        if refusal:
            raise refusal
    if len(refusals) < 2:
        raise Degenerate(f"the training rows have only one {problem.target}")


@once
async def class_moments(federation: Federation, problem: Problem) -> Classes:
    """Ask for each class's size and mean, and for the pooled scatter: all that LDA needs."""
    require_means(federation, problem)
    query = OfView(view=problem.view, rows=problem.rows)
    groups, upper = await gather(by_class(federation, problem.target, sums, query), federation.sum(scatter, query))
    return Classes(
        names=tuple(groups),
        n=np.array([group.n for group in groups.values()]),
        means=np.array([group.mean for group in groups.values()]),
        scatter=symmetric(upper, problem.view.width),
    )


Spread = Literal["own", "variances", "pooled"]
"""What a class released of its covariance: all of it, the diagonal, or nothing."""


class ClassCovariance(NamedTuple):
    covariance: Array
    spread: Spread


@once
async def released_covariances(federation: Federation, problem: Problem) -> list[ClassCovariance]:
    """Each class's covariance, as far as the class may release it.

    A class too small to release a covariance gives its variances, and takes the pooled correlations. Those that give
    neither share the variances that the pooled ones leave for them.
    """
    require_means(federation, problem)
    width = problem.view.width
    around_zero = Around(view=problem.view, rows=problem.rows, centre=np.zeros(width))
    classes, scatters, diagonals = await gather(
        class_moments(federation, problem),
        by_class(federation, problem.target, class_scatter, OfView(view=problem.view, rows=problem.rows)),
        by_class(federation, problem.target, squares, around_zero),
    )
    groups = list(zip(classes.names, classes.n, classes.means, strict=True))

    released_squares = {}
    withheld_df = 0
    for name, n, mean in groups:
        if name in diagonals:
            released_squares[name] = diagonals[name].values - n * mean**2
        else:
            withheld_df += n - 1
    withheld_squares = classes.n.sum() * np.diag(classes.within) - sum(released_squares.values())

    within = regular(classes.within)
    covariances = []
    for name, n, mean in groups:
        if n == 1:
            covariances.append(ClassCovariance(within, "pooled"))  # one person has no spread
        elif name in scatters:
            around_mean = symmetric(scatters[name], width) - n * np.outer(mean, mean)
            covariances.append(ClassCovariance(around_mean / (n - 1), "own"))
        elif name in diagonals:
            variances = released_squares[name] / (n - 1)
            covariances.append(ClassCovariance(_with_variances(within, variances), "variances"))
        else:
            variances = withheld_squares / withheld_df
            covariances.append(ClassCovariance(_with_variances(within, variances), "pooled"))
    return covariances


def _with_variances(covariance: Array, variances: Array) -> Array:
    """The matrix with the same correlations, and these variances."""
    ratio = np.sqrt(np.maximum(variances, 0) / np.diag(covariance))
    return covariance * np.outer(ratio, ratio)


async def class_covariances(federation: Federation, problem: Problem, pooled_weight: float = 1) -> Array:
    """Each class's covariance, shrunk towards the pooled one so that a small class's is still invertible.

    The pooled covariance is first brought to the class's own scale. Otherwise one site with a large spread would
    swamp the spread of all the others.

    Parameters
    ----------
    federation
        The consortium to ask.
    problem
        The classes.
    pooled_weight
        The pooled covariance weighs as much as this many people for each dimension. With 1 and 20 dimensions, a class
        of 61 people keeps 60 / (60 + 20) of its own covariance.

    Returns
    -------
    Array
        Classes by dimensions by dimensions.
    """
    released = await released_covariances(federation, problem)
    covariances = np.array([of_class.covariance for of_class in released])
    classes = await class_moments(federation, problem)
    within = regular(classes.within)

    variance_ratios = covariances.diagonal(axis1=1, axis2=2) / np.diag(within)
    scales = np.maximum(variance_ratios.mean(axis=1), 1e-6)[:, None, None]
    df = classes.n - 1
    weights = (df / (df + pooled_weight * problem.view.width))[:, None, None]
    return weights * covariances + (1 - weights) * scales * within


def regular(covariance: Array) -> Array:
    """Make a covariance, or each of a stack, invertible even with fewer people than dimensions.

    It stays the same to ten digits.
    """
    width = covariance.shape[-1]
    size = np.maximum(covariance.trace(axis1=-2, axis2=-1) / width, 1e-6)
    return covariance + np.multiply.outer(1e-11 * size, np.eye(width))
