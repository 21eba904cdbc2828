"""Whether sites differ in spread (Anderson 2006), which PERMANOVA can mistake for a difference in location."""

from typing import ClassVar

import numpy as np

from fedaudit.config.harmonizers import NONE
from fedaudit.federation.federation import Federation
from fedaudit.protocol.registry import Release, Rows, statistic
from fedaudit.protocol.wire import Result
from fedaudit.results.rows import TableRow
from fedaudit.stats.anova import one_way_anova
from fedaudit.stats.moments import Centred, OfView


class Dispersion(TableRow):
    """An analysis of variance of each person's distance from their own site's mean."""

    table = "dispersion"
    features: str
    harmonization: str
    rows: str
    f: float
    r2: float
    p_value: float | None
    """From the F distribution. None after harmonization."""


class FromOwnMean(OfView):
    is_last: ClassVar[bool] = True


class Distances(Result):
    total: float
    squares: float
    between: float


@statistic(Release.POOLED)
def distances_to_own_mean(rows: Rows, query: FromOwnMean) -> Distances:
    """Σd, Σd² and (Σd)² / n, for distances d from the site's mean. Discloses how unequal sites' spreads are."""
    x = rows.features(query.view)
    # People lie closer to the mean of a small site, which they pull towards themselves (Stier et al. 2013).
    correction = np.sqrt(rows.n / max(rows.n - 1, 1))
    d = np.linalg.norm(x - x.mean(axis=0), axis=1) * correction
    return Distances(total=d.sum(), squares=d @ d, between=d.sum() ** 2 / rows.n)


async def dispersion(federation: Federation, data: Centred, harmonization: str) -> list[Dispersion]:
    """Test whether people lie further from their site's mean at some sites than at others.

    Returns
    -------
    list of Dispersion
        One row, or none if there are no two sites to compare or the distances do not vary within sites.

    References
    ----------
    Anderson (2006). Distance-based tests for homogeneity of multivariate dispersions. Biometrics 62, 245–253.
    """
    # A site with one person has no spread.
    sizes = [size for size in federation.sizes(data.rows).values() if size > 1]
    distances = await federation.sum(distances_to_own_mean, FromOwnMean(view=data.view, rows=data.rows))
    within = distances.squares - distances.between
    if len(sizes) < 2 or within <= 1e-12 * distances.squares:
        return []
    n = sum(sizes)
    between = distances.between - distances.total**2 / n
    test = one_way_anova(between, within, n, len(sizes))
    row = Dispersion(
        features=data.view.features,
        harmonization=harmonization,
        rows=data.rows.name,
        f=test.f,
        r2=test.r2,
        p_value=test.p_value if harmonization == NONE else None,
    )
    return [row]
