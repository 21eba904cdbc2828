"""How many people each part of the split holds, from noisy counts and from the share that a hash gives it."""

from asyncio import gather
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from fedaudit.federation.federation import Federation
from fedaudit.inputs.participants import TEST
from fedaudit.inputs.parts import FIT, PROBE, PROBE_SHARE
from fedaudit.protocol.selection import ALL_ROWS, Selection
from fedaudit.protocol.wire import Array
from fedaudit.stats.private.groups import Noisy, counts


@dataclass(frozen=True)
class Sizes:
    """Noisy counts, as sites by levels.

    The methods' ``axis`` is the one that is summed over: ``OVER_LEVELS`` gives a size for each site, and
    ``OVER_SITES`` one for each level.
    """

    everyone: Noisy
    parts: Mapping[str, Noisy]
    """The counts of those parts that were counted by themselves."""
    test_fraction: float

    def of(self, part: str, axis: int) -> tuple[Array, Array]:
        """Each class's people in a part, kept clear of zero, and the variance of that estimate."""
        counted = self.parts[part].sum(axis) if part in self.parts else None
        sizes, variances = self._estimate(part, self.everyone.sum(axis), counted)
        return np.maximum(sizes, np.sqrt(variances) + 0.5), variances

    def training(self, axis: int) -> Array:
        """Each class's training rows."""
        fit, _ = self.of(FIT, axis)
        probe, _ = self.of(PROBE, axis)
        return fit + probe

    def tested(self, axis: int) -> tuple[Array, Array]:
        """Each class's test rows, and the variance of that estimate."""
        return self.of(TEST, axis)

    def mixture(self) -> Array:
        """For each level, the share of its training rows that each site holds."""
        fit, _ = self._estimate(FIT, self.everyone, self.parts.get(FIT))
        probe, _ = self._estimate(PROBE, self.everyone, self.parts.get(PROBE))
        training = np.maximum(fit + probe, 1e-9)
        return training / training.sum(axis=0)

    def _estimate(self, part: str, everyone: Noisy, counted: Noisy | None) -> tuple[Array, Array]:
        """A part's sizes, and their variances.

        The hash puts each person into the part with a known probability, which gives one estimate. If the part was
        also counted, the two estimates are averaged, each weighted by the inverse of its variance.
        """
        p = self._probability(part)
        expected = p * everyone.sizes
        variance = p**2 * everyone.variance + p * (1 - p) * everyone.sizes
        if counted is None:
            return expected, variance
        weight = variance / (variance + counted.variance)
        return expected + weight * (counted.values - expected), weight * counted.variance

    def _probability(self, part: str) -> float:
        training = 1 - self.test_fraction
        probabilities = {TEST: self.test_fraction, PROBE: training * PROBE_SHARE, FIT: training * (1 - PROBE_SHARE)}
        return probabilities[part]


async def count(federation: Federation, share: float, part_shares: Mapping[str, float]) -> Sizes:
    """Count everyone with ``share`` of the budget, and each part in ``part_shares`` with its share."""
    everyone, *parts = await gather(
        counts(federation, ALL_ROWS, share),
        *(counts(federation, Selection(parts=(part,)), part_share) for part, part_share in part_shares.items()),
    )
    return Sizes(everyone, dict(zip(part_shares, parts, strict=True)), federation.study.test_fraction)
