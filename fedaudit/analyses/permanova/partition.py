"""How much of the features' sum of squares a term explains, by itself or after other terms."""

from asyncio import gather
from dataclasses import dataclass

import numpy as np
from pydantic import Field

from fedaudit.config.study import SITE
from fedaudit.disclosure.releases import Planning, Scope, allow
from fedaudit.federation.federation import Federation
from fedaudit.federation.jobs import Degenerate
from fedaudit.protocol.affine import require_shape
from fedaudit.protocol.design import Design
from fedaudit.protocol.registry import Group, Query, Release, Rows, statistic
from fedaudit.protocol.selection import Selection
from fedaudit.protocol.views import Numbers, View
from fedaudit.protocol.wire import Matrix, Vector
from fedaudit.stats import covariates
from fedaudit.stats.moments import Centred, OfView, Values, allow_sums, sums
from fedaudit.stats.permutation import spectrum


@statistic(Release.POOLED, multiplies=True)
def between_sites(group: Group, query: OfView) -> Values:
    """n‖site mean‖² of centred features, one number. Summed, it is SS_between, and no site's mean leaves."""
    return Values(values=group.n * np.square(group.features(query.view).mean).sum())


class TwoModels(Numbers):
    """Two linear models, by the inverses of their covariates' products within sites and around ``centre``."""

    within: Matrix
    overall: Matrix
    centre: Vector
    n: float | None = Field(ge=1)
    """The consortium's size if the smaller model has one intercept, and None if it has one for each site."""


class Leverages(Query):
    features: str
    """Whose PERMANOVA it is for."""
    term: str
    models: TwoModels


@statistic(Release.POOLED)
def leverage_squares(rows: Rows, query: Leverages) -> Values:
    """Σh², one number, where h is the leverage that a term adds to a model. It involves no features."""
    z = rows.design()
    models = query.models
    require_shape(models.centre, z.shape[1])
    require_shape(models.within, z.shape[1], z.shape[1])
    require_shape(models.overall, z.shape[1], z.shape[1])
    around_site_mean = z - z.mean(axis=0)
    around_centre = z - models.centre
    in_larger_model = (around_site_mean @ models.within * around_site_mean).sum(axis=1)
    in_smaller_model = (around_centre @ models.overall * around_centre).sum(axis=1)
    from_intercepts = 1 / rows.n - 1 / models.n if models.n else 0
    return Values(values=np.square(in_larger_model - in_smaller_model + from_intercepts).sum())


@dataclass(frozen=True)
class Partition:
    """A term's part in the sum of squares."""

    residuals: Centred
    """The features, less what the term is adjusted for."""
    residual_share: float
    """The residuals' share of the total sum of squares. It is 1 for a term that is not adjusted."""
    partial_r2: float
    """The term's share of the residuals' sum of squares."""
    df: int
    """The term's degrees of freedom."""
    leverage_squares: float
    """The sum of the squared diagonal of the term's hat matrix."""
    adjustment_df: int
    """The degrees of freedom of what the term is adjusted for."""


def plan_partition(scope: Scope, view: View, rows: Selection, term: str, adjust: tuple[str, ...]) -> Planning[View]:
    """What the three functions below ask of a centred view, but for the spectrum. It returns the residuals' view."""
    study = scope.study
    if not adjust:
        if term == SITE:
            yield allow(between_sites, {"values": ()}, view=view, rows=rows)
        else:
            for level in study.levels(term):
                yield allow_sums(view, rows.where(level))
        return view
    variables = adjust if term == SITE else (term,)
    yield covariates.allow_within_site_products(study, view, rows, Design(variables))
    yield allow(leverage_squares, {"values": ()}, rows=rows, covariates=variables, features=view.features, term=term)
    if term == SITE:
        yield covariates.allow_plain_products(study, view, rows, variables)
        return covariates.planned_residual(view, rows, Design(variables))
    return view.planned(covariates.WithinSite, rows=rows)


async def one_way(federation: Federation, data: Centred, term: str) -> Partition:
    """The site or the target by itself. For centred features, SS_between is Σ n‖mean‖² over the groups."""
    if term == SITE:
        answer = await federation.sum(between_sites, OfView(view=data.view, rows=data.rows))
        between = float(answer.values)
        sizes = list(federation.sizes(data.rows).values())
    else:
        queries = [OfView(view=data.view, rows=data.rows.where(level)) for level in federation.levels(data.rows)]
        groups = await gather(*(federation.sum(sums, query) for query in queries))
        between = float(sum(group.total @ group.mean for group in groups))
        sizes = [round(group.n) for group in groups]
    return Partition(
        residuals=data,
        residual_share=1,
        partial_r2=between / data.trace,
        df=len(sizes) - 1,
        leverage_squares=leverage_squares_of_groups(sizes, data.n),
        adjustment_df=0,
    )


def leverage_squares_of_groups(sizes: list[int], n: int) -> float:
    """Σh², where each person's leverage h is 1 / (their group's size) − 1 / n."""
    return sum(size * (1 / size - 1 / n) ** 2 for size in sorted(sizes))


async def site_after_variables(federation: Federation, data: Centred, variables: tuple[str, ...]) -> Partition:
    """What the site adds to a linear model of the features on these variables."""
    plain_query = OfView(view=data.view, rows=data.rows, covariates=variables)
    within_query = covariates.Regression(view=data.view, rows=data.rows, covariates=variables)
    # If this one is withheld, the other would leave for nothing.
    if refusal := federation.refusal(covariates.plain_products, plain_query):
        raise refusal
    plain, within = await gather(
        federation.sum(covariates.plain_products, plain_query),
        federation.sum(covariates.within_site_products, within_query),
    )

    # Products around the overall mean fit the model without the site, and those within sites the model with it.
    overall = covariates.around_the_mean(plain)
    overall_inverse, overall_rank = covariates.generalized_inverse(overall)
    within_inverse, within_rank = covariates.generalized_inverse(within)
    left_without_site = (overall.xx - overall.explained(overall_inverse)).sum()
    left_with_site = (within.xx - within.explained(within_inverse)).sum()

    step = covariates.Residual(rows=data.rows, model=covariates.least_squares(overall, Design(variables)))
    residuals = _residuals(data, data.view.then(step), left_without_site)
    models = TwoModels(within=within_inverse, overall=overall_inverse, centre=overall.z / data.n, n=data.n)
    query = Leverages(rows=data.rows, covariates=variables, features=data.view.features, term=SITE, models=models)
    n_sites = len(federation.sizes(data.rows))
    return Partition(
        residuals=residuals,
        residual_share=left_without_site / data.trace,
        partial_r2=1 - left_with_site / left_without_site,
        df=n_sites - 1 + within_rank - overall_rank,
        leverage_squares=await _leverages_with_spectrum(federation, query, residuals),
        adjustment_df=overall_rank,
    )


async def variable_after_site(federation: Federation, data: Centred, variable: str) -> Partition:
    """What a variable explains within sites."""
    within_query = covariates.Regression(view=data.view, rows=data.rows, covariates=(variable,))
    within = await federation.sum(covariates.within_site_products, within_query)
    inverse, rank = covariates.generalized_inverse(within)
    within_sites = within.xx.sum()

    residuals = _residuals(data, data.view.then(covariates.WithinSite(rows=data.rows)), within_sites)
    models = TwoModels(within=inverse, overall=0 * inverse, centre=within.z, n=None)
    query = Leverages(rows=data.rows, covariates=(variable,), features=data.view.features, term=variable, models=models)
    return Partition(
        residuals=residuals,
        residual_share=within_sites / data.trace,
        partial_r2=within.explained(inverse).sum() / within_sites,
        df=rank,
        leverage_squares=await _leverages_with_spectrum(federation, query, residuals),
        adjustment_df=len(federation.sizes(data.rows)) - 1,
    )


def _residuals(data: Centred, view: View, sum_of_squares: float) -> Centred:
    if sum_of_squares <= 1e-12 * data.trace:
        raise Degenerate("nothing varies once the other terms are taken out")
    return Centred(view, data.rows, data.n, float(sum_of_squares), data.longest_column)


async def _leverages_with_spectrum(federation: Federation, query: Leverages, residuals: Centred) -> float:
    """Σh². The p-value will need the residuals' spectrum, and asking for it now saves a round."""
    answer, _ = await gather(federation.sum(leverage_squares, query), spectrum(federation, residuals))
    return float(answer.values)
