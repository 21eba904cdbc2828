"""The single numbers that a site adds to a masked sum, for the interval of a share and for its clipped form.

No sum of clipped rows leaves, in any column: the plain sum less that one would hold only the people who were clipped.
Each number is rounded at the site, so that it cannot carry more than its six digits.
"""

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from fedaudit.protocol.affine import require_shape
from fedaudit.protocol.moments import centred, scatter_norm
from fedaudit.protocol.registry import Release, Rows, statistic
from fedaudit.protocol.views import Numbers, View
from fedaudit.protocol.wire import Array, Result, Vector
from fedaudit.stats.covariates import Residual
from fedaudit.stats.moments import OfView

DIGITS = 6
RADIUS = 3
"""People are clipped at this multiple of their site's median distance from its median features."""


class Influence(Result):
    """How much single people move a share. Each adds some b between the groups, and some w within them.

    The products are taken around each site's own means of b and w.
    """

    chance: float
    """The sum of squares between groups that the groups' spreads would give by chance."""
    bb: float
    bw: float
    ww: float
    www: float
    entry_ww: float
    """As ``ww``, but of each column by itself, and added up over the columns."""


class SiteInfluence(Influence):
    chance_variance: float
    """The variance of the sum of squares between groups, if the groups' means are equal."""


class ClippedSites(SiteInfluence):
    between: float
    """n‖m‖² − ‖D‖² / N, for the site's clipped mean m, and the change D that clipping makes to its sum."""
    within: float
    moved: float
    """‖D‖. With the next, it bounds the products of different sites' D, which ``between`` lacks."""
    moved_squared: float


class ClippedLevels(SiteInfluence):
    between: float
    """The sum of squares between the levels of the target, within the site."""
    df: float


class Consortium(Numbers):
    n: float = Field(ge=1)


class AmongSites(OfView):
    consortium: Consortium


class LessLevelMeans(Residual):
    """x less the consortium's mean at the person's level of the target. No sums of its columns are asked."""


class AmongLevels(OfView):
    residuals: View
    leverages: Vector
    """For each level of the target, as ``leverage`` gives it."""


@statistic(Release.POOLED, multiplies=True)
def site_influence(rows: Rows, query: AmongSites) -> SiteInfluence:
    """Seven numbers, with six digits, for the interval of site's share of the variance.

    Discloses how unequally people add to the sums of squares, which is mostly about the most extreme of them.
    """
    return SiteInfluence(**rounded(among_sites(rows.features(query.view), query.consortium.n)))


@statistic(Release.POOLED, multiplies=True)
def level_influence(rows: Rows, query: AmongLevels) -> Influence:
    """Six numbers, with six digits, for the interval of the target's share of the variance.

    Discloses how unequally people add to the sums of squares. If one person is extreme, it can show their level.
    """
    levels = rows.levels()
    require_shape(query.leverages, len(levels))
    leverages = query.leverages.clip(0, 1) @ levels
    return Influence(**rounded(influence(rows.features(query.view), rows.features(query.residuals), leverages)))


@statistic(Release.POOLED, multiplies=True)
def clipped_sites(rows: Rows, query: AmongSites) -> ClippedSites:
    """Eleven numbers, with six digits, for site's share once each site has clipped its own extreme people.

    Beside the plain sums, it discloses how far out the clipped people lie, also if there is only one, and their
    position along one direction. The centre and the radius are the site's own, and do not leave.
    """
    return ClippedSites(**rounded(among_clipped_sites(rows.features(query.view), query.consortium.n)))


@statistic(Release.POOLED, multiplies=True)
def clipped_levels(rows: Rows, query: OfView) -> ClippedLevels:
    """Nine numbers, with six digits, for the target's share within sites, after the same clipping.

    Beside a site's plain means by level, it can show the level of a person who was clipped.
    """
    groups = large_levels(rows.levels().argmax(axis=0), rows.smallest_group)
    return ClippedLevels(**rounded(among_levels_of_a_site(clipped(rows.features(query.view)), groups)))


def rounded(numbers: dict[str, float]) -> dict[str, float]:
    return {name: float(f"{value:.{DIGITS}g}") for name, value in numbers.items()}


def clipped(x: Array) -> Array:
    """One site's rows, with each deviation from its median features shortened to at most ``RADIUS`` usual lengths."""
    centre = np.median(x, axis=0)
    deviations = x - centre
    distances = np.linalg.norm(deviations, axis=1)
    if not distances.any():
        return x
    # In sparse features most people can sit on the centre, and a radius of 0 would leave no variance.
    radius = RADIUS * np.median(distances[distances > 0])
    deviations *= (radius / np.maximum(distances, radius))[:, None]
    deviations += centre
    return deviations


def large_levels(levels: NDArray[np.intp], smallest_group: int) -> NDArray[np.intp]:
    """Each person's level, where those at too rare a level count towards the site's commonest one."""
    sizes = np.bincount(levels)
    return np.where(sizes[levels] < smallest_group, sizes.argmax(), levels)


def leverage(size: float, n: float) -> float:
    """The part of a person's squared residual that reappears between the groups, for a group of ``size`` among n."""
    return max(1 - size / n, 0) / max(size - 1, 1)


def influence(x: Array, residuals: Array, leverages: Array | float) -> dict[str, float]:
    """The fields of ``Influence``, from one site's centred rows and their deviations from their groups' means."""
    w = _squared_lengths(residuals)
    # Each person pulls their own group's mean towards themselves. The last term takes that out.
    b = _squared_lengths(x) - w - leverages * (2 * w - w.mean())
    chance = np.sum(leverages * w)
    b -= b.mean()
    w -= w.mean()
    # Σ(r² − its column's mean)² over all entries, in parts because wide rows fill a node's memory.
    mean_squares = np.einsum("ij,ij->j", residuals, residuals) / len(x)
    entry_ww = sum(_squared_lengths(np.square(rows) - mean_squares).sum() for rows in np.array_split(residuals, 8))
    return {"chance": chance, "bb": b @ b, "bw": b @ w, "ww": w @ w, "www": np.sum(w**3), "entry_ww": entry_ww}


def among_sites(x: Array, n: float) -> dict[str, float]:
    """The fields of ``SiteInfluence``, from one site's rows around the mean of all n people."""
    _, residuals = centred(x)
    its_leverage = leverage(len(x), n)
    chance_variance = 2 * len(x) * its_leverage * _trace_of_squared_covariance(residuals)
    # A small site's spread is itself unsure, as in Student's t.
    chance_variance *= (len(x) - 1) / max(len(x) - 3, 1)
    return influence(x, residuals, its_leverage) | {"chance_variance": chance_variance}


def among_clipped_sites(x: Array, n: float) -> dict[str, float]:
    """The fields of ``ClippedSites``, from the same rows."""
    y = clipped(x)
    moved = float(np.linalg.norm((y - x).sum(axis=0)))
    plain_sums = among_sites(y, n)
    mean, residuals = centred(y)
    return plain_sums | {
        "between": len(y) * mean @ mean - moved**2 / n,
        "within": _squared_lengths(residuals).sum(),
        "moved": moved,
        "moved_squared": moved**2,
    }


def among_levels_of_a_site(x: Array, levels: NDArray[np.intp]) -> dict[str, float]:
    """The fields of ``ClippedLevels``, from one site's rows and each person's level."""
    _, deviations = centred(x)
    del x  # wide rows fill a node's memory
    residuals = deviations.copy()
    leverages = np.zeros(len(levels))
    between = 0.0
    present = np.unique(levels)
    if len(present) > 1:
        for level in present:
            chosen = levels == level
            mean = deviations.mean(axis=0, where=chosen[:, None])
            np.subtract(residuals, mean, out=residuals, where=chosen[:, None])
            leverages[chosen] = leverage(chosen.sum(), len(levels))
            between += chosen.sum() * mean @ mean
    df = len(present) - 1
    chance_variance = 2 * df * _trace_of_squared_covariance(residuals)
    sums = {"between": between, "df": df, "chance_variance": chance_variance}
    return influence(deviations, residuals, leverages) | sums


def _squared_lengths(x: Array) -> Array:
    return np.einsum("ij,ij->i", x, x)


def _trace_of_squared_covariance(residuals: Array) -> float:
    lengths = _squared_lengths(residuals)
    squares = scatter_norm(residuals)
    return unbiased_trace_of_square(len(residuals), lengths.sum(), squares, float(lengths @ lengths))


def unbiased_trace_of_square(n: int, trace: float, squares: float, fourth_powers: float) -> float:
    """An estimate of tr Σ² that is unbiased for any distribution, from tr S, tr S² and Σ‖x‖⁴ of n centred rows.

    References
    ----------
    Himeno and Yamada (2014). Estimations for some functions of covariance matrix in high dimension under
    non-normality and its applications. Journal of Multivariate Analysis 130, 27–44.
    """
    if n < 4:
        return squares / max(n - 1, 1) ** 2
    estimate = (n - 2) * squares + trace**2 / (n - 1) - n * fourth_powers
    return max(estimate / (n * (n - 2) * (n - 3)), 0)
