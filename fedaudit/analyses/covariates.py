"""Linear models of features on covariates, from pooled cross-products."""

from collections.abc import Sequence

import numpy as np

from fedaudit.analyses.moments import ROUNDING, OfView, column_squares
from fedaudit.core.registry import Release, Rows, statistic
from fedaudit.core.selection import Selection
from fedaudit.core.views import Column, SiteData, Step
from fedaudit.core.wire import Array, Model
from fedaudit.errors import InputError, listing

Splines = tuple[tuple[int, tuple[float, ...]], ...]
"""Columns of a design, each with the knots of its spline."""


def with_splines(design: Array, splines: Splines) -> Array:
    """Append the terms that make each such column a natural cubic spline: two fewer than it has knots."""
    terms = [design]
    for column, knots in splines:
        cubes = np.maximum(design[:, [column]] - knots, 0) ** 3
        slopes = (cubes[:, :-1] - cubes[:, -1:]) / (knots[-1] - np.array(knots[:-1]))
        terms.append(slopes[:, :-1] - slopes[:, -1:])
    return np.hstack(terms)


class Regression(OfView):
    splines: Splines = ()


class DesignProducts(Model):
    n: float
    z: Array
    zz: Array


class Products(DesignProducts):
    """Σx, Σz, and the products of features x and covariates z."""

    x: Array
    xx: Array
    zx: Array

    def explained(self, inverse: Array) -> Array:
        """Each feature's sum of squares that the covariates account for, given the inverse of ``zz``."""
        return (self.zx * (inverse @ self.zx)).sum(axis=0)


class WithinSites(Products):
    flat: Array
    """At how many sites each feature is constant."""


@statistic(Release.POOLED)
def within_site_products(rows: Rows, query: Regression) -> WithinSites:
    """Σx, Σz, the products of features x and covariates z around their site's means, and where x is constant.

    Discloses the consortium's means, variances within sites, and covariate effects.
    """
    x, z = rows.features(query.view), with_splines(rows.design(), query.splines)
    flat = np.ptp(x, axis=0) == 0
    xc, zc = x - x.mean(axis=0), z - z.mean(axis=0)
    xc[:, flat] = 0
    return WithinSites(
        n=rows.n, x=x.sum(axis=0), z=z.sum(axis=0), xx=column_squares(xc), zz=zc.T @ zc, zx=zc.T @ xc, flat=flat
    )


@statistic(Release.POOLED, weighs_sites=True, serves=("leakage", "permanova", "projections"))
def plain_products(rows: Rows, query: OfView) -> Products:
    """Σx, Σz, Σx², Σzzᵀ and Σzxᵀ of features x and covariates z. Discloses the consortium's covariate effects."""
    x, z = rows.features(query.view), rows.design()
    return Products(n=rows.n, x=x.sum(axis=0), z=z.sum(axis=0), xx=column_squares(x), zz=z.T @ z, zx=z.T @ x)


def around_the_mean(plain: Products) -> Products:
    n, x, z = plain.n, plain.x, plain.z
    return Products(
        n=n, x=x, z=z, xx=plain.xx - x**2 / n, zz=plain.zz - np.outer(z, z) / n, zx=plain.zx - np.outer(z, x) / n
    )


def generalized_inverse(sums: DesignProducts) -> tuple[Array, int]:
    """An inverse of ``zz`` that passes over constant and collinear covariates, and its rank."""
    size = np.sqrt(np.maximum(np.diag(sums.zz), 0))
    size[size <= 1e-7 * np.abs(sums.z) / np.sqrt(sums.n)] = np.inf
    values, vectors = np.linalg.eigh(sums.zz / np.outer(size, size))
    root = vectors[:, values > 1e-10] / np.sqrt(values[values > 1e-10]) / size[:, None]
    return root @ root.T, root.shape[1]


def refuse_confounded(sums: WithinSites, columns: Sequence[Column]) -> None:
    """Stop at covariates whose effect cannot be told from the site's, or from each other's."""
    size, mean = np.sqrt(np.diag(sums.zz)), sums.z / sums.n
    # A level that nobody has, or that everybody has, says nothing and confounds nothing.
    used = np.array([level is None or 0 < share < 1 for (_, level), share in zip(columns, mean, strict=True)], bool)
    for name in {name for name, level in columns if level is not None}:
        own = np.flatnonzero([column[0] == name for column in columns] & used)
        if len(own) and round(sums.z[own].sum()) == round(sums.n):
            used[own[0]] = False  # nobody is at the reference level, so this one takes its place
    names = np.array([name for name, _ in columns])
    if (by_site := used & (size <= ROUNDING * np.sqrt(sums.n) * np.abs(mean))).any():
        raise InputError(
            f"The covariate {listing(dict.fromkeys(names[by_site]))} does not vary within any site, so ComBat cannot "
            "tell its effect from the site's. Take it out of the study's covariates."
        )
    values, vectors = np.linalg.eigh(sums.zz[np.ix_(used, used)] / np.outer(size[used], size[used]))
    if (tied := (np.abs(vectors[:, values < 1e-10]) > 1e-4).any(axis=1)).any():
        raise InputError(
            f"The covariates {listing(dict.fromkeys(names[used][tied]))} are collinear with each other or with site. "
            "Take one out of the study's covariates, or move a spline's knots into the range of the data."
        )


class Residual(Step):
    """x − α − zβ."""

    covariates: tuple[str, ...]
    splines: Splines = ()
    alpha: Array
    beta: Array

    def shows(self) -> tuple[str, ...]:
        return self.covariates

    def expected(self, design: Array) -> Array:
        expected = with_splines(design, self.splines) @ self.beta
        expected += self.alpha
        return expected

    def residuals(self, x: Array, design: Array) -> Array:
        expected = self.expected(design)
        return np.subtract(x, expected, out=expected)

    def apply(self, x: Array, site: SiteData) -> Array:
        return self.residuals(x, site.design(self.covariates))


def least_squares(sums: Products, covariates: tuple[str, ...], splines: Splines = ()) -> Residual:
    """From products around a mean."""
    beta = generalized_inverse(sums)[0] @ sums.zx
    return Residual(covariates=covariates, splines=splines, alpha=(sums.x - sums.z @ beta) / sums.n, beta=beta)


class WithinSite(Step):
    """x less the site's own mean over ``rows``."""

    rows: Selection

    def fitted_on(self) -> Selection:
        return self.rows

    def apply(self, x: Array, site: SiteData) -> Array:
        return x - x[site.mask(self.rows)].mean(axis=0)
