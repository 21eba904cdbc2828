"""Region means of a scan that is linearly resampled onto the atlas, as one sparse product a frame."""

from functools import lru_cache

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from fedaudit.embedding.scans.atlas import Atlas
from fedaudit.embedding.scans.grid import Grid


@lru_cache(maxsize=4)
def _weights(atlas: Atlas, grid: Grid) -> sparse.csc_array:
    """(regions, scan voxels): averaging times interpolation."""
    share = 1 / np.bincount(atlas.regions)[atlas.regions]
    averaging = sparse.csr_array((share, (atlas.regions, np.arange(len(share)))))
    return (averaging @ grid.linear(atlas.grid, atlas.voxels)).tocsc()


class Parcellation:
    """Takes a scan's frames one by one.

    As in BrainLM's converter, voxels outside the mask or the field of view count as zeros, NaN voxels are
    left out of the mean, and a region with nothing else is 0.
    """

    def __init__(self, atlas: Atlas, grid: Grid, mask: NDArray[np.bool_] | None) -> None:
        weights = _weights(atlas, grid)
        used = np.diff(weights.indptr) > 0
        self._voxels = np.flatnonzero(used if mask is None else used & mask)
        self._weights = weights[:, self._voxels].tocsr()
        self._sizes = np.bincount(atlas.regions)
        self._has_signal = np.zeros(len(self._voxels), bool)

    def means(self, frame: NDArray[np.floating]) -> NDArray[np.float64]:
        values = frame[self._voxels].astype(np.float64)
        missing = ~np.isfinite(values)
        values[missing] = 0
        self._has_signal |= values != 0
        sums = self._weights @ values
        if not missing.any():
            return sums
        present = 1 - self._weights @ missing
        return np.divide(sums, present, out=np.zeros_like(sums), where=present > 1e-9)

    def coverage(self) -> float:
        """The share of the atlas's voxels that had signal in any frame so far."""
        return round(float(np.average(self._weights @ self._has_signal, weights=self._sizes)), 6)
