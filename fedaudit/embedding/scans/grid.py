"""Voxel grids, and resampling between two of them as a fixed linear map."""

from dataclasses import dataclass
from itertools import product
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from scipy import linalg, sparse


@dataclass(frozen=True)
class Grid:
    """Voxels are numbered as NIfTI stores them, x fastest. Hashable, so that maps are cached by grid."""

    shape: tuple[int, ...]
    affine: tuple[tuple[float, ...], ...]

    @classmethod
    def of(cls, shape: tuple[int, ...], affine: NDArray[Any]) -> Self:
        return cls(tuple(map(int, shape[:3])), tuple(map(tuple, affine.tolist())))

    @property
    def size(self) -> int:
        return int(np.prod(self.shape))

    def millimetres(self, voxels: NDArray[np.intp]) -> NDArray[np.float64]:
        """The centres of the voxels, as (3, n)."""
        affine = np.array(self.affine)
        return affine[:3, :3] @ np.unravel_index(voxels, self.shape, order="F") + affine[:3, 3:]

    def linear(self, target: "Grid", voxels: NDArray[np.intp]) -> sparse.csr_array:
        """Trilinear interpolation at these voxels of ``target``, a row each. Off this grid they get zero."""
        rows, position = self._locate(target, voxels)
        low = np.floor(position).astype(np.intp)
        fraction = position - low
        parts = []
        for corner in product((0, 1), repeat=3):
            step = np.array(corner)[:, None]
            weight = np.where(step, fraction, 1 - fraction).prod(axis=0)
            used = weight > 0
            parts.append((weight[used], rows[used], self._number((low + step)[:, used])))
        weights, rows, columns = map(np.concatenate, zip(*parts, strict=True))
        return sparse.csr_array((weights, (rows, columns)), shape=(len(voxels), self.size))

    def resample_mask(self, mask: NDArray[np.bool_], target: "Grid") -> NDArray[np.bool_]:
        """Give each voxel of ``target`` the value of the nearest voxel of this grid."""
        if target == self:
            return mask
        rows, position = self._locate(target, np.arange(target.size))
        result = np.zeros(target.size, bool)
        result[rows] = mask[self._number(np.floor(position + 0.5).astype(np.intp))]
        return result

    def _locate(self, target: "Grid", voxels: NDArray[np.intp]) -> tuple[NDArray[np.intp], NDArray[np.float64]]:
        """Which of these voxels of ``target`` lie on this grid, and their fractional indices in it."""
        same = target.affine == self.affine
        mapping = np.eye(4) if same else linalg.inv(self.affine) @ np.array(target.affine)
        matrix = mapping[:3, :3]
        offset = mapping[:3, 3:]
        zoom = matrix.diagonal()
        indices = np.unravel_index(voxels, target.shape, order="F")
        # Rounding decides whether a point exactly on the outermost slice is inside (A424 has two on SPM's
        # 3 mm grid). SciPy's order of operations makes it decide as it does in nilearn.
        if np.array_equal(matrix, np.diag(zoom)):
            position = (indices + offset / zoom[:, None]) * zoom[:, None]
        else:
            position = matrix @ indices + offset
        last = np.array(self.shape)[:, None] - 1
        rows = np.flatnonzero(((position >= 0) & (position <= last)).all(axis=0))
        # A point that lies on a voxel must not leak into the neighbours, which would spoil exact zeros.
        return rows, position[:, rows].round(9)

    def _number(self, indices: NDArray[np.intp]) -> NDArray[np.intp]:
        return np.asarray(np.ravel_multi_index(tuple(indices), self.shape, order="F"))
