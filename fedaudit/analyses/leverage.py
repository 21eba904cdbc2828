"""A guard for products of covariates and features, in which someone with extreme covariates is nearly alone."""

import numpy as np

from fedaudit.analyses import covariates
from fedaudit.analyses.covariates import DesignProducts, Products, Regression, Splines, WithinSites, with_splines
from fedaudit.analyses.moments import OfView, Values
from fedaudit.core.registry import Query, Release, Rows, statistic
from fedaudit.core.selection import Selection
from fedaudit.core.wire import Array
from fedaudit.errors import listing
from fedaudit.federation.federation import Federation, Withheld, once

_MOST = 0.5 + 1e-9
"""Above this leverage, one person outweighs all the others in some combination of the products."""


class Design(Query):
    splines: Splines
    within_sites: bool

    def matrix(self, rows: Rows, centre: Array | float) -> Array:
        z = with_splines(rows.design(), self.splines)
        return z - (z.mean(axis=0) if self.within_sites else centre)


class Leverage(Design):
    centre: Array
    inverse: Array


@statistic(Release.POOLED)
def design_products(rows: Rows, query: Design) -> DesignProducts:
    """Σz and Σzzᵀ of covariates z. Discloses their means and covariances in the consortium."""
    z = query.matrix(rows, 0)
    return DesignProducts(n=rows.n, z=with_splines(rows.design(), query.splines).sum(axis=0), zz=z.T @ z)


@statistic(Release.POOLED)
def leveraged(rows: Rows, query: Leverage) -> Values:
    """How many people in the consortium have a leverage above 0.5, one number. It involves no features."""
    z = query.matrix(rows, query.centre)
    return Values(values=np.sum((z @ query.inverse * z).sum(axis=1) > _MOST))


async def products_within_sites(federation: Federation, query: Regression) -> WithinSites:
    if reason := federation.refusal(covariates.within_site_products, query):
        raise Withheld(reason)
    await guard(federation, query.rows, query.covariates, query.splines, True)
    return await federation.sum(covariates.within_site_products, query)


async def products_overall(federation: Federation, query: OfView) -> Products:
    if reason := federation.refusal(covariates.plain_products, query):
        raise Withheld(reason)
    await guard(federation, query.rows, query.covariates, (), False)
    return await federation.sum(covariates.plain_products, query)


@once
async def guard(
    federation: Federation, rows: Selection, names: tuple[str, ...], splines: Splines, within: bool
) -> None:
    if len(names) < 2 and all(map(federation.study.levels, names)):
        return  # head counts have settled it
    design = Design(rows=rows, covariates=names, splines=splines, within_sites=within)
    sums = await federation.sum(design_products, design)
    centre = sums.z / sums.n
    centred = sums if within else DesignProducts(n=sums.n, z=sums.z, zz=sums.zz - np.outer(sums.z, centre))
    inverse = covariates.generalized_inverse(centred)[0]
    if (await federation.sum(leveraged, Leverage(**dict(design), centre=centre, inverse=inverse))).values:
        raise Withheld(
            f"a participant is so extreme in {listing(names)} ({rows.name} rows) that products with the features would "
            "be mostly that person's; check the values, narrow the variable's range, or take it out of the covariates"
        )
