"""What a step may do to the features in exact mode. It is data and not code, so it can only be affine."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from fedaudit.protocol.wire import Array, Malformed

_PIECE = 2**20
"""Up to so many values are mapped at once."""


@dataclass(frozen=True)
class Affine:
    """y = x · A + z · slopes + offset, for features x and covariates z. The first four fields make up A, in turn.

    A field that is None is left out.

    Examples
    --------
    >>> double_and_shift = Affine(scale=np.array([2.0]), offset=np.array([1.0]))
    >>> double_and_shift(np.array([[3.0]]), np.empty((1, 0)))
    array([[7.]])
    """

    scale: Array | None = None
    """A factor for each column."""
    kept: NDArray[np.bool_] | None = None
    """The columns that stay."""
    matrix: Array | None = None
    """A row for each column that goes in, and a column for each that comes out."""
    update: tuple[Array, Array] | None = None
    """U and V of x + x · U · V, for a change in a few directions of wide features."""
    slopes: Array | None = None
    """A row for each column of the step's covariates."""
    offset: Array | None = None
    """A number for each column that comes out."""
    keeps_weight: bool = True
    """False if the map was fitted at this site, and shrinks its features until a pooled sum hardly holds them."""

    def linear(self, x: Array, z: Array) -> Array:
        """The map without its offset, for rows of features x and of covariates z."""
        if self.slopes is None or x.size <= _PIECE:
            return self._linear(x, z)
        # A few rows at a time, since each term of wide rows would fill much of a node's memory.
        y = np.empty((len(x), self.slopes.shape[1]))
        rows = max(_PIECE // x.shape[1], 1)
        for start in range(0, len(x), rows):
            piece = slice(start, start + rows)
            y[piece] = self._linear(x[piece], z[piece])
        return y

    def _linear(self, x: Array, z: Array) -> Array:
        if self.scale is not None:
            x = x * self.scale
        if self.kept is not None and not self.kept.all():
            x = x.compress(self.kept, axis=-1)
        if self.matrix is not None:
            x = x @ self.matrix
        if self.update is not None:
            u, v = self.update
            x = x + x @ u @ v
        if self.slopes is not None:
            with_covariates = z @ self.slopes
            with_covariates += x
            x = with_covariates
        return x

    def __call__(self, x: Array, z: Array) -> Array:
        y = self.linear(x, z)
        if self.offset is None:
            return y
        if y is x:
            return x + self.offset
        y += self.offset  # in place, since wide rows fill much of a node's memory
        return y


def require_shape(array: Array, *shape: int) -> None:
    """Raise ``Malformed`` for another shape. NumPy would broadcast it, and compute what the gate has not judged."""
    if array.shape != shape:
        raise Malformed(f"an array has the shape {array.shape}, and needs {shape}")
