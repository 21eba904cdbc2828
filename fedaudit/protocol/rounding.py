"""Keeping floating-point arithmetic from doing what an affine map cannot.

With a coordinator's numbers, rounding is a tool: adding 2⁵² turns values into whole numbers, and an overflow silences
all but the smallest group in a sum. So those numbers are bounded, and whatever was rounded gets secret noise that is a
few times larger than the rounding error. In an honest run it changes about the fifteenth digit.
"""

import numpy as np

from fedaudit.protocol.wire import Array

BLUR = 2.0**-50
"""Four to eight times the gap between neighbouring floats, as a share of their size."""
_LIMIT_EXPONENTS = (130, 230)
"""The limit on a view's values lies between these powers of two.

Honest views stay far under the first, and no statistic overflows under the second.
"""


def blurred(deviations: Array, origin: Array, rng: np.random.Generator) -> Array:
    """The deviations, with noise in the last digits of ``origin + deviations``. A constant column stays constant."""
    # One array is changed in place, since a view can fill much of a node's memory.
    noise = np.abs(deviations)
    noise += np.abs(origin) * deviations.any(axis=0)
    noise *= rng.uniform(-BLUR, BLUR, noise.shape)
    noise += deviations
    return noise


def is_out_of_range(values: Array, rng: np.random.Generator) -> bool:
    """Whether any value is too large, or is no number.

    The limit is drawn anew for each view, so that the outcome says next to nothing about the values' size.
    """
    limit = 2 ** rng.uniform(*_LIMIT_EXPONENTS)
    return not np.abs(values).max(initial=0) < limit
