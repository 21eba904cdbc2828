"""The Gaussian mechanism.

Its strength μ is the sensitivity over the noise's SD. Any sequence of such mechanisms, however adaptively chosen,
is as private as one whose μ² is their sum (Smith and Thakurta 2022, arXiv:2210.17520).
"""

import math
from dataclasses import dataclass
from secrets import token_bytes

import numpy as np

from fedaudit.protocol.wire import Array

_DRAWS = 8
"""Summed for each value. One draw from 53 bits ends at 8.6 SD, and an answer beyond that would rule a neighbour out."""


def strength(epsilon: float, delta: float) -> float:
    """The largest μ that is (ε, δ)-private."""
    from scipy.optimize import brentq  # here, so that a node in exact mode starts without SciPy

    return float(brentq(lambda mu: _delta(epsilon, mu) - delta, 1e-9, 1e3, xtol=1e-24, maxiter=200))


def epsilon_of(mu: float, delta: float) -> float:
    """The smallest ε at which a strength of μ is (ε, δ)-private."""
    from scipy.optimize import brentq

    if _delta(0, mu) <= delta:
        return 0.0
    return float(brentq(lambda epsilon: _delta(epsilon, mu) - delta, 0, mu**2 / 2 + 10 * mu))


def _delta(epsilon: float, mu: float) -> float:
    """δ = Φ(μ/2 - ε/μ) - exp(ε) Φ(-μ/2 - ε/μ): the exact condition of Balle and Wang (2018)."""
    from scipy.special import log_ndtr, ndtr

    return float(ndtr(mu / 2 - epsilon / mu) - math.exp(epsilon + log_ndtr(-mu / 2 - epsilon / mu)))


@dataclass(frozen=True)
class Noise:
    """What one site adds to each value of an answer."""

    sd: float
    grid: float
    """The noisy value is rounded to a multiple of this power of two. All shares of one sum have the same grid."""

    @classmethod
    def of(cls, sd: float, least_sd: float | None = None) -> "Noise":
        """Noise whose grid is about a thousandth of ``least_sd``, the smallest SD among the shares of a sum."""
        return cls(sd, 2.0 ** (math.floor(math.log2(least_sd or sd)) - 10))


def noised(values: Array, noise: Noise) -> Array:
    """``values`` plus Gaussian noise from the operating system's cryptographic source, never from a seed."""
    noisy = values + noise.sd * _standard_normal(values.shape)
    # The last bits of a floating-point sum can tell what the noise was added to (Mironov 2012). So the sum is rounded.
    # Adding 0 turns -0 into 0, whose sign would tell too.
    return np.rint(noisy / noise.grid) * noise.grid + 0.0


def _standard_normal(shape: tuple[int, ...]) -> Array:
    """Gaussian draws by the Box-Muller transform, each from two uniform numbers of 53 random bits."""
    words = np.frombuffer(token_bytes(2 * 8 * _DRAWS * math.prod(shape)), np.uint64)
    bits = words >> np.uint64(64 - 53)
    for_radius, for_angle = (bits.reshape(2, _DRAWS, *shape) + 1) / 2.0**53
    draws = np.sqrt(-2 * np.log(for_radius)) * np.cos(2 * np.pi * for_angle)
    noise: Array = draws.sum(axis=0) / math.sqrt(_DRAWS)
    return noise
