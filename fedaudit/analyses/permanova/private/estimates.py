"""A row of PERMANOVA from noisy sums of squares, with an interval for the clipped R² of all columns."""

import math

import numpy as np

from fedaudit.analyses.permanova.compute import Permanova
from fedaudit.analyses.permanova.private.between import Between, squared_grand_sum
from fedaudit.analyses.permanova.private.design import Design
from fedaudit.config.harmonizers import NONE
from fedaudit.federation.jobs import Degenerate
from fedaudit.stats.classifiers.scoring import Z
from fedaudit.stats.private.groups import Noisy

_SD_OF_MEAN_SQUARE = 0.13
_NEARLY_ALL = 1 - 1e-9


def sharpened(squares: Noisy, counts: Noisy, mean_square: float) -> Noisy:
    """Σ‖d‖², from its noisy value and from the head count times a likely mean square. Each weighs by its precision."""
    n = counts.sizes.sum()
    variance_of_guess = (_SD_OF_MEAN_SQUARE * n) ** 2 + mean_square**2 * counts.sum(0).variance
    weight = variance_of_guess / (variance_of_guess + squares.variance)
    return Noisy(weight * squares.values + (1 - weight) * mean_square * n, weight * squares.variance)


def total_squares(squares: Noisy, sums: Noisy, n: float) -> Noisy:
    """The sum of squares around the mean, from Σ‖d‖² and the sums of any groups that make up everyone.

    Raises
    ------
    Degenerate
        If it is lost in the noise.
    """
    grand = squared_grand_sum(sums)
    total = Noisy(squares.values.sum() - grand.values / n, squares.variance + grand.variance / n**2)
    if total.values < max(0.05 * n, 2.5 * total.variance**0.5):
        raise Degenerate("the noise leaves too little of these participants' differences")
    return total


def private_permanova(features: str, term: str, between: Between, total: Noisy, n: float, design: Design) -> Permanova:
    """One-way PERMANOVA of the clipped rows.

    The interval covers the noise, the projection and roughly the clipping, and not the sampling of people.

    Parameters
    ----------
    features, term
        The names of the feature set and of the grouping.
    between, total
        The sums of squares.
    n
        The noisy number of people.
    design
        How the rows were projected and clipped.

    Raises
    ------
    Degenerate
        If there are too few people for the groups.
    """
    df = between.groups - 1
    if n < between.groups + 2:
        raise Degenerate("the noise leaves too little of these participants' differences")

    def adjusted(share: float) -> float:
        return 1 - (1 - share) * (n - 1) / (n - between.groups)

    r2 = float(np.clip(between.value / total.values, 0, _NEARLY_ALL))
    chance = df / (n - 1)
    low, high = (_widened(r2, end, chance, design) for end in _noise_interval(r2, between, total))
    high = min(between.at_most(high * float(total.values)) / float(total.values), _NEARLY_ALL)

    return Permanova(
        features=features,
        harmonization=NONE,
        rows="all",
        term=term,
        adjusted_for=NONE,
        pseudo_f=r2 / df / ((1 - r2) / (n - between.groups)),
        r2=r2,
        p_value=between.p_value,
        adjusted_r2=adjusted(r2),
        adjusted_r2_low=adjusted(low),
        adjusted_r2_high=adjusted(max(high, r2)),
        n=round(n),
        df=df,
        p_method="simulated with the noise; conservative",
    )


def _noise_interval(r2: float, between: Between, total: Noisy) -> tuple[float, float]:
    """The ends of the 95 % interval that the noise leaves around an R², by the delta method."""
    margin = Z * np.sqrt(between.variance + r2**2 * total.variance) / total.values
    return max(float(r2 - margin), 0), min(float(r2 + margin), _NEARLY_ALL)


def _widened(r2: float, end: float, chance: float, design: Design) -> float:
    """Move one end of the noise's interval outwards, for the projection and for the clipping.

    Both act on the odds of the part of R² that is beyond chance.
    """
    from scipy.special import expit, logit  # here, so that nodes start without SciPy

    beyond_chance = max((r2 + end) / 2 - chance, 1e-12)
    outwards = 1 if end > r2 else -1
    moved = expit(logit(beyond_chance) + outwards * Z * design.space_error(beyond_chance))
    return float(np.clip(r2 + outwards * math.hypot(end - r2, moved - beyond_chance), 0, _NEARLY_ALL))
