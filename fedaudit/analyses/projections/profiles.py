"""How each site stands out from the others, from the moments that its ellipse has already released.

The moments are in the components, and are mapped back to the features' own units. What the components miss is taken
to be the same at every site, so the ratios are approximate.
"""

from collections.abc import Sequence
from itertools import combinations

import numpy as np

from fedaudit.protocol.wire import Array
from fedaudit.results.rows import TableRow
from fedaudit.stats.classifiers.classes import Classes, regular
from fedaudit.stats.pca import Components

_Z = 1.96


class SiteDistance(TableRow):
    table = "site_distances"
    features: str
    harmonization: str
    site_a: str
    site_b: str
    distance: float
    """Between the means, in standard deviations within sites (Mahalanobis), less what sampling alone adds."""


class SiteProfile(TableRow):
    """Of the raw features. Ratios are to the median site. Intervals are at 95 %, and assume Gaussian components."""

    table = "site_profiles"
    features: str
    site: str
    amplitude: float
    """The ratio of the root mean square of the features."""
    amplitude_low: float
    amplitude_high: float
    spread: float
    """The ratio of the root mean square distance from the site's own mean."""
    spread_low: float
    spread_high: float
    nearest: str
    distance: float
    """To the nearest site, as in ``site_distances``."""
    distance_low: float
    distance_high: float
    usual_distance: float | None
    """The median over the pairs of other sites. None if there is no such pair."""


def _distances(sites: Classes) -> Array:
    gaps = sites.means[:, None] - sites.means
    squared = (gaps @ np.linalg.inv(regular(sites.within)) * gaps).sum(axis=2)
    return np.sqrt(np.maximum(squared - gaps.shape[2] * np.add.outer(1 / sites.n, 1 / sites.n), 0))


def site_distances(sites: Classes, features: str, harmonization: str) -> list[SiteDistance]:
    distances, space = _distances(sites), {"features": features, "harmonization": harmonization}
    return [
        SiteDistance(**space, site_a=sites.names[a], site_b=sites.names[b], distance=distances[a, b])
        for a, b in combinations(range(len(sites.names)), 2)
    ]


def site_profiles(components: Components, sites: Classes, covariances: Sequence[Array]) -> list[SiteProfile]:
    centre, _, back = components.maps()
    means, weighted = centre + sites.means @ back, np.array(covariances) @ (back @ back.T)
    pulls = means @ back.T
    # For Gaussian x with mean m and covariance S, ‖x‖² has the mean ‖m‖² + tr S and the variance 4mᵀSm + 2 tr S².
    spread, spread_variance = np.einsum("sii->s", weighted), 2 * np.einsum("sij,sji->s", weighted, weighted)
    amplitudes = _ratios(
        np.square(means).sum(axis=1) + spread,
        (4 * np.einsum("si,sij,sj->s", pulls, np.array(covariances), pulls) + spread_variance) / sites.n,
    )
    spreads, distances, profiles = _ratios(spread, spread_variance / (sites.n - 1)), _distances(sites), []
    for place, site in enumerate(sites.names):
        others = [other for other in range(len(sites.names)) if other != place]
        nearest = min(others, key=lambda other: distances[place, other])
        distance, among = distances[place, nearest], [distances[pair] for pair in combinations(others, 2)]
        margin = _Z * np.sqrt(1 / sites.n[place] + 1 / sites.n[nearest] + distance**2 / (2 * sites.n.sum()))
        intervals = {
            "amplitude": amplitudes[place],
            "spread": spreads[place],
            "distance": (distance, max(distance - margin, 0), distance + margin),
        }
        profiles.append(
            SiteProfile(
                features=components.scores.features,
                site=site,
                nearest=sites.names[nearest],
                usual_distance=float(np.median(among)) if among else None,
                **{
                    name + end: value
                    for name, values in intervals.items()
                    for end, value in zip(("", "_low", "_high"), values, strict=True)
                },
            )
        )
    return profiles


def _ratios(squares: Array, variances: Array) -> Array:
    """For each site, the root of its mean square over the median site's, and the ends of its interval."""
    squares = np.maximum(squares, 1e-12 * squares.max() + 1e-150)  # a site's features may all be constant
    median = np.argsort(squares, kind="stable")[len(squares) // 2]
    relative = np.maximum(variances, 0) / squares**2
    margins = _Z / 2 * np.sqrt(relative + relative[median])
    margins[median] = 0
    return np.sqrt(squares / squares[median])[:, None] * np.exp(np.outer(margins, [0, -1, 1]))
