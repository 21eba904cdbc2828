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
    """The largest μ that is (ε, δ)-private, by the exact condition of Balle and Wang (2018)."""
    low, high = 1e-9, 1e3
    for _ in range(60):
        mu = math.sqrt(low * high)
        above, below = (math.erfc((epsilon / mu + sign * mu / 2) / math.sqrt(2)) / 2 for sign in (-1, 1))
        low, high = (mu, high) if above - math.exp(epsilon) * below <= delta else (low, mu)
    return low


def noised(values: Array, sd: float) -> Array:
    """``values`` plus Gaussian noise from the operating system's cryptographic source, never from a seed."""
    bits = np.frombuffer(token_bytes(16 * _DRAWS * values.size), np.uint64) >> np.uint64(11)
    radius, angle = (bits.reshape(2, _DRAWS, *values.shape) + 1) / 2.0**53
    noise = (np.sqrt(-2 * np.log(radius)) * np.cos(2 * np.pi * angle)).sum(axis=0) / math.sqrt(_DRAWS)
    # The last bits of a floating-point sum can tell what the noise was added to (Mironov 2012), so they are dropped.
    grid = 2.0 ** (math.floor(math.log2(sd)) - 10)
    return np.rint((values + sd * noise) / grid) * grid + 0.0
