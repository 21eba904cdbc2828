"""Linear models of features on covariates, from pooled cross-products."""

from collections.abc import Sequence

import numpy as np

from fedaudit.config.study import Study
from fedaudit.disclosure.releases import Allowed, allow
from fedaudit.errors import InputError, listing
from fedaudit.protocol.affine import Affine, require_shape
from fedaudit.protocol.design import Column, Design, Splines, all_columns
from fedaudit.protocol.registry import Group, Release, statistic
from fedaudit.protocol.selection import Selection
from fedaudit.protocol.views import FittedRows, Step, View
from fedaudit.protocol.wire import Array, Layout, Matrix, Model, Result, Vector
from fedaudit.stats.moments import ROUNDING, OfView

_NO_COVARIATES = Design()


class Regression(OfView):
    splines: Splines = ()

    def design(self) -> Design:
        return Design(self.covariates, self.splines)


class Products(Result):
    """Σx, Σz, and the products of features x and covariates z."""

    n: float
    z: Array
    zz: Array
    x: Array
    xx: Array
    zx: Array

    def explained(self, inverse: Array) -> Array:
        """Each feature's sum of squares that the covariates account for, given the inverse of ``zz``."""
        return (self.zx * (inverse @ self.zx)).sum(axis=0)


class WithinSites(Products):
    flat: Array
    """At how many sites each feature is constant."""


@statistic(Release.POOLED, multiplies=True)
def within_site_products(group: Group, query: Regression) -> WithinSites:
    """Σx, Σz, the products of features x and covariates z around their site's means, and where x is constant.

    Discloses the consortium's means, variances within sites, and covariate effects.
    """
    x, z = group.features(query.view), group.design()
    xx = x.squares()
    return WithinSites(n=group.n, x=x.total, z=z.total, xx=xx, zz=z.products(z), zx=z.products(x), flat=xx == 0)


@statistic(Release.POOLED, multiplies=True, weighs_sites=True)
def plain_products(group: Group, query: OfView) -> Products:
    """Σx, Σz, Σx², Σzzᵀ and Σzxᵀ of features x and covariates z. Discloses the consortium's covariate effects."""
    x, z = group.features(query.view), group.design()
    zz, zx = z.products_around_zero(z), z.products_around_zero(x)
    return Products(n=group.n, x=x.total, z=z.total, xx=x.squares(0), zz=zz, zx=zx)


def allow_within_site_products(study: Study, view: View, rows: Selection, design: Design = _NO_COVARIATES) -> Allowed:
    shapes = _shapes(study, view, design) | {"flat": (view.width,)}
    return allow(within_site_products, shapes, view=view, rows=rows, **design._asdict())


def allow_plain_products(study: Study, view: View, rows: Selection, covariates: tuple[str, ...]) -> Allowed:
    return allow(plain_products, _shapes(study, view, Design(covariates)), view=view, rows=rows, covariates=covariates)


def _shapes(study: Study, view: View, design: Design) -> Layout:
    d, q = view.width, len(all_columns(study, design))
    return {"n": (), "z": (q,), "zz": (q, q), "x": (d,), "xx": (d,), "zx": (q, d)}


def around_the_mean(plain: Products) -> Products:
    n, x, z = plain.n, plain.x, plain.z
    return Products(
        n=n, x=x, z=z, xx=plain.xx - x**2 / n, zz=plain.zz - np.outer(z, z) / n, zx=plain.zx - np.outer(z, x) / n
    )


def generalized_inverse(sums: Products) -> tuple[Array, int]:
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
            f"The covariate {listing(dict.fromkeys(names[by_site]))} does not vary within any site, so a harmonizer cannot "
            "tell its effect from the site's. Take it out of the study's covariates."
        )
    values, vectors = np.linalg.eigh(sums.zz[np.ix_(used, used)] / np.outer(size[used], size[used]))
    if (tied := (np.abs(vectors[:, values < 1e-10]) > 1e-4).any(axis=1)).any():
        raise InputError(
            f"The covariates {listing(dict.fromkeys(names[used][tied]))} are collinear with each other or with site. "
            "Take one out of the study's covariates, or move a spline's knots into the range of the data."
        )


class CovariateModel(Model):
    """α + zβ."""

    covariates: tuple[str, ...]
    splines: Splines = ()
    alpha: Vector
    beta: Matrix

    @classmethod
    def planned(cls, design: Design) -> "CovariateModel":
        return cls.model_construct(**design._asdict())

    @property
    def design(self) -> Design:
        return Design(self.covariates, self.splines)

    def require_width(self, width: int) -> None:
        require_shape(self.alpha, width)
        require_shape(self.beta, len(self.beta), width)


class Residual(Step):
    """x − α − zβ."""

    rows: Selection
    """Those on which the coordinator fitted the model."""
    model: CovariateModel

    def design(self) -> Design:
        return self.model.design

    def shows(self) -> tuple[str, ...]:
        return self.model.covariates

    def affine(self, width: int, fitted: FittedRows | None) -> Affine:
        self.model.require_width(width)
        return Affine(slopes=-self.model.beta, offset=-self.model.alpha)


def planned_residual(view: View, rows: Selection, design: Design) -> View:
    return view.planned(Residual, rows=rows, model=CovariateModel.planned(design))


def least_squares(sums: Products, design: Design) -> CovariateModel:
    """From products around a mean."""
    beta = generalized_inverse(sums)[0] @ sums.zx
    return CovariateModel(**design._asdict(), alpha=(sums.x - sums.z @ beta) / sums.n, beta=beta)


class WithinSite(Step):
    """x less the site's own mean over ``rows``."""

    rows: Selection

    def fitted_on(self) -> Selection:
        return self.rows

    def affine(self, width: int, fitted: FittedRows | None) -> Affine:
        assert fitted
        return Affine(offset=-fitted.features.mean)
