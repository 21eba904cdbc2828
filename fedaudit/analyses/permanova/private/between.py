"""The sum of squares between groups from noisy answers, less what the noise is known to add."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from fedaudit.protocol.wire import Array
from fedaudit.stats.permutation import DRAWS, simulated_p_value
from fedaudit.stats.private.groups import Noisy


@dataclass(frozen=True)
class Spread:
    """What is known of the clipped rows' covariance. The null of a p-value takes the worst one that fits it."""

    columns: int
    trace: float
    """An upper confidence bound on the sum of its eigenvalues."""
    largest: float
    """The same for the largest of them."""

    @classmethod
    def of(cls, squares: Noisy, scatter: Noisy, n: float) -> "Spread":
        """From the noisy Σ‖d‖² and Σddᵀ of n clipped rows."""
        columns = len(scatter.values)
        trace = float(np.clip((squares.values.item() + 2 * squares.variance**0.5) / n, 0.05, 1))
        noise = scatter.variance / n**2
        free_entries = columns * (columns + 1) / 2
        second_moments = (scatter.values + scatter.values.T) / (2 * n)
        # The squared entries add up to the squared eigenvalues, and those to at least trace² / columns.
        squared = max(np.square(second_moments).sum() - free_entries * noise, trace**2 / columns)
        sd = np.sqrt(2 * free_entries * noise**2 + 4 * noise * squared)
        return cls(columns, trace, min(np.sqrt(squared + 3 * sd), trace))

    @property
    def other(self) -> float:
        """The variance in each of the other directions, if one has the ``largest``."""
        return (self.trace - self.largest) / max(self.columns - 1, 1)


@dataclass(frozen=True)
class Between:
    """An estimate of the sum of squares between groups."""

    groups: int
    value: float
    variance: float
    """What the noise gives it."""
    p_value: float
    at_most: Callable[[float], float] = float
    """The most that the sum of squares can be, if the estimate without noise would have been this much."""


def squared_grand_sum(sums: Noisy) -> Noisy:
    """‖Σd‖² over everyone, from the groups' sums."""
    grand_sum = sums.sum(0)
    from_noise = grand_sum.values.size * grand_sum.variance
    squared = np.square(grand_sum.values).sum() - from_noise
    return Noisy(squared, 2 * from_noise * grand_sum.variance + 4 * grand_sum.variance * max(squared, 0))


def from_sums(sums: Noisy, counts: Noisy, spread: Spread, seed: int) -> Between:
    """From each group's Σd, as groups by columns, and its number of people.

    The sum of squares is a quadratic form in the sums, which noise raises by a known amount on average.
    """
    sizes = counts.sizes
    noise = sums.variance
    centring = _centring(sizes)
    form = centring.T / sizes @ centring
    between = np.vdot(sums.values, form @ sums.values) - spread.columns * noise * np.trace(form)

    # With noise of variance σ² on s, the variance of sᵀAs is 2σ⁴ tr A² + 4σ² ‖As‖² in each column.
    # The observed ‖As‖² holds noise too, which is taken off.
    noise_in_image = spread.columns * noise * np.vdot(form, form)
    image = max(np.square(form @ sums.values).sum() - noise_in_image, 0)
    of_sums = 2 * noise * noise_in_image + 4 * noise * image

    # The noise on the counts acts through the slope of the estimate in each group's size.
    noise_in_squares = spread.columns * noise * (centring**2).sum(axis=1)
    squares = np.maximum(np.square(centring @ sums.values).sum(axis=1) - noise_in_squares, 0)
    slopes = squares / sizes**2
    of_counts = counts.variance * np.square(slopes).sum()
    return Between(len(sizes), between, of_sums + of_counts, _p_value_of_sums(sums, counts, spread, seed))


def from_offsets(offsets: Noisy, bound: float, sums: Noisy, counts: Noisy, spread: Spread, seed: int) -> Between:
    """From the total of the sites' single numbers, which is Σ‖site sum‖²/n unless a site's mean lies beyond the bound.

    Parameters
    ----------
    offsets, bound
        That total, and the bound with which it was asked.
    sums
        Σd of any groups that make up everyone.
    counts
        The people at each site.
    spread, seed
        For the p-value.
    """
    n = counts.sizes.sum()
    groups = len(counts.values)
    grand = squared_grand_sum(sums)
    of_centre = float(grand.values / n)
    between = offsets.values.item() - of_centre
    of_count = groups * counts.variance * (of_centre / n) ** 2
    variance = offsets.variance + grand.variance / n**2 + of_count

    def at_most(estimate: float) -> float:
        # A site whose mean is a whole radius from the centre loses most. It still counts for this share.
        least_share = 2 * bound - bound**2
        return (estimate + of_centre) / least_share - of_centre

    # Without a site effect, each direction adds its variance times a χ². The bound can only lower the estimate.
    rng = np.random.default_rng(seed)
    null = rng.normal(0, variance**0.5, DRAWS) + spread.largest * rng.chisquare(groups - 1, DRAWS)
    if spread.columns > 1:
        null += spread.other * rng.chisquare((groups - 1) * (spread.columns - 1), DRAWS)
    return Between(groups, between, variance, simulated_p_value(null, between), at_most)


def _centring(sizes: Array) -> Array:
    """The matrix that turns the groups' sums into their sums around the grand mean."""
    return np.eye(len(sizes)) - sizes[:, None] / sizes.sum()


def _p_value_of_sums(sums: Noisy, counts: Noisy, spread: Spread, seed: int) -> float:
    """Simulate a sum of squares between groups under the null. Groups weigh by how far they rise above the noise."""
    sizes = counts.sizes
    centring = _centring(sizes)
    weights = (sizes / (sizes / spread.columns + sums.variance)) ** 2
    form = centring.T * weights @ centring
    observed = float(np.vdot(sums.values, form @ sums.values))

    # The variance of each group's sum, in the worst direction and in each of the others.
    mean = sums.values.sum(axis=0) / sizes.sum()
    in_worst = sums.variance + spread.largest * sizes + counts.variance * min(mean @ mean, 1)
    in_others = sums.variance + spread.other * sizes

    # A quadratic form in Gaussian variables is a sum of χ² variables, weighted by its eigenvalues.
    rng = np.random.default_rng(seed)
    null = np.zeros(DRAWS)
    for variances, directions in ((in_worst, 1), (in_others, spread.columns - 1)):
        if directions:
            eigenvalues = np.linalg.eigvalsh(form * np.sqrt(np.outer(variances, variances)))
            null += rng.chisquare(directions, (DRAWS, len(eigenvalues))) @ eigenvalues
    return simulated_p_value(null, observed)
