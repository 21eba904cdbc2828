"""Distributed ComBat (Johnson et al. 2007; Fortin et al. 2018), with the conventions of neuroCombat.

The model is x = α + zβ + γ_site + δ_site ε. One pooled round gives α, β and σ². Empirical Bayes pools over the
features within a site, so γ and δ are worked out at the site and never leave it.
"""

import numpy as np

from fedaudit.analyses.moments import ROUNDING, OfView
from fedaudit.core.registry import Release, Rows, statistic
from fedaudit.core.selection import Selection
from fedaudit.core.views import SiteData, Step, View, design_columns
from fedaudit.core.wire import Array, Model
from fedaudit.errors import InputError, listing
from fedaudit.federation.federation import Federation


class WithinSite(Model):
    n: float
    x: Array
    z: Array
    xx: Array
    zz: Array
    zx: Array
    flat: Array


@statistic(Release.POOLED)
def within_site_products(rows: Rows, query: OfView) -> WithinSite:
    """Σx, Σz, the products of features x and covariates z around their site's means, and where x is constant.

    Discloses the consortium's means, variances within sites, and covariate effects.
    """
    x, z = rows.features(query.view), rows.design()
    flat = np.ptp(x, axis=0) == 0
    xc, zc = (x - x.mean(axis=0)) * ~flat, z - z.mean(axis=0)
    return WithinSite(
        n=rows.n,
        x=x.sum(axis=0),
        z=z.sum(axis=0),
        xx=np.square(xc).sum(axis=0),
        zz=zc.T @ zc,
        zx=zc.T @ xc,
        flat=flat,
    )


async def combat(federation: Federation, view: View, rows: Selection) -> View:
    covariates = federation.study.covariates
    sums = await federation.sum(within_site_products, OfView(view=view, rows=rows, covariates=covariates))
    beta = _covariate_effects(sums, design_columns(federation.study, covariates))
    residual = sums.xx - (beta * sums.zx).sum(axis=0)
    sd = np.sqrt(np.maximum(residual, 0) / sums.n)
    sd[(residual <= 1e-12 * sums.xx) | (sd <= ROUNDING * np.abs(sums.x) / sums.n)] = 0
    if aside := np.sum(sd == 0):
        federation.notes.add(
            f"ComBat leaves {aside} features of {view.features} unchanged: they do not vary within sites."
        )
    if partly := np.sum((sums.flat > 0) & (sd > 0)):
        federation.notes.add(
            f"ComBat leaves {partly} features of {view.features} unchanged at sites where they are constant."
        )
    if np.count_nonzero(sd) == 1:
        federation.notes.add(
            f"{view.features} has one feature, so ComBat adjusts location and scale without empirical Bayes."
        )
    return view.then(
        Combat(rows=rows, covariates=covariates, alpha=(sums.x - sums.z @ beta) / sums.n, beta=beta, sd=sd)
    )


def _covariate_effects(sums: WithinSite, columns: list[tuple[str, str | None]]) -> Array:
    size, mean = np.sqrt(np.diag(sums.zz)), sums.z / sums.n
    # A level that nobody has, or that everybody has, says nothing and confounds nothing.
    used = np.array([level is None or 0 < share < 1 for (_, level), share in zip(columns, mean, strict=True)], bool)
    for name in {name for name, level in columns if level is not None}:
        own = np.flatnonzero([column[0] == name for column in columns] & used)
        if len(own) and np.isclose(sums.z[own].sum(), sums.n, rtol=0, atol=0.5):
            used[own[0]] = False  # nobody is at the reference level, so this one takes its place
    names = np.array([name for name, _ in columns])
    if (by_site := used & (size <= ROUNDING * np.sqrt(sums.n) * np.abs(mean))).any():
        raise InputError(
            f"The covariate {listing(dict.fromkeys(names[by_site]))} does not vary within any site, so ComBat cannot "
            "tell its effect from the site's. Take it out of the study's covariates."
        )
    correlation = sums.zz[np.ix_(used, used)] / np.outer(size[used], size[used])
    values, vectors = np.linalg.eigh(correlation)
    if (tied := (np.abs(vectors[:, values < 1e-10]) > 1e-4).any(axis=1)).any():
        raise InputError(
            f"The covariates {listing(dict.fromkeys(names[used][tied]))} are collinear with each other or with site. "
            "Take one out of the study's covariates."
        )
    beta = np.zeros_like(sums.zx)
    beta[used] = np.linalg.solve(correlation, sums.zx[used] / size[used, None]) / size[used, None]
    return beta


class Combat(Step):
    """Fit the site's γ and δ on ``rows``, and remove them from everyone. Features with ``sd`` 0 pass unchanged."""

    rows: Selection
    covariates: tuple[str, ...]
    alpha: Array
    beta: Array
    sd: Array

    def fitted_on(self) -> Selection:
        return self.rows

    def apply(self, x: Array, site: SiteData) -> Array:
        fitted = site.mask(self.rows)
        used = (self.sd > 0) & (np.ptp(x[fitted], axis=0) > 0)
        expected = self.alpha[used] + site.design(self.covariates) @ self.beta[:, used]
        standard = (x[:, used] - expected) / self.sd[used]
        gamma, delta2 = _site_effects(standard[fitted])
        adjusted = x.copy()
        adjusted[:, used] = (standard - gamma) / np.sqrt(delta2) * self.sd[used] + expected
        return adjusted


def _site_effects(standard: Array) -> tuple[Array, Array]:
    """Posterior γ and δ² under a normal and an inverse-gamma prior, whose moments come from all the features."""
    n = len(standard)
    mean, variance = standard.mean(axis=0), standard.var(axis=0, ddof=1)
    variance[variance == 0] = 1
    if len(mean) < 2 or np.ptp(variance) == 0:
        return mean, variance
    prior_mean, prior_variance = mean.mean(), mean.var(ddof=1)
    m, s2 = variance.mean(), variance.var(ddof=1)
    a, b = (2 * s2 + m**2) / s2, (m * s2 + m**3) / s2
    gamma, delta2 = mean, variance
    for _ in range(1000):
        new_gamma = (prior_variance * n * mean + delta2 * prior_mean) / (prior_variance * n + delta2)
        squares = (n - 1) * variance + n * (mean - new_gamma) ** 2
        new_delta2 = (squares / 2 + b) / (n / 2 + a - 1)
        # The reference implementations divide by γ with its sign. Where they stop decides the sixth digit.
        moved = np.divide(np.abs(new_gamma - gamma), gamma, out=np.zeros_like(gamma), where=gamma != 0)
        change = max(moved.max(), (np.abs(new_delta2 - delta2) / delta2).max())
        gamma, delta2 = new_gamma, new_delta2
        if change <= 1e-4:
            break
    return gamma, delta2
