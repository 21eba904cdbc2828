"""Means and covariances: all that a statistic or a step is handed of a group of people."""

import math

import numpy as np
from numpy.typing import NDArray

from fedaudit.protocol.wire import Array

_BLOCK = 256
"""The most rows that one rotation mixes. Its cost grows with the cube of that."""


class Moments:
    """The count, the mean and the centred second moments of some columns. No method returns a row.

    Parameters
    ----------
    mean
        The mean of each column.
    factor
        Any matrix F with a row for each person, such that FᵀF is the scatter around the mean. At a node its rows are
        mixed, and are nobody's own.

    Attributes
    ----------
    n : int
        The number of people.
    mean : array
        The mean of each column.

    Examples
    --------
    >>> moments = Moments.of(np.array([[1.0, 10.0], [3.0, 10.0]]))
    >>> moments.n, moments.mean.tolist(), moments.squares().tolist()
    (2, [2.0, 10.0], [2.0, 0.0])
    """

    def __init__(self, mean: Array, factor: Array) -> None:
        self.n = len(factor)
        self.mean = mean
        self._factor = factor

    @classmethod
    def of(cls, rows: Array, origin: Array | float = 0.0) -> "Moments":
        """The moments of the values ``origin + rows``, where ``rows`` has a row for each person."""
        mean, deviations = centred(rows)
        return cls(origin + mean, deviations)

    @classmethod
    def of_some(cls, rows: Array, chosen: NDArray[np.bool_], origin: Array) -> "Moments":
        """The same as ``of(rows[chosen], origin)``, with one copy of the rows in place of two."""
        deviations = rows[chosen]
        mean = _centre(deviations)
        return cls(origin + mean, deviations)

    @property
    def total(self) -> Array:
        """Σx in each column."""
        return self.n * self.mean

    def squares(self, centre: Array | float | None = None) -> Array:
        """Σ(x − c)² in each column, by default around the mean."""
        around_mean = np.einsum("ij,ij->j", self._factor, self._factor)
        if centre is None:
            return around_mean
        return around_mean + self.n * (self.mean - centre) ** 2

    def products(self, other: "Moments") -> Array:
        """Σ(x − x̄)(y − ȳ)ᵀ with other columns y of the same people."""
        return self._factor.T @ other._factor

    def products_around_zero(self, other: "Moments") -> Array:
        """Σxyᵀ with other columns y of the same people."""
        products = self.products(other)
        products += np.outer(self.total, other.mean)
        return products

    def scatter_norm(self) -> float:
        """The sum of the squared entries of Σxxᵀ."""
        along_mean = self._factor @ self.mean
        from_mean = 2 * self.n * along_mean @ along_mean + (self.n * self.mean @ self.mean) ** 2
        return scatter_norm(self._factor) + float(from_mean)

    def beside(self, other: "Moments") -> "Moments":
        """The moments of these columns, followed by other columns of the same people."""
        return Moments(np.concatenate([self.mean, other.mean]), np.hstack([self._factor, other._factor]))

    def axes(self) -> Array:
        """A matrix A, of fewer rows than people, such that AᵀA is the scatter around the mean.

        Its rows are the principal axes of the correlations, turned towards one fixed direction. So they follow from
        the scatter, and tell no more than it does.
        """
        lengths = np.sqrt(self.squares())
        _, sizes, axes = np.linalg.svd(self._factor / np.where(lengths > 0, lengths, 1), full_matrices=False)
        sizes[sizes <= 1e-9 * sizes[0]] = 0  # the axes of rounding errors would depend on the factor
        signs = np.sign(axes @ np.random.default_rng(0).normal(size=len(lengths)))
        scaled = (signs * sizes)[:, None] * axes * lengths
        return np.where(scaled == 0, 0, scaled)[: self.n - 1]  # a zero must not keep a sign

    def times(self, matrix: Array) -> "Moments":
        """The moments of x · matrix."""
        return Moments(self.mean @ matrix, self._factor @ matrix)

    def __sub__(self, other: "Moments") -> "Moments":
        """The moments of x − y, for other columns y of the same people."""
        return Moments(self.mean - other.mean, self._factor - other._factor)


def scatter_norm(rows: Array) -> float:
    """The sum of the squared entries of Σxxᵀ over these rows, without forming it where it is the larger matrix."""
    inner = rows @ rows.T if len(rows) < rows.shape[1] else rows.T @ rows
    return float(np.vdot(inner, inner))


def centred(rows: Array) -> tuple[Array, Array]:
    """The mean, and each row's deviation from it. A constant column's deviations are exactly zero."""
    deviations = np.array(rows, dtype=np.float64)
    return _centre(deviations), deviations


def _centre(rows: Array) -> Array:
    """Take the mean off the rows, in place, and return it."""
    first = rows[0].copy()
    rows -= first
    shift = rows.sum(axis=0) / len(rows)
    rows -= shift
    return first + shift


class Mixing:
    """A secret rotation of the rows within each cell. It keeps each cell's moments, and nothing else of its rows."""

    def __init__(self, cells: NDArray[np.intp], rng: np.random.Generator) -> None:
        """``cells`` has the number of each person's cell."""
        self._blocks = []
        for cell in np.unique(cells):
            people = rng.permutation(np.flatnonzero(cells == cell))
            for block in np.array_split(people, math.ceil(len(people) / _BLOCK)):
                self._blocks.append((block, _rotation(len(block), rng)))

    def of(self, rows: Array) -> tuple[Array, Array]:
        """The mean of all rows, and the mixed deviations from it."""
        origin, deviations = centred(rows)
        for block, rotation in self._blocks:
            within = deviations[block]
            mean = _centre(within)
            mixed = rotation @ within
            mixed += mean
            deviations[block] = mixed
        return origin, deviations


def _rotation(n: int, rng: np.random.Generator) -> Array:
    """A random rotation of the vectors of length n that sum to zero."""

    def basis() -> Array:
        spanning = np.column_stack([np.ones(n), rng.normal(size=(n, n - 1))])
        orthonormal, triangle = np.linalg.qr(spanning)
        return (orthonormal * np.sign(np.diag(triangle)))[:, 1:]

    return basis() @ basis().T
