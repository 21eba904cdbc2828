"""R² of site and of the target among the unit vectors, less what the noise is known to add."""

import numpy as np

from fedaudit.analyses.permanova.compute import Permanova
from fedaudit.config.harmonizers import NONE
from fedaudit.federation.jobs import Degenerate
from fedaudit.protocol.wire import Array
from fedaudit.stats.classifiers.scoring import Z
from fedaudit.stats.permutation import DRAWS, simulated_p_value
from fedaudit.stats.private.groups import Noisy


def private_permanova(features: str, term: str, sums: Noisy, counts: Noisy, scatter: Noisy, seed: int) -> Permanova:
    """One-way PERMANOVA of unit vectors, from noisy sums.

    SS_between is a quadratic form in the groups' sums. Noise raises it by a known amount on average, which is taken
    off. The interval covers the noise, and not the sampling of people.

    Parameters
    ----------
    features, term
        The names of the feature set and of the grouping.
    sums
        Σz of each group, as groups by dimensions.
    counts
        The people in each group.
    scatter
        Σzzᵀ over all groups. Only the p-value uses it.
    seed
        Of the draws for the p-value.

    Raises
    ------
    Degenerate
        If there are too few groups or people, or almost no variance.
    """
    groups, width = sums.values.shape
    n = counts.sizes.sum()
    df = groups - 1

    # For unit vectors, SS_total = n − ‖Σz‖² / n.
    grand_sum = sums.values.sum(axis=0)
    total = n - max(grand_sum @ grand_sum - groups * width * sums.variance, 0) / n
    if df < 1 or n < groups + 2 or total < 0.05 * n:
        raise Degenerate("the noise leaves too little of these participants' differences")

    between, variance = _between_groups(sums, counts)
    margin = Z * np.sqrt(variance)
    r2, low, high = np.clip(np.array([between, between - margin, between + margin]) / total, 0, 1 - 1e-9)

    def adjusted(share: float) -> float:
        return 1 - (1 - share) * (n - 1) / (n - groups)

    return Permanova(
        features=features,
        harmonization=NONE,
        rows="all",
        term=term,
        adjusted_for=NONE,
        pseudo_f=r2 / df / ((1 - r2) / (n - groups)),
        r2=r2,
        p_value=_p_value(sums, counts, _largest_variance(scatter, n), seed),
        adjusted_r2=adjusted(r2),
        adjusted_r2_low=adjusted(low),
        adjusted_r2_high=adjusted(high),
        n=round(n),
        df=df,
        p_method="simulated with the noise; conservative",
    )


def _centring(sizes: Array) -> Array:
    """The matrix that turns the groups' sums into their sums around the grand mean."""
    return np.eye(len(sizes)) - sizes[:, None] / sizes.sum()


def _between_groups(sums: Noisy, counts: Noisy) -> tuple[float, float]:
    """SS_between less what noise adds to it on average, and the variance that noise gives that estimate."""
    sizes = counts.sizes
    width = sums.values.shape[1]
    noise = sums.variance
    centring = _centring(sizes)
    form = centring.T / sizes @ centring
    between = np.vdot(sums.values, form @ sums.values) - width * noise * np.trace(form)

    # With noise of variance σ² on s, the variance of sᵀAs is 2σ⁴ tr A² + 4σ² ‖As‖² in each dimension.
    # The observed ‖As‖² holds noise too, which is taken off.
    noise_in_image = width * noise * np.vdot(form, form)
    image = max(np.square(form @ sums.values).sum() - noise_in_image, 0)
    from_sums = 2 * noise * noise_in_image + 4 * noise * image

    # The noise on the counts acts through the slope of the estimate in each group's size.
    noise_in_squares = width * noise * (centring**2).sum(axis=1)
    squares = np.maximum(np.square(centring @ sums.values).sum(axis=1) - noise_in_squares, 0)
    slopes = squares / sizes**2 + between / sizes.sum()
    from_counts = counts.variance * np.square(slopes).sum()
    return between, from_sums + from_counts


def _largest_variance(scatter: Noisy, n: float) -> float:
    """An upper confidence bound on the root of the sum of the covariance's squared eigenvalues, and so on each."""
    width = len(scatter.values)
    noise = scatter.variance / n**2
    free_entries = width * (width + 1) / 2
    second_moments = (scatter.values + scatter.values.T) / (2 * n)
    # For unit vectors, the sum of the squared eigenvalues is between 1 / width and 1.
    squares = max(np.square(second_moments).sum() - free_entries * noise, 1 / width)
    sd = np.sqrt(2 * free_entries * noise**2 + 4 * noise * squares)
    return min(np.sqrt(squares + 3 * sd), 1)


def _p_value(sums: Noisy, counts: Noisy, largest: float, seed: int) -> float:
    """Simulate a sum of squares between groups under the null, with the noise.

    Groups weigh by how far they rise above the noise. The covariance is known only roughly, so the null takes a bad
    one: one direction has the ``largest`` variance that any could have, and the others share the rest.
    """
    sizes = counts.sizes
    width = sums.values.shape[1]
    centring = _centring(sizes)
    weights = (sizes / (sizes / width + sums.variance)) ** 2
    form = centring.T * weights @ centring
    observed = float(np.vdot(sums.values, form @ sums.values))

    # The variance of each group's sum, in the worst direction and in each of the others.
    mean = sums.values.sum(axis=0) / sizes.sum()
    in_worst = sums.variance + largest * sizes + counts.variance * min(mean @ mean, 1)
    in_others = sums.variance + sizes * (1 - largest) / (width - 1)

    # A quadratic form in Gaussian variables is a sum of χ² variables, weighted by its eigenvalues.
    rng = np.random.default_rng(seed)
    null = np.zeros(DRAWS)
    for variances, dimensions in ((in_worst, 1), (in_others, width - 1)):
        eigenvalues = np.linalg.eigvalsh(form * np.sqrt(np.outer(variances, variances)))
        null += rng.chisquare(dimensions, (DRAWS, len(eigenvalues))) @ eigenvalues
    return simulated_p_value(null, observed)
