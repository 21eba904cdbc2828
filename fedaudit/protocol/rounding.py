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
_BLOCK = 2**15
"""About so many values are blurred at a time, so that they stay in the processor's cache."""


def blur(deviations: Array, origin: Array, rng: np.random.Generator) -> None:
    """Add noise in the last digits of ``origin + deviations`` to the deviations. A constant column stays constant."""
    size_of_origin = np.abs(origin) * deviations.any(axis=0)
    rows = max(_BLOCK // max(deviations.shape[1], 1), 1)
    for start in range(0, len(deviations), rows):
        block = deviations[start : start + rows]
        noise = np.abs(block)
        noise += size_of_origin
        noise *= _uniform(BLUR, block.size, rng).reshape(block.shape)
        block += noise


def _uniform(limit: float, count: int, rng: np.random.Generator) -> Array:
    """Draws between ±limit, of 32 random bits each. ``rng.uniform`` takes several times as long."""
    integers = rng.bit_generator.random_raw(count // 2 + 1).view(np.int32)[:count]
    return np.multiply(integers, limit / 2**31, dtype=np.float64)


def is_out_of_range(values: Array, rng: np.random.Generator) -> bool:
    """Whether any value is too large, or is no number.

    The limit is drawn anew for each view, so that the outcome says next to nothing about the values' size.
    """
    limit = 2 ** rng.uniform(*_LIMIT_EXPONENTS)
    return not (-limit < values.min(initial=0) and values.max(initial=0) < limit)
