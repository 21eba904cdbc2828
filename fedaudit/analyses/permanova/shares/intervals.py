"""An approximate 95 % interval for a term's share of the variance, in the populations that the sites draw from.

The share is effect / (effect + rest), where both are sums of squares. Each gets limits of its own, and the two are
combined. Nothing assumes normal features, or groups of equal size or spread.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from fedaudit.analyses.permanova.shares.sums import Influence
from fedaudit.protocol.wire import Array
from fedaudit.stats.classifiers.scoring import Z

_MISSED = 0.05
"""How often an interval may miss. `Z` is the normal quantile that goes with it."""
_SKEW_ALLOWANCE = 18
_MOST_SKEWNESS = 0.5
"""Both were chosen in simulations, so that Student's t with 3 degrees of freedom is covered about 9 times in 10."""
_SMALLEST_P = 1e-5
"""As that of the other forms. The approximation means nothing further out."""
_TINY = 1e-12
"""As a share of the total sum of squares."""


@dataclass(frozen=True)
class Share:
    """What is known of one term in one form of the features."""

    between: float
    total: float
    influence: Influence
    chance_variance: float
    """The variance of ``between`` if the term has no effect."""
    df: int
    too_large_by: float = 0.0
    too_small_by: float = 0.0
    """Errors of ``between`` that are not due to chance, and by which the limits are moved outwards."""
    damping: float = 1.0
    """A factor on the standard errors that come with an effect."""

    @property
    def effect(self) -> float:
        """An unbiased estimate of the sum of squares between the groups' true means. It can be negative."""
        return self.between - self.influence.chance

    @property
    def rest(self) -> float:
        return max(self.total - self.effect, _TINY * self.total)

    def interval_around(self, adjusted_r2: float) -> tuple[float, float]:
        """The limits of the share, moved outwards if they would leave out the adjusted R² that they are shown with.

        That can be negative, and is biased where small groups have another spread than large ones.
        """
        effect_low, effect_high = self._limits_of_effect()
        rest_low, rest_high = self._limits_of_rest()
        low = self._limit_of_share(effect_low, rest_high) - self.too_large_by / self.total
        high = self._limit_of_share(effect_high, rest_low) + self.too_small_by / self.total
        return min(max(low, 0), adjusted_r2), max(min(high, 1), adjusted_r2)

    def p_value(self) -> float:
        """How often chance alone gives such an effect, if the noise has the heaviest tail that it can have."""
        skewness = max(self._skewness_of_even_noise, np.sqrt(8 / self.df))
        p = 1 - _gamma_cdf(self.effect - self.too_large_by, self._chance_sd, skewness)
        return max(p, _SMALLEST_P)

    @property
    def _chance_sd(self) -> float:
        return max(float(np.sqrt(self.chance_variance)), _TINY * self.total)

    @property
    def _noise_per_direction(self) -> float:
        """The variance along a direction that chance picks: tr Σ² / tr Σ."""
        return self.chance_variance / (2 * max(self.influence.chance, _TINY * self.total))

    @property
    def _skewness_of_even_noise(self) -> float:
        """That of the estimate without an effect, if the noise is spread evenly over some directions."""
        return 4 * self._noise_per_direction / self._chance_sd

    @property
    def _chance_skewness(self) -> float:
        """Noise has its least skewness if it is spread evenly, and its most in one direction. This lies between."""
        even = self._skewness_of_even_noise
        return max(even, float(np.sqrt(even * np.sqrt(8 / self.df))))

    @property
    def _growth(self) -> float:
        """How fast the variance of ``effect`` grows with the true effect: four times the variance along it."""
        # The jackknife counts the variance by chance twice.
        from_effect = max(self.influence.bb - 2 * self.chance_variance, 0) * self.damping**2
        # An effect near zero has no direction to measure, so it is taken to lie as the noise does.
        from_noise = 4 * self._noise_per_direction * self._chance_sd
        return (from_effect + from_noise) / (max(self.effect, 0) + self._chance_sd)

    def _sd(self, true_effect: float) -> float:
        return float(np.sqrt(self._chance_sd**2 + self._growth * true_effect))

    def _chance_of_less(self, true_effect: float) -> float:
        """How often the estimate is under the observed one. It has the three moments of a scaled noncentral χ²."""
        sd = self._sd(true_effect)
        third_cumulant = self._chance_skewness * self._chance_sd**3 + 1.5 * self._growth**2 * true_effect
        return _gamma_cdf(self.effect - true_effect, sd, third_cumulant / sd**3)

    def _lower_tail(self, true_effect: float) -> float:
        """The part of the 5 % that is spent on too small estimates. No estimate is too small for an effect of 0."""
        return _MISSED / 2 * min(1, true_effect / (Z * self._sd(true_effect)))

    def _limits_of_effect(self) -> tuple[float, float]:
        """The true effects under which the estimate is neither too large nor too small."""

        def too_large(true_effect: float) -> float:
            return self._chance_of_less(true_effect) - (1 - _MISSED + self._lower_tail(true_effect))

        def not_too_small(true_effect: float) -> float:
            return self._chance_of_less(true_effect) - self._lower_tail(true_effect)

        estimate = max(self.effect, 0)
        far = estimate + 10 * self._sd(estimate) + 10 * self._growth
        # An estimate under what chance allows would leave no effect at all, so the limit is never under this.
        least_high = self._chance_sd / 2
        return _root(too_large, 0, estimate), _root(not_too_small, max(estimate, least_high), far)

    def _limits_of_rest(self) -> tuple[float, float]:
        """A sample from heavy tails usually lacks the largest people, so the upper limit grows with the skewness."""
        squares = self.influence.ww
        if squares <= 0:
            return self.rest, self.rest
        relative_sd = self.damping * np.sqrt(squares) / self.rest
        skewness = np.clip(self.influence.www / squares**1.5, 0, _MOST_SKEWNESS)
        low = self.rest * np.exp(-Z * relative_sd)
        high = self.rest * (1 + Z * (1 + _SKEW_ALLOWANCE * skewness**2) * relative_sd)
        return low, high

    def _limit_of_share(self, effect_limit: float, rest_limit: float) -> float:
        """The share s at which (1 − s)·effect − s·rest is just compatible with 0 (Donner and Zou 2012)."""
        estimate = max(self.effect, 0)
        effect_margin = abs(effect_limit - estimate)
        rest_margin = abs(rest_limit - self.rest)
        spread = self._sd(estimate) * np.sqrt(self.influence.ww)
        correlation = np.clip(self.damping * self.influence.bw / spread, -1, 1) if spread else 0

        def excess(share: float) -> float:
            of_effect = (1 - share) * effect_margin
            of_rest = share * rest_margin
            squared_margin = of_effect**2 + of_rest**2 - 2 * correlation * of_effect * of_rest
            margin = np.copysign(np.sqrt(max(squared_margin, 0)), effect_limit - estimate)
            return float((1 - share) * estimate - share * self.rest + margin)

        share = estimate / (estimate + self.rest)
        return _root(excess, share, 1) if effect_limit > estimate else _root(excess, 0, share)


def _gamma_cdf(deviation: float, sd: float, skewness: float) -> float:
    """Of a gamma distribution that is shifted to a mean of 0."""
    from scipy.special import gammainc  # here, so that nodes start without SciPy

    shape = 4 / max(skewness, 1e-3) ** 2
    return float(gammainc(shape, max(shape + np.sqrt(shape) * deviation / sd, 0)))


def _root(falling: Callable[[float], float], start: float, end: float) -> float:
    """Where a falling function crosses 0, or the nearer end if it does not between these."""
    from scipy.optimize import brentq  # here, so that nodes start without SciPy

    if falling(start) <= 0:
        return start
    if falling(end) >= 0:
        return end
    return float(brentq(falling, start, end, xtol=1e-12 * end))


def standardized(share: Share, column_shares: Array, n: int) -> Share:
    """The share of n standardized rows, with allowance for each column's SD being an estimate too.

    Such a share is the mean of the columns' own, and each of those is a ratio. One near 1 hardly varies, and each has a
    bias of the order 1 / n, which does not average out over many columns. The bias grows with the columns' kurtosis,
    which a sample understates, so that part counts twice.
    """
    adjusted = 1 - (1 - column_shares) * (n - 1) / (n - 1 - share.df)
    rest = 1 - adjusted
    kurtosis = 1 + share.influence.entry_ww / (n * max(float(rest @ rest), _TINY))
    weight = max(float(adjusted @ rest**2), 0)
    bias = weight * (kurtosis - 5)
    unseen_bias = weight * max(kurtosis - 3, 0)

    spreads = column_shares * (1 - column_shares)
    as_one_ratio = (1 - column_shares.mean()) ** 2 * spreads.sum()
    as_many_ratios = spreads @ (1 - column_shares) ** 2
    damping = np.sqrt(as_many_ratios / as_one_ratio) if as_one_ratio > 0 else 1
    return replace(share, between=share.between - bias, too_large_by=unseen_bias, damping=float(damping))
