"""First and second moments, from which most analyses are built."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from fedaudit.disclosure.releases import Allowed, Planning, allow
from fedaudit.federation.federation import Federation, once
from fedaudit.federation.jobs import Degenerate
from fedaudit.protocol.affine import Affine, require_shape
from fedaudit.protocol.registry import Group, Query, Release, Statistic, statistic
from fedaudit.protocol.selection import Selection
from fedaudit.protocol.views import FittedRows, Step, View
from fedaudit.protocol.wire import Array, CoarseMatrix, Layout, Result, Vector

ROUNDING = 1e-13
"""A standard deviation this small beside the mean is rounding error: the feature is constant."""


class OfView(Query):
    """The query of a statistic that needs only a view and its rows."""

    view: View


class Sums(Result):
    n: float
    total: Array

    @property
    def mean(self) -> Array:
        return self.total / self.n


class Values(Result):
    """The result of a statistic that is one array."""

    values: Array


def single_numbers(result: type[Result]) -> Layout:
    """For the list of releases: the shapes of a result whose fields are each one number."""
    return dict.fromkeys(result.model_fields, ())


@statistic(Release.SITE)
def sums(group: Group, query: OfView) -> Sums:
    """The number of people, and Σx. Discloses the group's mean."""
    return Sums(n=group.n, total=group.features(query.view).total)


def allow_sums(view: View, rows: Selection, *, separately: bool = False) -> Allowed:
    return allow(sums, {"n": (), "total": (view.width,)}, view=view, rows=rows, separately=separately)


class Around(OfView):
    centre: Vector


@statistic(Release.SITE, multiplies=True)
def squares(group: Group, query: Around) -> Values:
    """Σ(x − c)² in each dimension. Discloses the group's variances."""
    require_shape(query.centre, query.view.width)
    return Values(values=group.features(query.view).squares(query.centre))


def allow_squares(view: View, rows: Selection, *, separately: bool = False) -> Allowed:
    return allow(squares, {"values": (view.width,)}, view=view, rows=rows, separately=separately)


def _upper_scatter(group: Group, view: View) -> Values:
    x = group.features(view)
    return Values(values=x.products_around_zero(x)[np.triu_indices(view.width)])


@statistic(Release.POOLED, is_covariance=True)
def scatter(group: Group, query: OfView) -> Values:
    """Σxxᵀ. Discloses the consortium's covariance, which with few people to each dimension shows who is in it."""
    return _upper_scatter(group, query.view)


@statistic(Release.SITE, is_covariance=True)
def class_scatter(group: Group, query: OfView) -> Values:
    """Σxxᵀ of a site or a diagnostic group with three people or more to each dimension. Discloses its covariance."""
    return _upper_scatter(group, query.view)


def allow_triangle(
    of: Statistic[OfView, Values], view: View, rows: Selection, *, separately: bool = False, width: int | None = None
) -> Allowed:
    """For ``scatter`` or ``class_scatter``, which release the upper triangle."""
    width = width or view.width
    return allow(of, {"values": (width * (width + 1) // 2,)}, view=view, rows=rows, separately=separately)


def symmetric(upper: Values, width: int) -> Array:
    """The whole matrix, from the upper triangle that ``scatter`` or ``class_scatter`` released."""
    matrix = np.zeros((width, width))
    matrix[np.triu_indices(width)] = upper.values
    return matrix + np.triu(matrix, 1).T


class Scale(Step):
    """(x − centre) × factor. Columns whose factor is 0 are dropped."""

    rows: Selection
    """Those whose pooled mean and spread it takes away."""
    each_column: bool
    """Every column has a factor of its own. Otherwise all have the same."""
    centre: Vector
    factor: Vector

    def width(self, before: int) -> int:
        return int(np.count_nonzero(self.factor))

    def affine(self, width: int, fitted: FittedRows | None) -> Affine:
        require_shape(self.centre, width)
        require_shape(self.factor, width)
        kept = self.factor != 0
        return Affine(scale=self.factor, kept=kept, offset=-(self.centre * self.factor)[kept])


class Linear(Step):
    """x · weights: the projection onto principal components."""

    most: int
    """How many components were asked for."""
    weights: CoarseMatrix

    def width(self, before: int) -> int:
        return self.weights.shape[1]

    def affine(self, width: int, fitted: FittedRows | None) -> Affine:
        require_shape(self.weights, width, self.width(width))
        return Affine(matrix=self.weights)


@dataclass(frozen=True)
class Centred:
    """A view whose mean is 0, and whose columns have a mean square of about 1 or less."""

    view: View
    rows: Selection
    n: int
    trace: float
    """Σ‖x‖² over ``rows``. It bounds every entry of the scatter matrix, and of its product with unit vectors."""
    longest_column: float = math.inf
    """No column has a larger Σx² over ``rows``."""

    @property
    def column_squares(self) -> float:
        """The best known bound on a column's Σx²."""
        return min(self.longest_column, self.trace)


@once
async def mean_and_sd(federation: Federation, view: View, rows: Selection) -> tuple[int, Array, Array]:
    """The number of people, and each feature's pooled mean and SD. The SD of a constant feature is exactly 0."""
    # Two rounds, because Σx² − n·mean² loses a spread of 1 around a mean of 1e6.
    totals = await federation.sum(sums, OfView(view=view, rows=rows))
    deviations = await federation.sum(squares, Around(view=view, rows=rows, centre=totals.mean))
    sd = np.sqrt(deviations.values / totals.n)
    sd[sd <= ROUNDING * np.abs(totals.mean)] = 0
    if not sd.any():
        raise Degenerate("no feature varies")
    if not sd.all() and view.parent is None:
        federation.note(
            "constant_features",
            f"{np.sum(sd == 0)} of the {view.width} features of {view.features} are constant in {rows.name} rows, "
            "and are set aside. Each site's report names them.",
        )
    return round(totals.n), totals.mean, sd


async def standardized(federation: Federation, view: View, rows: Selection, without: tuple[int, ...] = ()) -> Centred:
    """Bring every feature to mean 0 and variance 1, as scikit-learn's ``StandardScaler`` does. It takes two rounds.

    Parameters
    ----------
    federation
        The consortium to ask.
    view
        The features.
    rows
        The people whose pooled mean and SD are used.
    without
        The places of features to leave out, as if they were constant.

    Returns
    -------
    Centred
        The standardized view, without the features that are constant in ``rows``.

    Raises
    ------
    Degenerate
        If no feature varies.
    """
    n, mean, sd = await mean_and_sd(federation, view, rows)
    factor = 1 / np.where(_kept_columns(sd, without), sd, np.inf)
    return scaled_by(view, Scale(rows=rows, each_column=True, centre=mean, factor=factor), n, sd)


async def centred(federation: Federation, view: View, rows: Selection, without: tuple[int, ...] = ()) -> Centred:
    """As ``standardized``, but with one scale for all features, which keeps the ratios of Euclidean distances."""
    n, mean, sd = await mean_and_sd(federation, view, rows)
    varies = _kept_columns(sd, without)
    typical_sd = np.sqrt(np.mean(sd[varies] ** 2))
    factor = np.where(varies, 1 / typical_sd, 0)
    return scaled_by(view, Scale(rows=rows, each_column=False, centre=mean, factor=factor), n, sd)


def _kept_columns(sd: Array, without: tuple[int, ...]) -> NDArray[np.bool_]:
    kept = sd > 0
    kept[list(without)] = False
    if not kept.any():
        raise Degenerate("no feature varies at every site")
    return kept


def scaled_by(view: View, scale: Scale, n: int, sd: Array) -> Centred:
    """The view after a ``Scale`` that makes the variances average to 1. Before it, the SDs were ``sd``."""
    scaled = view.then(scale)
    longest_column = n * float(np.max(sd * scale.factor)) ** 2
    return Centred(view=scaled, rows=scale.rows, n=n, trace=float(n * scaled.width), longest_column=longest_column)


def plan_scaling(view: View, rows: Selection, *, each_column: bool) -> Planning[View]:
    """What ``standardized`` and ``centred`` ask for."""
    yield allow_sums(view, rows)
    yield allow_squares(view, rows)
    return view.planned(Scale, rows=rows, each_column=each_column)
