"""How each site stands out from the others, from the moments that its ellipse has already released.

The moments are in the components, and are mapped back to the features' own units. What the components miss is taken
to be the same at every site, so the ratios are approximate.
"""

from collections.abc import Sequence

import numpy as np

from fedaudit.protocol.wire import Array
from fedaudit.results.rows import TableRow
from fedaudit.stats.classifiers.classes import Classes
from fedaudit.stats.classifiers.scoring import Estimate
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


def site_distances(
    sites: Classes, pairs: Sequence[tuple[str, str]], features: str, harmonization: str
) -> list[SiteDistance]:
    """A row for each of these pairs of sites."""
    distances = sites.distances()
    places = {site: place for place, site in enumerate(sites.names)}
    return [
        SiteDistance(
            features=features, harmonization=harmonization, site_a=a, site_b=b, distance=distances[places[a], places[b]]
        )
        for a, b in pairs
    ]


def site_profiles(components: Components, sites: Classes, covariances: Sequence[Array]) -> list[SiteProfile]:
    """A row for each site: its amplitude and spread beside the median site's, and how far the nearest site is.

    Parameters
    ----------
    components
        The PCA of the raw features.
    sites, covariances
        The sites' moments in those components.
    """
    amplitudes, spreads = _amplitudes_and_spreads(components, sites, np.array(covariances))
    distances = sites.distances()
    usual_distances = medians_among_others(distances)
    profiles = []
    for place, site in enumerate(sites.names):
        others = np.delete(np.arange(len(sites.names)), place)
        nearest = others[np.argmin(distances[place, others])]
        distance = distances[place, nearest]
        # The standard error is that of a standardized difference between two means.
        margin = _Z * np.sqrt(1 / sites.n[place] + 1 / sites.n[nearest] + distance**2 / (2 * sites.n.sum()))
        profiles.append(
            SiteProfile(
                features=components.scores.features,
                site=site,
                amplitude=amplitudes[place].value,
                amplitude_low=amplitudes[place].low,
                amplitude_high=amplitudes[place].high,
                spread=spreads[place].value,
                spread_low=spreads[place].low,
                spread_high=spreads[place].high,
                nearest=sites.names[nearest],
                distance=distance,
                distance_low=max(distance - margin, 0),
                distance_high=distance + margin,
                usual_distance=usual_distances[place],
            )
        )
    return profiles


def medians_among_others(distances: Array) -> list[float | None]:
    """For each site, the median distance over the pairs that it is not in. All pairs are sorted only once."""
    count = len(distances)
    if count < 3:
        return [None] * count
    first, second = np.triu_indices(count, 1)
    order = np.argsort(distances[first, second])
    ascending = distances[first, second][order]
    ranks = np.zeros((count, count), int)
    ranks[first[order], second[order]] = np.arange(len(order))
    ranks += ranks.T

    remaining = len(ascending) - (count - 1)
    middle = np.array([(remaining - 1) // 2, remaining // 2])
    medians: list[float | None] = []
    for place in range(count):
        removed = np.sort(np.delete(ranks[place], place))
        remaining_below_each = removed - np.arange(len(removed))
        removed_below_middle = np.searchsorted(remaining_below_each, middle, side="right")
        medians.append(float(ascending[middle + removed_below_middle].mean()))
    return medians


def _amplitudes_and_spreads(
    components: Components, sites: Classes, covariances: Array
) -> tuple[list[Estimate], list[Estimate]]:
    """For Gaussian x with mean m and covariance S, ‖x‖² has the mean ‖m‖² + tr S and the variance 4mᵀSm + 2 tr S².

    In the features' units S is BᵀCB, for a site's covariance C of the components and the map B back to the features.
    That is too large to form, but CBBᵀ is small, and its powers have the same traces.
    """
    centre, _, to_features = components.maps()
    means = centre + sites.means @ to_features
    similar = covariances @ (to_features @ to_features.T)
    trace = np.einsum("sii->s", similar)
    trace_of_square = np.einsum("sij,sji->s", similar, similar)
    mapped_means = means @ to_features.T
    along_mean = np.einsum("si,sij,sj->s", mapped_means, covariances, mapped_means)

    mean_squares = np.square(means).sum(axis=1) + trace
    amplitudes = _ratios(mean_squares, (4 * along_mean + 2 * trace_of_square) / sites.n)
    spreads = _ratios(trace, 2 * trace_of_square / (sites.n - 1))
    return amplitudes, spreads


def _ratios(squares: Array, variances: Array) -> list[Estimate]:
    """For each site, the root of its mean square over the median site's. ``variances`` are those of ``squares``."""
    squares = np.maximum(squares, 1e-12 * squares.max() + 1e-150)  # a site's features may all be constant
    median = np.argsort(squares, kind="stable")[len(squares) // 2]
    ratios = np.sqrt(squares / squares[median])
    # The margins are on the log scale, by the delta method. Taking the root halves them.
    log_variances = np.maximum(variances, 0) / squares**2
    margins = _Z / 2 * np.sqrt(log_variances + log_variances[median])
    margins[median] = 0
    return [
        Estimate(ratio, ratio * np.exp(-margin), ratio * np.exp(margin))
        for ratio, margin in zip(ratios, margins, strict=True)
    ]
