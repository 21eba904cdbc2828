"""Keeping floating-point arithmetic from doing what an affine map cannot.

With a coordinator's numbers, rounding is a tool: adding 2⁵² turns values into whole numbers, and an overflow silences
all but the smallest group in a sum. So those numbers are bounded, and whatever was rounded gets secret noise that is a
few times larger than the rounding error. In an honest run it changes about the fifteenth digit.
"""

import numpy as np

from fedaudit.protocol.wire import Array

BLUR = 2.0**-50
"""Four to eight times the gap between neighbouring floats, as a share of their size."""
_LIMITS = 130, 230
"""Powers of two. Honest views stay far under the first, and no statistic overflows under the second."""


def blurred(deviations: Array, origin: Array, rng: np.random.Generator) -> Array:
    """With noise in the last digits of ``origin + deviations``. A constant column stays exactly constant."""
    noise = np.abs(deviations)
    noise += np.abs(origin) * deviations.any(axis=0)
    noise *= rng.uniform(-BLUR, BLUR, noise.shape)
    noise += deviations
    return noise


def is_out_of_range(values: Array, rng: np.random.Generator) -> bool:
    """The limit is drawn anew for each view, so that the outcome says next to nothing about the values' size."""
    return not np.abs(values).max(initial=0) < 2 ** rng.uniform(*_LIMITS)
