"""How PERMANOVA spends its share of a privacy budget, and what precision to expect. It needs only the sites' sizes.

The sum of squares between sites can be had in two ways. In the *direct* one, each site releases its own sum, with the
whole noise in every column. In the *pooled* one, each site adds one number to a sum over all sites, so the noise does
not grow with the columns, and nodes can share it. A design chooses the way, the number of columns and the
radius. Its forecasts only steer that choice and advise the investigator: no privacy rests on them.
"""

import math
from dataclasses import dataclass
from itertools import product

import numpy as np

from fedaudit.protocol.wire import Array
from fedaudit.stats.private.forecast import Forecast
from fedaudit.stats.private.space import MOST_COLUMNS

FOR_FIRST_LOOK = 0.06
FOR_SQUARES = 0.06
FOR_SCATTER = 0.08
"""The scatter bounds the covariance under the null. That gains more power than it costs."""
FOR_SUMS = 1 - FOR_FIRST_LOOK - FOR_SQUARES - FOR_SCATTER
FOR_OFFSETS = 0.48
"""In the pooled way, this much of PERMANOVA's share is taken from the sums for the sites' single numbers."""
LEAST_BOUND = 0.4
"""In the pooled way, a site's mean counts in full up to at least this many radii from the centre."""
MODEST = 0.05
"""No design is made for a smaller R²."""

_MEAN_SQUARE = {1: 0.85, 2: 0.3}
"""For each radius, in median distances, about the mean squared length of the clipped rows."""
_TYPICAL_RANK = 2
"""In about how many directions the sites' means differ."""
_LOST_BEYOND_THE_BOUND = 0.1
"""The pooled way is charged this share of the effect, since it counts a far site for less."""


def sensitivity_of_offsets(bound: float) -> float:
    """How far one person can move a site's single number: see ``private_offset``."""
    return 2 * bound + bound**2


@dataclass(frozen=True)
class Design:
    """One way to spend PERMANOVA's ``share`` of the run's budget on one feature set."""

    forecast: Forecast
    share: float
    width: int
    """The columns of the feature set."""
    r2: float
    """The site effect that it is made for."""
    columns: int
    """Those of the projection."""
    reach: int
    """The radius at which rows are clipped, in median distances from the centre."""
    is_pooled: bool

    @classmethod
    def best(cls, forecast: Forecast, share: float, width: int, r2: float, columns: int = MOST_COLUMNS) -> "Design":
        """The one that would measure a site effect of ``r2`` best, in at most this many ``columns``."""
        choices = sorted({min(choice, columns, width) for choice in (16, 32, 64, MOST_COLUMNS)})
        candidates = [cls(forecast, share, width, r2, *one) for one in product(choices, _MEAN_SQUARE, (False, True))]
        return min(candidates, key=lambda design: design._error)

    @property
    def bound(self) -> float:
        """In the pooled way, the distance from the centre, in radii, up to which a site's mean counts in full."""
        return min(max(LEAST_BOUND, 1.75 * math.sqrt(self.r2)), 1)

    @property
    def mean_square(self) -> float:
        """About the mean squared length of the clipped rows."""
        return _MEAN_SQUARE[self.reach]

    def site_sd(self, r2: float) -> float:
        """The SD that noise would give site's R², if it truly were ``r2``."""
        sizes = self.forecast.sizes
        if self.is_pooled:
            of_offsets = sensitivity_of_offsets(self.bound) ** 2 * self.forecast.total_noise(FOR_OFFSETS * self.share)
            on_grand_sum = self.forecast.levels * self._noise_on_a_level
            of_grand_sum = self._variance_of_squares(on_grand_sum, np.array([sizes.sum()]), self._centre_error)
            variance = of_offsets + of_grand_sum
        else:
            on_a_site = self.forecast.levels * self.forecast.own_noise(FOR_SUMS * self.share)
            mean_squares = self.mean_square * (r2 + 1 / sizes)
            of_counts = self.forecast.noise_on_a_size * np.square(mean_squares).sum()
            variance = self._variance_of_squares(on_a_site, sizes, mean_squares) + of_counts
        of_total = r2**2 * self.forecast.total_noise(FOR_SQUARES * self.share)
        return math.sqrt(variance + of_total) / self._total_squares

    def target_sd(self, r2: float) -> float:
        """The same for the target's R², if its levels were equally common."""
        levels = self.forecast.levels
        sizes = np.full(levels - 1, self.forecast.sizes.sum() / levels)
        mean_squares = self.mean_square * (r2 * levels / max(levels - 1, 1) + 1 / sizes)
        return math.sqrt(self._variance_of_squares(self._noise_on_a_level, sizes, mean_squares)) / self._total_squares

    def space_error(self, r2: float, rank: int = 1) -> float:
        """The SD that the projection and the clipping give the log odds of an R².

        The projection's part is largest if groups differ in one direction, and that is the default ``rank``. The part
        of the clipping is a rough allowance: whole groups are clipped if they lie far apart and the radius is short.
        """
        of_projection = math.sqrt(2 / rank * (1 / self.columns - 1 / self.width))
        of_clipping = 0.05 + 0.4 * r2 / self.reach**2
        return math.hypot(of_projection, of_clipping)

    @property
    def _error(self) -> float:
        of_space = self.r2 * (1 - self.r2) * self.space_error(self.r2, _TYPICAL_RANK)
        lost = _LOST_BEYOND_THE_BOUND * self.r2 if self.is_pooled and self.bound < 1 else 0
        return math.hypot(self.site_sd(self.r2), self.target_sd(0), of_space, lost)

    @property
    def _noise_on_a_level(self) -> float:
        if self.is_pooled:
            return self.forecast.total_noise((FOR_SUMS - FOR_OFFSETS) * self.share)
        return len(self.forecast.sizes) * self.forecast.own_noise(FOR_SUMS * self.share)

    @property
    def _centre_error(self) -> float:
        return self.forecast.centre_error(self.columns)

    @property
    def _total_squares(self) -> float:
        """A centre that is off lengthens the radius, and so shortens the clipped rows."""
        return float(self.mean_square * self.forecast.sizes.sum() / (1 + self._centre_error))

    def _variance_of_squares(self, noise: float, sizes: Array, mean_squares: Array | float) -> float:
        """That of Σ‖sum‖²/size over groups whose sums have this noise, and whose means have these squared lengths."""
        return float(np.sum(2 * self.columns * (noise / sizes) ** 2 + 4 * noise * mean_squares))
