"""Distributed ComBat (Johnson et al. 2007; Fortin et al. 2018), with the conventions of neuroCombat.

The model is x = α + zβ + γ_site + δ_site ε. One pooled round gives α, β and σ². Empirical Bayes pools over the
features within a site, so γ and δ are worked out at the site and never leave it.
"""

from dataclasses import replace
from typing import Literal

import numpy as np

from fedaudit.disclosure.releases import Planning, Scope
from fedaudit.federation.federation import Federation
from fedaudit.harmonizers import bayes
from fedaudit.harmonizers.adjustment import MOST_STEERING, Adjustment, Local, nearly_all
from fedaudit.protocol.affine import Affine, require_shape
from fedaudit.protocol.design import all_columns, harmonizer_design
from fedaudit.protocol.selection import Selection
from fedaudit.protocol.views import FittedRows, View
from fedaudit.protocol.wire import Vector
from fedaudit.stats import covariates
from fedaudit.stats.moments import ROUNDING, Around, OfView, allow_squares, allow_sums, squares, sums

_OPTIONS = {"empirical_bayes", "mean_only", "reference"}


class Combat(Adjustment):
    """Remove the site's γ and δ. Features whose ``sd`` is 0, or that are constant at the site, pass unchanged."""

    sd: Vector
    empirical_bayes: Literal["parametric", "nonparametric", "none"]
    mean_only: bool
    reference: str | None

    def spares(self, site: str) -> bool:
        return site == self.reference

    def shows(self) -> tuple[str, ...]:
        # Without shrinkage the residuals sum to exactly zero, and the covariates' share is all that is left.
        return self.model.covariates if self.empirical_bayes == "none" else ()

    def learn(self, fitted: FittedRows) -> Local:
        require_shape(self.sd, len(self.model.alpha))
        n, residuals = fitted.features.n, self.residuals(fitted)
        used = (self.sd > 0) & (fitted.features.squares() > 0) & (fitted.site != self.reference)
        mean = (residuals.mean - self.model.alpha)[used] / self.sd[used]
        variance = residuals.squares()[used] / (n - 1) / self.sd[used] ** 2
        variance[variance == 0] = 1
        if self.empirical_bayes != "none" and used.sum() > 1:
            shrink = bayes.parametric if self.empirical_bayes == "parametric" else bayes.nonparametric
            mean, variance = shrink(mean, variance, n, self.mean_only)
        gamma, delta = np.zeros_like(self.sd), np.ones_like(self.sd)
        gamma[used], delta[used] = mean, 1 if self.mean_only else np.sqrt(variance)
        return {"gamma": gamma, "delta": delta}

    def adjustment(self, local: Local) -> Affine:
        """(x − α − zβ − γσ) / δ + α + zβ. With γ = 0 and δ = 1 it returns the very same numbers."""
        scale = 1 / local["delta"]
        offset = (1 - scale) * self.model.alpha - local["gamma"] * self.sd * scale
        return Affine(scale=scale, slopes=(1 - scale) * self.model.beta, offset=offset)

    def keeps_weight(self, fitted: FittedRows, local: Local) -> bool:
        """An honest fit brings every site's variance to about σ². The reference site has that variance already."""
        if self.mean_only:
            return True
        n, used = fitted.features.n, self.sd > 0
        # With a tiny σ all the other sites would shrink, and each would find its own weight even.
        is_above_sd = self.residuals(fitted).squares()[used] / n > 2 * self.sd[used] ** 2
        if fitted.site == self.reference and is_above_sd.any():
            return False
        weights = fitted.features.squares()[used] / (n - 1) / (local["delta"] * self.sd)[used] ** 2
        return nearly_all(weights >= 1 / MOST_STEERING)


async def combat(federation: Federation, view: View, rows: Selection, name: str) -> Combat:
    study = federation.study
    settings, design = study.harmonizers[name], harmonizer_design(study, name)
    query = covariates.Regression(view=view, rows=rows, **design._asdict())
    within = await federation.sum(covariates.within_site_products, query)
    covariates.refuse_confounded(within, all_columns(study, design))
    model = covariates.least_squares(within, design)
    variance = (within.xx - (model.beta * within.zx).sum(axis=0)) / within.n
    if settings.reference:
        residuals = view.then(covariates.Residual(rows=rows, model=model))
        own = await federation.at(settings.reference, sums, OfView(view=residuals, rows=rows))
        around = await federation.at(settings.reference, squares, Around(view=residuals, rows=rows, centre=own.mean))
        model, variance = model.model_copy(update={"alpha": model.alpha + own.mean}), around.values / own.n
    sd = np.sqrt(np.maximum(variance, 0))
    sd[(variance <= 1e-12 * within.xx / within.n) | (sd <= ROUNDING * np.abs(within.x) / within.n)] = 0

    features = f"features of {view.features} unchanged"
    if aside := np.sum(sd == 0):
        federation.note("combat_constant_features", f"ComBat leaves {aside} {features}: they do not vary within sites.")
    if partly := np.sum((within.flat > 0) & (sd > 0)):
        federation.note(
            "combat_constant_at_sites", f"ComBat leaves {partly} {features} at sites where they are constant."
        )
    if np.count_nonzero(sd) == 1:
        federation.note(
            "combat_one_feature", f"{view.features} has one feature, so ComBat works without empirical Bayes."
        )
    return Combat(rows=rows, model=model, sd=sd, **settings.model_dump(include=_OPTIONS))


def plan_combat(scope: Scope, view: View, rows: Selection, name: str) -> Planning[View]:
    settings, design = scope.study.harmonizers[name], harmonizer_design(scope.study, name)
    yield covariates.allow_within_site_products(scope.study, view, rows, design)
    if settings.reference:
        residuals = covariates.planned_residual(view, rows, design)
        yield replace(allow_sums(residuals, rows, separately=True), sites=(settings.reference,))
        yield replace(allow_squares(residuals, rows, separately=True), sites=(settings.reference,))
    model = covariates.CovariateModel.planned(design)
    return view.planned(Combat, rows=rows, model=model, **settings.model_dump(include=_OPTIONS))
