"""Eigenvectors of a scatter matrix A = XᵀX that is too large to form, from pooled products with it."""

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
        self._file.seek(0, 2)
        self._file.write(np.ascontiguousarray(block).data)
        self._shapes.append(block.shape)

    def __iter__(self) -> Iterator[Array]:
        self._file.seek(0)
        for shape in self._shapes:
            self._file.readinto((block := np.empty(shape)).data)
            yield block


class Krylov:
    """Block Lanczos with full reorthogonalization. Each ``extend`` takes one round."""

    def __init__(self, federation: Federation, data: Centred, block: int) -> None:
        self._federation, self._data, self._block = federation, data, block
        self._rng = np.random.default_rng(federation.study.seed)
        self._basis = _Basis()
        self._next: Array | None = None
        self.projected = np.zeros((0, 0))
        """A, within the basis."""
        self.coupling = np.zeros((0, 0))
        """How much of A's image of the last block lies outside the basis."""

    @property
    def exhausted(self) -> bool:
        """The basis spans all the rows, so its eigenvalues are exact."""
        return self._next is not None and self._next.shape[1] == 0

    def signs(self) -> Array:
        return self._rng.choice([-1.0, 1.0], (self._data.view.width, self._block))

    async def times(self, directions: Array) -> Array:
        """A times ``directions``."""
        query = Along(view=self._data.view, rows=self._data.rows, block=self._block, directions=directions)
        bound = self._data.trace * float(np.linalg.norm(directions, axis=0).max())
        return (await self._federation.sum(scatter_product, query, bound=2 * bound)).values

    def outside(self, vectors: Array) -> Array:
        """What remains of ``vectors`` outside the basis."""
        for _ in range(2):  # one pass leaves rounding errors that Lanczos amplifies
            for block in self._basis:
                vectors = vectors - block @ (block.T @ vectors)
        return vectors

    async def extend(self) -> None:
        if self._next is None:
            # Starting from A's image keeps the whole basis within the span of the rows.
            image = await self.times(self.signs())
            self._next, _ = _directions(image, np.linalg.norm(image))
        image = await self.times(self._next)
        self._basis.append(self._next)
        column = np.vstack([block.T @ image for block in self._basis])
        self.projected = np.pad(self.projected, (0, image.shape[1]))
        self.projected[:, -image.shape[1] :] = column
        self.projected[-image.shape[1] :] = column.T
        self._next, self.coupling = _directions(self.outside(image), np.linalg.norm(self.projected))

    def eigen(self, count: int) -> tuple[Array, Array, Array]:
        """The largest eigenvalues, their vectors within the basis, and ‖Av − λv‖ / λ for each."""
        values, vectors = np.linalg.eigh(self.projected)
        values, vectors = values[::-1][:count], vectors[:, ::-1][:, :count]
        return (
            values,
            vectors,
            np.linalg.norm(self.coupling @ vectors[-self.coupling.shape[1] :], axis=0) / values,
        )

    def expand(self, vectors: Array) -> Array:
        """Vectors within the basis, as directions among the features."""
        directions, start = np.zeros((self._data.view.width, vectors.shape[1])), 0
        for block in self._basis:
            directions += block @ vectors[start : start + block.shape[1]]
            start += block.shape[1]
        return directions


def _directions(vectors: Array, scale: np.floating) -> tuple[Array, Array]:
    """An orthonormal basis for ``vectors`` without the directions that are only rounding, and their coordinates."""
    left, sizes, right = np.linalg.svd(vectors, full_matrices=False)
    real = sizes > 1e-9 * scale
    return left[:, real], sizes[real, None] * right[real]
