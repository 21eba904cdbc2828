"""Eigenvectors of a scatter matrix A = XᵀX that is too large to form, from pooled products with it."""

import os
import tempfile
import weakref
from collections.abc import Iterator

import numpy as np

from fedaudit.disclosure.releases import Entries, allow
from fedaudit.federation.federation import Federation
from fedaudit.protocol.affine import require_shape
from fedaudit.protocol.registry import Group, Release, statistic
from fedaudit.protocol.selection import Selection
from fedaudit.protocol.views import View
from fedaudit.protocol.wire import Array, Matrix
from fedaudit.stats.moments import Centred, OfView, Values, allow_triangle, scatter

NARROW = 2000
"""Up to this many features, the scatter matrix itself is summed."""
SPECTRUM_BLOCK = 16
"""The directions in a round when PERMANOVA estimates the spectrum of wider features."""


class Along(OfView):
    block: int
    """The most directions in a round. It tells apart two iterations on the same view."""
    directions: Matrix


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
        self.projected = np.zeros((0, 0))
        """QᵀAQ, which is A within the basis."""
        self.coupling = np.zeros((0, 0))
        """How much of A's image of the last block lies outside the basis."""

    @property
    def exhausted(self) -> bool:
        """Whether the basis spans all the rows, so that its eigenvalues are exact."""
        return self._next_block is not None and self._next_block.shape[1] == 0

    def random_signs(self) -> Array:
        """A block of directions whose entries are ±1."""
        return self._rng.choice([-1.0, 1.0], (self._data.view.width, self._block))

    async def times(self, directions: Array) -> Array:
        """A times ``directions``. It takes one round."""
        query = Along(view=self._data.view, rows=self._data.rows, block=self._block, directions=directions)
        longest = float(np.linalg.norm(directions, axis=0).max())
        bound = self._data.trace * longest
        product = await self._federation.sum(scatter_product, query, bound=2 * bound)
        return product.values

    def outside(self, vectors: Array) -> Array:
        """What remains of ``vectors`` outside the basis."""
        for _ in range(2):  # one pass leaves rounding errors that Lanczos amplifies
            for block in self._basis:
                vectors = vectors - block @ (block.T @ vectors)
        return vectors

    async def extend(self) -> None:
        """Add a block to the basis. The first call takes two rounds, and each later one takes one."""
        if self._next_block is None:
            # Starting from A's image keeps the whole basis within the span of the rows.
            image = await self.times(self.random_signs())
            self._next_block, self._start = _orthonormalized(image, np.linalg.norm(image))
        image = await self.times(self._next_block)
        self._basis.append(self._next_block)

        added = image.shape[1]
        new_columns = np.vstack([block.T @ image for block in self._basis])
        self.projected = np.pad(self.projected, (0, added))
        self.projected[:, -added:] = new_columns
        self.projected[-added:] = new_columns.T
        self._next_block, self.coupling = _orthonormalized(self.outside(image), np.linalg.norm(self.projected))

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
        if self.exhausted:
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
    for _ in range(2):  # as in ``Krylov.outside``
        vectors = vectors - space @ (space.T @ vectors)
    added, _ = _orthonormalized(vectors, scale)
    return np.hstack([space, added])


def _orthonormalized(vectors: Array, scale: np.floating) -> tuple[Array, Array]:
    """An orthonormal basis for ``vectors``, and their coordinates in it.

    Directions that are tiny beside ``scale`` are rounding error, and are left out.
    """
    left, singular_values, right = np.linalg.svd(vectors, full_matrices=False)
    kept = singular_values > 1e-9 * scale
    return left[:, kept], singular_values[kept, None] * right[kept]
