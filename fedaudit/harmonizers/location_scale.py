"""The model that ComBat and plug-in harmonizers share: each site shifts and scales each feature.

    x = α + zβ + σ (γ + δ ε)

One masked sum gives the intercept α, the effects β of the covariates z, and the variance σ² within sites. Methods
differ in how a site estimates its own shift γ and scale δ.

A feature that is constant at any site is set aside at all of them, as in ``ComBat`` of the R package sva. Its value
there is often a 0 that stands for "not measured". It is in the masked sum all the same, so it would draw α, and with it
every other site's values, towards itself, and shrink β and σ.
"""

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from fedaudit.config.harmonizers import Harmonizer
from fedaudit.disclosure.releases import Planning, Scope
from fedaudit.federation.federation import Federation
from fedaudit.harmonizers.adjustment import Adjustment, SiteEstimates, are_heavy_enough
from fedaudit.harmonizers.interface import SiteMoments
from fedaudit.protocol.affine import Affine, require_shape
from fedaudit.protocol.design import all_columns, harmonizer_design
from fedaudit.protocol.selection import Selection
from fedaudit.protocol.views import FittedRows, View
from fedaudit.protocol.wire import Array, Vector
from fedaudit.results.words import joined
from fedaudit.stats import covariates
from fedaudit.stats.covariates import CovariateModel
from fedaudit.stats.moments import ROUNDING, Around, OfView, allow_squares, allow_sums, squares, sums

_UNCHANGED = "unchanged"
_NEGLIGIBLE_SHARE = 1e-12
"""If the covariates leave no more than this share of a feature's variance, what they leave is rounding error."""


class LocationScale(Adjustment):
    """Remove a site's γ and δ. Features whose ``sd`` is 0, or that are constant at the site, pass unchanged."""

    sd: Vector
    """σ."""

    def estimate(self, site: SiteMoments) -> tuple[Array, Array]:
        """γ and δ of the features that are adjusted."""
        raise NotImplementedError

    def learn(self, fitted: FittedRows) -> SiteEstimates:
        require_shape(self.sd, len(self.model.alpha))
        gamma = np.zeros_like(self.sd)
        delta = np.ones_like(self.sd)
        adjusted = self.adjusted_features(fitted)
        if adjusted.any():
            gamma[adjusted], delta[adjusted] = self.estimate(self.standardized(fitted, adjusted))
        return {"gamma": gamma, "delta": delta}

    def adjusted_features(self, fitted: FittedRows) -> NDArray[np.bool_]:
        if self.spares(fitted.site):
            return np.zeros(len(self.sd), bool)
        return (self.sd > 0) & (fitted.features.squares() > 0)

    def standardized(self, fitted: FittedRows, features: NDArray[np.bool_]) -> SiteMoments:
        """The moments of (x − α − zβ) / σ in these features."""
        n = fitted.features.n
        residuals = self.residuals(fitted)
        mean = (residuals.mean - self.model.alpha)[features] / self.sd[features]
        variance = residuals.squares()[features] / (n - 1) / self.sd[features] ** 2
        variance[variance == 0] = 1  # as in neuroCombat, so that nothing is divided by zero
        return SiteMoments(n=n, mean=mean, variance=variance)

    def adjustment(self, estimates: SiteEstimates) -> Affine:
        """(x − α − zβ − γσ) / δ + α + zβ. With γ = 0 and δ = 1 it returns the very same numbers."""
        scale = 1 / estimates["delta"]
        offset = (1 - scale) * self.model.alpha - estimates["gamma"] * self.sd * scale
        return Affine(scale=scale, slopes=(1 - scale) * self.model.beta, offset=offset)

    def keeps_weight(self, fitted: FittedRows, estimates: SiteEstimates) -> bool:
        """An honest fit brings every site's variance to about σ²."""
        varies = self.sd > 0
        variance = fitted.features.squares()[varies] / (fitted.features.n - 1)
        return are_heavy_enough(variance / (estimates["delta"] * self.sd)[varies] ** 2)


@dataclass(frozen=True)
class PooledPart:
    model: CovariateModel
    """α and β."""
    sd: Array
    """σ. It is 0 for a feature that is set aside, because there is a site at which it does not vary."""
    within: covariates.WithinSites
    """The sums that they came from."""

    @property
    def mean(self) -> Array:
        """The features' pooled mean."""
        return self.within.x / self.within.n


async def fit_pooled_part(
    federation: Federation, view: View, rows: Selection, name: str, title: str, fate: str = _UNCHANGED
) -> PooledPart:
    """Estimate α, β and σ by least squares, with an intercept for each site.

    With a reference site, α and σ are that site's. ``name`` is the harmonizer's name in the study, and ``title`` is
    what notes call its method. ``fate`` says how it leaves the features that are set aside.
    """
    study = federation.study
    design = harmonizer_design(study, name)
    within = await within_site_sums(federation, view, rows, name)
    covariates.refuse_confounded(within, all_columns(study, design), study.nuisance)
    model = covariates.least_squares(within, design)
    variance = (within.xx - (model.beta * within.zx).sum(axis=0)) / within.n

    reference = study.harmonizers[name].reference
    if reference:
        residuals = view.then(covariates.Residual(rows=rows, model=model))
        total = await federation.at(reference, sums, OfView(view=residuals, rows=rows))
        spread = await federation.at(reference, squares, Around(view=residuals, rows=rows, centre=total.mean))
        model = model.model_copy(update={"alpha": model.alpha + total.mean})
        variance = spread.values / total.n

    sd = np.sqrt(np.maximum(variance, 0))
    is_explained = variance <= _NEGLIGIBLE_SHARE * within.xx / within.n
    is_constant = sd <= ROUNDING * np.abs(within.x) / within.n
    sd[is_explained | is_constant] = 0
    is_flat_somewhere = within.flat > 0
    _note_features_set_aside(federation, view, title, fate, sd == 0, is_flat_somewhere)
    sd[is_flat_somewhere] = 0
    return PooledPart(model, sd, within)


def set_aside(sd: Array) -> tuple[int, ...]:
    """The places of the features whose σ is 0, which get no weight in a harmonizer's components."""
    return tuple(np.flatnonzero(sd == 0).tolist())


async def within_site_sums(federation: Federation, view: View, rows: Selection, name: str) -> covariates.WithinSites:
    """The masked sum that a harmonizer's pooled part follows from. It leaves once, however often it is awaited."""
    design = harmonizer_design(federation.study, name)
    query = covariates.Regression(view=view, rows=rows, **design._asdict())
    return await federation.sum(covariates.within_site_products, query)


def plan_pooled_part(scope: Scope, view: View, rows: Selection, name: str) -> Planning[CovariateModel]:
    """Yield what `fit_pooled_part` asks for, and return its model without the numbers."""
    design = harmonizer_design(scope.study, name)
    yield covariates.allow_within_site_products(scope.study, view, rows, design)
    reference = scope.study.harmonizers[name].reference
    if reference:
        residuals = covariates.planned_residual(view, rows, design)
        yield replace(allow_sums(residuals, rows, separately=True), sites=(reference,))
        yield replace(allow_squares(residuals, rows, separately=True), sites=(reference,))
    return CovariateModel.planned(design)


def pooled_part_rounds(settings: Harmonizer) -> int:
    """One round for the regression, and two more for a reference site's mean and variance."""
    return 3 if settings.reference else 1


def pooled_part_details(settings: Harmonizer) -> list[str]:
    """The settings that change the pooled part, as phrases for the methods paragraph."""
    phrases = []
    if settings.reference:
        phrases.append(f"reference site {settings.reference}")
    if settings.fit_on:
        phrases.append(f"fitted on the level {settings.fit_on} alone")
    for covariate, knots in settings.knots.items():
        places = joined(f"{knot:g}" for knot in knots)
        phrases.append(f"a spline in {covariate} with knots at {places}")
    return phrases


def _note_features_set_aside(
    federation: Federation,
    view: View,
    title: str,
    fate: str,
    has_no_variance: NDArray[np.bool_],
    is_flat_somewhere: NDArray[np.bool_],
) -> None:
    everywhere = np.sum(has_no_variance)
    if everywhere:
        federation.note(
            "combat_constant_features",
            f"{title} leaves {everywhere} features of {view.features} {fate}: they do not vary within sites.",
        )
    at_some_sites = np.sum(is_flat_somewhere & ~has_no_variance)
    if at_some_sites:
        consequence = "Any site effect in them remains." if fate == _UNCHANGED else "What they said is lost."
        federation.note(
            "combat_constant_at_sites",
            f"{title} leaves {at_some_sites} features of {view.features} {fate} at every site, because each is "
            f"constant at one site or more. {consequence} The sites' reports name them.",
        )
