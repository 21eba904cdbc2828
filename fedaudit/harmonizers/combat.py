"""ComBat: remove each site's shift and scale from each feature, with empirical Bayes.

The model is x = α + zβ + σ (γ + δ ε), and ``location_scale.py`` fits its pooled part α, β and σ. A site's estimates
of γ and δ for one feature are noisy, so empirical Bayes shrinks them towards those of the site's other features.
That pools over features and not over sites, so γ and δ are worked out at the site and never leave it.

The conventions are those of neuroCombat, whose outputs the tests compare with.

References
----------
.. [1] Johnson, W. E., et al. (2007). Adjusting batch effects in microarray expression data using empirical Bayes
   methods. Biostatistics, 8, 118–127.
.. [2] Fortin, J.-P., et al. (2018). Harmonization of cortical thickness measurements across scanners and sites.
   NeuroImage, 167, 104–120.
.. [3] Chen, A. A., et al. (2022). Privacy-preserving harmonization via distributed ComBat. NeuroImage, 248, 118822.
"""

from typing import ClassVar, Literal

import numpy as np

from fedaudit.config.harmonizers import Harmonizer
from fedaudit.disclosure.releases import Planning, Scope
from fedaudit.federation.federation import Federation
from fedaudit.harmonizers.adjustment import SiteEstimates
from fedaudit.harmonizers.interface import SiteMoments
from fedaudit.harmonizers.location_scale import (
    LocationScale,
    fit_pooled_part,
    plan_pooled_part,
    pooled_part_details,
    pooled_part_rounds,
)
from fedaudit.harmonizers.method import COMMON_OPTIONS, Method
from fedaudit.harmonizers.registry import built_in
from fedaudit.protocol.selection import Selection
from fedaudit.protocol.views import FittedRows, View
from fedaudit.protocol.wire import Array

_STAGE_OPTIONS = {"empirical_bayes", "mean_only", "reference"}
"""The settings of a harmonizer that become fields of its stage."""
_MAX_ITERATIONS = 1000
_TOLERANCE = 1e-4
_PAIRS_AT_ONCE = 2_000_000
"""How many pairs of features the nonparametric estimate holds in memory."""


@built_in("combat")
class CombatMethod(Method):
    """Distributed ComBat. It takes one round, or three with a reference site."""

    title = "ComBat"
    description = "distributed ComBat (Johnson et al. 2007; Fortin et al. 2018; Chen et al. 2022a)"
    references: tuple[str, ...] = (
        "Chen, A. A., et al. (2022a). Privacy-preserving harmonization via distributed ComBat. "
        "NeuroImage, 248, 118822.",
        "Fortin, J.-P., et al. (2018). Harmonization of cortical thickness measurements across "
        "scanners and sites. NeuroImage, 167, 104–120.",
        "Johnson, W. E., et al. (2007). Adjusting batch effects in microarray expression data using "
        "empirical Bayes methods. Biostatistics, 8, 118–127.",
    )
    options: ClassVar[tuple[str, ...]] = (*COMMON_OPTIONS, "empirical_bayes", "reference")

    async def fit(self, federation: Federation, view: View, rows: Selection, name: str) -> View:
        pooled = await fit_pooled_part(federation, view, rows, name, self.title)
        if np.count_nonzero(pooled.sd) == 1:
            federation.note(
                "combat_one_feature",
                f"{view.features} has one feature to adjust, so ComBat works without empirical Bayes.",
            )
        options = federation.study.harmonizers[name].model_dump(include=_STAGE_OPTIONS)
        return view.then(Combat(rows=rows, model=pooled.model, sd=pooled.sd, **options))

    def plan(self, scope: Scope, view: View, rows: Selection, name: str) -> Planning[View]:
        model = yield from plan_pooled_part(scope, view, rows, name)
        options = scope.study.harmonizers[name].model_dump(include=_STAGE_OPTIONS)
        return view.planned(Combat, rows=rows, model=model, **options)

    def rounds(self, settings: Harmonizer, pca_rounds: int) -> int:
        return pooled_part_rounds(settings)

    def details(self, settings: Harmonizer) -> list[str]:
        prior = "no" if settings.empirical_bayes == "none" else settings.empirical_bayes
        removed = "location only" if settings.mean_only else "location and scale"
        return [f"{prior} empirical Bayes", removed, *pooled_part_details(settings)]


class Combat(LocationScale):
    """ComBat's stage: what each site does with the pooled part."""

    stored_as: ClassVar[str] = "combat"
    empirical_bayes: Literal["parametric", "nonparametric", "none"]
    mean_only: bool
    reference: str | None

    def estimate(self, site: SiteMoments) -> tuple[Array, Array]:
        if self.empirical_bayes == "none" or len(site.mean) == 1:
            gamma, delta_squared = site.mean, site.variance
        elif self.empirical_bayes == "parametric":
            gamma, delta_squared = parametric_bayes(site.mean, site.variance, site.n, self.mean_only)
        else:
            gamma, delta_squared = nonparametric_bayes(site.mean, site.variance, site.n, self.mean_only)
        if self.mean_only:
            return gamma, np.ones_like(gamma)
        return gamma, np.sqrt(delta_squared)

    def spares(self, site: str) -> bool:
        return site == self.reference

    def shows(self) -> tuple[str, ...]:
        # Without shrinkage the residuals sum to exactly zero, and the covariates' share is all that is left.
        return self.model.covariates if self.empirical_bayes == "none" else ()

    def keeps_weight(self, fitted: FittedRows, estimates: SiteEstimates) -> bool:
        if self.mean_only:
            return True
        if self.spares(fitted.site) and self._exceeds_pooled_variance(fitted):
            return False
        return super().keeps_weight(fitted, estimates)

    def _exceeds_pooled_variance(self, fitted: FittedRows) -> bool:
        """Whether the reference site finds that σ² is far below its own variance, which σ² should equal.

        With a tiny σ all the other sites would shrink, and each of them would find its own weight even.
        """
        varies = self.sd > 0
        variance = self.residuals(fitted).squares()[varies] / fitted.features.n
        return bool((variance > 2 * self.sd[varies] ** 2).any())


def parametric_bayes(mean: Array, variance: Array, n: int, mean_only: bool) -> tuple[Array, Array]:
    """Posterior means of γ and δ², under a normal prior for γ and an inverse-gamma prior for δ².

    The priors are fitted to the site's features by the method of moments. Each posterior mean depends on the other,
    so the two are updated in turn.

    Parameters
    ----------
    mean, variance
        Of each feature's standardized residuals at one site. The variance has the divisor n − 1.
    n
        The number of participants.
    mean_only
        Estimate γ alone, and return the variances as they are.

    Returns
    -------
    gamma, delta_squared
        One value for each feature.
    """
    prior_mean = mean.mean()
    prior_variance = mean.var(ddof=1)
    if mean_only:  # neuroCombat shrinks as if the site had one participant
        return (prior_variance * mean + prior_mean) / (prior_variance + 1), variance

    mean_of_variances = variance.mean()
    spread_of_variances = variance.var(ddof=1)
    if spread_of_variances == 0:
        return mean, variance
    prior_shape = (2 * spread_of_variances + mean_of_variances**2) / spread_of_variances
    prior_scale = (mean_of_variances * spread_of_variances + mean_of_variances**3) / spread_of_variances

    # Where the iteration stops decides the sixth digit. So this follows neuroCombat's rule, which divides by γ with
    # its sign, and does not use scipy.optimize.fixed_point.
    gamma = mean
    delta_squared = variance
    for _ in range(_MAX_ITERATIONS):
        new_gamma = (prior_variance * n * mean + delta_squared * prior_mean) / (prior_variance * n + delta_squared)
        squares = (n - 1) * variance + n * (mean - new_gamma) ** 2
        new_delta_squared = (squares / 2 + prior_scale) / (n / 2 + prior_shape - 1)
        gamma_change = np.divide(np.abs(new_gamma - gamma), gamma, out=np.zeros_like(gamma), where=gamma != 0)
        delta_change = np.abs(new_delta_squared - delta_squared) / delta_squared
        gamma = new_gamma
        delta_squared = new_delta_squared
        if max(gamma_change.max(), delta_change.max()) <= _TOLERANCE:
            break
    return gamma, delta_squared


def nonparametric_bayes(mean: Array, variance: Array, n: int, mean_only: bool) -> tuple[Array, Array]:
    """Posterior means of γ and δ², with the site's other features as the prior.

    A feature gets the average of the other features' estimates, each weighted by how likely it makes this feature's
    values. The time grows with the square of the number of features. The parameters and results are those of
    `parametric_bayes`, except that δ² is 1 with ``mean_only``.
    """
    from scipy.special import softmax  # here, so that nodes start without SciPy

    prior_variances = np.ones_like(variance) if mean_only else variance
    prior = np.column_stack([mean, prior_variances])
    posterior = np.empty_like(prior)
    n_blocks = 1 + len(mean) ** 2 // _PAIRS_AT_ONCE
    for block in np.array_split(np.arange(len(mean)), n_blocks):
        # Entry (i, j) is about the values of the block's feature i, under the estimates of feature j.
        squares = (n - 1) * variance[block, None] + n * (mean[block, None] - mean) ** 2
        log_likelihood = -(n * np.log(prior_variances) + squares / prior_variances) / 2
        log_likelihood[np.arange(len(block)), block] = -np.inf  # a feature is no part of its own prior
        posterior[block] = softmax(log_likelihood, axis=1) @ prior
    return posterior[:, 0], posterior[:, 1]
