"""The Gaussian mechanism.

Its strength μ is the sensitivity over the noise's SD. Any sequence of such mechanisms, however adaptively chosen,
is as private as one whose μ² is their sum (Smith and Thakurta 2022, arXiv:2210.17520).
"""

import math
from secrets import token_bytes

import numpy as np

from fedaudit.protocol.wire import Array

_DRAWS = 8
"""Summed for each value. One draw from 53 bits ends at 8.6 SD, and an answer beyond that would rule a neighbour out."""


def strength(epsilon: float, delta: float) -> float:
    """The largest μ that is (ε, δ)-private, by the exact condition of Balle and Wang (2018).

    It solves δ = Φ(μ/2 - ε/μ) - exp(ε) Φ(-μ/2 - ε/μ), whose right side grows with μ.
    """
    # Imported here, so that a node in exact mode starts without SciPy.
    from scipy.optimize import brentq
    from scipy.special import ndtr

    def excess_delta(mu: float) -> float:
        return float(ndtr(mu / 2 - epsilon / mu) - math.exp(epsilon) * ndtr(-mu / 2 - epsilon / mu)) - delta

    return float(brentq(excess_delta, 1e-9, 1e3, xtol=1e-24, maxiter=200))


def noised(values: Array, sd: float) -> Array:
    """``values`` plus Gaussian noise from the operating system's cryptographic source, never from a seed."""
    noisy = values + sd * _standard_normal(values.shape)
    # The last bits of a floating-point sum can tell what the noise was added to (Mironov 2012). So the sum is rounded
    # to a power of two that is about a thousandth of the SD. Adding 0 turns -0 into 0, whose sign would tell too.
    grid = 2.0 ** (math.floor(math.log2(sd)) - 10)
    return np.rint(noisy / grid) * grid + 0.0


def _standard_normal(shape: tuple[int, ...]) -> Array:
    """Gaussian draws by the Box-Muller transform, each from two uniform numbers of 53 random bits."""
    words = np.frombuffer(token_bytes(2 * 8 * _DRAWS * math.prod(shape)), np.uint64)
    bits = words >> np.uint64(64 - 53)
    for_radius, for_angle = (bits.reshape(2, _DRAWS, *shape) + 1) / 2.0**53
    draws = np.sqrt(-2 * np.log(for_radius)) * np.cos(2 * np.pi * for_angle)
    noise: Array = draws.sum(axis=0) / math.sqrt(_DRAWS)
    return noise
