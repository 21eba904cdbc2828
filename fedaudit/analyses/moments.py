"""First and second moments, from which most analyses are built."""

from dataclasses import dataclass

import numpy as np

from fedaudit.analyses.base import Degenerate
from fedaudit.core.registry import Query, Release, Rows, statistic
from fedaudit.core.selection import Selection
from fedaudit.core.views import SiteData, Step, View
from fedaudit.core.wire import Array, Model
from fedaudit.federation.federation import Federation, once

ROUNDING = 1e-13
"""A standard deviation this small beside the mean is rounding error: the feature is constant."""


class OfView(Query):
    view: View


class Sums(Model):
    n: float
    total: Array

    @property
    def mean(self) -> Array:
        return self.total / self.n


class Values(Model):
    values: Array


@statistic(Release.SITE)
def sums(rows: Rows, query: OfView) -> Sums:
    """The number of people, and Σx. Discloses the group's mean."""
    return Sums(n=rows.n, total=rows.features(query.view).sum(axis=0))


def column_squares(x: Array) -> Array:
    """Without a second array of the size of x."""
    return np.einsum("ij,ij->j", x, x)


class Around(OfView):
    centre: Array


@statistic(Release.SITE)
def squares(rows: Rows, query: Around) -> Values:
    """Σ(x − c)² in each dimension. Discloses the group's variances."""
    return Values(values=column_squares(rows.features(query.view) - query.centre))


def _upper_scatter(x: Array) -> Values:
    return Values(values=(x.T @ x)[np.triu_indices(x.shape[1])])


@statistic(Release.POOLED)
def scatter(rows: Rows, query: OfView) -> Values:
    """Σxxᵀ. Discloses the consortium's covariance, which with fewer people than dimensions shows who is in it."""
    return _upper_scatter(rows.features(query.view))


@statistic(Release.SITE, rows_per_dimension=3, serves=("classifiers", "leakage", "projections"))
def class_scatter(rows: Rows, query: OfView) -> Values:
    """Σxxᵀ of a site or a diagnostic group with three people or more to each dimension. Discloses its covariance."""
    return _upper_scatter(rows.features(query.view))


def symmetric(upper: Values, width: int) -> Array:
    matrix = np.zeros((width, width))
    matrix[np.triu_indices(width)] = upper.values
    return matrix + np.triu(matrix, 1).T


class Scale(Step):
    """(x − centre) × factor. Columns whose factor is 0 are dropped."""

    centre: Array
    factor: Array

    def width(self, before: int) -> int:
        return int(np.count_nonzero(self.factor))

    def apply(self, x: Array, site: SiteData) -> Array:
        scaled = x - self.centre
        scaled *= self.factor
        return scaled if self.factor.all() else scaled.compress(self.factor != 0, axis=1)


class Linear(Step):
    """x · weights + offset."""

    weights: Array
    offset: Array

    def width(self, before: int) -> int:
        return self.weights.shape[1]

    def apply(self, x: Array, site: SiteData) -> Array:
        return x @ self.weights + self.offset


@dataclass(frozen=True)
class Centred:
    """A view whose mean over ``rows`` is 0 and whose columns have a mean square of 1, on average."""

    view: View
    rows: Selection
    n: int

    @property
    def trace(self) -> float:
        """Σ‖x‖². It bounds every entry of the scatter matrix, and of its product with unit vectors."""
        return float(self.n * self.view.width)


@once
async def _spread(federation: Federation, view: View, rows: Selection) -> tuple[int, Array, Array]:
    # Two passes, because Σx² − n·mean² loses a spread of 1 around a mean of 1e6.
    first = await federation.sum(sums, OfView(view=view, rows=rows))
    second = await federation.sum(squares, Around(view=view, rows=rows, centre=first.mean))
    sd = np.sqrt(second.values / first.n)
    sd[sd <= ROUNDING * np.abs(first.mean)] = 0
    if not sd.any():
        raise Degenerate("no feature varies")
    if not sd.all() and view.parent is None:
        federation.notes.add(
            f"{np.sum(sd == 0)} of the {view.width} features of {view.features} are constant in {rows.name} rows, "
            "and are set aside. Each site's report names them."
        )
    return round(first.n), first.mean, sd


async def standardized(federation: Federation, view: View, rows: Selection) -> Centred:
    """Every feature at mean 0 and variance 1, as scikit-learn's ``StandardScaler`` fitted on ``rows``."""
    n, mean, sd = await _spread(federation, view, rows)
    return Centred(view.then(Scale(centre=mean, factor=1 / np.where(sd > 0, sd, np.inf))), rows, n)


async def centred(federation: Federation, view: View, rows: Selection) -> Centred:
    """One scale for all features, which keeps the ratios of Euclidean distances."""
    n, mean, sd = await _spread(federation, view, rows)
    return Centred(view.then(Scale(centre=mean, factor=(sd > 0) / np.sqrt(np.mean(sd[sd > 0] ** 2)))), rows, n)
