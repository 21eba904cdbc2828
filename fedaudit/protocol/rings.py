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
_DITHER_SD = 2.33
"""The SD of the Gaussian noise that a value gets before it is rounded, in steps of its ring.

A total then depends on where each share lay between two steps only by terms of about exp(−π² · SD² / 2), or 10⁻¹².
"""
_ERROR_SD = math.sqrt(_DITHER_SD**2 + 1 / 12)
"""That of the noise and the rounding together."""
_ROOM_FOR_ERRORS = 8
"""A ring holds a total that is so many SDs off."""
_LARGEST_EXPONENT = 950
"""Whatever the bound, a step and its inverse stay under 2 to this power, so that they and the span are floats."""
_BLOCK = 8192
"""Values that are worked on at a time, so that they stay in the processor's cache."""


class Ring(Protocol):
    """A way to write real numbers as integers modulo a power of two.

    A value that is too large wraps around, so the total does not show whose it was. An error would tell the
    coordinator whether a site's value is above a bound of its choosing.
    """

    bytes_each: int
    """What an element takes on the wire."""
    mask_bytes: int
    """How many random bytes mask an element."""
    word: str
    """The type of the words into which those bytes are cut."""
    resolution: float
    """The gap between neighbouring elements."""
    span: float
    """Values that differ by this much are the same element."""

    def embed(self, values: Floats) -> Elements:
        """The element that is nearest to each value."""
        ...

    def read(self, total: Elements) -> Floats: ...
    def to_bytes(self, elements: Elements) -> bytes: ...
    def from_bytes(self, data: bytes) -> Elements: ...


class BoundedRing:
    """The integers modulo 2⁶⁴ or a lower power of 256, scaled to hold ``terms`` values of at most ``bound``.

    It takes the fewest bytes that keep the SD of a total's error within ``tolerance``, and at most 8.

    Values are always rounded and blurred as for 2⁶⁴, and a smaller ring only leaves out the highest bytes. So its
    total tells no more than that of a ring of 8 bytes with a larger bound, which a coordinator may ask for as well.
    """

    def __init__(self, bound: float, terms: int, tolerance: float = 0) -> None:
        # The sum stays within a quarter of the ring, which leaves one bit for the sign and a quarter for its error.
        whole_bits = math.ceil(math.log2(bound) + math.log2(terms)) + 2
        error_in_steps = _ERROR_SD * math.sqrt(terms)
        for size in range(1, 9):
            exponent = min(max(whole_bits - 8 * size, -_LARGEST_EXPONENT), _LARGEST_EXPONENT)
            self.resolution = math.ldexp(1, exponent)
            has_room = _ROOM_FOR_ERRORS * error_in_steps <= 256**size / 4
            if has_room and error_in_steps * self.resolution <= tolerance:
                break
        self.bytes_each = size
        self.mask_bytes = 4 if size <= 4 else 8
        self.word = f"<u{self.mask_bytes}"
        self.span = 2.0**64 * self.resolution

    def embed(self, values: Floats) -> Elements:
        with np.errstate(over="ignore"):
            scaled = np.rint(values * (1 / self.resolution))
        if np.abs(scaled).max(initial=0) >= 2.0**63:
            # Any float that is large enough to overflow is a multiple of 2⁶⁴.
            scaled = np.nan_to_num(scaled, posinf=0, neginf=0)
            scaled -= 2.0**64 * np.rint(scaled / 2.0**64)
            scaled[scaled == 2.0**63] = -(2.0**63)
        return scaled.astype(np.int64).astype(self.word)

    def read(self, total: Elements) -> Floats:
        # The bytes of a word that are no part of the ring are shifted out. Shifting back copies the sign.
        unused_bits = 8 * (self.mask_bytes - self.bytes_each)
        signed = (total << unused_bits).view(f"<i{self.mask_bytes}") >> unused_bits
        return signed * self.resolution

    def to_bytes(self, elements: Elements) -> bytes:
        """The lowest bytes of all elements, then their second bytes, and so on."""
        digits = elements.astype(self.word, copy=False).view(np.uint8).reshape(-1, self.mask_bytes)
        return np.ascontiguousarray(digits.T[: self.bytes_each]).tobytes()

    def from_bytes(self, data: bytes) -> Elements:
        places = np.frombuffer(data, np.uint8).reshape(self.bytes_each, -1)
        digits = np.zeros((places.shape[1], self.mask_bytes), np.uint8)
        for place, of_all_elements in enumerate(places):
            digits[:, place] = of_all_elements
        return digits.view(self.word).ravel()


class WideRing:
    """The integers modulo 2²⁵⁶, half of whose bits follow the point: for values whose size nobody knows yet.

    An element is eight 32-bit digits, lowest first, each held in 64 bits so that carrying can wait.
    """

    bytes_each = 32
    mask_bytes = 32
    word = "<u4"
    resolution = 2.0**-128
    span = 2.0**128
    _WORTH = 2.0 ** (32 * np.arange(8) - 128)
    """What a 1 in each digit stands for."""

    def embed(self, values: Floats) -> Elements:
        if np.abs(values).max(initial=0) >= self.span:
            values = np.fmod(values, self.span)
        # How many times each digit's worth goes into a value, less what the higher digits hold of that. It is exact.
        digits = (1 / self._WORTH)[:, None] * values
        np.rint(digits, out=digits)
        digits[:-1] -= 2.0**32 * digits[1:]
        return digits.T.astype(np.int64, order="C")

    def read(self, total: Elements) -> Floats:
        is_negative = self._carried(total)[:, -1] >> 31
        sign = np.where(is_negative, -1, 1)
        digits_of_size = self._carried(total * sign[:, None])
        return sign * (digits_of_size * self._WORTH).sum(axis=1)

    def to_bytes(self, elements: Elements) -> bytes:
        return self._carried(elements).tobytes()

    def from_bytes(self, data: bytes) -> Elements:
        return np.frombuffer(data, "<u4").astype(np.int64).reshape(-1, 8)

    @staticmethod
    def _carried(elements: Elements) -> Elements:
        """The same elements, with every digit between 0 and 2³² − 1."""
        digits = np.empty(elements.shape, "<u4")
        for start in range(0, len(elements), _BLOCK):
            places = elements[start : start + _BLOCK].T.copy()
            for place in range(7):
                places[place + 1] += places[place] >> 32
            digits[start : start + _BLOCK] = places.T  # which keeps the lowest 32 bits
        return digits


def embed_blurred(ring: Ring, values: Floats, rng: np.random.Generator) -> Elements:
    """Embed the values with two kinds of noise. Counts and zeros stay exact, unless the ring's step is over 1.

    The *blur* fills the digits that a float leaves empty. A large group's sum is rounded more coarsely than one
    person's, so the last digits of their exact total would be that person's alone. And a share that is far too large
    for the ring would wrap around to zero.

    The *dither* hides the rounding to the ring's step, which a coordinator can make as coarse as it likes. If it asked
    for many multiples of one sum, each share's rounding errors would form a sawtooth whose period gives that share.
    Noise that is added after the rounding averages out, and leaves the sawtooth.
    """
    if len(values) <= _BLOCK:
        return _embed_block(ring, values, rng)
    starts = range(0, len(values), _BLOCK)
    return np.concatenate([_embed_block(ring, values[start : start + _BLOCK], rng) for start in starts])


def _embed_block(ring: Ring, values: Floats, rng: np.random.Generator) -> Elements:
    sizes = np.abs(values)
    blur = np.minimum(BLUR * sizes, ring.span)
    dither = _lost_in_rounding(values, ring.resolution)
    dither += _DITHER_SD * ring.resolution * rng.standard_normal(len(values))
    if ring.resolution <= 1:
        is_count = (values == np.rint(values)) & (sizes < _MOST_COUNT)
        blur[is_count] = 0
        dither[is_count] = 0

    elements = ring.embed(values)
    while blur.max(initial=0) > 2.0**_FILLED_BITS * ring.resolution:
        elements += ring.embed(_uniform(blur, rng))
        blur *= 2.0**-_FILLED_BITS
    elements += ring.embed(_uniform(blur, rng) + dither)
    return elements


def _lost_in_rounding(values: Floats, step: float) -> Floats:
    """Each value less the nearest multiple of ``step``, which is a power of two."""
    always_a_multiple = 2.0**53 * step
    in_steps = values.clip(-always_a_multiple, always_a_multiple) * (1 / step)
    return (in_steps - np.rint(in_steps)) * step


def _uniform(limits: Floats, rng: np.random.Generator) -> Floats:
    """A draw between ±limit for each limit."""
    return limits * (rng.bit_generator.random_raw(len(limits)).view(np.int64) * 2.0**-63)


def ring_for(request: Request) -> Ring:
    """The ring in which a masked sum is taken: a small one if the request knows a bound."""
    return BoundedRing(request.bound, len(request.sites), request.tolerance) if request.bound else WideRing()
