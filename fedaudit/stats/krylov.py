"""Eigenvectors of a scatter matrix A = XᵀX that is too large to form, from pooled products with it."""

import math
import os
import tempfile
import weakref
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fedaudit.disclosure.releases import Entries, allow
from fedaudit.federation.federation import Federation
from fedaudit.protocol.affine import require_shape
from fedaudit.protocol.registry import Group, Release, statistic
from fedaudit.protocol.selection import Selection
from fedaudit.protocol.views import View
from fedaudit.protocol.wire import Array, CoarseMatrix
from fedaudit.stats.moments import Centred, OfView, Values, allow_triangle, scatter

NARROW = 2000
"""Up to this many features, the scatter matrix itself is summed."""
SPECTRUM_BLOCK = 16
"""The directions in a round when PERMANOVA estimates the spectrum of wider features."""
_ROUNDING = 1e-12
"""A direction that is this short beside the others is rounding error."""
_ERROR_OF_AN_ENTRY = 1e-3
"""As a share of the error that a whole column of a product may have. It goes into the eigenvalues as it is."""
_REACH_OF_SIGNS = 8
"""By Hoeffding's inequality, random signs have a larger product with a unit vector with a chance under 10⁻¹³."""


class Along(OfView):
    block: int
    """The most directions in a round. It tells apart two iterations on the same view."""
    directions: CoarseMatrix


@statistic(Release.POOLED, is_covariance=True)
def scatter_product(group: Group, query: Along) -> Values:
    """Xᵀ(XQ) for directions Q. Repeated, it discloses the leading components, which show who is in the consortium."""
    require_shape(query.directions, query.view.width, query.directions.shape[1])
    x = group.features(query.view)
    return Values(values=x.products_around_zero(x.times(query.directions)))


def plan_scatter(view: View, rows: Selection, block: int, rounds: int) -> Entries:
    """The matrix or products with it. A wide view may turn out narrow, once its constant columns are dropped."""
    yield allow_triangle(scatter, view, rows, width=min(view.width, NARROW))
    if view.width > NARROW:
        yield allow(scatter_product, {"values": (view.width, block)}, times=rounds, view=view, rows=rows, block=block)


class _Basis:
    """Blocks of directions in a nameless temporary file. At 89,676 features, each takes 23 MB."""

    def __init__(self) -> None:
        self._file = tempfile.TemporaryFile()  # noqa: SIM115
        self._shapes: list[tuple[int, ...]] = []
        weakref.finalize(self, self._file.close)

    def append(self, block: Array) -> None:
        self._file.seek(0, os.SEEK_END)
        self._file.write(np.ascontiguousarray(block).data)
        self._shapes.append(block.shape)

    def __len__(self) -> int:
        return len(self._shapes)

    def __iter__(self) -> Iterator[Array]:
        self._file.seek(0)
        for shape in self._shapes:
            block = np.empty(shape)
            self._file.readinto(block.data)
            yield block


class Krylov:
    """Block Lanczos with full reorthogonalization.

    It grows an orthonormal basis Q by one block of directions in each round. The eigenpairs of the small matrix QᵀAQ
    then approach the leading ones of A. SciPy's solvers call for each product and wait for it, so they could not share
    their rounds with the other analyses.

    Directions and products are nearly all of a wide audit's bytes. So each round has a *tolerance*, the length that
    the error in a column of the product may have, and both travel with only the digits that this calls for.

    Parameters
    ----------
    federation
        The consortium that multiplies by A.
    data
        The centred features X.
    block
        The most directions in a block.

    References
    ----------
    Golub and Van Loan (2013). Matrix Computations, 4th edition, chapter 10.
    """

    def __init__(self, federation: Federation, data: Centred, block: int) -> None:
        self._federation = federation
        self._data = data
        self._block = block
        self._rng = np.random.default_rng(federation.study.seed)
        self._basis = _Basis()
        self._next_block: Array | None = None
        self._start = np.zeros((0, 0))
        """A times the first random signs, within the first block."""
        self._norm = data.trace
        """About the root of Σλ², by which A multiplies the error in a direction's entries."""
        self.projected = np.zeros((0, 0))
        """QᵀAQ, which is A within the basis."""
        self.coupling = np.zeros((0, 0))
        """How much of A's image of the last block lies outside the basis."""

    @property
    def exhausted(self) -> bool:
        """Whether A leads nowhere outside the basis, so that its eigenvalues are exact but for the tolerance."""
        return self._next_block is not None and self._next_block.shape[1] == 0

    @property
    def mean_eigenvalue(self) -> float:
        """Over as many directions as the rows can span."""
        return self._data.trace / min(self._data.n, self._data.view.width)

    def _random_signs(self) -> Array:
        """A block of directions whose entries are ±1."""
        return self._rng.choice([-1.0, 1.0], (self._data.view.width, self._block))

    async def begin(self, tolerance: float) -> Array:
        """Find the first block, in one round. It returns a rough guess at as many leading eigenvalues."""
        # Starting from A's image keeps the whole basis within the span of the rows.
        signs = self._random_signs().astype(np.int8)
        image = await self._product(signs, _REACH_OF_SIGNS, tolerance * self._length_of_signs)
        self._norm = float(np.linalg.norm(image)) / math.sqrt(self._block)
        self._next_block, self._start = _orthonormalized(image, _ROUNDING * np.linalg.norm(image))
        return np.linalg.norm(self._start, axis=1) / math.sqrt(self._block)

    async def extend(self, tolerance: float) -> None:
        """Add a block to the basis, in one round."""
        block = self._next_block
        assert block is not None, "begin comes first"
        sent, image = await self.times(block, tolerance)
        self._basis.append(block)

        added = block.shape[1]
        known = len(self.projected)
        rounding = sent - block
        within = np.vstack([earlier.T @ image for earlier in self._basis])
        rounding_within = np.vstack([earlier.T @ rounding for earlier in self._basis])
        # The image is that of the rounded block. To first order, QᵀA · rounding is known, and is taken off.
        new_columns = within.copy()
        new_columns[:known] -= np.hstack([self.projected, within[:known]]) @ rounding_within
        new_columns[known:] -= image.T @ rounding
        self.projected = np.pad(self.projected, (0, added))
        self.projected[:, -added:] = new_columns
        self.projected[-added:] = new_columns.T

        # This is the second pass, without which Lanczos would amplify the rounding errors of the first.
        remainder = self.outside(image - self.expand(within))
        negligible = max(_ROUNDING * float(np.linalg.norm(self.projected)), tolerance)
        self._next_block, self.coupling = _orthonormalized(remainder, negligible)

    async def times(self, directions: Array, tolerance: float) -> tuple[Array, Array]:
        """The directions, of about unit length, as they were rounded, and A times those. It takes one round."""
        multiples, units = _rounded(directions, tolerance / self._norm)
        # The sites multiply by the multiples, so their products are 1 / units times as large.
        reach = float(np.linalg.norm(multiples.astype(np.float64), axis=0).max())
        product = await self._product(multiples, reach, tolerance / units.max())
        return multiples * units, product * units

    async def probe(self, tolerance: float) -> tuple[Array, Array]:
        """New random signs without their part in the basis, and A times those. It takes one round."""
        tolerance *= self._length_of_signs
        probes = self.outside(self._random_signs())
        multiples, units = _rounded(probes, tolerance / self._norm)
        image = await self._product(multiples, _REACH_OF_SIGNS / units.min(), tolerance / units.max())
        return probes, units * image

    @property
    def _length_of_signs(self) -> float:
        """That of their part within the span of the rows. A sees no other."""
        return math.sqrt(min(self._data.n, self._data.view.width))

    async def _product(self, directions: NDArray[Any], reach: float, tolerance: float) -> Array:
        """A times the directions, none of which has a larger product than ``reach`` with a row of A of unit length."""
        data = self._data
        longest_row = math.sqrt(data.column_squares * data.trace)  # by the inequality of Cauchy and Schwarz
        product = await self._federation.sum(
            scatter_product,
            Along(view=data.view, rows=data.rows, block=self._block, directions=directions),
            bound=reach * longest_row / len(self._federation.sizes(data.rows)),
            tolerance=_ERROR_OF_AN_ENTRY * tolerance,
        )
        return product.values

    def outside(self, vectors: Array) -> Array:
        """What remains of ``vectors`` outside the basis."""
        remainder = vectors.copy()
        for block in self._basis:
            remainder -= block @ (block.T @ remainder)
        return remainder

    def eigen(self, count: int) -> tuple[Array, Array, Array]:
        """The ``count`` largest eigenvalues, their vectors within the basis, and ‖Av − λv‖ / λ for each."""
        values, vectors = leading_eigenpairs(self.projected, count)
        in_last_block = vectors[-self.coupling.shape[1] :]
        residuals = np.linalg.norm(self.coupling @ in_last_block, axis=0) / values
        return values, vectors, residuals

    def root_times_signs(self, count: int) -> Array:
        """A^½ times up to ``count`` columns of the random signs G that began the basis. It is found as A^−½ · AG."""
        values, vectors = np.linalg.eigh(self.projected)
        kept = values > 1e-10 * values[-1]
        root = vectors[:, kept] / values[kept] ** 0.25
        return self.expand(root @ (root[: len(self._start)].T @ self._start[:, :count]))

    def eigen_without_signs(self, converged: int, signs: int, count: int) -> tuple[Array, Array]:
        """Up to ``count`` approximate eigenpairs, of which none depends on the first ``signs`` columns of random signs.

        The ``converged`` leading ones depend on no signs. The others are sought only where the other signs lead.
        """
        spans_the_rows = len(self.projected) >= self._data.n - 1
        if self.exhausted or spans_the_rows:
            return leading_eigenpairs(self.projected, count)
        reached = self._reached_from(self._start[:, signs:])
        _, approximate = leading_eigenpairs(reached.T @ self.projected @ reached, reached.shape[1])
        _, leading = leading_eigenpairs(self.projected, converged)
        space = _extended(leading, reached @ approximate[:, converged:])
        values, vectors = leading_eigenpairs(space.T @ self.projected @ space, count)
        return values, space @ vectors

    def _reached_from(self, start: Array) -> Array:
        """The part of the basis that the iteration would have found from these vectors of the first block alone."""
        block = np.pad(start, ((0, len(self.projected) - len(start)), (0, 0)))
        space = block[:, :0]
        for _ in range(len(self._basis)):
            known = space.shape[1]
            space = _extended(space, block)
            block = self.projected @ space[:, known:]
        return space

    def expand(self, vectors: Array) -> Array:
        """Vectors within the basis, as directions among the features."""
        directions = np.zeros((self._data.view.width, vectors.shape[1]))
        start = 0
        for block in self._basis:
            end = start + block.shape[1]
            directions += block @ vectors[start:end]
            start = end
        return directions


def leading_eigenpairs(matrix: Array, count: int) -> tuple[Array, Array]:
    """The ``count`` largest eigenvalues of a symmetric matrix, largest first, and their vectors as columns."""
    values, vectors = np.linalg.eigh(matrix)
    return values[::-1][:count], vectors[:, ::-1][:, :count]


def _extended(space: Array, vectors: Array) -> Array:
    """The orthonormal columns of ``space``, and after them those that it takes to span ``vectors`` too."""
    scale = np.linalg.norm(vectors)
    for _ in range(2):  # one pass leaves rounding errors
        vectors = vectors - space @ (space.T @ vectors)
    added, _ = _orthonormalized(vectors, 1e-9 * scale)
    return np.hstack([space, added])


def _orthonormalized(vectors: Array, negligible: float | np.floating) -> tuple[Array, Array]:
    """An orthonormal basis for ``vectors``, and their coordinates in it, without directions of negligible length."""
    left, singular_values, right = np.linalg.svd(vectors, full_matrices=False)
    kept = singular_values > negligible
    return left[:, kept], singular_values[kept, None] * right[kept]


def _rounded(directions: Array, error: float) -> tuple[NDArray[Any], Array]:
    """The directions as multiples of a unit for each, in the fewest bytes that give at most this SD of the error."""
    largest = np.abs(directions).max(axis=0)
    for whole_numbers in (np.int8, np.int16):
        units = largest / np.iinfo(whole_numbers).max
        if units.min() > 0 and units.max() / math.sqrt(12) <= error:
            return np.rint(directions / units).astype(whole_numbers), units
    is_single_enough = largest.max() * np.finfo(np.float32).eps <= error
    return directions.astype(np.float32 if is_single_enough else np.float64), np.ones(len(largest))


def shortened(weights: Array) -> NDArray[Any]:
    """Weights of features as they are sent. Those that rest on Lanczos have four good digits, so 32 bits hold them."""
    return weights.astype(np.float32 if len(weights) > NARROW else np.float64, order="C")
