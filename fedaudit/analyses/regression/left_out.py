"""How well a continuous target is predicted at a site whose people the regression has not seen.

Each site takes its own moments out of the consortium's, fits the regression to what is left, and scores it on its own
training rows. So every site is left out in one round, and no site's moments leave.
"""

import numpy as np
from pydantic import Field

from fedaudit.disclosure.releases import Allowed, allow
from fedaudit.federation.federation import Federation
from fedaudit.protocol.affine import require_shape
from fedaudit.protocol.registry import Group, Release, statistic
from fedaudit.protocol.selection import TRAINING_ROWS
from fedaudit.protocol.views import Numbers, View
from fedaudit.protocol.wire import Array, Vector
from fedaudit.stats.covariates import Products
from fedaudit.stats.moments import OfView, Values
from fedaudit.stats.pca import Components

_DIGITS = 6


class Training(Numbers):
    """The consortium's training rows. The scores z have the mean 0, and no products with each other."""

    n: float = Field(ge=1)
    scatter: Vector
    """Σz² of each score."""
    products: Vector
    """Σzy of each score."""
    mean: float
    """That of the target y."""
    penalty: float = Field(gt=0)


class LeftOut(OfView):
    training: Training


@statistic(Release.POOLED, multiplies=True, weighs_sites=True)
def left_out_errors(group: Group, query: LeftOut) -> Values:
    """Σ(y − ŷ)², one number with six digits, where ŷ is a ridge regression without the site's own people.

    Discloses how well the target is predicted at the sites when each is left out in turn.
    """
    pooled = query.training
    require_shape(pooled.scatter, query.view.width)
    require_shape(pooled.products, query.view.width)
    z = group.features(query.view)
    y = group.design()

    # The other sites' means, and their products around those.
    n_others = max(pooled.n - group.n, 1)
    z_others = -z.total / n_others
    y_others = (pooled.n * pooled.mean - y.total.item()) / n_others
    scatter = np.diag(pooled.scatter) - z.products_around_zero(z) - n_others * np.outer(z_others, z_others)
    products = pooled.products - z.products_around_zero(y)[:, 0] - n_others * z_others * y_others

    weights = _ridge(scatter, products, pooled.penalty)
    errors = (y - z.times(weights[:, None])).squares(y_others - z_others @ weights).item()
    return Values(values=np.array(float(f"{errors:.{_DIGITS}g}")))


def _ridge(scatter: Array, products: Array, penalty: float) -> Array:
    """The weights. Whatever numbers were sent, this raises no error, which would tell about the site's data."""
    values, vectors = np.linalg.eigh(np.nan_to_num(scatter).clip(-1e100, 1e100))
    return vectors @ (vectors.T @ products / (np.maximum(values, 0) + penalty))


def allow_left_out_errors(scores: View, target: str) -> Allowed:
    return allow(left_out_errors, {"values": ()}, view=scores, rows=TRAINING_ROWS, covariates=(target,))


async def left_out_r2(federation: Federation, components: Components, training: Products, penalty: float) -> float:
    """R² of all training rows, each predicted without their site. ``training`` has the products around the mean."""
    pooled = Training(
        n=training.n,
        scatter=components.scatter,
        products=training.zx[0],
        mean=training.z.item() / training.n,
        penalty=penalty,
    )
    target = (str(federation.study.continuous_target),)
    query = LeftOut(view=components.scores, rows=TRAINING_ROWS, covariates=target, training=pooled)
    errors = await federation.sum(left_out_errors, query)
    return 1 - float(errors.values) / training.zz.item()
