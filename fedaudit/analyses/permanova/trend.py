"""A continuous target as a term of PERMANOVA: a straight line through the features, with one degree of freedom."""

from asyncio import gather
from dataclasses import dataclass
from typing import Any

import numpy as np
from pydantic import Field

from fedaudit.analyses.permanova.partition import Leverages, Partition, TwoModels, leverage_squares
from fedaudit.analyses.permanova.shares.compute import Levels, share_of_levels
from fedaudit.analyses.permanova.shares.intervals import Share
from fedaudit.analyses.permanova.shares.sums import Influence, influence, rounded
from fedaudit.config.harmonizers import NONE
from fedaudit.disclosure.releases import Entries, Scope, allow, releases_of
from fedaudit.federation.federation import Federation, once
from fedaudit.federation.jobs import Degenerate
from fedaudit.harmonizers.study import harmonizations, plan_harmonized
from fedaudit.protocol.design import Design
from fedaudit.protocol.registry import Release, Rows, statistic
from fedaudit.protocol.selection import ALL_ROWS, TEST_ROWS, TRAINING_ROWS, Selection
from fedaudit.protocol.views import Numbers, View
from fedaudit.stats import covariates
from fedaudit.stats.moments import Centred, OfView, plan_scaling, single_numbers
from fedaudit.stats.permutation import spectrum

_LIST_VERSION = 2


class Spread(Numbers):
    """The consortium's mean of the target, and its sum of squares around that."""

    centre: float
    squares: float = Field(gt=0)


class LessTrend(covariates.Residual):
    """x less the consortium's straight line in the target. No sums of its columns are asked."""


class AlongTrend(OfView):
    residuals: View
    spread: Spread


@statistic(Release.POOLED, multiplies=True)
def trend_influence(rows: Rows, query: AlongTrend) -> Influence:
    """Six numbers, with six digits, for the interval of a continuous target's share of the variance.

    Discloses how unequally people add to the sums of squares. If one person is extreme, it can show their value.
    """
    squares = np.square(rows.design()[:, 0] - query.spread.centre)
    # One divisor for everyone keeps the leverages under 1. Clipping each would let a chosen centre single out a person.
    leverages = squares / max(query.spread.squares, squares.sum())
    return Influence(**rounded(influence(rows.features(query.view), rows.features(query.residuals), leverages)))


@dataclass(frozen=True)
class Trend(Levels):
    """The line, as the features that it gives one SD below and one SD above the target's mean.

    Two levels of equal size with those means have the same sums of squares, and the same degree of freedom.
    """

    spread: Spread
    leverage_squares: float
    """The sum of the squared diagonal of the target's hat matrix."""


@releases_of("permanova", version=_LIST_VERSION)
def releases(scope: Scope) -> Entries:
    """What ``trend_of`` asks, wherever PERMANOVA tests a target by itself."""
    study = scope.study
    if not study.continuous_target:
        return
    target = (study.continuous_target,)
    tested = [(NONE, ALL_ROWS), (NONE, TRAINING_ROWS), *((name, TEST_ROWS) for name in harmonizations(study))]
    for features in study.features:
        for harmonization, rows in tested:
            view = yield from plan_harmonized(scope, features, harmonization)
            scaled = yield from plan_scaling(view, rows, each_column=False)
            yield covariates.allow_plain_products(study, scaled, rows, target)
            term: dict[str, Any] = {"features": features, "term": _alone(study.continuous_target)}
            times = len(harmonizations(study)) if rows == TEST_ROWS else 1
            yield allow(leverage_squares, {"values": ()}, times=times, rows=rows, covariates=target, **term)


def plan_trend_share(scope: Scope, view: View, rows: Selection) -> Entries:
    """What ``trend_share`` asks of a centred view, if the target is continuous."""
    if not scope.study.continuous_target:
        return
    target = (scope.study.continuous_target,)
    residuals = view.planned(LessTrend, rows=rows, model=covariates.CovariateModel.planned(Design(target)))
    shapes = single_numbers(Influence)
    yield allow(trend_influence, shapes, view=view, residuals=residuals, rows=rows, covariates=target)


def _alone(target: str) -> str:
    """Tells this term's entry on the list of releases from that of the target given the site."""
    return f"{target} alone"


@once
async def trend_of(federation: Federation, data: Centred) -> Trend:
    """Regress each column of centred features on the continuous target."""
    federation.require_approval(_LIST_VERSION)
    target = str(federation.study.continuous_target)
    query = OfView(view=data.view, rows=data.rows, covariates=(target,))
    products = covariates.around_the_mean(await federation.sum(covariates.plain_products, query))
    inverse, rank = covariates.generalized_inverse(products)
    if rank == 0:
        raise Degenerate(f"{target} does not vary among these participants")

    centre = products.z / data.n
    models = TwoModels(within=0 * inverse, overall=inverse, centre=centre, n=None)
    of_term = Leverages(
        rows=data.rows, covariates=(target,), features=data.view.features, term=_alone(target), models=models
    )
    leverages = await federation.sum(leverage_squares, of_term)
    squares = products.zz.item()
    change_per_sd = products.zx[0] / np.sqrt(squares * data.n)
    return Trend(
        sizes=np.full(2, data.n / 2),
        means=np.array([-change_per_sd, change_per_sd]),
        spread=Spread(centre=centre.item(), squares=squares),
        leverage_squares=float(leverages.values),
    )


async def trend_alone(federation: Federation, data: Centred) -> Partition:
    """What the continuous target explains by itself."""
    trend = await trend_of(federation, data)
    return Partition(
        residuals=data,
        residual_share=1,
        partial_r2=float(trend.between.sum()) / data.trace,
        df=1,
        leverage_squares=trend.leverage_squares,
        adjustment_df=0,
    )


async def trend_share(federation: Federation, data: Centred, trend: Trend) -> Share:
    """The target's share of centred features, whose line is known."""
    target = (str(federation.study.continuous_target),)
    slopes = trend.means[1] / np.sqrt(trend.spread.squares / data.n)
    model = covariates.CovariateModel(covariates=target, alpha=-trend.spread.centre * slopes, beta=slopes[None, :])
    query = AlongTrend(
        view=data.view,
        residuals=data.view.then(LessTrend(rows=data.rows, model=model)),
        rows=data.rows,
        covariates=target,
        spread=trend.spread,
    )
    of_people, gram = await gather(federation.sum(trend_influence, query), spectrum(federation, data))
    return share_of_levels(trend, of_people, gram)
