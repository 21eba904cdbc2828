"""Linear models of features on covariates, from pooled cross-products."""

from collections import defaultdict
from collections.abc import Collection, Sequence

import numpy as np
from numpy.typing import NDArray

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
_CONSTANT = 1e-7
"""A covariate counts as constant if its standard deviation is at most this share of its mean."""
_COLLINEAR = 1e-10
"""A smaller eigenvalue of the covariates' correlations means that a combination of them is constant."""
_INVOLVED = 1e-4
"""A covariate with a larger weight in such a combination is named in the error."""


class Regression(OfView):
    """Asks for the products of features and covariates, some of which may act through a spline."""

    splines: Splines = ()

    def design(self) -> Design:
        return Design(self.covariates, self.splines)


class Products(Result):
    """Sums over n people of d features x and q columns of covariates z.

    ``x`` (d) and ``z`` (q) are plain sums. ``xx`` (d) has each feature's sum of squares, and ``zz`` (q × q) and ``zx``
    (q × d) have sums of products. The function that returns them says around which mean those three are taken.
    """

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
    """Products around each site's own means."""

    flat: Array
    """At how many sites each feature is constant."""


@statistic(Release.POOLED, multiplies=True)
def within_site_products(group: Group, query: Regression) -> WithinSites:
    """Σx, Σz, the products of features x and covariates z around their site's means, and where x is constant.

    Discloses the consortium's means, variances within sites, and covariate effects.
    """
    x = group.features(query.view)
    z = group.design()
    xx = x.squares()
    return WithinSites(n=group.n, x=x.total, z=z.total, xx=xx, zz=z.products(z), zx=z.products(x), flat=xx == 0)


@statistic(Release.POOLED, multiplies=True, weighs_sites=True)
def plain_products(group: Group, query: OfView) -> Products:
    """Σx, Σz, Σx², Σzzᵀ and Σzxᵀ of features x and covariates z. Discloses the consortium's covariate effects."""
    x = group.features(query.view)
    z = group.design()
    zz = z.products_around_zero(z)
    zx = z.products_around_zero(x)
    return Products(n=group.n, x=x.total, z=z.total, xx=x.squares(0), zz=zz, zx=zx)


def allow_within_site_products(study: Study, view: View, rows: Selection, design: Design = _NO_COVARIATES) -> Allowed:
    shapes = _shapes(study, view, design) | {"flat": (view.width,)}
    return allow(within_site_products, shapes, view=view, rows=rows, **design._asdict())


def allow_plain_products(study: Study, view: View, rows: Selection, covariates: tuple[str, ...]) -> Allowed:
    return allow(plain_products, _shapes(study, view, Design(covariates)), view=view, rows=rows, covariates=covariates)


def _shapes(study: Study, view: View, design: Design) -> Layout:
    d = view.width
    q = len(all_columns(study, design))
    return {"n": (), "z": (q,), "zz": (q, q), "x": (d,), "xx": (d,), "zx": (q, d)}


def around_the_mean(plain: Products) -> Products:
    """Turn products around zero into products around the mean of all people."""
    return Products(
        n=plain.n,
        x=plain.x,
        z=plain.z,
        xx=plain.xx - plain.x**2 / plain.n,
        zz=plain.zz - np.outer(plain.z, plain.z) / plain.n,
        zx=plain.zx - np.outer(plain.z, plain.x) / plain.n,
    )


def generalized_inverse(sums: Products) -> tuple[Array, int]:
    """An inverse of ``zz`` that passes over constant and collinear covariates, and its rank.

    It inverts the correlations, so that the covariates' units do not matter. Rounding can leave them a negative
    eigenvalue, which is dropped here, and which ``scipy.linalg.pinvh`` would invert.
    """
    lengths = np.sqrt(np.maximum(np.diag(sums.zz), 0))
    is_constant = lengths <= _CONSTANT * np.abs(sums.z) / np.sqrt(sums.n)
    lengths[is_constant] = np.inf  # which makes the covariate's row and column 0
    values, vectors = np.linalg.eigh(sums.zz / np.outer(lengths, lengths))
    kept = values > _COLLINEAR
    root = vectors[:, kept] / np.sqrt(values[kept]) / lengths[:, None]
    return root @ root.T, root.shape[1]


def refuse_confounded(sums: WithinSites, columns: Sequence[Column], nuisance: Collection[str] = ()) -> None:
    """Stop at covariates whose effect cannot be told from the site's, or from each other's.

    Among the ``nuisance`` that does no harm, since those effects are removed together with the site's.

    Raises
    ------
    InputError
        If a covariate, or a combination of covariates, is constant within every site.
    """
    names = np.array([name for name, _ in columns])
    is_preserved = np.array([name not in nuisance for name, _ in columns], bool)
    lengths = np.sqrt(np.diag(sums.zz))
    used = _informative_columns(sums, columns)

    is_constant = used & (lengths <= ROUNDING * np.abs(sums.z) / np.sqrt(sums.n))
    if (is_constant & is_preserved).any():
        raise InputError(
            f"The covariate {listing(dict.fromkeys(names[is_constant & is_preserved]))} does not vary within any site, "
            "so a harmonizer cannot tell its effect from the site's. Take it out of the study's covariates."
        )
    used &= ~is_constant
    zz = sums.zz[np.ix_(used, used)]
    values, vectors = np.linalg.eigh(zz / np.outer(lengths[used], lengths[used]))
    constant_combinations = vectors[:, values < _COLLINEAR]
    is_collinear = (np.abs(constant_combinations) > _INVOLVED).any(axis=1)
    if (is_collinear & is_preserved[used]).any():
        raise InputError(
            f"The covariates {listing(dict.fromkeys(names[used][is_collinear]))} are collinear with each other or with "
            "site. Take one out of the study's covariates, or move a spline's knots into the range of the data."
        )


def _informative_columns(sums: WithinSites, columns: Sequence[Column]) -> NDArray[np.bool_]:
    """Which columns of the design have an effect to estimate, given the levels that occur."""
    used = np.ones(len(columns), bool)
    indicators: dict[str, list[int]] = defaultdict(list)
    for place, (name, level) in enumerate(columns):
        if level is None:
            continue
        if 0 < sums.z[place] / sums.n < 1:
            indicators[name].append(place)
        else:
            used[place] = False  # a level that nobody has, or that everybody has, confounds nothing
    for places in indicators.values():
        if round(sums.z[places].sum()) == round(sums.n):
            used[places[0]] = False  # nobody is at the reference level, so this one takes its place
    return used


class CovariateModel(Model):
    """The features that covariates z predict: α + zβ."""

    covariates: tuple[str, ...]
    splines: Splines = ()
    alpha: Vector
    beta: Matrix

    @classmethod
    def planned(cls, design: Design) -> "CovariateModel":
        """For the list of releases: a model whose α and β are not known yet."""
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
    """For the list of releases: the view after a ``Residual`` step."""
    return view.planned(Residual, rows=rows, model=CovariateModel.planned(design))


def least_squares(sums: Products, design: Design) -> CovariateModel:
    """Regress each feature on the covariates.

    With products around the mean of all people this is ordinary least squares. With products within sites, β is that
    of a model with an intercept for each site, and α is the mean of those intercepts, weighted by the sites' sizes.
    """
    inverse, _ = generalized_inverse(sums)
    beta = inverse @ sums.zx
    return CovariateModel(**design._asdict(), alpha=(sums.x - sums.z @ beta) / sums.n, beta=beta)


class WithinSite(Step):
    """x less the site's own mean over ``rows``."""

    rows: Selection

    def fitted_on(self) -> Selection:
        return self.rows

    def affine(self, width: int, fitted: FittedRows | None) -> Affine:
        assert fitted
        return Affine(offset=-fitted.features.mean)
