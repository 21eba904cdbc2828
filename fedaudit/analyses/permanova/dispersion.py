"""Whether sites differ in spread (Anderson 2006), which PERMANOVA can mistake for a difference in location."""

from typing import ClassVar

import numpy as np

from fedaudit.config.harmonizers import NONE
from fedaudit.federation.federation import Federation
from fedaudit.protocol.registry import Release, Rows, statistic
from fedaudit.protocol.wire import Result
from fedaudit.results.rows import TableRow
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
    d = np.linalg.norm(x - x.mean(axis=0), axis=1) * np.sqrt(rows.n / max(rows.n - 1, 1))
    return Distances(total=d.sum(), squares=d @ d, between=d.sum() ** 2 / rows.n)


async def dispersion(federation: Federation, data: Centred, harmonization: str) -> list[Dispersion]:
    from scipy.special import fdtrc  # here, so that nodes start without SciPy

    sizes = [size for size in federation.sizes(data.rows).values() if size > 1]
    n, t = sum(sizes), len(sizes) - 1
    found = await federation.sum(distances_to_own_mean, FromOwnMean(view=data.view, rows=data.rows))
    if t < 1 or (within := found.squares - found.between) <= 1e-12 * found.squares:
        return []
    between = found.between - found.total**2 / n
    f = between / t / (within / (n - t - 1))
    p = fdtrc(t, n - t - 1, max(f, 0)) if harmonization == NONE else None
    return [
        Dispersion(
            features=data.view.features,
            harmonization=harmonization,
            rows=data.rows.name,
            f=f,
            r2=between / (between + within),
            p_value=p,
        )
    ]
