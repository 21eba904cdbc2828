"""Distributed ComBat (Johnson et al. 2007; Fortin et al. 2018), with the conventions of neuroCombat.

The model is x = α + zβ + γ_site + δ_site ε. One pooled round gives α, β and σ². Empirical Bayes pools over the
features within a site, so γ and δ are worked out at the site and never leave it.
"""

from typing import Literal

import numpy as np

from fedaudit.analyses import covariates
from fedaudit.analyses.harmonization import bayes
from fedaudit.analyses.harmonization.adjustment import Adjustment, Local
from fedaudit.analyses.leverage import products_within_sites
from fedaudit.analyses.moments import ROUNDING, Around, OfView, column_squares, squares, sums
from fedaudit.config.harmonizers import Harmonizer
from fedaudit.core.selection import Selection
from fedaudit.core.views import View, design_columns
from fedaudit.core.wire import Array
from fedaudit.federation.federation import Federation


class Combat(Adjustment):
    """Remove the site's γ and δ. Features whose ``sd`` is 0, or that are constant at the site, pass unchanged."""

    sd: Array
    empirical_bayes: Literal["parametric", "nonparametric", "none"]
    mean_only: bool
    reference: str | None

    def shows(self) -> tuple[str, ...]:
        # Without shrinkage the residuals sum to exactly zero, and the covariates' share is all that is left.
        return self.model.covariates if self.empirical_bayes == "none" or np.count_nonzero(self.sd) == 1 else ()

    def learn(self, x: Array, design: Array, site: str) -> Local:
        used = (self.sd > 0) & (np.ptp(x, axis=0) > 0) & (site != self.reference)
        residuals = self.model.residuals(x, design)
        residuals -= (centre := residuals.mean(axis=0))
        mean = centre[used] / self.sd[used]
        variance = column_squares(residuals)[used] / (len(x) - 1) / self.sd[used] ** 2
        variance[variance == 0] = 1
        if self.empirical_bayes != "none" and used.sum() > 1:
            shrink = bayes.parametric if self.empirical_bayes == "parametric" else bayes.nonparametric
            mean, variance = shrink(mean, variance, len(x), self.mean_only)
        gamma, delta = np.zeros_like(self.sd), np.ones_like(self.sd)
        gamma[used], delta[used] = mean, 1 if self.mean_only else np.sqrt(variance)
        return {"gamma": gamma, "delta": delta}

    def adjust(self, x: Array, design: Array, local: Local) -> Array:
        # Written as a correction, so that γ = 0 and δ = 1 return the very same numbers.
        adjusted = self.model.residuals(x, design)
        adjusted *= 1 / local["delta"] - 1
        adjusted -= local["gamma"] * self.sd / local["delta"]
        adjusted += x
        return adjusted


async def combat(federation: Federation, view: View, rows: Selection, settings: Harmonizer) -> Combat:
    study = federation.study
    columns = design_columns(study.variables, study.covariates)
    splines = tuple((columns.index((name, None)), knots) for name, knots in settings.knots.items())
    columns += [(name, None) for name, knots in settings.knots.items() for _ in knots[2:]]
    query = covariates.Regression(view=view, rows=rows, covariates=study.covariates, splines=splines)
    within = await products_within_sites(federation, query)
    covariates.refuse_confounded(within, columns)
    model = covariates.least_squares(within, study.covariates, splines)
    variance = (within.xx - (model.beta * within.zx).sum(axis=0)) / within.n
    if settings.reference:
        residuals, there = view.then(model), [settings.reference]
        own = await federation.sum(sums, OfView(view=residuals, rows=rows), sites=there)
        around = await federation.sum(squares, Around(view=residuals, rows=rows, centre=own.mean), sites=there)
        model, variance = model.model_copy(update={"alpha": model.alpha + own.mean}), around.values / own.n
    sd = np.sqrt(np.maximum(variance, 0))
    sd[(variance <= 1e-12 * within.xx / within.n) | (sd <= ROUNDING * np.abs(within.x) / within.n)] = 0

    features = f"features of {view.features} unchanged"
    if aside := np.sum(sd == 0):
        federation.notes.add(f"ComBat leaves {aside} {features}: they do not vary within sites.")
    if partly := np.sum((within.flat > 0) & (sd > 0)):
        federation.notes.add(f"ComBat leaves {partly} {features} at sites where they are constant.")
    if np.count_nonzero(sd) == 1:
        federation.notes.add(f"{view.features} has one feature, so ComBat works without empirical Bayes.")
    return Combat(
        rows=rows, model=model, sd=sd, **settings.model_dump(include={"empirical_bayes", "mean_only", "reference"})
    )
