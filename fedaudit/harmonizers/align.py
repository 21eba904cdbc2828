"""Alignment: after ComBat, map each site's whole covariance of the leading components to the pooled one.

CovBat equalizes the components' variances. This also equalizes their correlations, which a nonlinear classifier can
otherwise use to tell sites apart. ``covariance.py`` finds the components, and applies each site's matrix.

With the pooled covariance P and a site's covariance C of k scores from n participants, the matrix is

    M = P^(−1/2) · S^(−1/2) · P^(1/2),  where  S = ((n − 1) P^(−1/2) C P^(−1/2) + k I) / (n − 1 + k).

S is the site's covariance after whitening by the pooled one, shrunk towards the identity with the weight of k
participants. Whitening first makes M the least change that aligns the two.
"""

from asyncio import gather
from typing import ClassVar

import numpy as np

from fedaudit.config.harmonizers import Harmonizer
from fedaudit.config.study import Study
from fedaudit.disclosure.releases import Entries
from fedaudit.federation.federation import Federation
from fedaudit.harmonizers.covariance import CovarianceMethod
from fedaudit.harmonizers.matrices import power
from fedaudit.harmonizers.registry import built_in
from fedaudit.protocol.selection import Selection
from fedaudit.protocol.views import View
from fedaudit.protocol.wire import Array
from fedaudit.stats.covariates import Regression, WithinSite, allow_within_site_products, within_site_products
from fedaudit.stats.moments import OfView, allow_triangle, scatter, symmetric
from fedaudit.stats.pca import Components


@built_in("align")
class Align(CovarianceMethod):
    """M is a full matrix, which brings the site's shrunken covariance to the pooled one."""

    each_alone: ClassVar[bool] = False

    def matrix(self, site_covariance: Array, pooled_covariance: Array, n: int) -> Array:
        k = len(pooled_covariance)
        whiten = power(pooled_covariance, -0.5)
        colour = power(pooled_covariance, 0.5)
        shrunk = ((n - 1) * whiten @ site_covariance @ whiten + k * np.eye(k)) / (n - 1 + k)
        return whiten @ power(shrunk, -0.5) @ colour

    def default_components(self, study: Study, width: int) -> int:
        return study.components

    async def pooled_covariance(self, federation: Federation, components: Components, rows: Selection) -> Array:
        scores = components.scores
        upper, within = await gather(
            federation.sum(scatter, OfView(view=scores.then(WithinSite(rows=rows)), rows=rows)),
            federation.sum(within_site_products, Regression(view=scores, rows=rows)),
        )
        return symmetric(upper, scores.width) / within.n

    def plan_pooled_covariance(self, study: Study, scores: View, rows: Selection) -> Entries:
        yield allow_within_site_products(study, scores, rows)
        yield allow_triangle(scatter, scores.planned(WithinSite, rows=rows), rows)

    def details(self, settings: Harmonizer) -> list[str]:
        return [*super().details(settings), "then alignment of the leading components' covariances"]
