"""CovBat: after ComBat, give each leading principal component the same mean and variance at every site.

The components are those of ComBat's standardized residuals, and as many as explain 95 % of their variance.
``covariance.py`` finds them, and applies each site's matrix.

References
----------
.. [1] Chen, A. A., et al. (2022). Mitigating site effects in covariance for machine learning in neuroimaging data.
   Human Brain Mapping, 43, 1179–1195.
"""

from typing import ClassVar

import numpy as np

from fedaudit.config.harmonizers import Harmonizer
from fedaudit.config.study import Study
from fedaudit.disclosure.releases import Entries
from fedaudit.federation.federation import Federation
from fedaudit.harmonizers.covariance import CovarianceMethod
from fedaudit.harmonizers.registry import built_in
from fedaudit.protocol.selection import Selection
from fedaudit.protocol.views import View
from fedaudit.protocol.wire import Array
from fedaudit.stats.covariates import Regression, allow_within_site_products, within_site_products
from fedaudit.stats.krylov import NARROW
from fedaudit.stats.pca import Components

_EXPLAINED_SHARE = 0.95
_MAX_COMPONENTS = 200


@built_in("covbat")
class Covbat(CovarianceMethod):
    """M is diagonal: the pooled standard deviation of each score, divided by the site's."""

    references = (
        *CovarianceMethod.references,
        "Chen, A. A., et al. (2022b). Mitigating site effects in covariance for machine learning in "
        "neuroimaging data. Human Brain Mapping, 43, 1179–1195.",
    )
    each_alone: ClassVar[bool] = True

    def matrix(self, site_covariance: Array, pooled_covariance: Array, n: int) -> Array:
        pooled = np.diag(pooled_covariance)
        at_site = np.diag(site_covariance)
        at_site = np.where(at_site > 0, at_site, pooled)  # a score that is constant here keeps its scale
        return np.diag(np.sqrt(pooled / at_site))

    def default_components(self, study: Study, width: int) -> int:
        """The components of wide features are found by iteration, which is affordable for a few of them only."""
        return _MAX_COMPONENTS if width <= NARROW else study.components

    async def pooled_covariance(self, federation: Federation, components: Components, rows: Selection) -> Array:
        """Only the variances are needed, so no covariance is released."""
        within = await federation.sum(within_site_products, Regression(view=components.scores, rows=rows))
        falls_short = np.cumsum(components.scatter) <= _EXPLAINED_SHARE * components.trace
        count = 1 + np.count_nonzero(falls_short)
        return np.diag(within.xx[:count]) / within.n

    def plan_pooled_covariance(self, study: Study, scores: View, rows: Selection) -> Entries:
        yield allow_within_site_products(study, scores, rows)

    def details(self, settings: Harmonizer) -> list[str]:
        return [*super().details(settings), "then CovBat (Chen et al. 2022b)"]
