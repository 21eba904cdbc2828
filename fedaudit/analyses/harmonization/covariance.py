"""Harmonizers for what ComBat leaves: differences between sites in how features covary.

Both work on the leading components of ComBat's standardized residuals. CovBat (Chen et al. 2022) equalizes each
component's mean and variance. Alignment maps a site's whole covariance there to the pooled one.
"""

import numpy as np

from fedaudit.analyses.covariates import Regression, Residual, WithinSite, within_site_products
from fedaudit.analyses.harmonization.adjustment import Adjustment, Local
from fedaudit.analyses.krylov import NARROW
from fedaudit.analyses.moments import OfView, scatter, symmetric
from fedaudit.analyses.pca import pca
from fedaudit.config.harmonizers import Harmonizer
from fedaudit.core.selection import Selection
from fedaudit.core.views import View
from fedaudit.core.wire import Array
from fedaudit.federation.federation import Federation

_COVBAT_SHARE = 0.95
_COVBAT_MOST = 200


class Rescore(Adjustment):
    """Replace the leading scores s by (s − the site's mean) · the site's matrix, and leave the rest as it is."""

    to_scores: Array
    from_scores: Array
    covariance: Array
    """Of the scores, within sites."""
    each_alone: bool
    """Adjust variances and not covariances."""

    def learn(self, x: Array, design: Array, site: str) -> Local:
        scores = self._scores(x, design)
        n, k = scores.shape
        own = np.atleast_2d(np.cov(scores.T))
        if self.each_alone:
            variances = np.where(np.diag(own) > 0, np.diag(own), np.diag(self.covariance))
            return {"mean": scores.mean(axis=0), "matrix": np.diag(np.sqrt(np.diag(self.covariance) / variances))}
        # Whitening by the pooled covariance first makes this the least change that aligns the two.
        whiten, colour = _power(self.covariance, -0.5), _power(self.covariance, 0.5)
        shrunk = ((n - 1) * whiten @ own @ whiten + k * np.eye(k)) / (n - 1 + k)
        return {"mean": scores.mean(axis=0), "matrix": whiten @ _power(shrunk, -0.5) @ colour}

    def adjust(self, x: Array, design: Array, local: Local) -> Array:
        scores = self._scores(x, design)
        return x + ((scores - local["mean"]) @ local["matrix"] - scores) @ self.from_scores

    def _scores(self, x: Array, design: Array) -> Array:
        return (x - self.model.expected(design)) @ self.to_scores


def _power(matrix: Array, exponent: float) -> Array:
    values, vectors = np.linalg.eigh(matrix)
    return vectors * np.maximum(values, 1e-12 * values[-1]) ** exponent @ vectors.T


async def rescore(
    federation: Federation, view: View, rows: Selection, model: Residual, settings: Harmonizer
) -> Rescore:
    """``view`` has been through ComBat, whose covariate ``model`` this is."""
    is_covbat = settings.method == "covbat"
    most = settings.components or (_COVBAT_MOST if is_covbat and view.width <= NARROW else federation.study.components)
    components = await pca(federation, view.then(model), rows, most)
    scores, count = components.scores, components.scores.width
    if is_covbat:
        count = min(count, 1 + int(np.sum(np.cumsum(components.scatter) <= _COVBAT_SHARE * components.trace)))
        within = np.diag((await federation.sum(within_site_products, Regression(view=scores, rows=rows))).xx)
    else:
        within = symmetric(
            await federation.sum(scatter, OfView(view=scores.then(WithinSite(rows=rows)), rows=rows)), count
        )
    centre, to_scores, from_scores = components.maps()
    return Rescore(
        rows=rows,
        model=model.model_copy(update={"alpha": model.alpha + centre}),
        to_scores=to_scores[:, :count],
        from_scores=from_scores[:count],
        covariance=within[:count, :count] / components.n,
        each_alone=is_covbat,
    )
