"""The Gaussian mechanism.

Its strength μ is the sensitivity over the noise's SD. Any sequence of such mechanisms, however adaptively chosen,
is as private as one whose μ² is their sum (Dong, Roth and Su 2022; Smith and Thakurta 2022).
"""

import math
import secrets

import numpy as np

from fedaudit.core.wire import Array


def strength(epsilon: float, delta: float) -> float:
    """The largest μ that is (ε, δ)-private, by the exact condition of Balle and Wang (2018)."""
    low, high = 1e-9, 1e3
    for _ in range(60):
        mu = math.sqrt(low * high)
        above, below = (math.erfc((epsilon / mu + sign * mu / 2) / math.sqrt(2)) / 2 for sign in (-1, 1))
        low, high = (mu, high) if above - math.exp(epsilon) * below <= delta else (low, mu)
    return low


def noised(values: Array, sd: float) -> Array:
    """``values`` plus Gaussian noise from the operating system's cryptographic source, never from a seed."""
    bits = np.frombuffer(secrets.token_bytes(16 * values.size), np.uint64).reshape(2, *values.shape) >> np.uint64(11)
    radius, angle = (bits + 1) / 2.0**53
    noise = np.sqrt(-2 * np.log(radius)) * np.cos(2 * np.pi * angle)
    # The last bits of a floating-point sum can tell what the noise was added to (Mironov 2012), so they are dropped.
    grid = 2.0 ** (math.floor(math.log2(sd)) - 10)
    return np.rint((values + sd * noise) / grid) * grid + 0.0
