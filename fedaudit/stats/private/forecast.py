"""How much noise to expect, from the budget and the sites' sizes alone."""

from dataclasses import dataclass

from fedaudit.protocol.wire import Array

_FOR_A_STEP = 0.29
_FOR_A_HISTOGRAM = 0.14
"""The centre's share of the budget pays for two steps and three histograms. Data far from their origin take more."""


@dataclass(frozen=True, eq=False)
class Forecast:
    """What is known of a private run before it looks at any feature."""

    sizes: Array
    """The people at each site."""
    levels: int
    """Those of the target, or 1 if there is none."""
    strength: float
    """The μ that the run may spend."""
    saving: float
    """The factor by which sharing lowers the variance of the noise on a total. It is 1 with local noise."""
    count_share: float
    """The part of the run's budget that counts everyone."""
    centre_share: float
    """The part of the run's budget that finds one feature set's centre."""

    def own_noise(self, share: float) -> float:
        """The variance of the noise on a site's own answer of sensitivity 1, if it costs this share of the budget."""
        return 1 / (self.strength**2 * share)

    def total_noise(self, share: float) -> float:
        """The same for a total over all sites."""
        return len(self.sizes) * self.own_noise(share) / self.saving

    @property
    def noise_on_a_size(self) -> float:
        """The variance of the noise on a site's number of people."""
        return self.levels * self.own_noise(self.count_share)

    @property
    def step_share(self) -> float:
        """What one step towards the centre costs."""
        return _FOR_A_STEP * self.centre_share

    @property
    def histogram_share(self) -> float:
        """What one histogram of people's distances from the centre costs."""
        return _FOR_A_HISTOGRAM * self.centre_share

    def centre_error(self, columns: int) -> float:
        """The squared distance, in radii, by which noise will put the centre off."""
        return float(columns * self.total_noise(self.step_share) / self.sizes.sum() ** 2)
