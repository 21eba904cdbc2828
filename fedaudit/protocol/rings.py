"""Fixed-point rings, in which masks cancel exactly and the order of a sum does not matter."""

import math
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from fedaudit.protocol.registry import Request
from fedaudit.protocol.rounding import BLUR

Floats = NDArray[np.float64]
Elements = NDArray[Any]
"""Members of a ring. They are added and subtracted with NumPy's own operators."""

_MOST_COUNT = 2**32
_FILLED_BITS = 48
"""How many digits of a ring's element one random float is trusted to fill."""


class Ring(Protocol):
    """A way to write real numbers as integers modulo a power of two.

    A value that is too large wraps around, so the total depends on the true sum alone. An error would tell the
    coordinator whether a site's value is above a bound of its choosing.
    """

    bytes_each: int
    word: str
    """The type of an element's digits on the wire."""
    resolution: float
    """The gap between neighbouring elements."""
    span: float
    """Values that differ by this much are the same element."""

    def embed(self, values: Floats) -> Elements: ...
    def read(self, total: Elements) -> Floats: ...
    def to_bytes(self, elements: Elements) -> bytes: ...
    def from_bytes(self, data: bytes) -> Elements: ...


class BoundedRing:
    """The integers modulo 2⁶⁴, scaled to hold ``terms`` values of at most ``bound``."""

    bytes_each = 8
    word = "<u8"

    def __init__(self, bound: float, terms: int) -> None:
        # The sum then stays within ±2⁶², which leaves one bit for the sign and one to spare.
        self._shift = 62 - math.ceil(math.log2(bound) + math.log2(terms))
        self.resolution = math.ldexp(1, -self._shift)
        self.span = 2.0**64 * self.resolution

    def embed(self, values: Floats) -> Elements:
        with np.errstate(over="ignore"):
            scaled = np.rint(np.ldexp(values, self._shift))
        if np.abs(scaled).max(initial=0) >= 2.0**63:
            # Any float that is large enough to overflow is a multiple of 2⁶⁴.
            scaled = np.nan_to_num(scaled, posinf=0, neginf=0)
            scaled -= 2.0**64 * np.rint(scaled / 2.0**64)
            scaled[scaled == 2.0**63] = -(2.0**63)
        return scaled.astype(np.int64).view(np.uint64)

    def read(self, total: Elements) -> Floats:
        return np.ldexp(total.view(np.int64).astype(np.float64), -self._shift)

    def to_bytes(self, elements: Elements) -> bytes:
        return elements.astype("<u8", copy=False).tobytes()

    def from_bytes(self, data: bytes) -> Elements:
        return np.frombuffer(data, "<u8")


class WideRing:
    """The integers modulo 2²⁵⁶, half of whose bits follow the point: for values whose size nobody knows yet.

    An element is eight 32-bit digits, lowest first, each held in 64 bits so that carrying can wait.
    """

    bytes_each = 32
    word = "<u4"
    resolution = 2.0**-128
    span = 2.0**128
    _WORTH = 2.0 ** (32 * np.arange(8) - 128)
    """What a 1 in each digit stands for."""

    def embed(self, values: Floats) -> Elements:
        rest = np.fmod(np.abs(values), 2.0**128)
        digits = np.empty((len(values), 8), np.int64)
        for place in reversed(range(8)):
            digit, rest = np.divmod(rest, self._WORTH[place])
            digits[:, place] = np.copysign(digit, values)
        return digits

    def read(self, total: Elements) -> Floats:
        is_negative = self._carried(total)[:, -1] >> 31
        sign = np.where(is_negative, -1, 1)
        digits_of_size = self._carried(total * sign[:, None])
        return sign * (digits_of_size * self._WORTH).sum(axis=1)

    def to_bytes(self, elements: Elements) -> bytes:
        return self._carried(elements).astype("<u4").tobytes()

    def from_bytes(self, data: bytes) -> Elements:
        return np.frombuffer(data, "<u4").astype(np.int64).reshape(-1, 8)

    @staticmethod
    def _carried(elements: Elements) -> Elements:
        """The same elements, with every digit between 0 and 2³² − 1."""
        digits = elements.copy()
        for place in range(7):
            digits[:, place + 1] += digits[:, place] >> 32
        return digits & 0xFFFFFFFF


def embed_blurred(ring: Ring, values: Floats, rng: np.random.Generator) -> Elements:
    """Embed the values, with noise in the digits that rounding has left empty. Counts and zeros stay exact.

    A large group's sum is rounded more coarsely than one person's. Without the noise, the last digits of their exact
    total would be that person's alone. And a share that is far too large for the ring would wrap around to zero.
    """
    sizes = np.abs(values)
    noise = np.minimum(BLUR * sizes, ring.span) + 4 * ring.resolution
    is_count = (values == np.rint(values)) & (sizes < _MOST_COUNT)
    noise[is_count] = 0
    elements = ring.embed(values)
    while (noise > ring.resolution).any():
        elements = elements + ring.embed(noise * rng.uniform(-1, 1, len(values)))
        noise = np.ldexp(noise, -_FILLED_BITS)
    return elements


def ring_for(request: Request) -> Ring:
    """The ring in which a masked sum is taken: the small one if the request knows a bound."""
    return BoundedRing(request.bound, len(request.sites)) if request.bound else WideRing()
