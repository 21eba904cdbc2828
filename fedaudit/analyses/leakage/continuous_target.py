"""What the released moments disclose of a continuous target.

Products with the target are sums in which each person is weighed by their value, as sums by level weigh them by 0 or 1.
So the risk is estimated as for two levels of equal size, one SD below and one SD above the target's mean. People who
lie further out are told better.
"""

import numpy as np

from fedaudit.analyses.leakage.space import plan_probed, probed_components
from fedaudit.config.harmonizers import NONE
from fedaudit.disclosure.releases import Entries, Scope, releases_of
from fedaudit.federation.federation import Federation
from fedaudit.federation.jobs import Degenerate
from fedaudit.protocol.selection import TRAINING_ROWS
from fedaudit.stats.covariates import allow_plain_products, around_the_mean, generalized_inverse, plain_products
from fedaudit.stats.moments import OfView

_LIST_VERSION = 2
_LARGEST_R2 = 1 - 1e-12


@releases_of("leakage", version=_LIST_VERSION)
def releases(scope: Scope) -> Entries:
    """What ``separation_of_target`` asks. The regression analysis asks the same."""
    if target := scope.study.continuous_target:
        for features in scope.study.features:
            scores = yield from plan_probed(scope, features, NONE)
            yield allow_plain_products(scope.study, scores, TRAINING_ROWS, (target,))


async def separation_of_target(federation: Federation, features: str) -> float:
    """The Mahalanobis distance between those two levels in the principal components, less what sampling adds to it."""
    federation.require_approval(_LIST_VERSION)
    target = str(federation.study.continuous_target)
    components = await probed_components(federation, features, NONE)
    query = OfView(view=components.scores, rows=TRAINING_ROWS, covariates=(target,))
    products = around_the_mean(await federation.sum(plain_products, query))
    inverse, rank = generalized_inverse(products)
    residual_df = products.n - 1 - components.scores.width
    if rank == 0 or residual_df < 1:
        raise Degenerate(f"{target} cannot be regressed on the components")
    r2 = np.sum(products.zx[0] ** 2 / components.scatter) * inverse.item()
    adjusted_r2 = np.clip(1 - (1 - r2) * (products.n - 1) / residual_df, 0, _LARGEST_R2)
    return float(2 * np.sqrt(adjusted_r2 / (1 - adjusted_r2)))
