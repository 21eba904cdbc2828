"""The arithmetic of ``blend`` at one site, as plain functions of moments and arrays. ``blend.py`` has the method.

The input is always the features less the covariates' share, here called residuals.

Why rows that were harmonized still tell their site: every estimate has an error, and a site's rows share it. A mean
that comes from b other people leaves a covariance of +Σ/b between them, and one from the a rows themselves leaves −Σ/a.
A weighted mean of both groups leaves none, if the b people are never shown. The same weights serve the variances and
covariances.
"""

from dataclasses import dataclass

import numpy as np

from fedaudit.harmonizers.matrices import power
from fedaudit.protocol.moments import Moments
from fedaudit.protocol.wire import Array

_VARIANCE_FLOOR = 0.001
"""Added to a standardized variance before its logarithm is taken."""
_MOST_STRETCH = 2
"""A remainder that is next to nothing is not blown up."""
FEWEST_TO_NORMALIZE = 10
"""With fewer columns, a row's length is a large part of what it says, so it is kept."""


@dataclass(frozen=True)
class Target:
    """What every site is brought to."""

    sd: Array
    """Each column's pooled SD within sites. A column with 0 is left out, and comes out as 0."""
    directions: Array
    """Orthonormal leading components of the standardized residuals, as columns. There may be none."""
    covariance: Array
    """The pooled covariance of the scores on them."""


@dataclass(frozen=True)
class SiteMap:
    """What one site does to its residuals, apart from normalizing each row."""

    centre: Array
    factor: Array
    """Brings the columns' variances to about 1."""
    transport: Array
    """Multiplies the scores on the target's directions."""

    def linear(self, deviations: Array, target: Target) -> Array:
        """Scale deviations from the centre, and transport their scores."""
        scaled = deviations * self.factor
        return scaled + scaled @ target.directions @ self.change(target)

    def change(self, target: Target) -> Array:
        """From scores to what is added to the columns."""
        return (self.transport - np.eye(len(self.transport))) @ target.directions.T


def shrunken_slopes(beta: Array, sd: Array, zz: Array) -> Array:
    """The covariates' slopes, less the share of them that chance explains, by empirical Bayes.

    The slopes decide only how far sites with different covariates lie apart, since each site's own people keep their
    differences. An error in them would move whole sites, and so tell them apart.

    Parameters
    ----------
    beta
        Least-squares slopes, with a row for each column of the covariates. Where ``sd`` is 0, they come back as 0.
    sd
        Each feature's residual SD.
    zz
        The covariates' sums of squares and products, within sites.
    """
    standardized = np.divide(beta, sd, out=np.zeros_like(beta), where=sd > 0)
    if not (standardized.any() and zz.any()):
        return np.zeros_like(beta)
    # In these units, the error of each slope has a variance of 1.
    _, sizes, patterns = np.linalg.svd(power(zz, 0.5) @ standardized, full_matrices=False)
    by_chance = max(int(np.count_nonzero(sd)) - len(beta) - 1, 0)
    real_share = 1 - np.divide(by_chance, sizes**2, out=np.ones_like(sizes), where=sizes**2 > by_chance)
    return (standardized @ patterns.T * real_share) @ patterns * sd


def weights(n: int, reserved: int) -> tuple[float, float]:
    """The weight of each shared and of each reserved person among n, at which shared rows are uncorrelated.

    With weights u, two shared rows have the covariance (Σu² − 2 u_shared) Σ. It vanishes if the reserve together weighs
    √(reserved / n).

    Examples
    --------
    >>> weights(16, 4)
    (0.041666666666666664, 0.125)
    """
    if not reserved:
        return 1 / n, 0.0
    of_reserve = (reserved / n) ** 0.5
    return (1 - of_reserve) / (n - reserved), of_reserve / reserved


def site_map(everyone: Moments, reserve: Moments | None, target: Target) -> SiteMap:
    """Learn one site's map.

    Parameters
    ----------
    everyone
        The residuals of all the site's people, the reserved ones included.
    reserve
        Those of the reserved people. Without any, everyone weighs the same, and the rows are not fit to be shared.
    target
        The pooled part.
    """
    n_reserved = reserve.n if reserve else 0
    shared, reserved = weights(everyone.n, n_reserved)
    # Everyone has the weight of a shared person, and the reserved have more on top of it.
    groups = [(shared, everyone)]
    if reserve:
        groups.append((reserved - shared, reserve))
    n_effective = 1 / ((everyone.n - n_reserved) * shared**2 + n_reserved * reserved**2)
    unbiased = n_effective / (n_effective - 1)

    centre = np.sum([weight * group.total for weight, group in groups], axis=0)
    variance = unbiased * np.sum([weight * group.squares(centre) for weight, group in groups], axis=0)
    factor = column_factors(variance, n_effective, target.sd)

    to_scores = factor[:, None] * target.directions
    scatters = [weight * _scatter_around(group.times(to_scores), centre @ to_scores) for weight, group in groups]
    covariance = unbiased * np.sum(scatters, axis=0)
    return _aligned(centre, factor, variance, covariance, n_effective, target)


def _aligned(centre: Array, factor: Array, variance: Array, covariance: Array, n: float, target: Target) -> SiteMap:
    """The map that transports a site's scores, and gives the remainder of its rows the pooled size too.

    ``variance`` is that of the columns before ``factor``, and ``covariance`` that of the scores after it.
    """
    width = int(np.count_nonzero(factor))
    floor = _VARIANCE_FLOOR * max(width, 1)
    # The columns have a variance of 1 on average, so a whole row has a squared length of about its width.
    pooled_remainder = np.maximum(width - np.trace(target.covariance), floor)
    remainder = np.maximum(variance @ factor**2 - np.trace(covariance), floor)
    stretch = np.clip(np.sqrt(pooled_remainder / remainder), 1 / _MOST_STRETCH, _MOST_STRETCH)
    # The whole row is stretched, and the transport takes that back from the scores.
    return SiteMap(centre, factor * stretch, transport(covariance, n, target.covariance) / stretch)


def _scatter_around(scores: Moments, centre: Array) -> Array:
    gap = scores.mean - centre
    return scores.products(scores) + scores.n * np.outer(gap, gap)


def column_factors(variance: Array, n: float, sd: Array) -> Array:
    """The factors that bring a site's variances, estimated from n people, to 1 on average. They are 0 where ``sd`` is.

    The logarithms of the variances are shrunk towards their mean by the share of their spread that chance explains.
    """
    is_used = sd > 0
    factor = np.zeros_like(sd)
    if not is_used.any():
        return factor
    logs = np.log(variance[is_used] / sd[is_used] ** 2 + _VARIANCE_FLOOR)
    by_chance = 2 / (n - 1)
    real_share = 1 - by_chance / np.maximum(logs.var(), by_chance)
    shrunk = np.exp(real_share * (logs - logs.mean()))
    shrunk *= np.mean(np.exp(logs) / shrunk)
    factor[is_used] = 1 / (sd[is_used] * np.sqrt(shrunk))
    return factor


def transport(covariance: Array, n: float, pooled: Array) -> Array:
    """The symmetric matrix that moves scores least, and takes a site's covariance from n people to the pooled one.

    That covariance is first shrunk to a multiple of the pooled one, which weighs as many people as there are scores.
    """
    k = len(pooled)
    if not k:
        return np.zeros((0, 0))
    size = np.trace(power(pooled, -1) @ covariance) / k
    shrunk = (n * covariance + k * size * pooled) / (n + k)
    root = power(pooled, 0.5)
    return root @ power(root @ shrunk @ root, -0.5) @ root


def normalized(rows: Array, target: Target) -> Array:
    """Each row divided by its root mean square over the columns that are used. This step alone is not affine."""
    width = np.count_nonzero(target.sd > 0)
    if width < FEWEST_TO_NORMALIZE:
        return rows
    size = np.sqrt(np.einsum("ij,ij->i", rows, rows) / width)
    return rows / np.where(size > 0, size, 1)[:, None]


@dataclass(frozen=True)
class Running:
    """The plain moments of everyone whom a site has seen so far, for those who arrive later.

    A newcomer's deviation from the plain mean of all earlier people is uncorrelated with every row that was made
    before, so newcomers need no reserve.
    """

    n: int
    mean: Array
    squares: Array
    """Of each column, around the mean."""
    scatter: Array
    """Of the scores."""

    @classmethod
    def of(cls, everyone: Moments, target: Target) -> "Running":
        squares = everyone.squares()
        factor = column_factors(squares / (everyone.n - 1), everyone.n, target.sd)
        scores = everyone.times(factor[:, None] * target.directions)
        return cls(everyone.n, everyone.mean, squares, scores.products(scores))

    def welcome(self, residual: Array, target: Target) -> tuple[Array, "Running"]:
        """One newcomer's row before it is normalized, and the moments with that person in them."""
        n = self.n
        variance = self.squares / (n - 1)
        factor = column_factors(variance, n, target.sd)
        so_far = _aligned(self.mean, factor, variance, self.scatter / (n - 1), n, target)
        deviation = (residual - self.mean) * np.sqrt(n / (n + 1))
        scores = (deviation * factor) @ target.directions
        updated = Running(
            n=n + 1,
            mean=self.mean + (residual - self.mean) / (n + 1),
            squares=self.squares + deviation**2,
            scatter=self.scatter + np.outer(scores, scores),
        )
        return so_far.linear(deviation, target), updated
