"""R² of site and of the target among the unit vectors, less what the noise is known to add."""

import numpy as np

from fedaudit.analyses.permanova.compute import Permanova
from fedaudit.config.harmonizers import NONE
from fedaudit.federation.jobs import Degenerate
from fedaudit.protocol.wire import Array
from fedaudit.stats.classifiers.scoring import Z
from fedaudit.stats.permutation import DRAWS
from fedaudit.stats.private.groups import Noisy


def private_permanova(features: str, term: str, sums: Noisy, counts: Noisy, scatter: Noisy, seed: int) -> Permanova:
    """From each group's sum and size. The interval covers the noise, and not the sampling of people."""
    sizes, (groups, width), noise = counts.sizes, sums.values.shape, sums.variance
    n, t, grand = sizes.sum(), groups - 1, sums.values.sum(axis=0)
    total = n - max(grand @ grand - groups * width * noise, 0) / n
    if t < 1 or n < groups + 2 or total < 0.05 * n:
        raise Degenerate("the noise leaves too little of these participants' differences")
    centring = np.eye(groups) - sizes[:, None] / n
    form = centring.T / sizes @ centring
    between = np.vdot(sums.values, form @ sums.values) - width * noise * np.trace(form)

    of_noise = width * noise * np.vdot(form, form)
    squares = np.maximum(np.square(centring @ sums.values).sum(axis=1) - width * noise * (centring**2).sum(axis=1), 0)
    variance = 2 * noise * of_noise + 4 * noise * max(np.square(form @ sums.values).sum() - of_noise, 0)
    variance += counts.variance * np.square((squares / sizes**2) + between / n).sum()
    r2, low, high = np.clip((between + Z * np.sqrt(variance) * np.array([0, -1, 1])) / total, 0, 1 - 1e-9)
    adjusted, low, high = 1 - (1 - np.array([r2, low, high])) * (n - 1) / (n - groups)
    return Permanova(
        features=features,
        harmonization=NONE,
        rows="all",
        term=term,
        adjusted_for=NONE,
        pseudo_f=r2 / t / ((1 - r2) / (n - groups)),
        r2=r2,
        p_value=_p_value(sums, counts, centring, _largest_variance(scatter, n), seed),
        adjusted_r2=adjusted,
        adjusted_r2_low=low,
        adjusted_r2_high=high,
        n=round(n),
        df=t,
        p_method="simulated with the noise; conservative",
    )


def _largest_variance(scatter: Noisy, n: float) -> float:
    """An upper confidence bound on the root of the sum of the covariance's squared eigenvalues, and so on each."""
    width, noise = len(scatter.values), scatter.variance / n**2
    entries, squares = width * (width + 1) / 2, np.square((scatter.values + scatter.values.T) / (2 * n)).sum()
    squares = max(squares - entries * noise, 1 / width)
    return min(np.sqrt(squares + 3 * np.sqrt(2 * entries * noise**2 + 4 * noise * squares)), 1)


def _p_value(sums: Noisy, counts: Noisy, centring: Array, largest: float, seed: int) -> float:
    """Groups weigh by how far they rise above the noise.

    The covariance is known only roughly, so the null takes a bad one: one direction has the ``largest`` variance that
    any could have, and the others share the rest.
    """
    sizes, width = counts.sizes, sums.values.shape[1]
    weights = (sizes / (sizes / width + sums.variance)) ** 2
    form = centring.T * weights @ centring
    mean = sums.values.sum(axis=0) / sizes.sum()
    rng, draws = np.random.default_rng(seed), np.zeros(DRAWS)
    worst = sums.variance + largest * sizes + counts.variance * min(mean @ mean, 1)
    for variances, dimensions in ((worst, 1), (sums.variance + sizes * (1 - largest) / (width - 1), width - 1)):
        values = np.linalg.eigvalsh(form * np.sqrt(np.outer(variances, variances)))
        draws += rng.chisquare(dimensions, (DRAWS, len(values))) @ values
    return (1 + int(np.sum(draws >= np.vdot(sums.values, form @ sums.values)))) / (1 + DRAWS)
