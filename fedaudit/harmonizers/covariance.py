"""Harmonizers for what ComBat leaves: differences between sites in how features covary.

Both work on the leading components of ComBat's standardized residuals. CovBat (Chen et al. 2022) equalizes each
component's mean and variance. Alignment maps a site's whole covariance there to the pooled one.
"""

from asyncio import gather

import numpy as np

from fedaudit.config.study import Study
from fedaudit.disclosure.releases import Planning, Scope
from fedaudit.federation.federation import Federation
from fedaudit.harmonizers.adjustment import MOST_STEERING, Adjustment, Local, nearly_all
from fedaudit.protocol.affine import Affine, require_shape
from fedaudit.protocol.design import harmonizer_design
from fedaudit.protocol.selection import Selection
from fedaudit.protocol.views import FittedRows, View
from fedaudit.protocol.wire import Array, Malformed, Matrix
from fedaudit.stats import covariates
from fedaudit.stats.covariates import CovariateModel, Regression, Residual, WithinSite, within_site_products
from fedaudit.stats.krylov import NARROW
from fedaudit.stats.moments import OfView, allow_triangle, scatter, symmetric
from fedaudit.stats.pca import pca, plan_pca

_COVBAT_SHARE = 0.95
_COVBAT_MOST = 200


class Rescore(Adjustment):
    """Replace the leading scores s by (s − the site's mean) · the site's matrix, and leave the rest as it is."""

    to_scores: Matrix
    from_scores: Matrix
    covariance: Matrix
    """Of the scores, within sites."""
    each_alone: bool
    """Adjust variances and not covariances."""
    most: int | None = None
    """How many components were asked for."""

    def learn(self, fitted: FittedRows) -> Local:
        n, k, width = fitted.features.n, len(self.covariance), len(self.model.alpha)
        if k > min(self.most or width, width):
            raise Malformed("a harmonizer has more scores than were asked for")
        require_shape(self.to_scores, width, k)
        require_shape(self.from_scores, k, width)
        require_shape(self.covariance, k, k)
        scores = self.residuals(fitted).times(self.to_scores)
        mean, own = scores.mean - self.model.alpha @ self.to_scores, scores.products(scores) / (n - 1)
        if self.each_alone:
            variances = np.where(np.diag(own) > 0, np.diag(own), np.diag(self.covariance))
            return {"mean": mean, "matrix": np.diag(np.sqrt(np.diag(self.covariance) / variances))}
        # Whitening by the pooled covariance first makes this the least change that aligns the two.
        whiten, colour = _power(self.covariance, -0.5), _power(self.covariance, 0.5)
        shrunk = ((n - 1) * whiten @ own @ whiten + k * np.eye(k)) / (n - 1 + k)
        return {"mean": mean, "matrix": whiten @ _power(shrunk, -0.5) @ colour}

    def adjustment(self, local: Local) -> Affine:
        # The scores are (x − α − zβ) · to_scores, and they change by s · change − mean · matrix.
        change = (local["matrix"] - np.eye(len(self.covariance))) @ self.from_scores
        offset = -self.model.alpha @ self.to_scores @ change - local["mean"] @ local["matrix"] @ self.from_scores
        slopes = -self.model.beta @ self.to_scores @ change
        return Affine(update=(self.to_scores, change), slopes=slopes, offset=offset)

    def keeps_weight(self, fitted: FittedRows, local: Local) -> bool:
        """An honest fit brings the variance of every site's scores to about the pooled one."""
        scores = fitted.features.times(self.to_scores).times(local["matrix"])
        weights = scores.squares() / (scores.n - 1) / np.diag(self.covariance)
        return nearly_all(weights >= 1 / MOST_STEERING)


def _power(matrix: Array, exponent: float) -> Array:
    # An error on overflow would depend on the site's data, and the coordinator would see it.
    values, vectors = np.linalg.eigh(np.clip(np.nan_to_num(matrix), -1e150, 1e150))
    return vectors * np.maximum(values, 1e-12 * values[-1]) ** exponent @ vectors.T


def _most_components(study: Study, name: str, width: int) -> int:
    settings = study.harmonizers[name]
    return settings.components or (
        _COVBAT_MOST if settings.method == "covbat" and width <= NARROW else study.components
    )


def plan_rescore(scope: Scope, view: View, rows: Selection, name: str) -> Planning[View]:
    study = scope.study
    design, is_covbat = harmonizer_design(study, name), study.harmonizers[name].method == "covbat"
    most = _most_components(study, name, view.width)
    scores = yield from plan_pca(scope, covariates.planned_residual(view, rows, design), rows, most)
    yield covariates.allow_within_site_products(study, scores, rows)
    if not is_covbat:
        yield allow_triangle(scatter, scores.planned(WithinSite, rows=rows), rows)
    return view.planned(Rescore, rows=rows, model=CovariateModel.planned(design), each_alone=is_covbat, most=most)


async def rescore(federation: Federation, view: View, rows: Selection, model: CovariateModel, name: str) -> Rescore:
    """``view`` has been through ComBat, whose covariate ``model`` this is."""
    is_covbat = federation.study.harmonizers[name].method == "covbat"
    most = _most_components(federation.study, name, view.width)
    components = await pca(federation, view.then(Residual(rows=rows, model=model)), rows, most)
    scores, count = components.scores, components.scores.width
    if is_covbat:
        count = min(count, 1 + int(np.sum(np.cumsum(components.scatter) <= _COVBAT_SHARE * components.trace)))
        sums = await federation.sum(within_site_products, Regression(view=scores, rows=rows))
        within = np.diag(sums.xx)
    else:
        upper, sums = await gather(
            federation.sum(scatter, OfView(view=scores.then(WithinSite(rows=rows)), rows=rows)),
            federation.sum(within_site_products, Regression(view=scores, rows=rows)),
        )
        within = symmetric(upper, count)
    centre, to_scores, from_scores = components.maps()
    return Rescore(
        rows=rows,
        model=model.model_copy(update={"alpha": model.alpha + centre}),
        to_scores=to_scores[:, :count],
        from_scores=from_scores[:count],
        covariance=within[:count, :count] / sums.n,
        each_alone=is_covbat,
        most=most,
    )
