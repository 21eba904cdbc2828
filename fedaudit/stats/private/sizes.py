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
    """Noisy counts, as sites by levels. ``axis`` is the one that is summed over."""

    everyone: Noisy
    parts: Mapping[str, Noisy]
    """Of those parts that were counted by themselves."""
    test_fraction: float

    def of(self, part: str, axis: int) -> tuple[Array, Array]:
        """Each class's people in a part, kept clear of zero, and the variance of that estimate."""
        own = self.parts.get(part)
        sizes, variances = self._estimate(part, self.everyone.sum(axis), own and own.sum(axis))
        return np.maximum(sizes, np.sqrt(variances) + 0.5), variances

    def training(self, axis: int) -> Array:
        return self.of(FIT, axis)[0] + self.of(PROBE, axis)[0]

    def tested(self, axis: int) -> tuple[Array, Array]:
        return self.of(TEST, axis)

    def mixture(self) -> Array:
        """For each level, the share of its training rows that each site holds."""
        cells = sum(self._estimate(part, self.everyone, self.parts.get(part))[0] for part in (FIT, PROBE))
        held = np.maximum(cells, 1e-9)
        return held / held.sum(axis=0)

    def _estimate(self, part: str, everyone: Noisy, own: Noisy | None) -> tuple[Array, Array]:
        training = 1 - self.test_fraction
        f = {TEST: self.test_fraction, PROBE: training * PROBE_SHARE, FIT: training * (1 - PROBE_SHARE)}[part]
        expected, doubt = f * everyone.sizes, f**2 * everyone.variance + f * (1 - f) * everyone.sizes
        if own is None:
            return expected, doubt
        weight = doubt / (doubt + own.variance)
        return expected + weight * (own.values - expected), weight * own.variance


async def count(federation: Federation, share: float, part_shares: Mapping[str, float]) -> Sizes:
    everyone, *parts = await gather(
        counts(federation, ALL_ROWS, share),
        *(counts(federation, Selection(parts=(part,)), own) for part, own in part_shares.items()),
    )
    return Sizes(everyone, dict(zip(part_shares, parts, strict=True)), federation.study.test_fraction)
